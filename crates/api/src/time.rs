/// The rule for a time that a user writes. The last day of 9999, a common "never", is past what a timestamp can hold.
pub(crate) fn readable_time() -> serde_json::Value {
    serde_json::json!([{"rule": "self < timestamp('9999-01-01T00:00:00Z')", "message": "use a year before 9999"}])
}

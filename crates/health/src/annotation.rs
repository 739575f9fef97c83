//! The `quarantineHealthEvent` annotation, which users' scripts read.

use serde_json::{Value, json};

use crate::Fault;

/// All of a Node's annotations share 256 KiB.
const MAX_BYTES: usize = 64 * 1024;

/// The faults as a JSON array in NVSentinel's form, in at most 64 KiB. Those that do not fit are left out.
pub fn quarantine_annotation<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> String {
    let mut room = MAX_BYTES - "[]".len();
    let entries: Vec<_> = faults
        .into_iter()
        .map(|fault| entry(fault).to_string())
        .filter(|entry| room.checked_sub(entry.len() + ",".len()).map(|left| room = left).is_some())
        .collect();
    format!("[{}]", entries.join(","))
}

/// Go's plain JSON of the message. It differs from protobuf's JSON in its enums and its timestamp.
fn entry(fault: &Fault) -> Value {
    let event = &fault.event;
    let mut entry = json!(event);
    entry["id"] = json!(fault.id);
    entry["recommendedAction"] = json!(event.recommended_action.number());
    entry["processingStrategy"] = json!(event.processing_strategy.number());
    if let Some(at) = event.generated_timestamp {
        entry["generatedTimestamp"] =
            without_zeros(json!({"seconds": at.as_second(), "nanos": at.subsec_nanosecond()}));
    }
    without_zeros(entry)
}

fn without_zeros(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| *value != 0);
    }
    object
}

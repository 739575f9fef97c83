//! The `quarantineHealthEvent` annotation, which users' scripts read.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Action, Fault, HealthEvent, Strategy};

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

/// The events in an annotation that we or NVSentinel wrote: an array, or one bare object.
pub fn read_quarantine_annotation(text: &str) -> Result<Vec<HealthEvent>, String> {
    match serde_json::from_str(text).map_err(|error| error.to_string())? {
        Value::Array(entries) => entries.into_iter().map(read_entry).collect(),
        entry => Ok(vec![read_entry(entry)?]),
    }
}

fn read_entry(entry: Value) -> Result<HealthEvent, String> {
    let Value::Object(mut fields) = entry else { return Err("an entry is not a JSON object".to_owned()) };
    fields.retain(|_, value| !value.is_null());
    let number = |value: &Value| value.as_i64().map(|number| i32::try_from(number).unwrap_or(-1));
    for (name, value) in &mut fields {
        match (name.as_str(), number(value)) {
            ("recommendedAction", Some(action)) => *value = json!(Action::from_number(action)),
            ("processingStrategy", Some(strategy)) => *value = json!(Strategy::from_number(strategy)),
            ("generatedTimestamp", _) if value.is_object() => {
                let (seconds, nanos) = (value["seconds"].as_i64(), number(&value["nanos"]));
                *value = json!(Timestamp::new(seconds.unwrap_or(0), nanos.unwrap_or(0)).ok());
            }
            _ => {}
        }
    }
    serde_json::from_value(fields.into()).map_err(|error| error.to_string())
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

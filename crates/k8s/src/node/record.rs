//! The `haulout.dev/record` annotation.

use haulout_health::text::one_line;
use haulout_planner::Record;
use serde::{Deserialize, Serialize};

/// The format's version. A release reads every version up to its own, and freezes a node that has a later one.
const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Envelope<'a> {
    v: u32,
    uid: &'a str,
    #[serde(flatten)]
    record: &'a Record,
}

/// A record that was copied from another Node, as by a restore, says nothing about this one.
pub fn decode(text: &str, node_uid: &str) -> Result<Record, String> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
        uid: Option<String>,
    }
    let describe = |error: serde_json::Error| one_line(&error.to_string(), 200);
    let Versioned { v, uid } = serde_json::from_str(text).map_err(describe)?;
    if v > FORMAT {
        return Err(format!("it has format {v}, and this release reads up to {FORMAT}"));
    }
    let record = serde_json::from_str(text).map_err(describe)?;
    Ok(if uid.ok_or("it has no uid")? == node_uid { record } else { Record::default() })
}

/// `None` if there is nothing to record.
pub fn encode(record: &Record, node_uid: &str) -> Option<String> {
    let envelope = Envelope { v: FORMAT, uid: node_uid, record };
    (*record != Record::default()).then(|| serde_json::json!(envelope).to_string())
}

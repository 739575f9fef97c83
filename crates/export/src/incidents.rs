//! The entries that an Incident stands for.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::entry::stable_id;
use crate::exporter::{EXPORTED, History, Source};
use crate::{Entry, Work};

/// The mark holds the number of entries, so that one added later is noticed.
pub const SOURCE: Source = Source {
    resource: || ApiResource::erase::<haulout_api::Incident>(&()),
    selector: None,
    read,
    mark: |history| json!({"annotations": {EXPORTED: history.entries.len().to_string()}}),
};

// Only what is exported is read, and phases stay text, so that an incident of a later version can be exported too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Incident {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    #[serde(rename = "nodeUID")]
    node_uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    message: String,
    faults: Vec<String>,
    timeline: Vec<Change>,
    quarantine_time: Option<Timestamp>,
    drain_time: Option<Timestamp>,
    repairs: Vec<Repair>,
    completion_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    seq: i64,
    time: Option<Timestamp>,
    phase: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Repair {
    id: String,
    kind: String,
    name: String,
    action: String,
    group: String,
    start_time: Option<Timestamp>,
    outcome: Option<String>,
    message: String,
    completion_time: Option<Timestamp>,
}

fn read(object: &DynamicObject) -> serde_json::Result<History> {
    let Incident { spec, status } = Incident::deserialize(&object.data)?;
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    let mut entries = Vec::new();
    let mut add = |kind, key: &str, time: Option<Timestamp>, details: Value| {
        entries.extend(time.map(|time| Work {
            id: stable_id(&uid, kind, key),
            kind,
            time,
            incident: name.clone(),
            incident_uid: uid.clone(),
            node_name: spec.node_name.clone(),
            node_uid: spec.node_uid.clone(),
            details,
        }));
    };
    for Change { seq, time, phase, message } in &status.timeline {
        add("incident.phase", &seq.to_string(), *time, json!({"seq": seq, "phase": phase, "message": message}));
    }
    add("node.quarantined", "", status.quarantine_time, json!({"faults": status.faults}));
    add("node.drained", "", status.drain_time, json!({}));
    for Repair { id, kind, name, action, group, start_time, outcome, message, completion_time } in &status.repairs {
        let mut details = json!({"id": id, "kind": kind, "name": name, "action": action, "group": group});
        add("repair.started", id, *start_time, details.clone());
        if let Some(outcome) = outcome {
            details["outcome"] = json!(outcome);
            details["message"] = json!(message);
            add("repair.finished", id, completion_time.or(*start_time), details);
        }
    }
    let closing = json!({"phase": status.phase, "message": status.message, "faults": status.faults});
    add("incident.closed", "", status.completion_time, closing);
    entries.sort_by_key(|entry| entry.time);

    let is_closed = status.completion_time.is_some();
    let is_exported = is_closed && object.annotations().get(EXPORTED) == Some(&entries.len().to_string());
    Ok(History { name, uid, entries: entries.into_iter().map(Entry::Work).collect(), is_closed, is_exported })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn history(uid: &str, mark: &str, status: Value) -> History {
        let metadata = json!({"name": "gpu-1-a", "uid": uid, "annotations": {EXPORTED: mark}});
        read(&serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()).unwrap()
    }

    #[test]
    fn an_entry_keeps_its_id_when_earlier_ones_leave_the_timeline() {
        let ids = |uid, seqs: &[i64]| {
            let timeline = Vec::from_iter(seqs.iter().map(|seq| json!({"seq": seq, "time": "2026-01-01T00:00:00Z"})));
            Vec::from_iter(history(uid, "", json!({"timeline": timeline})).entries.iter().map(|it| it.id().to_owned()))
        };
        assert_eq!(ids("one", &[0, 1, 2])[2], ids("one", &[0, 2, 3])[1]);
        assert_ne!(ids("one", &[0]), ids("two", &[0]));
        assert_eq!(ids("one", &[0]), ["91cb475c-2e83-86f2-92b8-c64615e3b469"]);
    }

    #[test]
    fn an_outcome_that_comes_after_the_mark_is_still_exported() {
        let time = "2026-01-01T00:00:00Z";
        let status = |outcome| json!({"completionTime": time, "repairs": [{"startTime": time, "outcome": outcome}]});
        assert!(history("one", "2", status(None)).is_exported);
        assert!(!history("one", "2", status(Some("Failed"))).is_exported);
    }
}

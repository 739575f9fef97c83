//! The entries of a NodeHistory.

use haulout_api::NodeHistory;
use haulout_api::node_history::ENDED;
use haulout_health::history::{Entry as Stored, Subject};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::entry::stable_id;
use crate::exporter::{EXPORTED, History, Source};
use crate::{Entry, NodeEntry};

/// The mark is a label, so that a leader never lists the tens of thousands that have it.
pub const SOURCE: Source = Source {
    resource: || ApiResource::erase::<NodeHistory>(&()),
    selector: Some("!haulout.dev/exported"),
    read,
    mark: |_| json!({"labels": {EXPORTED: "true"}}),
};

#[derive(Deserialize)]
struct Spec {
    #[serde(flatten)]
    subject: Subject,
    /// As stored, so that a later release's types and fields are exported too.
    entries: Vec<Value>,
}

fn read(object: &DynamicObject) -> serde_json::Result<History> {
    let Spec { subject, entries } = Spec::deserialize(&object.data["spec"])?;
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    let entries = entries.into_iter().enumerate().map(|(index, entry)| {
        // It becomes a part of a CloudEvent's type.
        let is_word = |text: &&str| (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric());
        Ok(Entry::Node(NodeEntry {
            id: stable_id(&uid, "history", &index.to_string()),
            kind: entry["type"].as_str().filter(is_word).unwrap_or("Unknown").to_owned(),
            time: Stored::deserialize(&entry)?.time,
            history: name.clone(),
            history_uid: uid.clone(),
            index,
            subject: subject.clone(),
            entry,
        }))
    });
    let entries = entries.collect::<serde_json::Result<_>>()?;
    let has_label = |key| object.labels().contains_key(key);
    Ok(History { name, uid, entries, is_closed: has_label(ENDED), is_exported: has_label(EXPORTED) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "2026-01-01T00:00:00Z";

    fn entries(uid: &str, types: &[&str]) -> Vec<NodeEntry> {
        let entries = Vec::from_iter(types.iter().map(|kind| json!({"time": TIME, "type": kind, "rack": 7})));
        let spec = json!({"nodeName": "gpu-1", "nodeUID": "node", "nodeCreationTime": TIME, "entries": entries});
        let object = serde_json::from_value(json!({"metadata": {"uid": uid}, "spec": spec})).unwrap();
        let entries = read(&object).unwrap().entries.into_iter();
        entries.filter_map(|entry| if let Entry::Node(entry) = entry { Some(entry) } else { None }).collect()
    }

    #[test]
    fn an_entry_keeps_its_id_as_the_history_grows() {
        let (short, long) = (entries("one", &["Cordoned"]), entries("one", &["Cordoned", "Cordoned"]));
        assert!(short[0] == long[0] && long[0].id != long[1].id);
        assert_ne!(short[0].id, entries("two", &["Cordoned"])[0].id);
        assert_eq!(short[0].id, "668178ed-9d78-8542-92d8-d33a3405b19c");
    }

    #[test]
    fn a_later_releases_entry_is_exported_whole() {
        let entries = entries("one", &["Recabled", "no\nword"]);
        assert_eq!([&entries[0].kind, &entries[1].kind], ["Recabled", "Unknown"]);
        assert_eq!(entries[1].entry, json!({"time": TIME, "type": "no\nword", "rack": 7}));
    }
}

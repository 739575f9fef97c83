//! What a Node's annotations say about the faults that hold it.

use haulout_health::text::one_line;
use haulout_health::{HealthEvent, read_quarantine_annotation};
use kube::api::ObjectMeta;
use serde_json::Value;

use crate::keys;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuarantineView {
    /// The faults that NVSentinel lists, perhaps none. The digest is empty if there is no annotation.
    Foreign { digest: String, events: Vec<HealthEvent> },
    /// Our record has an incident, and these are the ids of its faults.
    Ours(Vec<String>),
    /// Why neither can be told.
    Unreadable(String),
}

impl QuarantineView {
    pub fn of(node: &ObjectMeta) -> Self {
        let annotation = |key: &str| node.annotations.as_ref()?.get(key).filter(|text| !text.trim().is_empty());
        let unreadable = |key, cause: String| Self::Unreadable(format!("{key}: {}", one_line(&cause, 200)));
        let record: Value = match annotation(keys::RECORD).map(|text| serde_json::from_str(text)).transpose() {
            Ok(record) => record.unwrap_or_default(),
            Err(error) => return unreadable(keys::RECORD, error.to_string()),
        };
        // A record that was copied from another Node says nothing about this one.
        let is_copied = record["uid"].as_str().is_some_and(|uid| Some(uid) != node.uid.as_deref());
        let text = annotation(keys::nvsentinel::EVENTS);
        match text.map_or(Ok(Vec::new()), |text| read_quarantine_annotation(text)) {
            Err(cause) => unreadable(keys::nvsentinel::EVENTS, cause),
            Ok(events) if record.get("episode").is_some() && !is_copied => {
                Self::Ours(events.into_iter().map(|event| event.id).collect())
            }
            Ok(events) => {
                Self::Foreign { digest: text.map(|text| haulout_planner::digest([text])).unwrap_or_default(), events }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_is_ours_only_under_an_incident_of_this_node() {
        let view = |record: &str, events: &str| {
            let pairs = [(keys::RECORD, record), (keys::nvsentinel::EVENTS, events)];
            let annotations = Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
            QuarantineView::of(&ObjectMeta { uid: Some("u".into()), annotations, ..ObjectMeta::default() })
        };
        let events = r#"[{"id": "a"}]"#;
        assert_eq!(view(r#"{"uid": "u", "episode": {}}"#, events), QuarantineView::Ours(vec!["a".into()]));
        for record in ["", r#"{"uid": "u"}"#, r#"{"uid": "other", "episode": {}}"#] {
            let QuarantineView::Foreign { digest, .. } = view(record, events) else { panic!("{record}") };
            assert_eq!(digest, haulout_planner::digest([events]));
        }
        assert_eq!(view("", ""), QuarantineView::Foreign { digest: String::new(), events: Vec::new() });
        assert!(matches!(view("{", events), QuarantineView::Unreadable(_)));
        assert!(matches!(view("", "[1]"), QuarantineView::Unreadable(_)));
    }
}

//! What sinks are sent.

use haulout_health::history::Subject;
use haulout_health::{HealthEvent, Overrides, Strategy};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The start of year 1. Neither RFC 3339 nor PostgreSQL reads the way in which earlier times are printed.
const EARLIEST: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// One fact of history. Its id is the same in every resend.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "most entries are of the large kind")]
pub enum Entry {
    /// A monitor's report. The id is a UUID.
    Health {
        id: String,
        received: Timestamp,
        event: HealthEvent,
    },
    Work(Work),
    Node(NodeEntry),
    Rollout {
        id: String,
        entry: RolloutEntry,
    },
}

/// Something that Haulout did in an incident.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub id: String,
    /// Such as `node.drained`.
    pub kind: &'static str,
    pub time: Timestamp,
    pub incident: String,
    pub incident_uid: String,
    pub node_name: String,
    pub node_uid: String,
    /// An object whose members depend on the kind.
    pub details: Value,
}

/// An entry of a NodeHistory.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEntry {
    pub id: String,
    /// Its type, such as `PodEvicted`.
    pub kind: String,
    pub time: Timestamp,
    pub history: String,
    pub history_uid: String,
    pub index: usize,
    pub subject: Subject,
    /// As it is stored.
    pub entry: Value,
}

/// One time that a rollout had a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutEntry {
    pub node_name: String,
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    pub rollout: String,
    pub revision: String,
    pub packages: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub cordoned: bool,
    /// Why it ended, unless the work was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl RolloutEntry {
    pub(crate) fn id(&self) -> String {
        let Self { node_uid, rollout, revision, began, ended, .. } = self;
        stable_id(node_uid, "rollout", &format!("{rollout}/{revision}/{}/{}", began.as_second(), ended.as_second()))
    }
}

impl Entry {
    pub fn id(&self) -> &str {
        match self {
            Self::Health { id, .. } | Self::Rollout { id, .. } => id,
            Self::Work(Work { id, .. }) | Self::Node(NodeEntry { id, .. }) => id,
        }
    }

    pub(crate) fn time(&self) -> Timestamp {
        match self {
            Self::Health { received, event, .. } => {
                event.generated_timestamp.filter(|time| *time >= EARLIEST).unwrap_or(*received)
            }
            Self::Work(Work { time, .. }) | Self::Node(NodeEntry { time, .. }) => *time,
            Self::Rollout { entry, .. } => entry.ended,
        }
    }
}

/// Consumers drop repeats by this id, so its derivation may never change.
pub(crate) fn stable_id(uid: &str, kind: &str, key: &str) -> String {
    let digest = Sha256::digest(format!("{uid}/{kind}/{key}"));
    uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid().to_string()
}

/// NVSentinel stores an unspecified strategy as what it means, so its consumers never see one.
pub(crate) fn effective_strategy(event: &HealthEvent) -> Strategy {
    match event.processing_strategy {
        Strategy::Unspecified => Strategy::ExecuteRemediation,
        strategy => strategy,
    }
}

/// A health event as NVSentinel's exporter writes it. Unlike protobuf's JSON, it keeps zero values.
pub(crate) fn health_json(event: &HealthEvent, time: Timestamp) -> Value {
    let entities = event.entities_impacted.iter();
    let entities: Vec<_> =
        entities.map(|entity| json!({"entityType": entity.entity_type, "entityValue": entity.entity_value})).collect();
    let mut json = json!({
        "version": event.version,
        "agent": event.agent,
        "componentClass": event.component_class,
        "checkName": event.check_name,
        "isFatal": event.is_fatal,
        "isHealthy": event.is_healthy,
        "message": event.message,
        "recommendedAction": event.recommended_action,
        "processingStrategy": effective_strategy(event),
        "errorCode": event.error_code,
        "entitiesImpacted": entities,
        "generatedTimestamp": time,
        "nodeName": event.node_name,
    });
    if !event.metadata.is_empty() {
        json["metadata"] = json!(event.metadata);
    }
    if !event.custom_recommended_action.is_empty() {
        json["customRecommendedAction"] = json!(event.custom_recommended_action);
    }
    let both = [("quarantineOverrides", event.quarantine_overrides), ("drainOverrides", event.drain_overrides)];
    for (name, overrides) in both {
        if let Some(Overrides { force, skip }) = overrides {
            json[name] = json!({"force": force, "skip": skip});
        }
    }
    json
}

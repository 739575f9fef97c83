//! `Incident`: one stretch of trouble on a node, from its first grave fault to its return. It outlives the Node.

use haulout_health::phase::Phase;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "Incident",
    category = "haulout",
    status = "IncidentStatus",
    selectable = ".spec.nodeName",
    doc = "One incident on a faulty node: what was wrong, what was done, and what it waits for",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#,
    printcolumn = r#"{"name": "Fault", "type": "string", "priority": 1, "jsonPath": ".status.faults[0]"}"#
)]
pub struct IncidentSpec {
    #[serde(rename = "nodeName")]
    pub node_name: String,
    /// Which Node of that name it was.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The node's provider ID, or else its system UUID. Repairs are counted by it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine: String,
    /// Its system UUID. A machine with the same provider ID and another UUID is a new one.
    #[serde(default, rename = "systemUUID", skip_serializing_if = "String::is_empty")]
    pub system_uuid: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IncidentStatus {
    /// Observed, DryRun, Waiting, Quarantined, Draining, Repairing, AwaitingRecovery, Validating or NeedsPerson while
    /// it is open. Recovered, Cancelled, NodeGone or Parked once it is closed.
    #[schemars(with = "String")]
    pub phase: Phase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The faults that are open, or that were when it closed.
    #[serde(default)]
    pub faults: Vec<String>,
    /// Each change of phase and each repair, oldest first.
    #[serde(default)]
    pub timeline: Vec<TimelineEntry>,
    /// When the node was cordoned, tainted or labelled for it.
    pub quarantine_time: Option<Time>,
    /// The quarantine was forced, taken over or for a dead node, so the circuit breaker does not count it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exempt_from_breaker: bool,
    /// Whether it counts towards a repeat offender. Forced quarantines, announced maintenance and shared causes do not.
    pub counts_against_machine: Option<bool>,
    /// What the node has in common with the others that failed together with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub shared_cause: String,
    /// The UUIDs of the GPUs that its faults named. It counts against whichever machine has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// How often the node failed a test after it had seemed to recover.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub failed_tests: u32,
    /// When the node was first drained for it.
    pub drain_time: Option<Time>,
    /// The repairs that were tried, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<RepairEntry>,
    /// When it closed.
    pub completion_time: Option<Time>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairEntry {
    /// Unique to this attempt.
    pub id: String,
    /// The kind of the resource that asked for it.
    pub kind: String,
    /// That resource's name.
    pub name: String,
    /// The action in the policy.
    pub action: String,
    /// The group that it counts against.
    pub group: String,
    /// When it was asked for.
    pub start_time: Time,
    /// Succeeded, Failed, TimedOut or Deleted, once that is known.
    pub outcome: Option<String>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When its outcome was seen.
    pub completion_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    /// Counts up from 0, and is never used twice in an incident.
    #[serde(default)]
    pub seq: i64,
    pub time: Time,
    #[schemars(with = "String")]
    pub phase: Phase,
    pub message: String,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Incident {
    /// Without a status subresource: only the operator writes an incident, and it opens one in a single write.
    pub(crate) fn definition() -> CustomResourceDefinition {
        let mut crd = Self::crd();
        crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
        crd
    }

    pub fn open(name: &str, node: &str, node_uid: &str, machine: &str) -> Self {
        let (node_name, node_uid, machine) = (node.to_owned(), node_uid.to_owned(), machine.to_owned());
        let spec = IncidentSpec { node_name, node_uid, machine, system_uuid: String::new() };
        let mut incident = Self::new(name, spec);
        incident.labels_mut().insert(keys::NODE.to_owned(), keys::label_value(node));
        incident
    }
}

//! `FleetPolicy`: how many nodes of a pool may be out, and what is done about their faults.

mod drain;
mod events;
mod monitors;
mod notifications;
mod provider;
mod repair;
mod sharing;
mod status;
mod validation;
mod windows;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::drain::*;
pub use self::events::*;
pub use self::monitors::*;
pub use self::notifications::*;
pub use self::provider::*;
pub use self::repair::*;
pub use self::sharing::*;
pub use self::status::{FleetPolicyStatus, MonitorSummary};
pub use self::validation::*;
pub use self::windows::*;
use crate::schema;

#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "FleetPolicy",
    plural = "fleetpolicies",
    category = "haulout",
    status = "FleetPolicyStatus",
    doc = "The disruption budget of one pool of nodes, and what is done about their faults",
    printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.faults.mode"}"#,
    printcolumn = r#"{"name": "Max Unavailable", "type": "string", "jsonPath": ".spec.maxUnavailable"}"#,
    printcolumn = r#"{"name": "Drain", "type": "string", "jsonPath": ".spec.faults.drain.mode"}"#,
    printcolumn = r#"{"name": "Accepted", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Accepted')].status"}"#,
    printcolumn = r#"{"name": "Tripped", "type": "string", "jsonPath": ".status.conditions[?(@.type=='BreakerTripped')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.reservedForRepairs) || type(self.reservedForRepairs) != int || type(self.maxUnavailable) != int \
        || self.maxUnavailable == 0 || self.reservedForRepairs <= self.maxUnavailable",
    "message": "reservedForRepairs is a part of maxUnavailable, and is larger than it; lower it",
}]))]
pub struct FleetPolicySpec {
    /// The nodes of the pool. Empty selects every node. Where several policies select a node, the one whose selector
    /// has the most requirements governs it, and then the first by name.
    #[serde(default)]
    #[schemars(schema_with = "schema::selector")]
    pub node_selector: Option<LabelSelector>,
    /// How many of the pool's nodes may be out of service at once, for all reasons together. A count, or a percentage
    /// that is rounded down. 0 stops all work, and any other value allows at least one node.
    #[serde(default = "default_max_unavailable")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",
        "message": "write a count such as 2, without quotes, or a percentage from 0% to 100%",
    }]))]
    pub max_unavailable: IntOrString,
    /// The part of maxUnavailable that only repairs may use: a count, or a percentage of it. One slot is always left.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",
        "message": "write a count such as 2, without quotes, or a percentage from 0% to 100%",
    }]))]
    pub reserved_for_repairs: Option<IntOrString>,
    /// Limits rollouts by rack, NVLink domain or any other node label.
    pub topology: Option<Topology>,
    /// How work is fitted around jobs.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub jobs: Jobs,
    /// When rollouts may begin on a node. The default is any time.
    pub windows: Option<Windows>,
    /// The faults that work on a host may cause without raising an incident.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub expected_symptoms: ExpectedSymptoms,
    /// Tests that a node must pass before it takes work.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub validation: Validation,
    /// Stops a rollout whose nodes turn faulty.
    pub health_gate: Option<HealthGate>,
    /// What other controllers are told about a held node.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub neighbours: Neighbours,
    /// What is done about fatal faults.
    #[serde(default)]
    pub faults: Faults,
    /// What the built-in monitors look for on the pool's nodes.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub monitors: Monitors,
    /// Who is told when a node of the pool needs a person, its breaker trips or a rollout on it stops.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RECEIVERS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["secret"]))]
    pub notifications: Vec<Receiver>,
}

fn default_max_unavailable() -> IntOrString {
    IntOrString::String("10%".to_owned())
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Faults {
    /// Observe sets node conditions. DryRun also opens an Incident. Quarantine also cordons and drains. Repair also
    /// repairs.
    pub mode: FaultMode,
    /// Copy the node's providerID, and some of its labels, into each event's metadata.
    pub enrichment: Option<Enrichment>,
    /// The first that matches an unhealthy event rewrites it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub overrides: Vec<Override>,
    /// What counts as a repeat.
    pub dedup: Option<Dedup>,
    /// Every rule that matches a fault applies. Without this field, every fatal fault cordons its node unless the node
    /// has an opt-out label. With an empty list, none does.
    #[schemars(length(max = 128))]
    pub rules: Option<Vec<Rule>>,
    /// The prefix of the cordon-* and uncordon-* labels. The default is k8saas.nvidia.com/.
    pub label_prefix: Option<String>,
    /// Stops quarantines, drains and repairs when too many nodes fail, until a person resets it.
    pub breaker: Breaker,
    /// How a node is drained for a fault, a hold or a request.
    pub drain: Drain,
    /// How a drained node is repaired.
    pub repair: Repair,
    /// Keeps a machine that fails again and again out for a person. It is on by default.
    pub repeat_offenders: Option<RepeatOffenders>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FaultMode {
    #[default]
    Observe,
    DryRun,
    Quarantine,
    Repair,
}

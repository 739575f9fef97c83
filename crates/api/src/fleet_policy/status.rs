//! A policy's status.

use haulout_health::MonitorState;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FleetPolicy;

#[serde_with::apply(String => #[serde(skip_serializing_if = "String::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetPolicyStatus {
    /// The generation that the conditions are about.
    pub observed_generation: i64,
    /// Where the operator runs. The commands find it by this.
    pub namespace: String,
    /// Accepted, Misconfigured, BreakerTripped, RepairsWaiting, RivalRunning and NotificationsFailing.
    pub conditions: Vec<Condition>,
    /// The last good spec, as JSON. It stays in force while the present one is refused.
    pub accepted_spec: String,
    /// Whether each monitor that runs in the operator can see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub monitors: Vec<MonitorSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MonitorSummary {
    /// objects/NAME, slurm, cloudNotices or labels.
    pub name: String,
    /// Blind means that the health of its nodes is unknown. Absent means that it has nothing to do.
    pub state: MonitorState,
    /// The cause, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl FleetPolicy {
    /// Whether the operator has refused this very version.
    pub fn is_refused(&self) -> bool {
        let status =
            self.status.iter().filter(|it| it.observed_generation == self.metadata.generation.unwrap_or_default());
        status.flat_map(|status| &status.conditions).any(|it| it.type_ == "Accepted" && it.status == "False")
    }

    /// The policy as it was last accepted, if its status says.
    pub fn as_accepted(&self) -> Option<Self> {
        let spec = serde_json::from_str(&self.status.as_ref()?.accepted_spec).ok()?;
        Some(Self { spec, metadata: self.metadata.clone(), status: None })
    }
}

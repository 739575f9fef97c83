//! `FleetPolicy`: how many nodes of a pool may be out, and what is done about their faults.

use haulout_core as core;
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GoDuration, duration, selector};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "FleetPolicy",
    plural = "fleetpolicies",
    category = "haulout",
    doc = "The disruption budget of one pool of nodes, and what is done about their faults",
    printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.faults.mode"}"#,
    printcolumn = r#"{"name": "Max Unavailable", "type": "string", "jsonPath": ".spec.maxUnavailable"}"#,
    printcolumn = r#"{"name": "Drain", "type": "string", "jsonPath": ".spec.faults.drain.mode"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FleetPolicySpec {
    /// The nodes of the pool. Empty selects every node. Where several policies select a node, the one whose selector
    /// has the most requirements governs it, and then the first by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "selector::schema")]
    pub node_selector: Option<LabelSelector>,
    /// How many of the pool's nodes may be out of service at once, for all reasons together. A count, or a percentage
    /// that is rounded down. It is never less than one.
    #[serde(default = "default_max_unavailable")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",
        "message": "write a count such as 2, without quotes, or a percentage from 0% to 100%",
    }]))]
    pub max_unavailable: IntOrString,
    /// What is done about fatal faults.
    #[serde(default)]
    pub faults: Faults,
}

fn default_max_unavailable() -> IntOrString {
    IntOrString::String("10%".to_owned())
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Faults {
    /// Observe sets node conditions. DryRun also opens an Incident. Quarantine also cordons and drains. Repair also
    /// reboots.
    pub mode: FaultMode,
    /// How a faulty node is drained.
    pub drain: Drain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FaultMode {
    #[default]
    Observe,
    DryRun,
    Quarantine,
    Repair,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Drain {
    /// AllowCompletion waits for pods to end. Immediate evicts them. DeleteAfterTimeout waits for `deleteAfter`, and
    /// then deletes them.
    pub mode: DrainMode,
    /// How long DeleteAfterTimeout waits, from the start of the drain. The default is 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_after: Option<GoDuration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainMode {
    #[default]
    AllowCompletion,
    Immediate,
    DeleteAfterTimeout,
}

impl FleetPolicy {
    pub fn to_policy(&self) -> Result<core::Policy, String> {
        let Faults { mode, drain } = &self.spec.faults;
        let delete_after = duration::parse_optional("faults.drain.deleteAfter", drain.delete_after.as_ref())?;
        let max_unavailable = match &self.spec.max_unavailable {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(core::Allowance::Count),
            IntOrString::String(text) => {
                text.strip_suffix('%').and_then(|n| n.parse().ok()).map(core::Allowance::Percent)
            }
        };
        Ok(core::Policy {
            name: self.name_any(),
            selector: selector::convert("nodeSelector", self.spec.node_selector.as_ref())?,
            max_unavailable: max_unavailable.ok_or("maxUnavailable: write a count such as 2, or a percentage")?,
            mode: match mode {
                FaultMode::Observe => core::Mode::Observe,
                FaultMode::DryRun => core::Mode::DryRun,
                FaultMode::Quarantine => core::Mode::Quarantine,
                FaultMode::Repair => core::Mode::Repair,
            },
            drain: core::FaultDrain {
                mode: match drain.mode {
                    DrainMode::AllowCompletion => core::DrainMode::AllowCompletion,
                    DrainMode::Immediate => core::DrainMode::Immediate,
                    DrainMode::DeleteAfterTimeout => {
                        core::DrainMode::DeleteAfter(delete_after.unwrap_or(SignedDuration::from_hours(1)))
                    }
                },
            },
        })
    }
}

//! `HardwareRepair`: a machine that waits for a person or a part.

use haulout_health::phase::UserRequestPhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "HardwareRepair",
    shortname = "rma",
    category = "haulout",
    status = "HardwareRepairStatus",
    selectable = ".spec.nodeName",
    doc = "Drains a machine and parks it outside the budget, until it is back from repair and has passed its tests",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Parked", "type": "date", "jsonPath": ".status.parkTime"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".spec.reason"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HardwareRepairSpec {
    /// The machine's Node.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot change; create another HardwareRepair",
    }]))]
    pub node_name: String,
    /// What is wrong, or the vendor's ticket.
    #[schemars(length(min = 1, max = 500))]
    pub reason: String,
    /// Evict its pods. Without this, it is drained as its FleetPolicy says, which by default waits for them to end.
    #[serde(default)]
    pub evict: bool,
    /// The machine is back. It gets the rollouts that it missed and its policy's default tests, and then takes jobs.
    #[serde(default)]
    pub done: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HardwareRepairStatus {
    /// Waiting, Draining, Parked or Returning. Succeeded or Cancelled once it has ended, which is for good.
    #[schemars(with = "String")]
    pub phase: UserRequestPhase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The name under which the machine last registered.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// The machine's provider ID and system UUID. Any new Node that has one of them is parked too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<String>,
    /// Since when it has been drained, and outside the budget.
    pub park_time: Option<Time>,
    /// When it ended.
    pub completion_time: Option<Time>,
}

impl HardwareRepair {
    /// The latest name of the machine's Node.
    pub fn node_name(&self) -> &str {
        let latest = self.status.as_ref().map(|status| &status.node_name).filter(|name| !name.is_empty());
        latest.unwrap_or(&self.spec.node_name)
    }
}

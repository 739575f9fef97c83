//! `NodeHold`: a person's claim on a node.

use haulout_health::phase::UserRequestPhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::time::readable_time;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "NodeHold",
    category = "haulout",
    status = "NodeHoldStatus",
    selectable = ".spec.nodeName",
    doc = "Keeps one node out of service until it is deleted or expires, or a person uncordons the node",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Until", "type": "string", "jsonPath": ".spec.until"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".spec.reason"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeHoldSpec {
    /// The node to hold.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot change; create another hold",
    }]))]
    pub node_name: String,
    /// Why, for whoever finds the node cordoned.
    #[schemars(length(min = 1, max = 500))]
    pub reason: String,
    /// When it ends. It can be moved until then.
    #[schemars(extend("x-kubernetes-validations" = readable_time()))]
    pub until: Option<Time>,
    /// None leaves pods alone. Policy drains as the node's FleetPolicy does for a fault. Evict does not wait for jobs.
    #[serde(default)]
    pub drain: HoldDrain,
    /// Let rollouts and repairs work on the node meanwhile, which may reboot it.
    #[serde(default)]
    pub allow_work: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum HoldDrain {
    #[default]
    None,
    Policy,
    Evict,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeHoldStatus {
    /// Waiting, Draining or Held. Expired, Cancelled or NodeGone once it has ended, which is for good.
    #[schemars(with = "String")]
    pub phase: UserRequestPhase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The provider ID and system UUID of the machine that it has held. It holds that machine again if its Node is
    /// deleted and it registers anew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<String>,
    /// When it ended.
    pub completion_time: Option<Time>,
}

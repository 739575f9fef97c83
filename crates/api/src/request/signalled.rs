//! `RebootNode` and `TerminateNode`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RequestStatus;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The node to work on.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot change; create another request",
    }]))]
    pub node_name: String,
    /// Accepted for NVSentinel's sake. It has no effect.
    #[serde(default)]
    pub force: bool,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "janitor.dgxc.nvidia.com",
    version = "v1alpha1",
    kind = "RebootNode",
    category = "haulout",
    status = "RequestStatus",
    doc = "A request to cordon, drain and reboot one node, once",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "SignalSent", "type": "string", "jsonPath": ".status.conditions[?(@.type=='SignalSent')].status"}"#,
    printcolumn = r#"{"name": "NodeReady", "type": "string", "jsonPath": ".status.conditions[?(@.type=='NodeReady')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct RebootNodeSpec {
    #[serde(flatten)]
    pub target: Target,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "janitor.dgxc.nvidia.com",
    version = "v1alpha1",
    kind = "TerminateNode",
    category = "haulout",
    status = "RequestStatus",
    doc = "A request to cordon, drain and terminate one node",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "SignalSent", "type": "string", "jsonPath": ".status.conditions[?(@.type=='SignalSent')].status"}"#,
    printcolumn = r#"{"name": "NodeTerminated", "type": "string", "jsonPath": ".status.conditions[?(@.type=='NodeTerminated')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct TerminateNodeSpec {
    #[serde(flatten)]
    pub target: Target,
}

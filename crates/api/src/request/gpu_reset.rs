//! `GPUReset`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RequestStatus;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "janitor.dgxc.nvidia.com",
    version = "v1alpha1",
    kind = "GPUReset",
    category = "haulout",
    status = "GPUResetStatus",
    doc = "A request to cordon and drain one node, and to reset some or all of its GPUs",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "the node and the GPUs cannot change; create another GPUReset",
}]))]
pub struct GPUResetSpec {
    /// The node to work on.
    #[schemars(length(min = 1, max = 253))]
    pub node_name: String,
    /// The GPUs to reset. With none, all are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<GPUSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GPUSelector {
    /// Each is GPU- and a UUID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        inner(length(max = 40), pattern(r"^GPU-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))
    )]
    pub uuids: Vec<String>,
    /// Each is like 0000:3b:00.0.
    #[serde(default, rename = "pciBusIDs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        inner(length(max = 16), pattern(r"^[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-9a-fA-F]$"))
    )]
    pub pci_bus_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GPUResetStatus {
    #[serde(flatten)]
    pub common: RequestStatus,
    /// Pending, InProgress, Succeeded or Failed. The condition Complete is True for both of the last.
    #[serde(default)]
    pub phase: String,
    /// The pod that resets the GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_ref: Option<PodReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodReference {
    /// Always Pod.
    pub kind: String,
    /// The operator's.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
}

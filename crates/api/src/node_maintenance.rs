//! `NodeMaintenance`, by which NVIDIA's operators ask for a node. Its CRD is theirs, and is not among ours.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The maintenance operator's own, so that either operator can finish what the other began.
pub const FINALIZER: &str = "maintenance.nvidia.com/finalizer";

/// `cordon` is not read, since a node that goes on taking pods is not out of service.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "maintenance.nvidia.com",
    version = "v1alpha1",
    kind = "NodeMaintenance",
    namespaced,
    status = "NodeMaintenanceStatus",
    schema = "disabled"
)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMaintenanceSpec {
    #[serde(rename = "requestorID")]
    pub requestor_id: String,
    pub additional_requestors: Vec<String>,
    pub node_name: String,
    pub wait_for_pod_completion: Option<PodCompletion>,
    pub drain_spec: Option<DrainSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCompletion {
    pub pod_selector: String,
    /// Zero is no limit.
    pub timeout_seconds: u32,
}

/// `timeoutSeconds` is not read. It bounds one attempt of the maintenance operator's, which then makes another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainSpec {
    pub force: bool,
    pub pod_selector: String,
    pub delete_empty_dir: bool,
    pub pod_eviction_filters: Vec<EvictionFilter>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictionFilter {
    pub by_resource_name_regex: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMaintenanceStatus {
    /// `Ready` is ours, and the others are the requestor's.
    pub conditions: Vec<Condition>,
    /// Pods, as `namespace/name`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wait_for_completion: Vec<String>,
    pub drain: Option<DrainStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainStatus {
    pub total_pods: usize,
    pub eviction_pods: usize,
    /// In percent.
    pub drain_progress: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wait_for_eviction: Vec<String>,
}

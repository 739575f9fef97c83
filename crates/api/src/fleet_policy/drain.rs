//! How a policy drains a node for a repair.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{GoDuration, schema};

#[serde_with::apply(bool => #[serde(skip_serializing_if = "std::ops::Not::not")])]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Drain {
    /// For pods that match no rule. AllowCompletion waits for them to end. Immediate evicts them. DeleteAfterTimeout
    /// waits for `deleteAfter`, and then deletes them. Ignore leaves them on the node, through any repair.
    pub mode: DrainMode,
    /// The first rule that matches a pod gives its mode. Rollouts also wait for the pods that a rule singles out for
    /// AllowCompletion.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub rules: Vec<DrainRule>,
    /// How long DeleteAfterTimeout waits, from the start of the drain. The default is 1h.
    pub delete_after: Option<GoDuration>,
    /// The grace period of an eviction, and how long a pod may then outstay it. The default is 60s.
    pub grace_period: Option<GoDuration>,
    /// Once a node has been NotReady for this long, its pods that are not Ready hold up no repair. By default they do
    /// until Kubernetes has given them up, or the machine is known to be off.
    pub not_ready_timeout: Option<GoDuration>,
    /// A regular expression for the namespaces that are never drained, besides the operator's. The default matches
    /// kube-system, gpu-operator, network-operator, gmp-system, nvsentinel, nodewright and skyhook.
    #[schemars(length(max = 4096))]
    pub system_namespaces: Option<String>,
    /// Drain only the pods that use a GPU.
    pub gpu_pods_only: bool,
    /// For the reset of a GPU, drain only the pods that hold it.
    pub partial: bool,
    /// Hand every drain, a rollout's too, to another controller, through a resource of its own.
    pub custom: Option<CustomDrain>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainMode {
    #[default]
    AllowCompletion,
    Immediate,
    DeleteAfterTimeout,
    Ignore,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRule {
    /// A pattern in which `*` and `?` are wildcards. The default is every namespace.
    #[schemars(length(max = 253))]
    pub namespace: Option<String>,
    /// The default is every pod.
    #[serde(default)]
    #[schemars(schema_with = "schema::selector")]
    pub pod_selector: Option<LabelSelector>,
    /// What is done with the pods that match.
    pub mode: DrainMode,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomDrain {
    /// The nodes that are drained in this way. The default is all of the pool.
    #[serde(default)]
    #[schemars(schema_with = "schema::selector")]
    pub node_selector: Option<LabelSelector>,
    /// The resource's group and version.
    pub api_version: String,
    /// The resource's kind.
    pub kind: String,
    /// Its namespace, if it has one.
    pub namespace: Option<String>,
    /// A Go template that gives the resource as YAML.
    pub template: String,
    /// The type of the condition that says that the node is drained.
    pub condition: String,
    /// The status that it then has, in any letter case. The default is True.
    pub status: Option<String>,
    /// After this long the incident asks for a person. The default is 1h.
    pub timeout: Option<GoDuration>,
}

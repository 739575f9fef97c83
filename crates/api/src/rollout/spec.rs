use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvVar, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{GoDuration, schema};

pub const MAX_PACKAGES: usize = 64;
/// Of one package's `configMap`, and likewise of its `configInterrupts`.
pub const MAX_CONFIG_KEYS: usize = 256;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The nodes to work on. Empty selects every node.
    #[serde(default)]
    #[schemars(schema_with = "schema::selector")]
    pub node_selectors: Option<LabelSelector>,
    /// A node is not drained while it runs a pod that matches. Empty protects no pod.
    #[serde(default)]
    #[schemars(schema_with = "schema::selector")]
    pub pod_non_interrupt_labels: Option<LabelSelector>,
    /// How many nodes are worked on at once. Give count or percent. With neither, the FleetPolicy sets the pace.
    /// With no FleetPolicy either, a rollout that interrupts takes 10% of its nodes at a time.
    pub interruption_budget: Option<Budget>,
    /// The name of a DeploymentPolicy that sets the pace, in place of interruptionBudget.
    #[schemars(length(max = 253))]
    pub deployment_policy: Option<String>,
    /// This rollout's overrides of its DeploymentPolicy.
    pub deployment_policy_options: Option<DeploymentPolicyOptions>,
    /// Lower goes first. Equal priorities go in name order.
    #[serde(default = "default_priority")]
    #[schemars(range(min = 1))]
    pub priority: i64,
    /// With `node`, a later rollout starts on a node once this one is complete there. With `all`, it waits until this
    /// one is complete everywhere.
    #[serde(default)]
    pub sequencing: Sequencing,
    /// Run one package at a time on each node.
    #[serde(default)]
    pub serial: bool,
    /// Taints that do not keep this rollout off a node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_tolerations: Vec<Toleration>,
    /// Nodes keep the runtime-required taint until this rollout is complete on them.
    #[serde(default)]
    pub runtime_required: bool,
    /// With runtimeRequired, put that taint on new nodes.
    #[serde(default)]
    pub auto_taint_new_nodes: bool,
    /// With runtimeRequired, cordon a node as that taint is removed, for somebody else to uncordon.
    #[serde(default)]
    pub runtime_required_cordon_after: bool,
    /// How nodes are drained before an interrupt.
    pub drain_config: Option<DrainConfig>,
    /// The packages, by name. A name has 2 to 43 lower-case letters, digits and dashes, with a letter at each end.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_PACKAGES))]
    pub packages: BTreeMap<String, PackageSpec>,
}

/// A Kubernetes quantity that is not negative.
const AMOUNT: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$";

fn default_priority() -> i64 {
    200
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// A share of the selected nodes, rounded down. 0 stops the rollout, and any other share is at least one node.
    #[schemars(range(min = 0, max = 100))]
    pub percent: Option<i64>,
    /// A number of nodes. 0 stops the rollout.
    #[schemars(range(min = 0))]
    pub count: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentPolicyOptions {
    /// Start again from the first batch after completion or a change of version.
    #[serde(default = "schema::yes")]
    pub reset_batch_state_on_completion: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Sequencing {
    #[default]
    Node,
    All,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainConfig {
    /// Delete pods instead of evicting them, which bypasses PodDisruptionBudgets. The default is false.
    pub disable_eviction: Option<bool>,
    /// If false, a pod with an emptyDir blocks the drain. The default is true.
    pub delete_empty_dir_data: Option<bool>,
    /// If false, a pod with no controller blocks the drain. The default is true.
    pub force: Option<bool>,
    /// Leave DaemonSet pods alone. The default is true.
    pub ignore_daemon_sets: Option<bool>,
    /// After this long, evictions stop and the node turns erroring. Unset or 0 means no limit.
    pub timeout: Option<GoDuration>,
    /// The grace period of drained pods. Unset means each pod's own.
    pub grace_period: Option<GoDuration>,
}

#[skip_serializing_none]
#[serde_with::apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageSpec {
    /// If set, it equals the package's key.
    #[schemars(length(max = 43))]
    pub name: Option<String>,
    /// A semantic version, with or without `v`. It is the image's tag, and it tells an upgrade from a downgrade.
    #[schemars(length(max = 128))]
    pub version: String,
    /// The image's repository. A tag or digest in it is refused on a NodeWright, and ignored on a Skyhook.
    #[schemars(length(min = 1, max = 512))]
    pub image: String,
    /// Pull the image by this digest instead of by its tag.
    #[serde(rename = "containerSHA")]
    #[schemars(length(max = 71), pattern(r"^(sha256:[0-9a-f]{64})?$"))]
    pub container_sha: Option<String>,
    /// A NodeWright agent image that runs this package's steps in place of Haulout's own runner.
    pub agent_image_override: Option<String>,
    /// What the host needs after the package is configured. The node is drained before the package's first step.
    pub interrupt: Option<InterruptSpec>,
    /// Packages of this rollout that must be done first, each with its version.
    #[schemars(extend("maxProperties" = MAX_PACKAGES))]
    pub depends_on: BTreeMap<String, String>,
    /// Files for the package's `configmaps` folder.
    #[schemars(extend("maxProperties" = MAX_CONFIG_KEYS))]
    pub config_map: BTreeMap<String, String>,
    /// The interrupt that an edit of a configMap key calls for. `*` in a key matches any run of characters.
    #[schemars(extend("maxProperties" = MAX_CONFIG_KEYS))]
    pub config_interrupts: BTreeMap<String, InterruptSpec>,
    /// The environment of the package's steps. `valueFrom` resolves in the operator's namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// The requests and limits of the package's containers: all four or none. Unset means the namespace's LimitRange.
    pub resources: Option<Resources>,
    /// How long a running step may take to finish once its pod is stopped. The default is 30s.
    pub graceful_shutdown: Option<GoDuration>,
    /// The time limit of one attempt at a stage. Unset means the operator's default, and 0 means none.
    pub stage_timeout: Option<GoDuration>,
    /// Whether the package can be uninstalled, and whether it is to be.
    pub uninstall: Option<UninstallSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InterruptSpec {
    /// reboot, service, restartAllServices (which reloads sysctls) or noop (which only drains).
    #[serde(rename = "type")]
    pub kind: InterruptType,
    /// The systemd units that `service` restarts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InterruptType {
    Reboot,
    Service,
    RestartAllServices,
    Noop,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// The CPU to reserve, such as `500m`.
    #[schemars(extend("pattern" = AMOUNT, "minimum" = 0))]
    pub cpu_request: Option<Quantity>,
    /// The most CPU to use. At least cpuRequest.
    #[schemars(extend("pattern" = AMOUNT, "minimum" = 0))]
    pub cpu_limit: Option<Quantity>,
    /// The memory to reserve, such as `256Mi`.
    #[schemars(extend("pattern" = AMOUNT, "minimum" = 0))]
    pub memory_request: Option<Quantity>,
    /// The most memory to use. At least memoryRequest.
    #[schemars(extend("pattern" = AMOUNT, "minimum" = 0))]
    pub memory_limit: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UninstallSpec {
    /// The package has uninstall steps. They run when the rollout is deleted, or when `apply` is set.
    pub enabled: bool,
    /// Uninstall the package now.
    pub apply: bool,
}

impl PackageSpec {
    /// The image without the tag or digest that older manifests carry. A registry's port is not a tag.
    pub fn repository(&self) -> &str {
        let image = self.image.split('@').next().unwrap_or_default();
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
    }

    pub fn digest(&self) -> Option<&str> {
        self.container_sha.as_deref().filter(|sha| !sha.is_empty())
    }

    pub fn image_reference(&self) -> String {
        match self.digest() {
            Some(digest) => format!("{}@{digest}", self.repository()),
            None => format!("{}:{}", self.repository(), self.version),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inline_tag_is_dropped_and_a_registry_port_is_kept() {
        let reference = |image: &str| {
            PackageSpec { image: image.to_owned(), version: "1.0".to_owned(), ..Default::default() }.image_reference()
        };
        assert_eq!(reference("host:5000/tuning"), "host:5000/tuning:1.0");
        assert_eq!(reference("host:5000/tuning:bogus"), "host:5000/tuning:1.0");
        assert_eq!(reference("tuning:2@sha256:00"), "tuning:1.0");
    }
}

//! How a pool's outages are fitted around racks, jobs and other controllers.

use educe::Educe;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::GoDuration;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Topology {
    /// The node label that names a domain, such as a rack. A node without it is a domain of its own.
    pub key: String,
    /// How many domains may have nodes out for rollouts at once. The default is any number.
    #[schemars(range(min = 1))]
    pub max_domains: Option<i32>,
    /// Take a domain's nodes out together, where the budget allows.
    #[serde(default)]
    pub whole_domain: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Educe)]
#[serde(default, rename_all = "camelCase")]
#[educe(Default)]
pub struct Jobs {
    /// Rollouts take nodes with no GPU pod first, and under a small budget they steer new jobs to the nodes that they
    /// have finished. Nodes whose jobs must be waited for go last in any case.
    #[educe(Default = true)]
    pub prefer_idle: bool,
    /// Rollouts take the nodes of one job or serving group together, where the budget allows.
    #[educe(Default = true)]
    pub together: bool,
    /// How long before planned work removes a pod it is told so, by an annotation and an Event. The default is 0.
    pub notice: Option<GoDuration>,
    /// The same for a fault. The default is 0.
    pub fault_notice: Option<GoDuration>,
    /// How long a rollout waits for the jobs of a node that it has cordoned. They then get their notice and are
    /// evicted. The default is no limit, and 0 waits for none.
    pub deadline: Option<GoDuration>,
    /// Let planned work evict pods that have only an autoscaler's or the descheduler's annotation against eviction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_autoscaler_annotations: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Educe)]
#[serde(default, rename_all = "camelCase")]
#[educe(Default)]
pub struct Neighbours {
    /// Keep cluster-autoscaler and Karpenter from removing a node while it is held.
    #[educe(Default = true)]
    pub shield: bool,
    /// Publish MaintenancePlanned, DrainInProgress, Drained and MaintenanceInProgress on the Node.
    #[educe(Default = true)]
    pub conditions: bool,
    /// Keep the GPU Operator's skip label on each node until its turn for a driver upgrade has come, and it is drained.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pace_driver_upgrades: bool,
}

//! What a policy says about sharing its pool: among racks, among jobs, and with other controllers.

use std::collections::BTreeSet;
use std::sync::Arc;

use educe::Educe;
use jiff::SignedDuration;

use super::{PROTECT, PodSelector};

/// The annotations that keep cluster-autoscaler and Karpenter from removing a node.
pub const SCALE_DOWN_ANNOTATIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Topology {
    /// The node label that names a domain. A node without it is a domain of its own.
    pub key: String,
    /// How many domains may have nodes out for rollouts at once.
    pub max_domains: Option<usize>,
    /// A domain's nodes leave together.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobRules {
    pub prefer_idle: bool,
    pub together: bool,
    /// How long a pod is given to checkpoint before planned work removes it.
    pub notice: SignedDuration,
    pub fault_notice: SignedDuration,
    /// How long a rollout waits for a cordoned node's jobs before it evicts them.
    pub deadline: Option<SignedDuration>,
    pub ignore_autoscaler_marks: bool,
}

impl JobRules {
    /// Whether the label or annotation `key` protects a pod.
    pub(crate) fn honours(&self, key: &str) -> bool {
        key == PROTECT || !self.ignore_autoscaler_marks
    }
}

/// What runs on a node, as far as the order of work is concerned. It may be stale, so no drain relies on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Occupancy {
    pub is_busy: bool,
    /// Even one that is idle has the node's GPUs.
    pub has_slurm_worker: bool,
    /// The job or serving group that it shares with other nodes.
    pub group: Option<Arc<str>>,
    pub jobs: BTreeSet<Arc<str>>,
    /// The keys by which its pods ask not to be evicted.
    pub protections: BTreeSet<&'static str>,
    /// Those of [`Config::protecting_selectors`](super::Config::protecting_selectors) that match one of its pods.
    pub selected: BTreeSet<Arc<PodSelector>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Educe)]
#[educe(Default)]
pub struct Neighbours {
    #[educe(Default = true)]
    pub shield: bool,
    #[educe(Default = true)]
    pub conditions: bool,
    pub paces_driver_upgrades: bool,
}

/// Kubernetes' node lifecycle conditions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lifecycle {
    pub planned: bool,
    pub draining: bool,
    pub drained: bool,
    pub in_progress: bool,
}

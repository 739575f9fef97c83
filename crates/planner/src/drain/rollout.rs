//! The rules that a rollout adds to a drain.

use educe::Educe;
use jiff::SignedDuration;

use super::{LEAST_GRACE, Obstacle, Verdict, wait};
use crate::{Owner, PodSelector, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Educe)]
#[educe(Default)]
pub struct RolloutDrain {
    /// While a pod that matches is on the node, nothing is evicted.
    pub protected: Option<PodSelector>,
    /// How long a cordoned node's jobs are waited for.
    pub job_deadline: Option<SignedDuration>,
    pub disable_eviction: bool,
    #[educe(Default = true)]
    pub delete_empty_dir_data: bool,
    #[educe(Default = true)]
    pub force: bool,
    #[educe(Default = true)]
    pub ignore_daemon_sets: bool,
    pub timeout: Option<SignedDuration>,
    pub grace: Option<SignedDuration>,
}

impl RolloutDrain {
    pub(super) fn verdict(&self, pod: &Workload) -> Verdict {
        match pod {
            Workload { owner: Owner::Kubelet, .. } => Verdict::Stays,
            Workload { owner: Owner::DaemonSet, .. } if self.ignore_daemon_sets || pod.tolerates_cordon => {
                Verdict::Stays
            }
            Workload { gone_by: Some(_), .. } => wait(Obstacle::Terminating),
            Workload { owner: Owner::Nobody, .. } if !self.force => wait(Obstacle::Unmanaged("drainConfig.force")),
            Workload { has_empty_dir: true, .. } if !self.delete_empty_dir_data => {
                wait(Obstacle::EmptyDir("drainConfig.deleteEmptyDirData"))
            }
            _ => {
                Verdict::Remove { evict: !self.disable_eviction, grace: self.grace.map(|grace| grace.max(LEAST_GRACE)) }
            }
        }
    }
}

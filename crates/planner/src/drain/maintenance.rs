//! The rules that another operator gives for its maintenance.

use jiff::SignedDuration;

use super::{DrainContext, NameRegex, Obstacle, Verdict, wait};
use crate::{Gpus, Owner, Selector, Workload, after};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MaintenanceDrain {
    /// While a pod that matches is on the node, nothing is evicted. The wait may have a limit.
    pub awaited: Option<(Selector, Option<SignedDuration>)>,
    /// Without this, every pod stays.
    pub eviction: Option<Eviction>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Eviction {
    pub pods: Selector,
    /// If there are any, only the pods that request a resource of such a name go.
    pub resources: Vec<NameRegex>,
    pub gpu_pods_only: bool,
    pub force: bool,
    pub delete_empty_dir: bool,
}

impl MaintenanceDrain {
    /// The wait for a pod that the requestor has said to let finish.
    pub(super) fn awaits(&self, pod: &Workload, context: &DrainContext) -> Option<Verdict> {
        let (_, limit) = self.awaited.as_ref().filter(|(pods, _)| !pod.is_daemon() && pods.matches(&pod.labels))?;
        let until = limit.map(|limit| after(context.cordoned, limit));
        until.is_none_or(|until| context.now < until).then_some(Verdict::Wait { obstacle: Obstacle::Awaited, until })
    }

    pub(super) fn verdict(&self, pod: &Workload) -> Verdict {
        let Some(eviction) = self.eviction.as_ref().filter(|it| it.concerns(pod)) else { return Verdict::Stays };
        match pod {
            Workload { gone_by: Some(_), .. } => wait(Obstacle::Terminating),
            Workload { owner: Owner::Nobody, .. } if !eviction.force => wait(Obstacle::Unmanaged("drainSpec.force")),
            Workload { has_empty_dir: true, .. } if !eviction.delete_empty_dir => {
                wait(Obstacle::EmptyDir("drainSpec.deleteEmptyDir"))
            }
            _ => Verdict::Remove { evict: true, grace: None },
        }
    }
}

impl Eviction {
    fn concerns(&self, pod: &Workload) -> bool {
        let is_requested = |name: &NameRegex| pod.resources.iter().any(|resource| name.matches(resource));
        !pod.is_daemon()
            && self.pods.matches(&pod.labels)
            && (self.resources.is_empty() || self.resources.iter().any(is_requested))
            && !(self.gpu_pods_only && pod.gpus == Gpus::None)
    }
}

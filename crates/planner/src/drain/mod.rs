//! Which pods must leave a node, and how each of them goes.
//!
//! Every claim sorts pods with [`Drain::verdict`]. The claim's own rules say how a pod is removed, and the pool's
//! protections say whether it may be.

mod maintenance;
mod obstacle;
mod policy;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

pub use self::maintenance::{Eviction, MaintenanceDrain};
pub use self::obstacle::{Blocker, Obstacle};
pub use self::policy::{CustomDrain, DrainMode, DrainRule, FaultDrain, NameRegex};
pub use self::rollout::RolloutDrain;
use crate::{
    Arrival, DrainOverride, Gpus, Node, Occupancy, PROTECT, Policy, Protection, SlurmState, Urgency, Workload, after,
};

const LEAST_GRACE: SignedDuration = SignedDuration::from_secs(1);

/// What is to become of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// A rule leaves it on the node.
    Stays,
    /// It is left on the node, because removing it only has it placed there again.
    KeepsReturning,
    /// Nothing is to be done about it, at least before `until`.
    Wait { obstacle: Obstacle, until: Option<Timestamp> },
    /// A grace of zero drops the pod from the API at once, with its containers still running.
    Remove { evict: bool, grace: Option<SignedDuration> },
}

/// The circumstances of a drain.
pub(crate) struct DrainContext<'a> {
    pub node: &'a Node,
    /// It is down, and nothing can be running on it.
    pub has_stopped: bool,
    pub arrivals: &'a BTreeMap<String, Arrival>,
    /// Since when the claim has had the node cordoned, and since when it has been removing pods.
    pub cordoned: Timestamp,
    pub began: Timestamp,
    /// When planned work stops waiting for jobs.
    pub job_deadline: Option<Timestamp>,
    pub now: Timestamp,
}

/// One claim's drain. Claims that share a node each keep their own.
#[derive(Clone, Copy)]
pub(crate) struct Drain<'a> {
    pub pool: &'a Policy,
    pub own_namespace: &'a str,
    /// Only a repair may remove a protected pod.
    pub urgency: Urgency,
    pub rules: Rules<'a>,
}

/// What a claim adds to the pool's protections.
#[derive(Clone, Copy)]
pub(crate) enum Rules<'a> {
    Rollout(&'a RolloutDrain),
    Maintenance(&'a MaintenanceDrain),
    /// The policy's `faults.drain`, unless a monitor or a person wishes otherwise.
    Policy {
        spec: DrainOverride,
        /// The GPUs that the work concerns, if the others' pods may stay.
        only_gpus: Option<&'a BTreeSet<String>>,
        /// The fault that a custom drain is told of.
        fault: Option<&'a str>,
    },
}

impl<'a> Drain<'a> {
    pub fn verdict(&self, pod: &Workload, context: &DrainContext) -> Verdict {
        if !self.concerns(pod) {
            return Verdict::Stays;
        }
        let by_rules = match self.rules {
            Rules::Rollout(drain) => drain.verdict(pod),
            Rules::Maintenance(drain) => drain.verdict(pod),
            Rules::Policy { .. } if pod.id.namespace == self.own_namespace => Verdict::Stays,
            Rules::Policy { spec, only_gpus, .. } => self.pool.drain.verdict(pod, spec, only_gpus.is_none(), context),
        };
        let stranded = self.stranded(pod, context);
        let verdict = match stranded.clone().or_else(|| self.protection(pod, &by_rules, context)) {
            Some(wait) => wait,
            None if by_rules.ends_in_removal() && context.has_returned(pod) => {
                let is_idle = pod.job.is_none() && pod.gpus == Gpus::None || pod.is_drained_by_slurm();
                let has_nothing_to_lose = is_idle && pod.protection.is_none();
                if has_nothing_to_lose { Verdict::KeepsReturning } else { wait(Obstacle::KeepsReturning) }
            }
            None => by_rules,
        };
        match self.written_off_at(pod, context, stranded.is_some()) {
            Some(time) if context.now >= time => Verdict::Stays,
            time => verdict.at_most_until(time),
        }
    }

    /// A pod whose GPUs are not known is taken to hold the ones at fault.
    fn concerns(&self, pod: &Workload) -> bool {
        match (self.rules, &pod.gpus) {
            (Rules::Policy { spec: DrainOverride::Skip, .. }, _) => false,
            (Rules::Policy { only_gpus: Some(_), .. }, Gpus::None) => false,
            (Rules::Policy { only_gpus: Some(gpus), .. }, Gpus::Held(held)) => !gpus.is_disjoint(held),
            _ => true,
        }
    }

    /// The pod's request not to be evicted, if it counts.
    fn mark(&self, pod: &Workload, context: &DrainContext) -> Option<Protection> {
        pod.protection.filter(|mark| self.pool.jobs.honours(mark.key) && mark.until.is_none_or(|it| context.now < it))
    }

    /// The wait for a protected pod on a node that is down. Kubernetes deletes it after some minutes, but its job may
    /// go on all the same.
    fn stranded(&self, pod: &Workload, context: &DrainContext) -> Option<Verdict> {
        let Rules::Policy { spec, .. } = self.rules else { return None };
        let is_awaited = pod.id.namespace != self.own_namespace && self.pool.drain.awaits(pod, spec);
        let mark = self.mark(pod, context).filter(|_| !context.node.ready && is_awaited)?;
        Some(Verdict::Wait { obstacle: Obstacle::Protected(mark.key), until: mark.until })
    }

    /// The wait for a pod that the work must not end. Once somebody has deleted it, that lasts for its grace period.
    fn protection(&self, pod: &Workload, by_rules: &Verdict, context: &DrainContext) -> Option<Verdict> {
        let lasts = |until: Option<Timestamp>| until.is_none_or(|until| context.now < until);
        if self.urgency == Urgency::Repair || !lasts(pod.gone_by) {
            return None;
        }
        if let Rules::Maintenance(drain) = self.rules
            && let Some(wait) = drain.awaits(pod, context)
        {
            return Some(wait.at_most_until(pod.gone_by));
        }
        // An autoscaler's mark only asks not to be evicted, and many a system pod that no drain touches has one.
        let mark = self.mark(pod, context).filter(|mark| mark.key == PROTECT || *by_rules != Verdict::Stays);
        let is_job = || pod.job.is_some() || !pod.is_daemon() && self.pool.drain.protects(pod);
        let (obstacle, until) = match (self.rules, mark) {
            (Rules::Rollout(RolloutDrain { protected: Some(selector), .. }), _)
                if selector.matches(&pod.id.namespace, &pod.labels) =>
            {
                (Obstacle::NonInterrupt, None)
            }
            (_, Some(mark)) => (Obstacle::Protected(mark.key), mark.until),
            (Rules::Rollout(_) | Rules::Maintenance(_), None) if is_job() && lasts(context.job_deadline) => {
                let until = context.job_deadline;
                match pod.slurm {
                    Some(SlurmState::Idle) => (Obstacle::UndrainedBySlurm, until),
                    _ => (Obstacle::Job { name: pod.job.clone(), until }, until),
                }
            }
            _ => return None,
        };
        Some(Verdict::Wait { obstacle, until }.at_most_until(pod.gone_by))
    }

    /// From when the pod holds up nothing, because no kubelet will end it.
    fn written_off_at(&self, pod: &Workload, context: &DrainContext, is_protected: bool) -> Option<Timestamp> {
        let (policy, node) = (&self.pool.drain, context.node);
        let dropped = pod.gone_by.filter(|_| pod.forced).map(|time| after(time, policy.grace));
        // A rollout can do nothing on a node that is down, and the node may come back with its jobs alive.
        let down_since = node.not_ready_since.filter(|_| !node.ready && matches!(self.rules, Rules::Policy { .. }));
        let stranded = down_since.and_then(|since| match node.is_unreachable {
            _ if context.has_stopped => Some(Timestamp::MIN),
            true if pod.gone_by.is_some() && !is_protected => Some(Timestamp::MIN),
            true => Some(after(since, policy.not_ready_timeout?)),
            false if pod.ready => None,
            false => Some(after(since.max(pod.unready_since.unwrap_or(since)), policy.not_ready_timeout?)),
        });
        dropped.into_iter().chain(stranded).min()
    }

    /// How long planned work waits for a node's jobs. A rollout cannot cut short what the pool has promised them.
    pub fn job_deadline(&self) -> Option<SignedDuration> {
        match self.rules {
            Rules::Rollout(drain) => drain.job_deadline.max(self.pool.jobs.deadline),
            Rules::Maintenance(_) => self.pool.jobs.deadline,
            Rules::Policy { .. } => None,
        }
    }

    /// Whether the pod index says that this drain would have to wait for pods to end by themselves.
    pub fn would_wait(&self, occupancy: &Occupancy) -> bool {
        let is_selected = |selector| occupancy.selected.contains(selector);
        let awaits_jobs = || {
            let has_jobs = !occupancy.jobs.is_empty() || self.pool.drain.protecting_selectors().any(is_selected);
            has_jobs && self.job_deadline().is_none_or(|deadline| deadline.is_positive())
        };
        let by_rules = match self.rules {
            Rules::Rollout(drain) => drain.protected.iter().any(is_selected) || awaits_jobs(),
            Rules::Maintenance(_) => awaits_jobs(),
            Rules::Policy { spec, .. } => {
                occupancy.is_busy
                    && spec == DrainOverride::ByPolicy
                    && self.pool.drain.mode == DrainMode::AllowCompletion
            }
        };
        by_rules || occupancy.protections.iter().any(|key| self.pool.jobs.honours(key))
    }

    /// The other controller that removes this node's pods, if one does.
    pub fn custom(&self, node: &Node) -> Option<&'a CustomDrain> {
        let is_skipped = matches!(self.rules, Rules::Policy { spec: DrainOverride::Skip | DrainOverride::Wait, .. });
        self.pool.drain.custom.as_ref().filter(|custom| !is_skipped && custom.nodes.matches(&node.labels))
    }

    pub fn is_of_whole_node(&self) -> bool {
        match self.rules {
            Rules::Rollout(_) => true,
            Rules::Maintenance(_) => false,
            Rules::Policy { only_gpus, spec, .. } => only_gpus.is_none() && spec != DrainOverride::Skip,
        }
    }

    pub fn timeout(&self) -> Option<SignedDuration> {
        match self.rules {
            Rules::Rollout(drain) => drain.timeout,
            Rules::Maintenance(_) | Rules::Policy { .. } => None,
        }
    }

    pub fn fault(&self) -> Option<&'a str> {
        match self.rules {
            Rules::Rollout(_) | Rules::Maintenance(_) => None,
            Rules::Policy { fault, .. } => fault,
        }
    }
}

impl DrainContext<'_> {
    /// Whether the pod replaces one that had itself come in spite of the cordon, and was removed.
    fn has_returned(&self, pod: &Workload) -> bool {
        pod.gone_by.is_none() && self.arrivals.get(&pod.lineage()).is_some_and(|it| pod.created > it.created)
    }
}

impl Verdict {
    fn ends_in_removal(&self) -> bool {
        matches!(self, Self::Remove { .. } | Self::Wait { obstacle: Obstacle::RunningUntil(_), .. })
    }

    /// Has a wait looked at again by `time`.
    fn at_most_until(self, time: Option<Timestamp>) -> Self {
        match self {
            Self::Wait { obstacle, until } => Self::Wait { obstacle, until: until.into_iter().chain(time).min() },
            verdict => verdict,
        }
    }
}

fn wait(obstacle: Obstacle) -> Verdict {
    Verdict::Wait { obstacle, until: None }
}

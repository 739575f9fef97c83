//! Which pods must leave a node, and how each of them goes.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::{Owner, PodId, Selector, Workload};

/// What NVSentinel leaves alone by default, with NodeWright's newer namespace.
const SYSTEM_NAMESPACES: [&str; 7] =
    ["gmp-system", "gpu-operator", "kube-system", "network-operator", "nodewright", "nvsentinel", "skyhook"];
/// The grace period of an eviction for a fault, and how long a pod may then outstay it.
const FAULT_GRACE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutDrain {
    /// While a pod that matches is on the node, nothing is evicted.
    pub protected: Option<Selector>,
    pub disable_eviction: bool,
    pub delete_empty_dir_data: bool,
    pub force: bool,
    pub ignore_daemon_sets: bool,
    pub timeout: Option<SignedDuration>,
    pub grace: Option<SignedDuration>,
}

impl Default for RolloutDrain {
    fn default() -> Self {
        Self {
            protected: None,
            disable_eviction: false,
            delete_empty_dir_data: true,
            force: true,
            ignore_daemon_sets: true,
            timeout: None,
            grace: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultDrain {
    pub mode: DrainMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainMode {
    #[default]
    AllowCompletion,
    Immediate,
    /// Wait this long from the start of the drain, then delete.
    DeleteAfter(SignedDuration),
}

/// What is to become of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Stays,
    /// It holds up the whole drain: no other pod is touched while it runs.
    Protected,
    /// Nothing is to be done about it, at least before `until`.
    Wait {
        obstacle: Obstacle,
        until: Option<Timestamp>,
    },
    Remove {
        evict: bool,
        grace: Option<SignedDuration>,
    },
}

/// The circumstances of a drain.
pub(crate) struct Occasion {
    pub cordoned: Timestamp,
    pub began: Timestamp,
    pub now: Timestamp,
}

/// A claim's way of draining. Claims that share a node each keep their own.
pub(crate) enum Drain<'a> {
    Rollout(&'a RolloutDrain),
    Fault { drain: FaultDrain, own_namespace: &'a str },
}

impl Drain<'_> {
    pub fn verdict(&self, pod: &Workload, occasion: &Occasion) -> Verdict {
        match self {
            Self::Rollout(drain) => drain.verdict(pod),
            Self::Fault { own_namespace, .. } if pod.id.namespace == *own_namespace => Verdict::Stays,
            Self::Fault { drain, .. } => drain.verdict(pod, occasion),
        }
    }

    pub fn timeout(&self) -> Option<SignedDuration> {
        match self {
            Self::Rollout(drain) => drain.timeout,
            Self::Fault { .. } => None,
        }
    }
}

fn wait(obstacle: Obstacle) -> Verdict {
    Verdict::Wait { obstacle, until: None }
}

impl RolloutDrain {
    fn verdict(&self, pod: &Workload) -> Verdict {
        match pod {
            _ if self.protected.as_ref().is_some_and(|selector| selector.matches(&pod.labels)) => Verdict::Protected,
            Workload { owner: Owner::Kubelet, .. } | Workload { tolerates_cordon: true, .. } => Verdict::Stays,
            Workload { owner: Owner::DaemonSet, .. } if self.ignore_daemon_sets => Verdict::Stays,
            Workload { gone_by: Some(_), .. } => wait(Obstacle::Terminating),
            Workload { owner: Owner::Nobody, .. } if !self.force => wait(Obstacle::Unmanaged),
            Workload { has_empty_dir: true, .. } if !self.delete_empty_dir_data => wait(Obstacle::EmptyDir),
            _ => Verdict::Remove { evict: !self.disable_eviction, grace: self.grace },
        }
    }
}

impl FaultDrain {
    fn verdict(self, pod: &Workload, occasion: &Occasion) -> Verdict {
        // Removing a pod that was placed in spite of the cordon would only have it placed again, for ever.
        let came_knowingly =
            self.mode == DrainMode::Immediate && pod.tolerates_cordon && pod.created > occasion.cordoned;
        if matches!(pod.owner, Owner::DaemonSet | Owner::Kubelet)
            || SYSTEM_NAMESPACES.contains(&pod.id.namespace.as_str())
            || came_knowingly
        {
            return Verdict::Stays;
        }
        let wait_until = |obstacle, until, afterwards| {
            if occasion.now < until { Verdict::Wait { obstacle, until: Some(until) } } else { afterwards }
        };
        match (pod.gone_by, self.mode) {
            // A process that hangs on a dead GPU never exits. Its grace is over, and the repair is what ends it.
            (Some(gone_by), _) => wait_until(Obstacle::Terminating, after(gone_by, FAULT_GRACE), Verdict::Stays),
            (None, DrainMode::AllowCompletion) => wait(Obstacle::Running),
            (None, DrainMode::Immediate) => Verdict::Remove { evict: true, grace: Some(FAULT_GRACE) },
            (None, DrainMode::DeleteAfter(timeout)) => {
                let delete = Verdict::Remove { evict: false, grace: Some(SignedDuration::from_secs(1)) };
                wait_until(Obstacle::Running, after(occasion.began, timeout), delete)
            }
        }
    }
}

/// Durations come from users, so the sum may be out of range.
pub(crate) fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// A pod that a drain is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocker {
    pub obstacle: Obstacle,
    pub pod: PodId,
}

/// Those that need a person sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The API server refused the eviction, in these words.
    Refused(String),
    Unmanaged,
    EmptyDir,
    Protected,
    Running,
    Terminating,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match &self.obstacle {
            Obstacle::Refused(message) => &format!("eviction refused: {message}"),
            Obstacle::Unmanaged => "has no controller, and drainConfig.force is false",
            Obstacle::EmptyDir => "has an emptyDir, and drainConfig.deleteEmptyDirData is false",
            Obstacle::Protected => "matches podNonInterruptLabels",
            Obstacle::Running => "allowed to finish",
            Obstacle::Terminating => "leaving",
        };
        write!(f, "{}/{} ({why})", self.pod.namespace, self.pod.name)
    }
}

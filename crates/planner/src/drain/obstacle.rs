//! Why a drain waits for a pod.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use crate::PodId;

/// A pod that a drain is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{pod} ({obstacle})")]
pub struct Blocker {
    pub obstacle: Obstacle,
    pub pod: PodId,
}

/// Those that need a person sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    /// The API server refused the eviction, in these words.
    Refused(String),
    /// Each of these two has the field that would let the pod go.
    Unmanaged(&'static str),
    EmptyDir(&'static str),
    /// It is placed on the node again whenever it is removed, and has too much to lose to be left there.
    KeepsReturning,
    /// It matches the rollout's `podNonInterruptLabels`.
    NonInterrupt,
    /// It matches a maintenance's `waitForPodCompletion`.
    Awaited,
    /// It has this label or annotation.
    Protected(&'static str),
    /// A rollout waits for it, until the deadline if there is one. With no `name`, a rule of the policy says so.
    Job {
        name: Option<Arc<str>>,
        until: Option<Timestamp>,
    },
    /// A Slurm worker that has no job, and could still be given one.
    UndrainedBySlurm,
    Running,
    RunningUntil(Timestamp),
    /// It has been given notice.
    Checkpointing(Timestamp),
    Terminating,
}

impl Obstacle {
    pub fn needs_person(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Unmanaged(_) | Self::EmptyDir(_) | Self::KeepsReturning)
    }

    /// Whether the pod is protected from the work. No other pod is touched meanwhile, since the wait may be long.
    pub fn is_protection(&self) -> bool {
        matches!(
            self,
            Self::NonInterrupt | Self::Awaited | Self::Protected(_) | Self::Job { .. } | Self::UndrainedBySlurm
        )
    }

    /// Whether only the pod's own end will do.
    pub(crate) fn is_endless(&self) -> bool {
        matches!(self, Self::Running | Self::Protected(_))
    }

    /// When the drain stops waiting, and removes the pod.
    pub fn deadline(&self) -> Option<Timestamp> {
        match self {
            Self::Job { until, .. } => *until,
            Self::RunningUntil(time) | Self::Checkpointing(time) => Some(*time),
            _ => None,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(message) => write!(f, "eviction refused: {message}"),
            Self::Unmanaged(field) => write!(f, "has no controller, and {field} is false"),
            Self::EmptyDir(field) => write!(f, "has an emptyDir, and {field} is false"),
            Self::KeepsReturning => f.write_str("keeps coming back in spite of the cordon; change its tolerations"),
            Self::NonInterrupt => f.write_str("matches podNonInterruptLabels"),
            Self::Awaited => f.write_str("matches waitForPodCompletion"),
            Self::UndrainedBySlurm => f.write_str("idle, but Slurm has yet to drain it"),
            Self::Protected(key) => write!(f, "protected by {key}"),
            Self::Job { name, until } => {
                match name {
                    Some(name) => write!(f, "part of the job {name}")?,
                    None => f.write_str("allowed to finish by faults.drain.rules")?,
                }
                until.iter().try_for_each(|until| write!(f, ", with a deadline of {until:.0}"))
            }
            Self::Running => f.write_str("allowed to finish"),
            Self::RunningUntil(deadline) => write!(f, "allowed to run until {deadline:.0}"),
            Self::Checkpointing(deadline) => write!(f, "given until {deadline:.0} to checkpoint"),
            Self::Terminating => f.write_str("leaving"),
        }
    }
}

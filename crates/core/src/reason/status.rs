//! The coarse words for a reason: a rollout's status, and an incident's phase.

use serde::{Deserialize, Serialize};

use super::Reason;

/// NodeWright's word for how a node or a rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    Complete,
    InProgress,
    Erroring,
    Blocked,
    Waiting,
    Paused,
    Disabled,
    Unknown,
}

/// How an incident stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    Observed,
    DryRun,
    Waiting,
    Quarantined,
    Draining,
    Repairing,
    AwaitingRecovery,
    Validating,
    NeedsPerson,
    Recovered,
    Cancelled,
    NodeGone,
}

impl Reason {
    pub fn status(&self) -> Status {
        use Reason::*;
        match self {
            Complete | Recovered | Expired => Status::Complete,
            Paused => Status::Paused,
            Disabled => Status::Disabled,
            Behind(_) | AwaitingBatch | AwaitingBudget(_) | AwaitingTurn { .. } => Status::Waiting,
            AwaitingDefaultBudget | ZeroBudget | Busy(_) | DomainBusy => Status::Waiting,
            ControlPlaneBusy(_) | ControlPlaneDown(_) => Status::Waiting,
            Surveying | OutsideWindow { .. } | PausedBy(_) | Held { .. } => Status::Waiting,
            GpuOperatorAtWork(_) | AwaitingNode => Status::Waiting,
            Settling(_) | Validating(_) | Soaking(_) | Unwatched(_) | Probation(_) => Status::InProgress,
            ValidationFailed(_) | Unhealthy(_) | RepeatOffender(_) => Status::Erroring,
            Cordoned | Draining(_) | Working(_) | Stranded(_) | CannotStart { .. } | Rebooting | Retrying { .. } => {
                Status::InProgress
            }
            CustomDrain(_) | CollectingLogs | Repairing { .. } | Concluding | AwaitingRecovery => Status::InProgress,
            ProviderBusy(_) | Terminating | StoppingServices(_) | RestoringServices(_) => Status::InProgress,
            AwaitingActor(_) | HandedOver { .. } => Status::Waiting,
            DrainTimedOut(_) | Failed { .. } | WriteRefused(_) => Status::Erroring,
            CustomDrainFailed { .. } | RepairsSpent(_) | RequestFailed(_) | NoGpu => Status::Erroring,
            Cancelled | NotReady | Ignored | Untolerated(_) | Invalid(_) | DependencyUninstalled { .. } => {
                Status::Blocked
            }
            UnreadableRecord(_) | UnreadableEntries(_) => Status::Blocked,
            PolicyMissing(_) | RivalOperator(_) | StillInstalled(_) => Status::Blocked,
            PolicyWithdrawn | Quarantined | ManualRemedy(_) | Marked | OptedOut => Status::Blocked,
            BreakerTripped { .. } | RivalRepairer(_) => Status::Blocked,
            NodeGone | Observed | DryRun | HealthUnknown => Status::Unknown,
        }
    }

    pub fn phase(&self) -> Phase {
        use Reason::*;
        match self {
            Observed | RivalRepairer(_) => Phase::Observed,
            DryRun => Phase::DryRun,
            AwaitingBudget(_) | BreakerTripped { .. } | HealthUnknown | OutsideWindow { .. } | PausedBy(_) => {
                Phase::Waiting
            }
            AwaitingDefaultBudget | ControlPlaneBusy(_) | ControlPlaneDown(_) | GpuOperatorAtWork(_) => Phase::Waiting,
            Validating(_) => Phase::Validating,
            Cordoned | Quarantined | Marked => Phase::Quarantined,
            Draining(_) | CustomDrain(_) => Phase::Draining,
            Working(_) | CannotStart { .. } | Rebooting | Behind(_) | NotReady => Phase::Repairing,
            CollectingLogs | Repairing { .. } | Concluding | ProviderBusy(_) | Terminating => Phase::Repairing,
            StoppingServices(_) | RestoringServices(_) | HandedOver { failure: None, .. } => Phase::Repairing,
            AwaitingRecovery | Settling(_) | Unwatched(_) | Probation(_) => Phase::AwaitingRecovery,
            Recovered => Phase::Recovered,
            Cancelled => Phase::Cancelled,
            NodeGone => Phase::NodeGone,
            _ => Phase::NeedsPerson,
        }
    }
}

impl Status {
    pub const ALL: [Self; 8] = [
        Self::Complete,
        Self::InProgress,
        Self::Erroring,
        Self::Blocked,
        Self::Waiting,
        Self::Paused,
        Self::Disabled,
        Self::Unknown,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::InProgress => "in_progress",
            Self::Erroring => "erroring",
            Self::Blocked => "blocked",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Disabled => "disabled",
            Self::Unknown => "unknown",
        }
    }
}

impl Phase {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Recovered | Self::Cancelled | Self::NodeGone)
    }
}

//! The coarse words for a reason: a rollout's status, and an incident's phase.

use serde::{Deserialize, Serialize};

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

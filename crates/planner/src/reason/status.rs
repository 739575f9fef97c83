//! The coarse words for a reason: a rollout's status, and an incident's phase.

pub use haulout_health::phase::Phase;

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

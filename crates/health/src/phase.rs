//! How far work on a node has come. The planner decides these, and resources store them under the same names.

use std::fmt;

use serde::{Deserialize, Serialize};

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

impl Phase {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Recovered | Self::Cancelled | Self::NodeGone)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UserRequestPhase {
    Waiting,
    Draining,
    Held,
    Running,
    Succeeded,
    Failed,
    Expired,
    Cancelled,
    NodeGone,
}

impl UserRequestPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Waiting | Self::Draining | Self::Held | Self::Running)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Apply,
    Upgrade,
    Config,
    Interrupt,
    PostInterrupt,
    Uninstall,
    UninstallInterrupt,
}

impl Stage {
    pub const ALL: [Self; 7] = [
        Self::Apply,
        Self::Upgrade,
        Self::Config,
        Self::Interrupt,
        Self::PostInterrupt,
        Self::Uninstall,
        Self::UninstallInterrupt,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Upgrade => "upgrade",
            Self::Config => "config",
            Self::Interrupt => "interrupt",
            Self::PostInterrupt => "post-interrupt",
            Self::Uninstall => "uninstall",
            Self::UninstallInterrupt => "uninstall-interrupt",
        }
    }

    /// The stages that run in a pod which starts with this one.
    pub fn pod_stages(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(matches!(self, Self::Apply | Self::Upgrade).then_some(Self::Config))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    InProgress,
    Complete,
    Erroring,
    Skipped,
    #[default]
    Unknown,
}

impl State {
    pub const ALL: [Self; 5] = [Self::InProgress, Self::Complete, Self::Erroring, Self::Skipped, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Complete => "complete",
            Self::Erroring => "erroring",
            Self::Skipped => "skipped",
            Self::Unknown => "unknown",
        }
    }
}

//! How far work on a node has come. The planner decides these, and resources store them under the same names.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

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
    /// Its machine has been handed over for hardware repair.
    Parked,
}

impl Phase {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Recovered | Self::Cancelled | Self::NodeGone | Self::Parked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UserRequestPhase {
    Waiting,
    Draining,
    Held,
    Parked,
    Returning,
    Running,
    Succeeded,
    Failed,
    Expired,
    Cancelled,
    NodeGone,
}

impl UserRequestPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Waiting | Self::Draining | Self::Held | Self::Parked | Self::Returning | Self::Running)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, IntoStaticStr, VariantArray, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The stages that run in a pod which starts with this one.
    pub fn pod_stages(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(matches!(self, Self::Apply | Self::Upgrade).then_some(Self::Config))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    InProgress,
    Complete,
    Erroring,
    Skipped,
    #[default]
    Unknown,
}

impl State {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

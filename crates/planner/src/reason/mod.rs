//! Why a claim stands where it does. Every status, label, condition and message is derived from a [`Reason`].
//!
//! Reasons are grouped by who must act next. Each group's file gives the status, the words and the advice of its own.

mod advice;
mod done;
mod external;
mod person;
mod queued;
mod working;

use std::fmt;

pub use haulout_health::phase::Phase;

pub use self::advice::{Advice, Fix, JOB_DEADLINE_ADVICE};
pub use self::done::Done;
pub use self::external::External;
pub use self::person::Person;
pub use self::queued::Queued;
pub use self::working::{TestWait, Working};
use strum::{IntoStaticStr, VariantArray};

use crate::{Blocker, ClaimId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::From)]
pub enum Reason {
    Done(Done),
    Working(Working),
    Queued(Queued),
    External(External),
    Person(Person),
}

impl Reason {
    pub const COMPLETE: Self = Self::Done(Done::Complete);

    fn group(&self) -> &dyn advice::Explain {
        match self {
            Self::Done(reason) => reason,
            Self::Working(reason) => reason,
            Self::Queued(reason) => reason,
            Self::External(reason) => reason,
            Self::Person(reason) => reason,
        }
    }

    pub fn status(&self) -> Status {
        self.group().progress().0
    }

    pub fn phase(&self) -> Phase {
        self.group().progress().1
    }

    /// What a person can do about it.
    pub fn advice(&self, claim: &ClaimId, node: &str) -> Advice {
        self.group().advice(claim, node)
    }

    /// What the claim waits for, and what a person can do.
    pub fn explain(&self, claim: &ClaimId, node: &str) -> String {
        self.advice(claim, node).words.map_or_else(|| self.to_string(), |advice| format!("{self}. {advice}"))
    }

    /// Whether the claim waits for its pool to let the node out.
    pub fn awaits_pool(&self) -> bool {
        use Queued::*;
        matches!(self, Self::Queued(AwaitingBudget(_) | AwaitingDefaultBudget | AwaitingTurn { .. }))
    }

    /// Whether a drain is under way, whoever removes the pods.
    pub fn is_draining(&self) -> bool {
        matches!(self, Self::Working(Working::Draining(_)) | Self::External(External::CustomDrain(_)))
    }

    /// The pods that a drain is waiting for.
    pub fn blockers(&self) -> &[Blocker] {
        match self {
            Self::Working(Working::Draining(blockers))
            | Self::Person(Person::DrainTimedOut(blockers) | Person::DeadWithPods(blockers)) => blockers,
            _ => &[],
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.group().words())
    }
}

/// NodeWright's word for how a node or a rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

//! What people ask for, other than a repair: a `NodeHold`, or one node's part of a `ValidationRequest`.

pub use haulout_health::phase::AskPhase;
use jiff::Timestamp;

use super::DrainWish;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ask {
    pub uid: String,
    pub created: Timestamp,
    pub wish: Wish,
    /// What its object shows.
    pub shown: Option<(AskPhase, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wish {
    Hold(HoldWish),
    /// With the tests' names. None means the policy's default ones.
    Validate(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HoldWish {
    pub reason: String,
    pub until: Option<Timestamp>,
    pub drain: DrainWish,
    /// Rollouts and repairs start nothing on the node.
    pub pauses_work: bool,
    /// What the machine that it has held is known by.
    pub machine: Vec<String>,
}

impl Ask {
    pub fn phase(&self) -> Option<AskPhase> {
        self.shown.as_ref().map(|(phase, _)| *phase)
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(AskPhase::is_final)
    }
}

//! What people ask for, other than a repair: a `NodeHold`, or one node's part of a `ValidationRequest`.

pub use haulout_health::phase::UserRequestPhase;
use jiff::Timestamp;

use super::DrainOverride;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserRequest {
    pub uid: String,
    pub created: Timestamp,
    pub requested_by: String,
    /// The user whose `haulout release` is about to delete it.
    pub released_by: Option<String>,
    pub spec: UserRequestSpec,
    /// What its object shows.
    pub shown: Option<(UserRequestPhase, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum UserRequestSpec {
    Hold(HoldSpec),
    /// With the tests' names. None means the policy's default ones.
    Validate(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HoldSpec {
    pub reason: String,
    pub until: Option<Timestamp>,
    pub drain: DrainOverride,
    /// Rollouts and repairs start nothing on the node.
    pub pauses_work: bool,
    /// What the machine that it has held is known by.
    pub machine: Vec<String>,
}

impl UserRequest {
    pub fn new(uid: String, created: Timestamp, spec: UserRequestSpec) -> Self {
        Self { uid, created, requested_by: String::new(), released_by: None, spec, shown: None }
    }

    pub fn phase(&self) -> Option<UserRequestPhase> {
        self.shown.as_ref().map(|(phase, _)| *phase)
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(UserRequestPhase::is_final)
    }
}

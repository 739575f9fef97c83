//! What others ask for, other than a repair: a `NodeHold`, a `HardwareRepair`, a `NodeMaintenance`, or one node's part of
//! a `ValidationRequest`.

pub use haulout_health::phase::UserRequestPhase;
use jiff::Timestamp;

use super::{ClaimId, DrainOverride, MachineId, Maintenance};
use crate::Effect;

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
    HardwareRepair(HardwareRepair),
    Maintenance(Box<Maintenance>),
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
    /// The one that it has held.
    pub machine: MachineId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HardwareRepair {
    pub reason: String,
    pub drain: DrainOverride,
    /// A person says that the machine is back.
    pub is_done: bool,
    pub machine: MachineId,
    /// Since when its status has said that it is drained. From then on it is outside the budget.
    pub parked: Option<Timestamp>,
}

impl UserRequest {
    pub fn new(uid: String, created: Timestamp, spec: UserRequestSpec) -> Self {
        Self { uid, created, requested_by: String::new(), released_by: None, spec, shown: None }
    }

    pub fn phase(&self) -> Option<UserRequestPhase> {
        self.shown.as_ref().map(|(phase, _)| *phase)
    }

    /// What has its object show this, unless it does already or has ended.
    pub(crate) fn report(&self, claim: &ClaimId, phase: UserRequestPhase, message: String) -> Option<Effect> {
        let is_shown = self.shown.as_ref().is_some_and(|shown| (shown.0, &shown.1) == (phase, &message));
        (!is_shown && !self.is_finished()).then(|| Effect::ReportUserRequest { claim: claim.clone(), phase, message })
    }

    pub fn is_finished(&self) -> bool {
        self.phase().is_some_and(UserRequestPhase::is_final)
    }
}

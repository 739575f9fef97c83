//! Whatever wants a node. A new kind of claim is a file here, a variant of [`ClaimId`], and an entry in
//! [`KINDS`](crate::arbitrate::KINDS). No claim imports another.

pub(crate) mod fault;
pub(crate) mod hardware_repair;
pub(crate) mod maintenance;
pub(crate) mod new_node;
pub(crate) mod request;
pub(crate) mod rollout;
pub(crate) mod spare;
pub(crate) mod user_request;

use crate::needs::Needs;
use crate::view::{Clock, View};
use crate::{ClaimId, Effect, Facts, Queued, Reason};

/// A kind of claim. Its methods are called in this order.
pub(crate) trait Kind {
    /// Folds the results of its work into the state.
    fn observe(&self, _view: &mut View) {}

    /// A person has uncordoned or untainted the node. Nothing may be left that makes a claim ask for it again.
    fn cancel(&self, view: &mut View);

    /// Its live claims on the node, the most deserving first.
    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>>;

    /// Closes what its claims that have ended leave behind.
    fn conclude(&self, _view: &mut View) {}

    /// In place of all those: says why nothing happens on a node that must not be written to.
    fn freeze(&self, _view: &mut View, _reason: &Reason) {}

    /// In place of all those: closes whatever still names a node that does not exist.
    fn without_node(&self, _facts: &Facts, _clock: &Clock) -> Vec<Effect> {
        Vec::new()
    }
}

pub(crate) trait Claim {
    fn id(&self) -> ClaimId;

    fn summary(&self, _view: &View) -> Summary {
        Summary::default()
    }

    /// Where it stands, and all that it needs now.
    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs);
}

/// What arbitration must know about a claim.
#[derive(Default)]
pub(crate) struct Summary {
    /// It is under way, so it goes before the others of its kind.
    pub has_begun: bool,
    /// It repairs a fault.
    pub is_repair: bool,
    /// No rollout or repair may go on beside it.
    pub pauses_work: bool,
    pub is_unfinished: bool,
    /// It cannot go on, for a cause of its own.
    pub is_stuck: bool,
    /// A person has said that nothing is to wait for it on this node.
    pub is_skipped: bool,
    pub will_interrupt: bool,
    /// It must finish before the node can run workloads at all.
    pub is_required: bool,
    /// It comes back to a node on which its earlier work has yet to pass the health gate.
    pub is_retry: bool,
    /// It fixes every fault of the node's incident.
    pub cures: bool,
}

/// What arbitration tells a claim about the others.
#[derive(Default)]
pub(crate) struct Precedence {
    /// Why it may do no work for now.
    pub held_up: Option<Reason>,
    /// The claim that has its turn on the node first.
    pub ahead: Option<ClaimId>,
    /// It takes the place of the incident's repair.
    pub is_cure: bool,
    /// A more urgent claim has the node out.
    pub is_outranked: bool,
    /// The node's cordon would be lifted only for this claim or a later one to put it back.
    pub keeps_cordon: bool,
}

impl Precedence {
    pub fn may_work(&self) -> Result<(), Reason> {
        self.held_up.clone().map_or(Ok(()), Err)
    }

    pub fn is_first(&self) -> Result<(), Reason> {
        self.ahead.clone().map_or(Ok(()), |ahead| Err(Queued::Behind(ahead).into()))
    }
}

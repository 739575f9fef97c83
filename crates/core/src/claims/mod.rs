//! Whatever wants a node. A new kind of claim is a module here, a variant of [`ClaimId`] and a line in [`derive`].

mod ask;
mod fault;
mod new_node;
mod request;
mod rollout;

use jiff::Timestamp;

pub(crate) use self::ask::next_expiry;
pub(crate) use self::fault::adopt_quarantine;
pub(crate) use self::rollout::guard_new_node;
use crate::planner::Pass;
use crate::{ClaimId, Effect, Facts, Reason};

pub(crate) trait Claim {
    fn id(&self) -> ClaimId;

    /// A person has uncordoned or untainted the node. The claim must leave nothing that makes it ask for the node again.
    fn cancel(&self, pass: &mut Pass);

    /// Asks for all that the claim needs now, and says where it stands.
    fn advance(&self, pass: &mut Pass) -> Reason;
}

/// Folds finished work into the state, and lists the node's claims in the order in which they get their turn.
pub(crate) fn derive<'a>(pass: &mut Pass<'a>) -> Vec<Box<dyn Claim + 'a>> {
    fn boxed<'a>(claim: impl Claim + 'a) -> Box<dyn Claim + 'a> {
        Box::new(claim)
    }
    let fault = fault::derive(pass);
    let mut claims: Vec<_> = request::derive(pass).into_iter().map(boxed).collect();
    claims.extend(fault.map(boxed));
    claims.extend(rollout::derive(pass).into_iter().map(boxed));
    claims.extend(ask::derive(pass).into_iter().map(boxed));
    claims.extend(new_node::derive(pass).map(boxed));
    claims
}

/// Closes what the claims that have ended leave behind.
pub(crate) fn conclude(pass: &mut Pass) {
    fault::report(pass);
    request::conclude(pass);
    let facts = pass.facts;
    let at_work: Vec<_> = pass.runs_under_way().map(|(_, run)| run.claim.clone()).collect();
    pass.record_mut().cancelled.retain(|claim, uid| match claim {
        ClaimId::Incident(name) => facts.incidents.contains_key(name) || at_work.contains(claim),
        ClaimId::Request(id) => facts.requests.get(id).is_some_and(|it| it.uid == *uid && !it.is_finished()),
        ClaimId::Rollout(name) => facts.config.rollouts.contains_key(name),
        ClaimId::Hold(_) | ClaimId::Validation(_) => {
            facts.asks.get(claim).is_some_and(|it| it.uid == *uid && !it.is_finished())
        }
        ClaimId::NewNode | ClaimId::Return => false,
    });
}

/// Says why nothing happens on a node that must not be written to.
pub(crate) fn freeze(pass: &mut Pass, reason: &Reason) {
    rollout::freeze(pass, reason);
    fault::freeze(pass, reason);
    request::freeze(pass, reason);
    ask::freeze(pass, reason);
}

/// Closes whatever still names a node that no longer exists.
pub(crate) fn leftovers(facts: &Facts, now: Timestamp) -> Vec<Effect> {
    let pods = facts.work_pods.iter().filter(|(_, pod)| !pod.leaving);
    let pods = pods.map(|(name, pod)| Effect::DeletePod { name: name.clone(), uid: pod.uid.clone() });
    pods.chain(fault::leftovers(facts)).chain(request::leftovers(facts)).chain(ask::leftovers(facts, now)).collect()
}

//! A person's `NodeHold`, and a node's part of a `ValidationRequest`.

use jiff::Timestamp;

use super::Claim;
use crate::drain::{Drain, Rules};
use crate::planner::Pass;
use crate::{Ask, AskPhase, ClaimId, DrainWish, Effect, Facts, HoldWish, Proof, Reason, Test, Urgency, Wish};

pub(super) struct AskClaim<'a> {
    id: &'a ClaimId,
    ask: &'a Ask,
}

/// While NVSentinel runs, it serves the validation requests that we have not begun.
fn all(facts: &Facts) -> impl Iterator<Item = AskClaim<'_>> {
    let is_ours = |(id, ask): &(&ClaimId, &Ask)| {
        facts.config.rival_repairer.is_none() || matches!(id, ClaimId::Hold(_)) || ask.shown.is_some()
    };
    facts.asks.iter().filter(is_ours).map(|(id, ask)| AskClaim { id, ask })
}

/// A validation that has failed keeps the node that it has, and never asks for it again.
pub(super) fn derive<'a>(pass: &Pass<'a>) -> Vec<AskClaim<'a>> {
    let has_failed = |it: &AskClaim| it.ask.phase() == Some(AskPhase::Failed) && pass.record().keeps_out(it.id);
    all(pass.facts).filter(|it| !it.ask.is_finished() || has_failed(it)).collect()
}

/// Succeeds unless a hold pauses rollouts and repairs. It does so even while it waits for the budget.
pub(super) fn await_release(pass: &Pass) -> Result<(), Reason> {
    let pauses = |it: &AskClaim| matches!(it.ask.wish, Wish::Hold(HoldWish { pauses_work: true, .. }));
    let mut live = all(pass.facts).filter(|it| !it.ask.is_finished() && it.ending(pass).is_none());
    live.find(pauses).map_or(Ok(()), |hold| Err(Reason::PausedBy(hold.id())))
}

pub(super) fn freeze(pass: &mut Pass, reason: &Reason) {
    let waiting = all(pass.facts).filter(|it| matches!(it.ask.phase(), None | Some(AskPhase::Waiting)));
    pass.plan.effects.extend(waiting.filter_map(|it| it.report(AskPhase::Waiting, reason.to_string())));
}

/// A hold is of the machine, which may register again.
pub(super) fn leftovers(facts: &Facts, now: Timestamp) -> impl Iterator<Item = Effect> {
    all(facts).filter_map(move |it| match it.ask.wish {
        Wish::Hold(HoldWish { until: Some(until), .. }) if now >= until => {
            it.report(AskPhase::Expired, Reason::Expired.to_string())
        }
        Wish::Hold(_) => it.report(AskPhase::Waiting, Reason::AwaitingNode.explain(it.id, "")),
        Wish::Validate(_) => it.report(AskPhase::NodeGone, Reason::NodeGone.to_string()),
    })
}

pub(crate) fn next_expiry(facts: &Facts, now: Timestamp) -> Option<Timestamp> {
    let untils = all(facts).filter_map(|it| if let Wish::Hold(wish) = &it.ask.wish { wish.until } else { None });
    untils.filter(|until| now < *until).min()
}

impl AskClaim<'_> {
    fn report(&self, phase: AskPhase, message: String) -> Option<Effect> {
        let is_shown = self.ask.shown.as_ref().is_some_and(|shown| (shown.0, &shown.1) == (phase, &message));
        (!is_shown && !self.ask.is_finished()).then(|| Effect::ReportAsk { claim: self.id(), phase, message })
    }

    fn ending(&self, pass: &Pass) -> Option<(AskPhase, Reason)> {
        match self.ask.wish {
            _ if self.ask.created < pass.node.created && !self.outlives_its_node(pass) => {
                Some((AskPhase::NodeGone, Reason::NodeGone))
            }
            _ if pass.record().cancelled.get(self.id) == Some(&self.ask.uid) => {
                Some((AskPhase::Cancelled, Reason::Cancelled))
            }
            Wish::Hold(HoldWish { until: Some(until), .. }) if pass.now >= until => {
                Some((AskPhase::Expired, Reason::Expired))
            }
            _ => None,
        }
    }

    /// Whether it is a hold, and this Node may be the machine that it was for.
    fn outlives_its_node(&self, pass: &Pass) -> bool {
        let Wish::Hold(HoldWish { machine, .. }) = &self.ask.wish else { return false };
        machine.is_empty() || pass.node.identities().iter().any(|identity| machine.contains(identity))
    }

    fn hold(&self, pass: &mut Pass, wish: &HoldWish) -> Result<(AskPhase, Reason), Reason> {
        wish.until.map(|until| pass.reached(until));
        if self.ask.created < pass.node.created && !wish.machine.is_empty() {
            // It was out before it registered, so no budget is a reason to let it take work.
            pass.place_cordon(self.id);
        }
        match wish.drain {
            DrainWish::Skip => pass.cordon(self.id, Urgency::Requested)?,
            _ => pass.take_out(self.id, Urgency::Requested)?,
        }
        // Whoever reads Held starts work, so the cordon must be stored by then.
        if !pass.node.state.unschedulable {
            return Err(Reason::Cordoned);
        }
        if wish.drain != DrainWish::Skip {
            pass.drain(self.id, &drain(pass, wish.drain))?;
        }
        if wish.pauses_work {
            pass.await_turn_outside(self.id)?;
        }
        Ok((AskPhase::Held, Reason::Held { reason: wish.reason.clone(), until: wish.until }))
    }

    fn validate(&self, pass: &mut Pass, names: &[String]) -> Result<(AskPhase, Reason), Reason> {
        if self.ask.is_finished() {
            let failure = pass.hold(self.id).proof.failure.clone();
            let cause = self.ask.shown.clone().map(|(_, message)| message).unwrap_or_default();
            return Ok((AskPhase::Failed, failure.map_or(Reason::RequestFailed(cause), Reason::ValidationFailed)));
        }
        let tests = match tests(pass, names) {
            Ok(tests) => tests,
            Err(cause) => return Ok((AskPhase::Failed, Reason::RequestFailed(cause))),
        };
        if !pass.stay_out(self.id) {
            pass.await_window(Urgency::Requested)?;
        }
        let drain = drain(pass, DrainWish::ByPolicy);
        let priority = pass.priority(self.id, &drain);
        pass.take_out(self.id, priority)?;
        // The results of an earlier request of the same name are not this one's.
        let hold = pass.hold(self.id);
        if hold.since < self.ask.created {
            (hold.since, hold.proof) = (self.ask.created, Proof::default());
        }
        let prepare = |pass: &mut Pass| {
            // The node is about to change, and a test of what it was would prove nothing.
            pass.record()
                .episode
                .iter()
                .find(|it| it.open_trial().is_some())
                .map_or(Ok(()), |it| Err(Reason::Behind(it.claim())))?;
            pass.drain_patiently(self.id, &drain)
        };
        pass.validate(self.id, &tests, prepare).map(|()| (AskPhase::Succeeded, Reason::Complete))
    }
}

fn drain<'a>(pass: &Pass<'a>, wish: DrainWish) -> Drain<'a> {
    pass.drain_by(Rules::Policy { wish, only_gpus: None, fault: None }, Urgency::Requested)
}

fn tests<'a>(pass: &Pass<'a>, names: &[String]) -> Result<Vec<&'a Test>, String> {
    let validation = &pass.rules().validation;
    let find = |name: &String| {
        let test = validation.tests.iter().find(|test| test.name == *name);
        test.ok_or_else(|| format!("the node's FleetPolicy has no test {name:?}; add it to validation.tests"))
    };
    match validation.default_tests() {
        _ if !names.is_empty() => names.iter().map(find).collect(),
        tests if tests.is_empty() => {
            Err("the node's FleetPolicy has no default test; add one to validation.tests".to_owned())
        }
        tests => Ok(tests),
    }
}

impl Claim for AskClaim<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.mark_cancelled(self.id(), &self.ask.uid);
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        let standing = self.ending(pass).map(Ok).unwrap_or_else(|| match &self.ask.wish {
            Wish::Hold(wish) => self.hold(pass, wish),
            Wish::Validate(names) => self.validate(pass, names),
        });
        let (phase, reason) = standing.unwrap_or_else(|reason| match reason {
            Reason::ValidationFailed(_) => (AskPhase::Failed, reason),
            Reason::Validating(_) | Reason::CannotStart { .. } => (AskPhase::Running, reason),
            Reason::Cordoned | Reason::Draining(_) | Reason::CustomDrain(_) => (AskPhase::Draining, reason),
            reason => (AskPhase::Waiting, reason),
        });
        pass.plan.effects.extend(self.report(phase, reason.explain(self.id, &pass.node.name)));
        reason
    }
}

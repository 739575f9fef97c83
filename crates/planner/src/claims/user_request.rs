//! A person's `NodeHold`, and a node's part of a `ValidationRequest`.

use super::claim::{Claim, Kind, Precedence, Summary};
use crate::drain::Rules;
use crate::needs::{Builder, Needs};
use crate::view::{Clock, View};
use crate::{
    Ask, AskPhase, ClaimId, Done, DrainWish, Effect, External, Facts, HoldWish, Person, Proof, Reason, Test, Urgency,
    Wish, Working,
};

pub(crate) struct UserRequests;

struct AskClaim<'a> {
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

impl Kind for UserRequests {
    fn cancel(&self, view: &mut View) {
        let live = all(view.facts).filter(|it| !it.ask.is_finished());
        view.state.record.cancelled.extend(live.map(|it| (it.id.clone(), it.ask.uid.clone())));
    }

    /// A validation that has failed keeps the node that it has, and never asks for it again.
    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let has_failed = |it: &AskClaim| it.ask.phase() == Some(AskPhase::Failed) && view.record().keeps_out(it.id);
        all(view.facts).filter(|it| !it.ask.is_finished() || has_failed(it)).map(|it| Box::new(it) as _).collect()
    }

    fn conclude(&self, view: &mut View) {
        view.state.record.cancelled.retain(|claim, uid| {
            !matches!(claim, ClaimId::Hold(_) | ClaimId::Validation(_))
                || view.facts.asks.get(claim).is_some_and(|it| it.uid == *uid && !it.is_finished())
        });
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        let waiting = all(view.facts).filter(|it| matches!(it.ask.phase(), None | Some(AskPhase::Waiting)));
        view.effects.extend(waiting.filter_map(|it| it.report(AskPhase::Waiting, reason.to_string())));
    }

    /// A hold is of the machine, which may register again.
    fn without_node(&self, facts: &Facts, clock: &Clock) -> Vec<Effect> {
        let reports = all(facts).filter_map(|it| {
            let (phase, reason) = match it.ask.wish {
                Wish::Hold(HoldWish { until: Some(until), .. }) if clock.reached(until) => {
                    (AskPhase::Expired, Done::Expired.into())
                }
                Wish::Hold(_) => (AskPhase::Waiting, External::AwaitingNode.into()),
                Wish::Validate(_) => (AskPhase::NodeGone, Reason::from(Done::NodeGone)),
            };
            it.report(phase, reason.explain(it.id, ""))
        });
        reports.collect()
    }
}

impl AskClaim<'_> {
    fn report(&self, phase: AskPhase, message: String) -> Option<Effect> {
        let is_shown = self.ask.shown.as_ref().is_some_and(|shown| (shown.0, &shown.1) == (phase, &message));
        (!is_shown && !self.ask.is_finished()).then(|| Effect::ReportAsk { claim: self.id(), phase, message })
    }

    fn ending(&self, view: &View) -> Option<(AskPhase, Reason)> {
        // Whether it is a hold, and this Node may be the machine that it was for.
        let outlives_its_node = || {
            matches!(&self.ask.wish, Wish::Hold(HoldWish { machine, .. })
                if machine.is_empty() || view.node.identities().iter().any(|identity| machine.contains(identity)))
        };
        match self.ask.wish {
            _ if self.ask.created < view.node.created && !outlives_its_node() => {
                Some((AskPhase::NodeGone, Done::NodeGone.into()))
            }
            _ if view.record().cancelled.get(self.id) == Some(&self.ask.uid) => {
                Some((AskPhase::Cancelled, Person::Cancelled.into()))
            }
            Wish::Hold(HoldWish { until: Some(until), .. }) if view.reached(until) => {
                Some((AskPhase::Expired, Done::Expired.into()))
            }
            _ => None,
        }
    }

    fn hold(&self, b: &mut Builder, wish: &HoldWish) -> Result<(AskPhase, Reason), Reason> {
        if self.ask.created < b.view.node.created && !wish.machine.is_empty() {
            // It was out before it registered, so no budget is a reason to let it take work.
            b.place_cordon();
        }
        match wish.drain {
            DrainWish::Skip => b.cordon(Urgency::Requested)?,
            _ => b.take_out(Urgency::Requested)?,
        }
        // Whoever reads Held starts work, so the cordon must be stored by then.
        b.view.node.state.unschedulable.then_some(()).ok_or(Working::Cordoned)?;
        if wish.drain != DrainWish::Skip {
            b.drain(&b.drain_by(Rules::Policy { wish: wish.drain, only_gpus: None, fault: None }, Urgency::Requested))?;
        }
        if wish.pauses_work {
            b.await_turn_outside()?;
        }
        Ok((AskPhase::Held, Person::Held { reason: wish.reason.clone(), until: wish.until }.into()))
    }

    fn validate(
        &self,
        b: &mut Builder,
        names: &[String],
        precedence: &Precedence,
    ) -> Result<(AskPhase, Reason), Reason> {
        if self.ask.is_finished() {
            let failure = b.hold().proof.failure.clone().map(|it| Person::ValidationFailed(it).into());
            let cause = self.ask.shown.clone().map(|(_, message)| message).unwrap_or_default();
            return Ok((AskPhase::Failed, failure.unwrap_or(Done::RequestFailed(cause).into())));
        }
        let tests = match tests(b.view, names) {
            Ok(tests) => tests,
            Err(cause) => return Ok((AskPhase::Failed, Done::RequestFailed(cause).into())),
        };
        if !b.stay_out() {
            b.view.await_window(Urgency::Requested)?;
        }
        let drain = b.drain_for(&[], None);
        let priority = b.priority(&drain);
        b.take_out(priority)?;
        // The results of an earlier request of the same name are not this one's.
        let hold = b.hold();
        if hold.since < self.ask.created {
            (hold.since, hold.proof) = (self.ask.created, Proof::default());
        }
        b.validate(&tests, |b| precedence.may_work().and_then(|()| b.drain_patiently(&drain)))?;
        Ok((AskPhase::Succeeded, Reason::COMPLETE))
    }
}

fn tests<'a>(view: &View<'a>, names: &[String]) -> Result<Vec<&'a Test>, String> {
    let validation = &view.rules().validation;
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

    fn summary(&self, view: &View) -> Summary {
        let pauses = matches!(self.ask.wish, Wish::Hold(HoldWish { pauses_work: true, .. }));
        Summary { pauses_work: pauses && self.ending(view).is_none(), ..Summary::default() }
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let standing = self.ending(view).map(Ok).unwrap_or_else(|| match &self.ask.wish {
            Wish::Hold(wish) => self.hold(&mut b, wish),
            Wish::Validate(names) => self.validate(&mut b, names, &precedence),
        });
        let (phase, reason) = standing.unwrap_or_else(|reason| match reason {
            Reason::Person(Person::ValidationFailed(_)) => (AskPhase::Failed, reason),
            Reason::Working(Working::Validating(_)) | Reason::Person(Person::CannotStart { .. }) => {
                (AskPhase::Running, reason)
            }
            _ if reason.is_draining() || reason == Working::Cordoned.into() => (AskPhase::Draining, reason),
            reason => (AskPhase::Waiting, reason),
        });
        b.needs.effects.extend(self.report(phase, reason.explain(self.id, &view.node.name)));
        (reason, b.needs)
    }
}

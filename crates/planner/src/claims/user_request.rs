//! A person's `NodeHold`, and a node's part of a `ValidationRequest`.

use super::{Claim, Kind, Precedence, Summary};
use crate::drain::Rules;
use crate::needs::{Builder, Needs};
use crate::view::{Clock, View};
use crate::{
    ClaimId, Done, DrainOverride, Effect, External, Facts, Hold, HoldSpec, Person, Reason, Record, TestAttempt,
    TestOutcome, Urgency, UserRequest, UserRequestPhase, UserRequestSpec, ValidationState, Working,
};

/// What a request's object is to show, and why.
type Shown = (UserRequestPhase, Reason);

pub(crate) struct UserRequests;

struct UserRequestClaim<'a> {
    id: &'a ClaimId,
    request: &'a UserRequest,
}

/// While NVSentinel runs, it serves the validation requests that we have not begun.
fn all(facts: &Facts) -> impl Iterator<Item = UserRequestClaim<'_>> {
    let is_ours = |(id, request): &(&ClaimId, &UserRequest)| {
        // The record is stored before the status, whose write may fail.
        let is_recorded =
            |Record { holds, cancelled, .. }: &Record| holds.contains_key(id) || cancelled.contains_key(id);
        let is_begun = request.shown.is_some() || facts.node.as_ref().is_some_and(|it| is_recorded(&it.state.record));
        match id {
            ClaimId::Hold(_) => true,
            ClaimId::Validation(_) => facts.config.nvsentinel.is_none() || is_begun,
            _ => false,
        }
    };
    facts.user_requests.iter().filter(is_ours).map(|(id, request)| UserRequestClaim { id, request })
}

impl Kind for UserRequests {
    fn cancel(&self, view: &mut View) {
        let live = all(view.facts).filter(|it| !it.request.is_finished());
        view.state.record.cancelled.extend(live.map(|it| (it.id.clone(), it.request.uid.clone())));
    }

    /// A validation that has failed keeps the node that it has, and never asks for it again.
    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let has_failed = |it: &UserRequestClaim| {
            it.request.phase() == Some(UserRequestPhase::Failed)
                && view.record().holds.get(it.id).is_some_and(|hold| hold.outage && is_to_blame(view.record(), hold))
        };
        all(view.facts).filter(|it| !it.request.is_finished() || has_failed(it)).map(|it| Box::new(it) as _).collect()
    }

    fn conclude(&self, view: &mut View) {
        view.state.record.cancelled.retain(|claim, uid| {
            !matches!(claim, ClaimId::Hold(_) | ClaimId::Validation(_))
                || view.facts.user_requests.get(claim).is_some_and(|it| it.uid == *uid && !it.is_finished())
        });
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        let waiting = all(view.facts).filter(|it| matches!(it.request.phase(), None | Some(UserRequestPhase::Waiting)));
        view.effects.extend(waiting.filter_map(|it| it.report(UserRequestPhase::Waiting, reason.to_string())));
    }

    /// A hold is of the machine, which may register again.
    fn without_node(&self, facts: &Facts, clock: &Clock) -> Vec<Effect> {
        let reports = all(facts).filter_map(|it| {
            let (phase, reason) = match it.request.spec {
                UserRequestSpec::Hold(HoldSpec { until: Some(until), .. }) if clock.reached(until) => {
                    (UserRequestPhase::Expired, Done::Expired.into())
                }
                UserRequestSpec::Validate(_) => (UserRequestPhase::NodeGone, Reason::from(Done::NodeGone)),
                _ => (UserRequestPhase::Waiting, External::AwaitingNode.into()),
            };
            it.report(phase, reason.explain(it.id, ""))
        });
        reports.collect()
    }
}

impl UserRequestClaim<'_> {
    fn report(&self, phase: UserRequestPhase, message: String) -> Option<Effect> {
        self.request.report(self.id, phase, message)
    }

    fn ending(&self, view: &View) -> Option<Shown> {
        // Whether it is a hold, and this Node may be the machine that it was for.
        let outlives_its_node = || {
            matches!(&self.request.spec, UserRequestSpec::Hold(HoldSpec { machine, .. })
                if !machine.is_known() || view.node.machine_id().is(machine))
        };
        match self.request.spec {
            _ if self.request.created < view.node.created && !outlives_its_node() => {
                Some((UserRequestPhase::NodeGone, Done::NodeGone.into()))
            }
            // Its cloud has put a new VM under the same Node.
            UserRequestSpec::Hold(ref hold) if view.node.machine_id().is_other_than(&hold.machine) => {
                Some((UserRequestPhase::NodeGone, Done::NodeGone.into()))
            }
            _ if view.record().cancelled.get(self.id) == Some(&self.request.uid) => {
                Some((UserRequestPhase::Cancelled, Person::Cancelled.into()))
            }
            UserRequestSpec::Hold(HoldSpec { until: Some(until), .. }) if view.reached(until) => {
                Some((UserRequestPhase::Expired, Done::Expired.into()))
            }
            _ => None,
        }
    }

    fn hold(&self, b: &mut Builder, spec: &HoldSpec) -> Result<Shown, Reason> {
        if self.request.created < b.view.node.created && spec.machine.is_known() {
            // It was out before it registered, so no budget is a reason to let it take work.
            b.place_cordon();
        }
        match spec.drain {
            DrainOverride::Skip => b.cordon(Urgency::Requested)?,
            _ => b.take_out(Urgency::Requested)?,
        }
        // Whoever reads Held starts work, so the cordon must be stored by then.
        b.view.node.state.unschedulable.then_some(()).ok_or(Working::Cordoned)?;
        if spec.drain != DrainOverride::Skip {
            b.drain(&b.drain_by(Rules::Policy { spec: spec.drain, only_gpus: None, fault: None }, Urgency::Requested))?;
        }
        if spec.pauses_work {
            b.await_turn_outside()?;
        }
        Ok((UserRequestPhase::Held, Person::Held { reason: spec.reason.clone(), until: spec.until }.into()))
    }

    fn validate(&self, b: &mut Builder, names: &[String], precedence: &Precedence) -> Result<Shown, Reason> {
        if self.request.is_finished() {
            let failure = b.hold().validation.failure.clone().map(|it| Person::ValidationFailed(it).into());
            let cause = self.request.shown.clone().map(|(_, message)| message).unwrap_or_default();
            return Ok((UserRequestPhase::Failed, failure.unwrap_or(Done::RequestFailed(cause).into())));
        }
        let tests = match b.view.rules().validation.requested(names) {
            Ok(tests) => tests,
            Err(cause) => return Ok((UserRequestPhase::Failed, Done::RequestFailed(cause).into())),
        };
        // The results of an earlier request of the same name are not this one's.
        if let Some(hold) = b.needs.hold.as_mut().filter(|hold| hold.since < self.request.created) {
            (hold.since, hold.validation) = (self.request.created, ValidationState::default());
        }
        let (grants, validation) = (b.view.test_grants(), b.needs.hold.as_ref().map(|hold| hold.validation.clone()));
        let ValidationState { passed, failure, attempts, .. } = validation.unwrap_or_default();
        if let Some((_, failure)) = grants.stop.as_ref().filter(|(claim, _)| claim == self.id && attempts.is_empty()) {
            // It is kept until the status says so, or a new leader would take the node again.
            b.stay_out();
            return Err(Person::ValidationFailed(failure.clone()).into());
        }
        let awaits_others = attempts.last().is_some_and(|attempt| !attempt.is_judged);
        let needs_node = !awaits_others && tests.iter().any(|test| !passed.contains(&test.name));
        let drain = b.drain_for(&[], None);
        if awaits_others && grants.gives_way.contains(self.id) {
            (b.hold().outage, b.hold().draining_since) = (false, None);
        } else if b.stay_out() || needs_node && failure.is_none_or(|failure| failure.started) {
            if !b.is_out() {
                b.needs.keeps_hold = !attempts.is_empty();
                b.view.await_window(Urgency::Requested)?;
            }
            let priority = b.priority(&drain);
            b.take_out(priority)?;
        }
        let hold = b.hold();
        hold.since = hold.since.max(self.request.created);
        b.validate(&tests, |b| precedence.may_work().and_then(|()| b.drain_patiently(&drain)))?;
        Ok((UserRequestPhase::Succeeded, Reason::COMPLETE))
    }
}

/// Whether the node is to blame for the failure, and has not since got over being slow.
fn is_to_blame(record: &Record, hold: &Hold) -> bool {
    let has_recovered = |attempt: &TestAttempt| {
        matches!(attempt.outcome, TestOutcome::Slow(_))
            && record.results.get(&attempt.test).is_some_and(|result| result.outcome == TestOutcome::Passed)
    };
    let ValidationState { failure, attempts, .. } = &hold.validation;
    failure.as_ref().is_none_or(|failure| failure.started && !attempts.last().is_some_and(has_recovered))
}

impl Claim for UserRequestClaim<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn summary(&self, view: &View) -> Summary {
        let pauses = matches!(self.request.spec, UserRequestSpec::Hold(HoldSpec { pauses_work: true, .. }));
        Summary { pauses_work: pauses && self.ending(view).is_none(), ..Summary::default() }
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let outcome = self.ending(view).map(Ok).unwrap_or_else(|| match &self.request.spec {
            UserRequestSpec::Hold(spec) => self.hold(&mut b, spec),
            UserRequestSpec::Validate(names) => self.validate(&mut b, names, &precedence),
            UserRequestSpec::HardwareRepair(_) | UserRequestSpec::Maintenance(_) => Err(Reason::COMPLETE),
        });
        let (phase, reason) = outcome.unwrap_or_else(|reason| match reason {
            Reason::Person(Person::ValidationFailed(_)) => (UserRequestPhase::Failed, reason),
            Reason::Working(Working::Validating(_) | Working::Testing(..))
            | Reason::Person(Person::CannotStart { .. }) => (UserRequestPhase::Running, reason),
            _ if reason.is_draining() || reason == Working::Cordoned.into() => (UserRequestPhase::Draining, reason),
            reason => (UserRequestPhase::Waiting, reason),
        });
        b.needs.effects.extend(self.report(phase, reason.explain(self.id, &view.node.name)));
        (reason, b.needs)
    }
}

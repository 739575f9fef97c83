//! A `HardwareRepair`: the machine is drained within the budget, parked outside it, and later brought back through the
//! rollouts that it missed and its tests.
//!
//! Its status says that it is parked, and not the record, because that must outlast the Node.

use jiff::SignedDuration;

use super::{Claim, Kind, Precedence, Summary};
use crate::drain::Rules;
use crate::needs::{Builder, Needs};
use crate::view::{Clock, View};
use crate::{
    ClaimId, Effect, External, Facts, HardwareRepair, Person, Reason, Urgency, UserRequest, UserRequestPhase as Phase,
    UserRequestSpec, ValidationState, Working,
};

/// Where the policy sets none.
const LOGS_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

pub(crate) struct HardwareRepairs;

struct RepairClaim<'a> {
    id: &'a ClaimId,
    request: &'a UserRequest,
    repair: &'a HardwareRepair,
}

/// Those that name this Node, whether or not they want it.
fn unfinished(facts: &Facts) -> impl Iterator<Item = RepairClaim<'_>> {
    facts.user_requests.iter().filter_map(|(id, request)| match &request.spec {
        UserRequestSpec::HardwareRepair(repair) if !request.is_finished() => Some(RepairClaim { id, request, repair }),
        _ => None,
    })
}

impl Kind for HardwareRepairs {
    fn cancel(&self, view: &mut View) {
        view.state.record.cancelled.extend(unfinished(view.facts).map(|it| (it.id(), it.request.uid.clone())));
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let live = view.facts.hardware_repairs();
        live.map(|(id, request, repair)| Box::new(RepairClaim { id, request, repair }) as _).collect()
    }

    fn conclude(&self, view: &mut View) {
        let facts = view.facts;
        view.state.record.cancelled.retain(|claim, uid| {
            !matches!(claim, ClaimId::HardwareRepair(_))
                || unfinished(facts).any(|it| it.id == claim && it.request.uid == *uid)
        });
        let idle: Vec<_> = unfinished(facts).filter(|it| !view.reasons.contains_key(it.id)).collect();
        for claim in idle {
            view.effects.extend(match view.node.machine_id().is_other_than(&claim.repair.machine) {
                true => claim.report_absence(facts),
                false => claim.report(facts, Phase::Cancelled, &Person::Cancelled.into()),
            });
        }
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        let waiting = unfinished(view.facts).filter(|it| matches!(it.request.phase(), None | Some(Phase::Waiting)));
        view.effects.extend(waiting.filter_map(|it| it.report(view.facts, Phase::Waiting, reason)));
    }

    fn without_node(&self, facts: &Facts, _: &Clock) -> Vec<Effect> {
        unfinished(facts).filter_map(|claim| claim.report_absence(facts)).collect()
    }
}

impl RepairClaim<'_> {
    fn report(&self, facts: &Facts, phase: Phase, reason: &Reason) -> Option<Effect> {
        let message = reason.explain(self.id, facts.node.as_ref().map_or("", |node| &node.name));
        self.request.report(self.id, phase, message).filter(|_| !facts.superseded.contains(self.id))
    }

    /// A machine that has no Node runs no pods.
    fn report_absence(&self, facts: &Facts) -> Option<Effect> {
        let phase = if self.repair.is_done { Phase::Returning } else { Phase::Parked };
        self.report(facts, phase, &External::AwaitingMachine.into())
    }

    fn park(&self, b: &mut Builder) -> Result<(), Reason> {
        let (view, node) = (b.view, b.view.node);
        if self.repair.parked.is_some() || !node.ready {
            // It is out of service already, so no budget is a reason to let it take work.
            b.place_cordon().passive = false;
        } else {
            b.take_out(Urgency::Requested)?;
        }
        b.hold().validation = ValidationState::default();
        b.fence();
        node.state.unschedulable.then_some(()).ok_or(Working::Cordoned)?;
        let rules = Rules::Policy { spec: self.repair.drain, only_gpus: None, fault: None };
        b.drain(&b.drain_by(rules, Urgency::Requested))?;
        if self.repair.parked.is_none() {
            return b.await_turn_outside();
        }
        // A Node that registered later is past the fault.
        if !b.hold().has_logs && node.created <= self.request.created {
            b.collect_logs(view.rules().repair.logs_timeout.unwrap_or(LOGS_TIMEOUT))?;
        }
        b.hold().has_logs = true;
        Ok(())
    }

    fn bring_back(&self, b: &mut Builder, precedence: &Precedence) -> Result<(), Reason> {
        let view = b.view;
        if self.repair.parked.is_some() {
            b.place_cordon().has_logs = false;
        } else if view.node.ready && !view.record().drained || !b.stay_out() {
            // It was never handed over.
            return Ok(());
        }
        // A stale Node of the machine never comes back, and must not end the repair.
        (view.node.ready && !view.facts.superseded.contains(self.id)).then_some(()).ok_or(External::NotReady)?;
        // A pod that was given up while the machine was dark may be running again.
        b.drain(&b.drain_for(&[], None))?;
        // Tests that it passed before more work was done on it prove nothing.
        precedence.may_work().and(precedence.is_first()).inspect_err(|_| b.hold().validation.passed.clear())?;
        view.await_monitors()?;
        b.validate(&view.rules().validation.default_tests(), |_| Ok(()))
    }
}

impl Claim for RepairClaim<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn summary(&self, _: &View) -> Summary {
        Summary { pauses_work: !self.repair.is_done, ..Summary::default() }
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let (phase, reason) = match self.repair.is_done {
            true => match self.bring_back(&mut b, &precedence) {
                Ok(()) => (Phase::Succeeded, Reason::COMPLETE),
                Err(reason) => (Phase::Returning, reason),
            },
            false => match self.park(&mut b) {
                Ok(()) => (Phase::Parked, Person::Parked(self.repair.reason.clone()).into()),
                Err(reason) if self.repair.parked.is_some() => (Phase::Parked, reason),
                Err(reason) if b.is_out() => (Phase::Draining, reason),
                Err(reason) => (Phase::Waiting, reason),
            },
        };
        b.needs.effects.extend(self.report(view.facts, phase, &reason));
        (reason, b.needs)
    }
}

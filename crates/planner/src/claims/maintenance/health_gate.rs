//! What a node must show once another operator has given it back. It is what a rollout's node must show.
//!
//! This is a claim of its own, so that a `NodeMaintenance` can go as soon as it is deleted. A requestor that found its
//! old one still `Ready` would begin again without asking.

use jiff::Timestamp;

use crate::claims::{Claim, Precedence};
use crate::needs::{Builder, ClaimState, Needs};
use crate::view::View;
use crate::{ClaimId, ClosedGate, Hold, MaintenanceRecord, Person, Reason, Trigger, Update, Working};

/// Passes the node's cordon on to the gate. Without a policy there is none.
pub(super) fn open(view: &mut View) {
    let (now, record) = (view.now, &mut view.state.record);
    let Some(mut maintenance) = record.maintenance.take().filter(|_| view.policy.is_some()) else { return };
    (maintenance.is_open, maintenance.update.worked) = (false, now);
    let outage = record.keeps_out(&maintenance.claim);
    record.holds.insert(ClaimId::HealthGate, Hold { since: now, outage, ..Hold::default() }.into());
    record.maintenance = Some(maintenance);
}

/// Blames the requestor for a new fault, and forgives it when a person resumes the node.
pub(super) fn judge(view: &mut View) {
    let Some(mut maintenance) = view.record().maintenance.clone().filter(|it| !it.is_open) else { return };
    // Whoever parks a machine blames its hardware.
    if view.facts.parked_by().is_some() {
        view.state.record.maintenance = None;
        return;
    }
    let update = &mut maintenance.update;
    if view.node.state.resume && update.failure.take().is_some() {
        update.known = view.open_fault_keys();
        view.state.record.forget_validation(&ClaimId::HealthGate);
    }
    if update.failure.is_none() {
        update.failure = view.harm_of(&ClaimId::HealthGate, update, true, false).first().map(|it| it.summary.clone());
    }
    view.state.record.maintenance = Some(maintenance);
}

pub(super) fn claim(view: &View) -> Option<MaintenanceRecord> {
    let is_due = |update: &Update| update.is_unproven() || update.soak_until.is_some_and(|until| view.now < until);
    view.record().maintenance.as_deref().filter(|it| !it.is_open && is_due(&it.update)).cloned()
}

fn conclude(b: &mut Builder, update: &mut Update, precedence: &Precedence) -> Reason {
    if let Some(failure) = &update.failure {
        b.stay_out();
        return Person::Unhealthy(failure.clone()).into();
    }
    match update.soak_until.map_or_else(|| prove(b, update, precedence), Ok) {
        Ok(until) if b.view.reached(*update.soak_until.insert(until)) => Reason::COMPLETE,
        Ok(until) => Working::Soaking(until).into(),
        Err(failure @ Reason::Person(Person::ValidationFailed(_))) => {
            Person::Unhealthy(update.failure.insert(failure.to_string()).clone()).into()
        }
        Err(wait) => {
            b.stay_out();
            wait
        }
    }
}

/// Succeeds, with the end of the soak, once the node may be let go.
fn prove(b: &mut Builder, update: &Update, precedence: &Precedence) -> Result<Timestamp, Reason> {
    let (view, tests) = (b.view, b.view.rules().validation.tests_after(Trigger::Rollout));
    view.await_monitors_after(update.worked)?;
    view.await_symptoms_of(update)?;
    if b.is_out() && !view.record().is_proven(&b.claim, &tests) {
        precedence.may_work()?;
        // The requestor's drain may have left pods on the GPUs, and those are not ours to remove.
        b.workloads()?;
        if !view.is_busy() {
            b.validate(&tests, |_| Ok(()))?;
        }
    }
    Ok(view.end_of_soak())
}

impl Claim for MaintenanceRecord {
    fn id(&self) -> ClaimId {
        ClaimId::HealthGate
    }

    fn needs(mut self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let reason = conclude(&mut b, &mut self.update, &precedence);
        let gate = match reason {
            Reason::Person(Person::Unhealthy(_)) => Some(ClosedGate::Unhealthy(view.node.name.clone())),
            Reason::Working(Working::Soaking(_)) => Some(ClosedGate::Soaking),
            _ => None,
        };
        b.needs.demand.gate = gate.map(|gate| (self.requestor.clone(), gate));
        (reason, Needs { state: Some(ClaimState::Maintenance(*self)), ..b.needs })
    }
}

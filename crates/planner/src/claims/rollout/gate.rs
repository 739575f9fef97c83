//! What a rollout must show once its packages are on a node: no symptom left, a passed validation, and a quiet soak.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::target::{Target, is_live_step};
use crate::claims::Precedence;
use crate::drain::Rules;
use crate::needs::Builder;
use crate::view::View;
use crate::{Fault, Person, Reason, RolloutState, Status, Trigger, Update, Urgency, ValidationState, Working, after};

fn open_keys(view: &View) -> BTreeSet<String> {
    view.grave_faults().map(|fault| fault.key.clone()).collect()
}

fn new_update(view: &View, target: &Target) -> Update {
    Update { revision: target.rollout.revision.clone(), known: open_keys(view), worked: view.now, ..Update::default() }
}

/// Begins an update with the first pod, in the same write.
pub(super) fn note_start(b: &mut Builder, target: &mut Target) {
    if !b.needs.runs.values().any(is_live_step) {
        return;
    }
    if b.view.policy.is_none() {
        target.update.take_if(|update| update.failure.is_none());
        return;
    }
    let mut update = target.update.take().filter(Update::is_unproven).unwrap_or_else(|| new_update(b.view, target));
    if b.view.rules().soak.is_some() {
        // These came in a long pause between two steps, or they would have been blamed on the rollout by now.
        update.known.extend(b.view.grave_faults().filter(|it| !b.view.is_excused(it)).map(|it| it.key.clone()));
    }
    update.interrupted |= b.needs.runs.values().any(|run| run.outage);
    target.update = Some(update);
    b.needs.hold.iter_mut().for_each(|hold| hold.validation = ValidationState::default());
}

/// Blames the rollout for a new fault, and forgives it when a person resumes it or edits its packages.
pub(super) fn judge(view: &mut View, target: &mut Target, is_resumed: bool) {
    let Some(mut update) = target.update.take() else { return };
    let (rollout, packages) = (target.rollout, target.rollout.packages_digest());
    let is_edited = update.revision != rollout.revision && update.packages != packages;
    if update.failure.is_some() && (is_resumed || is_edited || rollout.deleting) {
        (update.failure, update.known) = (None, open_keys(view));
        view.state.record.forget_validation(&target.id);
    }
    let is_proving = update.soak_until.is_none() && target.is_done();
    let is_at_work = || view.runs_of(&target.id).any(|(_, run)| is_live_step(run));
    let is_watched = view.rules().soak.is_some_and(|soak| match update.soak_until {
        Some(until) => view.now < until,
        None => is_proving || is_at_work() || view.now < after(update.worked, soak),
    });
    let is_new =
        |it: &&Fault| !(view.is_excused(it) || it.is_planned || update.known.contains(&it.key) || target.cures(it));
    let mut new = view
        .grave_faults()
        .filter(is_new)
        .filter(|_| update.failure.is_none() && !rollout.deleting && view.facts.parked_by().is_none());
    if let Some(fault) = new.find(|fault| is_watched || is_proving && view.is_symptom(Some(&target.id), fault)) {
        (update.failure, update.revision) = (Some(fault.summary.clone()), rollout.revision.clone());
    }
    update.packages = update.failure.as_ref().map(|_| packages).unwrap_or_default();
    target.update = Some(update);
}

/// How the node stands once no package has anything left to do.
pub(super) fn conclude(b: &mut Builder, target: &mut Target, precedence: &Precedence) -> (Reason, RolloutState) {
    let (view, rollout) = (b.view, target.rollout);
    if rollout.deleting {
        // A deleted rollout may end. The node still stays out, under a claim of its own.
        target.update = None;
    } else if let Err(unwatched) = view.await_monitors()
        && b.stay_out()
    {
        // Without a policy, only a wait is worth recording.
        let fresh = new_update(view, target);
        // A driver may take as long to come back as any other symptom to clear.
        return match view.reached(after(target.update.get_or_insert(fresh).worked, view.rules().symptoms.settle)) {
            true => (Person::Unhealthy(unwatched.to_string()).into(), RolloutState::Unhealthy),
            false => (unwatched, RolloutState::Working),
        };
    }
    let Some(mut update) = target.update.take() else { return (Reason::COMPLETE, RolloutState::Done) };
    let outcome = match update.soak_until.map_or_else(|| prove(b, target, precedence, &update), Ok) {
        Ok(until) if view.reached(*update.soak_until.insert(until)) => (Reason::COMPLETE, RolloutState::Done),
        Ok(until) => (Working::Soaking(until).into(), RolloutState::Working),
        Err(failure @ Reason::Person(Person::ValidationFailed(_))) => {
            update.failure = Some(failure.to_string());
            (update.revision, update.packages) = (rollout.revision.clone(), rollout.packages_digest());
            (Person::Unhealthy(failure.to_string()).into(), RolloutState::Unhealthy)
        }
        Err(reason) if reason.status() == Status::InProgress => (reason, RolloutState::Working),
        Err(reason) => (reason, RolloutState::Aside { failed: false, out: b.stay_out() }),
    };
    target.update = Some(update);
    outcome
}

/// Succeeds, with the end of the soak, once the node may be let go.
fn prove(b: &mut Builder, target: &Target, precedence: &Precedence, update: &Update) -> Result<Timestamp, Reason> {
    let (view, policy) = (b.view, b.view.rules());
    if let Some(symptom) = view.excused.iter().find(|symptom| !update.known.contains(&symptom.key)) {
        b.stay_out();
        return Err(Working::Settling(symptom.summary.clone()).into());
    }
    let tests = policy.validation.tests_after(Trigger::Rollout);
    if update.interrupted && b.is_out() && !view.record().is_proven(&target.id, &tests) {
        target.hindrance(view).map_or_else(|| precedence.may_work(), Err)?;
        b.validate(&tests, |b| b.drain(&b.drain_by(Rules::Rollout(&target.rollout.drain), Urgency::Planned)))?;
    }
    // A soak would keep a new node from its first job.
    Ok(after(view.now, policy.soak.filter(|_| !view.awaits_runtime()).unwrap_or_default()))
}

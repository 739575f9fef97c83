//! What a rollout must show once its packages are on a node: no symptom left, a passed validation, and a quiet soak.

use jiff::Timestamp;

use super::target::{Target, is_live_step};
use crate::claims::Precedence;
use crate::drain::Rules;
use crate::needs::Builder;
use crate::view::View;
use crate::{Person, Reason, RolloutState, Status, Trigger, Update, Urgency, ValidationState, Working};

fn new_update(view: &View, target: &Target) -> Update {
    Update { revision: target.rollout.revision.clone(), ..view.new_update() }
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
    update.rollback = target.is_rolling_back;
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
    let rollout = target.rollout;
    let is_edited = || update.revision != rollout.revision && update.packages != rollout.packages_digest();
    if update.failure.is_some() && (is_resumed || is_edited() || rollout.deleting) {
        (update.failure, update.known) = (None, view.open_fault_keys());
        view.state.record.forget_validation(&target.id);
    }
    let is_at_work = view.runs_of(&target.id).any(|(_, run)| is_live_step(run));
    let mut harm = view.harm_of(&target.id, &update, target.is_done(), is_at_work).into_iter();
    if let Some(fault) = harm.find(|it| !target.cures(it)).filter(|_| update.failure.is_none() && !rollout.deleting) {
        (update.failure, update.revision) = (Some(fault.summary.clone()), rollout.revision.clone());
    }
    update.packages = update.failure.as_ref().map(|_| rollout.packages_digest()).unwrap_or_default();
    target.update = Some(update);
}

/// How the node stands once no package has anything left to do.
pub(super) fn conclude(b: &mut Builder, target: &mut Target, precedence: &Precedence) -> (Reason, RolloutState) {
    let (view, rollout) = (b.view, target.rollout);
    if rollout.deleting {
        // A deleted rollout may end. The node still stays out, under a claim of its own.
        target.update = None;
    } else if let Err(unwatched) = view.await_monitors_after(target.update.as_ref().map_or(view.now, |it| it.worked))
        && b.stay_out()
    {
        // Without a policy, only a wait is worth recording.
        let fresh = new_update(view, target);
        target.update.get_or_insert(fresh);
        let place =
            if unwatched.status() == Status::Erroring { RolloutState::Unhealthy } else { RolloutState::Working };
        return (unwatched, place);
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
    view.await_symptoms_of(update).inspect_err(|_| _ = b.stay_out())?;
    let tests = policy.validation.tests_after(Trigger::Rollout);
    if update.interrupted && b.is_out() && !view.record().is_proven(&target.id, &tests) {
        target.hindrance(view).map_or_else(|| precedence.may_work(), Err)?;
        b.validate(&tests, |b| b.drain(&b.drain_by(Rules::Rollout(&target.rollout.drain), Urgency::Planned)))?;
    }
    Ok(view.end_of_soak())
}

//! What a rollout needs next on a node: a place in a batch, and then its packages' work.
//!
//! A node that runs jobs is in no batch. It stays in service while there are idle nodes to do, is then cordoned in its
//! turn, and queues for a batch once its jobs have ended.

use super::schedule::Scheduler;
use super::target::Target;
use super::{gate, results};
use crate::claims::{Claim, Precedence, Summary};
use crate::drain::{Drain, Rules};
use crate::needs::{Builder, ClaimState, Needs};
use crate::view::View;
use crate::{
    Allowance, ClaimId, Fault, Person, Priority, Queued, Reason, RolloutState, Status, Task, Update, Urgency, Working,
};

impl Claim for Target<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn summary(&self, view: &View) -> Summary {
        let (rollout, is_unfinished) = (self.rollout, self.is_unfinished());
        // Once the faults have cleared, a cure only finishes what it began.
        let cures = || {
            // Nobody knows which faults the abandoned packages cause, but no package can run on a dead node.
            let may_cure = |fault: &Fault| self.cures(fault) || self.is_rolling_back && !fault.is_not_ready();
            view.incident_faults().is_some_and(|faults| {
                faults.iter().all(may_cure) && (!faults.is_empty() || view.record().has_admitted(&self.id))
            })
        };
        let is_stuck = || self.unreadable.is_some() || self.failure(view).is_some() || self.hindrance(view).is_some();
        Summary {
            is_unfinished,
            is_stuck: (is_unfinished || view.record().holds.contains_key(&self.id)) && is_stuck(),
            is_skipped: rollout.disabled || rollout.deleting || rollout.is_foreign() || view.node.ignored,
            will_interrupt: is_unfinished && self.will_interrupt(),
            is_required: rollout.runtime.is_some(),
            cures: (!rollout.cures.is_empty() || self.is_rolling_back) && !rollout.deleting && cures(),
            ..Summary::default()
        }
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let b = Builder::new(view, self.id());
        let drain = b.drain_by(Rules::Rollout(&self.rollout.drain), Urgency::Planned);
        let mut turn = RolloutTurn { b, target: *self, precedence, drain };
        if view.node.state.record.is_waiting(&turn.target.id) {
            // Even while it is hindered, its node gives way to idle ones.
            turn.b.priority(&turn.drain);
        }
        let (reason, place) = turn.proceed();
        let RolloutTurn { mut b, mut target, .. } = turn;
        b.needs.demand.place = Some(place);
        if target.unreadable.is_none() {
            let (will_interrupt, demand) = (target.will_interrupt(), &mut b.needs.demand);
            demand.is_planned |= will_interrupt && reason.status() == Status::Waiting && place != RolloutState::Parked;
            demand.is_unbudgeted = will_interrupt && view.policy.is_none() && !target.rollout.states_budget();
            demand.goes_first = target.has_failure_to_undo(view);
            gate::note_start(&mut b, &mut target);
            join_reboot(&mut b, &target);
            b.needs.state = Some(ClaimState::Rollout(target.into_packages(view)));
        }
        (reason, b.needs)
    }
}

/// Lets another claim's reboot serve as the interrupt. Only one that is decided in this very plan is known to come after
/// the packages' last step.
fn join_reboot(b: &mut Builder, target: &Target) {
    let stored = &b.view.node.state.record.runs;
    let mut new = b.view.record().runs.iter().filter(|(name, run)| run.claim != b.claim && !stored.contains_key(*name));
    if let Some(boot) = new.find_map(|(_, run)| Some(&run.reboot.as_ref()?.from))
        && b.own_runs_under_way().next().is_none()
        && b.find_run(|run| run.failure.is_some()).is_none()
        && !target.awaiting_interrupt().is_empty()
    {
        b.needs.hold.iter_mut().for_each(|hold| hold.rides = Some(boot.clone()));
    }
}

struct RolloutTurn<'a> {
    b: Builder<'a>,
    target: Target<'a>,
    precedence: Precedence,
    drain: Drain<'a>,
}

impl RolloutTurn<'_> {
    fn proceed(&mut self) -> (Reason, RolloutState) {
        let view = self.b.view;
        if let Some(error) = self.target.unreadable {
            self.b.needs.kept_runs = self.b.needs.runs.keys().cloned().collect();
            return self.aside(Person::UnreadableEntries(error.clone()).into());
        }
        let has_work = self.target.is_unfinished() || self.target.update.as_ref().is_some_and(Update::is_unproven);
        if let Some(repair) = view.facts.parked_by().filter(|_| has_work) {
            // The machine's next boot completes a reboot that timed out. Any other step is tried afresh.
            view.runs_of(&self.target.id)
                .filter(|(_, run)| run.reboot.is_some())
                .for_each(|(pod, _)| self.b.keep_run(pod));
            return (Person::PausedBy(repair.clone()).into(), RolloutState::Parked);
        }
        if let Some(harm) = self.target.update.as_ref().and_then(|update| update.failure.clone()) {
            let harm = Person::Unhealthy(harm).into();
            self.tend_runs(Some(&harm));
            self.b.stay_out();
            return (harm, RolloutState::Unhealthy);
        }
        if !self.target.is_unfinished() {
            self.tend_runs(None);
            let is_validating = self.b.needs.runs.values().any(|run| !run.task.changes_host());
            return match self.b.activity().filter(|_| !is_validating) {
                Some(activity) => (activity, RolloutState::Working),
                None => gate::conclude(&mut self.b, &mut self.target, &self.precedence),
            };
        }
        let waits = || self.precedence.may_work().and(self.precedence.is_first()).err();
        let (hindrance, failure) = (self.target.hindrance(view).or_else(waits), self.target.failure(view));
        self.tend_runs(hindrance.as_ref());
        match hindrance {
            Some(hindrance) => self.hold_off(hindrance, failure),
            None => self.work(failure).unwrap_or_else(|waiting| waiting),
        }
    }

    fn aside(&mut self, reason: Reason) -> (Reason, RolloutState) {
        let place = RolloutState::Aside { failed: reason.status() == Status::Erroring, out: self.b.stay_out() };
        (reason, place)
    }

    fn is_waiting(&self) -> bool {
        self.b.needs.hold.as_ref().is_some_and(|hold| hold.outage && hold.waiting)
    }

    /// Keeps the runs that may go on, and stops those that an edit has overtaken. A pause lets a running step end.
    fn tend_runs(&mut self, hindrance: Option<&Reason>) {
        use Person::{Cancelled, Paused, PausedBy, Unhealthy};
        let (view, Target { rollout, id, host, .. }) = (self.b.view, &self.target);
        let yields = matches!(
            hindrance,
            Some(Reason::Person(Cancelled | Paused | PausedBy(_) | Unhealthy(_)) | Reason::Queued(Queued::Behind(_)))
        );
        for (pod, run) in view.runs_of(id).filter(|(_, run)| run.task.changes_host()) {
            let is_current = results::is_current(run, rollout, host);
            if run.failure.is_some() || is_current && !yields && (hindrance.is_none() || view.has_pod(pod)) {
                self.b.keep_run(pod);
            }
            let overtaken = !is_current && hindrance.is_none() && !rollout.deleting;
            if overtaken && matches!(run.task, Task::Stage { .. }) && !view.is_cancelled(id) {
                self.b.needs.effects.extend(view.stop(pod));
            }
        }
    }

    /// Starts nothing, and lets end what is under way.
    fn hold_off(&mut self, hindrance: Reason, failure: Option<Reason>) -> (Reason, RolloutState) {
        use Person::{Cancelled, Disabled, Ignored, Paused};
        self.b.suspend_drain();
        if matches!(hindrance, Reason::Queued(Queued::Behind(ClaimId::Rollout(_)))) && self.is_waiting() {
            // The earlier rollout may need this very slot to wait for jobs elsewhere.
            self.b.needs.hold = None;
        }
        let by_a_person = matches!(hindrance, Reason::Person(Paused | Disabled | Cancelled | Ignored));
        let is_stranded =
            |it: &Reason| !by_a_person && failure.is_some() && matches!(it, Reason::Person(Person::Stranded(_)));
        let Some(activity) = self.b.activity().filter(|it| !is_stranded(it)) else {
            return self.aside(failure.filter(|_| !by_a_person).unwrap_or(hindrance));
        };
        self.b.hold();
        (if by_a_person { hindrance } else { activity }, RolloutState::Working)
    }

    /// Fails if the node is in no batch yet.
    fn work(&mut self, failure: Option<Reason>) -> Result<(Reason, RolloutState), (Reason, RolloutState)> {
        // A cure has its node already, and the fault drains that.
        let drains = self.target.will_interrupt() && !self.precedence.is_cure;
        let is_busy = drains && self.b.priority(&self.drain).waits;
        self.b.needs.demand.runs_jobs = is_busy;
        if is_busy && !self.b.is_out() && self.b.needs.runs.is_empty() {
            // A job has come since it was admitted, and would hold up the whole batch.
            self.b.needs.hold = None;
        }
        let is_new = !self.b.needs.hold.as_ref().is_some_and(|hold| !hold.inherited && !hold.waiting);
        let was_out = self.b.is_out();
        if is_new {
            failure.clone().map_or_else(|| self.await_start(), Err).map_err(|obstacle| self.aside(obstacle))?;
            if drains {
                self.await_jobs(is_busy)?;
            }
            self.join_batch()?;
        }
        let (needs_window, b) = (self.needs_window(), &mut self.b);
        let wait = Scheduler { b, target: &mut self.target, drain: &self.drain, needs_window }.run();
        Ok(match (b.activity(), wait, failure) {
            (None, Some(stuck @ Reason::Person(Person::DrainTimedOut(_) | Person::CustomDrainFailed { .. })), _) => {
                self.aside(stuck)
            }
            // It has turned out to run jobs. It leaves its batch once the pod index agrees, or it would be admitted again.
            (None, Some(wait), None) if b.only_waits(&wait) => {
                (b.needs.demand.wants_pod_index, b.hold().waiting) = (true, is_busy);
                (wait, if is_busy { RolloutState::Waiting } else { RolloutState::Working })
            }
            // Nothing has been done yet, so nothing is stored, and a better node may still take its place.
            (None, Some(wait), None) if is_new && !was_out && wait.awaits_pool() && b.needs.runs.is_empty() => {
                b.needs.hold = None;
                (wait, RolloutState::Reserved)
            }
            // The pod of a node that never came back cannot end, and must not hide that the reboot timed out.
            (
                None | Some(Reason::Working(Working::Rebooting) | Reason::Person(Person::Stranded(_))),
                None,
                Some(failure),
            ) => self.aside(failure),
            (activity, wait, _) => {
                b.hold();
                (activity.or(wait).unwrap_or(Working::Cordoned.into()), RolloutState::Working)
            }
        })
    }

    /// Another claim's cordon opens no window, since it may have left the pods running. A rollback is worth that.
    fn needs_window(&self) -> bool {
        let is_urgent = self.precedence.is_cure || self.target.is_rolling_back && self.b.view.node.state.unschedulable;
        !is_urgent && !self.b.is_out()
    }

    /// Succeeds if the policy lets the rollout begin on this node now.
    fn await_start(&mut self) -> Result<(), Reason> {
        let view = self.b.view;
        if self.target.rollout.budget.is_some_and(Allowance::is_zero) {
            return Err(Person::ZeroBudget.into());
        }
        if view.policy.is_some_and(|policy| policy.max_unavailable.is_zero()) {
            return Err(view.over_budget());
        }
        if self.needs_window() {
            view.await_window(Urgency::Planned)?;
        }
        if self.target.will_interrupt() {
            view.await_control_plane().and_then(|()| self.b.await_pod_index())
        } else {
            Ok(())
        }
    }

    /// Succeeds if no job keeps the node from joining a batch.
    fn await_jobs(&mut self, is_busy: bool) -> Result<(), (Reason, RolloutState)> {
        let (is_waiting, facts, b) = (self.is_waiting(), self.b.view.facts, &mut self.b);
        if is_waiting {
            b.stay_out();
            return b.await_jobs(&self.drain).map_err(|reason| (reason, RolloutState::Waiting));
        }
        let goes_with_busy_nodes = facts.grants.peers.is_domain_busy && b.view.record().cordon.is_none();
        if b.is_out() || !(is_busy || goes_with_busy_nodes) {
            return Ok(());
        }
        let busy =
            if is_busy { Queued::Busy(facts.occupancy.jobs.iter().cloned().collect()) } else { Queued::DomainBusy };
        // Were the rollout to wait here as well, its own limits would take the node from a more urgent claim.
        if self.precedence.is_outranked || facts.grants.outage.is_some_and(|urgency| urgency < Urgency::Planned) {
            return Err((busy.into(), RolloutState::Aside { failed: false, out: false }));
        }
        if !facts.grants.waits.contains(self.target.rollout.name()) {
            return Err((busy.into(), RolloutState::Busy));
        }
        if facts.grants.displaced || b.take_out(Priority { urgency: Urgency::Planned, waits: true }).is_err() {
            return Err((busy.into(), RolloutState::Waiting));
        }
        b.hold().waiting = true;
        Err((b.await_jobs(&self.drain).err().unwrap_or(Working::Cordoned.into()), RolloutState::Waiting))
    }

    fn join_batch(&mut self) -> Result<(), (Reason, RolloutState)> {
        let Some(order) = self.b.view.facts.grants.batches.get(self.target.rollout.name()) else {
            self.b.stay_out();
            return Err((Queued::AwaitingBatch.into(), RolloutState::Queued));
        };
        let hold = self.b.hold();
        (hold.order, hold.inherited, hold.waiting) = (*order, false, false);
        hold.outage |= self.precedence.keeps_cordon;
        Ok(())
    }
}

//! What a rollout must show once its packages are on a node: no symptom left, a passed validation, and a quiet soak.

use std::collections::BTreeSet;

use super::RolloutClaim;
use super::lifecycle::Host;
use crate::claims::Claim;
use crate::drain::after;
use crate::planner::Pass;
use crate::{Fault, Place, Reason, Status, Trigger, Update};

fn open_faults<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Fault> + use<'a> {
    pass.facts.faults().into_iter().flat_map(|faults| faults.values()).filter(|fault| fault.quarantine.is_some())
}

fn open_keys(pass: &Pass) -> BTreeSet<String> {
    open_faults(pass).map(|fault| fault.key.clone()).collect()
}

impl RolloutClaim<'_> {
    fn update<'p>(&self, pass: &'p Pass) -> Option<&'p Update> {
        pass.record().updates.get(self.rollout.name()).map(Box::as_ref)
    }

    fn amend(&self, pass: &mut Pass, amend: impl FnOnce(&mut Update)) {
        pass.record_mut().updates.get_mut(self.rollout.name()).map(Box::as_mut).map(amend);
    }

    pub(super) fn harm(&self, pass: &Pass) -> Option<Reason> {
        self.update(pass)?.failure.clone().map(Reason::Unhealthy)
    }

    /// Whether later rollouts must wait, though the packages are on.
    pub(super) fn is_unproven(&self, pass: &Pass) -> bool {
        self.update(pass).is_some_and(|update| update.soak_until.is_none() || update.failure.is_some())
    }

    pub(super) fn steps_at_work(&self, pass: &Pass) -> usize {
        self.steps(pass).filter(|(_, run)| run.failure.is_none()).count()
    }

    /// Begins an update with the first pod, in the same write.
    pub(super) fn note_start(&self, pass: &mut Pass) {
        if self.steps_at_work(pass) == 0 {
            return;
        }
        if pass.policy.is_none() {
            pass.record_mut().updates.retain(|name, it| name != self.rollout.name() || it.failure.is_some());
            return;
        }
        if !self.is_unproven(pass) {
            let update = Update {
                revision: self.rollout.revision.clone(),
                known: open_keys(pass),
                worked: pass.now,
                ..Update::default()
            };
            pass.record_mut().updates.insert(self.rollout.name().to_owned(), Box::new(update));
        }
        let interrupts = pass.runs_of(&self.id()).iter().any(|(_, run)| run.outage);
        self.amend(pass, |update| update.interrupted |= interrupts);
        pass.forget_proof(&self.id());
    }

    pub(super) fn note_end(&self, pass: &mut Pass) {
        let now = pass.now;
        self.amend(pass, |update| update.worked = now);
    }

    /// A person has taken the node back, so nothing more is asked of it.
    pub(super) fn waive_proof(&self, pass: &mut Pass) {
        let now = pass.now;
        self.amend(pass, |update| _ = update.soak_until.get_or_insert(now));
    }

    /// Blames the rollout for a new fault, and forgives it when a person resumes it or edits its packages.
    pub(super) fn judge(&self, pass: &mut Pass, host: &Host) {
        let Some(mut update) = self.update(pass).cloned() else { return };
        let packages = self.rollout.packages_digest();
        let is_edited = update.revision != self.rollout.revision && update.packages != packages;
        if update.failure.is_some() && (self.is_resumed(pass) || is_edited || self.rollout.deleting) {
            (update.failure, update.known) = (None, open_keys(pass));
            pass.forget_proof(&self.id());
        }

        let is_proving = update.soak_until.is_none() && self.is_done(host);
        let is_watched = pass.rules().soak.is_some_and(|soak| match update.soak_until {
            Some(until) => pass.now < until,
            None => is_proving || self.steps_at_work(pass) > 0 || pass.now < after(update.worked, soak),
        });
        let is_new = |fault: &&Fault| {
            !(pass.is_excused(fault) || fault.is_planned || update.known.contains(&fault.key) || self.cures(fault))
        };
        let mut new = open_faults(pass).filter(is_new).filter(|_| update.failure.is_none() && !self.rollout.deleting);
        if let Some(fault) = new.find(|fault| is_watched || is_proving && pass.is_symptom(Some(&self.id()), fault)) {
            (update.failure, update.revision) = (Some(fault.summary.clone()), self.rollout.revision.clone());
        }
        update.packages = update.failure.as_ref().map(|_| packages).unwrap_or_default();
        self.amend(pass, |stored| *stored = update);
    }

    /// How the node stands once no package has anything left to do.
    pub(super) fn conclude(&self, pass: &mut Pass, host: &Host) -> (Reason, Place) {
        if self.rollout.deleting {
            pass.record_mut().updates.remove(self.rollout.name());
        }
        // A deleted rollout may end. The node still stays out, under a claim of its own.
        if let Err(unwatched) = pass.await_monitors()
            && !self.rollout.deleting
            && pass.stay_out(&self.id())
        {
            // Without a policy, only a wait is worth recording.
            let update = Update {
                revision: self.rollout.revision.clone(),
                known: open_keys(pass),
                worked: pass.now,
                ..Update::default()
            };
            pass.record_mut().updates.entry(self.rollout.name().to_owned()).or_insert(Box::new(update));
            // A driver may take as long to come back as any other symptom to clear.
            let due = self.update(pass).map(|update| after(update.worked, pass.rules().symptoms.settle));
            return match due.is_some_and(|due| pass.reached(due)) {
                true => (Reason::Unhealthy(unwatched.to_string()), Place::Unhealthy),
                false => (unwatched, Place::Working),
            };
        }
        let Some(update) = self.update(pass).cloned() else { return (Reason::Complete, Place::Done) };
        let soak_until = match update.soak_until.map_or_else(|| self.prove(pass, host, &update), Ok) {
            Ok(until) => until,
            Err(Reason::ValidationFailed(failure)) => {
                let blame = (Some(failure.to_string()), self.rollout.revision.clone(), self.rollout.packages_digest());
                self.amend(pass, |update| (update.failure, update.revision, update.packages) = blame);
                return (Reason::Unhealthy(failure.to_string()), Place::Unhealthy);
            }
            Err(reason) if reason.status() == Status::InProgress => return (reason, Place::Working),
            Err(reason) => return (reason, Place::Aside { failed: false, out: pass.stay_out(&self.id()) }),
        };
        self.amend(pass, |update| update.soak_until = Some(soak_until));
        match pass.reached(soak_until) {
            true => (Reason::Complete, Place::Done),
            false => (Reason::Soaking(soak_until), Place::Working),
        }
    }

    /// Succeeds, with the end of the soak, once the node may be let go.
    fn prove(&self, pass: &mut Pass, host: &Host, update: &Update) -> Result<jiff::Timestamp, Reason> {
        let (claim, policy) = (self.id(), pass.rules());
        if let Some(symptom) = pass.excused.iter().copied().find(|symptom| !update.known.contains(&symptom.key)) {
            pass.stay_out(&claim);
            return Err(Reason::Settling(symptom.summary.clone()));
        }
        let tests = policy.validation.tests_after(Trigger::Rollout);
        if update.interrupted && pass.record().keeps_out(&claim) && !pass.is_proven(&claim, &tests) {
            self.hindrance(pass, host).map_or(Ok(()), Err)?;
            pass.validate(&claim, &tests, |pass| pass.drain(&claim, &self.drain(pass)))?;
        }
        // A soak would keep a new node from its first job.
        Ok(after(pass.now, policy.soak.filter(|_| !pass.awaits_runtime()).unwrap_or_default()))
    }
}

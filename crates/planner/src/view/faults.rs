//! The node's faults. Those that our own work is expected to cause are excused while it runs, and for a while after.

use jiff::{SignedDuration, Timestamp};

use super::View;
use crate::{
    Attempt, ClaimId, Fault, FaultPattern, Mode, Outcome, Person, Quarantine, Reason, Relapse, Request,
    RequestProgress, Run, Task, after,
};

/// For how long another operator's work explains symptoms.
const MAINTENANCE_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);

impl<'a> View<'a> {
    /// What may be done about the node's faults.
    pub fn mode(&self) -> Mode {
        if self.facts.config.nvsentinel.is_some() { Mode::Observe } else { self.rules().mode }
    }

    /// The open faults that a rule takes the node out for.
    pub fn grave_faults(&self) -> impl Iterator<Item = &'a Fault> + use<'a> {
        let reported = self.facts.faults().into_iter().flat_map(|faults| faults.values());
        reported.chain(self.dead_fault()).filter(|fault| fault.quarantine.is_some())
    }

    pub fn fault(&self, id: &str) -> Option<&'a Fault> {
        self.facts.faults().and_then(|faults| faults.get(id)).or_else(|| self.dead_fault().filter(|it| it.id == id))
    }

    /// The faults of the node's incident, if every one of them is known. A failed validation counts as one.
    pub fn incident_faults(&self) -> Option<Vec<Fault>> {
        let incident = self.record().incident.as_ref()?;
        let relapse = incident.relapse.clone().map(|Relapse { id, action, failure }| {
            let summary = Reason::from(Person::ValidationFailed(failure)).to_string();
            Some(Fault { id, action, summary, quarantine: Some(Quarantine::cordon()), ..Fault::default() })
        });
        incident.faults.keys().map(|id| self.fault(id).cloned()).chain(relapse).collect()
    }

    pub fn is_excused(&self, fault: &Fault) -> bool {
        self.excused.iter().any(|excused| excused.id == fault.id)
    }

    /// Whether work that is under way, or has lately ended, is expected to cause `fault`.
    pub fn explains(&self, fault: &Fault) -> bool {
        let works = self.works().filter(|(claim, _)| self.is_symptom(claim.as_ref(), fault));
        let latest = works.map(|(_, ended)| ended).max_by_key(|ended| (ended.is_none(), *ended));
        let settle = self.rules().symptoms.settle;
        latest.is_some_and(|ended| ended.is_none_or(|ended| !self.reached(after(ended, settle))))
    }

    pub fn is_symptom(&self, claim: Option<&ClaimId>, fault: &Fault) -> bool {
        let declared: &[FaultPattern] = match claim {
            Some(ClaimId::Rollout(name)) => self.facts.config.rollouts.get(name).map_or(&[], |it| &it.expects),
            _ => &[],
        };
        fault.is_not_ready()
            || self.rules().symptoms.faults.iter().chain(declared).any(|pattern| pattern.matches(fault))
    }

    /// All recent work on the host, each with the claim that may declare more symptoms, and its end if it has had one.
    fn works(&self) -> impl Iterator<Item = (Option<ClaimId>, Option<Timestamp>)> {
        let record = self.record();
        let runs = record.runs.values().filter(|run| run.failure.is_none() && run.task.changes_host());
        let updates = record.updates.iter().map(|(name, it)| (Some(ClaimId::Rollout(name.clone())), Some(it.worked)));
        let requests = self.facts.requests.values().filter_map(|Request { progress, finished, .. }| match progress {
            Some(RequestProgress::Issued(_) | RequestProgress::Resetting(..)) => Some(None),
            Some(RequestProgress::Succeeded | RequestProgress::TimedOut) => finished.map(Some),
            _ => None,
        });
        let attempts = record.incident.iter().flat_map(|incident| &incident.attempts);
        let attempts = attempts.filter_map(|Attempt { summary: attempt, seen, .. }| match &attempt.ended {
            None => (*seen && record.delegated.contains_key(&attempt.id)).then_some(None),
            Some((at, outcome)) => (*seen && *outcome != Outcome::Deleted).then_some(Some(*at)),
        });
        // A reset cannot go on while the node is down.
        let down_since = self.node.not_ready_since.filter(|_| !self.node.ready);
        let repairs = requests.chain(attempts).chain(record.reset.as_ref().map(|_| down_since));
        let end = move |run: &Run| match run.task {
            Task::ResetGpus(_) => down_since,
            _ => run.deadline.filter(|_| self.is_overdue(run)),
        };
        let maintenance = record.maintenance.as_ref().map(|it| match it.is_open {
            true => Some(after(it.since, MAINTENANCE_TIMEOUT)).filter(|limit| self.reached(*limit)),
            false => Some(it.update.worked),
        });
        runs.map(move |run| (Some(run.claim.clone()), end(run)))
            .chain(updates)
            .chain(repairs.chain(maintenance).map(|ended| (None, ended)))
    }
}

//! Our own work is not a fault. What it is expected to cause is excused while it runs, and for a while after.

use jiff::Timestamp;

use super::Pass;
use crate::drain::after;
use crate::{ClaimId, Fault, FaultPattern, Outcome, Request, RequestProgress, Trial};

impl<'a> Pass<'a> {
    pub(super) fn excuse_symptoms(&mut self, lapsed: &[&Fault]) {
        let episode = self.node.state.record.episode.as_ref();
        let is_news = |fault: &&Fault| {
            let mut known = episode.iter().flat_map(|episode| &episode.faults);
            fault.quarantine.is_some()
                && !lapsed.contains(fault)
                && !self.node.state.record.dismissed.contains(&fault.id)
                && !known.any(|(id, it)| *id == fault.id || !it.key.is_empty() && it.key == fault.key)
        };
        for fault in self.facts.faults().into_iter().flat_map(|faults| faults.values()).filter(is_news) {
            if self.explains(fault) {
                self.excused.push(fault);
            }
        }
    }

    /// The excused faults whose work this pass has forgotten, as when their rollout was deleted.
    pub(super) fn lapsed_excuses(&mut self) -> Vec<&'a Fault> {
        self.excused.clone().into_iter().filter(|fault| !self.explains(fault)).collect()
    }

    fn explains(&mut self, fault: &Fault) -> bool {
        let works = self.works().filter(|(claim, _)| self.is_symptom(claim.as_ref(), fault));
        let latest = works.map(|(_, ended)| ended).max_by_key(|ended| (ended.is_none(), *ended));
        let settle = self.rules().symptoms.settle;
        latest.is_some_and(|ended| ended.is_none_or(|ended| !self.reached(after(ended, settle))))
    }

    pub fn is_excused(&self, fault: &Fault) -> bool {
        self.excused.iter().any(|excused| excused.id == fault.id)
    }

    pub fn is_symptom(&self, claim: Option<&ClaimId>, fault: &Fault) -> bool {
        let declared: &[FaultPattern] = match claim {
            Some(ClaimId::Rollout(name)) => self.facts.config.rollouts.get(name).map_or(&[], |it| &it.expects),
            _ => &[],
        };
        self.rules().symptoms.faults.iter().chain(declared).any(|pattern| pattern.matches(fault))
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
        let trials = record.episode.iter().flat_map(|episode| &episode.trials);
        let trials = trials.filter_map(|Trial { attempt, seen, .. }| match &attempt.ended {
            None => (*seen && record.delegated.contains_key(&attempt.id)).then_some(None),
            Some((at, outcome)) => (*seen && *outcome != Outcome::Deleted).then_some(Some(*at)),
        });
        let repairs = requests.chain(trials).chain(record.reset.as_ref().map(|_| None));
        runs.map(|run| (Some(run.claim.clone()), None)).chain(updates).chain(repairs.map(|ended| (None, ended)))
    }
}

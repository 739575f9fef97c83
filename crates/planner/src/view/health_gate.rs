//! Whether an update has harmed the node, be it a rollout's or another operator's.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::View;
use crate::{ClaimId, Fault, Person, Reason, Update, Working, after};

impl<'a> View<'a> {
    pub fn open_fault_keys(&self) -> BTreeSet<String> {
        self.grave_faults().map(|fault| fault.key.clone()).collect()
    }

    /// An update that begins now, and is not to blame for the faults that are open.
    pub fn new_update(&self) -> Update {
        Update { known: self.open_fault_keys(), worked: self.now, ..Update::default() }
    }

    /// The faults that `claim` is to blame for. Within the policy's soak that is any new one, and until the node is let
    /// go it is a symptom that has outlasted its excuse.
    pub fn harm_of(&self, claim: &ClaimId, update: &Update, is_done: bool, is_at_work: bool) -> Vec<&'a Fault> {
        let is_proving = update.soak_until.is_none() && is_done;
        let is_watched = self.rules().soak.is_some_and(|soak| match update.soak_until {
            Some(until) => self.now < until,
            None => is_proving || is_at_work || self.now < after(update.worked, soak),
        });
        let is_new = |it: &&Fault| !(self.is_excused(it) || it.is_planned || update.known.contains(&it.key));
        let new = self.grave_faults().filter(is_new).filter(|_| self.facts.parked_by().is_none());
        new.filter(|fault| is_watched || is_proving && self.is_symptom(Some(claim), fault)).collect()
    }

    /// Succeeds if the monitors can see again. A driver may take as long to come back as any other symptom to clear.
    pub fn await_monitors_after(&self, worked: Timestamp) -> Result<(), Reason> {
        self.await_monitors().map_err(|unwatched| match self.reached(after(worked, self.rules().symptoms.settle)) {
            true => Person::Unhealthy(unwatched.to_string()).into(),
            false => unwatched,
        })
    }

    /// Succeeds once the update has no symptom left.
    pub fn await_symptoms_of(&self, update: &Update) -> Result<(), Reason> {
        let symptom = self.excused.iter().find(|symptom| !update.known.contains(&symptom.key));
        symptom.map_or(Ok(()), |symptom| Err(Working::Settling(symptom.summary.clone()).into()))
    }

    /// When a soak that begins now ends. One would keep a new node from its first job.
    pub fn end_of_soak(&self) -> Timestamp {
        after(self.now, self.rules().soak.filter(|_| !self.awaits_runtime()).unwrap_or_default())
    }
}

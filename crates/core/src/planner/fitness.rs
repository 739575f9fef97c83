//! A node returns only on evidence: the monitors that could see before our work can see again, and the GPU Operator is
//! not in the middle of its own.

use super::Pass;
use crate::{ClaimId, Monitor, Reason, Sight};

impl Pass<'_> {
    fn sight(&self, monitor: Monitor) -> Sight {
        let health = self.facts.health.as_ref().filter(|health| health.node_uid == self.node.uid);
        health.map_or(Sight::Lost, |health| health.sights[monitor as usize])
    }

    /// Succeeds if every monitor that could see before the work can see again, or has been turned off.
    pub fn await_monitors(&self) -> Result<(), Reason> {
        let lost = self.record().watched.iter().find(|monitor| self.sight(**monitor).is_unknown());
        lost.map_or(Ok(()), |monitor| Err(Reason::Unwatched(*monitor)))
    }

    /// A person's word stands in for the monitors'.
    pub(super) fn waive_monitors(&mut self) {
        if self.node.state.resume || self.node.state.released_by_hand() {
            self.record_mut().watched.clear();
        }
    }

    /// Notes which monitors can see, in the same write as the work that may blind them.
    pub(super) fn note_monitors(&mut self) {
        let record = self.record();
        let is_at_work = record.runs.values().any(|run| run.outage && run.failure.is_none())
            || record.episode.as_ref().is_some_and(|episode| episode.open_trial().is_some())
            || self.lent.is_some();
        if is_at_work && record.cordon.is_some() {
            let seeing = Monitor::ALL.map(|monitor| self.sight(monitor).could_see().then_some(monitor));
            self.record_mut().watched.extend(seeing.into_iter().flatten());
        }
    }

    /// Keeps our cordon past the last claim, until the node is fit to return.
    pub(super) fn guard_return(&mut self) {
        let record = self.record();
        let is_wanted = self.wanted_holds.iter().any(|claim| record.keeps_out(claim))
            || self.runs_under_way().any(|(_, run)| run.outage);
        if is_wanted || self.node.state.resume || !record.cordon.is_some_and(|cordon| cordon.ours) {
            return;
        }
        if let Err(reason) = self.await_gpu_operator().and_then(|()| self.await_monitors()) {
            self.hold(&ClaimId::Return).outage = true;
            self.plan.reasons.insert(ClaimId::Return, reason);
        }
    }

    pub fn await_gpu_operator(&self) -> Result<(), Reason> {
        self.node.gpu_operator_work().map_or(Ok(()), |label| Err(Reason::GpuOperatorAtWork(label.to_owned())))
    }
}

//! A node returns only on evidence: the monitors that could see before our work can see again, and the GPU Operator is
//! not in the middle of its own.

use super::View;
use crate::{External, Monitor, Reason, Visibility};

impl View<'_> {
    pub fn visibility(&self, monitor: Monitor) -> Visibility {
        let health = self.facts.health.as_ref().filter(|health| health.node_uid == self.node.uid);
        health.map_or(Visibility::Lost, |health| health.visibilities[monitor as usize])
    }

    /// Succeeds if every monitor that could see before the work can see again, or has been turned off.
    pub fn await_monitors(&self) -> Result<(), Reason> {
        let lost = self.record().watched.iter().find(|monitor| self.visibility(**monitor).is_unknown());
        lost.map_or(Ok(()), |monitor| Err(External::Unwatched(*monitor).into()))
    }

    /// Succeeds if the node is fit to return, once no claim wants it.
    pub fn await_return(&self) -> Result<(), Reason> {
        self.await_gpu_operator().and_then(|()| self.await_monitors())
    }

    pub fn await_gpu_operator(&self) -> Result<(), Reason> {
        self.gpu_operator_work.map_or(Ok(()), |label| Err(External::GpuOperatorAtWork(label.to_owned()).into()))
    }
}

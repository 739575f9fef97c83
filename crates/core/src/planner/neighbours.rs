//! What other controllers are told about a node that we hold.

use super::Pass;
use crate::{ClaimId, Lifecycle, Reason, SHIELDS};

impl Pass<'_> {
    pub(super) fn tell_neighbours(&mut self) {
        self.shield();
        self.plan.lifecycle = match self.policy.is_some_and(|policy| policy.neighbours.conditions) {
            true => self.lifecycle(),
            false => Lifecycle::default(),
        };
    }

    /// A drained node looks idle to an autoscaler. A shield that the node had already is not ours to remove.
    fn shield(&mut self) {
        let is_wanted =
            self.rules().neighbours.shield && (self.record().has_node_out() || self.plan.state.is_finishing());
        let state = &mut self.plan.state;
        if is_wanted {
            let added = SHIELDS.into_iter().filter(|key| state.shields.insert((*key).to_owned()));
            state.record.shields.extend(added.map(str::to_owned));
        } else {
            let ours = std::mem::take(&mut state.record.shields);
            state.shields.retain(|key| !ours.contains(key));
        }
    }

    /// Maintenance is in progress only once workloads have had their due, since others may act on that.
    fn lifecycle(&self) -> Lifecycle {
        let (record, reasons) = (self.record(), &self.plan.reasons);
        let is_draining = |reason: &Reason| !reason.blockers().is_empty() || matches!(reason, Reason::CustomDrain(_));
        let draining = reasons.values().any(is_draining);
        let is_at_work = self.runs_under_way().any(|(_, run)| run.outage || run.claim == ClaimId::NewNode);
        let is_held = reasons.values().any(|reason| matches!(reason, Reason::Held { .. }));
        let in_progress = record.drained || is_at_work || is_held;
        Lifecycle {
            planned: !in_progress && (self.plan.lifecycle.planned || record.cordon.is_some()),
            draining,
            drained: record.drained && !draining,
            in_progress,
        }
    }
}

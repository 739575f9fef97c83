//! The nodes' histories, held to P11.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use haulout_checker::invariants::{self, Violation};
use haulout_controller::memory::{Call, Reply};
use haulout_planner::PodId;
use haulout_planner::history::EntryType;

use super::leader::InFlight;
use super::{Outcome, World};

/// What the histories are checked against. Like them, it is no part of a state.
#[derive(Clone, Default)]
pub(super) struct Record {
    /// Each request for a history is a step of its own, which can fail or be late. A search has no room for those.
    pub takes_steps: bool,
    /// By node and UID, the pods that were removed after that had been written down.
    removed: BTreeSet<(String, String)>,
    /// The nodes whose history a former leader, or a request that was given up, has written to.
    written_late: BTreeSet<String>,
}

impl Hash for Record {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl World {
    pub fn record_in_steps(&mut self) {
        self.record.takes_steps = true;
    }

    /// The operator does this every few seconds, for ever, so here it takes no step.
    pub(super) fn refresh_histories(&mut self) -> Outcome {
        let takes_steps = std::mem::take(&mut self.record.takes_steps);
        self.cluster.controller.refresh_histories(self.now);
        let outcome = self.dispatch();
        self.record.takes_steps = takes_steps;
        outcome
    }

    pub(super) fn send_for_history(&mut self, call: &Call, is_late: bool) -> Outcome<Reply> {
        let node = &call.decision.node;
        let before: Vec<_> = self.cluster.histories(node).cloned().collect();
        let reply = self.cluster.answer(call, self.now);
        self.record.written_late.extend(is_late.then(|| node.clone()));
        invariants::only_grows(&before, self.cluster.histories(node)).map(|()| reply)
    }

    pub(super) fn note_eviction(&mut self, sent: &InFlight, pod: &PodId) {
        let node = &sent.call.decision.node;
        let entries = self.cluster.histories(node).filter(|it| !it.has_ended).flat_map(|it| &it.entries);
        let last = entries.filter(|it| it.id == pod.uid && it.kind != EntryType::PodPresent).last().map(|it| it.kind);
        let is_announced = matches!(last, Some(EntryType::EvictionPlanned | EntryType::EvictionRefused));
        self.record.removed.extend((is_announced && !sent.is_late).then(|| (node.clone(), pod.uid.clone())));
    }

    pub(super) fn check_record(&self) -> Outcome {
        for (index, machine) in self.machines.iter().enumerate() {
            let histories = self.cluster.histories(&machine.name);
            invariants::recorded_at_rest(&machine.name, self.node(index), histories.clone(), self.now)?;
            if !self.record.written_late.contains(&machine.name) {
                invariants::nothing_twice(&machine.name, histories)?;
            }
        }
        let is_recorded = |(node, uid): &&(String, String)| {
            let histories = self.cluster.histories(node).filter(|it| it.entries.iter().any(|entry| entry.id == *uid));
            histories.flat_map(|it| &it.entries).any(|entry| match entry.kind {
                EntryType::PodEvicted | EntryType::PodPresumedEvicted | EntryType::PodDeleted => entry.id == *uid,
                // Nobody can say what became of a pod on a Node that has gone.
                kind => kind == EntryType::NodeDeleted,
            })
        };
        self.record.removed.iter().find(|it| !is_recorded(it)).map_or(Ok(()), |(node, uid)| {
            Err(Violation::Misrecorded { node: node.clone(), what: format!("no removal of the pod {uid}") })
        })
    }
}

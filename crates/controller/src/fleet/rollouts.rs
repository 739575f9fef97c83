//! Each rollout across the fleet: its spec, its batches, its barrier and its summary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_planner::{BatchState, NodeProgress, Person, Reason, Rollout, RolloutState, Summary};

use super::{Activity, Fleet, Slot};
use crate::put;

impl Fleet {
    pub fn set_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        if self.config.rollouts.get(name).map(Arc::as_ref) == rollout.as_ref() {
            return;
        }
        if let (Some(old), Some(new)) = (self.config.rollouts.get(name), &rollout) {
            self.ledger.note_edit(name, old, new);
        }
        self.epoch += 1;
        let config = Arc::make_mut(&mut self.config);
        // A barrier is shut until the nodes have been planned against the new spec.
        config.passed_barriers.remove(name);
        put(&mut self.rollout_epochs, name.to_owned(), rollout.is_some().then_some(self.epoch));
        put(&mut config.rollouts, name.to_owned(), rollout.map(Arc::new));
        let is_reserved = |slot: &Slot| slot.usage.rollouts.get(name) == Some(&RolloutState::Reserved);
        for slot in self.nodes.values_mut().filter(|slot| slot.activity == Activity::Idle && !is_reserved(slot)) {
            slot.facts.grants.batches.remove(name);
        }
        self.changed_summaries.insert(name.to_owned());
        self.ledger_changed = true;
        self.dirty.extend(self.nodes.keys().cloned());
    }

    /// Carries on from what a rollout's status says: its count of admitted nodes, and each compartment's batches.
    pub fn restore(&mut self, rollout: &str, admitted: u64, batches: &BTreeMap<String, BatchState>) {
        self.ledger.count_admitted(rollout, admitted);
        self.ledger.set_batches(rollout, batches, true);
        self.ledger_changed = true;
    }

    /// Obeys a person who has reset these compartments.
    pub fn override_batches(&mut self, rollout: &str, batches: &BTreeMap<String, BatchState>) {
        self.ledger.set_batches(rollout, batches, false);
        self.ledger_changed = true;
    }

    /// Obeys a person who wants the nodes' turns counted from zero again. A turn that is under way is not given twice.
    pub fn restart_order(&mut self, rollout: &str) {
        self.ledger.forget_admitted(rollout);
        for order in self.nodes.values().filter_map(|slot| slot.usage.orders.get(rollout)) {
            self.ledger.count_admitted(rollout, order.saturating_add(1));
        }
    }

    /// The rollouts whose summary may have changed since the last call.
    pub fn take_changed_summaries(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed_summaries)
    }

    /// How a rollout stands, once every node has been brought up to date with its spec.
    pub fn summary(&self, name: &str) -> Option<Summary<'_>> {
        let (rollout, epoch) = (self.config.rollouts.get(name)?, self.rollout_epochs.get(name)?);
        let claim = rollout.claim();
        let (mut nodes, mut parked) = (Vec::new(), 0);
        for slot in self.nodes.values() {
            let Some(node) = &slot.facts.node else { continue };
            let is_selected = rollout.selector.matches(&node.labels);
            // A rollout that is being deleted also clears its marks from the nodes that it no longer selects.
            if (is_selected || rollout.deleting) && slot.reported_epoch < *epoch {
                return None;
            }
            if is_selected {
                match slot.reasons.get(&claim)? {
                    Reason::Person(Person::PausedBy(by)) if slot.facts.parked_by() == Some(by) => parked += 1,
                    reason => nodes.push(NodeProgress { node, reason }),
                }
            }
        }
        let (admitted, compartments) = self.ledger.progress(rollout);
        Some(Summary { rollout, nodes, parked, admitted, compartments })
    }

    /// Says whether a barrier, a health gate or the steering of jobs has changed. Each node that joins shuts a barrier
    /// and opens it, so finished nodes are not planned again for that.
    pub(super) fn update_barriers(&mut self) -> bool {
        let closed_gates = self.ledger.closed_gates();
        if closed_gates != self.config.closed_gates {
            self.reconfigure().closed_gates = closed_gates;
            return true;
        }
        let (passed, steering) = (self.ledger.passed_barriers(&self.config), self.ledger.steering(&self.config));
        if passed == self.config.passed_barriers && steering == self.config.steering {
            return false;
        }
        let config = Arc::make_mut(&mut self.config);
        (config.passed_barriers, config.steering) = (passed, steering);
        for (node, slot) in &mut self.nodes {
            slot.facts.config = Arc::clone(&self.config);
            if slot.usage.rollouts.values().any(|place| *place != RolloutState::Done) {
                self.dirty.insert(node.clone());
            }
        }
        true
    }
}

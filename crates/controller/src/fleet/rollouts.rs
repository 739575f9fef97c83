//! Each rollout across the fleet: its spec, its batches, its barrier and its summary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_planner::{
    BatchState, ClaimId, Node, NodeProgress, Person, Queued, Reason, Rollout, RolloutState, Status, Summary, Usage,
};

use super::{Activity, Fleet, Slot};
use crate::put;

/// The rollouts in whose ledger a node has moved.
pub(super) fn with_other_place<'a>(old: &'a Usage, new: &'a Usage) -> impl Iterator<Item = &'a String> {
    let place = |usage: &'a Usage, name: &str| (usage.rollouts.get(name), usage.compartments.get(name));
    old.rollouts.keys().chain(new.rollouts.keys()).filter(move |name| place(old, name) != place(new, name))
}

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

    /// The same for those that may differ only in which other rollout a node waits for. That changes for all the
    /// rollouts in a node's queue whenever one of them ends.
    pub fn take_reworded_summaries(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.reworded_summaries)
    }

    /// Notes the rollouts whose summaries show something of a Node that is about to change.
    pub(super) fn note_shown(&mut self, name: &str, new: Option<&Node>) {
        let old = self.nodes.get(name).and_then(|slot| slot.facts.node.as_ref());
        for (name, rollout) in &self.config.rollouts {
            if old.map(|node| rollout.shown_of(node)) != new.map(|node| rollout.shown_of(node)) {
                self.changed_summaries.insert(name.clone());
            }
        }
    }

    /// Notes the rollouts on which a node's latest plan says something new, or says it for the first time.
    pub(super) fn note_report(&mut self, node: &str, reasons: &BTreeMap<ClaimId, Reason>) {
        let is_news = |slot: &&Slot| slot.reported_epoch < self.epoch || *slot.reasons != *reasons;
        let Some(slot) = self.nodes.get(node).map(Box::as_ref).filter(is_news) else { return };
        for (name, epoch) in &self.rollout_epochs {
            let claim = ClaimId::Rollout(name.clone());
            let both = [slot.reasons.get(&claim), reasons.get(&claim)];
            let is_in_queue =
                |it: &Option<&Reason>| matches!(it, Some(Reason::Queued(Queued::Behind(ClaimId::Rollout(_)))));
            if slot.reported_epoch < *epoch || both[0] != both[1] && !both.iter().all(is_in_queue) {
                self.changed_summaries.insert(name.clone());
            } else if both[0] != both[1] {
                self.reworded_summaries.insert(name.clone());
            }
        }
    }

    /// How a rollout stands, once every node has been brought up to date with its spec.
    pub fn summary(&self, name: &str) -> Option<Summary<'_>> {
        self.summarise(name, |_, _| None)
    }

    /// The same as soon as work has begun, which in a large fleet is minutes earlier. Nodes that have yet to store
    /// anything count as waiting. It is only for showing.
    pub fn early_summary(&self, name: &str) -> Option<Summary<'_>> {
        static WAITING: Reason = Reason::Queued(Queued::AwaitingBatch);
        static COMPLETE: Reason = Reason::COMPLETE;
        let claim = ClaimId::Rollout(name.to_owned());
        let summary = self.summarise(name, |node, slot| match slot.usage.rollouts.get(name)? {
            RolloutState::Done if !self.dirty.contains(&node.name) => Some(&COMPLETE),
            RolloutState::Done | RolloutState::Aside { failed: true, .. } | RolloutState::Unhealthy => None,
            // It was at work under an earlier spec or leader. One that is being acted on may only just have begun.
            _ if slot.activity == Activity::Idle && node.state.record.holds.contains_key(&claim) => None,
            _ => Some(&WAITING),
        });
        summary.filter(|it| !it.rollout.deleting && it.with_status(Status::InProgress).next().is_some())
    }

    /// `presumed` speaks for a node that has not reported on the present spec.
    fn summarise(&self, name: &str, presumed: impl Fn(&Node, &Slot) -> Option<&'static Reason>) -> Option<Summary<'_>> {
        let (rollout, epoch) = (self.config.rollouts.get(name)?, self.rollout_epochs.get(name)?);
        let claim = rollout.claim();
        let (mut nodes, mut parked) = (Vec::new(), 0);
        for slot in self.nodes.values() {
            let Some(node) = &slot.facts.node else { continue };
            let is_selected = rollout.selector.matches(&node.labels);
            // A rollout that is being deleted also clears its marks from the nodes that it no longer selects.
            if (is_selected || rollout.deleting) && slot.reported_epoch < *epoch {
                nodes.push(NodeProgress { node, reason: presumed(node, slot)? });
            } else if is_selected {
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

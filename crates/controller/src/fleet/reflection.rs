//! The fleet as an observer sees it: every node planned as it stands, with nothing admitted and nothing done.

use std::collections::BTreeMap;

use haulout_planner::{ClaimId, Facts, Plan, Reason, Usage, plan};
use jiff::Timestamp;

use super::{Activity, Fleet};

/// What a node's latest plan needs of its pods.
type WantsPods = bool;

impl Fleet {
    /// Brings every node's reasons and usage up to date, for a caller that never takes a decision. Only the leader
    /// hands out budget, so a node that has stored no grant is shown waiting for one.
    ///
    /// Returns the nodes whose workloads should be watched from now on, or no longer.
    pub fn reflect(&mut self, now: Timestamp) -> BTreeMap<String, WantsPods> {
        self.expire_timers(now);
        let mut wants = BTreeMap::new();
        loop {
            while let Some(node) = self.dirty.pop_first() {
                let plan = self.replan(&node, now);
                if plan.blind || !plan.watches_workloads {
                    wants.insert(node.clone(), plan.blind);
                }
                let reasons = self.reasons_after_adoption(&node, &plan, now).unwrap_or(plan.reasons);
                self.publish(&node, &reasons, self.epoch);
                self.end_decision(&node, Activity::Idle);
            }
            if !self.update_barriers() && !self.update_shared_causes(now) {
                return wants;
            }
        }
    }

    /// A plan that adopts a quarantine does nothing else, and only a leader would store it and plan again.
    fn reasons_after_adoption(&self, node: &str, first: &Plan, now: Timestamp) -> Option<BTreeMap<ClaimId, Reason>> {
        let has_adopted = |facts: &&Facts| {
            first.state.record.incident.is_some()
                && facts.node.as_ref().is_some_and(|it| it.inherited_quarantine.is_some())
        };
        let mut facts = self.facts(node).filter(has_adopted)?.clone();
        let adopted = facts.node.as_mut()?;
        (adopted.state, adopted.inherited_quarantine) = (first.state.clone(), None);
        Some(plan(&facts, now).reasons)
    }

    /// Whether what is said of a node would be the same, whatever the other nodes do. It is Ready, it waits for no turn,
    /// and nothing has it that spans nodes.
    pub fn is_independent(&self, name: &str) -> bool {
        let is_own = |(claim, reason): (&ClaimId, &Reason)| {
            matches!(claim, ClaimId::Rollout(_) | ClaimId::Incident(_) | ClaimId::Request(_) | ClaimId::Hold(_))
                && !matches!(reason, Reason::Queued(_))
        };
        self.nodes.get(name).is_some_and(|slot| {
            slot.facts.node.as_ref().is_some_and(|node| node.ready && !node.is_control_plane())
                && slot.usage.dropout.is_none()
                && self.reasons(name).all(is_own)
        })
    }

    /// Every name that an object gives for a node, whether or not there is such a Node.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.keys().map(String::as_str)
    }

    /// Where each of a node's claims stands, by its latest plan that was stored or reflected.
    pub fn reasons(&self, node: &str) -> impl Iterator<Item = (&ClaimId, &Reason)> + use<'_> {
        self.nodes.get(node).into_iter().flat_map(|slot| &slot.reasons)
    }

    pub fn usage(&self, node: &str) -> Option<&Usage> {
        self.nodes.get(node).map(|slot| &slot.usage)
    }
}

//! Nodes that are cordoned only until their jobs end. That can take weeks, so they give way to work that can begin.

use super::Pass;
use crate::drain::Drain;
use crate::{ClaimId, Obstacle, Priority, Reason, Record, Urgency};

impl Pass<'_> {
    /// Lets go of the holds that only wait, if admission needs their room. Their claims then queue again.
    pub(super) fn give_way(&mut self) {
        let grants = &self.facts.grants;
        if grants.displaced || grants.peers.control_plane_ahead.is_some() {
            let holds = &mut self.plan.state.record.holds;
            self.displaced = holds.extract_if(.., |_, hold| hold.outage && hold.waiting).map(|it| it.0).collect();
        }
    }

    /// Where `claim` queues for the node, by what the survey says that its drain would find.
    pub fn priority(&mut self, claim: &ClaimId, drain: &Drain) -> Priority {
        let waits = drain.would_wait(&self.facts.tenancy);
        if waits {
            self.expected_waits.insert(claim.clone(), drain.urgency);
        }
        Priority { urgency: drain.urgency, waits }
    }

    /// Whether `reason` says that the node's pods are only being waited for, and nothing has been done for `claim`.
    pub fn only_waits(&self, claim: &ClaimId, reason: &Reason) -> bool {
        let is_left_to_run = |obstacle: &Obstacle| obstacle.is_protection() || *obstacle == Obstacle::Running;
        matches!(reason, Reason::Draining(blockers) if blockers.iter().all(|it| is_left_to_run(&it.obstacle)))
            && !self.record().drained
            && self.record().reset.is_none()
            && self.runs_of(claim).is_empty()
    }

    /// Drains for a person's request, which gives way for as long as it only waits.
    pub fn drain_patiently(&mut self, claim: &ClaimId, drain: &Drain) -> Result<(), Reason> {
        let result = self.drain(claim, drain);
        if result != Err(Reason::Cordoned) {
            self.hold(claim).waiting = result.as_ref().is_err_and(|reason| self.only_waits(claim, reason));
        }
        result
    }

    /// The least urgent work that the node gives way to, if every claim that has it out only waits.
    ///
    /// It yields to its equals only if the survey shows it busy. Two nodes that passed for idle would otherwise
    /// displace each other for ever.
    pub(super) fn yields_to(&self) -> Option<Urgency> {
        let only_waits = |record: &Record| {
            record.taints.is_empty() && record.holds.values().all(|it| !it.outage || it.passive || it.waiting)
        };
        let stored = &self.node.state.record;
        if self.node.state.released_by_hand() || !only_waits(stored) || !only_waits(self.record()) {
            return None;
        }
        let waiting = stored.holds.keys().chain(self.record().holds.keys());
        let waiting = waiting.filter(|claim| stored.is_waiting(claim) || self.record().is_waiting(claim));
        waiting.map(|claim| self.expected_waits.get(claim).copied().unwrap_or(Urgency::Repair)).min()
    }
}

//! What must hold before a node is taken out: a window, room in the budget, and the control plane's quorum.

use std::sync::Arc;

use jiff::Timestamp;

use super::View;
use crate::{
    ClaimId, DrainOverride, External, Opening, Queued, Reason, Record, SortKey, Urgency, UserRequest, UserRequestSpec,
};

impl View<'_> {
    /// Succeeds if the policy's windows and freezes let work begin now.
    pub fn await_window(&self, urgency: Urgency) -> Result<(), Reason> {
        let policy = self.rules();
        // A node that is kept from workloads until a rollout has run has nothing to interrupt.
        let is_kept_empty = || self.awaits_runtime() || self.facts.is_outside_budget();
        let binds = |binds_repairs| if urgency == Urgency::Planned { !is_kept_empty() } else { binds_repairs };
        let Some(calendar) = policy.calendar.as_ref().filter(|calendar| binds(calendar.binds_repairs)) else {
            return Ok(());
        };
        let opening = calendar.at(self.now);
        let (Opening::Open { until } | Opening::Closed { until, .. }) = opening;
        until.map(|until| self.reached(until));
        let Opening::Closed { freeze, .. } = opening else { return Ok(()) };
        let freeze = freeze.map(|it| it.reason.clone());
        Err(Queued::OutsideWindow { policy: policy.name.clone(), until, freeze }.into())
    }

    /// Whether the pool's budget limits `claim`. Without a policy, a budget that somebody has stated is the only one,
    /// and a hold that removes no pod is as free as `kubectl cordon`.
    pub fn is_budgeted(&self, claim: &ClaimId) -> bool {
        self.policy.is_some()
            || match (claim, self.facts.user_requests.get(claim)) {
                (ClaimId::Rollout(name), _) => {
                    self.facts.config.rollouts.get(name).is_none_or(|it| !it.states_budget())
                }
                (_, Some(UserRequest { spec: UserRequestSpec::Hold(hold), .. })) => hold.drain != DrainOverride::Skip,
                _ => true,
            }
    }

    /// Since when `record` has taken a slot of the node's pool.
    pub fn slot_since(&self, record: &Record) -> Option<Timestamp> {
        let is_budgeted = || record.holds.iter().any(|(claim, hold)| hold.outage && self.is_budgeted(claim));
        record.slot_since().filter(|_| self.policy.is_some() || is_budgeted())
    }

    pub fn over_budget(&self) -> Reason {
        self.policy.map_or(Queued::AwaitingDefaultBudget, |policy| Queued::AwaitingBudget(policy.name.clone())).into()
    }

    /// The budget is checked again, against what was really stored, before any pod is touched.
    pub fn check_overdraft(&self) -> Result<(), Reason> {
        if self.facts.grants.overdrawn { Err(self.over_budget()) } else { Ok(()) }
    }

    /// Succeeds unless another control-plane node has its turn.
    pub fn await_control_plane_turn(&self) -> Result<(), Reason> {
        let ahead = self.facts.grants.peers.control_plane_ahead.clone();
        ahead.map_or(Ok(()), |other| Err(Queued::ControlPlaneBusy(other).into()))
    }

    /// Succeeds if the control plane can do without this node.
    pub fn await_control_plane(&self) -> Result<(), Reason> {
        self.await_control_plane_turn()?;
        let down = self.facts.grants.peers.control_plane_down.clone();
        down.map_or(Ok(()), |other| Err(External::ControlPlaneDown(other).into()))
    }

    pub fn sort_key(&self) -> SortKey {
        let (policy, occupancy) = (self.rules(), &self.facts.occupancy);
        let is_cordoned = self.node.state.record.cordon.is_some() && !self.is_released();
        let whole = policy.topology.as_ref().is_some_and(|topology| topology.whole);
        let domain = policy.topology.as_ref().map(|it| self.node.labels.get(&it.key).unwrap_or(&self.node.name));
        SortKey {
            is_in_service: !is_cordoned
                && self.test_grants().lent.is_none()
                && !self.record().holds.values().any(|hold| hold.inherited),
            hosts_operator: self.settings().own_node.as_ref() == Some(&self.node.name),
            domain: domain.map(|domain| Arc::from(domain.as_str())),
            is_busy: !whole && policy.jobs.prefer_idle && occupancy.is_busy,
            group: occupancy.group.clone().filter(|_| !whole && policy.jobs.together),
            created: self.node.created,
            whole,
        }
    }
}

//! What must hold before a node is taken out: a window, a slot of the budget, and the control plane's quorum.

use super::Pass;
use crate::{Ask, ClaimId, DrainWish, Opening, Priority, Reason, Record, Urgency, Wish};

impl Pass<'_> {
    /// Succeeds if the policy's windows and freezes let work begin now.
    pub fn await_window(&mut self, urgency: Urgency) -> Result<(), Reason> {
        let policy = self.rules();
        // A node that is kept from workloads until a rollout has run has nothing to interrupt.
        let binds = |binds_repairs| if urgency == Urgency::Planned { !self.awaits_runtime() } else { binds_repairs };
        let Some(calendar) = policy.calendar.as_ref().filter(|calendar| binds(calendar.binds_repairs)) else {
            return Ok(());
        };
        let opening = calendar.at(self.now);
        let (Opening::Open { until } | Opening::Closed { until, .. }) = opening;
        until.map(|until| self.reached(until));
        let Opening::Closed { freeze, .. } = opening else { return Ok(()) };
        Err(Reason::OutsideWindow { policy: policy.name.clone(), until, freeze: freeze.map(|it| it.reason.clone()) })
    }

    pub fn awaits_runtime(&self) -> bool {
        self.node.state.taints.iter().any(|taint| self.settings().is_runtime_taint(taint))
    }

    /// Succeeds once it is known which nodes should go first. A node that has its slot needs no turn.
    pub fn await_survey(&mut self) -> Result<(), Reason> {
        let has_slot = self.node.state.record.slot_since().is_some() || self.facts.grants.outage.is_some();
        let is_needed = !has_slot && !self.awaits_runtime();
        self.plan.standing.wants_survey |= is_needed;
        if is_needed && !self.facts.config.has_survey { Err(Reason::Surveying) } else { Ok(()) }
    }

    /// Whether the pool's budget limits `claim`. Without a policy, a budget that somebody has stated is the only one,
    /// and a hold that removes no pod is as free as `kubectl cordon`.
    fn is_budgeted(&self, claim: &ClaimId) -> bool {
        self.policy.is_some()
            || match (claim, self.facts.asks.get(claim)) {
                (ClaimId::Rollout(name), _) => {
                    self.facts.config.rollouts.get(name).is_none_or(|it| !it.states_budget())
                }
                (_, Some(Ask { wish: Wish::Hold(hold), .. })) => hold.drain != DrainWish::Skip,
                _ => true,
            }
    }

    /// Since when `record` has taken a slot of the node's pool.
    pub(super) fn slot_since(&self, record: &Record) -> Option<jiff::Timestamp> {
        let is_budgeted = || record.holds.iter().any(|(claim, hold)| hold.outage && self.is_budgeted(claim));
        record.slot_since().filter(|_| self.policy.is_some() || is_budgeted())
    }

    /// Whether the node has a slot already that `claim` may share.
    fn has_slot(&self, claim: &ClaimId) -> bool {
        let stored = &self.node.state;
        let is_taken = self.slot_since(&stored.record).is_some() && !stored.released_by_hand();
        is_taken && !self.displaced.contains(claim) || stored.is_finishing() || self.has_work_to_shield()
    }

    /// Succeeds if the pool's budget allows the node to be out. If not, the node queues for a slot.
    pub fn take_slot(&mut self, claim: &ClaimId, priority: Priority) -> Result<(), Reason> {
        if self.has_slot(claim) || !self.is_budgeted(claim) {
            return Ok(());
        }
        let (policy, urgency) = (self.rules(), priority.urgency);
        self.plan.lifecycle.planned = true;
        if urgency == Urgency::Planned {
            self.await_survey()?;
        }
        if self.facts.grants.outage.is_some() {
            return Ok(());
        }
        self.queued = self.queued.into_iter().chain([priority]).min();
        self.plan.standing.wants_survey |= matches!(claim, ClaimId::Request(_) | ClaimId::Validation(_));

        let turn = Some(self.turn()).filter(|_| urgency == Urgency::Planned).unwrap_or_default();
        let domain =
            policy.topology.as_ref().zip(turn.domain).map(|(topology, name)| format!("{}={name}", topology.key));
        let (job, has_reserve) =
            (turn.group.as_deref().map(str::to_owned), urgency != Urgency::Repair && policy.reserve.is_some());
        Err(match self.policy.is_some() && (domain.is_some() || job.is_some() || has_reserve) {
            true => Reason::AwaitingTurn { policy: policy.name.clone(), domain, job, has_reserve },
            false => self.over_budget(),
        })
    }

    fn over_budget(&self) -> Reason {
        self.policy.map_or(Reason::AwaitingDefaultBudget, |policy| Reason::AwaitingBudget(policy.name.clone()))
    }

    /// The budget is checked again, against what was really stored, before any pod is touched.
    pub(super) fn check_overdraft(&self) -> Result<(), Reason> {
        if self.facts.grants.overdrawn { Err(self.over_budget()) } else { Ok(()) }
    }

    /// Succeeds unless another control-plane node has its turn.
    pub fn await_control_plane_turn(&self) -> Result<(), Reason> {
        let ahead = self.facts.grants.peers.control_plane_ahead.clone();
        ahead.map_or(Ok(()), |other| Err(Reason::ControlPlaneBusy(other)))
    }

    /// Succeeds if the control plane can do without this node.
    pub fn await_control_plane(&self) -> Result<(), Reason> {
        self.await_control_plane_turn()?;
        let down = self.facts.grants.peers.control_plane_down.clone();
        down.map_or(Ok(()), |other| Err(Reason::ControlPlaneDown(other)))
    }
}

//! Taking a node out of service.

use super::Builder;
use crate::{ClaimId, Cordon, Hold, Priority, Queued, Reason, Urgency};

impl Builder<'_> {
    /// Cordons the node in order to empty it or work on it, if the budget and the control plane allow.
    pub fn take_out(&mut self, priority: impl Into<Priority>) -> Result<(), Reason> {
        let priority = priority.into();
        if !self.is_out() {
            self.view.await_control_plane()?;
            if let Some(other) = &self.view.facts.grants.peers.control_plane_waiting {
                if priority.waits {
                    return Err(Queued::ControlPlaneBusy(other.clone()).into());
                }
                // Two nodes that both have jobs would otherwise take the turn from each other.
                if priority.urgency != Urgency::Repair && !self.view.facts.config.has_pod_index {
                    return Err(Queued::ListingPods.into());
                }
            }
        }
        self.take_slot(priority)?;
        self.place_cordon().passive = false;
        Ok(())
    }

    /// Cordons the node only to keep new pods off it. That takes no slot if somebody else has cordoned it already.
    pub fn cordon(&mut self, urgency: Urgency) -> Result<(), Reason> {
        let is_others = self.view.has_others_cordon();
        let was_active = self.needs.hold.as_ref().is_some_and(|hold| hold.outage && !hold.passive);
        if !is_others {
            self.take_slot(urgency.into())?;
        }
        self.place_cordon().passive = is_others && !was_active;
        Ok(())
    }

    /// Cordons the node, whatever the budget says.
    pub fn place_cordon(&mut self) -> &mut Hold {
        let node = self.view.node;
        let was_down = !node.ready && self.runs_to_protect().next().is_none();
        // The driver manager lifts its cordon once and never tries again, so if that is refused, we must.
        let ours = !node.state.unschedulable || node.has_driver_managers_cordon;
        self.needs.cordon.get_or_insert(Cordon { ours, since: self.view.now, was_down });
        let hold = self.hold();
        hold.outage = true;
        hold
    }

    /// Succeeds if the pool's budget allows the node to be out. If not, the node queues for a slot.
    pub fn take_slot(&mut self, priority: Priority) -> Result<(), Reason> {
        let (view, urgency) = (self.view, priority.urgency);
        if self.has_slot(priority) || !view.is_budgeted(&self.claim) {
            return Ok(());
        }
        self.needs.demand.is_planned = true;
        if urgency == Urgency::Planned {
            self.await_pod_index()?;
        }
        if view.facts.grants.outage.is_some() {
            return Ok(());
        }
        let (demand, policy) = (&mut self.needs.demand, view.rules());
        demand.queued = demand.queued.into_iter().chain([priority]).min();
        demand.wants_pod_index |= matches!(self.claim, ClaimId::Request(_) | ClaimId::Validation(_));
        let turn = Some(view.sort_key()).filter(|_| urgency == Urgency::Planned).unwrap_or_default();
        let domain = policy.topology.as_ref().zip(turn.domain).map(|(it, name)| format!("{}={name}", it.key));
        let job = turn.group.as_deref().map(str::to_owned);
        let has_reserve = urgency != Urgency::Repair && policy.reserve.is_some();
        Err(match view.policy.is_some() && (domain.is_some() || job.is_some() || has_reserve) {
            true => Queued::AwaitingTurn { policy: policy.name.clone(), domain, job, has_reserve }.into(),
            false => view.over_budget(),
        })
    }

    /// Whether the node has a slot already that the claim may share.
    fn has_slot(&self, priority: Priority) -> bool {
        let (view, stored) = (self.view, &self.view.node.state);
        let is_taken = view.slot_since(&stored.record).is_some() && !view.is_released();
        // Work that only a rollout's own budget counts has no slot of the pool's to share.
        let is_at_work = self.runs_to_protect().any(|run| view.is_budgeted(&run.claim));
        // A slot that is being given up passes only to a repair that can go ahead, or two claims would swap it for ever.
        let is_given_up = !view.displaced.is_empty()
            && stored.record.holds.iter().all(|(claim, hold)| !hold.outage || view.displaced.contains(claim))
            && (priority.waits || priority.urgency != Urgency::Repair);
        is_taken && !is_given_up && !view.displaced.contains(&self.claim)
            || stored.is_finishing()
            || is_at_work
            || view.facts.is_outside_budget()
    }

    /// Succeeds once it is known which nodes should go first. A node that has its slot needs no turn, unless other
    /// claims have it only to wait for jobs: it would pass for idle.
    pub fn await_pod_index(&mut self) -> Result<(), Reason> {
        let (view, stored) = (self.view, &self.view.node.state.record);
        let others_wait =
            !stored.holds.contains_key(&self.claim) && stored.holds.keys().any(|it| stored.is_waiting(it));
        let has_slot = stored.slot_since().is_some() && !others_wait || view.facts.grants.outage.is_some();
        let is_needed = !has_slot && !view.awaits_runtime();
        self.needs.demand.wants_pod_index |= is_needed;
        if is_needed && !view.facts.config.has_pod_index { Err(Queued::ListingPods.into()) } else { Ok(()) }
    }
}

//! Taking a node out of service and putting it back: holds and the cordon.

use super::Pass;
use crate::{ClaimId, Cordon, FINISHING_TAINT, Hold, Priority, Reason, Taint, Urgency};

impl Pass<'_> {
    /// Keeps `claim`'s hold, or gives it one.
    pub fn hold(&mut self, claim: &ClaimId) -> &mut Hold {
        self.wanted_holds.insert(claim.clone());
        let since = self.now;
        self.record_mut().holds.entry(claim.clone()).or_insert_with(|| Hold { since, ..Hold::default() })
    }

    /// Keeps the node out if `claim` has it out, and says whether it does.
    pub fn stay_out(&mut self, claim: &ClaimId) -> bool {
        self.record().keeps_out(claim) && self.hold(claim).outage
    }

    /// Cordons the node for a claim that will empty it or work on it, if the budget and the control plane allow.
    pub fn take_out(&mut self, claim: &ClaimId, priority: impl Into<Priority>) -> Result<(), Reason> {
        let priority = priority.into();
        if !self.record().keeps_out(claim) {
            self.await_control_plane()?;
            let waiting = self.facts.grants.peers.control_plane_waiting.clone().filter(|_| priority.waits);
            waiting.map_or(Ok(()), |other| Err(Reason::ControlPlaneBusy(other)))?;
        }
        self.take_slot(claim, priority)?;
        self.place_cordon(claim).passive = false;
        Ok(())
    }

    /// Cordons the node only to keep new pods off it. That takes no slot if somebody else has cordoned it already.
    pub fn cordon(&mut self, claim: &ClaimId, urgency: Urgency) -> Result<(), Reason> {
        let is_others = self.node.state.unschedulable && self.record().taken_since().is_none();
        let was_active = self.record().holds.get(claim).is_some_and(|hold| hold.outage && !hold.passive);
        if !is_others {
            self.take_slot(claim, urgency.into())?;
        }
        self.place_cordon(claim).passive = is_others && !was_active;
        Ok(())
    }

    /// Cordons the node, whatever the budget says.
    pub fn place_cordon(&mut self, claim: &ClaimId) -> &mut Hold {
        let was_down = !self.node.ready && !self.has_work_to_shield();
        // The driver manager lifts its cordon once and never tries again, so if that is refused, we must.
        let ours = !self.node.state.unschedulable || self.node.has_driver_managers_cordon;
        let cordon = Cordon { ours, since: self.now, was_down };
        self.record_mut().cordon.get_or_insert(cordon);
        self.plan.state.unschedulable = true;
        let hold = self.hold(claim);
        hold.outage = true;
        hold
    }

    /// Takes over the cordon that another operator placed for `claim`.
    pub fn inherit_cordon(&mut self, claim: &ClaimId) {
        let cordon = Cordon::new(self.plan.state.runtime_cordon.is_none(), self.now);
        let record = self.record_mut();
        record
            .holds
            .entry(claim.clone())
            .or_insert(Hold { since: cordon.since, inherited: true, ..Hold::default() })
            .outage = true;
        record.cordon.get_or_insert(cordon).ours |= cordon.ours;
    }

    /// Accepts a person's uncordon or untaint. After an untaint, our cordon stays until no work needs it.
    pub(super) fn accept_release(&mut self) {
        self.lift_taints(&[]);
        let is_cordoned = self.node.state.unschedulable;
        let record = self.record_mut();
        record.cordon.take_if(|_| !is_cordoned);
        (record.delegated_drain, record.drained, record.arrivals) = Default::default();
        for hold in record.holds.values_mut() {
            (hold.outage, hold.passive, hold.draining_since) = (false, false, None);
        }
    }

    /// Ends the holds that nothing needs, and lifts our own cordon after the last of them.
    pub(super) fn release_holds(&mut self) {
        let at_work: Vec<_> = self.runs_under_way().map(|(_, run)| (run.claim.clone(), run.outage)).collect();
        let state = &mut self.plan.state;
        let record = &mut state.record;
        record.holds.retain(|claim, _| self.wanted_holds.contains(claim) || at_work.iter().any(|(c, _)| c == claim));

        let is_needed = record.holds.values().any(|hold| hold.outage) || at_work.iter().any(|(_, outage)| *outage);
        if !is_needed && record.cordon.take().is_some_and(|cordon| cordon.ours) {
            state.unschedulable = false;
        }
        record.delegated_drain.take_if(|_| !is_needed);
        match &mut record.cordon {
            Some(cordon) => cordon.was_down &= !self.node.ready,
            None => (record.drained, record.arrivals, record.watched) = Default::default(),
        }
        state.taints.retain(|taint| taint.key != FINISHING_TAINT);
        self.withdraw_notices();
        if self.record().cordon.is_none() && self.has_work_to_shield() {
            self.plan.state.taints.insert(Taint::no_schedule(FINISHING_TAINT));
        }
    }

    /// Whether work is under way that new pods must be kept away from, even without a cordon.
    pub(super) fn has_work_to_shield(&self) -> bool {
        self.runs_under_way().any(|(_, run)| run.outage || self.is_cancelled(&run.claim))
    }
}

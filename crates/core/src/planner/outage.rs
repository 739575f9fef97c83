//! Taking a node out of service and putting it back: holds, the cordon and the drain.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{Effect, Pass};
use crate::drain::{Drain, Occasion, Verdict, after};
use crate::{Blocker, ClaimId, Cordon, FINISHING_TAINT, Hold, Obstacle, PodId, Reason, Taint, Urgency, Workload};

/// The most pods removed on one decision, and so the most that can still go after a cancel.
const WAVE: usize = 8;
const EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);

impl<'a> Pass<'a> {
    /// Whether the node is out of service already, and stays so whatever we do.
    pub(super) fn is_out(&self) -> bool {
        let stored = &self.node.state;
        let is_taken = stored.record.taken_since().is_some() && !stored.released_by_hand();
        stored.unschedulable || stored.is_finishing() || is_taken || self.has_work_to_shield()
    }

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

    /// Succeeds if the pool's budget allows the node to be out. If not, the node queues for a slot.
    pub fn take_slot(&mut self, urgency: Urgency) -> Result<(), Reason> {
        if let Some(policy) = self.policy.filter(|_| !self.is_out() && !self.facts.grants.outage) {
            self.queued = self.queued.into_iter().chain([urgency]).min();
            return Err(Reason::AwaitingBudget(policy.name.clone()));
        }
        Ok(())
    }

    /// The budget is checked again, against what was really stored, before any pod is touched.
    pub(super) fn check_overdraft(&self) -> Result<(), Reason> {
        let overdrawn = self.policy.filter(|_| self.facts.grants.overdrawn);
        overdrawn.map_or(Ok(()), |policy| Err(Reason::AwaitingBudget(policy.name.clone())))
    }

    /// Cordons the node for `claim`, if the pool's budget allows.
    pub fn take_out(&mut self, claim: &ClaimId, urgency: Urgency) -> Result<(), Reason> {
        self.take_slot(urgency)?;
        self.hold(claim).outage = true;
        let cordon = Cordon { ours: !self.node.state.unschedulable, since: self.now };
        self.record_mut().cordon.get_or_insert(cordon);
        self.plan.state.unschedulable = true;
        Ok(())
    }

    /// Everybody else's pods on the node.
    pub fn workloads(&mut self) -> Result<&'a BTreeMap<PodId, Workload>, Reason> {
        self.plan.watches_workloads = true;
        self.plan.blind |= self.facts.workloads.is_none();
        self.facts.workloads.as_ref().ok_or(Reason::Cordoned)
    }

    pub(super) fn cordoned_workloads(&mut self) -> Result<(Cordon, &'a BTreeMap<PodId, Workload>), Reason> {
        self.plan.watches_workloads = true;
        let stored = &self.node.state;
        let cordon = stored.record.cordon.filter(|_| stored.unschedulable && !stored.released_by_hand());
        Ok((cordon.ok_or(Reason::Cordoned)?, self.workloads()?))
    }

    /// Succeeds once the cordon is stored and the pods that `drain` wants gone are gone.
    pub fn drain(&mut self, claim: &ClaimId, drain: &Drain) -> Result<(), Reason> {
        let (cordon, workloads) = self.cordoned_workloads()?;
        let began = self.hold(claim).draining_since.take().unwrap_or(self.now);
        let occasion = Occasion { cordoned: cordon.since, began, now: self.now };

        let (mut blockers, mut wave) = (Vec::new(), Vec::new());
        for (id, pod) in workloads {
            let obstacle = match drain.verdict(pod, &occasion) {
                Verdict::Stays => continue,
                Verdict::Protected => Obstacle::Protected,
                Verdict::Wait { obstacle, until } => {
                    until.map(|until| self.reached(until));
                    obstacle
                }
                Verdict::Remove { evict, grace } => {
                    let refusal = self.facts.refusals.get(id);
                    if refusal.is_none_or(|refusal| self.reached(after(refusal.at, EVICTION_RETRY))) {
                        wave.push((refusal.map(|refusal| refusal.at), id, evict, grace));
                    }
                    refusal.map_or(Obstacle::Terminating, |refusal| Obstacle::Refused(refusal.message.clone()))
                }
            };
            blockers.push(Blocker { obstacle, pod: id.clone() });
        }
        if blockers.is_empty() {
            return Ok(());
        }
        blockers.sort();
        if blockers.iter().any(|blocker| blocker.obstacle == Obstacle::Protected) {
            blockers.retain(|blocker| blocker.obstacle == Obstacle::Protected);
            return Err(Reason::Draining(blockers));
        }
        if !wave.is_empty() {
            self.check_overdraft()?;
        }
        self.hold(claim).draining_since = Some(began);
        if drain.timeout().is_some_and(|timeout| self.reached(after(began, timeout))) {
            return Err(Reason::DrainTimedOut(blockers));
        }
        // One wave a pass, whichever claim asks. Pods that have not been refused go first.
        if !self.plan.effects.iter().any(|effect| matches!(effect, Effect::RemoveWorkload { .. })) {
            wave.sort();
            let removals = wave.into_iter().take(WAVE);
            self.plan.effects.extend(removals.map(|(_, id, evict, grace)| Effect::RemoveWorkload {
                pod: id.clone(),
                evict,
                grace,
            }));
        }
        Err(Reason::Draining(blockers))
    }

    /// Takes over the cordon that another operator placed for `claim`.
    pub fn inherit_cordon(&mut self, claim: &ClaimId) {
        let cordon = Cordon { ours: self.plan.state.runtime_cordon.is_none(), since: self.now };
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
        record.delegated_drain = None;
        for hold in record.holds.values_mut() {
            (hold.outage, hold.draining_since) = (false, None);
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
        state.taints.retain(|taint| taint.key != FINISHING_TAINT);
        if self.record().cordon.is_none() && self.has_work_to_shield() {
            self.plan.state.taints.insert(Taint::no_schedule(FINISHING_TAINT));
        }
    }

    /// Whether work is under way that new pods must be kept away from, even without a cordon.
    fn has_work_to_shield(&self) -> bool {
        self.runs_under_way().any(|(_, run)| run.outage || self.is_cancelled(&run.claim))
    }
}

//! Taking a node out of service and putting it back: holds, the cordon and the drain.

use jiff::SignedDuration;

use super::{Effect, Pass};
use crate::drain::{Drain, Occasion, Verdict, after};
use crate::{Blocker, ClaimId, Cordon, FINISHING_TAINT, Hold, Obstacle, Reason, Taint, Urgency};

/// The most pods removed on one decision, and so the most that can still go after a cancel.
const WAVE: usize = 8;
const EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);

impl Pass<'_> {
    /// Whether the node is out of service already, and stays so whatever we do.
    pub(super) fn is_out(&self) -> bool {
        let stored = &self.node.state;
        stored.unschedulable || stored.is_finishing() || stored.uncordoned_by_hand() && self.has_work_to_shield()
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

    /// Cordons the node for `claim`, if the pool's budget allows.
    pub fn take_out(&mut self, claim: &ClaimId, urgency: Urgency) -> Result<(), Reason> {
        if let Some(policy) = self.policy.filter(|_| !self.is_out() && !self.facts.grants.outage) {
            self.queued = self.queued.into_iter().chain([urgency]).min();
            return Err(Reason::AwaitingBudget(policy.name.clone()));
        }
        self.hold(claim).outage = true;
        let cordon = Cordon { ours: !self.node.state.unschedulable, since: self.now };
        self.record_mut().cordon.get_or_insert(cordon);
        self.plan.state.unschedulable = true;
        Ok(())
    }

    /// Succeeds once the cordon is stored and the pods that `drain` wants gone are gone.
    pub fn drain(&mut self, claim: &ClaimId, drain: &Drain) -> Result<(), Reason> {
        self.plan.watches_workloads = true;
        let Some(cordon) = self.node.state.record.cordon.filter(|_| self.node.state.unschedulable) else {
            return Err(Reason::Cordoned);
        };
        let Some(workloads) = &self.facts.workloads else {
            self.plan.blind = true;
            return Err(Reason::Cordoned);
        };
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
        // The budget is checked again here, against what was really stored, before any pod is touched.
        if let Some(policy) = self.policy.filter(|_| self.facts.grants.overdrawn && !wave.is_empty()) {
            return Err(Reason::AwaitingBudget(policy.name.clone()));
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

    /// Accepts a person's uncordon.
    pub(super) fn give_up_cordon(&mut self) {
        let record = self.record_mut();
        record.cordon = None;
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

//! Getting pods off a cordoned node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Pass};
use crate::drain::{Drain, Occasion, Verdict, after};
use crate::{Blocker, ClaimId, Cordon, Obstacle, PodId, Reason, Record, Workload, whole_seconds};

/// The most pods removed on one decision, and so the most that can still go after a cancel.
const WAVE: usize = 8;
const EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);

impl<'a> Pass<'a> {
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

        let notice_ends = self.notice_ends(claim, began);

        let (mut blockers, mut wave, mut notices) = (Vec::new(), Vec::new(), Vec::new());
        for (id, pod) in workloads {
            let obstacle = match drain.verdict(pod, &occasion) {
                Verdict::Stays => continue,
                Verdict::Protected => Obstacle::Protected,
                Verdict::Wait { obstacle, until } => {
                    until.map(|until| self.reached(until));
                    if let (Obstacle::RunningUntil(deadline), Some(at)) = (&obstacle, notice_ends) {
                        notices.push((pod, at.max(whole_seconds(*deadline))));
                    }
                    obstacle
                }
                Verdict::Remove { .. }
                    if let Some(at) = notice_ends.filter(|at| pod.gone_by.is_none() && !self.reached(*at)) =>
                {
                    notices.push((pod, at));
                    Obstacle::Checkpointing(at)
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
            self.record_mut().drained |= drain.is_of_whole_node();
            return Ok(());
        }
        blockers.sort();
        if blockers.iter().any(|blocker| blocker.obstacle == Obstacle::Protected) {
            blockers.retain(|blocker| blocker.obstacle == Obstacle::Protected);
            return Err(Reason::Draining(blockers));
        }
        if !wave.is_empty() || !notices.is_empty() {
            self.check_overdraft()?;
        }
        self.hold(claim).draining_since = Some(began);
        notices.into_iter().for_each(|(pod, at)| self.give_notice(pod, at, cordon));
        if drain.timeout().is_some_and(|timeout| self.reached(after(notice_ends.unwrap_or(began), timeout))) {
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

    /// Time in which a drain may not go on counts towards neither its notice nor its timeout.
    pub fn suspend_drain(&mut self, claim: &ClaimId) {
        self.record_mut().holds.entry(claim.clone()).and_modify(|hold| hold.draining_since = None);
    }

    /// When pods that were given notice at `began` may be removed, if the policy gives any.
    fn notice_ends(&self, claim: &ClaimId, began: Timestamp) -> Option<Timestamp> {
        let (jobs, is_faulty) = (self.rules().jobs, self.record().episode.is_some());
        let is_repair = is_faulty && matches!(claim, ClaimId::Incident(_) | ClaimId::Request(_));
        let notice = Some(if is_repair { jobs.fault_notice } else { jobs.notice }).filter(|it| it.is_positive())?;
        Some(whole_seconds(after(after(began, notice), SignedDuration::from_secs(1))))
    }

    /// A time that a pod has been told stands unless ours is sooner, or two claims would overwrite each other's.
    fn give_notice(&mut self, pod: &Workload, at: Timestamp, cordon: Cordon) {
        let is_told = |effect: &Effect| matches!(effect, Effect::Notify { pod: id, .. } if *id == pod.id);
        if pod.notice.is_none_or(|told| told > at || told < cordon.since) && !self.plan.effects.iter().any(is_told) {
            self.plan.effects.push(Effect::Notify { pod: pod.id.clone(), at: Some(at) });
        }
    }

    /// Once no drain goes on, the pods that are left have nothing to prepare for.
    pub(super) fn withdraw_notices(&mut self) {
        let is_draining = |record: &Record| record.holds.values().any(|hold| hold.draining_since.is_some());
        if is_draining(&self.node.state.record) && !is_draining(self.record()) {
            let jobs = self.rules().jobs;
            // A new leader has yet to list the pods that the last one told.
            if jobs.notice.is_positive() || jobs.fault_notice.is_positive() {
                _ = self.workloads();
            }
            let pods = self.facts.workloads.iter().flat_map(BTreeMap::values);
            let told = pods.filter(|pod| pod.notice.is_some() && pod.gone_by.is_none());
            self.plan.effects.extend(told.map(|pod| Effect::Notify { pod: pod.id.clone(), at: None }));
        }
    }
}

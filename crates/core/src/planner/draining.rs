//! Getting pods off a cordoned node. Every claim does it here.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Pass};
use crate::drain::{Drain, Occasion, Rules, Verdict, after};
use crate::{Arrival, Blocker, ClaimId, Cordon, Obstacle, PodId, Reason, Urgency, Workload, whole_seconds};

/// The most pods removed on one decision, and so the most that can still go after a cancel.
const WAVE: usize = 8;
const EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);
/// How many controllers' returning pods a record keeps track of.
const KEPT_ARRIVALS: usize = 64;

/// What a drain has yet to see go.
#[derive(Default)]
struct Remaining<'a> {
    awaited: Vec<(&'a Workload, Obstacle)>,
    removals: Vec<Removal<'a>>,
    /// When the waits end that only our own drain keeps to.
    timers: Vec<Timestamp>,
}

impl Remaining<'_> {
    fn await_protected(&self) -> Result<(), Reason> {
        let protected = blockers(self.awaited.iter().filter(|(_, obstacle)| obstacle.is_protection()).cloned());
        if protected.is_empty() { Ok(()) } else { Err(Reason::Draining(protected)) }
    }
}

struct Removal<'a> {
    pod: &'a Workload,
    evict: bool,
    grace: Option<SignedDuration>,
}

fn blockers<'a>(pods: impl IntoIterator<Item = (&'a Workload, Obstacle)>) -> Vec<Blocker> {
    let mut blockers: Vec<_> =
        pods.into_iter().map(|(pod, obstacle)| Blocker { obstacle, pod: pod.id.clone() }).collect();
    blockers.sort();
    blockers
}

impl<'a> Pass<'a> {
    /// The drain of a claim with these rules, under the node's policy.
    pub fn drain_by<'r>(&self, rules: Rules<'r>, urgency: Urgency) -> Drain<'r>
    where
        'a: 'r,
    {
        Drain { pool: self.rules(), own_namespace: &self.settings().namespace, urgency, rules }
    }

    /// Everybody else's pods on the node.
    pub fn workloads(&mut self) -> Result<&'a BTreeMap<PodId, Workload>, Reason> {
        self.plan.watches_workloads = true;
        self.plan.blind |= self.facts.workloads.is_none();
        self.facts.workloads.as_ref().ok_or(Reason::Cordoned)
    }

    fn stored_cordon(&mut self) -> Result<Cordon, Reason> {
        self.plan.watches_workloads = true;
        let stored = &self.node.state;
        stored.record.cordon.filter(|_| stored.unschedulable && !stored.released_by_hand()).ok_or(Reason::Cordoned)
    }

    /// Succeeds once the cordon is stored and the pods that `drain` wants gone are gone.
    pub fn drain(&mut self, claim: &ClaimId, drain: &Drain) -> Result<(), Reason> {
        let cordon = self.stored_cordon()?;
        let began = self.hold(claim).draining_since.unwrap_or(self.now);
        let remaining = self.sort(claim, drain, cordon, began)?;
        self.suspend_drain(claim);
        remaining.await_protected()?;
        self.await_control_plane()?;

        let is_delegated = self.record().delegated_drain.as_ref().is_some_and(|it| it.done);
        match drain.custom(self.node).filter(|_| !is_delegated) {
            Some(custom) => {
                let pods = self.prepare_hand_over(claim, remaining, cordon, began)?;
                self.delegate_drain(custom, drain.fault(), pods)?;
                // What has come since is ours to deal with.
                self.drain(claim, drain)
            }
            None if remaining.awaited.is_empty() && remaining.removals.is_empty() => {
                // An empty node is not rebooted past the budget either.
                if !self.record().drained {
                    self.check_overdraft()?;
                }
                self.record_mut().drained |= drain.is_of_whole_node();
                Ok(())
            }
            None => Err(self.remove(claim, drain, remaining, cordon, began)),
        }
    }

    /// Succeeds once the cordon is stored and no pod is protected from `drain`. It touches none.
    pub fn await_jobs(&mut self, claim: &ClaimId, drain: &Drain) -> Result<(), Reason> {
        let cordon = self.stored_cordon()?;
        let remaining = self.sort(claim, drain, cordon, self.now)?;
        remaining.await_protected()
    }

    fn sort(
        &mut self,
        claim: &ClaimId,
        drain: &Drain,
        cordon: Cordon,
        began: Timestamp,
    ) -> Result<Remaining<'a>, Reason> {
        let (workloads, node) = (self.workloads()?, self.node);
        let job_deadline = self.job_deadline(claim, drain, cordon);
        let occasion = Occasion { node, arrivals: &node.state.record.arrivals, began, job_deadline, now: self.now };
        let (is_custom, delegated) = (drain.custom(node).is_some(), self.record().delegated_drain.clone());
        // Another controller's word holds for the pods that it could know of.
        let is_vouched_for = |pod: &Workload| {
            delegated.as_ref().is_some_and(|it| it.done && (pod.created <= it.since || pod.is_slurm_worker))
        };

        let mut remaining = Remaining::default();
        for pod in workloads.values() {
            let verdict = match drain.verdict(pod, &occasion) {
                // It never ends, and a custom drain is there to wait for the jobs inside it.
                Verdict::Wait { obstacle: Obstacle::Job { .. }, .. } if is_custom && pod.is_slurm_worker => {
                    Verdict::Wait { obstacle: Obstacle::Running, until: None }
                }
                verdict => verdict,
            };
            match verdict {
                Verdict::Wait { obstacle, until } if obstacle.is_protection() => {
                    until.map(|until| self.reached(until));
                    remaining.awaited.push((pod, obstacle));
                }
                _ if is_vouched_for(pod) => {}
                Verdict::Stays => {}
                Verdict::KeepsReturning => {
                    let arrival = self.record_mut().arrivals.get_mut(&pod.lineage());
                    arrival.into_iter().for_each(|it| _ = it.left.get_or_insert_with(|| pod.id.to_string()));
                }
                Verdict::Wait { obstacle, until } => {
                    remaining.timers.extend(until);
                    remaining.awaited.push((pod, obstacle));
                }
                Verdict::Remove { evict, grace } => remaining.removals.push(Removal { pod, evict, grace }),
            }
        }
        Ok(remaining)
    }

    /// The wait runs from the cordon. Evictions that would begin outside the policy's windows are put off to the next.
    fn job_deadline(&mut self, claim: &ClaimId, drain: &Drain, cordon: Cordon) -> Option<Timestamp> {
        let hold = self.hold(claim);
        let (deadline, has_begun) = (after(hold.since.max(cordon.since), drain.job_deadline()?), !hold.waiting);
        if self.now < deadline || has_begun {
            return Some(deadline);
        }
        match self.await_window(Urgency::Planned) {
            Err(Reason::OutsideWindow { until, .. }) => until,
            _ => Some(deadline),
        }
    }

    /// Succeeds, with the pods that another controller is to remove, once they have had their notice.
    fn prepare_hand_over(
        &mut self,
        claim: &ClaimId,
        Remaining { awaited, removals, .. }: Remaining,
        cordon: Cordon,
        began: Timestamp,
    ) -> Result<Vec<PodId>, Reason> {
        let refused = blockers(awaited.iter().filter(|(_, obstacle)| obstacle.needs_person()).cloned());
        if !refused.is_empty() {
            return Err(Reason::Draining(refused));
        }
        if let Some(at) = self.notice_ends(claim, began).filter(|_| !removals.is_empty()) {
            self.check_overdraft()?;
            self.hold(claim).draining_since = Some(began);
            if !self.reached(at) {
                removals.iter().for_each(|it| self.give_notice(it.pod, at, cordon));
                return Err(Reason::Draining(blockers(
                    removals.iter().map(|it| (it.pod, Obstacle::Checkpointing(at))),
                )));
            }
        }
        let pods = awaited.iter().map(|(pod, _)| *pod).chain(removals.iter().map(|it| it.pod));
        Ok(pods.map(|pod| pod.id.clone()).collect())
    }

    /// Gives notice and removes a wave of pods, and says what is left.
    fn remove(
        &mut self,
        claim: &ClaimId,
        drain: &Drain,
        Remaining { mut awaited, removals, timers }: Remaining,
        cordon: Cordon,
        began: Timestamp,
    ) -> Reason {
        timers.into_iter().for_each(|time| _ = self.reached(time));
        let notice_ends = self.notice_ends(claim, began);
        let timed = awaited.iter().filter_map(|(pod, obstacle)| Some((*pod, obstacle.deadline()?)));
        let mut notices: Vec<_> =
            timed.filter_map(|(pod, at)| Some((pod, notice_ends?.max(whole_seconds(at))))).collect();
        let mut wave = Vec::new();
        for removal @ Removal { pod, .. } in removals {
            if let Some(at) = notice_ends.filter(|at| pod.gone_by.is_none() && !self.reached(*at)) {
                notices.push((pod, at));
                awaited.push((pod, Obstacle::Checkpointing(at)));
                continue;
            }
            let refusal = self.facts.refusals.get(&pod.id);
            if refusal.is_none_or(|refusal| self.reached(after(refusal.at, EVICTION_RETRY))) {
                wave.push((refusal.map(|refusal| refusal.at), removal));
            }
            awaited.push((pod, refusal.map_or(Obstacle::Terminating, |it| Obstacle::Refused(it.message.clone()))));
        }

        if let Err(overdrawn) = self.check_overdraft()
            && !(wave.is_empty() && notices.is_empty())
        {
            return overdrawn;
        }
        self.hold(claim).draining_since = Some(began);
        notices.into_iter().for_each(|(pod, at)| self.give_notice(pod, at, cordon));
        if drain.timeout().is_some_and(|timeout| self.reached(after(notice_ends.unwrap_or(began), timeout))) {
            return Reason::DrainTimedOut(blockers(awaited));
        }

        self.note_arrivals(wave.iter().map(|(_, removal)| removal.pod), cordon);
        // One wave a pass, whichever claim asks. Pods that have not been refused go first.
        if !self.plan.effects.iter().any(|effect| matches!(effect, Effect::RemoveWorkload { .. })) {
            wave.sort_by_key(|(refused, _)| *refused);
            let wave = wave.into_iter().take(WAVE).map(|(_, removal)| removal);
            let effect = |Removal { pod, evict, grace }| Effect::RemoveWorkload { pod: pod.id.clone(), evict, grace };
            self.plan.effects.extend(wave.map(effect));
        }
        Reason::Draining(blockers(awaited))
    }

    /// Remembers the first pods of each lineage that came in spite of the cordon, so as to know their replacements.
    fn note_arrivals<'p>(&mut self, removed: impl Iterator<Item = &'p Workload>, cordon: Cordon) {
        let mut late: Vec<_> = removed.filter(|pod| pod.created > cordon.since).collect();
        late.sort_by_key(|pod| std::cmp::Reverse(pod.created));
        let arrivals = &mut self.record_mut().arrivals;
        for pod in late {
            if arrivals.len() < KEPT_ARRIVALS {
                arrivals.entry(pod.lineage()).or_insert(Arrival { created: pod.created, left: None });
            }
        }
    }

    /// Time in which a drain may not go on counts towards neither its notice nor its timeout.
    pub fn suspend_drain(&mut self, claim: &ClaimId) {
        self.record_mut().holds.entry(claim.clone()).and_modify(|hold| hold.draining_since = None);
    }
}

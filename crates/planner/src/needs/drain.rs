//! Getting pods off a cordoned node. Every claim does it here.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::Builder;
use crate::drain::{Drain, DrainContext, Rules, Verdict};
use crate::{
    Arrival, Blocker, ClaimId, Cordon, DrainOverride, Effect, Fault, Obstacle, Person, PodId, Priority, Queued, Reason,
    Urgency, Working, Workload, after, whole_seconds,
};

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
    /// Succeeds if no pod is awaited for such a cause.
    fn await_none(&self, is_such: fn(&Obstacle) -> bool) -> Result<(), Reason> {
        let such = blockers(self.awaited.iter().filter(|(_, obstacle)| is_such(obstacle)).cloned());
        if such.is_empty() { Ok(()) } else { Err(Working::Draining(such).into()) }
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

impl<'a> Builder<'a> {
    /// A drain with these rules, under the node's policy.
    pub fn drain_by<'r>(&self, rules: Rules<'r>, urgency: Urgency) -> Drain<'r>
    where
        'a: 'r,
    {
        Drain { pool: self.view.rules(), own_namespace: &self.view.settings().namespace, urgency, rules }
    }

    /// The policy's drain, unless the monitors of `faults` say otherwise. With `gpus`, the work concerns only those.
    pub fn drain_for<'r>(&self, faults: &'r [Fault], gpus: Option<&'r BTreeSet<String>>) -> Drain<'r>
    where
        'a: 'r,
    {
        let (spec, fault) = (DrainOverride::of(faults), faults.first().map(|fault| fault.id.as_str()));
        // Announced maintenance is planned work, though it comes as a fault.
        let urgency = if faults.iter().all(|fault| fault.is_planned) { Urgency::Requested } else { Urgency::Repair };
        let whole = self.drain_by(Rules::Policy { spec, only_gpus: None, fault }, urgency);
        // A custom drain may serve a later reboot too, so it is always of the whole node.
        let only_gpus = gpus.filter(|_| whole.pool.drain.partial && whole.custom(self.view.node).is_none());
        Drain { rules: Rules::Policy { spec, only_gpus, fault }, ..whole }
    }

    /// Where the claim queues for the node, by what the pod index says that its drain would find.
    pub fn priority(&mut self, drain: &Drain) -> Priority {
        let waits = drain.would_wait(&self.view.facts.occupancy);
        // Without the index the node would pass for idle, be taken, and be given back again.
        self.needs.demand.wants_pod_index |= waits;
        self.needs.demand.expects_wait = waits.then_some(drain.urgency).or(self.needs.demand.expects_wait);
        Priority { urgency: drain.urgency, waits }
    }

    fn stored_cordon(&mut self) -> Result<Cordon, Reason> {
        self.needs.watches_workloads = true;
        let stored = &self.view.node.state;
        let cordon = stored.record.cordon.filter(|_| stored.unschedulable && !self.view.is_released());
        cordon.ok_or(Working::Cordoned.into())
    }

    /// Succeeds once the cordon is stored and the pods that `drain` wants gone are gone.
    pub fn drain(&mut self, drain: &Drain) -> Result<(), Reason> {
        let (view, cordon) = (self.view, self.stored_cordon()?);
        let began = self.hold().draining_since.unwrap_or(view.now);
        let remaining = self.sort(drain, cordon, began)?;
        self.suspend_drain();
        remaining.await_none(Obstacle::is_protection)?;
        view.await_control_plane()?;
        let is_delegated = self.needs.drain.delegated.as_ref().is_some_and(|it| it.done);
        match drain.custom(view.node).filter(|_| !is_delegated) {
            Some(custom) => {
                let pods = self.prepare_hand_over(remaining, cordon, began)?;
                self.delegate_drain(custom, drain.fault(), pods)?;
                // What has come since is ours to deal with.
                self.drain(drain)
            }
            None if remaining.awaited.is_empty() && remaining.removals.is_empty() => {
                // An empty node is not rebooted past the budget either.
                if !self.needs.drain.drained {
                    view.check_overdraft()?;
                }
                self.needs.drain.drained |= drain.is_of_whole_node();
                Ok(())
            }
            None => Err(self.remove(drain, remaining, cordon, began)),
        }
    }

    /// Drains for a request, which gives way to other work for as long as it only waits.
    pub fn drain_patiently(&mut self, drain: &Drain) -> Result<(), Reason> {
        let result = self.drain(drain);
        if result != Err(Working::Cordoned.into()) {
            self.hold().waiting = result.as_ref().is_err_and(|reason| self.only_waits(reason));
        }
        result
    }

    /// Whether `reason` says that the node's pods are only being waited for, and nothing has been done for the claim.
    pub fn only_waits(&self, reason: &Reason) -> bool {
        let is_left_to_run = |it: &Blocker| it.obstacle.is_protection() || it.obstacle == Obstacle::Running;
        matches!(reason, Reason::Working(Working::Draining(blockers)) if blockers.iter().all(is_left_to_run))
            && !self.needs.drain.drained
            && self.view.record().reset.is_none()
            && self.needs.runs.is_empty()
    }

    /// Succeeds once the cordon is stored and no pod is protected from `drain`. It touches none.
    pub fn await_jobs(&mut self, drain: &Drain) -> Result<(), Reason> {
        let cordon = self.stored_cordon()?;
        self.sort(drain, cordon, self.view.now)?.await_none(Obstacle::is_protection)
    }

    /// Time in which a drain may not go on counts towards neither its notice nor its timeout.
    pub fn suspend_drain(&mut self) {
        self.needs.hold.iter_mut().for_each(|hold| hold.draining_since = None);
    }

    fn sort(&mut self, drain: &Drain, cordon: Cordon, began: Timestamp) -> Result<Remaining<'a>, Reason> {
        let (workloads, view, node) = (self.workloads()?, self.view, self.view.node);
        let cordoned = self.hold().since.max(cordon.since);
        let job_deadline = self.job_deadline(drain, cordoned);
        let (has_stopped, arrivals) = (view.has_stopped(), &node.state.record.arrivals);
        let context = DrainContext { node, has_stopped, arrivals, cordoned, began, job_deadline, now: view.now };
        let (is_custom, progress) = (drain.custom(node).is_some(), &mut self.needs.drain);
        // Another controller's word holds for the pods that it could know of.
        let is_vouched_for = |pod: &Workload| {
            progress.delegated.as_ref().is_some_and(|it| it.done && (pod.created <= it.since || pod.slurm.is_some()))
        };
        let mut remaining = Remaining::default();
        for pod in workloads.values() {
            let verdict = match drain.verdict(pod, &context) {
                // It never ends, and a custom drain is there to wait for the jobs inside it.
                Verdict::Wait { obstacle: Obstacle::Job { .. } | Obstacle::UndrainedBySlurm, .. }
                    if is_custom && pod.slurm.is_some() =>
                {
                    Verdict::Wait { obstacle: Obstacle::Running, until: None }
                }
                verdict => verdict,
            };
            match verdict {
                Verdict::Wait { obstacle, until } if obstacle.is_protection() => {
                    until.map(|until| view.reached(until));
                    remaining.awaited.push((pod, obstacle));
                }
                _ if is_vouched_for(pod) => {}
                Verdict::Stays => {}
                Verdict::KeepsReturning => {
                    let arrival = progress.arrivals.get_mut(&pod.lineage());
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
    fn job_deadline(&mut self, drain: &Drain, cordoned: Timestamp) -> Option<Timestamp> {
        let (deadline, has_begun) = (after(cordoned, drain.job_deadline()?), !self.hold().waiting);
        if self.view.now < deadline || has_begun {
            return Some(deadline);
        }
        match self.view.await_window(Urgency::Planned) {
            Err(Reason::Queued(Queued::OutsideWindow { until, .. })) => until,
            _ => Some(deadline),
        }
    }

    /// Succeeds, with the pods that another controller is to remove, once they have had their notice.
    fn prepare_hand_over(
        &mut self,
        remaining: Remaining,
        cordon: Cordon,
        began: Timestamp,
    ) -> Result<Vec<PodId>, Reason> {
        remaining.await_none(Obstacle::needs_person)?;
        let removed = || remaining.removals.iter().map(|it| it.pod);
        if let Some(at) = self.notice_ends(began).filter(|_| !remaining.removals.is_empty()) {
            self.view.check_overdraft()?;
            self.hold().draining_since = Some(began);
            if !self.view.reached(at) {
                removed().for_each(|pod| self.give_notice(pod, at, cordon));
                return Err(Working::Draining(blockers(removed().map(|pod| (pod, Obstacle::Checkpointing(at))))).into());
            }
        }
        Ok(remaining.awaited.iter().map(|(pod, _)| *pod).chain(removed()).map(|pod| pod.id.clone()).collect())
    }

    /// Gives notice and removes a wave of pods, and says what is left.
    fn remove(&mut self, drain: &Drain, remaining: Remaining, cordon: Cordon, began: Timestamp) -> Reason {
        let (view, Remaining { mut awaited, removals, timers }) = (self.view, remaining);
        timers.into_iter().for_each(|time| _ = view.reached(time));
        let notice_ends = self.notice_ends(began);
        let timed = awaited.iter().filter_map(|(pod, obstacle)| Some((*pod, obstacle.deadline()?)));
        let mut notices: Vec<_> =
            timed.filter_map(|(pod, at)| Some((pod, notice_ends?.max(whole_seconds(at))))).collect();
        let mut wave = Vec::new();
        for removal @ Removal { pod, .. } in removals {
            if let Some(at) = notice_ends.filter(|at| pod.gone_by.is_none() && !view.reached(*at)) {
                notices.push((pod, at));
                awaited.push((pod, Obstacle::Checkpointing(at)));
                continue;
            }
            let refusal = view.facts.refusals.get(&pod.id);
            if refusal.is_none_or(|refusal| view.reached(after(refusal.at, EVICTION_RETRY))) {
                wave.push((refusal.map(|refusal| refusal.at), removal));
            }
            awaited.push((pod, refusal.map_or(Obstacle::Terminating, |it| Obstacle::Refused(it.message.clone()))));
        }
        if let Err(overdrawn) = view.check_overdraft()
            && !(wave.is_empty() && notices.is_empty())
        {
            return overdrawn;
        }
        self.hold().draining_since = Some(began);
        notices.into_iter().for_each(|(pod, at)| self.give_notice(pod, at, cordon));
        if drain.timeout().is_some_and(|timeout| view.reached(after(notice_ends.unwrap_or(began), timeout))) {
            return Person::DrainTimedOut(blockers(awaited)).into();
        }
        self.note_arrivals(wave.iter().map(|(_, removal)| removal.pod), cordon);
        // One wave a plan, whichever claim asks. Pods that have not been refused go first.
        if !self.has_effect(|effect| matches!(effect, Effect::RemoveWorkload { .. })) {
            wave.sort_by_key(|(refused, _)| *refused);
            let effect =
                |(_, Removal { pod, evict, grace })| Effect::RemoveWorkload { pod: pod.id.clone(), evict, grace };
            self.needs.effects.extend(wave.into_iter().take(WAVE).map(effect));
        }
        Working::Draining(blockers(awaited)).into()
    }

    /// Remembers the first pods of each lineage that came in spite of the cordon, so as to know their replacements.
    fn note_arrivals<'p>(&mut self, removed: impl Iterator<Item = &'p Workload>, cordon: Cordon) {
        let mut late: Vec<_> = removed.filter(|pod| pod.created > cordon.since).collect();
        late.sort_by_key(|pod| std::cmp::Reverse(pod.created));
        let arrivals = &mut self.needs.drain.arrivals;
        for pod in late {
            if arrivals.len() < KEPT_ARRIVALS {
                arrivals.entry(pod.lineage()).or_insert(Arrival { created: pod.created, left: None });
            }
        }
    }

    /// When pods that were given notice at `began` may be removed, if the policy gives any.
    fn notice_ends(&self, began: Timestamp) -> Option<Timestamp> {
        let (jobs, is_faulty) = (self.view.rules().jobs, self.view.record().incident.is_some());
        let is_repair = is_faulty && matches!(self.claim, ClaimId::Incident(_) | ClaimId::Request(_));
        let notice = Some(if is_repair { jobs.fault_notice } else { jobs.notice }).filter(|it| it.is_positive())?;
        Some(whole_seconds(after(after(began, notice), SignedDuration::from_secs(1))))
    }

    /// A time that a pod has been told stands unless ours is sooner, or two claims would overwrite each other's.
    fn give_notice(&mut self, pod: &Workload, at: Timestamp, cordon: Cordon) {
        let is_told = self.has_effect(|effect| matches!(effect, Effect::Notify { pod: id, .. } if *id == pod.id));
        if pod.notice.is_none_or(|told| told > at || told < cordon.since) && !is_told {
            self.needs.effects.push(Effect::Notify { pod: pod.id.clone(), at: Some(at) });
        }
    }
}

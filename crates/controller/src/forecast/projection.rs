//! Kubelets, workloads and other controllers, as a forecast takes them to behave.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::{
    ClaimId, External, Facts, Obstacle, Person, PodId, PodPhase, Queued, Reason, RepairOrder, RequestId, RequestKind,
    RequestProgress, Status, Task, WorkPod, Working, after,
};
use jiff::{SignedDuration, Timestamp};

use super::{Forecast, ForecastStep, Stall};
use crate::memory::{Cluster, Output, delegate};
use crate::{ApiRequest, Decision, Ending, Fleet};

/// Far more than the longest package list takes.
const DECISIONS_PER_NODE: usize = 2000;

pub(super) struct Projection {
    cluster: Cluster,
    now: Timestamp,
    round: usize,
    decisions_left: usize,
    /// The nodes that may have pods to lose, and those that may have steps to end.
    draining: BTreeSet<String>,
    working: BTreeSet<String>,
    /// What time last passed for, and in which round a step first followed.
    delay: Option<(Reason, Option<usize>)>,
    steps: BTreeMap<(String, ClaimId), ForecastStep>,
}

fn cure(facts: &mut Facts) {
    facts.health.iter_mut().for_each(|health| health.faults.clear());
}

fn reboot(facts: &mut Facts) {
    if let Some(node) = &mut facts.node {
        node.boot_id.push('+');
        node.ready = true;
    }
    cure(facts);
}

impl Projection {
    pub fn new(mut fleet: Fleet, now: Timestamp) -> Self {
        fleet.set_has_pod_index(true);
        // Idle-time tests never end, and hold nothing up.
        fleet.set_jobs_waiting(true);
        let decisions_left = (fleet.names().count() + 1) * DECISIONS_PER_NODE;
        let mut cluster = Cluster::of(fleet);
        cluster.controller.index.recorder.is_off = true;
        Self {
            decisions_left,
            cluster,
            now,
            round: 0,
            draining: BTreeSet::new(),
            working: BTreeSet::new(),
            delay: None,
            steps: BTreeMap::new(),
        }
    }

    /// Carries out decisions until there is none. False if they never end.
    pub fn operate(&mut self) -> bool {
        (self.round, self.now) = (self.round + 1, after(self.now, SignedDuration::from_millis(1)));
        let mut requests = Vec::new();
        while let Some(output) = self.cluster.step(self.now) {
            match output {
                Output::Call(call) => requests.push(call.request),
                Output::Ended(decision, ending) => {
                    let Some(left) = self.decisions_left.checked_sub(1) else { return false };
                    self.decisions_left = left;
                    if ending == Ending::Applied {
                        self.note_holds(&decision);
                        requests.iter().for_each(|request| self.oblige(&decision, request.clone()));
                    }
                    requests.clear();
                    self.draining.insert(decision.node.clone());
                    self.working.insert(decision.node.clone());
                }
                _ => {}
            }
        }
        true
    }

    fn edit(&mut self, node: &str, edit: impl FnOnce(&mut Facts)) {
        self.cluster.edit(node, |objects| edit(&mut objects.facts));
    }

    fn step(&mut self, node: &str, claim: ClaimId) -> &mut ForecastStep {
        let round = self.round;
        self.steps.entry((node.to_owned(), claim.clone())).or_insert_with(|| {
            let delay = self.delay.as_mut();
            let delay = delay.and_then(|(reason, first)| (*first.get_or_insert(round) == round).then_some(reason));
            ForecastStep {
                claim,
                node: node.to_owned(),
                round,
                after: delay.cloned(),
                cordons: false,
                awaited: Vec::new(),
                evicted: Vec::new(),
                reboots: 0,
                repairs: Vec::new(),
            }
        })
    }

    fn note_holds(&mut self, Decision { node: name, facts, plan, .. }: &Decision) {
        let Some(node) = &facts.node else { return };
        for (claim, hold) in &plan.state.record.holds {
            let owner = facts.owner(claim);
            let has_begun =
                node.state.record.has_admitted(claim) && !self.steps.contains_key(&(name.clone(), owner.clone()));
            let (round, step) = (self.round, self.step(name, owner));
            if hold.outage && !step.cordons && !node.state.record.keeps_out(claim) {
                step.round = round;
            } else if has_begun {
                step.round = 0;
            }
            step.cordons |= hold.outage;
        }
    }

    fn remove(&mut self, node: &str, pod: &PodId) {
        // The pod index no longer matters on a node whose pods have begun to go.
        self.edit(node, |facts| {
            facts.workloads.get_or_insert_default().remove(pod);
            facts.occupancy = Default::default();
        });
    }

    fn evict(&mut self, Decision { node, facts, plan, .. }: &Decision, pod: PodId) {
        let is_for = |reason: &Reason| {
            matches!(reason, Reason::External(External::CustomDrain(_)))
                || reason.blockers().iter().any(|blocker| blocker.pod == pod)
        };
        self.remove(node, &pod);
        if let Some((claim, _)) = plan.reasons.iter().find(|(_, reason)| is_for(reason)) {
            self.step(node, facts.owner(claim)).evicted.push(pod);
        }
    }

    /// Others do at once what a request has asked of them.
    fn oblige(&mut self, decision: &Decision, request: ApiRequest) {
        let node = &decision.node;
        match request {
            ApiRequest::DeletePod { name, .. } => self.edit(node, |facts| _ = facts.work_pods.remove(&name)),
            ApiRequest::RemoveWorkload { pod, .. } => self.evict(decision, pod),
            ApiRequest::CreateDrain { id, pods, .. } => {
                pods.into_iter().for_each(|pod| self.evict(decision, pod));
                let policy = decision.facts.node.as_ref().and_then(|it| decision.facts.config.policy_for(&it.labels));
                let status = policy.and_then(|policy| policy.drain.custom.as_ref()).map_or("", |custom| &custom.status);
                self.edit(node, |facts| _ = facts.delegates.insert(id.clone(), delegate(&id, status)));
            }
            ApiRequest::CreateRepair { order, kind } => self.repair(node, *order, kind),
            ApiRequest::SendSignal { run, .. } => {
                if let Some(ClaimId::Request(id)) = decision.plan.state.record.runs.get(&run).map(|run| &run.claim) {
                    self.fulfil(node, decision.facts.owner(&id.claim()), id);
                }
            }
            _ => {}
        }
    }

    fn repair(&mut self, node: &str, RepairOrder { attempt, incident, .. }: RepairOrder, kind: Option<RequestKind>) {
        let claim = ClaimId::Incident(incident);
        self.step(node, claim.clone()).repairs.push(attempt.kind.clone());
        match kind {
            Some(kind) => self.fulfil(node, claim, &RequestId { kind, name: attempt.name }),
            None => self.edit(node, |facts| {
                facts.delegates.insert(attempt.id.clone(), delegate(&attempt.id, "True"));
                cure(facts);
            }),
        }
    }

    fn fulfil(&mut self, node: &str, owner: ClaimId, id: &RequestId) {
        self.step(node, owner).reboots += usize::from(id.kind == RequestKind::Reboot);
        let now = self.now;
        self.edit(node, |facts| {
            if let Some(request) = facts.requests.get_mut(id) {
                (request.progress, request.finished) = (Some(RequestProgress::Succeeded), Some(now));
            }
            match id.kind {
                RequestKind::Reboot => reboot(facts),
                RequestKind::Terminate => facts.node = None,
                RequestKind::Reset | RequestKind::External => cure(facts),
            }
        });
    }

    /// The pods that drains wait for go. False if there are none.
    pub fn end_drains(&mut self) -> bool {
        let mut has_moved = false;
        for node in std::mem::take(&mut self.draining) {
            let Some(facts) = self.cluster.fleet().facts(&node) else { continue };
            let blockers = self.cluster.fleet().reasons(&node).flat_map(|(claim, reason)| match reason {
                Reason::Working(Working::Draining(blockers)) => {
                    blockers.iter().map(|it| (facts.owner(claim), it.clone())).collect()
                }
                _ => Vec::new(),
            });
            for (claim, blocker) in blockers.collect::<Vec<_>>() {
                has_moved = true;
                self.remove(&node, &blocker.pod);
                let step = self.step(&node, claim);
                match blocker.obstacle {
                    Obstacle::Terminating => {}
                    Obstacle::Checkpointing(_) | Obstacle::RunningUntil(_) if step.evicted.contains(&blocker.pod) => {}
                    Obstacle::Job { until: Some(_), .. } => {
                        step.evicted.push(blocker.pod.clone());
                        step.awaited.push(blocker);
                    }
                    Obstacle::Checkpointing(_) | Obstacle::RunningUntil(_) => step.evicted.push(blocker.pod),
                    _ if step.awaited.contains(&blocker) => {}
                    _ => step.awaited.push(blocker),
                }
            }
        }
        has_moved
    }

    /// Every pod that can run succeeds, and every reboot happens. False if there is neither.
    pub fn end_steps(&mut self) -> bool {
        let (mut has_moved, now) = (false, self.now);
        for name in std::mem::take(&mut self.working) {
            let Some(facts @ Facts { node: Some(node), .. }) = self.cluster.fleet().facts(&name) else { continue };
            let can_run = |pod: &WorkPod| pod.is_live() && pod.trouble.is_none();
            let pods: Vec<_> =
                facts.work_pods.iter().filter(|(_, pod)| can_run(pod)).map(|(pod, _)| pod.clone()).collect();
            let runs = node.state.record.runs.iter().filter(|(_, run)| run.failure.is_none());
            let mut runs =
                runs.filter(|(pod, run)| pods.contains(pod) || run.reboot.as_ref().is_some_and(|it| it.issued));
            let cures = runs.clone().any(|(_, run)| matches!(run.task, Task::ResetGpus(_)));
            let rebooter = runs.find(|(_, run)| run.reboot.as_ref().is_some_and(|it| it.from == node.boot_id));
            let rebooter = rebooter.map(|(_, run)| facts.owner(&run.claim));
            if pods.is_empty() && rebooter.is_none() {
                continue;
            }
            has_moved = true;
            self.edit(&name, |facts| {
                for (_, pod) in facts.work_pods.iter_mut().filter(|(pod, _)| pods.contains(pod)) {
                    (pod.phase, pod.changed) = (PodPhase::Succeeded, now);
                }
                match rebooter {
                    Some(_) => reboot(facts),
                    None if cures => cure(facts),
                    None => {}
                }
            });
            if let Some(claim) = rebooter {
                self.step(&name, claim).reboots += 1;
            }
        }
        has_moved
    }

    /// Moves the clock to the end of the next wait that time alone ends. False if there is none before `horizon`.
    pub fn wait(&mut self, horizon: Timestamp) -> bool {
        let is_timed = |reason: &&Reason| {
            matches!(
                reason,
                Reason::Queued(Queued::OutsideWindow { .. })
                    | Reason::Person(Person::Held { until: Some(_), .. })
                    | Reason::Working(Working::Soaking(_) | Working::Settling(_) | Working::Retrying { .. })
            )
        };
        let mut timers = self.cluster.fleet().timers().take_while(|(time, _)| *time <= horizon);
        let next = timers
            .find_map(|(time, node)| Some((*time, self.cluster.fleet().reasons(node).map(|it| it.1).find(is_timed)?)));
        let Some((time, reason)) = next else { return false };
        (self.now, self.delay) = (time.max(self.now), Some((reason.clone(), None)));
        true
    }

    pub fn finish(self) -> Forecast {
        let (fleet, mut stalls) = (self.cluster.fleet(), Vec::new());
        for node in fleet.names() {
            for (claim, reason) in fleet.reasons(node).filter(|(_, reason)| reason.status() != Status::Complete) {
                stalls.push(Stall { claim: claim.clone(), node: node.to_owned(), reason: reason.clone() });
            }
        }
        let mut steps: Vec<_> = self.steps.into_values().collect();
        steps.sort_by(|a, b| (a.round, &a.claim).cmp(&(b.round, &b.claim)));
        Forecast { steps, stalls, is_cut_short: self.decisions_left == 0 }
    }
}

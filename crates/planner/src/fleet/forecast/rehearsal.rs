//! The operator's shell and the cluster, as a forecast takes them to behave.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Forecast, Outing, Standstill};
use crate::{
    ClaimId, Decision, Delegate, Effect, Facts, Fleet, Obstacle, Order, PodId, PodPhase, Reason, Request, RequestId,
    RequestKind, RequestProgress, Status, Task, Urgency, WorkPod,
};
use crate::{External, Person, Queued, Working, after};

/// Far more than the longest package list takes.
const DECISIONS_PER_NODE: usize = 2000;

pub(super) struct Rehearsal {
    fleet: Fleet,
    now: Timestamp,
    round: usize,
    decisions_left: usize,
    /// The nodes that may have pods to lose, and those that may have steps to end.
    draining: BTreeSet<String>,
    working: BTreeSet<String>,
    /// What time last passed for, and in which round an outing first followed.
    delay: Option<(Reason, Option<usize>)>,
    outings: BTreeMap<(String, ClaimId), Outing>,
}

/// A repair's request is part of its incident.
fn owner(facts: &Facts, claim: &ClaimId) -> ClaimId {
    let is_repair =
        matches!(claim, ClaimId::Request(id) if facts.requests.get(id).is_some_and(|it| it.attempt.is_some()));
    let episode = facts.node.as_ref().and_then(|node| node.state.record.episode.as_ref());
    episode.filter(|_| is_repair).map_or_else(|| claim.clone(), |episode| episode.claim())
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

fn finished(id: &str, status: &str) -> Delegate {
    let (name, uid, status) = (id.to_owned(), id.to_owned(), status.to_owned());
    Delegate::Present { name, uid, leaving: false, status, message: String::new() }
}

impl Rehearsal {
    pub fn new(fleet: Fleet, now: Timestamp) -> Self {
        Self {
            decisions_left: (fleet.nodes.len() + 1) * DECISIONS_PER_NODE,
            fleet,
            now,
            round: 0,
            draining: BTreeSet::new(),
            working: BTreeSet::new(),
            delay: None,
            outings: BTreeMap::new(),
        }
    }

    /// Carries out decisions until there is none. False if they never end.
    pub fn operate(&mut self) -> bool {
        (self.round, self.now) = (self.round + 1, after(self.now, SignedDuration::from_millis(1)));
        while let Some(decision) = self.fleet.next_decision(self.now, Urgency::Planned) {
            let Some(left) = self.decisions_left.checked_sub(1) else { return false };
            self.decisions_left = left;
            self.store(&decision);
            decision.plan.effects.iter().for_each(|effect| self.act(&decision, effect.clone()));
            self.draining.insert(decision.node.clone());
            self.working.insert(decision.node.clone());
            self.fleet.applied(decision);
        }
        true
    }

    fn outing(&mut self, node: &str, claim: ClaimId) -> &mut Outing {
        let round = self.round;
        self.outings.entry((node.to_owned(), claim.clone())).or_insert_with(|| {
            let delay = self
                .delay
                .as_mut()
                .and_then(|(reason, first)| (*first.get_or_insert(round) == round).then_some(reason));
            Outing {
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

    fn store(&mut self, Decision { node: name, facts, plan, .. }: &Decision) {
        let Some(node) = &facts.node else { return };
        for (claim, hold) in &plan.state.record.holds {
            let owner = owner(facts, claim);
            let has_begun =
                node.state.record.has_admitted(claim) && !self.outings.contains_key(&(name.clone(), owner.clone()));
            let (round, outing) = (self.round, self.outing(name, owner));
            if hold.outage && !outing.cordons && !node.state.record.keeps_out(claim) {
                outing.round = round;
            } else if has_begun {
                outing.round = 0;
            }
            outing.cordons |= hold.outage;
        }
        let unwatched = plan.state.record.delegated.keys().any(|id| !facts.delegates.contains_key(id));
        if node.state != plan.state || unwatched {
            self.fleet.observe(name, |facts| {
                plan.state
                    .record
                    .delegated
                    .keys()
                    .for_each(|id| _ = facts.delegates.entry(id.clone()).or_insert(Delegate::Absent));
                if let Some(node) = &mut facts.node {
                    node.inherited_quarantine.take_if(|_| plan.state.record.episode.is_some());
                    node.state = plan.state.clone();
                }
            });
        }
    }

    fn remove(&mut self, node: &str, pod: &PodId) {
        // The survey no longer matters on a node whose pods have begun to go.
        self.fleet.observe(node, |facts| {
            facts.workloads.get_or_insert_default().remove(pod);
            facts.tenancy = Default::default();
        });
    }

    fn evict(&mut self, Decision { node, facts, plan, .. }: &Decision, pod: PodId) {
        let is_for = |reason: &Reason| {
            matches!(reason, Reason::External(External::CustomDrain(_)))
                || reason.blockers().iter().any(|blocker| blocker.pod == pod)
        };
        self.remove(node, &pod);
        if let Some((claim, _)) = plan.reasons.iter().find(|(_, reason)| is_for(reason)) {
            self.outing(node, owner(facts, claim)).evicted.push(pod);
        }
    }

    fn act(&mut self, decision: &Decision, effect: Effect) {
        let (node, now) = (&decision.node, self.now);
        match effect {
            Effect::CreatePod { name, .. } => {
                let pod = WorkPod { changed: now, ..WorkPod::default() };
                self.fleet.observe(node, |facts| _ = facts.work_pods.insert(name, pod));
            }
            Effect::DeletePod { name, .. } => self.fleet.observe(node, |facts| _ = facts.work_pods.remove(&name)),
            Effect::RemoveWorkload { pod, .. } => self.evict(decision, pod),
            Effect::RequestDrain { id, pods, .. } => {
                pods.into_iter().for_each(|pod| self.evict(decision, pod));
                let policy = decision.facts.node.as_ref().and_then(|it| decision.facts.config.policy_for(&it.labels));
                let status = policy.and_then(|policy| policy.drain.custom.as_ref()).map_or("", |custom| &custom.status);
                self.fleet.observe(node, |facts| _ = facts.delegates.insert(id.clone(), finished(&id, status)));
            }
            Effect::DeleteDelegate { id, .. } => {
                self.fleet.observe(node, |facts| _ = facts.delegates.insert(id, Delegate::Absent))
            }
            Effect::RequestRepair(order) => self.repair(decision, *order),
            Effect::SendSignal { run, .. } => {
                if let Some(ClaimId::Request(id)) = decision.plan.state.record.runs.get(&run).map(|run| &run.claim) {
                    self.fulfil(node, owner(&decision.facts, &id.claim()), id);
                }
            }
            Effect::ReportRequest { id, progress } => self.fleet.observe(node, |facts| {
                if let Some(request) = facts.requests.get_mut(&id).filter(|request| !request.is_finished()) {
                    (request.finished, request.progress) = (progress.is_final().then_some(now), Some(progress));
                }
            }),
            Effect::ReportAsk { claim, phase, message } => self.fleet.observe(node, |facts| {
                facts.asks.entry(claim).and_modify(|ask| ask.shown = Some((phase, message)));
            }),
            Effect::ReportIncident { name, incident } => self.fleet.observe(node, |facts| {
                facts.incidents.insert(name, incident);
                facts.incidents.retain(|_, incident| !incident.phase.is_closed());
            }),
            Effect::Notify { .. } | Effect::AskProvider { .. } | Effect::DeleteNode => {}
        }
    }

    fn repair(&mut self, Decision { node, plan, .. }: &Decision, Order { attempt, incident, .. }: Order) {
        let claim = ClaimId::Incident(incident);
        self.outing(node, claim.clone()).repairs.push(attempt.kind.clone());
        match RequestKind::named(&attempt.kind).filter(|_| !plan.state.record.delegated.contains_key(&attempt.id)) {
            Some(kind) => {
                let request = Request { created: self.now, attempt: Some(attempt.id), ..Request::default() };
                let id = RequestId { kind, name: attempt.name };
                self.fleet.observe(node, |facts| _ = facts.requests.insert(id.clone(), request));
                self.fulfil(node, claim, &id);
            }
            None => self.fleet.observe(node, |facts| {
                facts.delegates.insert(attempt.id.clone(), finished(&attempt.id, "True"));
                cure(facts);
            }),
        }
    }

    fn fulfil(&mut self, node: &str, owner: ClaimId, id: &RequestId) {
        self.outing(node, owner).reboots += usize::from(id.kind == RequestKind::Reboot);
        let now = self.now;
        self.fleet.observe(node, |facts| {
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
            let Some(facts) = self.fleet.facts(&node) else { continue };
            let blockers = self.fleet.reasons(&node).flat_map(|(claim, reason)| match reason {
                Reason::Working(Working::Draining(blockers)) => {
                    blockers.iter().map(|it| (owner(facts, claim), it.clone())).collect()
                }
                _ => Vec::new(),
            });
            for (claim, blocker) in blockers.collect::<Vec<_>>() {
                has_moved = true;
                self.remove(&node, &blocker.pod);
                let outing = self.outing(&node, claim);
                match blocker.obstacle {
                    Obstacle::Terminating => {}
                    Obstacle::Checkpointing(_) | Obstacle::RunningUntil(_) if outing.evicted.contains(&blocker.pod) => {
                    }
                    Obstacle::Job { until: Some(_), .. } => {
                        outing.evicted.push(blocker.pod.clone());
                        outing.awaited.push(blocker);
                    }
                    Obstacle::Checkpointing(_) | Obstacle::RunningUntil(_) => outing.evicted.push(blocker.pod),
                    _ if outing.awaited.contains(&blocker) => {}
                    _ => outing.awaited.push(blocker),
                }
            }
        }
        has_moved
    }

    /// Every pod that can run succeeds, and every reboot happens. False if there is neither.
    pub fn end_steps(&mut self) -> bool {
        let (mut has_moved, now) = (false, self.now);
        for name in std::mem::take(&mut self.working) {
            let Some(facts @ Facts { node: Some(node), .. }) = self.fleet.facts(&name) else { continue };
            let can_run = |pod: &WorkPod| pod.is_live() && pod.trouble.is_none();
            let pods: Vec<_> =
                facts.work_pods.iter().filter(|(_, pod)| can_run(pod)).map(|(pod, _)| pod.clone()).collect();
            let runs = node.state.record.runs.iter().filter(|(_, run)| run.failure.is_none());
            let mut runs =
                runs.filter(|(pod, run)| pods.contains(pod) || run.reboot.as_ref().is_some_and(|it| it.issued));
            let cures = runs.clone().any(|(_, run)| matches!(run.task, Task::ResetGpus(_)));
            let rebooter = runs.find(|(_, run)| run.reboot.as_ref().is_some_and(|it| it.from == node.boot_id));
            let rebooter = rebooter.map(|(_, run)| owner(facts, &run.claim));
            if pods.is_empty() && rebooter.is_none() {
                continue;
            }
            has_moved = true;
            self.fleet.observe(&name, |facts| {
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
                self.outing(&name, claim).reboots += 1;
            }
        }
        has_moved
    }

    /// Moves the clock to the end of the next wait that time alone ends. False if there is none before `horizon`.
    pub fn wait(&mut self, horizon: Timestamp) -> bool {
        let is_timed = |reason: &&Reason| {
            matches!(
                reason,
                Reason::Queued(Queued::OutsideWindow { .. }) | Reason::Person(Person::Held { until: Some(_), .. })
            ) || matches!(
                reason,
                Reason::Working(Working::Soaking(_) | Working::Settling(_) | Working::Retrying { .. })
            )
        };
        let mut timers = self.fleet.timers.iter().take_while(|(time, _)| *time <= horizon);
        let next =
            timers.find_map(|(time, node)| Some((*time, self.fleet.reasons(node).map(|it| it.1).find(is_timed)?)));
        let Some((time, reason)) = next else { return false };
        (self.now, self.delay) = (time.max(self.now), Some((reason.clone(), None)));
        true
    }

    pub fn finish(self) -> Forecast {
        let standstills = self.fleet.names().flat_map(|node| {
            let unfinished = self.fleet.reasons(node).filter(|(_, reason)| reason.status() != Status::Complete);
            unfinished.map(|(claim, reason)| Standstill {
                claim: claim.clone(),
                node: node.to_owned(),
                reason: reason.clone(),
            })
        });
        let standstills = standstills.collect();
        let mut outings: Vec<_> = self.outings.into_values().collect();
        outings.sort_by(|a, b| (a.round, &a.claim).cmp(&(b.round, &b.claim)));
        Forecast { outings, standstills, is_cut_short: self.decisions_left == 0 }
    }
}

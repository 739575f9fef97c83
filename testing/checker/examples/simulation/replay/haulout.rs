//! The real controller, with the kubelets, the provider and the commands that stand between it and the site.

use std::collections::BTreeSet;

use haulout_controller::memory::{Cluster, Output};
use haulout_controller::{ApiRequest, Decision, Ending};
use haulout_planner::*;
use jiff::{SignedDuration, Timestamp};

use super::audit::Audit;
use super::host::Care;
use super::reporting::{show_host, show_rma};
use super::site::{Alert, Operator, Site};
use crate::agenda::Agenda;
use crate::assumptions::STEP;
use crate::jobs::Cause;
use crate::objects::{ROLLOUT, healthy_cluster, killed, name, number, rollout, show_gang};

#[derive(Clone, Copy, PartialEq)]
pub struct HauloutSettings {
    pub offenders: Option<OffenderRule>,
    /// One that reboots machines and cannot replace them, as on bare metal.
    pub has_provider: bool,
}

impl Default for HauloutSettings {
    fn default() -> Self {
        Self { offenders: Some(OffenderRule::default()), has_provider: false }
    }
}

impl HauloutSettings {
    /// What `haulout-k8s` makes of a `FleetPolicy` that says `faults.mode: Repair`, and these settings.
    fn policy(self) -> Policy {
        let means = if self.has_provider { Means::Provider { terminates: false } } else { Means::Pod };
        Policy {
            name: "default".to_owned(),
            mode: Mode::Repair,
            max_unavailable: Allowance::Percent(10),
            jobs: JobRules { prefer_idle: true, together: true, ..JobRules::default() },
            breaker: Some(BreakerRule { percent: 50, window: SignedDuration::from_mins(5), min_nodes: 5 }),
            offenders: self.offenders,
            repair: RepairPolicy { means, ..RepairPolicy::default() },
            ..Policy::default()
        }
    }
}

pub struct Haulout {
    cluster: Cluster,
    release: usize,
    /// When each work pod that does not reboot its node ends.
    steps: Agenda<(usize, String)>,
    /// The nodes that were at rest when they were last shown.
    resting: Vec<bool>,
    audit: Audit,
}

impl Haulout {
    pub fn new(nodes: usize, settings: HauloutSettings, now: Timestamp) -> Self {
        let mut cluster = healthy_cluster(nodes, settings.policy());
        // No decision rests on a history.
        cluster.controller.index.recorder.is_off = true;
        Self { cluster, release: 0, steps: Agenda::new(), resting: vec![true; nodes], audit: Audit::new(nodes, now) }
    }

    /// Brings the node's objects up to date with its machine, its job and its people.
    fn show(&mut self, site: &mut Site, node: usize) {
        let is_handed_back = site.handed_back.remove(&node);
        let (host, now, name) = (&site.hosts[node], site.now, name(node));
        // The controller has no use for the jobs of a node that needs nothing, and they would take most of a run's time.
        let is_at_rest = host.is_up() && !host.is_cordoned && !host.is_troubled() && host.release == site.release;
        if std::mem::replace(&mut self.resting[node], is_at_rest) && is_at_rest {
            return;
        }
        let is_resumed = is_handed_back && self.alert(&name).is_some();
        let mut started = Vec::new();
        self.cluster.edit(&name, |objects| {
            let facts = &mut objects.facts;
            let has_booted = facts.node.as_ref().is_some_and(|node| node.boot_id != host.boots.to_string());
            show_host(facts, host);
            show_gang(facts, host.gang.map(|gang| (gang, &site.scheduler.gangs[&gang])));
            show_rma(facts, host, now);
            facts.node.iter_mut().for_each(|node| node.state.resume |= is_resumed);
            if host.is_up() {
                started = run_pods(facts, has_booted, now);
            }
        });
        for (pod, run) in started {
            self.audit.work_begins(site, node, &run);
            if run.reboot.is_some() { site.reboot(node) } else { self.steps.add(now + STEP, (node, pod)) }
        }
    }

    fn end_step(&mut self, node: usize, pod: &str, now: Timestamp) {
        self.cluster.edit(&name(node), |objects| {
            if let Some(pod) = objects.facts.work_pods.get_mut(pod).filter(|pod| pod.is_live()) {
                (pod.phase, pod.changed) = (PodPhase::Succeeded, now);
            }
        });
    }

    fn follow(&mut self, site: &mut Site, request: &ApiRequest, decision: &Decision) {
        let node = number(&decision.node);
        match request {
            ApiRequest::PatchNode { .. } => site.set_cordon(node, decision.plan.state.bars_pods()),
            ApiRequest::CreatePod { .. } | ApiRequest::DeletePod { .. } => {
                self.resting[node] = false;
                site.changed.insert(node);
            }
            ApiRequest::SendSignal { run, .. } => {
                self.audit.work_begins(site, node, &decision.plan.state.record.runs[run]);
                site.reboot(node);
            }
            ApiRequest::RemoveWorkload { .. } => {
                Audit::job_is_ended(site, node);
                site.interrupt(node, Cause::Planned);
            }
            _ => {}
        }
    }

    /// What the alert `HauloutNodeNeedsPerson` would say of the node.
    fn alert(&self, node: &str) -> Option<Alert> {
        let fleet = self.cluster.fleet();
        let (_, reason) = NodeStatus::of(fleet.facts(node)?, fleet.reasons(node))?.awaits_person()?;
        Some(if matches!(reason, Reason::Person(Person::RepeatOffender(_))) { Alert::Offender } else { Alert::Fault })
    }

    /// People know only what Haulout's status tells them.
    fn tell_people(&self, site: &mut Site, node: usize) {
        let name = name(node);
        let is_parked = |(_, reason): (_, &Reason)| matches!(reason, Reason::Person(Person::Parked(_)));
        if site.hosts[node].care == Care::Sending && self.cluster.fleet().reasons(&name).any(is_parked) {
            site.begin_repair(node);
        } else if let Some(alert) = self.alert(&name) {
            site.call_person(node, alert);
        }
    }
}

/// The kubelet's part. Returns the pods that it starts.
fn run_pods(facts: &mut Facts, has_booted: bool, now: Timestamp) -> Vec<(String, Run)> {
    let (mut started, node) = (Vec::new(), facts.node.as_ref());
    facts.work_pods.retain(|_, pod| !pod.leaving);
    for (name, pod) in &mut facts.work_pods {
        if pod.phase == PodPhase::Running && has_booted {
            (pod.phase, pod.changed) = (killed(), now);
        } else if let Some(run) = node.and_then(|node| node.state.record.runs.get(name)).filter(|_| pod.is_pending()) {
            pod.phase = PodPhase::Running;
            started.push((name.clone(), Run::clone(run)));
        }
    }
    started
}

impl Operator for Haulout {
    fn act(&mut self, site: &mut Site) {
        if std::mem::replace(&mut self.release, site.release) != site.release {
            self.cluster.set_rollout(ROLLOUT, Some(rollout(site.release)));
            site.changed.extend(0..site.hosts.len());
        }
        while let Some((node, pod)) = self.steps.pop_due(site.now) {
            if site.hosts[node].is_up() {
                self.end_step(node, &pod, site.now);
            }
        }
        let (claim, mut touched) = (ClaimId::Rollout(ROLLOUT.to_owned()), BTreeSet::new());
        loop {
            while let Some(node) = site.changed.pop_first() {
                self.show(site, node);
                touched.insert(node);
            }
            while let Some(output) = self.cluster.step(site.now) {
                match output {
                    Output::Call(call) => self.follow(site, &call.request, &call.decision),
                    Output::Ended(decision, Ending::Applied) => {
                        let node = number(&decision.node);
                        if decision.plan.reasons.get(&claim) == Some(&Reason::COMPLETE) {
                            site.hosts[node].release = site.release;
                        }
                        touched.insert(node);
                    }
                    _ => {}
                }
            }
            std::mem::take(&mut touched).into_iter().for_each(|node| self.tell_people(site, node));
            let shared = self.cluster.fleet().shared_causes().flat_map(|(_, event)| &event.nodes);
            shared.for_each(|node| site.call_person(number(node), Alert::Fault));
            if site.changed.is_empty() {
                return self.audit.inspect(site, self.cluster.fleet());
            }
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.steps.next_moment().into_iter().chain(self.cluster.controller.deadline()).chain([self.audit.due]).min()
    }
}

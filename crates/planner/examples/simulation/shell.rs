//! What the operator does around the real `Fleet`, with no delay and no failure.

use std::sync::Arc;

use haulout_planner::*;

use crate::assumptions::*;
use crate::jobs::{Cause, Gang};
use crate::world::{Event, ROLLOUT, World, name};

impl World {
    /// Carries out decisions until there is none.
    pub fn operate(&mut self) {
        loop {
            while let Some(decision) = self.fleet.next_decision(self.now, Urgency::Planned) {
                self.execute(decision);
            }
            let wanted = self.fleet.wants_survey();
            if wanted == self.fleet.config().has_survey {
                return;
            }
            self.fleet.set_has_survey(wanted);
            (0..NODES).for_each(|node| self.show_pods(node));
        }
    }

    /// Tells the operator as much about the node's pods as it has asked for.
    pub fn show_pods(&mut self, node: usize) {
        let (host, is_surveyed) = (&self.hosts[node], self.fleet.config().has_survey);
        let gang = host.gang.map(|gang| (gang, &self.scheduler.gangs[&gang]));
        let job = |gang: &Gang| Arc::<str>::from(format!("job-{}", gang.job));
        let pods = gang.iter().map(|(id, gang)| {
            let id = PodId { uid: id.to_string(), ..PodId::default() };
            let gone_by = gang.is_stopping.then(|| self.now + JOB_STOP);
            (id.clone(), Workload { id, gone_by, job: Some(job(gang)), notice: gang.notice, ..Workload::default() })
        });
        let workloads = host.is_watched.then(|| pods.collect());
        let tenancy = gang.filter(|_| is_surveyed).map(|(_, gang)| Tenancy {
            is_busy: true,
            group: (gang.nodes.len() > 1).then(|| job(gang)),
            jobs: [job(gang)].into(),
            ..Tenancy::default()
        });
        self.fleet.observe(&name(node), |it| (it.workloads, it.tenancy) = (workloads, tenancy.unwrap_or_default()));
    }

    fn execute(&mut self, mut decision: Decision) {
        let node: usize = decision.node.parse().expect("nodes are named by number");
        let plan = &mut decision.plan;
        if std::mem::replace(&mut self.hosts[node].is_watched, plan.watches_workloads) != plan.watches_workloads {
            self.show_pods(node);
        }
        if plan.blind {
            return self.fleet.abandoned(&decision);
        }
        if decision.facts.node.as_ref().is_some_and(|stored| stored.state != plan.state) {
            self.store(node, std::mem::take(&mut plan.state));
        }
        plan.effects.drain(..).for_each(|effect| self.act(node, effect));

        let is_updated = plan.reasons.get(&ClaimId::Rollout(ROLLOUT.to_owned())) == Some(&Reason::COMPLETE);
        if is_updated && std::mem::take(&mut self.hosts[node].awaits_update) {
            self.rollout.1 -= 1;
            let (began, left) = self.rollout;
            if [NODES / 2, NODES / 100, 0].contains(&left) {
                self.figures.times.push(self.now.duration_since(began));
            }
        }
        self.count_idle(node);
        self.fleet.applied(decision);
    }

    fn store(&mut self, node: usize, state: NodeState) {
        match (std::mem::replace(&mut self.hosts[node].is_cordoned, state.unschedulable), state.unschedulable) {
            (false, true) => self.out += 1,
            (true, false) => {
                self.out -= 1;
                self.reschedule();
            }
            _ => {}
        }
        self.figures.peak_out = self.figures.peak_out.max(self.out);
        self.edit(node, |node| node.state = state);
    }

    fn act(&mut self, node: usize, effect: Effect) {
        let (node_name, now) = (name(node), self.now);
        match effect {
            Effect::CreatePod { name, run } => {
                assert!(self.hosts[node].is_cordoned && self.hosts[node].gang.is_none(), "work began before the drain");
                let (time, end) = match run.reboot {
                    Some(_) => (REBOOT, Event::Booted(node, name.clone())),
                    None => (STEP, Event::StepDone(node, name.clone())),
                };
                let time = self.timing.about(time);
                self.after(time, end);
                self.edit(node, |node| node.ready = run.reboot.is_none());
                let pod = WorkPod { phase: PodPhase::Running, changed: now, ..WorkPod::default() };
                self.fleet.observe(&node_name, |facts| _ = facts.work_pods.insert(name, pod));
            }
            Effect::DeletePod { name, .. } => self.fleet.observe(&node_name, |facts| _ = facts.work_pods.remove(&name)),
            Effect::RemoveWorkload { .. } => {
                self.interrupt(node, Cause::Planned);
                self.show_pods(node);
            }
            Effect::Notify { at, .. } => {
                if let Some(gang) = self.hosts[node].gang.and_then(|gang| self.scheduler.gangs.get_mut(&gang)) {
                    gang.notice = at;
                }
                self.show_pods(node);
            }
            Effect::RequestRepair(order) => {
                let id = RequestId { kind: RequestKind::Reboot, name: order.attempt.name };
                let request = Request { created: now, attempt: Some(order.attempt.id), ..Request::default() };
                self.fleet.observe(&node_name, |facts| _ = facts.requests.insert(id, request));
            }
            Effect::ReportRequest { id, progress } => self.fleet.observe(&node_name, |facts| {
                let request = facts.requests.entry(id).or_default();
                (request.finished, request.progress) = (progress.is_final().then_some(now), Some(progress));
            }),
            Effect::ReportIncident { name, incident } => self.fleet.observe(&node_name, |facts| {
                facts.incidents.insert(name, incident);
                facts.incidents.retain(|_, incident| !incident.phase.is_closed());
            }),
            other => panic!("nothing in the simulation calls for {other:?}"),
        }
    }
}

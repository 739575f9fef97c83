//! The cluster as a queue of events: hosts, their faults and their jobs.

use haulout_controller::memory::Cluster;
use haulout_planner::*;
use jiff::{SignedDuration, Timestamp};

use crate::agenda::Agenda;
use crate::assumptions::*;
use crate::jobs::{Cause, Cost, Demand, Scheduler};
use crate::objects::{ROLLOUT, healthy_cluster, killed, name, rollout, show_gang};
use crate::random::Random;

pub enum Event {
    Schedule,
    GangDone(usize),
    GangStopped(usize),
    Fault,
    Fixed(usize),
    Rollout,
    StepDone(usize, String),
    Booted(usize, String),
}

#[derive(Clone, Default)]
pub struct Host {
    pub gang: Option<usize>,
    pub is_cordoned: bool,
    pub is_faulty: bool,
    /// It has the soft taint.
    pub is_avoided: bool,
    pub awaits_update: bool,
    /// Since when it has been cordoned for the rollout alone, with no job on it.
    idle_since: Option<Timestamp>,
}

#[derive(Default)]
pub struct Figures {
    /// What the rollout's evictions have cost.
    pub planned: Cost,
    pub idle_gpu_hours: f64,
    pub peak_out: usize,
    /// Until half of the nodes were updated, until 99% were, and until all were.
    pub times: Vec<SignedDuration>,
    /// The share of the nodes that ran jobs when the rollout began.
    pub load: f64,
}

pub struct World {
    pub now: Timestamp,
    pub cluster: Cluster,
    pub hosts: Vec<Host>,
    pub scheduler: Scheduler,
    pub timing: Random,
    pub figures: Figures,
    pub out: usize,
    /// When the rollout began, and how many nodes it has left.
    pub rollout: (Timestamp, usize),
    faults: Random,
    events: Agenda<Event>,
    is_schedule_due: bool,
    heeds_taints: bool,
    busy: usize,
}

impl World {
    pub fn new(seed: u64, policy: Policy, heeds_taints: bool) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let demand = Demand { nodes: NODES * LOAD_PERCENT / 100, largest_job: NODES, mean_job: MEAN_JOB };
        Self {
            now,
            cluster: healthy_cluster(NODES, policy),
            hosts: vec![Host::default(); NODES],
            scheduler: Scheduler::new(Random::new(seed, 0), demand),
            timing: Random::new(seed, 1),
            figures: Figures::default(),
            out: 0,
            rollout: (now, NODES),
            faults: Random::new(seed, 2),
            events: Agenda::new(),
            is_schedule_due: false,
            heeds_taints,
            busy: 0,
        }
    }

    pub fn run(mut self) -> Figures {
        let limit = self.now + WARM_UP + LEAD + LONGEST_ROLLOUT;
        self.reschedule();
        self.after(WARM_UP, Event::Fault);
        self.after(WARM_UP + LEAD, Event::Rollout);
        while self.rollout.1 > 0 {
            let next = self.next_moment().filter(|next| *next < limit).expect("the rollout ends");
            self.now = next;
            while let Some(event) = self.events.pop_due(next) {
                self.happen(event);
            }
            self.operate();
        }
        self.scheduler.close(self.now);
        Figures { planned: self.scheduler.costs[Cause::Planned as usize], ..self.figures }
    }

    /// Starts or stops counting the node's idle time, after a change to it.
    pub fn count_idle(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        let is_idle = host.is_cordoned && host.awaits_update && host.gang.is_none() && !host.is_faulty;
        if let Some(since) = std::mem::replace(&mut host.idle_since, is_idle.then_some(self.now)) {
            self.figures.idle_gpu_hours += gpu_hours(1, self.now.duration_since(since));
        }
    }

    fn next_moment(&self) -> Option<Timestamp> {
        self.events.next_moment().into_iter().chain(self.cluster.controller.deadline()).min()
    }

    pub fn after(&mut self, delay: SignedDuration, event: Event) {
        self.events.add(self.now + delay, event);
    }

    pub fn reschedule(&mut self) {
        if !std::mem::replace(&mut self.is_schedule_due, true) {
            self.after(SCHEDULING, Event::Schedule);
        }
    }

    fn happen(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Schedule => self.schedule(),
            Event::GangDone(gang) if self.scheduler.gangs.get(&gang).is_none_or(|gang| gang.gone_by.is_some()) => {}
            Event::GangDone(gang) | Event::GangStopped(gang) => {
                let nodes = self.scheduler.end(gang);
                self.busy -= nodes.len();
                nodes.into_iter().for_each(|node| self.assign(node, None));
                self.reschedule();
            }
            Event::Fault => self.fail(),
            Event::Fixed(node) => {
                self.hosts[node].is_faulty = false;
                self.count_idle(node);
                self.change(node, |facts| facts.health.get_or_insert_default().faults.clear());
                self.reschedule();
            }
            Event::Rollout => self.roll(),
            Event::StepDone(node, pod) => self.set_phase(node, pod, PodPhase::Succeeded),
            Event::Booted(node, pod) => {
                self.edit(node, |node| (node.ready, node.boot_id) = (true, now.to_string()));
                self.set_phase(node, pod, killed());
                let faults = self.cluster.objects(&name(node)).and_then(|it| it.facts.faults());
                if faults.is_some_and(|faults| faults.values().any(|fault| fault.action == REBOOT_ACTION)) {
                    self.happen(Event::Fixed(node));
                }
            }
        }
    }

    fn schedule(&mut self) {
        self.is_schedule_due = false;
        let is_free = |host: &Host| host.gang.is_none() && !host.is_cordoned && !host.is_faulty;
        let mut free: Vec<_> = (0..NODES).filter(|node| is_free(&self.hosts[*node])).collect();
        free.sort_by_key(|node| self.heeds_taints && self.hosts[*node].is_avoided);
        for (gang, ends) in self.scheduler.place(&free, self.now) {
            self.after(ends.duration_since(self.now), Event::GangDone(gang));
            let nodes = self.scheduler.gangs[&gang].nodes.clone();
            self.busy += nodes.len();
            nodes.into_iter().for_each(|node| self.assign(node, Some(gang)));
        }
    }

    fn assign(&mut self, node: usize, gang: Option<usize>) {
        self.hosts[node].gang = gang;
        self.count_idle(node);
        self.show_gang(node);
    }

    fn show_gang(&mut self, node: usize) {
        let gang = self.hosts[node].gang.map(|gang| (gang, &self.scheduler.gangs[&gang]));
        self.cluster.edit(&name(node), |objects| show_gang(&mut objects.facts, gang));
    }

    pub fn interrupt(&mut self, node: usize, cause: Cause) {
        if let Some(gang) = self.hosts[node].gang.filter(|gang| self.scheduler.interrupt(*gang, cause, self.now)) {
            self.after(JOB_STOP, Event::GangStopped(gang));
            self.scheduler.gangs[&gang].nodes.clone().into_iter().for_each(|node| self.show_gang(node));
        }
    }

    fn fail(&mut self) {
        let gap = self.faults.exponential(days(1).div_f64(FAULTS_PER_NODE_DAY * NODES as f64));
        self.after(gap, Event::Fault);
        let node = (self.faults.fraction() * NODES as f64) as usize;
        let needs_person = self.faults.fraction() < NEEDS_PERSON;
        if std::mem::replace(&mut self.hosts[node].is_faulty, true) {
            return;
        }
        self.count_idle(node);
        self.interrupt(node, Cause::Fault);
        if needs_person {
            self.after(PERSON, Event::Fixed(node));
        }
        let (id, action) =
            (self.now.to_string(), if needs_person { "CONTACT_SUPPORT" } else { REBOOT_ACTION }.to_owned());
        self.change(node, |facts| {
            let boot_id = facts.node.iter().map(|node| node.boot_id.clone()).collect();
            let (key, quarantine) = (id.clone(), Some(Quarantine::cordon()));
            let fault = Fault { id: id.clone(), key, boot_id, action, quarantine, ..Fault::default() };
            facts.health.get_or_insert_default().faults.insert(id, fault);
        });
    }

    fn roll(&mut self) {
        self.cluster.set_rollout(ROLLOUT, Some(rollout(1)));
        self.hosts.iter_mut().for_each(|host| host.awaits_update = true);
        self.rollout = (self.now, NODES);
        self.figures.load = self.busy as f64 / NODES as f64;
    }

    pub fn change(&mut self, node: usize, change: impl FnOnce(&mut Facts)) {
        self.cluster.edit(&name(node), |objects| change(&mut objects.facts));
    }

    pub fn edit(&mut self, node: usize, edit: impl FnOnce(&mut Node)) {
        self.change(node, |facts| facts.node.as_mut().map_or((), edit));
    }

    pub fn set_phase(&mut self, node: usize, pod: String, phase: PodPhase) {
        let ended = WorkPod { phase, changed: self.now, ..WorkPod::default() };
        self.change(node, |facts| _ = facts.work_pods.insert(pod, ended.into()));
    }
}

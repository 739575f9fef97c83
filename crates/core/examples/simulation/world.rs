//! The cluster as a queue of events: hosts, their faults and their jobs.

use std::collections::BTreeMap;

use haulout_core::*;
use jiff::{SignedDuration, Timestamp};

use crate::assumptions::*;
use crate::jobs::{Cause, Cost, Scheduler};
use crate::random::Random;

pub const ROLLOUT: &str = "driver";
const REBOOT_ACTION: &str = "RESTART_BM";

pub enum Event {
    Schedule,
    GangDone(usize),
    GangStopped(usize),
    Fault,
    Mended(usize),
    Rollout(usize),
    StepDone(usize, String),
    Booted(usize, String),
}

#[derive(Clone, Default)]
pub struct Host {
    pub gang: Option<usize>,
    pub is_cordoned: bool,
    pub is_faulty: bool,
    pub is_watched: bool,
    pub awaits_update: bool,
}

#[derive(Default)]
pub struct Figures {
    pub costs: [Cost; 2],
    pub peak_out: usize,
    /// For each rollout, until 99% of the nodes were updated, and until all were.
    pub rollout_times: [Vec<SignedDuration>; 2],
    /// The jobs that were running when each rollout began, added up.
    pub jobs_exposed: usize,
    /// The share of node time that jobs had.
    pub utilisation: f64,
}

pub struct World {
    pub now: Timestamp,
    pub fleet: Fleet,
    pub hosts: Vec<Host>,
    pub scheduler: Scheduler,
    pub timing: Random,
    pub figures: Figures,
    pub out: usize,
    /// When the latest rollout began, and how many nodes it has left.
    pub rollout: (Timestamp, usize),
    faults: Random,
    events: BTreeMap<(Timestamp, usize), Event>,
    serial: usize,
    is_schedule_due: bool,
    busy: usize,
}

pub fn name(node: usize) -> String {
    format!("{node:04}")
}

impl World {
    pub fn new(seed: u64, policy: Policy) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let mut fleet = Fleet::new(Settings::default());
        fleet.set_policy(&policy.name.clone(), Some(policy));
        for name in (0..NODES).map(name) {
            let (uid, machine, boot_id) = (name.clone(), name.clone(), "first".to_owned());
            let health = Health { node_uid: uid.clone(), ..Health::default() };
            let node = Node { name: name.clone(), uid, machine, boot_id, ready: true, ..Node::default() };
            fleet.observe(&name, |facts| (facts.node, facts.health) = (Some(node), Some(health)));
        }
        Self {
            now,
            fleet,
            hosts: vec![Host::default(); NODES],
            scheduler: Scheduler::new(Random::new(seed, 0)),
            timing: Random::new(seed, 1),
            figures: Figures::default(),
            out: 0,
            rollout: (now, 0),
            faults: Random::new(seed, 2),
            events: BTreeMap::new(),
            serial: 0,
            is_schedule_due: false,
            busy: 0,
        }
    }

    pub fn run(mut self) -> Figures {
        let start = self.now + WARM_UP;
        self.reschedule();
        self.after(WARM_UP, Event::Fault);
        for (index, day) in ROLLOUT_DAYS.into_iter().enumerate() {
            self.after(WARM_UP + days(day), Event::Rollout(index + 1));
        }
        while let Some(next) = self.next_moment().filter(|next| *next < start + MEASURED) {
            let measured = next.max(start).duration_since(self.now.max(start));
            self.figures.utilisation += measured.div_duration_f64(MEASURED) * self.busy as f64 / NODES as f64;
            self.now = next;
            while let Some(event) = self.events.first_entry().filter(|event| event.key().0 <= next) {
                let event = event.remove();
                self.happen(event);
            }
            self.operate();
        }
        assert_eq!(self.figures.rollout_times[1].len(), ROLLOUT_DAYS.len(), "a rollout did not finish in its week");
        self.scheduler.close(self.now);
        Figures { costs: self.scheduler.costs, ..self.figures }
    }

    fn next_moment(&self) -> Option<Timestamp> {
        self.events.keys().next().map(|(time, _)| *time).into_iter().chain(self.fleet.wake_at()).min()
    }

    pub fn after(&mut self, delay: SignedDuration, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), event);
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
            Event::GangDone(gang) if self.scheduler.gangs.get(&gang).is_none_or(|gang| gang.is_stopping) => {}
            Event::GangDone(gang) | Event::GangStopped(gang) => {
                let nodes = self.scheduler.end(gang);
                self.busy -= nodes.len();
                nodes.into_iter().for_each(|node| self.assign(node, None));
                self.reschedule();
            }
            Event::Fault => self.fail(),
            Event::Mended(node) => {
                self.hosts[node].is_faulty = false;
                self.fleet.observe(&name(node), |facts| facts.health.get_or_insert_default().faults.clear());
                self.reschedule();
            }
            Event::Rollout(version) => self.roll(version),
            Event::StepDone(node, pod) => self.end_pod(node, pod, PodPhase::Succeeded),
            Event::Booted(node, pod) => {
                self.edit(node, |node| (node.ready, node.boot_id) = (true, now.to_string()));
                self.end_pod(node, pod, PodPhase::Failed { stage: None, cause: String::new(), killed: true });
                let faults = self.fleet.facts(&name(node)).and_then(Facts::faults);
                if faults.is_some_and(|faults| faults.values().any(|fault| fault.action == REBOOT_ACTION)) {
                    self.happen(Event::Mended(node));
                }
            }
        }
    }

    fn schedule(&mut self) {
        self.is_schedule_due = false;
        let is_free = |host: &Host| host.gang.is_none() && !host.is_cordoned && !host.is_faulty;
        let free: Vec<_> = (0..NODES).filter(|node| is_free(&self.hosts[*node])).collect();
        for (gang, ends) in self.scheduler.place(&free, self.now) {
            self.after(ends.duration_since(self.now), Event::GangDone(gang));
            let nodes = self.scheduler.gangs[&gang].nodes.clone();
            self.busy += nodes.len();
            nodes.into_iter().for_each(|node| self.assign(node, Some(gang)));
        }
    }

    fn assign(&mut self, node: usize, gang: Option<usize>) {
        self.hosts[node].gang = gang;
        if self.hosts[node].is_watched || self.fleet.config().has_survey {
            self.show_pods(node);
        }
    }

    pub fn interrupt(&mut self, node: usize, cause: Cause) {
        if let Some(gang) = self.hosts[node].gang.filter(|gang| self.scheduler.interrupt(*gang, cause, self.now)) {
            self.after(JOB_STOP, Event::GangStopped(gang));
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
        self.interrupt(node, Cause::Fault);
        if needs_person {
            self.after(PERSON, Event::Mended(node));
        }
        let (id, action) =
            (self.now.to_string(), if needs_person { "CONTACT_SUPPORT" } else { REBOOT_ACTION }.to_owned());
        self.fleet.observe(&name(node), |facts| {
            let boot_id = facts.node.iter().map(|node| node.boot_id.clone()).collect();
            let (key, quarantine) = (id.clone(), Some(Quarantine::cordon()));
            let fault = Fault { id: id.clone(), key, boot_id, action, quarantine, ..Fault::default() };
            facts.health.get_or_insert_default().faults.insert(id, fault);
        });
    }

    fn roll(&mut self, version: usize) {
        let version = format!("{version}.0.0");
        let interrupt = Some(Interrupt { kind: InterruptKind::Reboot, ..Interrupt::default() });
        let packages =
            vec![Package { name: ROLLOUT.to_owned(), version: version.clone(), interrupt, ..Package::default() }];
        let key = RolloutKey { name: ROLLOUT.to_owned(), ..RolloutKey::default() };
        self.fleet.set_rollout(ROLLOUT, Some(Rollout { key, revision: version, packages, ..Rollout::default() }));
        self.hosts.iter_mut().for_each(|host| host.awaits_update = true);
        self.rollout = (self.now, NODES);
        self.figures.jobs_exposed += self.scheduler.gangs.len();
    }

    pub fn edit(&mut self, node: usize, edit: impl FnOnce(&mut Node)) {
        self.fleet.observe(&name(node), |facts| facts.node.as_mut().map_or((), edit));
    }

    fn end_pod(&mut self, node: usize, pod: String, phase: PodPhase) {
        let ended = WorkPod { phase, changed: self.now, ..WorkPod::default() };
        self.fleet.observe(&name(node), |facts| _ = facts.work_pods.insert(pod, ended));
    }
}

//! The machines, their jobs and their people, which are the same whichever operator runs them.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use super::assumptions::{Assumptions, ROLLOUT_EVERY, Sign};
use super::host::{Care, Host, OpenFault};
use super::ledger::Ledger;
use super::trace::Fault;
use crate::agenda::Agenda;
use crate::assumptions::{JOB_STOP, LOAD_PERCENT, REBOOT, SCHEDULING, WARM_UP};
use crate::jobs::{Cause, Demand, Scheduler};
use crate::random::Random;

pub trait Operator {
    /// Does all that it can at this moment.
    fn act(&mut self, site: &mut Site);
    /// When it must act again though nothing has changed.
    fn deadline(&self) -> Option<Timestamp>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alert {
    Fault,
    /// The machine keeps failing, so a person looks for the cause before trying another reboot.
    Offender,
}

enum Event {
    Measure,
    Rollout,
    Schedule,
    GangDone(usize),
    GangStopped(usize),
    /// The gang was placed on this node while it was faulty.
    Crash(usize, usize),
    Strike(Fault),
    Relapse(Fault),
    Booted(usize),
    PersonArrives(usize, Alert),
    Examined(usize),
    Repaired(usize),
}

pub struct Site {
    pub now: Timestamp,
    pub assumed: Assumptions,
    pub hosts: Vec<Host>,
    pub scheduler: Scheduler,
    pub ledger: Ledger,
    /// How many rollouts have begun.
    pub release: usize,
    /// The nodes that the operator has yet to look at.
    pub changed: BTreeSet<usize>,
    /// Those among them that a person has finished with.
    pub handed_back: BTreeSet<usize>,
    seed: u64,
    end: Timestamp,
    events: Agenda<Event>,
    is_schedule_due: bool,
}

impl Site {
    pub fn new(nodes: usize, period: &Range<Timestamp>, faults: &[Fault], assumed: Assumptions, seed: u64) -> Self {
        let Assumptions { largest_job, mean_job, .. } = assumed;
        let demand = Demand { nodes: nodes * LOAD_PERCENT / 100, largest_job, mean_job };
        let mut events = Agenda::new();
        events.add(period.start, Event::Measure);
        if assumed.has_rollouts {
            events.add(period.start, Event::Rollout);
        }
        faults.iter().for_each(|fault| events.add(fault.start, Event::Strike(*fault)));
        Self {
            now: period.start - WARM_UP,
            assumed,
            hosts: vec![Host::default(); nodes],
            scheduler: Scheduler::new(Random::new(seed, 0), demand),
            ledger: Ledger::default(),
            release: 0,
            changed: BTreeSet::new(),
            handed_back: BTreeSet::new(),
            seed,
            end: period.end,
            events,
            is_schedule_due: false,
        }
    }

    pub fn run(mut self, operator: &mut dyn Operator) -> Ledger {
        self.reschedule();
        loop {
            let next = self.events.next_moment().into_iter().chain(operator.deadline()).fold(self.end, Ord::min);
            self.ledger.pass(next.duration_since(self.now), &self.hosts, self.release);
            self.now = next;
            if next == self.end {
                return Ledger { interrupted: self.scheduler.costs, ..self.ledger };
            }
            while let Some(event) = self.events.pop_due(next) {
                self.happen(event);
            }
            operator.act(&mut self);
        }
    }

    pub fn set_cordon(&mut self, node: usize, is_cordoned: bool) {
        if std::mem::replace(&mut self.hosts[node].is_cordoned, is_cordoned) && !is_cordoned {
            self.reschedule();
        }
    }

    pub fn interrupt(&mut self, node: usize, cause: Cause) {
        if let Some(gang) = self.hosts[node].gang.filter(|gang| self.scheduler.interrupt(*gang, cause, self.now)) {
            self.after(JOB_STOP, Event::GangStopped(gang));
            self.changed.extend(&self.scheduler.gangs[&gang].nodes);
        }
    }

    pub fn reboot(&mut self, node: usize) {
        self.go_down(node);
        if !std::mem::replace(&mut self.hosts[node].is_booting, true) {
            self.after(REBOOT, Event::Booted(node));
        }
    }

    pub fn call_person(&mut self, node: usize, alert: Alert) {
        if self.hosts[node].care == Care::None {
            self.ledger.calls += 1;
            self.set_care(node, Care::Called);
            self.after(self.assumed.response, Event::PersonArrives(node, alert));
        }
    }

    /// The operator hands over a machine that people are sending for repair, and they turn it off.
    pub fn begin_repair(&mut self, node: usize) {
        self.go_down(node);
        self.repair_until(node, self.now + self.hosts[node].repair_needed().unwrap_or_default());
    }

    fn repair_until(&mut self, node: usize, until: Timestamp) {
        self.set_care(node, Care::InRepair { until });
        self.events.add(until, Event::Repaired(node));
    }

    fn after(&mut self, delay: SignedDuration, event: Event) {
        self.events.add(self.now + delay, event);
    }

    fn reschedule(&mut self) {
        if !std::mem::replace(&mut self.is_schedule_due, true) {
            self.after(SCHEDULING, Event::Schedule);
        }
    }

    fn set_care(&mut self, node: usize, care: Care) {
        self.hosts[node].care = care;
        self.changed.insert(node);
    }

    fn go_down(&mut self, node: usize) {
        self.interrupt(node, Cause::Fault);
        self.hosts[node].down_since.get_or_insert(self.now);
        self.changed.insert(node);
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Measure => {
                self.ledger = Ledger { violations: std::mem::take(&mut self.ledger.violations), ..Ledger::default() };
                self.scheduler.costs = Default::default();
            }
            Event::Rollout => {
                self.release += 1;
                self.ledger.updates_due += self.hosts.len();
                self.after(ROLLOUT_EVERY, Event::Rollout);
            }
            Event::Schedule => self.schedule(),
            Event::GangDone(gang) if self.scheduler.gangs.get(&gang).is_none_or(|gang| gang.gone_by.is_some()) => {}
            Event::GangDone(gang) | Event::GangStopped(gang) => {
                self.scheduler.end(gang).into_iter().for_each(|node| self.assign(node, None));
                self.reschedule();
            }
            Event::Crash(gang, node) if self.hosts[node].gang == Some(gang) => self.interrupt(node, Cause::Fault),
            Event::Strike(fault) => {
                self.hosts[fault.node].faults.push(OpenFault { fault, shows: None, relapses: 0 });
                self.show(fault);
                match self.hosts[fault.node].care {
                    Care::InRepair { until } => {
                        self.repair_until(fault.node, until.max(self.now + fault.repair.unwrap_or_default()));
                    }
                    _ if fault.sign == Sign::Unseen => self.set_care(fault.node, Care::Sending),
                    _ => {}
                }
            }
            Event::Relapse(fault) => self.show(fault),
            Event::Booted(node) => self.boot(node),
            Event::PersonArrives(node, alert) if self.hosts[node].care == Care::Called => self.attend(node, alert),
            Event::Examined(node) if self.hosts[node].care == Care::Examining => self.attend(node, Alert::Fault),
            Event::Repaired(node) if self.hosts[node].care == (Care::InRepair { until: self.now }) => {
                let host = &mut self.hosts[node];
                let is_of_gpu = |open: OpenFault| matches!(open.fault.sign, Sign::GpuError | Sign::Degraded);
                host.gpu_swaps += usize::from(host.faults.drain(..).any(is_of_gpu));
                self.set_care(node, Care::Returning);
                self.reboot(node);
            }
            // Something else has come between.
            Event::Crash(..) | Event::PersonArrives(..) | Event::Examined(_) | Event::Repaired(_) => {}
        }
    }

    /// The scheduler knows of no fault, so a faulty node that is left in service costs every job that it is given.
    fn schedule(&mut self) {
        self.is_schedule_due = false;
        let is_free = |host: &Host| host.gang.is_none() && !host.is_cordoned && host.is_up();
        let free: Vec<_> = (0..self.hosts.len()).filter(|node| is_free(&self.hosts[*node])).collect();
        for (gang, ends) in self.scheduler.place(&free, self.now) {
            self.events.add(ends, Event::GangDone(gang));
            for node in self.scheduler.gangs[&gang].nodes.clone() {
                self.assign(node, Some(gang));
                if self.hosts[node].is_faulty() {
                    self.events.add(self.scheduler.gangs[&gang].works_from, Event::Crash(gang, node));
                }
            }
        }
    }

    fn assign(&mut self, node: usize, gang: Option<usize>) {
        self.hosts[node].gang = gang;
        self.changed.insert(node);
    }

    fn show(&mut self, Fault { id, node, sign, .. }: Fault) {
        let Some(open) = self.hosts[node].faults.iter_mut().find(|open| open.fault.id == id) else { return };
        open.shows.get_or_insert(self.now);
        self.changed.insert(node);
        if sign == Sign::Dead { self.go_down(node) } else { self.interrupt(node, Cause::Fault) }
    }

    fn boot(&mut self, node: usize) {
        self.changed.insert(node);
        let host = &mut self.hosts[node];
        host.is_booting = false;
        if matches!(host.care, Care::InRepair { .. }) {
            return;
        }
        host.faults.retain(|open| open.fault.repair.is_some());
        if host.signs().all(|sign| sign != Sign::Dead) {
            (host.down_since, host.boots) = (None, host.boots + 1);
        }
        for open in host.faults.iter_mut().filter(|open| open.fault.sign == Sign::GpuError && open.shows.is_some()) {
            (open.shows, open.relapses) = (None, open.relapses + 1);
            // Each relapse has a stream of its own, so that it takes as long under every operator.
            let mut random = Random::new(self.seed << 40 | (open.fault.id as u64) << 20 | open.relapses, 3);
            self.events.add(self.now + random.exponential(self.assumed.relapse), Event::Relapse(open.fault));
        }
        if matches!(host.care, Care::Rebooting | Care::Returning) {
            self.attend(node, Alert::Fault);
        }
        self.reschedule();
    }

    /// A person always finds the right cure.
    fn attend(&mut self, node: usize, alert: Alert) {
        let host = &self.hosts[node];
        if host.repair_needed().is_some() {
            self.set_care(node, Care::Sending);
        } else if alert == Alert::Offender {
            self.set_care(node, Care::Examining);
            self.after(self.assumed.examination, Event::Examined(node));
        } else if host.is_faulty() {
            self.set_care(node, Care::Rebooting);
            self.reboot(node);
        } else {
            self.set_care(node, Care::None);
            self.handed_back.insert(node);
        }
    }
}

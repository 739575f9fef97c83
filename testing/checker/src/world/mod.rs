//! The cluster in memory with its machines and people, which moves one small step at a time.

mod calls;
mod disturbance;
mod host;
mod leader;
mod maintenance;
mod record;
mod rest;
mod witness;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use haulout_checker::invariants::{Checker, Happening, Violation};
use haulout_controller::Version;
use haulout_controller::memory::{Cluster, Objects, Watch};
use haulout_planner::{BatchState, Facts, Labels, Node, Package, Policy, Rollout, Settings};
use jiff::{SignedDuration, Timestamp};

pub use self::disturbance::{Ailment, Disturbance};
use self::host::Machine;
use self::leader::InFlight;
pub use self::leader::Mishap;
use self::record::Record;

pub type Outcome<T = ()> = Result<T, Violation>;

/// The controller's wait after two requests have failed. No other timer is so short.
const BACK_OFF: SignedDuration = SignedDuration::from_millis(500);
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// How a world begins.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub settings: Settings,
    pub policies: Vec<Policy>,
    pub rollouts: Vec<Rollout>,
    pub nodes: Vec<NodeSetup>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct NodeSetup {
    pub labels: Labels,
    /// What is on it whenever it can take a workload.
    pub pod: Shape,
    /// The job or serving group that this is part of.
    pub group: Option<String>,
    /// If a controller uncordons it at every boot, whether the admission policy is there to refuse that.
    pub uncordons_at_boot: Option<Admission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Admission {
    Enforced,
    Absent,
}

/// A sort of workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Shape {
    /// A service's, with a GPU.
    #[default]
    Replica,
    Job,
    Protected,
    /// It has no GPU, and its controller puts it back whenever it goes, cordon or not.
    Pinned,
}

#[derive(Clone, Hash)]
pub struct World {
    now: Timestamp,
    cluster: Cluster,
    /// What each rollout's status says of its batches.
    statuses: BTreeMap<String, (u64, BTreeMap<String, BatchState>)>,
    /// The packages that each rollout has had before its present ones, oldest first.
    revisions: BTreeMap<String, Vec<Vec<Package>>>,
    machines: Vec<Rc<Machine>>,
    /// The leader's calls, by node.
    in_flight: BTreeMap<usize, InFlight>,
    /// The nodes that somebody else has taken out, each by a version that the leader has not had.
    surprises: BTreeMap<usize, Version>,
    /// Writes that are still on their way, though their sender has given up or been deposed.
    late: Vec<InFlight>,
    checker: Checker,
    /// It has come to rest with nothing left to do.
    is_over: bool,
    stirred: Stirred,
    record: Record,
}

/// The nodes that may have a new step to take. It spares a large world from asking them all, and is no part of a state.
#[derive(Clone, Default)]
struct Stirred(Vec<usize>);

impl Hash for Stirred {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The least that can happen. Every step but a disturbance is bound to be taken sooner or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A new leader lists everything.
    Elect,
    /// The leader makes its next request for this node.
    Execute(usize),
    /// One of the late writes lands.
    Land(usize),
    /// A watch that lags delivers one event.
    Deliver(Watch),
    CatchUp(Watch),
    /// The kubelet moves on one of the node's live work pods.
    Kubelet(usize, usize),
    /// The machine goes down, comes up, or registers.
    Power(usize),
    /// The node's terminating workloads go.
    Vacate(usize),
    /// Kubernetes removes the pods of a node that has the out-of-service taint.
    Free(usize),
    /// The agent reports what a repair has fixed.
    Heal(usize),
    /// Another controller, or a person, does what the operator has asked of it.
    Oblige(usize),
    /// Time passes until the leader's next timer.
    Tick,
    /// All is at rest. What is left is checked, and then a person follows the advice that is shown.
    Attend,
    Disturb(Disturbance),
}

fn name_of(node: usize) -> String {
    format!("n{node}")
}

fn index_of(node: &str) -> usize {
    node[1..].parse().expect("the name came from `name_of`")
}

impl World {
    pub fn new(Setup { settings, policies, rollouts, nodes }: Setup) -> Outcome<Self> {
        let mut cluster = Cluster::new(settings);
        cluster.crash();
        policies.into_iter().for_each(|policy| cluster.set_policy(&policy.name.clone(), Some(policy)));
        rollouts.into_iter().for_each(|rollout| cluster.set_rollout(&rollout.key.name.clone(), Some(rollout)));
        let mut world = Self {
            now: START - SignedDuration::from_hours(24),
            cluster,
            statuses: BTreeMap::new(),
            revisions: BTreeMap::new(),
            machines: nodes.into_iter().enumerate().map(|(node, it)| Rc::new(Machine::new(node, it))).collect(),
            in_flight: BTreeMap::new(),
            surprises: BTreeMap::new(),
            late: Vec::new(),
            checker: Checker::default(),
            is_over: false,
            stirred: Stirred::default(),
            record: Record::default(),
        };
        (0..world.nodes()).try_for_each(|node| world.register(node))?;
        world.now = START;
        Ok(world)
    }

    pub fn fingerprint(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self)
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn nodes(&self) -> usize {
        self.machines.len()
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn take_stirred(&mut self) -> impl Iterator<Item = usize> {
        self.stirred.0.drain(..)
    }

    /// Every step that can be taken now, other than a disturbance.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = self.shared_steps();
        (0..self.nodes()).for_each(|node| steps.extend(self.steps_on(node)));
        if steps.is_empty() {
            steps.extend(self.idle_step());
        }
        steps
    }

    /// The steps that belong to no one node.
    pub fn shared_steps(&self) -> Vec<Step> {
        let mut steps: Vec<_> = (0..self.late.len()).map(Step::Land).collect();
        steps.extend(self.cluster.lagging().map(|(watch, _)| Step::CatchUp(watch)));
        steps.extend(self.cluster.lagging().filter(|(_, behind)| *behind > 1).map(|(watch, _)| Step::Deliver(watch)));
        steps.extend((!self.cluster.is_led()).then_some(Step::Elect));
        steps.extend(self.wake_at().filter(|time| *time <= self.now + BACK_OFF).map(|_| Step::Tick));
        steps
    }

    pub fn steps_on(&self, node: usize) -> Vec<Step> {
        let mut steps = self.machines[node].steps(node, self.stored(node));
        steps.extend(self.in_flight.get(&node).map(|_| Step::Execute(node)));
        steps
    }

    /// The step to take when there is no other. A deadline passes sooner only as a disturbance.
    pub fn idle_step(&self) -> Option<Step> {
        (!self.is_over).then(|| if self.wake_at().is_some() { Step::Tick } else { Step::Attend })
    }

    pub fn take(&mut self, step: Step) -> Outcome {
        if !matches!(step, Step::Execute(_)) {
            self.checker.stir();
        }
        match step {
            Step::Elect => self.cluster = self.successor(),
            Step::Execute(node) => self.execute(node, None)?,
            Step::Land(index) => self.land(index)?,
            Step::Deliver(watch) => self.cluster.deliver_one(watch),
            Step::CatchUp(watch) => self.cluster.catch_up(watch),
            Step::Kubelet(node, pod) => self.run_pod(node, pod)?,
            Step::Power(node) => self.power(node)?,
            Step::Vacate(node) => self.vacate(node)?,
            Step::Free(node) => self.end_workloads(node, |_| true)?,
            Step::Heal(node) => self.heal(node),
            Step::Oblige(node) => self.oblige(node)?,
            Step::Tick => self.tick()?,
            Step::Attend => self.attend()?,
            Step::Disturb(disturbance) => self.disturb(disturbance)?,
        }
        self.dispatch()
    }

    /// The step in words, for a counterexample. It has yet to be taken.
    pub fn describe(&self, step: Step) -> String {
        let detail = match step {
            Step::Execute(node) | Step::Disturb(Disturbance::Mishap(node, _)) => {
                self.in_flight.get(&node).map(InFlight::describe)
            }
            Step::Land(index) => Some(self.late[index].describe()),
            Step::Kubelet(node, pod) => {
                host::live_pods(self.stored(node)).nth(pod).map(|(name, pod)| format!("{name} was {:?}", pod.phase))
            }
            Step::Power(node) => Some(format!("it was {:?}", self.machines[node].power)),
            _ => None,
        };
        format!("{step:?}{}", detail.map(|detail| format!(": {detail}")).unwrap_or_default())
    }

    /// The node that a step is about, if it is about one.
    pub fn subject(&self, step: Step) -> Option<String> {
        let node = match step {
            Step::Execute(node) | Step::Kubelet(node, _) | Step::Power(node) => node,
            Step::Vacate(node) | Step::Free(node) | Step::Heal(node) | Step::Oblige(node) => node,
            Step::Land(index) => self.late[index].node,
            Step::Disturb(disturbance) => disturbance.node()?,
            Step::Elect | Step::Deliver(_) | Step::CatchUp(_) | Step::Tick | Step::Attend => return None,
        };
        Some(name_of(node))
    }

    /// Moves the clock on, though no timer is due.
    pub fn wait(&mut self, duration: SignedDuration) {
        self.now += duration;
    }

    /// The clock stands still as far as it can, so that different orders of the same steps meet in one state. But the
    /// planner names things by the time, so it must move at each step that can lead to the same work being named again.
    fn nudge(&mut self) {
        self.wait(SignedDuration::from_secs(1));
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.cluster.controller.deadline()
    }

    fn tick(&mut self) -> Outcome {
        let (now, before) = (self.wake_at().map_or(self.now, |time| time.max(self.now)), self.now);
        self.now = now;
        if now <= before + BACK_OFF {
            return Ok(());
        }
        (0..self.nodes()).try_for_each(|node| match self.machines[node].is_dead() {
            true => self.give_up_workloads(node),
            // No workload outstays its grace period.
            false => self.end_workloads(node, |pod| pod.gone_by.is_some_and(|it| it <= now)),
        })
    }

    fn objects(&self, node: usize) -> &Arc<Objects> {
        self.cluster.objects(&self.machines[node].name).expect("every machine has registered")
    }

    fn stored(&self, node: usize) -> &Facts {
        &self.objects(node).facts
    }

    fn edit(&mut self, node: usize, edit: impl FnOnce(&mut Facts)) {
        self.stirred.0.push(node);
        self.cluster.edit(&self.machines[node].name, |objects| edit(&mut objects.facts));
    }

    /// Somebody other than the operator edits the Node.
    fn edit_node(&mut self, node: usize, what: Option<Happening>, edit: impl FnOnce(&mut Node)) -> Outcome {
        let Some(mut new) = self.node(node).cloned() else { return Ok(()) };
        edit(&mut new);
        let (was_out, was_ours) = (self.checker.is_out(&new.name), self.checker.is_out_for_us(&new.name));
        what.map_or(Ok(()), |happening| self.happened(node, happening))?;
        self.witness_availability(node, &new)?;
        let is_taken = !was_out && self.checker.is_out(&new.name) || !was_ours && self.checker.is_out_for_us(&new.name);
        self.edit(node, |facts| facts.node = Some(new));
        if is_taken {
            self.surprise(node);
        }
        self.schedule(node)
    }

    fn node(&self, node: usize) -> Option<&Node> {
        self.stored(node).node.as_ref()
    }

    fn machine(&mut self, node: usize) -> &mut Machine {
        self.stirred.0.push(node);
        Rc::make_mut(&mut self.machines[node])
    }

    fn happened(&mut self, node: usize, happening: Happening) -> Outcome {
        if matches!(happening, Happening::DisruptivePodEnded(_)) {
            self.checker.terms.visibilities =
                self.stored(node).health.as_ref().map(|it| it.visibilities).unwrap_or_default();
        }
        self.checker.observe(&self.machines[node].name, happening)
    }
}

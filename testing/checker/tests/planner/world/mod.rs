//! The cluster in memory with its kubelets, where each call is answered at once and the shared checker watches.

mod calls;
mod faults;
mod history;
mod repairs;
mod sharing;
mod testing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use haulout_checker::invariants::{self, Actor, Checker, Happening, Terms};
use haulout_controller::memory::Cluster;
use haulout_controller::{Error, Fleet, Response};
use haulout_planner::*;
use jiff::{SignedDuration, Timestamp};

pub use self::history::assert_near;

pub use self::calls::error;
use self::testing::Bench;

#[derive(Clone)]
pub struct World {
    pub now: Timestamp,
    pub cluster: Cluster,
    checker: Checker,
    /// The budget that the checker holds the operator to.
    pub budget: Option<usize>,
    /// The run of every pod that was ever created.
    runs: BTreeMap<String, Run>,
    down: BTreeSet<String>,
    serial: u32,
    /// What the provider says to the next signals. After these, it accepts. One that is unanswered lands.
    pub provider: VecDeque<Result<Response, Error>>,
    /// What it says when it is asked how a signal went.
    pub provider_verdict: Result<Response, Error>,
    /// What it says when it is asked whether a machine is off.
    pub power: Result<Response, Error>,
    /// Nodes whose machine the provider has been told to reboot, by the named run.
    signalled: BTreeMap<String, String>,
    /// Packages and versions whose steps fail, nodes on which every step does, the pods `reset` and `logs`,
    /// `interrupts` and `checks`.
    pub broken: BTreeSet<String>,
    /// Whether tests and the pods `reset` and `logs` hang on a dead GPU, so that only a reboot ends them.
    pub hangs: bool,
    pub bench: Bench,
    /// Nodes whose host has the marker of a reboot that NodeWright carried out.
    pub marked: BTreeSet<String>,
    /// Workloads whose eviction a PodDisruptionBudget refuses.
    pub guarded: BTreeSet<PodId>,
    /// Whether a history cannot be written, and whether the pods cannot be listed for one.
    pub refuses_history: bool,
    pub refuses_lists: bool,
    pub loses_history_replies: bool,
    /// What was done to each node, in order.
    pub log: Vec<(String, String)>,
    pub writes: usize,
    pub power_reads: usize,
}

impl World {
    /// Healthy nodes named `n0` and up.
    pub fn new(nodes: usize) -> Self {
        let mut world = Self {
            now: Timestamp::UNIX_EPOCH,
            cluster: Cluster::new(Settings::default()),
            checker: Checker::default(),
            budget: None,
            runs: BTreeMap::new(),
            down: BTreeSet::new(),
            serial: 0,

            provider: VecDeque::new(),
            provider_verdict: Ok(Response::Done),
            power: Ok(Response::Unfinished),
            signalled: BTreeMap::new(),
            broken: BTreeSet::new(),
            hangs: false,
            bench: Bench::default(),
            marked: BTreeSet::new(),
            guarded: BTreeSet::new(),
            refuses_history: false,
            refuses_lists: false,
            loses_history_replies: false,
            log: Vec::new(),
            writes: 0,
            power_reads: 0,
        };
        (0..nodes).for_each(|index| world.register(&format!("n{index}")));
        world
    }

    fn unique(&mut self, stem: &str) -> String {
        self.serial += 1;
        format!("{stem}-{}", self.serial)
    }

    pub fn register(&mut self, name: &str) {
        let (uid, boot_id) = (self.unique("uid"), self.unique("boot"));
        let health = Health { node_uid: uid.clone(), ..Health::default() };
        let (machine, created) = (name.to_owned(), self.now);
        let node = Node { name: name.to_owned(), machine, uid, boot_id, ready: true, created, ..Node::default() };
        self.change(name, |facts| {
            (facts.node, facts.workloads) = (Some(node), Some(BTreeMap::new()));
            facts.health.get_or_insert(health);
        });
    }

    pub fn names(&self) -> Vec<String> {
        self.cluster.names().cloned().collect()
    }

    pub fn facts(&self, node: &str) -> &Facts {
        &self.cluster.objects(node).expect("the node has been named").facts
    }

    pub fn node(&self, node: &str) -> &Node {
        self.facts(node).node.as_ref().expect("the node exists")
    }

    pub fn is_cordoned(&self, node: &str) -> bool {
        self.node(node).state.unschedulable
    }

    pub fn story(&self, node: &str) -> Vec<&str> {
        self.log.iter().filter(|(name, _)| name == node).map(|(_, what)| what.as_str()).collect()
    }

    pub fn count(&self, what: &str) -> usize {
        self.log.iter().filter(|(_, done)| done == what).count()
    }

    pub fn status(&self, rollout: &str) -> Status {
        self.cluster.fleet().summary(rollout).expect("every node has reported").status()
    }

    pub fn reason(&self, rollout: &str, node: &str) -> Reason {
        let summary = self.cluster.fleet().summary(rollout).expect("every node has reported");
        summary.nodes.iter().find(|progress| progress.node.name == node).expect("it selects the node").reason.clone()
    }

    pub fn change(&mut self, node: &str, change: impl FnOnce(&mut Facts)) {
        self.cluster.edit(node, |objects| change(&mut objects.facts));
    }

    pub fn edit(&mut self, node: &str, edit: impl FnOnce(&mut Node)) {
        self.change(node, |facts| facts.node.as_mut().map_or((), edit));
        self.happened(node, self.availability(node));
    }

    /// A cancelled node keeps its slot from the uncordon until its work has ended.
    fn availability(&self, node: &str) -> Happening {
        let Facts { node: Some(Node { ready, state, .. }), work_pods, .. } = self.facts(node) else {
            return Happening::Unavailable { is_down: false, is_barred: false };
        };
        let bars = |it: &AppliedTaint| it.taint.effect != "PreferNoSchedule" && state.has_taint(&it.taint);
        let is_barred = state.record.taints.iter().any(bars)
            || state.is_finishing()
            || state.uncordoned_by_hand() && work_pods.values().any(|pod| pod.is_live());
        Happening::Unavailable { is_down: !ready, is_barred }
    }

    fn happened(&mut self, node: &str, happening: Happening) {
        self.judge(node, Facts { config: self.cluster.config().clone(), ..self.facts(node).clone() }, happening);
    }

    fn judge(&mut self, node: &str, facts: Facts, happening: Happening) {
        self.checker.terms = Terms::of(&facts, self.budget, self.now);
        if let Err(violation) = self.checker.observe(node, happening) {
            panic!("{violation}\n{:?}", self.log);
        }
    }

    fn note(&mut self, node: &str, what: impl Into<String>) {
        self.log.push((node.to_owned(), what.into()));
    }

    pub fn apply(&mut self, mut rollout: Rollout) {
        rollout.revision = self.unique("revision");
        rollout.packages.iter_mut().for_each(|p| p.fingerprint += &format!("{}{:?}", p.image, p.config));
        self.annotate(rollout);
    }

    /// Changes a rollout without a new revision.
    pub fn annotate(&mut self, rollout: Rollout) {
        self.cluster.set_rollout(&rollout.key.name.clone(), Some(rollout));
    }

    pub fn rollout(&self, name: &str) -> Option<Rollout> {
        self.cluster.config().rollouts.get(name).map(|rollout| Rollout::clone(rollout))
    }

    pub fn remove_rollout(&mut self, name: &str) {
        self.cluster.set_rollout(name, None);
    }

    pub fn set_policy(&mut self, policy: Policy) {
        let is_alone = self.cluster.config().policies.keys().all(|name| name == "default");
        self.budget = is_alone.then(|| policy.max_unavailable.of(self.cluster.names().len()));
        self.cluster.set_policy("default", Some(policy));
    }

    pub fn remove_policy(&mut self) {
        self.budget = None;
        self.cluster.set_policy("default", None);
    }

    pub fn set_cordon(&mut self, node: &str, cordoned: bool) {
        // An uncordon and a cordon that the operator sees only together are the same as neither.
        if self.is_cordoned(node) != cordoned && !self.node(node).state.uncordoned_by_hand() {
            self.edit(node, |node| node.state.unschedulable = cordoned);
            self.happened(node, if cordoned { Happening::Cordoned } else { Happening::Uncordoned }(Actor::Person));
        }
    }

    /// As NodeWright's operator leaves a node that it has cordoned for `rollout`.
    pub fn leave_cordoned(&mut self, node: &str, rollout: &str) {
        self.edit(node, |node| {
            (node.state.unschedulable, node.state.inherited_cordons) = (true, [rollout.into()].into())
        });
        self.happened(node, Happening::Cordoned(Actor::Operator));
    }

    /// The operator is restarted with other flags.
    pub fn configure(&mut self, settings: Settings) {
        *self.cluster.fleet_mut() = Fleet::new(settings);
        self.restart();
    }

    pub fn restart(&mut self) {
        self.cluster.elect(|_| 0);
    }

    /// Moves each work pod of the node on by one phase, or brings the node back up. False if there was nothing to do.
    pub fn kubelet(&mut self, node: &str) -> bool {
        if let Some(run) = self.signalled.remove(node) {
            self.go_down(node, run);
            return true;
        }
        let was_down = self.down.remove(node);
        if was_down {
            for pod in self.runs.keys().cloned().collect::<Vec<_>>() {
                self.happened(node, Happening::DisruptivePodEnded(pod));
            }
            let boot_id = self.unique("boot");
            self.edit(node, |node| node.boot_id = boot_id);
            self.revive(node);
        }
        let is_hung = |name: &str, pod: &WorkPod| {
            let touches_gpus =
                matches!(self.runs[name].task, Task::ResetGpus(_) | Task::CollectLogs | Task::Validate(_));
            self.hangs && touches_gpus && !pod.is_pending() && !was_down
        };
        let pods = self.facts(node).work_pods.clone().into_iter();
        let live: Vec<_> = pods.filter(|(name, pod)| pod.is_live() && !is_hung(name, pod)).collect();
        for (name, pod) in &live {
            let run = self.runs[name].clone();
            let fails = match &run.task {
                Task::Stage { package, .. } => {
                    [&package.name, &package.version, node].iter().any(|it| self.broken.contains(*it))
                }
                Task::Verify { .. } => self.broken.contains("checks"),
                Task::Interrupt { .. } => self.broken.contains("interrupts"),
                Task::ResetGpus(_) => self.broken.contains("reset"),
                Task::CollectLogs => self.broken.contains("logs"),
                Task::Validate(test) => self.broken.contains(test) || self.bench.fails(node, name, &run),
                _ => false,
            };
            let stage = matches!(run.task, Task::Verify { .. }).then_some(Stage::Config);
            let failed = |killed| PodPhase::Failed { stage, cause: "it broke".to_owned(), killed };
            let finds_marker =
                self.marked.contains(node) && matches!(run.task, Task::Interrupt { inherited_at: Some(_), .. });
            let phase = match run.reboot.as_ref().filter(|_| !finds_marker) {
                _ if pod.leaving => None,
                Some(reboot) if reboot.from != self.node(node).boot_id => Some(failed(true)),
                Some(_) => {
                    self.go_down(node, name.clone());
                    Some(PodPhase::Running)
                }
                None if pod.is_pending() => Some(PodPhase::Running),
                None if fails => Some(failed(false)),
                None => Some(PodPhase::Succeeded),
            };
            if phase != Some(PodPhase::Running) {
                self.happened(node, Happening::DisruptivePodEnded(name.clone()));
            }
            let changed = self.now;
            self.change(node, |facts| match phase {
                Some(phase) => {
                    _ = facts.work_pods.insert(name.clone(), WorkPod { phase, changed, ..*pod.clone() }.into())
                }
                None => _ = facts.work_pods.remove(name),
            });
        }
        self.happened(node, self.availability(node));
        was_down || !live.is_empty()
    }

    fn go_down(&mut self, node: &str, by: String) {
        self.note(node, "down");
        self.happened(node, Happening::Rebooted(by));
        self.down.insert(node.to_owned());
        self.edit(node, |node| node.ready = false);
    }

    pub fn wait(&mut self, duration: SignedDuration) {
        self.now += duration;
        self.operate();
    }

    /// Lets the operator do all that it can while the nodes stand still.
    pub fn operate(&mut self) {
        self.now += SignedDuration::from_millis(1);
        let rounds = (0..100_000).take_while(|_| self.decide(false)).count();
        assert!(rounds < 100_000, "the operator never comes to rest: {:#?}", self.log.last());
    }

    /// One round of the operator and then of every node. False if no node had anything to do.
    pub fn step(&mut self) -> bool {
        self.operate();
        let writes = self.writes;
        let mut moved = false;
        for node in self.names() {
            self.end_workloads(&node, false);
            moved |= self.facts(&node).node.is_some() && self.kubelet(&node);
        }
        self.operate();
        moved || writes != self.writes
    }

    pub fn until(&mut self, done: impl Fn(&Self) -> bool) {
        self.operate();
        while !done(self) {
            assert!(self.step(), "it settled first: {:#?}", self.log);
        }
    }

    fn check_record(&self) {
        for name in self.cluster.names() {
            let histories = self.cluster.histories(name);
            let at_rest =
                invariants::recorded_at_rest(name, self.facts(name).node.as_ref(), histories.clone(), self.now);
            if let Err(violation) = at_rest.and_then(|()| invariants::nothing_twice(name, histories.clone())) {
                panic!("{violation}\n{:#?}", histories.collect::<Vec<_>>());
            }
        }
    }

    /// Runs until nothing more happens within a minute.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.step() {
                let soon = |time: &Timestamp| time.duration_since(self.now) < SignedDuration::from_mins(1);
                let Some(time) = self.cluster.controller.deadline().filter(soon) else { return self.check_record() };
                self.now = time;
            }
        }
        panic!("it never settles: {:#?}", &self.log[self.log.len().saturating_sub(20)..]);
    }
}

//! A cluster as plain values, with the real `Fleet` as its operator and the shared checker watching.

mod faults;
mod repairs;
mod sharing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use haulout_planner::invariants::{Actor, Checker, Happening, Terms};
use haulout_planner::*;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone)]
pub struct World {
    pub now: Timestamp,
    /// What the API server holds about each node.
    stored: BTreeMap<String, Facts>,
    rollouts: BTreeMap<String, Rollout>,
    policy: Option<Policy>,
    pools: Vec<Policy>,
    pub fleet: Fleet,
    checker: Checker,
    /// The budget that the checker holds the operator to.
    pub budget: Option<usize>,
    /// The run of every pod that was ever created.
    runs: BTreeMap<String, Run>,
    watched: BTreeSet<String>,
    down: BTreeSet<String>,
    serial: u32,
    /// Every `Incident`, open or closed.
    pub incidents: BTreeMap<String, PastIncident>,
    /// What the provider says to the next signals. After these, it accepts. `None` is a lost reply to one that lands.
    pub provider: VecDeque<Option<Answer>>,
    /// What it says when it is asked how a signal went.
    pub provider_verdict: Answer,
    /// Other controllers' resources by id, each with its node.
    pub delegated: BTreeMap<String, (String, Delegate)>,
    watched_delegates: BTreeSet<String>,
    /// Nodes whose machine the provider has been told to reboot, by the named run.
    signalled: BTreeMap<String, String>,
    /// Packages whose steps fail, nodes on which every step does, the pods `reset` and `logs`, and `interrupts`.
    pub broken: BTreeSet<String>,
    /// Whether tests and the pods `reset` and `logs` hang on a dead GPU, so that only a reboot ends them.
    pub hangs: bool,
    /// Workloads whose eviction a PodDisruptionBudget refuses.
    pub guarded: BTreeSet<PodId>,
    /// What was done to each node, in order.
    pub log: Vec<(String, String)>,
    pub writes: usize,
}

impl World {
    /// Healthy nodes named `n0` and up.
    pub fn new(nodes: usize) -> Self {
        let mut world = Self {
            now: Timestamp::UNIX_EPOCH,
            stored: BTreeMap::new(),
            rollouts: BTreeMap::new(),
            policy: None,
            pools: Vec::new(),
            fleet: Fleet::new(Settings::default()),
            checker: Checker::default(),
            budget: None,
            runs: BTreeMap::new(),
            watched: BTreeSet::new(),
            down: BTreeSet::new(),
            serial: 0,
            incidents: BTreeMap::new(),
            provider: VecDeque::new(),
            provider_verdict: Answer::Finished,
            delegated: BTreeMap::new(),
            watched_delegates: BTreeSet::new(),
            signalled: BTreeMap::new(),
            broken: BTreeSet::new(),
            hangs: false,
            guarded: BTreeSet::new(),
            log: Vec::new(),
            writes: 0,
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
        let node = Node {
            name: name.to_owned(),
            machine: name.to_owned(),
            uid,
            boot_id,
            ready: true,
            created: self.now,
            ..Node::default()
        };
        self.change(name, |facts| {
            (facts.node, facts.workloads) = (Some(node), Some(BTreeMap::new()));
            facts.health.get_or_insert(health);
        });
    }

    pub fn names(&self) -> Vec<String> {
        self.stored.keys().cloned().collect()
    }

    pub fn facts(&self, node: &str) -> &Facts {
        &self.stored[node]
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
        self.fleet.summary(rollout).expect("every node has reported").status()
    }

    pub fn reason(&self, rollout: &str, node: &str) -> Reason {
        let summary = self.fleet.summary(rollout).expect("every node has reported");
        summary.nodes.iter().find(|progress| progress.node.name == node).expect("it selects the node").reason.clone()
    }

    pub fn change(&mut self, node: &str, change: impl FnOnce(&mut Facts)) {
        change(self.stored.entry(node.to_owned()).or_default());
        let (stored, is_watched) = (self.stored[node].clone(), self.watched.contains(node));
        let delegates = self.delegates_seen(node);
        let tenancy = if self.fleet.config().has_survey { self.tenancy(node) } else { Tenancy::default() };
        self.fleet.observe(node, |facts| {
            let workloads = stored.workloads.filter(|_| is_watched);
            *facts = Facts {
                grants: facts.grants.clone(),
                answers: facts.answers.clone(),
                workloads,
                delegates,
                tenancy,
                ..stored
            };
        });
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
            || state.uncordoned_by_hand() && work_pods.values().any(WorkPod::is_live);
        Happening::Unavailable { is_down: !ready, is_barred }
    }

    fn happened(&mut self, node: &str, happening: Happening) {
        let facts = Facts { config: self.fleet.config().clone().into(), ..self.facts(node).clone() };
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
        self.fleet.set_rollout(rollout.name(), Some(rollout.clone()));
        self.rollouts.insert(rollout.name().to_owned(), rollout);
    }

    pub fn rollout(&self, name: &str) -> Option<Rollout> {
        self.rollouts.get(name).cloned()
    }

    pub fn remove_rollout(&mut self, name: &str) {
        self.rollouts.remove(name);
        self.fleet.set_rollout(name, None);
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.budget = self.pools.is_empty().then(|| policy.max_unavailable.of(self.stored.len()));
        self.fleet.set_policy("default", Some(policy.clone()));
        self.policy = Some(policy);
    }

    pub fn remove_policy(&mut self) {
        (self.budget, self.policy) = (None, None);
        self.fleet.set_policy("default", None);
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

    /// A new leader, which is told of the objects in the order given by `key`.
    pub fn restart_by(&mut self, key: impl Fn(usize) -> u64) {
        type Feed = Box<dyn FnOnce(&mut World)>;
        let nodes = self.names().into_iter().map(|node| -> Feed { Box::new(move |world| world.change(&node, |_| {})) });
        let rollouts = self.rollouts.clone().into_values().map(|r| -> Feed { Box::new(|world| world.annotate(r)) });
        let policy = self.policy.clone().map(|policy| -> Feed { Box::new(|world| world.set_policy(policy)) });
        let mut feeds: Vec<_> = nodes.chain(rollouts).chain(policy).enumerate().collect();
        feeds.sort_by_key(|(index, _)| key(*index));
        let Config { settings, breakers, rival_repairer, .. } = self.fleet.config().clone();
        self.fleet = Fleet::new(settings);
        self.fleet.set_rival_repairer(rival_repairer);
        breakers.into_iter().for_each(|(policy, breaker)| self.fleet.set_breaker(&policy, Some(breaker)));
        self.incidents.iter().for_each(|(name, incident)| self.fleet.set_past(name, Some(incident.clone())));
        self.pools.iter().for_each(|pool| self.fleet.set_policy(&pool.name, Some(pool.clone())));
        self.watched.clear();
        self.watched_delegates.clear();
        feeds.into_iter().for_each(|(_, feed)| feed(self));
    }

    pub fn restart(&mut self) {
        self.restart_by(|_| 0);
    }

    /// Carries out the next decision, or only stores its state if the operator is to crash. False if there is none.
    pub fn decide(&mut self, crash: bool) -> bool {
        let Some(decision) = self.fleet.next_decision(self.now, Urgency::Planned) else {
            let (wanted, had) = (self.fleet.wants_survey(), self.fleet.config().has_survey);
            self.fleet.set_has_survey(wanted);
            if wanted != had {
                self.names().iter().for_each(|node| self.change(node, |_| {}));
            }
            return wanted != had;
        };
        let (node, plan) = (decision.node.clone(), decision.plan.clone());
        if plan.blind {
            self.watched.insert(node.clone());
            self.change(&node, |_| {});
            self.fleet.abandoned(&decision);
            return true;
        }
        assert_fixed_point(&decision);
        if !plan.watches_workloads && self.watched.remove(&node) {
            self.change(&node, |_| {});
        }
        if plan.state.record.delegated.keys().filter(|id| self.watched_delegates.insert((*id).clone())).count() > 0 {
            self.change(&node, |_| {});
        }
        if self.facts(&node).node.as_ref().is_some_and(|stored| stored.state != plan.state) {
            self.store(&node, plan.state);
        }
        if crash {
            self.restart();
        } else {
            plan.effects.into_iter().for_each(|effect| self.act(&node, effect));
            self.fleet.applied(decision);
        }
        true
    }

    fn store(&mut self, node: &str, state: NodeState) {
        self.writes += 1;
        if self.is_cordoned(node) != state.unschedulable {
            self.note(node, if state.unschedulable { "cordon" } else { "uncordon" });
            let happening = if state.unschedulable { Happening::Cordoned } else { Happening::Uncordoned };
            self.happened(node, happening(Actor::Operator));
        }
        if state.record.drained {
            self.happened(node, Happening::Drained);
        }
        if !state.record.holds.values().any(|hold| hold.outage && !hold.passive) {
            self.happened(node, Happening::LetGo);
        }
        self.edit(node, |node| {
            relabel(node, &state);
            node.inherited_quarantine.take_if(|_| state.record.episode.is_some());
            node.state = state;
        });
    }

    fn act(&mut self, node: &str, effect: Effect) {
        self.writes += 1;
        let now = self.now;
        match effect {
            Effect::CreatePod { name, run } => {
                self.note(
                    node,
                    match &run.task {
                        Task::Stage { package, stage, .. } => format!("{} {stage}", package.name),
                        Task::Interrupt { packages, interrupt } => format!("{} {:?}", packages[0].name, interrupt.kind),
                        Task::Reboot => "repair".to_owned(),
                        Task::ResetGpus(_) => "reset".to_owned(),
                        Task::CollectLogs => "logs".to_owned(),
                        Task::Validate(test) => format!("validate {test}"),
                        Task::Signal(_) => panic!("a signal has no pod"),
                    },
                );
                if run.outage {
                    self.happened(node, Happening::DisruptivePodCreated(name.clone()));
                }
                self.runs.insert(name.clone(), *run);
                let pod = WorkPod { uid: name.clone(), changed: now, ..WorkPod::default() };
                self.change(node, |facts| assert!(facts.work_pods.insert(name, pod).is_none(), "created twice"));
            }
            Effect::DeletePod { name, .. } => self.change(node, |facts| match facts.work_pods.get_mut(&name) {
                Some(pod) if pod.is_live() => pod.leaving = true,
                _ => _ = facts.work_pods.remove(&name),
            }),
            Effect::RemoveWorkload { pod, evict: true, .. } if self.guarded.contains(&pod) => {
                self.note(node, "refused");
                let refusal = Refusal { at: now, message: "the budget quorum allows no disruption".to_owned() };
                self.change(node, |facts| _ = facts.refusals.insert(pod, refusal));
            }
            Effect::RemoveWorkload { pod, grace: Some(SignedDuration::ZERO), .. } => {
                self.note(node, "force");
                self.change(node, |facts| _ = facts.workloads.get_or_insert_default().remove(&pod));
                self.happened(node, Happening::WorkloadGone(pod.name));
            }
            Effect::RemoveWorkload { pod, evict, .. } => {
                self.note(node, if evict { "evict" } else { "delete" });
                self.happened(node, Happening::WorkloadEvicted(pod.name.clone()));
                self.change(node, |facts| {
                    let workload = facts.workloads.as_mut().and_then(|all| all.get_mut(&pod));
                    workload.expect("the pod exists").gone_by = Some(now + SignedDuration::from_hours(1000));
                });
            }
            Effect::Notify { pod, at } => {
                self.note(node, if at.is_some() { "notice" } else { "notice withdrawn" });
                self.change(node, |facts| {
                    _ = facts.workloads.get_or_insert_default().entry(pod).and_modify(|it| it.notice = at)
                });
            }
            Effect::ReportAsk { claim, phase, message } => {
                self.change(node, |facts| {
                    _ = facts.asks.entry(claim).and_modify(|ask| ask.shown = Some((phase, message)))
                });
            }
            effect => self.act_on_repair(node, effect),
        }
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
            self.edit(node, |node| (node.ready, node.boot_id) = (true, boot_id));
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
                Task::Stage { package, .. } => self.broken.contains(&package.name) || self.broken.contains(node),
                Task::Interrupt { .. } => self.broken.contains("interrupts"),
                Task::ResetGpus(_) => self.broken.contains("reset"),
                Task::CollectLogs => self.broken.contains("logs"),
                Task::Validate(test) => self.broken.contains(test),
                _ => false,
            };
            let failed = |killed| PodPhase::Failed { stage: None, cause: "it broke".to_owned(), killed };
            let phase = match &run.reboot {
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
                Some(phase) => _ = facts.work_pods.insert(name.clone(), WorkPod { phase, changed, ..pod.clone() }),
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

    /// Runs until nothing more happens within a minute.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.step() {
                let soon = |time: &Timestamp| time.duration_since(self.now) < SignedDuration::from_mins(1);
                let Some(time) = self.fleet.wake_at().filter(soon) else { return };
                self.now = time;
            }
        }
        panic!("it never settles: {:#?}", &self.log[self.log.len().saturating_sub(20)..]);
    }
}

/// Gives the node the labels that `state` records, in place of those that its own does.
fn relabel(node: &mut Node, state: &NodeState) {
    for (key, applied) in &node.state.record.labels {
        node.labels.remove(key);
        node.labels.extend(applied.previous.clone().map(|value| (key.clone(), value)));
    }
    node.labels.extend(state.record.labels.iter().map(|(key, applied)| (key.clone(), applied.value.clone())));
}

/// Planning again on a plan's own result changes nothing.
fn assert_fixed_point(Decision { facts, now, plan: first, .. }: &Decision) {
    let mut facts = facts.clone();
    let Some(node) = &mut facts.node else { return };
    // An adoption only stores what it found.
    if node.inherited_quarantine.is_some() && first.state.record.episode.is_some() {
        return;
    }
    relabel(node, &first.state);
    let before = std::mem::replace(&mut node.state, first.state.clone());
    if before.record.cordon.is_none() || !before.unschedulable || before.released_by_hand() {
        // Workloads count only as listed after the cordon.
        facts.workloads = None;
    }
    let second = plan(&facts, *now);
    assert_eq!(second.state, first.state, "from {before:#?}\n{:#?}\n{:#?}", first.reasons, second.reasons);
    for (claim, reason) in second.reasons.iter().filter(|(claim, _)| matches!(claim, ClaimId::Rollout(_))) {
        assert_eq!(reason.status(), first.reasons[claim].status(), "{claim}: {reason} after {}", first.reasons[claim]);
    }
}

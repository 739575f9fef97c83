//! A cluster as plain values, with the real [`Controller`] as its leader.
//!
//! It is the API server and the watches, and no more. Whoever owns it plays the kubelets, the scheduler and the
//! providers, by editing its objects, and decides when each call is answered and each watch lags.

mod cache;
mod histories;
mod objects;
mod server;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use haulout_planner::{Config, Delegate, Facts, Group, Occupancy, Policy, Rollout, Settings};
use jiff::Timestamp;

pub use self::cache::{MemoryCache, Snapshot, Statuses, Stored};
use self::histories::Histories;
pub use self::objects::{Objects, delegate, relabel};
use crate::{Content, Controller, Event, Fleet, Index, Key, Kind, Object, Update, Version, Workloads, put};

pub type Call = crate::Call<Snapshot>;
pub type Output = crate::Output<Snapshot>;
pub type Reply = crate::Reply<Stored>;

#[derive(Clone, Hash)]
pub struct Cluster {
    pub controller: Controller<MemoryCache>,
    /// The stored policies and rollouts, and the operator's flags.
    config: Arc<Config>,
    /// By the name of the node that they are about.
    nodes: BTreeMap<String, Arc<Objects>>,
    histories: Histories,
    version: Version,
    /// What each watch that lags has yet to deliver. Every other delivers at once.
    backlogs: BTreeMap<Watch, VecDeque<Arc<Change>>>,
    is_led: bool,
}

/// The watches that may lag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watch {
    Node,
    Health,
    Report,
    Pod,
    Workload,
    Incident,
    History,
    Request,
    UserRequest,
    Delegate,
    Rollout,
    Policy,
}

#[derive(Clone, Hash)]
enum Change {
    Object(Update<Stored>),
    Workloads(String, Workloads),
    Occupancy(String, Occupancy),
    Delegate(String, String, Delegate),
}

impl Change {
    fn watch(&self) -> Watch {
        match self {
            Self::Workloads(..) | Self::Occupancy(..) => Watch::Workload,
            Self::Delegate(..) => Watch::Delegate,
            Self::Object(update) => match update.key.kind {
                Kind::Node => Watch::Node,
                Kind::Health => Watch::Health,
                Kind::Report => Watch::Report,
                Kind::WorkPod => Watch::Pod,
                Kind::Incident => Watch::Incident,
                Kind::History => Watch::History,
                Kind::Request(_) => Watch::Request,
                Kind::Hold | Kind::HardwareRepair | Kind::Validation | Kind::Maintenance => Watch::UserRequest,
                Kind::Rollout(_) => Watch::Rollout,
                _ => Watch::Policy,
            },
        }
    }
}

const ROLLOUT: Kind = Kind::Rollout(Group::NodeWright);

/// A policy or a rollout, or its deletion.
fn spec(key: Key, version: Version, stored: Option<Stored>) -> Update<Stored> {
    Update { key, version, content: stored.map_or(Content::Absent, |it| Content::Present(None, Object::Cached(it))) }
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self::of(Fleet::new(settings))
    }

    /// The cluster that `fleet` has seen, led by a controller that goes on from there.
    pub fn of(fleet: Fleet) -> Self {
        let stored = |facts: &Facts| Facts { config: Arc::default(), grants: Default::default(), ..facts.clone() };
        let nodes: Vec<_> = fleet.names().filter_map(|it| Some((it.to_owned(), stored(fleet.facts(it)?)))).collect();
        let mut cluster = Self {
            config: Arc::new(fleet.config().clone()),
            controller: Controller::new(Index::new(fleet, MemoryCache::default())),
            nodes: BTreeMap::new(),
            histories: Histories::default(),
            version: Version::default(),
            backlogs: BTreeMap::new(),
            is_led: true,
        };
        for (node, facts) in nodes {
            cluster.controller.index.set_workloads(&node, None);
            cluster.edit(&node, |objects| objects.facts = facts);
        }
        cluster
    }

    pub fn fleet(&self) -> &Fleet {
        &self.controller.index.fleet
    }

    pub fn fleet_mut(&mut self) -> &mut Fleet {
        &mut self.controller.index.fleet
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.nodes.keys()
    }

    /// The same allocation until one of them changes.
    pub fn objects(&self, node: &str) -> Option<&Arc<Objects>> {
        self.nodes.get(node)
    }

    /// Changes the objects about one node. Each that differs afterwards gets a new version, which its watch shows.
    pub fn edit(&mut self, node: &str, edit: impl FnOnce(&mut Objects)) {
        let old = self.nodes.get(node).cloned().unwrap_or_default();
        let mut new = Objects::clone(&old);
        edit(&mut new);
        if new == *old {
            self.nodes.insert(node.to_owned(), old);
            return;
        }
        for key in new.changed_since(&old, node) {
            let update = new.stamp(node, key, self.next_version());
            self.send(Change::Object(update));
        }
        let (before, after) = (&old.facts, &new.facts);
        if before.workloads != after.workloads && self.controller.watches_workloads(node) {
            self.send(Change::Workloads(node.to_owned(), new.workloads()));
        }
        if (&before.workloads, &before.occupancy) != (&after.workloads, &after.occupancy) && self.has_pod_index() {
            self.send(Change::Occupancy(node.to_owned(), new.occupancy(&self.config)));
        }
        for id in objects::changed(&before.delegates, &after.delegates) {
            if self.controller.watches_delegate(node, id) {
                self.send(Change::Delegate(node.to_owned(), id.clone(), new.delegate(id)));
            }
        }
        self.nodes.insert(node.to_owned(), Arc::new(new));
    }

    pub fn set_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        let rollout = rollout.map(Arc::new);
        put(&mut Arc::make_mut(&mut self.config).rollouts, name.to_owned(), rollout.clone());
        self.send_spec(Key::new(ROLLOUT, name), rollout.map(Stored::Rollout));
    }

    pub fn set_policy(&mut self, name: &str, policy: Option<Policy>) {
        put(&mut Arc::make_mut(&mut self.config).policies, name.to_owned(), policy.clone());
        self.send_spec(Key::new(Kind::Policy, name), policy.map(|policy| Stored::Policy(policy.into())));
    }

    pub fn set_nvsentinel(&mut self, other_operator: Option<String>) {
        Arc::make_mut(&mut self.config).nvsentinel = other_operator.clone();
        self.fleet_mut().set_nvsentinel(other_operator);
    }

    pub fn is_led(&self) -> bool {
        self.is_led
    }

    /// The leader dies. A breaker is stored as soon as it trips.
    pub fn crash(&mut self) {
        let Config { settings, breakers, nvsentinel, .. } = self.fleet().config().clone();
        let mut fleet = Fleet::new(settings);
        fleet.set_nvsentinel(nvsentinel);
        breakers.into_iter().for_each(|(policy, breaker)| fleet.set_breaker(&policy, Some(breaker)));
        self.controller = Controller::new(Index::new(fleet, MemoryCache::default()));
        (self.backlogs, self.is_led) = Default::default();
    }

    /// A new leader lists everything. It is shown the objects in the order of `key`, which is given each one's number.
    pub fn elect(&mut self, key: impl Fn(usize) -> u64) {
        self.crash();
        self.is_led = true;
        let Config { policies, rollouts, .. } = &*self.config;
        let policies = policies.iter().map(|(name, it)| (Kind::Policy, name, Stored::Policy(it.clone().into())));
        let rollouts = rollouts.iter().map(|(name, it)| (ROLLOUT, name, Stored::Rollout(Arc::clone(it))));
        let specs = policies.chain(rollouts).map(|(kind, name, it)| spec(Key::new(kind, name), self.version, Some(it)));
        let objects = self.nodes.iter().flat_map(|(node, objects)| objects.read(node, |_| true));
        let mut listed: Vec<_> = specs.chain(objects).chain(self.histories.open()).enumerate().collect();
        listed.sort_by_key(|(number, _)| key(*number));
        listed.into_iter().for_each(|(_, update)| self.deliver(Change::Object(update)));
    }

    /// The controller's next output. Those about watches have been obeyed.
    pub fn poll(&mut self, now: Timestamp) -> Option<Output> {
        while self.is_led {
            let Some(output) = self.controller.poll(now) else {
                // The operator keeps the pod index for a while, so a plan that it has led to is stored before it goes.
                let is_wanted = self.fleet().wants_pod_index() || self.has_pod_index() && !self.controller.is_idle();
                if is_wanted == self.has_pod_index() {
                    break;
                }
                self.pod_index(is_wanted);
                continue;
            };
            let stored = |node: &str| self.nodes.get(node).cloned().unwrap_or_default();
            match &output {
                Output::WatchWorkloads(node) => self.send(Change::Workloads(node.clone(), stored(node).workloads())),
                Output::WatchDelegate { node, id, .. } => {
                    self.send(Change::Delegate(node.clone(), id.clone(), stored(node).delegate(id)));
                }
                Output::UnwatchWorkloads(node) => {
                    self.discard(|it| matches!(it, Change::Workloads(of, _) if of == node))
                }
                Output::UnwatchDelegate { id, .. } => {
                    self.discard(|it| matches!(it, Change::Delegate(_, of, _) if of == id))
                }
                Output::Call(_) | Output::Ended(..) => {}
            }
            return Some(output);
        }
        None
    }

    /// The same, with a call answered at once.
    pub fn step(&mut self, now: Timestamp) -> Option<Output> {
        let output = self.poll(now)?;
        if let Output::Call(call) = &output {
            let reply = self.answer(call, now);
            self.reply(&call.decision.node, reply, now);
        }
        Some(output)
    }

    pub fn reply(&mut self, node: &str, reply: Reply, now: Timestamp) {
        let shown: Vec<_> = reply.objects.iter().map(|it| (it.key.clone(), it.version)).collect();
        self.controller.handle_reply(node, reply, now);
        // The index would pass these over.
        let is_old =
            |update: &Update<_>| shown.iter().any(|(key, latest)| *key == update.key && update.version <= *latest);
        self.discard(|change| matches!(change, Change::Object(update) if is_old(update)));
    }

    pub fn lag(&mut self, watch: Watch) {
        self.backlogs.entry(watch).or_default();
    }

    /// Each watch that lags, with how many changes it has yet to deliver.
    pub fn lagging(&self) -> impl Iterator<Item = (Watch, usize)> {
        self.backlogs.iter().map(|(watch, backlog)| (*watch, backlog.len()))
    }

    pub fn deliver_one(&mut self, watch: Watch) {
        if let Some(change) = self.backlogs.get_mut(&watch).and_then(VecDeque::pop_front) {
            self.deliver(Arc::unwrap_or_clone(change));
        }
    }

    pub fn catch_up(&mut self, watch: Watch) {
        self.backlogs.remove(&watch).into_iter().flatten().for_each(|it| self.deliver(Arc::unwrap_or_clone(it)));
    }

    fn next_version(&mut self) -> Version {
        self.version.0 += 1;
        self.version
    }

    fn has_pod_index(&self) -> bool {
        self.fleet().config().has_pod_index
    }

    fn pod_index(&mut self, is_wanted: bool) {
        self.discard(|change| matches!(change, Change::Occupancy(..)));
        let fleet = &mut self.controller.index.fleet;
        fleet.set_has_pod_index(is_wanted);
        for (node, objects) in self.nodes.iter().filter(|(_, objects)| objects.facts.node.is_some()) {
            let occupancy = if is_wanted { objects.occupancy(&self.config) } else { Occupancy::default() };
            fleet.observe(node, |facts| facts.occupancy = occupancy);
        }
    }

    fn send_spec(&mut self, key: Key, stored: Option<Stored>) {
        let update = spec(key, self.next_version(), stored);
        self.send(Change::Object(update));
    }

    fn send(&mut self, change: Change) {
        match self.backlogs.get_mut(&change.watch()) {
            Some(backlog) => backlog.push_back(Arc::new(change)),
            None if self.is_led => self.deliver(change),
            None => {}
        }
    }

    fn discard(&mut self, is_stale: impl Fn(&Change) -> bool) {
        self.backlogs.values_mut().for_each(|backlog| backlog.retain(|change| !is_stale(change)));
    }

    fn deliver(&mut self, change: Change) {
        match change {
            Change::Object(update) => {
                let is_spec = matches!(update.key.kind, Kind::Rollout(_) | Kind::Policy);
                self.controller.index.handle_event(Event::Update(update));
                // It may have a new selector, which no pod has been tried on.
                if is_spec && self.has_pod_index() {
                    self.pod_index(true);
                }
            }
            Change::Workloads(node, workloads) => self.controller.handle_workloads(&node, workloads),
            Change::Occupancy(node, occupancy) => self.fleet_mut().observe(&node, |facts| facts.occupancy = occupancy),
            Change::Delegate(node, id, delegate) => self.controller.handle_delegate(&node, id, delegate),
        }
    }
}

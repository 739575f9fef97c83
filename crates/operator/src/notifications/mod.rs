//! Tells a policy's receivers when a node needs a person, a breaker trips or a rollout stops, and when that ends.
//!
//! The engine only hands over what is wrong now. Each receiver has a task of its own, so nothing waits for one.

mod announced;
mod decide;
mod message;
mod receiver;
mod send;
mod slack;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use haulout_api::FleetPolicy;
use haulout_api::fleet_policy::Receiver;
use haulout_controller::{Problems, Subject};
use haulout_k8s::cache::Index;
use haulout_k8s::fleet_policy::Delivery;
use kube::{Resource, ResourceExt};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::announced::Store;
use self::receiver::Task;
use crate::Options;
use crate::client::Cluster;

/// The least time between two passes over the fleet.
const INTERVAL: Duration = Duration::from_secs(1);

/// A policy's UID, and one of its receivers.
type Key = (String, Receiver);

pub struct Notifier {
    cluster: Cluster,
    options: haulout_export::Options,
    /// The nodes that this leader found, and has yet to store a plan for.
    unplanned: BTreeSet<String>,
    problems: watch::Sender<Arc<Problems>>,
    running: BTreeMap<Key, Running>,
    /// By Secret, the time before which nothing is posted. Policies that share an address share its rate limit.
    turns: BTreeMap<String, Weak<Mutex<Instant>>>,
    next_look: Instant,
    is_due: bool,
    /// Stirred when a receiver's [`Delivery`] has changed.
    changed: watch::Sender<()>,
    changes: watch::Receiver<()>,
    tasks: JoinSet<()>,
}

struct Running {
    delivery: watch::Receiver<Delivery>,
    _stop: DropGuard,
}

impl Notifier {
    pub fn new(cluster: Cluster, options: &Options) -> Self {
        let (changed, changes) = watch::channel(());
        Self {
            cluster,
            options: options.history.clone(),
            unplanned: BTreeSet::new(),
            problems: watch::Sender::default(),
            running: BTreeMap::new(),
            turns: BTreeMap::new(),
            next_look: Instant::now(),
            is_due: false,
            changed,
            changes,
            tasks: JoinSet::new(),
        }
    }

    /// A node that has no plan yet looks well, and must not be announced as such.
    pub fn await_plans(&mut self, index: &Index) {
        self.unplanned = index.cache.metadata.keys().cloned().collect();
    }

    pub fn planned(&mut self, node: &str) {
        self.unplanned.remove(node);
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.is_due.then_some(self.next_look)
    }

    pub fn publish(&mut self, index: &Index) {
        let pools = &index.cache.pools;
        let mut wanted = BTreeMap::new();
        for (policy, _) in pools.objects() {
            let in_force = policy.metadata.name.as_ref().and_then(|name| pools.in_force(name));
            let receivers = in_force.into_iter().flat_map(|in_force| &in_force.spec.notifications);
            wanted.extend(receivers.map(|receiver| ((policy.uid().unwrap_or_default(), receiver.clone()), policy)));
        }
        self.running.retain(|key, _| wanted.contains_key(key));
        self.is_due = !wanted.is_empty() && Instant::now() < self.next_look;
        if wanted.is_empty() || self.is_due {
            return;
        }
        self.next_look = Instant::now() + INTERVAL;
        let mut problems = index.fleet.problems();
        problems.unknown.extend(self.unplanned.iter().cloned().map(Subject::Node));
        if **self.problems.borrow() != problems {
            self.problems.send_replace(Arc::new(problems));
        }
        for (key, policy) in wanted {
            if !self.running.contains_key(&key) {
                let running = self.start(policy, &key.1);
                self.running.insert(key, running);
            }
        }
    }

    fn start(&mut self, policy: &FleetPolicy, receiver: &Receiver) -> Running {
        self.turns.retain(|_, turn| turn.strong_count() > 0);
        let shared = self.turns.get(&receiver.secret).and_then(Weak::upgrade);
        let turn = shared.unwrap_or_else(|| Arc::new(Mutex::new(Instant::now())));
        self.turns.insert(receiver.secret.clone(), Arc::downgrade(&turn));
        let (stop, (report, delivery)) = (CancellationToken::new(), watch::channel(Delivery::Unknown));
        let task = Task {
            cluster: self.cluster.clone(),
            cluster_name: self.options.cluster_name.clone(),
            allows_http: self.options.allow_insecure_credentials,
            policy: policy.name_any(),
            receiver: receiver.clone(),
            store: Store::new(policy.owner_ref(&()).unwrap_or_default(), receiver),
            problems: self.problems.subscribe(),
            turn,
            report,
            changed: self.changed.clone(),
            stop: stop.clone(),
        };
        self.tasks.spawn(task.run());
        Running { delivery, _stop: stop.drop_guard() }
    }

    /// How each of these receivers of a policy fares.
    pub fn deliveries(&self, policy: &FleetPolicy, receivers: &[Receiver]) -> Vec<Delivery> {
        let running = |receiver: &Receiver| self.running.get(&(policy.uid().unwrap_or_default(), receiver.clone()));
        receivers.iter().map(|it| running(it).map_or(Delivery::Unknown, |it| it.delivery.borrow().clone())).collect()
    }

    /// Returns when a policy's status may be out of date, or a task has ended.
    pub async fn next(&mut self) -> Result<(), JoinError> {
        tokio::select! {
            Some(ended) = self.tasks.join_next() => ended,
            _ = self.changes.changed() => Ok(()),
        }
    }

    /// Lets a message that is on its way be answered and remembered, or the next leader would repeat it.
    pub async fn finish(mut self) {
        self.running.clear();
        self.tasks.join_all().await;
    }
}

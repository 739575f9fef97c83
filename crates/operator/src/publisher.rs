//! Decides when each rollout's own object needs a write, apart from the work on its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use haulout_api::rollout::RolloutStatus;
use haulout_k8s::cache::Index;
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{Group, Reason, RolloutKey};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::client::Cluster;
use crate::publication::{Publication, RolloutWrite};

/// The least time between two writes of one status. A large rollout's is longer, by its size.
const INTERVAL: Duration = Duration::from_millis(500);
const INTERVAL_PER_NODE: Duration = Duration::from_millis(1);
const RETRY: Duration = Duration::from_secs(3);

pub struct Publisher {
    cluster: Cluster,
    rollouts: BTreeMap<RolloutKey, Published>,
    stale: BTreeSet<RolloutKey>,
    pub tasks: JoinSet<Publication>,
}

#[derive(Default)]
struct Published {
    busy: bool,
    not_before: Option<Instant>,
    nodes: u32,
    /// The revision whose ConfigMaps are stored.
    configured: String,
    /// The latest status that we wrote, and the version that it made. Under NodeWright's own CRD the API server drops
    /// the fields that it does not know, and the stored status would never look up to date.
    sent: Option<(String, RolloutStatus)>,
}

impl Published {
    fn interval(&self) -> Duration {
        INTERVAL + INTERVAL_PER_NODE * self.nodes
    }

    /// What to write, in order. `None` while some nodes have yet to report on this version of the rollout.
    fn writes(&mut self, object: &RolloutObject, index: &Index, cluster: &Cluster) -> Option<Vec<RolloutWrite>> {
        let (catalog, now) = (&index.cache.catalog, Timestamp::now());
        let mut object = object.clone();
        if let Some((_, sent)) =
            self.sent.as_ref().filter(|(v, _)| object.metadata.resource_version.as_ref() == Some(v))
        {
            object.status = sent.clone();
        }
        let report = |status: RolloutStatus| (status != object.status).then(|| RolloutWrite::Status(status.into()));
        if let Some(namespace) = catalog.other_operator() {
            cluster.metrics.rollouts.forget(object.name());
            return Some(report(object.status_under_nodewright(namespace, now)).into_iter().collect());
        }

        let is_deleted = object.metadata.deletion_timestamp.is_some();
        let is_guarded = object.metadata.finalizers.iter().flatten().any(|name| *name == object.finalizer());
        let release = || is_guarded.then_some(RolloutWrite::Finalizer(false)).into_iter().collect();
        if catalog.active(object.name()).is_none_or(|active| active.group != object.group) {
            return Some(if is_deleted {
                release()
            } else {
                report(object.status_when_shadowed(now)).into_iter().collect()
            });
        }
        if !is_deleted && !is_guarded {
            return Some(vec![RolloutWrite::Finalizer(true)]);
        }

        let summary = index.fleet.summary(object.name())?;
        self.nodes = u32::try_from(summary.nodes.len()).unwrap_or(u32::MAX);
        cluster.metrics.rollouts.record(&summary);
        if is_deleted && summary.nodes.iter().all(|node| *node.reason == Reason::COMPLETE) {
            return Some(release());
        }
        // Every node has adopted what NodeWright's ConfigMaps said by now, so they may be overwritten.
        let configure = self.configured != summary.rollout.revision && summary.rollout.halted.is_none() && !is_deleted;
        let status = object.status_for(&summary, &catalog.surroundings(&object), now);
        let events =
            object.events_for(&summary, &status, now).into_iter().map(|event| RolloutWrite::Event(event.into()));
        Some(configure.then_some(RolloutWrite::Config).into_iter().chain(events).chain(report(status)).collect())
    }
}

impl Publisher {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, rollouts: BTreeMap::new(), stale: BTreeSet::new(), tasks: JoinSet::new() }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let waiting = self.stale.iter().filter_map(|key| self.rollouts.get(key)).filter(|state| !state.busy);
        waiting.filter_map(|state| state.not_before).min()
    }

    pub fn publish(&mut self, index: &mut Index) {
        for name in
            std::mem::take(&mut index.cache.changed_rollouts).into_iter().chain(index.fleet.take_changed_summaries())
        {
            if index.cache.catalog.active(&name).is_none() {
                self.cluster.metrics.rollouts.forget(&name);
            }
            self.stale.extend(Group::ALL.map(|group| RolloutKey { group, name: name.clone() }));
        }
        let now = Instant::now();
        self.stale.retain(|key| {
            let state = self.rollouts.entry(key.clone()).or_default();
            if state.busy || state.not_before.is_some_and(|time| now < time) {
                return true;
            }
            let Some(object) = index.cache.catalog.object(key) else {
                self.rollouts.remove(key);
                return false;
            };
            let writes = state.writes(object, index, &self.cluster);
            // Working that out cost a pass over the nodes, so it is not repeated for each one that reports.
            state.not_before = Some(now + state.interval() / 10);
            let Some(writes) = writes else { return true };
            if !writes.is_empty() {
                state.busy = true;
                self.tasks.spawn(Publication::new(Arc::clone(object), writes).run(self.cluster.clone()));
            }
            false
        });
    }

    pub fn finished(&mut self, Publication { rollout, writes, stored, failed }: Publication, index: &mut Index) {
        let state = self.rollouts.entry(rollout.key()).or_default();
        state.busy = false;
        for write in writes {
            match (write, &stored) {
                (RolloutWrite::Config, _) if !failed => state.configured = rollout.revision(),
                (RolloutWrite::Status(status), Some(stored)) => {
                    state.sent = Some((stored.version.0.to_string(), *status));
                    state.not_before = Some(Instant::now() + state.interval());
                }
                _ => {}
            }
        }
        if failed {
            state.not_before = Some(Instant::now() + RETRY);
        }
        stored.into_iter().for_each(|stored| index.learn(stored));
        self.stale.insert(rollout.key());
    }
}

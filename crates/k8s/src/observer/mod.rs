//! The leader's watches, index and planner with no controller, for those who only look. It cannot write.

mod preview;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::anyhow;
use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use haulout_api::FleetPolicy;
use haulout_controller::{Fleet, Kind, Owner};
use haulout_health::Health;
use haulout_planner::Breaker;
use jiff::Timestamp;
use kube::{Client, ResourceExt};

pub use self::preview::Proposal;
use crate::cache::{Index, ObjectCache};
use crate::client::{NOT_FOUND, Reader};
use crate::leadership::PublishedSettings;
use crate::node::{NodeMetadata, Reports};
use crate::rollout::{Revisions, RolloutObject};
use crate::watch::{self, Change, Event, Extent, Failure, WorkloadWatches};

/// The most nodes whose pods are watched.
const WATCHED_DRAINS: usize = 100;
/// How long a first look waits for those pods.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many changes are taken in at once.
const BURST: usize = 1024;

pub struct Observer {
    reader: Reader,
    index: Index,
    changes: SelectAll<BoxStream<'static, Change>>,
    workloads: WorkloadWatches,

    /// The only nodes whose pods are of interest, if not all are.
    focus: Option<BTreeSet<String>>,
    /// The nodes whose pods wait for a free watch.
    unwatched: BTreeSet<String>,
    /// The kinds that it does without, and why.
    gaps: BTreeMap<Kind, String>,
}

fn is_refusal(failure: &Failure) -> bool {
    failure.status().is_some_and(|status| status.code == NOT_FOUND || status.is_forbidden())
}

fn describe(failure @ Failure { plural, error, .. }: &Failure) -> String {
    match failure.status() {
        Some(status) if status.code == NOT_FOUND => {
            format!("the cluster has no {plural}; install Haulout, or run `haulout crds | kubectl apply -f -`")
        }
        Some(status) if status.is_forbidden() => {
            format!("you may not list or watch {plural}; ask for the ClusterRole haulout-viewer")
        }
        _ => format!("cannot list {plural}: {error}"),
    }
}

impl Observer {
    /// Returns once the cluster has been listed and every node planned.
    pub async fn start(
        client: Client,
        published: &PublishedSettings,
        extent: &Extent,
        focus: Option<BTreeSet<String>>,
    ) -> anyhow::Result<Self> {
        let reader = Reader::new(client, &published.settings.namespace);
        let watches = watch::all(&reader, published.nodewright_namespace.as_deref(), extent);
        let workloads = WorkloadWatches::from_cache(reader.clone());
        let mut fleet = Fleet::new(published.settings.clone());
        // Occupancy only orders a queue, and an observer admits nobody from it.
        fleet.set_has_pod_index(true);
        let (kinds, changes) = (watches.len(), futures::stream::select_all(watches));
        let mut index = Index::new(fleet, ObjectCache::default());
        index.recorder.is_off = true;
        let mut observer =
            Self { reader, index, changes, workloads, focus, unwatched: BTreeSet::new(), gaps: BTreeMap::new() };

        while observer.index.kinds_listed() < kinds {
            match observer.changes.select_next_some().await {
                Err(failure)
                    if matches!(
                        failure.kind,
                        Kind::ConfigMap(_)
                            | Kind::NodeWrightLease
                            | Kind::NvSentinelDeployment
                            | Kind::Maintenance
                            | Kind::MaintenanceOperator
                    ) =>
                {
                    observer.index.handle_event(Event::ListEnds(failure.kind));
                    observer.gaps.insert(failure.kind, describe(&failure));
                }
                Err(failure) => return Err(anyhow!(describe(&failure))),
                Ok(event) => observer.index.handle_event(event),
            }
        }
        observer.reflect();
        let pods_listed = async {
            while observer.awaits_pods() {
                observer.changed().await;
            }
        };
        _ = tokio::time::timeout(PATIENCE, pods_listed).await;
        observer.reflect();
        Ok(observer)
    }

    fn awaits_pods(&self) -> bool {
        self.workloads.feeds.keys().any(|node| self.fleet().facts(node).is_some_and(|facts| facts.workloads.is_none()))
    }

    /// Waits until something has changed, and takes it in. Nothing is lost if this is dropped.
    pub async fn changed(&mut self) {
        tokio::select! {
            Some(change) = self.changes.next() => {
                let ready = std::iter::from_fn(|| self.changes.next().now_or_never().flatten()).take(BURST);
                std::iter::once(change).chain(ready).collect::<Vec<_>>().into_iter().for_each(|it| self.take(it));
            }
            (node, workloads) = self.workloads.feeds.next() => self.index.set_workloads(&node, Some(workloads)),
        }
    }

    /// A watch that has lost its connection resumes without a word, so only a refusal leaves a gap.
    fn take(&mut self, change: Change) {
        match &change {
            Err(failure) if is_refusal(failure) => _ = self.gaps.insert(failure.kind, describe(failure)),
            Ok(Event::ListEnds(kind)) => _ = self.gaps.remove(kind),
            Ok(Event::Update(update)) => _ = self.gaps.remove(&update.key.kind),
            _ => {}
        }
        change.map_or_else(|failure| failure.warn(), |event| self.index.handle_event(event));
    }

    fn flush(&mut self, now: Timestamp) {
        self.index.flush(now);
        let Index { cache: ObjectCache { pools, new_faults, changed_rollouts, .. }, fleet, .. } = &mut self.index;
        // Only the leader announces these.
        (*new_faults, *changed_rollouts) = Default::default();
        // Somebody who may not read the breaker states still has each policy's word for its own.
        if self.gaps.contains_key(&Kind::ConfigMap(Owner::Haulout)) {
            for (policy, _) in pools.objects() {
                let mut conditions = policy.status.iter().flat_map(|status| &status.conditions);
                let tripped = conditions.any(|it| it.type_ == "BreakerTripped" && it.status == "True");
                let name = policy.name_any();
                fleet.set_breaker(&name, Some(Breaker { tripped, ..fleet.breaker(&name) }));
            }
        }
    }

    /// Plans the nodes that have changed, or whose time has come.
    pub fn reflect(&mut self) {
        let now = Timestamp::now();
        self.flush(now);
        for (node, wants_pods) in self.index.fleet.reflect(now) {
            if !wants_pods {
                self.unwatched.remove(&node);
                if self.workloads.feeds.stop(&node) {
                    self.index.set_workloads(&node, None);
                }
            } else if self.focus.as_ref().is_none_or(|focus| focus.contains(&node)) {
                self.unwatched.insert(node);
            }
        }
        while self.workloads.feeds.keys().len() < WATCHED_DRAINS
            && let Some(node) = self.unwatched.pop_first()
        {
            self.workloads.start(node);
        }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.index.fleet
    }

    /// The object that is acted on under `name`.
    pub fn rollout(&self, name: &str) -> Option<&RolloutObject> {
        self.index.cache.catalog.active(name).map(AsRef::as_ref)
    }

    /// The rollout's earlier packages, or why they cannot be read.
    pub fn revisions(&self, rollout: &RolloutObject) -> Result<Revisions, String> {
        self.index.cache.catalog.revisions(rollout)
    }

    /// Each policy, and why its present version is refused if it is.
    pub fn policies(&self) -> impl Iterator<Item = (&FleetPolicy, Option<&str>)> {
        self.index.cache.pools.objects()
    }

    pub fn meta(&self, node: &str) -> Option<&NodeMetadata> {
        self.index.cache.metadata.get(node).map(Box::as_ref)
    }

    /// What the node's agent and other monitors have written.
    pub fn reports(&self, node: &str) -> Option<&Reports> {
        self.index.cache.reports.get(node).map(AsRef::as_ref)
    }

    /// The node's open faults, as its policy sees them.
    pub fn health(&self, node: &str) -> Option<&Health> {
        self.index.cache.events.get(node).map(|events| &**events)
    }

    /// The namespace in which NodeWright's operator holds its Lease.
    pub fn other_operator(&self) -> Option<&str> {
        self.index.cache.catalog.other_operator()
    }

    /// Why some kinds are missing from the picture.
    pub fn gaps(&self) -> impl Iterator<Item = &String> {
        self.gaps.values()
    }
}

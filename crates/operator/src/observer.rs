//! The leader's watches, index and planner with no executor, for those who only look. It cannot write.

mod preview;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::anyhow;
use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use haulout_api::FleetPolicy;
use haulout_health::Health;
use haulout_k8s::node::{Reports, Surface};
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{Breaker, Fleet};
use jiff::Timestamp;
use kube::core::Status;
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use tokio::sync::mpsc;

pub use self::preview::Proposal;
use crate::Charter;
use crate::client::{NOT_FOUND, Reader};
use crate::index::Index;
use crate::watch::{self, Change, Failure, Kind, Place, Update};
use crate::workloads::{Snapshot, WorkloadWatches};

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
    snapshots: mpsc::Receiver<Snapshot>,
    /// The only nodes whose pods are of interest, if not all are.
    focus: Option<BTreeSet<String>>,
    /// The nodes whose pods wait for a free watch.
    unwatched: BTreeSet<String>,
    /// The kinds that it does without, and why.
    gaps: BTreeMap<Kind, String>,
}

fn status(error: &watcher::Error) -> Option<&Status> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => Some(&**status),
        _ => None,
    }
}

fn is_refusal(failure: &Failure) -> bool {
    status(&failure.error).is_some_and(|status| status.code == NOT_FOUND || status.is_forbidden())
}

fn describe(Failure { plural, error, .. }: &Failure) -> String {
    match status(error) {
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
    pub async fn start(client: Client, charter: &Charter, focus: Option<BTreeSet<String>>) -> anyhow::Result<Self> {
        let reader = Reader { client, namespace: charter.settings.namespace.as_str().into() };
        let watches = watch::all(&reader, charter.nodewright_namespace.as_deref());
        let (workloads, snapshots) = WorkloadWatches::new(reader.clone());
        let mut fleet = Fleet::new(charter.settings.clone());
        // Tenancy only orders a queue, and an onlooker admits nobody from it.
        fleet.set_has_survey(true);
        let (kinds, changes) = (watches.len(), futures::stream::select_all(watches));
        let mut observer = Self {
            reader,
            index: Index::new(fleet),
            changes,
            workloads,
            snapshots,
            focus,
            unwatched: BTreeSet::new(),
            gaps: BTreeMap::new(),
        };

        while observer.index.kinds_listed() < kinds {
            match observer.changes.select_next_some().await {
                Change::Failed(failure)
                    if matches!(failure.kind, Kind::Config(_) | Kind::Rival | Kind::RivalRepairer) =>
                {
                    observer.index.watched(Change::ListEnds(failure.kind));
                    observer.gaps.insert(failure.kind, describe(&failure));
                }
                Change::Failed(failure) => return Err(anyhow!(describe(&failure))),
                change => observer.index.watched(change),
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
        self.workloads.nodes().any(|node| self.fleet().facts(node).is_some_and(|facts| facts.workloads.is_none()))
    }

    /// Waits until something has changed, and takes it in. Nothing is lost if this is dropped.
    pub async fn changed(&mut self) {
        tokio::select! {
            Some(change) = self.changes.next() => {
                let ready = std::iter::from_fn(|| self.changes.next().now_or_never().flatten()).take(BURST);
                std::iter::once(change).chain(ready).collect::<Vec<_>>().into_iter().for_each(|it| self.take(it));
            }
            Some(snapshot) = self.snapshots.recv() => self.workloads.deliver(snapshot, &mut self.index.fleet),
        }
    }

    /// A watch that has lost its connection resumes without a word, so only a refusal leaves a gap.
    fn take(&mut self, change: Change) {
        match &change {
            Change::Failed(failure) if is_refusal(failure) => _ = self.gaps.insert(failure.kind, describe(failure)),
            Change::ListEnds(kind) | Change::Update(Update { kind, .. }) => _ = self.gaps.remove(kind),
            Change::Failed(_) | Change::ListBegins(_) => {}
        }
        self.index.watched(change);
    }

    fn flush(&mut self, now: Timestamp) {
        let Index { pools, fleet, .. } = &mut self.index;
        pools.flush(fleet, now);
        // Somebody who may not read the latches still has each policy's word for its own.
        if self.gaps.contains_key(&Kind::Config(Place::Ours)) {
            for (policy, _) in pools.objects() {
                let mut conditions = policy.status.iter().flat_map(|status| &status.conditions);
                let tripped = conditions.any(|it| it.type_ == "BreakerTripped" && it.status == "True");
                let name = policy.name_any();
                fleet.set_breaker(&name, Some(Breaker { tripped, ..fleet.breaker(&name) }));
            }
        }
        self.index.assess();
        self.index.catalog.flush(&mut self.index.fleet, now);
    }

    /// Plans the nodes that have changed, or whose time has come.
    pub fn reflect(&mut self) {
        let now = Timestamp::now();
        self.flush(now);
        for (node, wants_pods) in self.index.fleet.reflect(now) {
            if !wants_pods {
                self.unwatched.remove(&node);
                self.workloads.stop(&node, &mut self.index.fleet);
            } else if self.focus.as_ref().is_none_or(|focus| focus.contains(&node)) {
                self.unwatched.insert(node);
            }
        }
        while self.workloads.nodes().len() < WATCHED_DRAINS
            && let Some(node) = self.unwatched.pop_first()
        {
            self.workloads.start(&node);
        }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.index.fleet
    }

    /// The object that is acted on under `name`.
    pub fn rollout(&self, name: &str) -> Option<&RolloutObject> {
        self.index.catalog.active(name).map(AsRef::as_ref)
    }

    /// Each policy, and why its present version is refused if it is.
    pub fn policies(&self) -> impl Iterator<Item = (&FleetPolicy, Option<&str>)> {
        self.index.pools.objects()
    }

    pub fn surface(&self, node: &str) -> Option<&Surface> {
        self.index.surfaces.get(node).map(Box::as_ref)
    }

    /// What the node's agent and other monitors have written.
    pub fn reports(&self, node: &str) -> Option<&Reports> {
        self.index.reports.get(node).map(AsRef::as_ref)
    }

    /// The node's open faults, as its policy sees them.
    pub fn health(&self, node: &str) -> Option<&Health> {
        self.index.events.get(node).map(|events| &**events)
    }

    /// The namespace in which NodeWright's operator holds its Lease.
    pub fn rival(&self) -> Option<&str> {
        self.index.catalog.rival()
    }

    /// Why some kinds are missing from the picture.
    pub fn gaps(&self) -> impl Iterator<Item = &String> {
        self.gaps.values()
    }
}

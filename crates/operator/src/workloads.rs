//! Other people's pods are watched only on the nodes that are being drained.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use haulout_k8s::pod::to_workload;
use haulout_k8s::watching::Retrying;
use haulout_planner::{Fleet, PodId, Workload};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::{Semaphore, mpsc};
use tokio::task;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::client::{REQUEST_TIMEOUT, Reader};

/// How many nodes' pods are being listed at once, at the start of their watches.
const LISTS: usize = 16;

pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// All the workloads of one node.
pub struct Snapshot {
    node: String,
    watcher: task::Id,
    workloads: BTreeMap<PodId, Workload>,
}

pub struct WorkloadWatches {
    cluster: Reader,
    watchers: BTreeMap<String, AbortOnDropHandle<()>>,
    snapshots: mpsc::Sender<Snapshot>,
    lists: Arc<Semaphore>,
}

impl WorkloadWatches {
    pub fn new(cluster: Reader) -> (Self, mpsc::Receiver<Snapshot>) {
        let (snapshots, receiver) = mpsc::channel(64);
        (Self { cluster, watchers: BTreeMap::new(), snapshots, lists: Arc::new(Semaphore::new(LISTS)) }, receiver)
    }

    pub fn start(&mut self, node: &str) {
        self.watchers.entry(node.to_owned()).or_insert_with(|| {
            let (cluster, snapshots, lists) = (self.cluster.clone(), self.snapshots.clone(), Arc::clone(&self.lists));
            AbortOnDropHandle::new(tokio::spawn(follow(cluster, node.to_owned(), snapshots, lists)))
        });
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &String> {
        self.watchers.keys()
    }

    pub fn stop(&mut self, node: &str, fleet: &mut Fleet) {
        if self.watchers.remove(node).is_some() {
            fleet.observe(node, |facts| (facts.workloads, facts.refusals) = Default::default());
        }
    }

    pub fn deliver(&self, Snapshot { node, watcher, workloads }: Snapshot, fleet: &mut Fleet) {
        if self.watchers.get(&node).is_some_and(|current| current.abort_handle().id() == watcher) {
            fleet.observe(&node, |facts| {
                facts.refusals.retain(|pod, _| workloads.contains_key(pod));
                facts.workloads = Some(workloads);
            });
        }
    }
}

async fn follow(cluster: Reader, node: String, snapshots: mpsc::Sender<Snapshot>, lists: Arc<Semaphore>) {
    let mut turn = lists.acquire().await.ok();
    let config = watcher::Config::default().fields(&on_node(&node));
    let mut events = watcher::watcher(cluster.all::<Pod>(), config).retrying(format!("the pods of {node}"));
    let mut pods = BTreeMap::<PodId, Workload>::new();
    let (mut listed, mut sent) = (false, None);
    // A list that hangs must not keep the other nodes from theirs.
    let turn_ends = Instant::now() + REQUEST_TIMEOUT;
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = sleep_until(turn_ends), if turn.is_some() => {
                turn = None;
                continue;
            }
            else => return,
        };
        turn.take_if(|_| !matches!(event, Ok(Event::Init)));
        if let Ok(Event::Apply(pod) | Event::Delete(pod)) = &event {
            pods.retain(|id, _| id.name != pod.name_any() || Some(&id.namespace) != pod.metadata.namespace.as_ref());
        }
        match event {
            Ok(Event::Init) => (pods, listed) = (BTreeMap::new(), false),
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                pods.extend(to_workload(pod, &cluster.namespace).map(|pod| (pod.id.clone(), pod)));
            }
            Ok(Event::Delete(_)) => {}
            Ok(Event::InitDone) => listed = true,
            Err(error) => warn!(node, %error, "cannot watch the node's pods, so its drain waits"),
        }
        if listed && sent.as_ref() != Some(&pods) {
            sent = Some(pods.clone());
            let snapshot = Snapshot { node: node.clone(), watcher: task::id(), workloads: pods.clone() };
            if snapshots.send(snapshot).await.is_err() {
                return;
            }
        }
    }
}

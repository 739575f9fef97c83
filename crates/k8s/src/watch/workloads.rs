//! Other people's pods are watched only on nodes that are being drained, or that take pods in spite of a fault.

use std::sync::Arc;

use futures::StreamExt;
use haulout_controller::Workloads;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::feeds::{Feed, Feeds};
use crate::client::{REQUEST_TIMEOUT, Reader};
use crate::pod::to_workload;
use crate::watch::Retrying;

/// How many nodes' pods are being listed at once, at the start of their watches.
const LISTS: usize = 16;

pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

pub struct WorkloadWatches {
    cluster: Reader,
    lists: Arc<Semaphore>,
    /// By node.
    pub feeds: Feeds<String, Workloads>,
}

impl WorkloadWatches {
    pub fn new(cluster: Reader) -> Self {
        Self { cluster, lists: Arc::new(Semaphore::new(LISTS)), feeds: Feeds::default() }
    }

    pub fn start(&mut self, node: String) {
        self.feeds.start(node.clone(), |feed| follow(self.cluster.clone(), node, feed, Arc::clone(&self.lists)));
    }
}

async fn follow(cluster: Reader, node: String, feed: Feed<String, Workloads>, lists: Arc<Semaphore>) {
    let mut turn = lists.acquire().await.ok();
    let config = watcher::Config::default().fields(&on_node(&node));
    let mut events = watcher::watcher(cluster.all::<Pod>(), config).retrying(format!("the pods of {node}"));
    let mut pods = Workloads::new();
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
            Ok(Event::Init) => (pods, listed) = (Workloads::new(), false),
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                pods.extend(to_workload(pod, &cluster.namespace).map(|pod| (pod.id.clone(), pod)));
            }
            Ok(Event::Delete(_)) => {}
            Ok(Event::InitDone) => listed = true,
            Err(error) => warn!(node, %error, "cannot watch the node's pods, so any drain of it waits"),
        }
        if listed && sent.as_ref() != Some(&pods) {
            sent = Some(pods.clone());
            feed.send(pods.clone()).await;
        }
    }
}

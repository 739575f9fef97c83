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

use super::extent::cached;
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
    config: watcher::Config,
    lists: Arc<Semaphore>,
    /// By node.
    pub feeds: Feeds<String, Workloads>,
}

impl WorkloadWatches {
    /// Each begins with a consistent list, as a drain needs.
    pub fn new(cluster: Reader) -> Self {
        let (config, lists) = (watcher::Config::default(), Arc::new(Semaphore::new(LISTS)));
        Self { cluster, config, lists, feeds: Feeds::default() }
    }

    /// For those who only look. etcd has no index by node, so it would read the cluster's pods once for each.
    pub fn from_cache(cluster: Reader) -> Self {
        Self { config: cached(), ..Self::new(cluster) }
    }

    pub fn start(&mut self, node: String) {
        let (cluster, config) = (self.cluster.clone(), self.config.clone().fields(&on_node(&node)));
        self.feeds.start(node.clone(), |feed| follow(cluster, config, node, feed, Arc::clone(&self.lists)));
    }
}

async fn follow(
    cluster: Reader,
    config: watcher::Config,
    node: String,
    feed: Feed<String, Workloads>,
    lists: Arc<Semaphore>,
) {
    let mut turn = lists.acquire().await.ok();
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

#[cfg(test)]
#[tokio::test]
async fn only_an_observer_lists_a_nodes_pods_from_the_cache() {
    let first_query = async |watches: fn(Reader) -> WorkloadWatches| {
        let (sender, mut queries) = tokio::sync::mpsc::unbounded_channel();
        let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            _ = sender.send(request.uri().query().unwrap_or_default().to_owned());
            std::future::pending::<Result<http::Response<kube::client::Body>, std::convert::Infallible>>()
        });
        let mut watches = watches(Reader::new(kube::Client::new(server, "haulout"), "haulout"));
        watches.start("gpu-1".into());
        queries.recv().await.unwrap()
    };
    let (consistent, cached) =
        (first_query(WorkloadWatches::new).await, first_query(WorkloadWatches::from_cache).await);
    assert!(consistent.contains("gpu-1") && !consistent.contains("resourceVersion"), "{consistent}");
    assert!(cached.contains("gpu-1") && cached.contains("resourceVersion=0") && !cached.contains("limit"), "{cached}");
}

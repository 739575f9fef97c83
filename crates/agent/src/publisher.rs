//! Keeps the node's `NodeHealth` equal to what is on disk.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use haulout_api::node_health::{NodeHealth, NodeHealthSpec};
use haulout_health::Health;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Client, Resource};
use tokio::time::{Instant, sleep_until, timeout};

use crate::boot::Boot;
use crate::metrics::Metrics;
use crate::store::Store;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// The least time between writes that concern no fatal fault. A crashing job can raise a distinct Xid on every SM.
const MINOR_WRITE_GAP: Duration = Duration::from_secs(1);

/// A `NodeHealth` that we cannot parse must not stop the watch that lets us mend it.
type Stored = DeserializeGuard<NodeHealth>;

pub(crate) struct Publisher {
    client: Client,
    node: String,
    store: Store,
    boot: Arc<Boot>,
    metrics: Metrics,
    /// `None` while the Node is unknown or absent. A report without an owner would never be collected.
    node_uid: Option<String>,
    /// The report as last seen. It may be stale, so it can spare us a write but is never the basis of one.
    seen: Option<NodeHealth>,
    next_minor_write: Instant,
}

impl Publisher {
    pub fn new(client: Client, node: String, store: Store, boot: Arc<Boot>, metrics: Metrics) -> Self {
        Self { client, node, store, boot, metrics, node_uid: None, seen: None, next_minor_write: Instant::now() }
    }

    /// Publishes after every change of the ledger, the Node or the report. The watches retry for ever.
    pub async fn run(mut self) {
        let mut nodes = pin!(watch_object(Api::<Node>::all(self.client.clone()), &self.node).default_backoff());
        let mut reports = pin!(watch_object(Api::<Stored>::all(self.client.clone()), &self.node).default_backoff());
        let mut commits = self.store.subscribe();
        let mut due = None;
        // The delay that led to `due`, while attempts are failing.
        let mut backoff = None;
        loop {
            let is_due = tokio::select! {
                node = nodes.next() => {
                    match node {
                        Some(Ok(node)) => self.see_node(node),
                        Some(Err(error)) => tracing::warn!(%error, "cannot watch the Node; faults wait on disk"),
                        None => return,
                    }
                    false
                }
                report = reports.next() => {
                    match report {
                        Some(Ok(report)) => self.seen = report.and_then(|stored| stored.0.ok()),
                        Some(Err(error)) => tracing::warn!(%error, "cannot watch the NodeHealth"),
                        None => return,
                    }
                    false
                }
                Ok(()) = commits.changed() => false,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => true,
            };
            // A storm of events must not become a storm of retries.
            if backoff.is_some() && !is_due {
                continue;
            }
            match timeout(ATTEMPT_TIMEOUT, self.publish()).await.context("the API server did not answer").flatten() {
                Ok(later) => (due, backoff) = (later, None),
                Err(error) => {
                    let delay = backoff.map_or(FIRST_RETRY, |last| LAST_RETRY.min(last * 2));
                    tracing::warn!(?delay, "cannot publish NodeHealth {}, and will try again: {error:#}", self.node);
                    (due, backoff) = (Some(Instant::now() + delay), Some(delay));
                }
            }
        }
    }

    fn see_node(&mut self, node: Option<Node>) {
        let Some(node) = node else {
            tracing::warn!(node = self.node, "there is no such Node; faults wait on disk until it registers");
            self.node_uid = None;
            return;
        };
        self.node_uid = node.metadata.uid;
        self.boot.node_reports(node.status.and_then(|status| status.node_info).unwrap_or_default().boot_id);
    }

    /// Brings the report up to date, or says when to come back.
    async fn publish(&mut self) -> anyhow::Result<Option<Instant>> {
        self.metrics.published.set(0);
        let Some(node_uid) = self.node_uid.clone() else { return Ok(None) };
        let wanted = self.wanted(node_uid).await?;
        match &self.seen {
            Some(seen) if is_current(seen, &wanted) => {}
            Some(seen) if is_minor(&seen.spec, &wanted.spec) && Instant::now() < self.next_minor_write => {
                return Ok(Some(self.next_minor_write));
            }
            _ => self.seen = Some(self.write(wanted).await?),
        }
        self.metrics.published.set(1);
        Ok(None)
    }

    /// The report that the ledger calls for, once it has been told what only the API server knows.
    async fn wanted(&self, node_uid: String) -> anyhow::Result<NodeHealth> {
        if !self.store.committed().ledger.has_adopted() {
            let published = inheritance(self.read().await?, &node_uid)?;
            self.store
                .commit(|ledger, _, now| {
                    ledger.adopt(published, now);
                    Ok(())
                })
                .await?;
        }
        if self.store.committed().ledger.health().faults.iter().any(|fault| fault.boot_id.is_empty()) {
            self.store
                .commit(|ledger, boot_id, _| {
                    ledger.learn_boot(boot_id);
                    Ok(())
                })
                .await?;
        }
        let health = self.store.committed().ledger.health().clone();
        Ok(NodeHealth::for_node(
            &self.node,
            NodeHealthSpec { node_uid, boot_id: self.boot.id(), health, inherited: String::new() },
        ))
    }

    async fn read(&self) -> anyhow::Result<Option<Stored>> {
        Api::all(self.client.clone()).get_opt(&self.node).await.context("reading it failed")
    }

    async fn write(&mut self, wanted: NodeHealth) -> anyhow::Result<NodeHealth> {
        let api = Api::<NodeHealth>::all(self.client.clone());
        let params = PostParams { field_manager: Some("haulout-agent".to_owned()), ..PostParams::default() };
        let written = match self.read().await? {
            Some(DeserializeGuard(Ok(stored))) if is_current(&stored, &wanted) => return Ok(stored),
            Some(stored) => {
                // Keeps others' labels, and the resourceVersion that guards the write.
                let metadata =
                    ObjectMeta { owner_references: wanted.metadata.owner_references, ..stored.meta().clone() };
                api.replace(&self.node, &params, &NodeHealth { metadata, ..wanted })
                    .await
                    .context("updating it failed")?
            }
            None => api.create(&params, &wanted).await.context("creating it failed (is the CRD installed?)")?,
        };
        self.metrics.writes.inc();
        self.next_minor_write = Instant::now() + MINOR_WRITE_GAP;
        Ok(written)
    }
}

/// The faults that an agent with an empty state folder starts from.
fn inheritance(stored: Option<Stored>, node_uid: &str) -> anyhow::Result<Health> {
    match stored {
        Some(DeserializeGuard(Ok(report))) if report.spec.node_uid == node_uid => Ok(report.spec.health),
        // An earlier Node of this name may have been another machine.
        Some(DeserializeGuard(Ok(_))) | None => Ok(Health::default()),
        Some(DeserializeGuard(Err(invalid))) => bail!(
            "it may hold open faults that this agent cannot read ({}); upgrade the agent, or delete the object",
            invalid.error
        ),
    }
}

fn is_current(stored: &NodeHealth, wanted: &NodeHealth) -> bool {
    stored.spec == wanted.spec && stored.metadata.owner_references == wanted.metadata.owner_references
}

/// Whether the change is one that no cordon or release waits for.
fn is_minor(stored: &NodeHealthSpec, wanted: &NodeHealthSpec) -> bool {
    (&stored.node_uid, &stored.boot_id) == (&wanted.node_uid, &wanted.boot_id)
        && stored.health.fatal().eq(wanted.health.fatal())
}

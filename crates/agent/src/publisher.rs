//! Keeps the node's `NodeHealth` equal to what is on disk.

use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use haulout_api::node_health::{Inventory, NodeHealth, NodeHealthSpec};
use haulout_health::{Ledger, Monitor, MonitorStatus};
use haulout_k8s::QuarantineView;
use haulout_k8s::watch::Retrying;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::watch_object;
use kube::{Client, Resource};
use tokio::time::{Instant, sleep_until, timeout};

use crate::inheritance::{self, Inheritance};
use crate::{Handles, inventory};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// The least time between writes that concern no fatal fault. A crashing job can raise a distinct Xid on every SM.
const MINOR_WRITE_GAP: Duration = Duration::from_secs(1);

/// A `NodeHealth` that we cannot parse must not stop the watch that lets us fix it.
type Stored = DeserializeGuard<NodeHealth>;

struct Publisher {
    client: Client,
    agent: Handles,
    firmware: Inventory,
    /// `None` while the Node is unknown or absent. A report without an owner would never be collected.
    registered: Option<Registered>,
    /// The quarantine that the ledger was last told of, and the `inherited` that came of it.
    inherited: Option<(QuarantineView, String)>,
    /// The report as last seen. It may be stale, so a write that rests on it is guarded by its version.
    seen: Option<NodeHealth>,
    next_minor_write: Instant,
}

#[derive(Clone)]
struct Registered {
    uid: String,
    quarantine: QuarantineView,
}

/// Publishes after every change of the ledger, the Node or the report. The watches retry for ever.
pub(crate) async fn run(client: Client, agent: Handles) {
    let next_minor_write = Instant::now();
    let firmware = inventory::of_firmware(&agent.host.root);
    Publisher { client, agent, firmware, registered: None, inherited: None, seen: None, next_minor_write }.run().await
}

impl Publisher {
    async fn run(mut self) {
        let name = self.agent.host.node.clone();
        let mut nodes = watch_object(Api::<Node>::all(self.client.clone()), &name).retrying("the Node".into());
        let mut reports =
            watch_object(Api::<Stored>::all(self.client.clone()), &name).retrying("the NodeHealth".into());
        let mut commits = self.agent.store.subscribe();
        let mut elsewhere = self.agent.surroundings.report.subscribe();
        let mut statuses = self.agent.surroundings.statuses.subscribe();
        let mut unstored = self.agent.surroundings.unstored.subscribe();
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
                Ok(()) = elsewhere.changed() => false,
                Ok(()) = statuses.changed() => false,
                Ok(()) = unstored.changed() => false,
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
                    tracing::warn!(?delay, "cannot publish NodeHealth {name}, and will try again: {error:#}");
                    (due, backoff) = (Some(Instant::now() + delay), Some(delay));
                }
            }
        }
    }

    fn see_node(&mut self, node: Option<Node>) {
        let Handles { host, boot, store, surroundings, .. } = &self.agent;
        let out_for = node.as_ref().and_then(|node| crate::patterns::quarantine_of(&node.metadata));
        store.facts.send_if_modified(|facts| std::mem::replace(&mut facts.quarantine, out_for.clone()) != out_for);
        let Some(node) = node else {
            tracing::warn!(node = host.node, "there is no such Node; faults wait on disk until it registers");
            self.registered = None;
            return;
        };
        let quarantine = QuarantineView::of(&node.metadata);
        self.registered = node.metadata.uid.map(|uid| Registered { uid, quarantine });
        let labels = Some(node.metadata.labels.unwrap_or_default());
        surroundings.labels.send_if_modified(|known| std::mem::replace(known, labels.clone()) != labels);
        boot.node_reports(node.status.and_then(|status| status.node_info).unwrap_or_default().boot_id);
    }

    /// Brings the report up to date, or says when to come back.
    async fn publish(&mut self) -> anyhow::Result<Option<Instant>> {
        self.agent.metrics.published.set(0);
        let Some(registered) = self.registered.clone() else { return Ok(None) };
        let wanted = self.wanted(registered).await?;
        match &self.seen {
            Some(seen) if is_current(seen, &wanted) => {}
            Some(seen) if is_minor(&seen.spec, &wanted.spec) && Instant::now() < self.next_minor_write => {
                return Ok(Some(self.next_minor_write));
            }
            _ => self.seen = Some(self.write(wanted).await?),
        }
        self.agent.metrics.published.set(1);
        Ok(None)
    }

    /// The report that the ledger calls for, once it has been told what only the API server knows.
    async fn wanted(&mut self, node: Registered) -> anyhow::Result<NodeHealth> {
        let inherited = self.inherit(&node).await?;
        let Handles { host, boot, store, surroundings, .. } = &self.agent;
        let cleared = surroundings.report.borrow().as_ref().map(|it| it.cleared.clone()).unwrap_or_default();
        let ledger = store.committed().ledger;
        if ledger.health().faults.iter().any(|fault| fault.boot_id.is_empty() || cleared.contains(&fault.id)) {
            let closed = cleared.clone();
            let learn = move |ledger: &mut Ledger, boot_id: &str, _| {
                ledger.learn_boot(boot_id);
                ledger.close(&closed);
            };
            store.edit(learn).await?;
        }
        let ledger = store.committed().ledger;
        let mut health = ledger.health().clone();
        for fault in surroundings.unstored.borrow().values().flatten().filter(|fault| !cleared.contains(&fault.id)) {
            health.checks.insert(fault.event.check_name.clone());
            health.faults.push(fault.clone());
        }
        let health = health.into();
        let stock = ledger.notes(&Monitor::Gpu.to_string()).unwrap_or_default();
        let inventory = inventory::with_gpus(&self.firmware, &stock).map(Box::new);
        // A monitor that has yet to speak keeps its last word, so that a restart of the agent writes nothing. Its
        // word from another boot would pass for evidence that the node is well.
        let of_this_boot = self.seen.as_ref().filter(|seen| seen.spec.boot_id == boot.id());
        let mut monitors = of_this_boot.map(|seen| seen.spec.monitors.clone()).unwrap_or_default();
        monitors.extend(surroundings.statuses.borrow().clone());
        let spec = NodeHealthSpec { node_uid: node.uid, boot_id: boot.id(), health, inherited, monitors, inventory };
        Ok(NodeHealth::for_node(&host.node, spec))
    }

    async fn inherit(&mut self, node: &Registered) -> anyhow::Result<String> {
        if let Some((_, digest)) = self.inherited.as_ref().filter(|(told, _)| *told == node.quarantine) {
            return Ok(digest.clone());
        }
        // Should this attempt be cut short, the ledger may have been told either quarantine.
        self.inherited = None;
        let published = match self.agent.store.committed().ledger.has_adopted() {
            true => None,
            false => Some(inheritance::published(self.read().await?, &node.uid)?),
        };
        let inheritance =
            Inheritance { published, quarantine: node.quarantine.clone(), booted: self.agent.boot.began() };
        let digest = self.agent.store.edit(|ledger, boot_id, now| inheritance.apply(ledger, boot_id, now)).await?;
        self.inherited = Some((node.quarantine.clone(), digest.clone()));
        Ok(digest)
    }

    async fn read(&self) -> anyhow::Result<Option<Stored>> {
        Api::all(self.client.clone()).get_opt(&self.agent.host.node).await.context("reading it failed")
    }

    async fn write(&mut self, wanted: NodeHealth) -> anyhow::Result<NodeHealth> {
        // A cordon may be waiting, so the report is read only if it turns out not to be as last seen.
        let over_seen = match &self.seen {
            Some(seen) => Some(self.replace(seen.meta(), wanted.clone()).await),
            None => None,
        };
        let is_outdated = |result: &kube::Result<_>| matches!(result, Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found());
        let written = match over_seen.filter(|result| !is_outdated(result)) {
            Some(result) => result.context("updating it failed")?,
            None => match self.read().await? {
                Some(DeserializeGuard(Ok(stored))) if is_current(&stored, &wanted) => return Ok(stored),
                Some(stored) => self.replace(stored.meta(), wanted).await.context("updating it failed")?,
                None => {
                    let created = Api::all(self.client.clone()).create(&params(), &wanted).await;
                    created.context("creating it failed (is the CRD installed?)")?
                }
            },
        };
        self.agent.metrics.writes.inc();
        self.next_minor_write = Instant::now() + MINOR_WRITE_GAP;
        Ok(written)
    }

    /// Keeps others' labels, and the resourceVersion that guards the write.
    async fn replace(&self, stored: &ObjectMeta, wanted: NodeHealth) -> kube::Result<NodeHealth> {
        let metadata = ObjectMeta { owner_references: wanted.metadata.owner_references, ..stored.clone() };
        let report = NodeHealth { metadata, ..wanted };
        Api::all(self.client.clone()).replace(&self.agent.host.node, &params(), &report).await
    }
}

fn params() -> PostParams {
    PostParams { field_manager: Some("haulout-agent".to_owned()), ..PostParams::default() }
}

fn is_current(stored: &NodeHealth, wanted: &NodeHealth) -> bool {
    stored.spec == wanted.spec && stored.metadata.owner_references == wanted.metadata.owner_references
}

/// Whether the change is one that no cordon or release waits for.
fn is_minor(stored: &NodeHealthSpec, wanted: &NodeHealthSpec) -> bool {
    let mut watching = stored.monitors.iter().filter(|(_, was)| **was == MonitorStatus::WATCHING);
    (&stored.node_uid, &stored.boot_id, &stored.inherited) == (&wanted.node_uid, &wanted.boot_id, &wanted.inherited)
        && stored.health.fatal().eq(wanted.health.fatal())
        && watching.all(|(name, was)| wanted.monitors.get(name) == Some(was))
}

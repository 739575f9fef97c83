//! What the operator's objects tell the agent: where the hub is, what was reported elsewhere, and its policy's settings.
//!
//! The last word of each stands while the API server is away. None of them is needed to take a fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use haulout_api::fleet_policy::Monitors;
use haulout_api::node_report::NodeReportSpec;
use haulout_api::{FleetPolicy, NodeReport};
use haulout_health::{Dedup, Fault, Ledger, Monitor, MonitorState, MonitorStatus};
use haulout_k8s::governing::{self, Policies};
use haulout_k8s::watch::{Retrying, guarded};
use haulout_proto::directory::{CONFIG_MAP, Directory};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, watch_object};
use kube::{Api, Client};
use tokio::sync::watch;

use crate::store::Store;

/// The owner of the ledger's notes that hold the monitors' settings, so that they apply while the API server is down.
pub(crate) const SETTINGS: &str = "settings";
const DISK_RETRY: Duration = Duration::from_secs(10);

/// The defaults, until a policy's have been stored.
pub(crate) fn stored_settings(ledger: &Ledger) -> Monitors {
    ledger.notes(SETTINGS).unwrap_or_default()
}

#[derive(Clone, Default)]
pub(crate) enum HubState {
    #[default]
    Unknown,
    Off,
    At(Arc<Directory>),
}

impl HubState {
    pub fn directory(&self) -> Option<&Arc<Directory>> {
        if let Self::At(directory) = self { Some(directory) } else { None }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    pub hub: watch::Sender<HubState>,
    /// `None` until it has been read. An absent one is empty.
    pub report: watch::Sender<Option<NodeReportSpec>>,
    /// The Node's, once the publisher has seen it.
    pub labels: watch::Sender<Option<BTreeMap<String, String>>>,
    /// The API server has answered that it will not list the FleetPolicies, so there is no use in waiting for them.
    pub are_policies_refused: watch::Sender<bool>,
    /// The FleetPolicy that governs the node.
    pub policy: watch::Sender<Option<String>>,
    /// What the built-in monitors say of themselves.
    pub statuses: watch::Sender<BTreeMap<String, MonitorStatus>>,
    /// Their fatal faults that the disk will not take. One may be that very disk's, so they are published all the same.
    pub unstored: watch::Sender<BTreeMap<Monitor, Vec<Fault>>>,
    /// Those that have been silent for too long.
    pub hung: watch::Sender<BTreeSet<Monitor>>,
}

impl Surroundings {
    /// Publishes whether a monitor can see, and logs each change.
    pub fn see(&self, monitor: Monitor, status: MonitorStatus) {
        let name = monitor.to_string();
        self.statuses.send_if_modified(|statuses| {
            if statuses.get(&name) == Some(&status) {
                return false;
            }
            match status.state {
                MonitorState::Blind if status.paused => {
                    tracing::info!(monitor = name, "a monitor pauses: {}", status.reason)
                }
                MonitorState::Blind => tracing::warn!(monitor = name, "a monitor is blind: {}", status.reason),
                MonitorState::Absent => tracing::info!(monitor = name, "a monitor is off: {}", status.reason),
                state => tracing::info!(monitor = name, ?state, "a monitor's state changed"),
            }
            statuses.insert(name, status);
            true
        });
    }

    /// The watches retry for ever.
    pub async fn follow(&self, client: Client, namespace: &str, node: &str, store: &Store) {
        tokio::select! {
            () = self.follow_hub(Api::namespaced(client.clone(), namespace)) => {}
            () = self.follow_report(Api::all(client.clone()), node) => {}
            () = self.follow_policies(Api::all(client), store) => {}
        }
    }

    async fn follow_hub(&self, api: Api<ConfigMap>) {
        let mut versions = watch_object(api, CONFIG_MAP).retrying(format!("the ConfigMap {CONFIG_MAP}"));
        while let Some(version) = versions.next().await {
            match version.map(|stored| stored.as_ref().map(Directory::from_config_map)) {
                Ok(None) => drop(self.hub.send_replace(HubState::Off)),
                Ok(Some(Ok(directory))) => drop(self.hub.send_replace(HubState::At(Arc::new(directory)))),
                Ok(Some(Err(cause))) => tracing::warn!("cannot use the ConfigMap {CONFIG_MAP}: {cause}"),
                Err(error) => tracing::warn!(%error, "cannot watch the ConfigMap {CONFIG_MAP}; check --namespace"),
            }
        }
    }

    async fn follow_report(&self, api: Api<DeserializeGuard<NodeReport>>, node: &str) {
        let mut versions = watch_object(api, node).retrying("the NodeReport".into());
        while let Some(version) = versions.next().await {
            match version {
                Ok(stored) => {
                    let spec = stored.and_then(|stored| Some(stored.0.ok()?.spec));
                    self.report.send_replace(Some(spec.unwrap_or_default()));
                }
                Err(error) => tracing::warn!(%error, "cannot watch the NodeReport"),
            }
        }
    }

    async fn follow_policies(&self, api: Api<FleetPolicy>, store: &Store) {
        let mut events = guarded(api, watcher::Config::default().any_semantic());
        let mut labels = self.labels.subscribe();
        let mut policies = Policies::default();
        let mut is_unsaved = false;
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(Ok(event)) => policies.see(event, own_part),
                    Some(Err(error)) => {
                        tracing::warn!(%error, "cannot watch FleetPolicies");
                        if let watcher::Error::InitialListFailed(kube::Error::Api(status)) = &error
                            && matches!(status.code, 403 | 404)
                        {
                            self.are_policies_refused.send_replace(true);
                        }
                    }
                    None => return,
                },
                Ok(()) = labels.changed() => {}
                () = tokio::time::sleep(DISK_RETRY), if is_unsaved => {}
            }
            let wanted = labels.borrow().as_ref().map(|labels| policies.governing(labels).cloned().unwrap_or_default());
            is_unsaved = false;
            if let Some((name, dedup, monitors)) = wanted.filter(|_| policies.is_complete()) {
                self.policy.send_replace(name);
                let save = move |ledger: &mut Ledger, _: &str, _| {
                    ledger.set_dedup(dedup);
                    ledger.set_notes(SETTINGS, Arc::new(serde_json::json!(monitors)));
                };
                is_unsaved = store.edit(save).await.is_err();
            }
        }
    }
}

/// The rest of a policy is for the operator to judge.
fn own_part(policy: &FleetPolicy) -> Result<(Option<String>, Dedup, Monitors), String> {
    policy.spec.monitors.check_agents()?;
    Ok((policy.metadata.name.clone(), governing::dedup(policy)?, policy.spec.monitors.clone()))
}

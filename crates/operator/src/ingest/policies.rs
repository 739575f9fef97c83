//! What each node's policy makes of its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use haulout_api::FleetPolicy;
use haulout_api::fleet_policy::{MonitorSummary, Monitors, RedfishProvider};
use haulout_health::Dedup;
use haulout_k8s::fleet_policy::{FleetPolicyExt, Judge};
use haulout_k8s::governing;
use haulout_k8s::watch::guarded;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::DeserializeGuard;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;

/// The last good version of a policy.
pub struct Prepared {
    pub name: String,
    pub selector: Option<LabelSelector>,
    pub monitors: Monitors,
    pub redfish: Option<RedfishProvider>,
    pub(crate) dedup: Dedup,
    /// Absent if it would change no event.
    pub(crate) judge: Option<Judge>,
}

#[derive(Clone, Default)]
pub(crate) struct Policies {
    good: watch::Sender<governing::Policies<Arc<Prepared>>>,
    /// From each policy's status, whether or not its spec is good.
    shown: Arc<Mutex<BTreeMap<String, Vec<MonitorSummary>>>>,
}

impl Policies {
    pub async fn follow(&self, api: Api<FleetPolicy>) {
        let mut events = guarded(api, watcher::Config::default());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    self.note_status(&event);
                    self.good.send_modify(|policies| policies.see(event, prepare));
                }
                Err(error) => tracing::warn!(%error, "the hub cannot watch FleetPolicies"),
            }
        }
    }

    fn note_status(&self, event: &watcher::Event<DeserializeGuard<FleetPolicy>>) {
        match event {
            watcher::Event::Apply(stored) | watcher::Event::InitApply(stored) => {
                let status = stored.0.as_ref().ok().and_then(|policy| policy.status.as_ref());
                self.shown.lock().insert(stored.name_any(), status.map(|it| it.monitors.clone()).unwrap_or_default());
            }
            watcher::Event::Delete(stored) => drop(self.shown.lock().remove(&stored.name_any())),
            watcher::Event::Init | watcher::Event::InitDone => {}
        }
    }

    /// What a policy's status says of its monitors. A change is announced to [subscribers](Self::subscribe).
    pub fn shown(&self, policy: &str) -> Vec<MonitorSummary> {
        self.shown.lock().get(policy).cloned().unwrap_or_default()
    }

    pub fn subscribe(&self) -> watch::Receiver<governing::Policies<Arc<Prepared>>> {
        self.good.subscribe()
    }

    pub fn is_complete(&self) -> bool {
        self.good.borrow().is_complete()
    }

    pub fn governing(&self, labels: &BTreeMap<String, String>) -> Option<Arc<Prepared>> {
        self.good.borrow().governing(labels).cloned()
    }

    pub fn any_refines(&self) -> bool {
        self.good.borrow().all().any(|policy| policy.judge.is_some())
    }
}

fn prepare(policy: &FleetPolicy) -> Result<Arc<Prepared>, String> {
    let (compiled, faults) = (policy.compile()?, &policy.spec.faults);
    let refines = faults.enrichment.is_some() || !faults.overrides.is_empty();
    let judge = Some(compiled.judge).filter(|_| refines);
    let (selector, monitors) = (policy.spec.node_selector.clone(), policy.spec.monitors.clone());
    let redfish = faults.repair.provider.as_ref().and_then(|provider| provider.redfish.clone());
    Ok(Arc::new(Prepared {
        name: policy.name_any(),
        selector,
        monitors,
        redfish,
        dedup: governing::dedup(policy)?,
        judge,
    }))
}

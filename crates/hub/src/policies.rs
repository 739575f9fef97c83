//! What each node's policy makes of its events.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use haulout_api::FleetPolicy;
use haulout_api::fleet_policy::Judge;
use haulout_api::governing;
use haulout_health::Dedup;
use kube::Api;
use kube::core::DeserializeGuard;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::watch;

pub(crate) struct Prepared {
    pub dedup: Dedup,
    /// Absent if it would change no event.
    pub judge: Option<Judge>,
}

#[derive(Clone, Default)]
pub(crate) struct Policies(watch::Sender<governing::Policies<Arc<Prepared>>>);

impl Policies {
    pub async fn follow(&self, api: Api<DeserializeGuard<FleetPolicy>>) {
        let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => self.0.send_modify(|policies| policies.see(event, prepare)),
                Err(error) => tracing::warn!(%error, "the hub cannot watch FleetPolicies"),
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.0.borrow().is_complete()
    }

    pub fn governing(&self, labels: &BTreeMap<String, String>) -> Option<Arc<Prepared>> {
        self.0.borrow().governing(labels).cloned()
    }

    pub fn any_refines(&self) -> bool {
        self.0.borrow().all().any(|policy| policy.judge.is_some())
    }
}

fn prepare(policy: &FleetPolicy) -> Result<Arc<Prepared>, String> {
    let faults = &policy.spec.faults;
    let refines = faults.enrichment.is_some() || !faults.overrides.is_empty();
    let judge = Some(Judge::new(faults)?).filter(|_| refines);
    Ok(Arc::new(Prepared { dedup: governing::dedup(policy)?, judge }))
}

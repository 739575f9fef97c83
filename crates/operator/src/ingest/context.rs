//! What the hub offers the monitors that run in the operator itself.
//!
//! They share its watches of `FleetPolicy` and `NodeReport`, so that monitors which are not set cost nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use haulout_api::fleet_policy::MonitorSummary;
use haulout_health::HealthEvent;
use haulout_k8s::governing;
use tokio::sync::watch;

use crate::ingest::outbox::Outbox;
use crate::ingest::{Error, Prepared, Reports, Session};

#[derive(Clone)]
pub struct MonitorContext {
    pub(crate) reports: Reports,
    pub(crate) outbox: Outbox,
}

/// The faults that built-in monitors have open in `NodeReport`s, as far as a watch has told.
#[derive(Debug, Default)]
pub struct Signed {
    /// Whether a whole list has been seen.
    pub is_complete: bool,
    /// By the node's name: its UID, and the faults.
    pub nodes: BTreeMap<String, (String, Vec<HealthEvent>)>,
}

impl MonitorContext {
    pub fn session(&self) -> &Session {
        self.reports.session()
    }

    pub fn policies(&self) -> watch::Receiver<governing::Policies<Arc<Prepared>>> {
        self.reports.policies().subscribe()
    }

    /// What a policy's status says of its monitors. A change is announced by [`policies`](Self::policies).
    pub fn shown(&self, policy: &str) -> Vec<MonitorSummary> {
        self.reports.policies().shown(policy)
    }

    pub fn signed(&self) -> watch::Receiver<Signed> {
        self.reports.signed.subscribe()
    }

    /// Every fault in the node's report, from a consistent read.
    pub async fn faults(&self, node: &str) -> Result<Vec<HealthEvent>, Error> {
        self.reports.faults(node).await
    }

    /// Returns once the events are stored. They are exported afterwards.
    pub async fn publish(&self, events: Vec<HealthEvent>) -> Result<(), Error> {
        self.reports.publish(events.clone()).await?;
        self.outbox.post(events);
        Ok(())
    }
}

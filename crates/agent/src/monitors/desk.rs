//! The agent's side of a built-in monitor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use haulout_health::{Fault, HealthEvent, Monitor, Sight};
use haulout_monitor::{Desk, Host};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Supervisor;

const DISK_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct AgentDesk {
    pub monitor: Monitor,
    pub agent: Supervisor,
}

impl Desk for AgentDesk {
    fn host(&self) -> &Host {
        &self.agent.host
    }

    fn boot_id(&self) -> String {
        self.agent.boot.id()
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        self.agent.surroundings.labels.borrow().clone()
    }

    fn open_faults(&self) -> Vec<Fault> {
        self.agent.store.committed().ledger.health().faults.clone()
    }

    fn notes<T: DeserializeOwned>(&self) -> Option<T> {
        self.agent.store.committed().ledger.notes(&self.monitor.to_string())
    }

    async fn report<T: Serialize + Sync>(&self, mut events: Vec<HealthEvent>, notes: &T) {
        for event in &mut events {
            event.node_name.clone_from(&self.agent.host.node);
            self.monitor.sign(event);
        }
        let notes = Arc::new(serde_json::to_value(notes).unwrap_or_default());
        while self.agent.store.record_own(self.monitor, events.clone(), notes.clone()).await.is_err() {
            tokio::time::sleep(DISK_RETRY).await;
        }
    }

    fn see(&self, sight: Sight) {
        self.agent.surroundings.see(self.monitor, sight);
    }
}

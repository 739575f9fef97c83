//! The agent's side of a built-in monitor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use haulout_health::{Fault, HealthEvent, Ledger, Monitor, MonitorStatus};
use haulout_monitors::context::{Host, MonitorContext};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::built_in::checks_of;
use crate::Handles;
use crate::store::Error;

const DISK_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct AgentContext {
    pub monitor: Monitor,
    agent: Handles,
    has_spoken: Arc<Notify>,
}

impl AgentContext {
    pub fn new(monitor: Monitor, agent: &Handles) -> Self {
        Self { monitor, agent: agent.clone(), has_spoken: Arc::default() }
    }

    /// Speaks for a monitor that cannot.
    pub fn see_nothing(&self, reason: &str) {
        self.see(self.blindness(reason));
    }

    /// It names the checks that have a condition, so a node without GPUs gains none.
    fn blindness(&self, reason: &str) -> MonitorStatus {
        let (own, ledger) = (checks_of(self.monitor), self.agent.store.committed().ledger);
        MonitorStatus::blind(reason, ledger.health().checks.iter().filter(|check| own.contains(check)).cloned())
    }

    /// Only once, so that the faults keep their ids for as long as the disk fails.
    fn publish_unstored(&self, events: &[HealthEvent]) {
        let stored = self.agent.store.committed().ledger;
        let mut ledger = Ledger::clone(&stored);
        ledger.record_what_fits(&mut events.to_vec(), &self.boot_id(), Timestamp::now());
        let new = ledger.health().fatal().filter(|fault| !stored.health().faults.contains(fault)).cloned().collect();
        self.agent
            .surroundings
            .unstored
            .send_if_modified(|all| !all.contains_key(&self.monitor) && all.insert(self.monitor, new).is_none());
    }

    /// Notices that the monitor has hung. The agent's probe then fails, so the kubelet starts it again. Never returns.
    pub async fn watchdog(&self, longest_silence: Duration) {
        let surroundings = &self.agent.surroundings;
        loop {
            if tokio::time::timeout(longest_silence, self.has_spoken.notified()).await.is_ok() {
                surroundings.hung.send_if_modified(|hung| hung.remove(&self.monitor));
            } else if surroundings.hung.send_if_modified(|hung| hung.insert(self.monitor)) {
                surroundings.see(self.monitor, self.blindness("it has hung, so the agent will be started again"));
            }
        }
    }
}

impl MonitorContext for AgentContext {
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
        let before = self.agent.surroundings.statuses.borrow().get(&self.monitor.to_string()).cloned();
        while let Err(error) = self.agent.store.record_own(self.monitor, events.clone(), notes.clone()).await {
            if let Error::Disk(cause) = error {
                self.publish_unstored(&events);
                self.see_nothing(&format!("it waits to store what it saw: {cause}"));
            }
            tokio::time::sleep(DISK_RETRY).await;
        }
        self.agent.surroundings.unstored.send_if_modified(|all| all.remove(&self.monitor).is_some());
        if let Some(status) = before {
            self.see(status);
        }
    }

    fn see(&self, status: MonitorStatus) {
        self.has_spoken.notify_one();
        self.agent.surroundings.see(self.monitor, status);
    }
}

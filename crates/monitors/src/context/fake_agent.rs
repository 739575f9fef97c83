//! A context in memory, with the real ledger, for testing a monitor without an agent.

use std::collections::BTreeMap;
use std::time::Duration;

use haulout_health::{Fault, Health, HealthEvent, Ledger, MonitorStatus};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::context::{Host, MonitorContext};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct FakeAgent {
    host: Host,
    pub state: watch::Sender<State>,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub boot_id: String,
    pub labels: Option<BTreeMap<String, String>>,
    pub ledger: Ledger,
    /// Every report so far, as one list each.
    pub reports: Vec<Vec<HealthEvent>>,
    pub status: Option<MonitorStatus>,
    pub notes: serde_json::Value,
}

impl FakeAgent {
    pub fn new(host: Host) -> Self {
        let mut state = State { boot_id: "first".to_owned(), ..State::default() };
        state.ledger.adopt(Health::default(), Timestamp::now());
        Self { host, state: watch::Sender::new(state) }
    }

    /// Waits for `condition`, and panics with the state if it does not come.
    pub async fn until(&self, condition: impl FnMut(&State) -> bool) -> State {
        match tokio::time::timeout(PATIENCE, self.state.subscribe().wait_for(condition)).await {
            Ok(Ok(state)) => state.clone(),
            _ => panic!("gave up waiting, with {:#?}", *self.state.borrow()),
        }
    }
}

impl MonitorContext for FakeAgent {
    fn host(&self) -> &Host {
        &self.host
    }

    fn boot_id(&self) -> String {
        self.state.borrow().boot_id.clone()
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        self.state.borrow().labels.clone()
    }

    fn open_faults(&self) -> Vec<Fault> {
        self.state.borrow().ledger.health().faults.clone()
    }

    fn notes<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.state.borrow().notes).ok()
    }

    async fn report<T: Serialize + Sync>(&self, events: Vec<HealthEvent>, notes: &T) {
        self.state.send_modify(|state| {
            state.ledger.record(events.clone(), &state.boot_id, Timestamp::now()).expect("the ledger takes them");
            state.notes = serde_json::to_value(notes).expect("notes are JSON");
            state.reports.push(events);
        });
    }

    fn see(&self, status: MonitorStatus) {
        self.state.send_modify(|state| state.status = Some(status));
    }
}

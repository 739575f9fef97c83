//! The monitors, run once and with no agent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use haulout_api::fleet_policy::NicMonitor;
use haulout_health::{Fault, Health, HealthEvent, Ledger, MonitorState, MonitorStatus};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::{Host, MonitorContext};
use crate::{gpu, host, kernel_log, nic};

/// What a person knows of the machine, in the place of a history.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub gpus: Option<u8>,
    pub nics: NicMonitor,
}

pub struct Outcome {
    pub coverage: Vec<Coverage>,
    /// The fatal ones first.
    pub faults: Vec<HealthEvent>,
}

/// A part that was checked, or could not be. One that was checked in part has both.
#[derive(Debug, PartialEq)]
pub struct Coverage {
    pub part: &'static str,
    pub was_checked: bool,
    /// What there was, or why not.
    pub detail: String,
}

impl Coverage {
    pub(crate) fn checked(part: &'static str, detail: String) -> Self {
        Self { part, was_checked: true, detail }
    }

    pub(crate) fn skipped(part: &'static str, detail: String) -> Self {
        Self { part, was_checked: false, detail }
    }

    pub(crate) fn of(part: &'static str, checked: Option<String>, status: MonitorStatus) -> Vec<Self> {
        let skipped = (status.state != MonitorState::Watching).then(|| Self::skipped(part, status.reason));
        checked.map(|detail| Self::checked(part, detail)).into_iter().chain(skipped).collect()
    }
}

/// `program` is as for [`gpu::watch`]. Nothing below `root` is written.
pub async fn run(root: &Path, expected: &Expected, program: PathBuf) -> Outcome {
    // A ledger holds only so many minor faults, and one monitor's must not hide another's.
    let [gpus, nics, rest] = [(); 3].map(|()| Once::new(root));
    // Asking a hung drive makes the kernel log it. A GPU that answers ends what the log says of a failed start.
    let of_host = host::check(&rest).await;
    let of_gpus = async { [vec![kernel_log::check(&gpus).await], gpu::check(&gpus, expected.gpus, program).await] };
    let (of_gpus, of_nics) = tokio::join!(of_gpus, nic::check(&nics, &expected.nics));
    let mut faults = Vec::from_iter([gpus, nics, rest].iter().flat_map(Once::open_faults).map(|fault| fault.event));
    faults.sort_by_key(|fault| !fault.is_fatal);
    Outcome { coverage: of_gpus.into_iter().chain([of_nics, of_host]).flatten().collect(), faults }
}

/// A context that remembers nothing from before, and keeps nothing for later.
#[derive(Clone)]
struct Once {
    host: Host,
    ledger: Arc<Mutex<Ledger>>,
}

impl Once {
    fn new(root: &Path) -> Self {
        let mut ledger = Ledger::default();
        ledger.adopt(Health::default(), Timestamp::now());
        Self { host: Host::new("", root), ledger: Arc::new(ledger.into()) }
    }
}

impl MonitorContext for Once {
    fn host(&self) -> &Host {
        &self.host
    }

    fn boot_id(&self) -> String {
        String::new()
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        Some(BTreeMap::new())
    }

    fn open_faults(&self) -> Vec<Fault> {
        self.ledger.lock().health().faults.clone()
    }

    fn notes<T: DeserializeOwned>(&self) -> Option<T> {
        None
    }

    async fn report<T: Serialize + Sync>(&self, mut events: Vec<HealthEvent>, _: &T) {
        self.ledger.lock().record_what_fits(&mut events, "", Timestamp::now());
    }

    fn see(&self, _: MonitorStatus) {}
}

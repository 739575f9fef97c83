//! What a built-in monitor gets from the agent, and how it answers.
//!
//! A monitor is a future that runs until it is dropped, which happens when its settings change or the agent stops. What
//! it must remember goes in its notes, which are stored in the same write as its events.

mod fake_agent;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use haulout_health::limits::MAX_NON_FATAL_FAULTS;
use haulout_health::{Fault, HealthEvent, MonitorStatus};
use jiff::SignedDuration;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::fake_agent::{FakeAgent, State};

/// Where the metadata file usually is, below the host's root.
pub const METADATA_FILE: &str = "var/lib/nvsentinel/gpu_metadata.json";
const MAX_METADATA_BYTES: u64 = 4 << 20;
const MAX_UPTIME_BYTES: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The Node's name.
    pub node: String,
    /// A monitor reads the host only below this.
    pub root: PathBuf,
    /// The GPUs' metadata, which one monitor writes and others read.
    pub metadata_file: PathBuf,
}

impl Host {
    pub fn new(node: &str, root: &Path) -> Self {
        Self { node: node.to_owned(), root: root.to_owned(), metadata_file: root.join(METADATA_FILE) }
    }

    /// As much of the metadata file as `T` has fields for. It blocks.
    pub fn read_metadata<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_reader(BufReader::new(File::open(&self.metadata_file)?.take(MAX_METADATA_BYTES)))?)
    }
}

/// How long ago the host below `root` booted, if it tells. It blocks.
pub(crate) fn uptime(root: &Path) -> Option<SignedDuration> {
    let text = io::read_to_string(File::open(root.join("proc/uptime")).ok()?.take(MAX_UPTIME_BYTES)).ok()?;
    SignedDuration::try_from_secs_f64(text.split_whitespace().next()?.parse().ok()?).ok()
}

/// Leaves out the minor faults that the ledger has no room for. It would drop older ones, which a monitor that compares
/// what it sees with what is open would then raise again, for ever.
pub(crate) fn keep_what_fits(events: &mut Vec<HealthEvent>, open: &[Fault]) {
    let mut minor = open.iter().filter(|fault| !fault.event.is_fatal).count();
    events.retain(|event| {
        let is_minor = !event.is_healthy && !event.is_fatal;
        minor += usize::from(is_minor);
        !is_minor || minor <= MAX_NON_FATAL_FAULTS
    });
}

pub trait MonitorContext: Clone + Send + Sync + 'static {
    fn host(&self) -> &Host;

    /// Empty while it is unknown.
    fn boot_id(&self) -> String;

    /// The Node's. `None` until the API server has been reached.
    fn labels(&self) -> Option<BTreeMap<String, String>>;

    /// The open faults of the node, whoever reported them.
    fn open_faults(&self) -> Vec<Fault>;

    /// What this monitor last stored. `None` if that is nothing, or is no `T`.
    fn notes<T: DeserializeOwned>(&self) -> Option<T>;

    /// Returns once both are on disk, however long the disk takes. The agent fills in `node_name`.
    ///
    /// Events are folded in the order of their timestamps. One that the ledger has no room for is logged and left out.
    fn report<T: Serialize + Sync>(&self, events: Vec<HealthEvent>, notes: &T) -> impl Future<Output = ()> + Send;

    /// Says whether the monitor can see. Saying the same again costs nothing.
    ///
    /// This is also the monitor's heartbeat, so call it in every round, and at least every two minutes. After a longer
    /// silence the monitor counts as hung, and the agent is restarted. One that must wait longer says so in the agent's
    /// `longest_silence`.
    fn see(&self, status: MonitorStatus);
}

//! The built-in monitors, and whether each can see.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::HealthEvent;
use crate::text::short_line;

/// In an event's metadata. It tells a built-in monitor from NVSentinel's of the same agent name.
const MONITOR_KEY: &str = "haulout.dev/monitor";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, Display, EnumString, VariantArray)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Monitor {
    KernelLog,
    Gpu,
    Nic,
    Host,
    Patterns,
    Objects,
    Slurm,
    CloudNotices,
    Bmc,
}

impl Monitor {
    /// The built-in monitor that `event` is from.
    pub fn of(event: &HealthEvent) -> Option<Self> {
        event.metadata.get(MONITOR_KEY)?.parse().ok()
    }

    pub fn sign(self, event: &mut HealthEvent) {
        event.metadata.insert(MONITOR_KEY.to_owned(), self.to_string());
    }
}

/// Whether a monitor can see.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MonitorStatus {
    /// Absent means that the node has nothing for it to watch. Blind means that it has, and its health is unknown.
    pub state: MonitorState,
    /// The cause, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The checks that a blind monitor cannot answer for. Their Node conditions are Unknown, unless a fault is open.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub checks: BTreeSet<String>,
    /// It could see until work began on the host, and is blind only because it waits for that to end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum MonitorState {
    Watching,
    Blind,
    Absent,
    Off,
}

impl MonitorStatus {
    pub const WATCHING: Self = Self::plain(MonitorState::Watching);
    pub const OFF: Self = Self::plain(MonitorState::Off);

    const fn plain(state: MonitorState) -> Self {
        Self { state, reason: String::new(), checks: BTreeSet::new(), paused: false }
    }

    pub fn absent(reason: &str) -> Self {
        Self { reason: short_line(reason, 512), ..Self::plain(MonitorState::Absent) }
    }

    pub fn blind(reason: &str, checks: impl IntoIterator<Item = String>) -> Self {
        Self { state: MonitorState::Blind, checks: checks.into_iter().collect(), ..Self::absent(reason) }
    }
}

//! The published state of one node.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HealthEvent;

/// One open occurrence of a fault. Only a healthy event clears it: neither silence nor a reboot does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    /// Unique to this occurrence.
    pub id: String,
    /// The boot in which it occurred.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// When the agent first heard of it, by the node's clock.
    pub first_seen: Timestamp,
    /// The event that opened it.
    pub event: HealthEvent,
}

/// A person's word that some faults are over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clearance {
    /// Who gave it.
    pub user: String,
    /// The faults' ids.
    pub faults: Vec<String>,
    /// The incident that it left with no fault, if any.
    pub incident: String,
}

/// Whether two boot IDs prove a reboot. An empty one is unknown, and proves nothing.
pub fn is_another_boot(earlier: &str, present: &str) -> bool {
    !earlier.is_empty() && !present.is_empty() && earlier != present
}

/// What is wrong with a node now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The open faults, fatal or not, oldest first.
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// The checks that have reported a fatal fault or a recovery. Each has a Node condition.
    #[serde(default)]
    #[schemars(with = "Vec<String>")] // A CRD may not say `uniqueItems`.
    pub checks: BTreeSet<String>,
}

impl Health {
    /// The faults that make the node unfit for work, oldest first.
    pub fn fatal(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|fault| fault.event.is_fatal)
    }
}

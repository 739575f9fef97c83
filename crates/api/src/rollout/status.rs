//! A rollout's status, in NodeWright's form.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CompartmentStatus, WireEntry};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// complete, in_progress, erroring, blocked, waiting, paused or disabled.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub status: String,
    /// The latest generation that reached `complete`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// A copy of each node's nodeState annotation.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_state: BTreeMap<String, BTreeMap<String, WireEntry>>,
    /// Each node's status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_status: BTreeMap<String, String>,
    /// What the unfinished nodes wait for, and what a person can do. It lists the twenty worst.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_reasons: BTreeMap<String, String>,
    /// Each node's latest boot ID.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_boot_ids: BTreeMap<String, String>,
    /// When each node of the current batch was admitted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_priority: BTreeMap<String, Time>,
    /// How many nodes have left nodePriority.
    #[serde(default)]
    pub node_order_offset: i64,
    /// The nodes that are in progress or erroring.
    #[serde(default)]
    pub nodes_in_progress: i64,
    /// Complete nodes out of selected nodes, such as `3/5`.
    #[serde(default = "no_nodes")]
    pub complete_nodes: String,
    /// Each package as `name:version`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub package_list: String,
    /// The keys that the latest edit of each package's configMap changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config_updates: BTreeMap<String, Vec<String>>,
    /// How each compartment stands. Remove this field to start again from the first batch.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub compartment_statuses: BTreeMap<String, CompartmentStatus>,
    /// `haulout`, once Haulout has written this status.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operator: String,
}

fn no_nodes() -> String {
    "0/0".to_owned()
}

impl RolloutStatus {
    /// How many nodes the rollout had admitted when this was written.
    pub fn admitted(&self) -> u64 {
        u64::try_from(self.node_order_offset.saturating_add_unsigned(self.node_priority.len() as u64))
            .unwrap_or_default()
    }

    /// Each node's boot, as NodeWright last saw it.
    pub fn inherited_boots(&self) -> BTreeMap<String, String> {
        if self.operator.is_empty() { self.node_boot_ids.clone() } else { BTreeMap::new() }
    }
}

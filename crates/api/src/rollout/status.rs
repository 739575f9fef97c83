//! A rollout's status, in NodeWright's form. It copies the entries of each node's `nodeState_<rollout>` annotation.

use std::collections::BTreeMap;

use haulout_health::phase::{Stage, State};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::schema::is_default;

#[serde_with::apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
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
    pub node_state: BTreeMap<String, BTreeMap<String, WireEntry>>,
    /// Each node's status.
    pub node_status: BTreeMap<String, String>,
    /// What the unfinished nodes wait for, and what a person can do. It lists the twenty worst.
    pub node_reasons: BTreeMap<String, String>,
    /// Each node's latest boot ID.
    pub node_boot_ids: BTreeMap<String, String>,
    /// When each node of the current batch was admitted.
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
    /// Nodes that are parked for hardware repair, and get the packages when they return. No other field counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_nodes: Option<i64>,
    /// Each package as `name:version`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub package_list: String,
    /// The keys that the latest edit of each package's configMap changed.
    pub config_updates: BTreeMap<String, Vec<String>>,
    /// How each compartment stands. Remove this field to start again from the first batch.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CompartmentStatus {
    /// The nodes in the compartment.
    pub matched: i64,
    /// How many of them its budget allows at once.
    pub ceiling: i64,
    pub in_progress: i64,
    pub completed: i64,
    pub progress_percent: i64,
    pub batch_state: BatchStatus,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchStatus {
    /// Counted from 1.
    #[serde_with(skip_apply)]
    pub current_batch: i64,
    pub consecutive_failures: i64,
    pub completed_nodes: i64,
    pub failed_nodes: i64,
    /// Too many batches failed. The compartment admits no node until it is reset.
    pub should_stop: bool,
    pub last_batch_size: i64,
    pub last_batch_failed: bool,
    /// The nodes that the rollout has left unhealthy. One whose Node is deleted still counts.
    pub unhealthy_nodes: i64,
}

/// How far one package has come on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WireEntry {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub image: String,
    #[serde(rename = "containerSHA", default, skip_serializing_if = "Option::is_none")]
    pub container_sha: Option<String>,
    #[schemars(with = "String", extend("enum" = Stage::VARIANTS))]
    pub stage: Stage,
    #[schemars(with = "String", extend("enum" = State::VARIANTS))]
    pub state: State,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 4294967295_u32))]
    pub restarts: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupt_pending: bool,
}

//! A compartment's batches, as they are kept in a rollout's status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchStatus {
    /// Counted from 1.
    pub current_batch: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub consecutive_failures: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub completed_nodes: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed_nodes: i64,
    /// Too many batches failed. The compartment admits no node until it is reset.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub should_stop: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub last_batch_size: i64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub last_batch_failed: bool,
    /// The nodes that the rollout has left unhealthy. One whose Node is deleted still counts.
    #[serde(skip_serializing_if = "is_zero")]
    pub unhealthy_nodes: i64,
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

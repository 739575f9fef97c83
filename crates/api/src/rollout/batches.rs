//! A compartment's batches, as they are kept in a rollout's status.

use std::collections::BTreeMap;

use haulout_planner::{BatchState, CompartmentProgress};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RolloutStatus;
use super::status::count;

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

impl From<&CompartmentProgress> for CompartmentStatus {
    fn from(progress: &CompartmentProgress) -> Self {
        let batches = progress.batches;
        Self {
            matched: count(progress.matched),
            ceiling: count(progress.ceiling),
            in_progress: count(progress.in_progress),
            completed: count(progress.completed),
            progress_percent: count(progress.percent()),
            batch_state: BatchStatus {
                current_batch: count(batches.finished.saturating_add(1)),
                consecutive_failures: count(batches.consecutive_failures),
                completed_nodes: count(batches.completed_nodes),
                failed_nodes: count(batches.failed_nodes),
                should_stop: batches.should_stop,
                last_batch_size: count(batches.last_batch_size),
                last_batch_failed: batches.last_batch_failed,
                unhealthy_nodes: count(batches.unhealthy_nodes),
            },
        }
    }
}

impl From<&BatchStatus> for BatchState {
    fn from(status: &BatchStatus) -> Self {
        let size = |number: i64| usize::try_from(number).unwrap_or_default();
        Self {
            finished: size(status.current_batch.saturating_sub(1)),
            consecutive_failures: size(status.consecutive_failures),
            completed_nodes: size(status.completed_nodes),
            failed_nodes: size(status.failed_nodes),
            should_stop: status.should_stop,
            last_batch_size: size(status.last_batch_size),
            last_batch_failed: status.last_batch_failed,
            unhealthy_nodes: size(status.unhealthy_nodes),
        }
    }
}

impl RolloutStatus {
    pub fn batches(&self) -> BTreeMap<String, BatchState> {
        self.compartment_statuses.iter().map(|(name, status)| (name.clone(), (&status.batch_state).into())).collect()
    }

    /// The compartments that have gone back since `earlier`, which is how a person resets one.
    pub fn resets_since(&self, earlier: &Self) -> BTreeMap<String, BatchState> {
        let now = self.batches();
        let resets = earlier.batches().into_iter().filter_map(|(name, before)| {
            let after = now.get(&name).copied().unwrap_or_default();
            (after.finished < before.finished || before.should_stop && !after.should_stop).then_some((name, after))
        });
        resets.collect()
    }
}

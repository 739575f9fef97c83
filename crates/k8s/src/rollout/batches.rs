//! Between a compartment's stored batches and the planner's.

use std::collections::BTreeMap;

use easy_ext::ext;
use haulout_api::rollout::{BatchStatus, CompartmentStatus, RolloutStatus};
use haulout_planner::{BatchState, CompartmentProgress};

use super::status::count;

pub(super) fn to_status(progress: &CompartmentProgress) -> CompartmentStatus {
    let batches = progress.batches;
    CompartmentStatus {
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

fn to_state(status: &BatchStatus) -> BatchState {
    let size = |number: i64| usize::try_from(number).unwrap_or_default();
    BatchState {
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

#[ext(RolloutStatusExt)]
impl RolloutStatus {
    pub fn batches(&self) -> BTreeMap<String, BatchState> {
        self.compartment_statuses.iter().map(|(name, status)| (name.clone(), to_state(&status.batch_state))).collect()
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

//! A rollout's status, from the planner's summary.

use std::collections::BTreeMap;

use easy_ext::ext;
use haulout_api::rollout::{BatchStatus, CompartmentStatus, PackageSpec, RolloutStatus};
use haulout_planner::{BatchState, CompartmentProgress, NodeProgress, Status, Summary};
use jiff::Timestamp;

use super::{RolloutObject, Surroundings};
use crate::condition::{self, Conditions};
use crate::keys;
use crate::node::entries;

/// Above this, the per-node maps give way to counts. The nodes' own annotations are the truth.
const SIZE_LIMIT: usize = 256 * 1024;
/// How many nodes `nodeReasons` explains.
const EXPLAINED_NODES: usize = 20;

fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl RolloutObject {
    /// The status that `summary` calls for. It equals the stored one until something really changes.
    pub fn status_for(&self, summary: &Summary, surroundings: &Surroundings, now: Timestamp) -> RolloutStatus {
        let status = summary.status();
        let of = |status| summary.with_status(status).count();
        let admitted = summary.nodes.iter().filter(|node| summary.hold(node).is_some()).count();
        let conditions = Conditions { earlier: &self.status.conditions, generation: self.metadata.generation, now };

        let mut worst: Vec<_> = summary.nodes.iter().filter(|node| node.reason.status() != Status::Complete).collect();
        worst.sort_by_key(|node| {
            (!matches!(node.reason.status(), Status::Erroring | Status::Blocked), node.reason.status())
        });
        worst.truncate(EXPLAINED_NODES);
        let explain = |node: &&NodeProgress| {
            (node.node.name.clone(), node.reason.explain(&summary.rollout.claim(), &node.node.name))
        };

        let config_updates = surroundings.configs.iter().filter(|(_, config)| !config.changed.is_empty());
        let brief = RolloutStatus {
            status: status.as_str().to_owned(),
            observed_generation: match status {
                Status::Complete => self.metadata.generation,
                _ => self.status.observed_generation,
            },
            conditions: super::conditions::all(summary, &conditions),
            node_reasons: worst.iter().map(explain).collect(),
            node_order_offset: count(usize::try_from(summary.admitted).unwrap_or(usize::MAX).saturating_sub(admitted)),
            nodes_in_progress: count(of(Status::InProgress) + of(Status::Erroring)),
            complete_nodes: format!("{}/{}", of(Status::Complete), summary.nodes.len()),
            parked_nodes: (summary.parked > 0).then(|| count(summary.parked)),
            package_list: self.package_list(),
            config_updates: config_updates
                .map(|(name, config)| ((*name).to_owned(), Vec::from_iter(config.changed.clone())))
                .collect(),
            compartment_statuses: match summary.rollout.halted {
                // What it knew of its batches is kept for when it can go on.
                Some(_) => self.status.compartment_statuses.clone(),
                None => {
                    summary.compartments.iter().map(|progress| (progress.name.clone(), to_status(progress))).collect()
                }
            },
            operator: keys::HAULOUT.to_owned(),
            ..RolloutStatus::default()
        };
        // Judged by the size that the maps will reach, so that they do not come and go as the rollout advances.
        let per_package = |(name, p): (&String, &PackageSpec)| 180 + 2 * (name.len() + p.version.len()) + p.image.len();
        let per_node = 120 + self.spec.packages.iter().map(per_package).sum::<usize>();
        let size: usize = summary.nodes.iter().map(|node| per_node + 4 * node.node.name.len()).sum();
        if size <= SIZE_LIMIT {
            return with_nodes(brief, summary, &summary.nodes.iter().collect::<Vec<_>>());
        }
        let mut brief = with_nodes(brief, summary, &worst);
        let message = "The per-node maps list only the worst nodes. Each node's annotations hold its state";
        brief.conditions.push(conditions.make("StatusTruncated", "True", "TooManyNodes", message));
        brief
    }

    pub fn package_list(&self) -> String {
        let packages = self.spec.packages.iter().map(|(name, package)| format!("{name}:{}", package.version));
        packages.collect::<Vec<_>>().join(",")
    }
}

fn with_nodes(mut status: RolloutStatus, summary: &Summary, nodes: &[&NodeProgress]) -> RolloutStatus {
    for progress in nodes {
        let name = || progress.node.name.clone();
        status.node_status.insert(name(), progress.reason.status().as_str().to_owned());
        status.node_boot_ids.insert(name(), progress.node.boot_id.clone());
        status.node_state.extend(summary.entries(progress).map(|all| (name(), entries::to_wire(all))));
        status.node_priority.extend(summary.hold(progress).map(|hold| (name(), condition::time(hold.since))));
    }
    status
}

fn to_status(progress: &CompartmentProgress) -> CompartmentStatus {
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

    /// Whether it differs in nothing that people wait for, or that a new leader needs in order to stay safe.
    pub fn is_only_progress_since(&self, earlier: &Self) -> bool {
        fn news(status: &RolloutStatus) -> impl PartialEq {
            let conditions = status.conditions.iter().map(|it| (&it.type_, &it.status, it.observed_generation));
            let failures = status
                .batches()
                .into_iter()
                .map(|(name, it)| (name, it.should_stop, it.consecutive_failures, it.failed_nodes, it.unhealthy_nodes));
            (&status.status, conditions.collect::<Vec<_>>(), failures.collect::<Vec<_>>())
        }
        news(self) == news(earlier)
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

#[cfg(test)]
#[test]
fn counts_are_only_progress_and_a_failure_or_an_edit_is_news() {
    let status = |complete: &str, generation: i64, should_stop: bool| -> RolloutStatus {
        let ready = serde_json::json!({
            "type": "Ready", "status": "False", "reason": "Progressing", "message": complete,
            "observedGeneration": generation, "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        let compartments = serde_json::json!({"gpu": {"batchState": {"shouldStop": should_stop}}});
        let status =
            serde_json::json!({"completeNodes": complete, "conditions": [ready], "compartmentStatuses": compartments});
        serde_json::from_value(status).unwrap()
    };
    let later = [status("2/9", 1, false), status("2/9", 2, false), status("2/9", 1, true)];
    assert_eq!(later.map(|it| it.is_only_progress_since(&status("1/9", 1, false))), [true, false, false]);
}

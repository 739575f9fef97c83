//! A rollout's status, from the planner's summary.

use easy_ext::ext;
use haulout_api::rollout::{PackageSpec, RolloutStatus};
use haulout_planner::{NodeProgress, Status, Summary};
use jiff::Timestamp;

use super::batches::to_status;
use super::{RolloutObject, Surroundings};
use crate::condition::{self, Conditions};
use crate::keys;
use crate::node::entries;

/// Above this, the per-node maps give way to counts. The nodes' own annotations are the truth.
const SIZE_LIMIT: usize = 256 * 1024;
/// How many nodes `nodeReasons` explains.
const EXPLAINED_NODES: usize = 20;

pub(super) fn count(number: usize) -> i64 {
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
            return brief.with_nodes(summary, &summary.nodes.iter().collect::<Vec<_>>());
        }
        let mut brief = brief.with_nodes(summary, &worst);
        let message = "The per-node maps list only the worst nodes. Each node's annotations hold its state";
        brief.conditions.push(conditions.make("StatusTruncated", "True", "TooManyNodes", message));
        brief
    }

    pub fn package_list(&self) -> String {
        let packages = self.spec.packages.iter().map(|(name, package)| format!("{name}:{}", package.version));
        packages.collect::<Vec<_>>().join(",")
    }
}

#[ext]
impl RolloutStatus {
    fn with_nodes(mut self, summary: &Summary, nodes: &[&NodeProgress]) -> Self {
        for progress in nodes {
            let name = || progress.node.name.clone();
            self.node_status.insert(name(), progress.reason.status().as_str().to_owned());
            self.node_boot_ids.insert(name(), progress.node.boot_id.clone());
            self.node_state.extend(summary.entries(progress).map(|all| (name(), entries::to_wire(all))));
            self.node_priority.extend(summary.hold(progress).map(|hold| (name(), condition::time(hold.since))));
        }
        self
    }
}

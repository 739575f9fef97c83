//! A rollout's status, in NodeWright's form.

use std::collections::BTreeMap;

use haulout_planner::{NodeProgress, Status, Summary};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CompartmentStatus, RolloutObject, Surroundings};
use crate::condition::{self, Conditions};
use crate::keys;
use crate::node::entries::{self, WireEntry};

/// Above this, the per-node maps give way to counts. The nodes' own annotations are the truth.
const SIZE_LIMIT: usize = 256 * 1024;
/// How many nodes `nodeReasons` explains.
const EXPLAINED_NODES: usize = 20;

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
                None => summary.compartments.iter().map(|progress| (progress.name.clone(), progress.into())).collect(),
            },
            operator: keys::HAULOUT.to_owned(),
            ..RolloutStatus::default()
        };
        // Judged by the size that the maps will reach, so that they do not come and go as the rollout advances.
        let per_package =
            |(name, p): (&String, &super::PackageSpec)| 180 + 2 * (name.len() + p.version.len()) + p.image.len();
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

impl RolloutStatus {
    /// How many nodes the rollout had admitted when this was written.
    pub fn admitted(&self) -> u64 {
        u64::try_from(self.node_order_offset.saturating_add(count(self.node_priority.len()))).unwrap_or_default()
    }

    /// Each node's boot, as NodeWright last saw it.
    pub(super) fn inherited_boots(&self) -> BTreeMap<String, String> {
        if self.operator.is_empty() { self.node_boot_ids.clone() } else { BTreeMap::new() }
    }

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

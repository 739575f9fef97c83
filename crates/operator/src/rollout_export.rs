//! Hands the sinks each new entry of the Nodes' `haulout.dev/rollouts`. Work that never takes a node out of service is
//! recorded nowhere else.

use haulout_export::{RolloutEntry, RolloutQueue};
use haulout_k8s::cache::Index;
use haulout_k8s::node::history::HistoryEntry;
use jiff::Timestamp;

pub fn publish(queue: &mut Option<RolloutQueue>, Index { cache, fleet, .. }: &mut Index) {
    let changes = std::mem::take(&mut cache.rollout_histories);
    let Some(queue) = queue else { return };
    let entries = changes.added(&cache.metadata).filter_map(|(node_name, entry)| {
        let node_uid = fleet.facts(&node_name)?.node.as_ref()?.uid.clone();
        let HistoryEntry { rollout, revision, packages, began, ended, cordoned, failure } = entry;
        Some(RolloutEntry { node_name, node_uid, rollout, revision, packages, began, ended, cordoned, failure })
    });
    queue.push(entries.collect(), Timestamp::now());
}

//! The `haulout.dev/rollouts` annotation: the latest times that a rollout had the node. It only informs, and it rides
//! on the write that lets the node go.

use std::collections::BTreeMap;

use haulout_health::text::one_line;
use haulout_planner::history::rollout_setback;
use haulout_planner::{ClaimId, Config, Node, Plan, Rollout, digest, whole_seconds};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::metadata::{DesiredMetadata, NodeMetadata};
use crate::keys;

const FORMAT: u32 = 1;
const KEPT: usize = 5;
const TEXT_LIMIT: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub rollout: String,
    /// A digest, which tells one spec of the rollout from another.
    pub revision: String,
    /// As the spec had them at the end, each as `name:version`.
    pub packages: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    /// Why it ended, unless the rollout's work was done.
    #[serde(rename = "setback", default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    v: u32,
    #[serde(rename = "stints", default)]
    history: Vec<HistoryEntry>,
}

impl HistoryEntry {
    pub fn completes(&self, rollout: &Rollout) -> bool {
        self.failure.is_none() && self.revision == digest([&rollout.revision])
    }
}

fn is_newer(text: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(text).is_ok_and(|it| it["v"].as_u64().is_some_and(|v| v > FORMAT.into()))
}

/// Oldest first. What cannot be read counts as nothing.
pub fn read(meta: &NodeMetadata) -> Vec<HistoryEntry> {
    let envelope =
        meta.annotations.get(keys::ROLLOUT_HISTORY).and_then(|text| serde_json::from_str::<Envelope>(text).ok());
    envelope.filter(|envelope| envelope.v <= FORMAT).map(|envelope| envelope.history).unwrap_or_default()
}

/// The nodes whose annotation has changed, each with the entries that it had before.
#[derive(Default)]
pub struct Changes(BTreeMap<String, Vec<HistoryEntry>>);

impl Changes {
    pub fn note(&mut self, node: &str, before: Option<&NodeMetadata>, after: Option<&NodeMetadata>) {
        let [old, new] = [before, after].map(|meta| meta?.annotations.get(keys::ROLLOUT_HISTORY));
        if new.is_none() {
            self.0.remove(node);
        } else if new != old {
            self.0.entry(node.to_owned()).or_insert_with(|| before.map(read).unwrap_or_default());
        }
    }

    /// Each entry that `nodes` have gained, with its node's name.
    pub fn added(self, nodes: &BTreeMap<String, Box<NodeMetadata>>) -> impl Iterator<Item = (String, HistoryEntry)> {
        self.0.into_iter().flat_map(|(node, before)| {
            let entries = nodes.get(&node).map(|meta| read(meta)).unwrap_or_default();
            entries.into_iter().filter(move |entry| !before.contains(entry)).map(move |entry| (node.clone(), entry))
        })
    }
}

pub(super) fn project(
    desired: &mut DesiredMetadata,
    node: &Node,
    meta: &NodeMetadata,
    config: &Config,
    plan: &Plan,
    now: Timestamp,
) {
    let holds = node.state.record.holds.iter();
    let ended = holds.filter(|(claim, hold)| !hold.inherited && !plan.state.record.holds.contains_key(claim));
    let ended = ended.filter_map(|(claim, hold)| {
        let ClaimId::Rollout(name) = claim else { return None };
        let rollout = config.rollouts.get(name);
        let failure = rollout_setback(config, name, plan.reasons.get(claim)).map(|why| one_line(&why, TEXT_LIMIT));
        Some(HistoryEntry {
            rollout: name.clone(),
            revision: digest(rollout.map(|it| &it.revision)),
            packages: one_line(&rollout.map(|it| it.package_list()).unwrap_or_default(), TEXT_LIMIT),
            began: whole_seconds(hold.since),
            ended: whole_seconds(now),
            cordoned: hold.outage,
            failure,
        })
    });
    let ended: Vec<_> = ended.collect();
    if ended.is_empty() || meta.annotations.get(keys::ROLLOUT_HISTORY).is_some_and(|text| is_newer(text)) {
        return;
    }
    let mut history = [read(meta), ended].concat();
    history.drain(..history.len().saturating_sub(KEPT));
    desired.annotate(keys::ROLLOUT_HISTORY, Some(serde_json::json!(Envelope { v: FORMAT, history }).to_string()));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(rollouts: &str) -> NodeMetadata {
        let time = Timestamp::UNIX_EPOCH;
        let entry = |name| json!({"rollout": name, "revision": "", "packages": "", "began": time, "ended": time});
        let text = json!({"v": 1, "stints": Vec::from_iter(rollouts.chars().map(entry))}).to_string();
        NodeMetadata { annotations: [(keys::ROLLOUT_HISTORY.into(), text)].into(), ..NodeMetadata::default() }
    }

    /// The rollouts that are new after a Node has had each of these in turn.
    fn added(versions: &[Option<&str>]) -> String {
        let (mut changes, versions) = (Changes::default(), Vec::from_iter(versions.iter().map(|it| it.map(with))));
        versions.windows(2).for_each(|pair| changes.note("gpu-1", pair[0].as_ref(), pair[1].as_ref()));
        let last = versions.last().cloned().flatten().map(|meta| ("gpu-1".to_owned(), Box::new(meta)));
        changes.added(&last.into_iter().collect()).map(|(_, entry)| entry.rollout).collect()
    }

    #[test]
    fn each_entry_is_new_once() {
        assert_eq!(added(&[None, Some("ab")]), "ab");
        assert_eq!(added(&[Some("ab"), Some("ab")]), "");
        assert_eq!(added(&[Some("abcde"), Some("bcdef"), Some("cdefg"), Some("cdefg")]), "fg");
    }
}

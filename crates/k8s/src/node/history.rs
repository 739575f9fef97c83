//! The `haulout.dev/rollouts` annotation: the latest times that a rollout had the node. It only informs, and it rides
//! on the write that lets the node go.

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

//! Reading the marks of a quarantine that NVSentinel left on a Node.

use std::collections::BTreeMap;

use haulout_health::read_quarantine_annotation;
use haulout_planner::{
    AppliedTaint, InheritedQuarantine, InheritedRepair, Node, Pairs, Quarantine, RankedLabel, RankedTaint, Taint,
    digest,
};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::keys::nvsentinel::*;

/// Older releases wrote these keys with capitals.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedTaint {
    #[serde(alias = "Key")]
    pub key: String,
    #[serde(default, alias = "Value")]
    pub value: String,
    #[serde(alias = "Effect")]
    pub effect: String,
    #[serde(default, alias = "PreExisting")]
    pub pre_existing: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListedLabel {
    pub key: String,
    pub value: String,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub order: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remediation {
    pub equivalence_groups: BTreeMap<String, ListedRepair>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedRepair {
    #[serde(rename = "maintenanceCR")]
    pub name: String,
    pub created_at: Timestamp,
    #[serde(default)]
    pub action_name: String,
}

/// `None` if there is none, or if its marks cannot be read: what is not understood is not ours to lift.
pub(super) fn read(node: &Node, annotations: &Pairs) -> Option<InheritedQuarantine> {
    fn parse<T: DeserializeOwned + Default>(text: Option<&String>) -> Option<T> {
        text.filter(|text| !text.is_empty()).map_or(Some(T::default()), |text| serde_json::from_str(text).ok())
    }
    let text = annotations.get(EVENTS)?;
    let events = read_quarantine_annotation(text).ok().filter(|events| !events.is_empty())?;
    let is_set = |key| annotations.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let taints = parse::<Vec<ListedTaint>>(annotations.get(APPLIED_TAINTS))?.into_iter().map(|it| AppliedTaint {
        taint: Taint { key: it.key, value: it.value, effect: it.effect },
        pre_existing: it.pre_existing,
        since: node.created,
    });
    let taints: Vec<_> = taints.collect();
    let labels = parse::<Vec<ListedLabel>>(annotations.get(APPLIED_LABELS))?.into_iter();
    // Only a label that the node has is known to be a valid one.
    let labels = labels.filter(|it| node.labels.get(&it.key) == Some(&it.value));
    let prefix = node.labels.keys().find_map(|key| key.strip_suffix("cordon-by").filter(|it| !it.ends_with("un")));
    let marks = Quarantine {
        cordon: is_set(IS_CORDONED),
        forced_by: None,
        reason: prefix
            .and_then(|prefix| node.labels.get(&format!("{prefix}cordon-reason")))
            .cloned()
            .unwrap_or_default(),
        label_prefix: prefix.filter(|prefix| *prefix != LABEL_PREFIX).map(str::to_owned),
        taints: taints.iter().map(|applied| RankedTaint { taint: applied.taint.clone(), priority: 0 }).collect(),
        labels: labels
            .map(|it| (it.key, RankedLabel { value: it.value, priority: it.priority, order: it.order }))
            .collect(),
    };
    let groups = parse::<Remediation>(annotations.get(REMEDIATION))?.equivalence_groups.into_iter();
    let repairs = groups.map(|(group, it)| InheritedRepair {
        name: it.name,
        action: it.action_name,
        group,
        since: it.created_at,
    });
    let mut repairs: Vec<_> = repairs.collect();
    repairs.sort_by_key(|repair| repair.since);
    (marks.cordon || !marks.taints.is_empty() || !marks.labels.is_empty()).then(|| InheritedQuarantine {
        digest: digest([text]),
        faults: events.iter().map(|event| event.summary()).collect(),
        cordon_was_its_own: !is_set(CORDON_PRE_EXISTING),
        marks,
        taints,
        repairs,
    })
}

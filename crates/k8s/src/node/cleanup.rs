//! Taking our marks off a Node for good.
//!
//! A node is cleaned in one write or not at all. One that is kept out keeps its record, so that a later cleanup knows
//! what is ours, and a later operator carries on without a second reboot.

use std::collections::{BTreeMap, BTreeSet};

use haulout_health::text::one_line;
use haulout_planner::{ClaimId, Node, Record, Taint};
use serde_json::json;

use super::metadata::DesiredMetadata;
use super::patch::changed;
use super::{NodeMetadata, NodePatch, Reports, neighbours, objections, quarantine, record, rollouts};
use crate::keys::{self, nvsentinel};
use crate::watch::OtherOperators;

const SEPARATOR: &str = "; ";
const OBJECTION_LIMIT: usize = 300;

/// What bears on a node's cleanup, apart from the Node.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    /// A peer that runs owns the marks that we share with it.
    pub others: OtherOperators,
    pub reports: Reports,
    pub has_unreadable_report: bool,
    /// The `NodeHold`s and `HardwareRepair`s that name the node and have not ended.
    pub holds: Vec<ClaimId>,
    /// A person has said that it may return to service, whatever is wrong with it.
    pub may_return: bool,
}

/// What a cleanup does to one Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeCleanup {
    /// Why it should stay out of service. There is none for a node that we do not have out.
    pub objections: BTreeSet<String>,
    /// The objections stand, and the only change is an annotation that gives them.
    pub is_kept: bool,
    pub faulty_checks: BTreeSet<String>,
    pub uncordons: bool,
    /// Those that are removed.
    pub taints: BTreeSet<Taint>,
    pub conditions: BTreeSet<String>,
    /// Those that change. `None` removes one.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
}

impl NodeCleanup {
    pub fn of(node: &Node, meta: &NodeMetadata, circumstances: &Circumstances) -> Self {
        let taints = own_taints(node, meta, &circumstances.others);
        let is_out =
            node.state.record.cordon.is_some() && node.state.unschedulable || taints.iter().any(Taint::bars_pods);
        let mut found = if is_out { objections::all(node, meta, circumstances) } else { Vec::new() };
        found.extend(node.unreadable_record.iter().map(|error| format!("its record cannot be read: {error}")));
        // The objects that an earlier cleanup went by may have been deleted with their CRDs.
        let earlier = meta.annotations.get(keys::KEPT_OUT).filter(|_| is_out);
        found.extend(earlier.into_iter().flat_map(|text| text.split(SEPARATOR)).map(str::to_owned));
        let objections: BTreeSet<_> = found.iter().map(|it| one_line(&it.replace(';', ","), OBJECTION_LIMIT)).collect();

        if !objections.is_empty() && !circumstances.may_return {
            let text = Vec::from_iter(objections.iter().map(String::as_str)).join(SEPARATOR);
            let annotations = changed([(keys::KEPT_OUT.to_owned(), Some(text))].into(), &meta.annotations);
            return Self { objections, is_kept: true, annotations, ..Self::default() };
        }
        let desired = without_marks(node, meta, &circumstances.others);
        Self {
            objections,
            is_kept: false,
            faulty_checks: objections::faulty_checks(node, meta, circumstances),
            uncordons: node.state.unschedulable && is_own_cordon(node, meta),
            taints,
            conditions: desired.conditions.into_keys().collect(),
            labels: changed(desired.labels, &node.labels),
            annotations: changed(desired.annotations, &meta.annotations),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.has_only_conditions() && self.conditions.is_empty()
    }

    fn has_only_conditions(&self) -> bool {
        !self.uncordons && self.taints.is_empty() && self.labels.is_empty() && self.annotations.is_empty()
    }

    /// Whether this is `shown`, or what is left of it after its first patch.
    pub fn continues(&self, shown: &Self) -> bool {
        let is_rest = self.has_only_conditions() && self.conditions.is_subset(&shown.conditions);
        self == shown || self.is_kept == shown.is_kept && is_rest
    }

    /// The next patch to send, guarded by the Node's version. Conditions go last, since they are known for ours without
    /// the record.
    pub fn patch(&self, meta: &NodeMetadata) -> Option<NodePatch> {
        let mut patch = json!({"metadata": {"resourceVersion": meta.resource_version}});
        if self.has_only_conditions() {
            let deletions = self.conditions.iter().map(|kind| json!({"type": kind, "$patch": "delete"}));
            patch["status"]["conditions"] = deletions.collect();
            return (!self.is_empty()).then_some(NodePatch::Status(patch));
        }
        patch["metadata"]["labels"] = json!(self.labels);
        patch["metadata"]["annotations"] = json!(self.annotations);
        if self.uncordons {
            patch["spec"]["unschedulable"] = json!(null);
        }
        if !self.taints.is_empty() {
            let kept = meta.taints.iter().filter(|taint| !self.taints.contains(&Taint::from(*taint)));
            patch["spec"]["taints"] = json!(kept.collect::<Vec<_>>());
        }
        Some(NodePatch::Main(patch))
    }
}

/// With an unreadable record, we go by the annotations that were written beside it.
fn is_own_cordon(node: &Node, meta: &NodeMetadata) -> bool {
    let has = |key| meta.annotations.contains_key(key);
    match node.unreadable_record {
        None => node.state.record.cordon.is_some_and(|cordon| cordon.ours),
        Some(_) => has(keys::HELD_BY) && !has(nvsentinel::CORDON_PRE_EXISTING),
    }
}

fn own_taints(node: &Node, meta: &NodeMetadata, others: &OtherOperators) -> BTreeSet<Taint> {
    let listed = meta.annotations.get(keys::HELD_TAINTS).filter(|_| node.unreadable_record.is_some());
    let is_ours = |taint: &&Taint| match node.state.record.taints.iter().find(|it| it.taint.takes_place_of(taint)) {
        Some(applied) => !applied.pre_existing,
        None => {
            taint.key.starts_with(keys::OWN_PREFIX)
                || listed.is_some_and(|keys| keys.split(',').any(|key| key == taint.key))
                || others.nodewright.is_none() && rollouts::is_auto_taint(taint, meta)
        }
    };
    node.state.taints.iter().filter(is_ours).cloned().collect()
}

fn without_marks(node: &Node, meta: &NodeMetadata, others: &OtherOperators) -> DesiredMetadata {
    let mut desired = DesiredMetadata::default();
    let is_own = |key: &&String| key.starts_with(keys::OWN_PREFIX);
    meta.annotations.keys().filter(is_own).for_each(|key| desired.annotate(key, None::<String>));
    desired.conditions.extend(meta.conditions.keys().filter(is_own).map(|kind| (kind.clone(), None)));
    neighbours::erase(&mut desired, node, meta);
    if others.nodewright.is_none() {
        rollouts::erase(&mut desired, node, meta);
        desired.annotate(keys::RECORD, record::encode(&package_state(node, meta), &node.uid));
    }

    let has_incident = node.state.record.incident.is_some()
        || node.unreadable_record.is_some() && meta.annotations.contains_key(keys::HELD_BY);
    let has_quarantine = node.inherited_quarantine.is_some()
        || node.state.unschedulable && meta.annotations.contains_key(nvsentinel::EVENTS);
    let is_nvsentinels = others.nvsentinel.is_some() || has_quarantine && !has_incident;
    if has_incident || !is_nvsentinels {
        quarantine::erase(&mut desired, node);
    }
    if !is_nvsentinels {
        quarantine::erase_findings(&mut desired, node, meta);
    }
    desired.restore_labels(node);
    desired
}

/// The part of the record that a later operator could not work out from `nodeState_*`. It would take an edit that has
/// not reached the node for applied, and a version that a downgrade replaced for installed.
fn package_state(node: &Node, meta: &NodeMetadata) -> Record {
    let installed = node.state.record.installed.iter().filter(|(rollout, packages)| {
        rollouts::is_behind(node, meta, rollout) || packages.values().any(|package| !package.replaced.is_empty())
    });
    let installed: BTreeMap<_, _> = installed.map(|(rollout, packages)| (rollout.clone(), packages.clone())).collect();
    Record { installed: installed.into(), ..Record::default() }
}

#[cfg(test)]
mod tests;

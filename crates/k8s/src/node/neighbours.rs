//! The marks that other controllers read: shields against scale-down, what Slinky and the GPU Operator need to
//! know of our cordon, and Kubernetes' node lifecycle conditions.

use haulout_planner::{ClaimId, Lifecycle, Node, Plan, Record, UNVALIDATED_TAINT};

use super::metadata::{DesiredMetadata, NodeMetadata};
use crate::keys;

/// Kubernetes gives these conditions no owner, so ours are known by their reason.
const REASON: &str = "Haulout";
/// Slinky drains the Slurm node of a cordoned Node, and gives this as the reason.
pub(super) const SLURM_REASON: &str = "nodeset.slinky.slurm.net/node-cordon-reason";
/// The GPU Operator leaves a Node that has this cordoned after its upgrade.
pub(super) const KEEP_CORDON: &str = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable";

fn is_upgrading(record: &Record) -> bool {
    record.open_maintenance().is_some_and(|maintenance| maintenance.claim == ClaimId::DriverUpgrade)
}

/// Somebody else's reason stays.
fn give_slurm_reason(desired: &mut DesiredMetadata, meta: &NodeMetadata, holders: Option<String>) {
    let prefix = format!("{REASON}: ");
    if meta.annotations.get(SLURM_REASON).is_none_or(|stored| stored.starts_with(&prefix)) {
        desired.annotate(SLURM_REASON, holders.map(|holders| prefix + &holders));
    }
}

pub(super) fn project(desired: &mut DesiredMetadata, node: &Node, meta: &NodeMetadata, plan: &Plan) {
    for key in node.state.scale_down_annotations.symmetric_difference(&plan.state.scale_down_annotations) {
        desired.annotate(key, plan.state.scale_down_annotations.contains(key).then_some("true"));
    }

    let record = &plan.state.record;
    let taints: Vec<_> = record.taints.iter().filter(|it| !it.pre_existing).map(|it| it.taint.key.as_str()).collect();
    let holders: Vec<_> = record.holds.keys().map(ToString::to_string).collect();
    desired.annotate(keys::HELD_BY, (record.cordon.is_some() || !taints.is_empty()).then(|| holders.join(", ")));
    desired.annotate(keys::HELD_TAINTS, (!taints.is_empty()).then(|| taints.join(",")));
    give_slurm_reason(desired, meta, record.cordon.map(|_| holders.join(", ")));
    if is_upgrading(record) != is_upgrading(&node.state.record) {
        desired.annotate(KEEP_CORDON, is_upgrading(record).then_some("true"));
    }

    // No other object stands for this claim.
    match plan.reasons.get(&ClaimId::NewNode) {
        Some(why) => desired.condition(
            UNVALIDATED_TAINT.to_owned(),
            true,
            REASON,
            &why.explain(&ClaimId::NewNode, &node.name),
            None,
        ),
        None => _ = desired.conditions.insert(UNVALIDATED_TAINT.to_owned(), None),
    }

    let Lifecycle { planned, draining, drained, in_progress } = plan.lifecycle;
    let conditions = [
        ("MaintenancePlanned", planned, "Work that takes the node out of service is waiting to begin"),
        ("DrainInProgress", draining, "Pods are being removed, or allowed to finish"),
        ("Drained", drained, "The pods that had to leave have left"),
        ("MaintenanceInProgress", in_progress, "The node is out of service for work"),
    ];
    for (kind, holds, message) in conditions {
        match meta.conditions.get(kind) {
            Some(stored) if stored.reason != REASON && (stored.status == "True" || !holds) => {}
            _ if holds => desired.condition(kind.to_owned(), true, REASON, message, None),
            _ => _ = desired.conditions.insert(kind.to_owned(), None),
        }
    }
}

pub(super) fn erase(desired: &mut DesiredMetadata, node: &Node, meta: &NodeMetadata) {
    node.state.record.scale_down_annotations.iter().for_each(|key| desired.annotate(key, None::<String>));
    give_slurm_reason(desired, meta, None);
    if is_upgrading(&node.state.record) {
        desired.annotate(KEEP_CORDON, None::<String>);
    }
    let ours = meta.conditions.iter().filter(|(_, stored)| stored.reason == REASON);
    desired.conditions.extend(ours.map(|(kind, _)| (kind.clone(), None)));
}

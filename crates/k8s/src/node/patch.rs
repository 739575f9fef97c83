//! The writes that take a Node from what is stored to what a plan calls for.

use std::collections::BTreeMap;

use haulout_health::Health;
use haulout_planner::{Facts, Pairs, Plan, Record, Taint};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as k8s;
use serde_json::{Value, json};

use super::metadata::{DesiredMetadata, NodeMetadata};
use super::{NodeTaint, history, neighbours, quarantine, record, rollouts};
use crate::{condition, keys};

/// A strategic merge patch.
#[derive(Clone, Debug, PartialEq)]
pub enum NodePatch {
    Main(Value),
    Status(Value),
}

/// The patches to send, in order. There are none if the Node already shows the plan.
///
/// The record, the cordon and the taints always go in one, guarded by the Node's version. Conditions need the status
/// subresource, which takes metadata but no spec, so they cost a second write only when the spec changes too.
pub fn patches(
    facts: &Facts,
    meta: &NodeMetadata,
    health: Option<&Health>,
    plan: &Plan,
    now: Timestamp,
) -> Vec<NodePatch> {
    let Some(node) = facts.node.as_ref().filter(|node| node.unreadable_record.is_none()) else { return Vec::new() };
    let (stored, planned) = (&node.state, &plan.state);
    let health = health.filter(|_| facts.faults().is_some());

    let mut desired = DesiredMetadata::default();
    // An empty record may stand for one that was copied from another Node.
    if planned.record != stored.record || planned.record == Record::default() {
        desired.annotate(keys::RECORD, record::encode(&planned.record, &node.uid));
    }
    // The record says again why the node is out.
    desired.annotate(keys::KEPT_OUT, None::<String>);
    desired.annotate(keys::CANCELLED_BY, None::<String>);
    if !planned.resume {
        desired.annotate(keys::RESUME, None::<String>);
    }
    let requests = [
        (keys::RESUME_ROLLOUTS, &planned.resumed_rollouts),
        (keys::VERIFY, &planned.to_verify),
        (keys::REAPPLY, &planned.to_reapply),
    ];
    for (key, _) in requests.into_iter().filter(|(_, rollouts)| rollouts.is_empty()) {
        desired.annotate(key, None::<String>);
    }
    desired.restore_labels(node);
    planned.record.labels.iter().for_each(|(key, applied)| desired.label(key, Some(&applied.value)));
    rollouts::project(&mut desired, node, meta, &facts.config, plan, now);
    history::project(&mut desired, node, meta, &facts.config, plan, now);
    quarantine::project(&mut desired, node, health, plan, now);
    neighbours::project(&mut desired, node, meta, plan);
    if let Some((health, known)) = health.zip(facts.health.as_ref()) {
        quarantine::project_conditions(&mut desired, health);
        quarantine::project_blindness(&mut desired, &known.blind, meta);
    }

    let conditions = changed_conditions(desired.conditions, meta, now);
    let (labels, annotations) =
        (changed(desired.labels, &node.labels), changed(desired.annotations, &meta.annotations));
    let metadata_changes = !labels.is_empty() || !annotations.is_empty();
    let metadata = json!({"resourceVersion": meta.resource_version, "labels": labels, "annotations": annotations});

    let mut spec = serde_json::Map::new();
    if planned.unschedulable != stored.unschedulable {
        spec.insert("unschedulable".to_owned(), json!(planned.unschedulable.then_some(true)));
    }
    if planned.taints != stored.taints {
        let kept = meta.taints.iter().filter(|taint| planned.taints.contains(&Taint::from(*taint))).cloned();
        let added = planned.taints.difference(&stored.taints).cloned().map(NodeTaint::from);
        spec.insert("taints".to_owned(), json!(kept.chain(added).collect::<Vec<_>>()));
    }

    let status = |metadata| NodePatch::Status(json!({"metadata": metadata, "status": {"conditions": conditions}}));
    match (spec.is_empty(), conditions.is_empty()) {
        (true, true) if !metadata_changes => Vec::new(),
        (true, false) => vec![status(metadata)],
        (_, true) => vec![NodePatch::Main(json!({"metadata": metadata, "spec": spec}))],
        (false, false) => {
            vec![NodePatch::Main(json!({"metadata": metadata, "spec": spec})), status(json!({"uid": node.uid}))]
        }
    }
}

pub(super) fn changed(
    mut wanted: BTreeMap<String, Option<String>>,
    stored: &Pairs,
) -> BTreeMap<String, Option<String>> {
    wanted.retain(|key, value| stored.get(key) != value.as_ref());
    wanted
}

fn changed_conditions(
    wanted: BTreeMap<String, Option<(super::NodeCondition, Option<Timestamp>)>>,
    meta: &NodeMetadata,
    now: Timestamp,
) -> Vec<Value> {
    let changes = wanted.into_iter().filter_map(|(kind, wanted)| match (wanted, meta.conditions.get(&kind)) {
        (None, stored) => stored.map(|_| json!({"type": kind, "$patch": "delete"})),
        (Some((wanted, _)), Some(stored)) if wanted == *stored => None,
        (Some((wanted, at)), stored) => {
            let time = condition::time(at.unwrap_or(now));
            let is_transition = stored.is_none_or(|stored| stored.status != wanted.status);
            Some(json!(k8s::NodeCondition {
                type_: kind,
                status: wanted.status,
                reason: Some(wanted.reason),
                message: Some(wanted.message),
                last_transition_time: is_transition.then(|| time.clone()),
                last_heartbeat_time: Some(time),
            }))
        }
    });
    changes.collect()
}

#[cfg(test)]
mod tests {
    use haulout_api::node_health::NodeHealthSpec;
    use haulout_health::MonitorStatus;

    use super::*;
    use crate::node::{Reports, decode};

    /// The conditions that are patched onto a node which has `stored`, when its GPU monitor has `status`.
    fn patched(stored: Value, status: MonitorStatus) -> Value {
        let node = json!({"metadata": {"name": "a", "uid": "1"}, "status": {"conditions": stored}});
        let (node, meta) = decode(serde_json::from_value(node).unwrap());
        let agent = NodeHealthSpec {
            node_uid: "1".into(),
            monitors: BTreeMap::from([("gpu".into(), status)]).into(),
            ..Default::default()
        };
        let found = Reports { agent: Some(agent), ..Reports::default() }.assess(&node, &meta, None).unwrap();
        let (facts, now) =
            (Facts { node: Some(node), health: Some(found.health), ..Facts::default() }, Timestamp::UNIX_EPOCH);
        match &patches(&facts, &meta, Some(&found.events), &haulout_planner::plan(&facts, now), now)[..] {
            [NodePatch::Status(patch)] => patch["status"]["conditions"].clone(),
            other => json!(other.len()),
        }
    }

    // detect-03
    #[test]
    fn a_blind_monitors_checks_are_unknown_until_it_can_see() {
        let blind = || MonitorStatus::blind("the driver is starting", ["GpuMemWatch".into(), "Ready".into()]);
        let unknown = patched(json!([]), blind());
        assert_eq!(
            (&unknown[0]["type"], &unknown[0]["status"], &unknown[1]),
            (&json!("GpuMemWatch"), &json!("Unknown"), &Value::Null)
        );
        assert_eq!(patched(unknown.clone(), blind()), json!(0));
        assert_eq!(patched(unknown, MonitorStatus::WATCHING), json!([{"type": "GpuMemWatch", "$patch": "delete"}]));
    }
}

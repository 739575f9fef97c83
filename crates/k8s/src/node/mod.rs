//! Reading a Node into the planner's terms, and writing a plan back onto it.

mod cleanup;
pub mod entries;
mod faults;
pub mod history;
mod inheritance;
mod metadata;
mod neighbours;
mod object;
mod objections;
mod patch;
mod quarantine;
pub mod record;
mod rollouts;

use haulout_health::text::one_line;
use haulout_planner::{Cordoner, Node, NodeState, Pairs, SCALE_DOWN_ANNOTATIONS, Taint, UNSCHEDULABLE_TAINT};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as k8s;

pub use self::cleanup::{Circumstances, NodeCleanup};
pub use self::faults::{Assessment, Reports};
pub use self::metadata::{NodeCondition, NodeMetadata};
use self::object::{Condition, Manager, Resources};
pub use self::object::{NodeObject, NodeTaint};
pub use self::patch::{NodePatch, patches};
use crate::keys;

/// How far apart a Node's creation and its kubelet's first report may be.
const REGISTRATION: SignedDuration = SignedDuration::from_secs(30);
/// A MachineHealthCheck may replace a Node that has this annotation.
const CLUSTER_API_MACHINE: &str = "cluster.x-k8s.io/machine";
/// Its remediators taint the node that they are at work on.
const MEDIK8S: &str = "medik8s.io/";

const DOWN_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// With these, an autoscaler or a cloud says that it is about to end the machine.
const LEAVING_TAINTS: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/spot-itn",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];
/// A cloud's controller has yet to take the Node in.
const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Splits a Node into what the planner needs and what a patch is worked out against.
pub fn decode(NodeObject { metadata, spec, status }: NodeObject) -> (Node, NodeMetadata) {
    let object::Metadata { labels, annotations, managed_fields, rest: mut metadata } = metadata;
    let (annotations, other_annotations) = annotations.partition(metadata::is_shared_key);
    let resource_version = metadata.resource_version.take().unwrap_or_default();
    let cordoner = managed_fields.into_iter().find(Manager::has_cordoned);
    let (manager, managed_at) = cordoner.map(|it| (it.name, it.time.and_then(|time| time.parse()))).unwrap_or_default();
    let has_driver_managers_cordon =
        spec.unschedulable == Some(true) && is_driver_managers(manager.as_deref(), &labels, &other_annotations);
    let remainder = serde_json::json!({"metadata": metadata, "spec": spec}).to_string().into();
    let (taints, provider_id) = (spec.taints.unwrap_or_default(), spec.provider_id.unwrap_or_default());
    let (name, uid) = (metadata.name.unwrap_or_default(), metadata.uid.unwrap_or_default());
    let k8s::NodeSystemInfo { boot_id, system_uuid, .. } = status.node_info.unwrap_or_default();

    let gpus = gpus(&labels, &status.capacity, &status.allocatable);
    let address = status.addresses.into_iter().find(|it| it.type_ == "InternalIP").map(|it| it.address);
    // A kubelet writes it, and it goes into other nodes' pods.
    let address = address.filter(|address| address.parse::<std::net::IpAddr>().is_ok());
    let record = annotations.get(keys::RECORD).map(|text| record::decode(text, &uid)).transpose();
    let rollouts_in = |key| {
        let names = annotations.get(key).into_iter().flat_map(|names| names.split(','));
        names.map(|name| name.trim().to_owned()).collect()
    };
    let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
    let not_ready = ready.filter(|condition| condition.status != "True");
    let is_unreachable = not_ready.is_some_and(|condition| condition.status == "Unknown");
    // A kubelet stamps False by its own clock. The control plane stamps Unknown, and the taint.
    let tainted = taints.iter().filter(|taint| DOWN_TAINTS.contains(&taint.key.as_str()) && !is_unreachable);
    let tainted = tainted.filter_map(NodeTaint::added);
    let has_taint = |keys: &[&str]| taints.iter().any(|taint| keys.contains(&taint.key.as_str()));
    let uuid = metadata::known_uuid(&system_uuid);
    let created = metadata.creation_timestamp.map(|time| time.0).unwrap_or_default();
    let has_remediator =
        other_annotations.contains_key(CLUSTER_API_MACHINE) || taints.iter().any(|it| it.key.contains(MEDIK8S));
    let mut node = Node {
        is_joining: ready.is_none_or(|ready| is_joining(ready, created)) || has_taint(&[UNINITIALIZED_TAINT]),
        is_leaving: metadata.deletion_timestamp.is_some() || has_taint(&LEAVING_TAINTS),
        not_ready_since: not_ready.and_then(|it| it.since().max(tainted.min())),
        is_unreachable,
        has_remediator,
        machine: [&provider_id, &uuid].into_iter().find(|id| !id.is_empty()).unwrap_or(&name).to_lowercase(),
        system_uuid: uuid.clone(),
        has_driver_managers_cordon,
        cancelled_by: annotations.get(keys::CANCELLED_BY).map(|user| one_line(user, keys::USER_LIMIT).into()),
        name,
        created,
        ready: ready.is_some_and(|condition| condition.status == "True"),
        boot_id,
        address: address.unwrap_or_default().into(),
        gpus,
        unreadable_record: record.as_ref().err().cloned(),
        state: NodeState {
            record: record.ok().flatten().unwrap_or_default(),
            unschedulable: spec.unschedulable.unwrap_or_default(),
            taints: taints.iter().map(Taint::from).collect(),
            resume: annotations.contains_key(keys::RESUME),
            resumed_rollouts: rollouts_in(keys::RESUME_ROLLOUTS),
            to_verify: rollouts_in(keys::VERIFY),
            to_reapply: rollouts_in(keys::REAPPLY),
            scale_down_annotations: SCALE_DOWN_ANNOTATIONS
                .into_iter()
                .filter(|key| annotations.contains_key(key))
                .map(str::to_owned)
                .collect(),
            ..NodeState::default()
        },
        uid,
        labels,
        ..Node::default()
    };
    if node.state.unschedulable && node.state.record.taken_since().is_none() {
        // A manager's time is that of its latest write to any field, so the control plane's taint is the better word.
        let tainted = taints.iter().find(|taint| taint.key == UNSCHEDULABLE_TAINT).and_then(NodeTaint::added);
        let manager = one_line(&manager.unwrap_or_default(), keys::USER_LIMIT);
        node.cordoner = Some(Cordoner { manager, since: tainted.or(managed_at) }.into());
    }
    if node.state.record.incident.is_none() {
        node.inherited_quarantine = inheritance::read(&node, &annotations).map(Box::new);
    }
    rollouts::read(&mut node, &annotations);

    let conditions = status.conditions.into_iter().filter(|condition| !is_kubelets(&condition.kind));
    let conditions = conditions
        .map(|Condition { kind, status, reason, message, .. }| (kind, NodeCondition { status, reason, message }));
    let mut meta = NodeMetadata {
        resource_version,
        provider_id,
        system_uuid,
        other_annotations,
        remainder,
        annotations,
        conditions: conditions.collect(),
        taints,
    };
    node.share();
    meta.conditions.share();
    (node, meta)
}

/// A kubelet registers its Node with `Ready` false, and the condition keeps that time until it has been true.
fn is_joining(ready: &Condition, created: Timestamp) -> bool {
    let is_first = || ready.since().is_none_or(|since| since.duration_since(created).abs() <= REGISTRATION);
    ready.status == "False" && is_first() || ready.reason == "NodeStatusNeverUpdated"
}

/// Whether a cordon by this field manager is the GPU Operator's driver manager's. Its older releases run kubectl, and
/// are known by the labels that they have paused. Under the GPU Operator's upgrade policy it never cordons.
fn is_driver_managers(manager: Option<&str>, labels: &Pairs, annotations: &Pairs) -> bool {
    let has_paused =
        || labels.get("nvidia.com/gpu.deploy.device-plugin").is_some_and(|it| it == "paused-for-driver-upgrade");
    let has_policy = annotations.get("nvidia.com/gpu-driver-upgrade-enabled").is_some_and(|it| it == "true");
    manager.is_some_and(|name| name.ends_with("driver-manager")) || has_paused() && !has_policy
}

/// GPU Feature Discovery's count comes first, because a device plugin advertises a shared GPU many times over, and none
/// while the driver is being replaced.
fn gpus(labels: &Pairs, capacity: &Resources, allocatable: &Resources) -> u32 {
    let advertised = |resources: &Resources| {
        let gpus = resources.iter().filter(|(name, _)| name.ends_with("/gpu") || name.ends_with("/pgpu"));
        gpus.filter_map(|(_, count)| count.0.parse().ok()).max()
    };
    let counted = labels.get("nvidia.com/gpu.count").and_then(|count| count.parse().ok()).filter(|count| *count > 0);
    let devices: u32 = counted.or(advertised(capacity).max(advertised(allocatable))).unwrap_or_default();
    // Under the MIG strategy `single`, both count MIG devices. A GPU has seven slices to make those of.
    let is_mig = labels.get("nvidia.com/gpu.product").is_some_and(|product| product.contains("-MIG-"));
    let slices = labels.get("nvidia.com/gpu.slices.gi").and_then(|slices| slices.parse().ok());
    slices
        .filter(|slices| is_mig && (1..=7).contains(slices))
        .map_or(devices, |slices: u32| devices.div_ceil(7 / slices))
}

/// The conditions that say whether a node works at all. No monitor's check may take their place.
fn is_kubelets(condition: &str) -> bool {
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"].contains(&condition)
}

#[cfg(test)]
#[test]
fn a_gpu_counts_once_however_it_is_shared_out() {
    let count = |labels: serde_json::Value, advertised: &str| {
        let node =
            serde_json::json!({"metadata": {"labels": labels}, "status": {"capacity": {"nvidia.com/gpu": advertised}}});
        decode(serde_json::from_value(node).unwrap()).0.gpus
    };
    let mig = |count: &str, slices: &str| {
        serde_json::json!({
            "nvidia.com/gpu.count": count, "nvidia.com/gpu.slices.gi": slices, "nvidia.com/gpu.product": "H100-MIG-1g.10gb",
        })
    };
    let counted = serde_json::json!({"nvidia.com/gpu.count": "8"});
    assert_eq!([count(serde_json::json!({}), "8"), count(counted.clone(), "32"), count(counted, "0")], [8; 3]);
    assert_eq!([count(mig("56", "1"), "56"), count(mig("16", "3"), "16"), count(mig("8", "0"), "8")], [8; 3]);
}

#[cfg(test)]
#[test]
fn a_node_is_joining_until_it_has_once_been_ready() {
    let is_joining = |status: &str, reason: &str, since: &str| {
        let ready =
            serde_json::json!({"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": since});
        let metadata = serde_json::json!({"creationTimestamp": "2027-01-01T00:00:00Z"});
        let node = serde_json::json!({"metadata": metadata, "status": {"conditions": [ready]}});
        decode(serde_json::from_value(node).unwrap()).0.is_joining
    };
    assert!(is_joining("False", "KubeletNotReady", "2026-12-31T23:59:58Z"));
    assert!(is_joining("Unknown", "NodeStatusNeverUpdated", "2027-01-01T00:01:00Z"));
    assert!(!is_joining("False", "KubeletNotReady", "2027-01-01T00:03:00Z"));
    assert!(!is_joining("Unknown", "NodeStatusUnknown", "2027-01-01T00:00:00Z"));
    assert!(!is_joining("True", "KubeletReady", "2027-01-01T00:00:00Z"));
}

#[cfg(test)]
#[test]
fn a_node_is_down_since_the_control_plane_says_and_may_be_on_its_way_out() {
    let node = |status: &str, taint: &str| {
        let ready =
            serde_json::json!({"type": "Ready", "status": status, "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let taints = [serde_json::json!({"key": taint, "effect": "NoExecute", "timeAdded": "2027-01-01T01:00:00Z"})];
        let node = serde_json::json!({"spec": {"taints": taints}, "status": {"conditions": [ready]}});
        decode(serde_json::from_value(node).unwrap()).0
    };
    let since = |node: Node| node.not_ready_since.unwrap().to_string();
    assert_eq!(since(node("Unknown", DOWN_TAINTS[1])), "2027-01-01T00:00:00Z");
    assert_eq!(since(node("False", DOWN_TAINTS[0])), "2027-01-01T01:00:00Z");
    assert!(node("Unknown", "karpenter.sh/disrupted").is_leaving && !node("Unknown", DOWN_TAINTS[1]).is_leaving);
}

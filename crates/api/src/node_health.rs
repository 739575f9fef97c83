//! `NodeHealth`: what a node's agent says is wrong with it.

use std::collections::BTreeMap;

use haulout_health::{Health, MonitorStatus, Shared};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The open faults of the node with the same name. That node's agent writes it, and undoes anyone else's edits.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "NodeHealth",
    plural = "nodehealths",
    category = "haulout",
    derive = "PartialEq",
    doc = "The open faults of one node, as reported by its agent",
    printcolumn = r#"{"name": "Fatal", "type": "string", "description": "The check of the oldest fatal fault",
        "jsonPath": ".spec.faults[?(@.event.isFatal==true)].event.checkName"}"#,
    printcolumn = r#"{"name": "Action", "type": "string", "description": "The first repair recommended for a fatal fault",
        "jsonPath": ".spec.faults[?(@.event.isFatal==true)].event.recommendedAction"}"#,
    printcolumn = r#"{"name": "Since", "type": "date",
        "jsonPath": ".spec.faults[?(@.event.isFatal==true)].firstSeen"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1,
        "jsonPath": ".spec.faults[?(@.event.isFatal==true)].event.message"}"#,
    printcolumn = r#"{"name": "Boot", "type": "string", "priority": 1, "jsonPath": ".spec.bootID"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct NodeHealthSpec {
    /// The Node that this is about. It says nothing about a later Node of the same name.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The boot that the agent last saw.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    #[serde(flatten)]
    #[schemars(with = "Health")]
    pub health: Shared<Health>,
    /// The digest of the quarantineHealthEvent annotation that NVSentinel left on the Node, once its faults have been
    /// taken into this report. The operator adopts that quarantine only then.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub inherited: String,
    /// Whether each of the agent's own monitors can see, by its name in a FleetPolicy's monitors.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, MonitorStatus>")]
    pub monitors: Shared<BTreeMap<String, MonitorStatus>>,
    /// The machine's parts and versions, as far as the agent can read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Box<Inventory>>,
}

#[serde_with::apply(String => #[serde(skip_serializing_if = "String::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// The machine's maker, as its firmware gives it.
    pub vendor: String,
    /// The machine's model, as its firmware gives it.
    pub product: String,
    /// The machine's serial number, as its firmware gives it.
    pub serial: String,
    /// The main board's serial number.
    pub board_serial: String,
    /// The version of the machine's firmware.
    pub bios_version: String,
    /// The serial number of the chassis, from GPUs that know it.
    pub chassis_serial: String,
    /// The version of the NVIDIA driver that last answered.
    pub driver_version: String,
    /// Those that have answered on this host. One that stops answering stays until it is replaced or removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
}

#[serde_with::apply(String => #[serde(skip_serializing_if = "String::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gpu {
    /// It follows the GPU to another machine.
    pub uuid: String,
    /// The serial number on its board or module, if it has one.
    pub serial: String,
    /// Its product name.
    pub model: String,
    /// Where it last answered.
    pub pci_address: String,
}

impl NodeHealth {
    /// A report named after `node` and owned by it, so that it is deleted with it.
    pub fn for_node(node: &str, spec: NodeHealthSpec) -> Self {
        let mut report = Self::new(node, spec);
        report.metadata.owner_references = Some(vec![node_owner(node, &report.spec.node_uid)]);
        report
    }
}

/// No `blockOwnerDeletion`: setting it needs the right to update the Node's finalizers.
pub fn node_owner(name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
        ..OwnerReference::default()
    }
}

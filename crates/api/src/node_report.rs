//! `NodeReport`: what monitors elsewhere say is wrong with a node.

use haulout_health::{Clearance, Health};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::node_health::node_owner;

/// The open faults that were reported from elsewhere about the node with the same name. Only the operator adds any.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "NodeReport",
    category = "haulout",
    derive = "PartialEq",
    doc = "The open faults of one node, as reported from elsewhere",
    printcolumn = r#"{"name": "Check", "type": "string", "description": "The check of the oldest fault",
        "jsonPath": ".spec.faults[0].event.checkName"}"#,
    printcolumn = r#"{"name": "Action", "type": "string", "jsonPath": ".spec.faults[0].event.recommendedAction"}"#,
    printcolumn = r#"{"name": "Since", "type": "date", "jsonPath": ".spec.faults[0].firstSeen"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct NodeReportSpec {
    /// The Node that this is about. It says nothing about a later Node of the same name.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    #[serde(flatten)]
    pub health: Health,
    /// The ids of faults in the node's NodeHealth that a person, or a healthy event from elsewhere, has cleared. Each is
    /// removed once its fault has left the NodeHealth.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleared: Vec<String>,
    /// The last time that a person cleared faults. It only tells the node's history who that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clearance: Option<Clearance>,
}

impl NodeReport {
    /// A report named after `node` and owned by it, so that it is deleted with it.
    pub fn for_node(node: &str, spec: NodeReportSpec) -> Self {
        let mut report = Self::new(node, spec);
        report.metadata.owner_references = Some(vec![node_owner(node, &report.spec.node_uid)]);
        report
    }
}

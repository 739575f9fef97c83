//! NVSentinel's `ValidationRequest`. Each node is a test group of its own.

use std::collections::BTreeSet;

use haulout_health::phase::UserRequestPhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nvsentinel.nvidia.com",
    version = "v1alpha1",
    kind = "ValidationRequest",
    category = "haulout",
    status = "ValidationStatus",
    doc = "A request to cordon, drain and test some nodes. One that fails stays cordoned until the request is deleted",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct ValidationRequestSpec {
    /// The nodes to test.
    #[schemars(length(min = 1, max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodes cannot change; create another request",
    }]))]
    pub nodes: Vec<NamedNode>,
    /// Names in the validation.tests of each node's FleetPolicy. The default is those without onRequest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 63)))]
    pub tests: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedNode {
    /// The Node's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ValidationStatus {
    /// It has Succeeded once every node that exists has passed, and at least one has.
    pub phase: ValidationPhase,
    /// When it was first seen.
    pub start_time: Option<Time>,
    /// When its last node finished.
    pub completion_time: Option<Time>,
    /// Succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// What was left out.
    pub skipped: Option<Skipped>,
    /// One for each node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub test_groups: Vec<TestGroup>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValidationPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Skipped {
    /// The nodes that do not exist.
    pub nodes: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestGroup {
    /// The node's name.
    pub name: String,
    /// How it stands.
    pub phase: ValidationPhase,
    /// That one node.
    pub nodes: Vec<String>,
    /// Waiting, Draining, Running, Succeeded, Failed, Cancelled or NodeGone.
    #[schemars(with = "Option<String>")]
    pub state: Option<UserRequestPhase>,
    /// What it waits for, or why it failed.
    pub message: String,
}

impl ValidationRequest {
    pub fn nodes(&self) -> BTreeSet<&String> {
        self.spec.nodes.iter().map(|node| &node.name).collect()
    }
}

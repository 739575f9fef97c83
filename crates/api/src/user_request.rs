//! What people ask of nodes, other than a repair: a `NodeHold`, or NVSentinel's `ValidationRequest`, in which each node
//! is a test group of its own.

use std::collections::BTreeSet;

use haulout_health::phase::UserRequestPhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema::readable_time;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "NodeHold",
    category = "haulout",
    status = "NodeHoldStatus",
    selectable = ".spec.nodeName",
    doc = "Keeps one node out of service until it is deleted or expires, or a person uncordons the node",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Until", "type": "string", "jsonPath": ".spec.until"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".spec.reason"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeHoldSpec {
    /// The node to hold.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot change; create another hold",
    }]))]
    pub node_name: String,
    /// Why, for whoever finds the node cordoned.
    #[schemars(length(min = 1, max = 500))]
    pub reason: String,
    /// When it ends. It can be moved until then.
    #[schemars(extend("x-kubernetes-validations" = readable_time()))]
    pub until: Option<Time>,
    /// None leaves pods alone. Policy drains as the node's FleetPolicy does for a fault. Evict does not wait for jobs.
    #[serde(default)]
    pub drain: HoldDrain,
    /// Let rollouts and repairs work on the node meanwhile, which may reboot it.
    #[serde(default)]
    pub allow_work: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum HoldDrain {
    #[default]
    None,
    Policy,
    Evict,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeHoldStatus {
    /// Waiting, Draining or Held. Expired, Cancelled or NodeGone once it has ended, which is for good.
    #[schemars(with = "String")]
    pub phase: UserRequestPhase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The provider ID and system UUID of the machine that it has held. It holds that machine again if its Node is
    /// deleted and it registers anew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<String>,
    /// When it ended.
    pub completion_time: Option<Time>,
}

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

#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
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
    pub conditions: Vec<Condition>,
    /// What was left out.
    pub skipped: Option<Skipped>,
    /// One for each node.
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
    /// Its latest runs, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<TestAttempt>,
}

#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TestAttempt {
    /// The node's pod.
    pub object_name: String,
    /// That of the whole run, if it spanned nodes.
    pub phase: ValidationPhase,
    /// TestFailed, TestTimeout, TestSlow, TestNotRun or Interrupted.
    pub failure_reason: Option<String>,
    /// The node, once it has been found to be at fault.
    pub failed_nodes: Vec<String>,
    /// When it was first seen.
    pub start_time: Option<Time>,
    /// When it ended.
    pub end_time: Option<Time>,
}

impl ValidationRequest {
    pub fn nodes(&self) -> BTreeSet<&String> {
        self.spec.nodes.iter().map(|node| &node.name).collect()
    }
}

//! How a policy tells whether work has left a node fit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::GoDuration;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExpectedSymptoms {
    /// Each as Check, Check:code or *:code. The default is NODE_NOT_READY, DCGM being unreachable, and NIC links being
    /// down.
    #[schemars(length(max = 64))]
    pub faults: Option<Vec<String>>,
    /// How long they may outlast the work. The default is 10m.
    pub settle: Option<GoDuration>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Validation {
    /// When a node must pass before it takes work. Rollout means one that cordoned it.
    #[schemars(length(max = 3))]
    pub after: Vec<Trigger>,
    /// They run in this order.
    #[schemars(length(max = 16))]
    pub tests: Vec<ValidationTest>,
    /// Tests idle nodes regularly, without taking them out of service.
    pub idle: Option<IdleTests>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IdleTests {
    /// How old a node's result may get.
    pub every: GoDuration,
    /// How many nodes are tested at a time. The default is 2.
    #[schemars(range(min = 1))]
    pub at_once: Option<i32>,
    /// Names of tests that run on one node. The default is all such without onRequest, or else built-in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub tests: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Trigger {
    Repair,
    Rollout,
    NewNode,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValidationTest {
    /// Names it in pods, messages and ValidationRequests.
    #[schemars(length(max = 40), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// A pod template. It runs on the node, in the operator's namespace. Only the test named built-in needs none.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub template: Option<Value>,
    /// The default is 30m.
    pub timeout: Option<GoDuration>,
    /// It runs only for a ValidationRequest that names it.
    #[serde(default)]
    pub on_request: bool,
    /// It runs on up to this many nodes together. The default is 1.
    #[schemars(range(min = 1, max = 256))]
    pub nodes: Option<i32>,
    /// What its first container prints. Without this, only the exit codes count.
    pub output: Option<TestOutput>,
    /// The lowest value that passes, by the name of a figure in the output.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub floors: BTreeMap<String, f64>,
    /// How far a figure may be below the median of like nodes. The default is 10, and 100 compares nothing.
    #[schemars(range(min = 1, max = 100))]
    pub tolerance_percent: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TestOutput {
    NcclTests,
    Nvbandwidth,
    GpuBurn,
    IbWriteBw,
    DcgmiDiag,
    Figures,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthGate {
    /// For this long after a node's update, a fatal fault on it is the rollout's failure, and its batch stays open.
    pub soak: GoDuration,
    /// Return a rollout to the last packages that completed when a node fails the gate. That happens once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepeatOffenders {
    /// False repairs a machine however often it fails.
    pub enabled: Option<bool>,
    /// The incident at which a machine stays out. The default is 3.
    #[schemars(range(min = 2))]
    pub incidents: Option<i32>,
    /// How far back incidents count, if they are kept that long. The default is 168h.
    pub window: Option<GoDuration>,
}

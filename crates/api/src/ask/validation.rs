//! NVSentinel's `ValidationRequest`. Each node is a test group of its own.

use std::collections::BTreeSet;

use haulout_planner::{Ask, AskPhase, ClaimId, Wish};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AskObject, ask};
use crate::condition::{self, Conditions, truth};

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
    pub state: Option<AskPhase>,
    /// What it waits for, or why it failed.
    pub message: String,
}

impl ValidationRequest {
    fn nodes(&self) -> BTreeSet<&String> {
        self.spec.nodes.iter().map(|node| &node.name).collect()
    }
}

impl AskObject for ValidationRequest {
    fn claim(name: String) -> ClaimId {
        ClaimId::Validation(name)
    }

    fn to_asks(&self) -> Vec<(String, Ask)> {
        let shown = |node: &String| {
            let status = self.status.as_ref()?;
            let group = status.test_groups.iter().find(|group| group.name == *node);
            // One that NVSentinel has finished is not run again.
            let finished = status.completion_time.as_ref().map(|_| (AskPhase::Cancelled, String::new()));
            group.and_then(|group| Some((group.state?, group.message.clone()))).or(finished)
        };
        let wish = || Wish::Validate(self.spec.tests.clone());
        self.nodes().into_iter().map(|node| (node.clone(), ask(&self.metadata, wish(), shown(node)))).collect()
    }

    fn record(&mut self, node: &str, state: AskPhase, message: String, now: Timestamp) {
        use ValidationPhase::*;
        let phase = match state {
            AskPhase::Succeeded => Succeeded,
            AskPhase::Waiting => Pending,
            state if state.is_final() => Failed,
            _ => Running,
        };
        let (count, generation) = (self.nodes().len(), self.metadata.generation);
        let status = self.status.get_or_insert_default();
        let groups = &mut status.test_groups;
        groups.retain(|group| group.name != node && group.state.is_some());
        groups.push(TestGroup {
            name: node.to_owned(),
            phase,
            nodes: vec![node.to_owned()],
            state: Some(state),
            message,
        });
        groups.sort_by(|a, b| a.name.cmp(&b.name));

        let named = |applies: fn(&TestGroup) -> bool| {
            groups.iter().filter(|it| applies(it)).map(|it| it.name.clone()).collect::<Vec<_>>()
        };
        let (gone, passed) =
            (named(|it| it.state == Some(AskPhase::NodeGone)), named(|it| it.phase == Succeeded).len());
        let is_finished = named(|it| matches!(it.phase, Succeeded | Failed)).len() >= count;
        status.phase = match is_finished {
            true if passed > 0 && passed + gone.len() >= count => Succeeded,
            true => Failed,
            false if groups.iter().all(|group| group.phase == Pending) => Pending,
            false => Running,
        };
        let verdict = if is_finished { truth(status.phase == Succeeded) } else { "Unknown" };
        let conditions = Conditions { earlier: &status.conditions, generation, now };
        let message = format!("{passed} of {count} nodes have passed");
        status.conditions = vec![conditions.make("Succeeded", verdict, &format!("{:?}", status.phase), message)];
        status.skipped = (!gone.is_empty()).then_some(Skipped { nodes: gone });
        status.start_time.get_or_insert(condition::time(now));
        status.completion_time = is_finished.then(|| condition::time(now));
    }
}

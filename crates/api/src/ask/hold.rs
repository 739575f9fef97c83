//! `NodeHold`: a person's claim on a node.

use haulout_health::text::one_line;
use haulout_planner::{Ask, AskPhase, ClaimId, DrainWish, HoldWish, Wish};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AskObject, ask};
use crate::condition::{self, readable_time};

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
    pub phase: AskPhase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The provider ID and system UUID of the machine that it has held. It holds that machine again if its Node is
    /// deleted and it registers anew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<String>,
    /// When it ended.
    pub completion_time: Option<Time>,
}

impl AskObject for NodeHold {
    fn claim(name: String) -> ClaimId {
        ClaimId::Hold(name)
    }

    fn to_asks(&self) -> Vec<(String, Ask)> {
        let wish = HoldWish {
            reason: one_line(&self.spec.reason, 500),
            until: self.spec.until.as_ref().map(|time| time.0),
            drain: match self.spec.drain {
                HoldDrain::None => DrainWish::Skip,
                HoldDrain::Policy => DrainWish::ByPolicy,
                HoldDrain::Evict => DrainWish::Immediate,
            },
            pauses_work: !self.spec.allow_work,
            machine: self.status.as_ref().map(|status| status.machine.clone()).unwrap_or_default(),
        };
        let shown = self.status.clone().map(|status| (status.phase, status.message));
        vec![(self.spec.node_name.clone(), ask(&self.metadata, Wish::Hold(wish), shown))]
    }

    fn record(&mut self, _: &str, phase: AskPhase, message: String, now: Timestamp) {
        let machine = self.status.take().map(|status| status.machine).unwrap_or_default();
        let completion_time = phase.is_final().then(|| condition::time(now));
        self.status = Some(NodeHoldStatus { phase, message, machine, completion_time });
    }

    fn bind(&mut self, machine: Vec<String>) {
        if let Some(status) = self.status.as_mut().filter(|it| matches!(it.phase, AskPhase::Draining | AskPhase::Held))
        {
            status.machine = machine;
        }
    }
}

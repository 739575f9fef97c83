//! `RebootNode`, in NVSentinel's schema.

use haulout_core::{Node, RebootProgress, RebootRequest};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{self, Conditions};
use crate::keys;

const SIGNAL_SENT: &str = "SignalSent";
const NODE_READY: &str = "NodeReady";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "janitor.dgxc.nvidia.com",
    version = "v1alpha1",
    kind = "RebootNode",
    category = "haulout",
    status = "RebootNodeStatus",
    doc = "A request to cordon, drain and reboot one node, once",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "SignalSent", "type": "string", "jsonPath": ".status.conditions[?(@.type=='SignalSent')].status"}"#,
    printcolumn = r#"{"name": "NodeReady", "type": "string", "jsonPath": ".status.conditions[?(@.type=='NodeReady')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RebootNodeSpec {
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeName cannot change; create another RebootNode",
    }]))]
    pub node_name: String,
    /// Accepted for NVSentinel's sake. It has no effect.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RebootNodeStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// Set once it has finished, well or badly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// SignalSent and NodeReady.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl RebootNode {
    pub fn for_incident(name: &str, incident: &str, node: &Node) -> Self {
        let mut reboot = Self::new(name, RebootNodeSpec { node_name: node.name.clone(), force: false });
        reboot.labels_mut().insert(keys::INCIDENT.to_owned(), incident.to_owned());
        reboot.labels_mut().insert(keys::NODE.to_owned(), keys::label_value(&node.name));
        reboot.owner_references_mut().push(OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: node.name.clone(),
            uid: node.uid.clone(),
            ..OwnerReference::default()
        });
        reboot
    }

    pub fn to_request(&self) -> RebootRequest {
        RebootRequest {
            uid: self.uid().unwrap_or_default(),
            created: self.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            incident: self.labels().get(keys::INCIDENT).cloned(),
            progress: self.status.as_ref().and_then(RebootNodeStatus::progress),
        }
    }

    pub fn record(&mut self, progress: &RebootProgress, now: Timestamp) {
        let status = self.status.get_or_insert_default();
        let conditions = Conditions { earlier: &status.conditions, generation: self.metadata.generation, now };
        let sent = conditions.make(SIGNAL_SENT, "True", "Succeeded", "The reboot pod has started");
        let was_sent = status.condition(SIGNAL_SENT).is_some_and(|condition| condition.status == "True");
        let sent_or_failed =
            |cause: &str| if was_sent { sent.clone() } else { conditions.make(SIGNAL_SENT, "False", "Failed", cause) };
        let ready = |status, reason, message: &str| conditions.make(NODE_READY, status, reason, message);
        let awaited = ready("Unknown", "Initializing", "Waiting for a new boot ID");
        let pair = match progress {
            RebootProgress::Waiting(why) => [conditions.make(SIGNAL_SENT, "Unknown", "Initializing", why), awaited],
            RebootProgress::Issued => [sent, awaited],
            RebootProgress::Succeeded => [sent, ready("True", "Succeeded", "The node is Ready with a new boot ID")],
            RebootProgress::TimedOut => [
                sent_or_failed("The reboot pod did not start in time"),
                ready("False", "Timeout", "The node did not come back Ready with a new boot ID in time"),
            ],
            RebootProgress::Failed(cause) => [sent_or_failed(cause), ready("False", "Failed", cause)],
        };
        status.conditions = pair.into();
        status.start_time.get_or_insert(condition::time(now));
        if !matches!(progress, RebootProgress::Waiting(_) | RebootProgress::Issued) {
            status.completion_time = Some(condition::time(now));
        }
    }
}

impl RebootNodeStatus {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    fn progress(&self) -> Option<RebootProgress> {
        let (sent, ready) = (self.condition(SIGNAL_SENT), self.condition(NODE_READY));
        Some(match ready {
            Some(ready) if ready.status == "True" => RebootProgress::Succeeded,
            Some(ready) if ready.reason == "Timeout" => RebootProgress::TimedOut,
            Some(ready) if ready.status == "False" => RebootProgress::Failed(ready.message.clone()),
            // NVSentinel leaves NodeReady unknown when its signal was refused.
            _ if self.completion_time.is_some() => {
                RebootProgress::Failed(sent.map(|c| c.message.clone()).unwrap_or_default())
            }
            _ if sent?.status == "True" => RebootProgress::Issued,
            _ => RebootProgress::Waiting(sent?.message.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_progress_reads_back_the_same() {
        use RebootProgress::*;
        for progress in [Waiting("draining".into()), Issued, Succeeded, TimedOut, Failed("refused".into())] {
            let mut reboot = RebootNode::new("r", RebootNodeSpec::default());
            reboot.record(&progress, Timestamp::UNIX_EPOCH);
            assert_eq!(reboot.to_request().progress, Some(progress));
        }
    }
}

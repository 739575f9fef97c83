//! `ExternalRemediationRequest`.

use haulout_health::text::one_line;
use haulout_planner::{Request, RequestKind, RequestProgress, Setback};
use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{RequestObject, RequestStatus, request};

const RELEASED: &str = "NVSentinelOwnershipReleased";
const COMPLETE: &str = "ExternalRemediationComplete";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nvsentinel.dgxc.nvidia.com",
    version = "v1",
    kind = "ExternalRemediationRequest",
    shortname = "extrr",
    category = "haulout",
    status = "RequestStatus",
    doc = "A request to cordon and drain one node, and to hand it to another system",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.healthEvent.nodeName"}"#,
    printcolumn = r#"{"name": "Released", "type": "string", "jsonPath": ".status.conditions[?(@.type=='NVSentinelOwnershipReleased')].status"}"#,
    printcolumn = r#"{"name": "Complete", "type": "string", "jsonPath": ".status.conditions[?(@.type=='ExternalRemediationComplete')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ExternalRemediationRequestSpec {
    /// The health event that it is for. Only nodeName is read; the rest is kept for the other system.
    #[schemars(schema_with = "event_schema")]
    pub health_event: CarriedEvent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CarriedEvent {
    pub node_name: String,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

fn event_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["nodeName"],
        "properties": {"nodeName": {
            "description": "The node to hand over.",
            "type": "string",
            "minLength": 1,
            "maxLength": 253,
            "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "nodeName cannot change; create another request"}],
        }},
    })
}

impl RequestObject for ExternalRemediationRequest {
    const KIND: RequestKind = RequestKind::External;

    fn node_name(&self) -> &str {
        &self.spec.health_event.node_name
    }

    fn to_request(&self) -> Request {
        let Some(status) = &self.status else { return request(&self.metadata, None, None) };
        let progress = status.condition(RELEASED).map(|released| match released.status.as_str() {
            "False" => RequestProgress::Failed(Setback::Work, released.message.clone()),
            _ if status.completion_time.is_some()
                && status.condition(COMPLETE).is_none_or(|it| it.status != "False") =>
            {
                RequestProgress::Succeeded
            }
            "True" => RequestProgress::Issued(String::new()),
            _ => RequestProgress::Waiting(released.message.clone()),
        });
        let verdict = status.condition(COMPLETE).and_then(|complete| match complete.status.as_str() {
            "True" => Some(Ok(())),
            "False" => Some(Err(one_line(&format!("{} {}", complete.reason, complete.message), 300))),
            _ => None,
        });
        Request { verdict, ..request(&self.metadata, Some(status), progress) }
    }

    fn record(&mut self, progress: &RequestProgress, _: &str, now: Timestamp) {
        let status = self.status.get_or_insert_default();
        let mut wanted = vec![match progress {
            RequestProgress::Waiting(why) => [RELEASED, "Unknown", "Initializing", why],
            RequestProgress::Failed(Setback::NodeGone, cause) => [RELEASED, "False", "NodeNotFound", cause],
            RequestProgress::Failed(_, cause) => [RELEASED, "False", "Withdrawn", cause],
            _ => [RELEASED, "True", "ReleaseTaintApplied", "The node is cordoned, drained and tainted"],
        }];
        if status.condition(COMPLETE).is_none() {
            wanted.push([COMPLETE, "Unknown", "AwaitingExternalSystem", ""]);
        }
        status.update(progress, &wanted, &self.metadata, now);
    }
}

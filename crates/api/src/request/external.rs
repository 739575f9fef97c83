//! `ExternalRemediationRequest`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::RequestStatus;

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

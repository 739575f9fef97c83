//! A Node as it is parsed. The fields that nothing reads are most of it, and are passed over.
//!
//! Whatever the API server accepts can be parsed, or one Node would stop the watch on all the others.

use std::collections::BTreeMap;

use derive_more::{Deref, DerefMut};
use haulout_planner::{Pairs, Taint};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

pub(super) type Resources = BTreeMap<String, Quantity>;

/// Read it with [`decode`](super::decode). The labels and annotations that [`kube::ResourceExt`] gives are empty.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = k8s::Node)]
#[serde(default)]
pub struct NodeObject {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

impl NodeObject {
    pub fn system_info(&self) -> Option<&k8s::NodeSystemInfo> {
        self.status.node_info.as_ref()
    }
}

#[derive(Clone, Debug, Default, Deserialize, Deref, DerefMut)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub labels: Pairs,
    pub annotations: Pairs,
    pub managed_fields: Vec<Manager>,
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub rest: ObjectMeta,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Manager {
    #[serde(rename = "manager")]
    pub name: Option<String>,
    pub time: Option<Time>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Fields>,
}

#[derive(Clone, Debug, Deserialize)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Option<BTreeMap<String, IgnoredAny>>,
}

impl Manager {
    pub fn has_cordoned(&self) -> bool {
        self.fields.iter().flat_map(|fields| &fields.spec).any(|spec| spec.contains_key("f:unschedulable"))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Spec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub taints: Option<Vec<NodeTaint>>,
    pub unschedulable: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A patch replaces the whole list, so each taint is kept as it is stored.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaint {
    pub key: String,
    value: Option<String>,
    pub effect: String,
    time_added: Option<Time>,
}

impl NodeTaint {
    pub(super) fn added(&self) -> Option<Timestamp> {
        self.time_added.as_ref()?.parse()
    }
}

impl From<&NodeTaint> for Taint {
    fn from(NodeTaint { key, value, effect, .. }: &NodeTaint) -> Self {
        Self { key: key.clone(), value: value.clone().unwrap_or_default(), effect: effect.clone() }
    }
}

impl From<Taint> for NodeTaint {
    fn from(Taint { key, value, effect }: Taint) -> Self {
        Self { key, value: Some(value).filter(|value| !value.is_empty()), effect, time_added: None }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub addresses: Vec<k8s::NodeAddress>,
    pub allocatable: Resources,
    pub capacity: Resources,
    pub conditions: Vec<Condition>,
    pub node_info: Option<k8s::NodeSystemInfo>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    last_transition_time: Option<Time>,
}

impl Condition {
    pub fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref()?.parse()
    }
}

/// Few are ever read, and the API server accepts later ones than a [`Timestamp`] can hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Time(String);

impl Time {
    pub fn parse(&self) -> Option<Timestamp> {
        self.0.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::node::decode;

    #[test]
    fn a_time_at_the_end_of_the_calendar_hides_nothing_else() {
        let time = "9999-12-31T23:59:59Z";
        let taints = json!([{"key": "example.com/old", "effect": "NoExecute", "timeAdded": time}]);
        let conditions = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": time}]);
        let metadata = json!({"name": "gpu-1", "managedFields": [{"time": time}]});
        let spec = json!({"unschedulable": true, "taints": taints});
        let node = json!({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}});
        let (node, meta) = decode(from_value(node).unwrap());
        assert_eq!((node.ready, node.state.unschedulable, json!(meta.taints)), (false, true, taints));
    }

    #[test]
    fn rules_see_the_fields_that_nothing_else_reads() {
        let metadata = json!({"name": "gpu-1", "finalizers": ["example.com/a"]});
        let node = json!({"metadata": metadata, "spec": {"podCIDR": "10.0.0.0/24", "providerID": "kind://a"}});
        assert_eq!(*decode(from_value(node.clone()).unwrap()).1.remainder, node.to_string());
    }
}

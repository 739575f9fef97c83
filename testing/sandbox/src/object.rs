//! Objects as plain JSON, so that checks read what users read and share no types with the operator.

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject};
use kube::core::GroupVersion;
use kube::{Api, Client};
use serde_json::Value;

/// Where objects of one kind are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{name}")]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub namespace: Option<&'static str>,
}

impl Kind {
    pub const CRD: Self = Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const NODE: Self = Self::new("v1", "Node");
    pub const WORKLOAD: Self = Self::new("v1", "Pod").within("default");
    pub const WORK_POD: Self = Self::new("v1", "Pod").within(crate::NAMESPACE);
    pub const EVENT: Self = Self::new("v1", "Event").within("default");
    pub const DISRUPTION_BUDGET: Self = Self::new("policy/v1", "PodDisruptionBudget").within("default");
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap").within(crate::NAMESPACE);
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease").within(crate::NAMESPACE);
    pub const FLEET_POLICY: Self = Self::new("haulout.dev/v1alpha1", "FleetPolicy");
    pub const INCIDENT: Self = Self::new("haulout.dev/v1alpha1", "Incident");
    pub const NODE_HEALTH: Self = Self::new("haulout.dev/v1alpha1", "NodeHealth");
    pub const NODE_HISTORY: Self = Self::new("haulout.dev/v1alpha1", "NodeHistory");
    pub const HARDWARE_REPAIR: Self = Self::new("haulout.dev/v1alpha1", "HardwareRepair");
    pub const NODE_HOLD: Self = Self::new("haulout.dev/v1alpha1", "NodeHold");
    pub const NODE_REPORT: Self = Self::new("haulout.dev/v1alpha1", "NodeReport");
    pub const MAINTENANCE_REQUEST: Self = Self::new("nvsentinel.dgxc.nvidia.com/v1", "MaintenanceRequest");
    pub const NODE_WRIGHT: Self = Self::new("nodewright.nvidia.com/v1alpha1", "NodeWright");
    pub const DEPLOYMENT_POLICY: Self = Self::new("nodewright.nvidia.com/v1alpha1", "DeploymentPolicy");
    pub const SKYHOOK: Self = Self::new("skyhook.nvidia.com/v1alpha1", "Skyhook");
    pub const REBOOT_NODE: Self = Self::new("janitor.dgxc.nvidia.com/v1alpha1", "RebootNode");

    pub const fn new(api_version: &'static str, name: &'static str) -> Self {
        Self { api_version, name, namespace: None }
    }

    pub const fn within(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// The API group, which for a rollout is also the prefix of its keys on nodes and pods.
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn api(self, client: Client) -> Api<DynamicObject> {
        api_for(client, self.api_version, self.name, self.namespace).expect("a kind has a valid API version")
    }
}

pub fn api_for(client: Client, api_version: &str, kind: &str, namespace: Option<&str>) -> Result<Api<DynamicObject>> {
    let resource = ApiResource::from_gvk(&api_version.parse::<GroupVersion>()?.with_kind(kind));
    Ok(match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    })
}

/// Any object.
#[derive(Clone, Debug, PartialEq, derive_more::Deref, derive_more::From)]
pub struct Object(Value);

impl Object {
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> Option<&str> {
        self["metadata"]["namespace"].as_str()
    }

    /// The string at a JSON pointer such as `/status/phase`; empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The list at a JSON pointer; empty if there is none.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Those of a `NodeHealth` or a `NodeReport`.
    pub fn faults(&self) -> &[Value] {
        self.items("/spec/faults")
    }

    pub fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    /// Whether the status is about the present spec.
    pub fn is_observed(&self) -> bool {
        self["status"]["observedGeneration"] == self["metadata"]["generation"]
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind)
    }

    /// A field of a condition; empty if there is none.
    pub fn condition_text(&self, kind: &str, field: &str) -> &str {
        self.condition(kind).and_then(|condition| condition[field].as_str()).unwrap_or_default()
    }

    /// Whether that condition is `True`.
    pub fn is(&self, condition: &str) -> bool {
        self.condition_text(condition, "status") == "True"
    }

    pub fn is_cordoned(&self) -> bool {
        self["spec"]["unschedulable"] == true
    }

    /// Whether a node has neither a cordon nor any [mark of a quarantine](Self::quarantine_marks).
    pub fn is_released(&self) -> bool {
        !self.is_cordoned() && self.quarantine_marks().is_empty()
    }

    /// The keys of whatever marks a node as quarantined or under repair. None may survive a release.
    pub fn quarantine_marks(&self) -> Vec<&str> {
        const MARKS: [&str; 4] = [
            "quarantineHealthEvent",
            "latestFaultRemediationState",
            "dgxc.nvidia.com/nvsentinel-state",
            "k8saas.nvidia.com/cordon-",
        ];
        let maps = ["labels", "annotations"].into_iter().filter_map(|map| self["metadata"][map].as_object());
        let keys = maps.flat_map(|map| map.keys().map(String::as_str));
        keys.filter(|key| MARKS.iter().any(|mark| key.starts_with(mark))).collect()
    }
}

impl TryFrom<DynamicObject> for Object {
    type Error = anyhow::Error;

    fn try_from(object: DynamicObject) -> Result<Self> {
        Ok(Self(serde_json::to_value(object)?))
    }
}

//! `NodeWright` and `Skyhook`: two kinds with NodeWright's one schema.

mod batches;
mod conditions;
mod convert;
mod events;
pub(crate) mod schema;
mod spec;
mod status;
mod validate;

use haulout_planner::{Group, RolloutKey};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use kube::api::{ApiResource, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::batches::{BatchStatus, CompartmentStatus};
pub use self::convert::Surroundings;
pub(crate) use self::convert::toleration;
pub use self::spec::*;
pub use self::status::*;

macro_rules! rollout_kind {
    ($spec:ident, $group:literal, $kind:literal) => {
        #[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[kube(
            group = $group,
            version = "v1alpha1",
            kind = $kind,
            category = "haulout",
            status = "RolloutStatus",
            doc = "Packages to roll out to the hosts of the selected nodes",
            printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#,
            printcolumn = r#"{"name": "Priority", "type": "integer", "jsonPath": ".spec.priority"}"#,
            printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
            printcolumn = r#"{"name": "Nodes In-Progress", "type": "integer", "jsonPath": ".status.nodesInProgress"}"#,
            printcolumn = r#"{"name": "Complete Nodes", "type": "string", "jsonPath": ".status.completeNodes"}"#,
            printcolumn = r#"{"name": "Packages", "type": "string", "jsonPath": ".status.packageList"}"#,
            printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.deploymentPolicy"}"#
        )]
        #[serde(transparent)]
        pub struct $spec(pub RolloutSpec);
    };
}

rollout_kind!(NodeWrightSpec, "nodewright.nvidia.com", "NodeWright");
rollout_kind!(SkyhookSpec, "skyhook.nvidia.com", "Skyhook");

pub fn resource(group: Group) -> ApiResource {
    match group {
        Group::NodeWright => ApiResource::erase::<NodeWright>(&()),
        Group::Skyhook => ApiResource::erase::<Skyhook>(&()),
    }
}

/// A rollout of either kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutObject {
    pub group: Group,
    pub metadata: ObjectMeta,
    pub spec: RolloutSpec,
    pub status: RolloutStatus,
}

impl From<NodeWright> for RolloutObject {
    fn from(NodeWright { metadata, spec, status }: NodeWright) -> Self {
        Self { group: Group::NodeWright, metadata, spec: spec.0, status: status.unwrap_or_default() }
    }
}

impl From<Skyhook> for RolloutObject {
    fn from(Skyhook { metadata, spec, status }: Skyhook) -> Self {
        Self { group: Group::Skyhook, metadata, spec: spec.0, status: status.unwrap_or_default() }
    }
}

impl RolloutObject {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn key(&self) -> RolloutKey {
        RolloutKey { group: self.group, name: self.name().to_owned() }
    }

    pub fn finalizer(&self) -> String {
        crate::keys::prefixed(self.group, &resource(self.group).kind.to_lowercase())
    }

    pub fn owner_reference(&self) -> OwnerReference {
        let ApiResource { api_version, kind, .. } = resource(self.group);
        OwnerReference {
            api_version,
            kind,
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            ..Default::default()
        }
    }
}

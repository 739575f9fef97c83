//! Between a `NodeWright` or `Skyhook` and the planner's view of it.

mod conditions;
mod convert;
mod events;
mod revisions;
mod rollback;
mod status;
mod validate;

use haulout_api::rollout::{PackageSpec, RolloutSpec, RolloutStatus};
use haulout_api::{NodeWright, Skyhook};
use haulout_planner::{Group, PackageId, RolloutKey};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams};
use serde_json::Value;

pub use self::convert::Surroundings;
pub(crate) use self::convert::toleration;
pub use self::revisions::{Packages, Revisions, StoredRevisions};
pub use self::status::RolloutStatusExt;

pub fn resource(group: Group) -> ApiResource {
    match group {
        Group::NodeWright => ApiResource::erase::<NodeWright>(&()),
        Group::Skyhook => ApiResource::erase::<Skyhook>(&()),
    }
}

pub async fn json_patch(
    api: &Api<DynamicObject>,
    name: &str,
    params: &PatchParams,
    patch: &Value,
) -> kube::Result<DynamicObject> {
    let patch = serde_json::from_value(patch.clone()).map_err(kube::Error::SerdeError)?;
    api.patch(name, params, &Patch::Json::<()>(patch)).await
}

pub fn finalizer(group: Group) -> String {
    crate::keys::prefixed(group, &resource(group).kind.to_lowercase())
}

/// A rollout of either kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutObject {
    pub group: Group,
    pub metadata: ObjectMeta,
    pub spec: RolloutSpec,
    pub status: RolloutStatus,
    /// If its spec is a return to earlier packages, the ones since, oldest first. The catalog fills this in.
    pub abandoned: Vec<(String, PackageSpec)>,
}

impl From<NodeWright> for RolloutObject {
    fn from(NodeWright { metadata, spec, status }: NodeWright) -> Self {
        Self {
            group: Group::NodeWright,
            metadata,
            spec: spec.0,
            status: status.unwrap_or_default(),
            abandoned: Vec::new(),
        }
    }
}

impl From<Skyhook> for RolloutObject {
    fn from(Skyhook { metadata, spec, status }: Skyhook) -> Self {
        Self {
            group: Group::Skyhook,
            metadata,
            spec: spec.0,
            status: status.unwrap_or_default(),
            abandoned: Vec::new(),
        }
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

    /// In its spec, or else abandoned.
    pub fn package(&self, id: &PackageId) -> Option<&PackageSpec> {
        let mut all = self.spec.packages.iter().chain(self.abandoned.iter().rev().map(|(name, spec)| (name, spec)));
        all.find(|(name, spec)| **name == id.name && spec.version == id.version).map(|(_, spec)| spec)
    }

    /// Whether its status was made from its present spec.
    pub fn has_current_status(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|it| it.type_ == "Ready" && it.observed_generation == self.metadata.generation)
    }

    pub fn finalizer(&self) -> String {
        finalizer(self.group)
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

//! A package's `configMap`, as ConfigMaps.

use haulout_core::digest;
use k8s_openapi::api::core::v1 as k8s;
use kube::api::ObjectMeta;

use super::PodSettings;
use crate::keys;
use crate::rollout::{PackageSpec, RolloutObject};

/// A package's config under NodeWright's name, for people and tools to read.
pub fn config_map(
    settings: &PodSettings,
    rollout: &RolloutObject,
    name: &str,
    package: &PackageSpec,
) -> k8s::ConfigMap {
    k8s::ConfigMap {
        metadata: ObjectMeta {
            name: Some(format!("{}-{name}-{}", rollout.name(), package.version).to_lowercase().replace('+', "-")),
            namespace: Some(settings.namespace.clone()),
            labels: Some([(keys::prefixed(rollout.group, "name"), rollout.name().to_owned())].into()),
            owner_references: Some(vec![rollout.owner_reference()]),
            ..ObjectMeta::default()
        },
        data: Some(package.config_map.clone()),
        ..k8s::ConfigMap::default()
    }
}

/// The copy that pods mount. It never changes, so a step gets exactly the config that it was admitted with.
pub fn config_revision(
    settings: &PodSettings,
    rollout: &RolloutObject,
    name: &str,
    package: &PackageSpec,
) -> k8s::ConfigMap {
    let mut revision = config_map(settings, rollout, name, package);
    let content = package.config_map.iter().flat_map(|(key, value)| [key.as_str(), value]);
    let suffix = digest(content.chain([rollout.uid()]));
    revision.metadata.name = revision.metadata.name.map(|name| format!("{name}-{suffix}"));
    revision.immutable = Some(true);
    revision
}

pub(super) fn volume(name: String) -> k8s::Volume {
    let source = k8s::ConfigMapVolumeSource { name, ..Default::default() };
    k8s::Volume { name: "configmaps".to_owned(), config_map: Some(source), ..k8s::Volume::default() }
}

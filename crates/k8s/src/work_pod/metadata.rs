//! The files of `node-metadata/`. They travel as annotations, which saves a ConfigMap for every node.

use std::collections::BTreeMap;

use haulout_api::VERSION;
use k8s_openapi::api::core::v1 as k8s;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::keys;
use crate::rollout::RolloutObject;

/// A pod's annotations may not pass 256 KiB, and they carry the node's.
const NODE_ANNOTATIONS_LIMIT: usize = 128 * 1024;
const METADATA_FILES: [&str; 3] = ["labels.json", "annotations.json", "packages.json"];

/// The pod's annotations, from which [`volume`] makes the files.
pub(super) fn annotations(node: &ObjectMeta, rollout: &RolloutObject) -> BTreeMap<String, String> {
    let mut room = NODE_ANNOTATIONS_LIMIT;
    let mut annotations: Vec<_> = node.annotations.iter().flatten().filter(|(key, _)| *key != keys::RECORD).collect();
    annotations.sort_by_key(|(_, value)| value.len());
    annotations.retain(|pair| room.checked_sub(json!(pair).to_string().len()).map(|left| room = left).is_some());

    let packages = rollout.spec.packages.iter().map(|(name, package)| {
        let mut described = json!({
            "name": name,
            "version": package.version,
            "image": package.repository(),
            "agentImageOverride": package.agent_image_override,
            "interrupt": package.interrupt,
            "configInterrupts": Some(&package.config_interrupts).filter(|all| !all.is_empty()),
        });
        described.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        (name.clone(), described)
    });
    let files = [
        json!(node.labels.clone().unwrap_or_default()),
        json!(BTreeMap::from_iter(annotations)),
        json!({"agentVersion": VERSION, "packages": Value::Object(packages.collect())}),
    ];
    METADATA_FILES.into_iter().zip(files).map(|(name, content)| (metadata_key(name), content.to_string())).collect()
}

fn metadata_key(file: &str) -> String {
    format!("metadata.haulout.dev/{file}")
}

pub(super) fn volume() -> k8s::Volume {
    let items = METADATA_FILES.map(|file| k8s::DownwardAPIVolumeFile {
        path: file.to_owned(),
        field_ref: Some(k8s::ObjectFieldSelector {
            field_path: format!("metadata.annotations['{}']", metadata_key(file)),
            api_version: None,
        }),
        ..Default::default()
    });
    let source = k8s::DownwardAPIVolumeSource { items: Some(items.into()), ..Default::default() };
    k8s::Volume { name: "node-metadata".to_owned(), downward_api: Some(source), ..k8s::Volume::default() }
}

//! The pod that copies a package onto a host and runs a stage of it, or its checks.

use std::collections::BTreeMap;

use haulout_api::VERSION;
use haulout_api::rollout::Resources;
use haulout_planner::{FindingKind, PackageId, Stage};
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{HOST, VERIFY, WorkPodBuilder, config, config_revision, container};
use crate::keys;
use crate::rollout::RolloutObject;

/// Copies the package out of its image, and lays its config and the node's metadata over it. It needs no more of
/// the image than NodeWright does. `..data` holds a volume's real files, without the kubelet's links.
const COPY_SCRIPT: &str = r#"set -e
[ -d /skyhook-package ] || { echo "the image has no /skyhook-package, so it is not a package" >&2; exit 1; }
mkdir -p "$1/configmaps" "$1/node-metadata"
cp -a /skyhook-package/. "$1"
for folder in configmaps node-metadata; do
  [ ! -d "/haulout/$folder" ] || cp -Rf "/haulout/$folder/..data/." "$1/$folder"
done"#;

impl WorkPodBuilder<'_> {
    pub(super) fn stage_pod(&self, id: &PackageId, first_stage: Stage) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        let (rollout, _) = self.rollout?;
        let folder = self.folder(rollout, id, &format!("{}-{}", rollout.uid(), rollout.generation()));
        let own_agent = rollout.package(id)?.agent_image_override.clone().filter(|image| !image.is_empty());
        let modes = first_stage.pod_stages().flat_map(|s| [(s, "", ""), (s, "check", "-check")]);
        let steps = modes.map(|(stage, name_suffix, mode_suffix)| {
            let name = format!("{}-{stage}{name_suffix}", id.name);
            let args = vec![format!("{stage}{mode_suffix}"), HOST.to_owned(), folder.clone()];
            match own_agent.clone() {
                Some(image) => container(name, image, args),
                None => self.runner(name, args),
            }
        });
        self.package_pod("step", id, first_stage, &folder, steps.collect())
    }

    /// Its container is named as a stage's check is, which tells a check that fails from a pod that could not run one.
    pub(super) fn verify_pod(
        &self,
        id: &PackageId,
        post_interrupt: bool,
    ) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        let folder = self.folder(self.rollout?.0, id, VERIFY);
        let mut args = vec![VERIFY.to_owned(), HOST.to_owned(), folder.clone()];
        args.extend(post_interrupt.then(|| "--post-interrupt".to_owned()));
        let checks = self.runner(format!("{}-{}check", id.name, Stage::Config), args);
        self.package_pod(VERIFY, id, Stage::Config, &folder, vec![checks])
    }

    /// On the host.
    fn folder(&self, rollout: &RolloutObject, id: &PackageId, suffix: &str) -> String {
        format!("{}/{}/{}-{}-{suffix}", self.settings.package_root, rollout.name(), id.name, id.version)
    }

    /// Whether the package has drifted, so that its run-once steps must run again.
    fn is_reapplied(&self, rollout: &RolloutObject, id: &PackageId) -> bool {
        let verification = self.record.verifications.get(rollout.name());
        verification.is_some_and(|it| it.with(FindingKind::Reapplying).any(|(name, _)| *name == id.name))
    }

    /// The pod that copies the package into `folder`, and then runs `steps`.
    fn package_pod(
        &self,
        action: &str,
        id: &PackageId,
        first_stage: Stage,
        folder: &str,
        steps: Vec<k8s::Container>,
    ) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        let (rollout, order) = self.rollout?;
        let package = rollout.package(id)?;
        let (name, uid, generation) = (rollout.name(), rollout.uid(), rollout.generation());
        let config =
            (!package.config_map.is_empty()).then(|| config_revision(self.settings, rollout, &id.name, package));

        let mut copy = container(format!("{}-init", id.name), package.image_reference(), [format!("{HOST}{folder}")]);
        copy.command = Some(["/bin/sh", "-c", COPY_SCRIPT, "copy"].map(str::to_owned).into());
        // A tag may have been pushed again.
        let pull_policy = if package.digest().is_some() { "IfNotPresent" } else { "Always" };
        copy.image_pull_policy = Some(self.settings.package_pull_policy.as_deref().unwrap_or(pull_policy).to_owned());
        let mut volumes = vec![metadata_volume()];
        volumes.extend(config.as_ref().and_then(|config| config.metadata.name.clone()).map(config::volume));
        copy.volume_mounts.get_or_insert_default().extend(volumes.iter().map(|volume| k8s::VolumeMount {
            name: volume.name.clone(),
            mount_path: format!("/haulout/{}", volume.name),
            ..k8s::VolumeMount::default()
        }));

        let mut ours = vec![
            // The runner and the `tuning` package read the second field, so this form is fixed.
            ("SKYHOOK_RESOURCE_ID", format!("{name}-{uid}-{generation}_{}_{}", id.name, id.version)),
            ("SKYHOOK_NODE_ORDER", order.to_string()),
            ("SKYHOOK_ROOT_DIR", format!("{}/{name}", self.settings.package_root)),
            ("SKYHOOK_LOG_DIR", self.log_dir(rollout)),
            ("COPY_RESOLV", "false".to_owned()),
        ];
        ours.extend(self.is_reapplied(rollout, id).then(|| ("OVERLAY_ALWAYS_RUN_STEP", "true".to_owned())));
        let mut env: Vec<_> =
            package.env.iter().filter(|var| ours.iter().all(|(name, _)| var.name != *name)).cloned().collect();
        env.extend(ours.into_iter().map(|(name, value)| k8s::EnvVar {
            name: name.to_owned(),
            value: Some(value),
            value_from: None,
        }));

        let steps = steps.into_iter().map(|step| k8s::Container { env: Some(env.clone()), ..step });
        let resources = package.resources.as_ref().map(requirements);
        let containers =
            std::iter::once(copy).chain(steps).map(|c| k8s::Container { resources: resources.clone(), ..c });

        let mut pod = self.pod(action, containers.collect());
        self.belong_to(&mut pod, rollout, id, first_stage);
        let (image, stage) = (package.repository(), first_stage.to_string());
        let described =
            json!({"name": id.name, "version": id.version, "skyhook": name, "stage": stage, "image": image});
        let annotations = pod.metadata.annotations.insert(metadata_annotations(self.node, rollout));
        annotations.insert(keys::prefixed(rollout.group, "package"), described.to_string());
        let spec = pod.spec.as_mut()?;
        spec.volumes.get_or_insert_default().extend(volumes);
        spec.termination_grace_period_seconds =
            package.graceful_shutdown.as_ref().and_then(|g| Some(g.parse().ok()?.as_secs()));
        Some((pod, config))
    }
}

fn requirements(resources: &Resources) -> k8s::ResourceRequirements {
    let pair = |cpu: &Option<Quantity>, memory: &Option<Quantity>| {
        let amounts = [("cpu", cpu), ("memory", memory)].into_iter();
        let amounts = amounts.filter_map(|(name, amount)| Some((name.to_owned(), amount.clone()?)));
        // NodeWright stores an unset amount as zero.
        Some(amounts.filter(|(_, amount)| amount.0 != "0").collect())
    };
    k8s::ResourceRequirements {
        requests: pair(&resources.cpu_request, &resources.memory_request),
        limits: pair(&resources.cpu_limit, &resources.memory_limit),
        claims: None,
    }
}

/// A pod's annotations may not pass 256 KiB, and they carry the node's.
const NODE_ANNOTATIONS_LIMIT: usize = 128 * 1024;
/// Each ends in the name of its file.
pub(crate) const METADATA_KEYS: [&str; 3] =
    ["metadata.haulout.dev/labels.json", "metadata.haulout.dev/annotations.json", "metadata.haulout.dev/packages.json"];

/// The files of `node-metadata/` travel as the pod's annotations, which saves a ConfigMap for every node.
fn metadata_annotations(node: &ObjectMeta, rollout: &RolloutObject) -> BTreeMap<String, String> {
    let mut room = NODE_ANNOTATIONS_LIMIT;
    let mut annotations: Vec<_> = node.annotations.iter().flatten().filter(|(key, _)| *key != keys::RECORD).collect();
    annotations.sort_by_key(|(_, value)| value.len());
    annotations.retain(|pair| room.checked_sub(text(pair).len()).map(|left| room = left).is_some());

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
        text(node.labels.as_ref().unwrap_or(&BTreeMap::new())),
        text(&BTreeMap::from_iter(annotations)),
        text(&json!({"agentVersion": VERSION, "packages": Value::Object(packages.collect())})),
    ];
    METADATA_KEYS.map(str::to_owned).into_iter().zip(files).collect()
}

fn text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn metadata_volume() -> k8s::Volume {
    let items = METADATA_KEYS.map(|key| k8s::DownwardAPIVolumeFile {
        path: key.trim_start_matches("metadata.haulout.dev/").to_owned(),
        field_ref: Some(k8s::ObjectFieldSelector {
            field_path: format!("metadata.annotations['{key}']"),
            api_version: None,
        }),
        ..Default::default()
    });
    let source = k8s::DownwardAPIVolumeSource { items: Some(items.into()), ..Default::default() };
    k8s::Volume { name: "node-metadata".to_owned(), downward_api: Some(source), ..k8s::Volume::default() }
}

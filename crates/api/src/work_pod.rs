//! The pods that work on hosts, and the ConfigMaps that they read.

use std::collections::BTreeMap;

use haulout_core::{ALWAYS_TOLERATED, Interrupt, InterruptKind, PackageId, Run, Stage, Task, digest};
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::rollout::{PackageSpec, Resources, RolloutObject};
use crate::{VERSION, keys};

/// Where a work pod sees the host's root. Packages and NodeWright's agent images rely on it.
const HOST: &str = "/root";
/// A pod's annotations may not pass 256 KiB, and they carry the node's.
const NODE_ANNOTATIONS_LIMIT: usize = 128 * 1024;

/// Copies the package out of its image, and lays its config and the node's metadata over it. It needs no more of
/// the image than NodeWright does. `..data` holds a volume's real files, without the kubelet's links.
const COPY_SCRIPT: &str = r#"set -e
[ -d /skyhook-package ] || { echo "the image has no /skyhook-package, so it is not a package" >&2; exit 1; }
mkdir -p "$1/configmaps" "$1/node-metadata"
cp -a /skyhook-package/. "$1"
for folder in configmaps node-metadata; do
  [ ! -d "/haulout/$folder" ] || cp -Rf "/haulout/$folder/..data/." "$1/$folder"
done"#;

/// How this installation runs work pods.
#[derive(Clone, Debug)]
pub struct PodSettings {
    pub namespace: String,
    /// Haulout's own image, which has the step runner.
    pub image: String,
    pub image_pull_secrets: Vec<String>,
    /// On the host.
    pub package_root: String,
    pub log_root: String,
}

/// The pod of one run.
pub struct WorkPodBuilder<'a> {
    pub settings: &'a PodSettings,
    pub name: &'a str,
    pub run: &'a Run,
    pub node: &'a ObjectMeta,
    /// The rollout that the run belongs to, and the node's order in it.
    pub rollout: Option<(&'a RolloutObject, u64)>,
}

impl WorkPodBuilder<'_> {
    /// The pod, and the ConfigMap that must exist before it. `None` if the run's package is not in its rollout.
    pub fn build(&self) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        match &self.run.task {
            Task::Reboot => {
                let mut pod = self.interrupt_pod(&Interrupt { kind: InterruptKind::Reboot, ..Interrupt::default() });
                // A repair has to reach a faulty node, whatever it has been tainted with.
                pod.spec.as_mut()?.tolerations = Some(vec![toleration(None)]);
                Some((pod, None))
            }
            Task::Interrupt { packages, interrupt } => {
                let (rollout, _) = self.rollout?;
                let mut pod = self.interrupt_pod(interrupt);
                self.belong_to(&mut pod, rollout, packages.first()?, Stage::Interrupt);
                pod.metadata.labels.as_mut()?.insert(keys::prefixed(rollout.group, "interrupt"), "True".to_owned());
                Some((pod, None))
            }
            Task::Stage { package, stage, .. } => self.stage_pod(package, *stage),
        }
    }

    fn node_name(&self) -> &str {
        self.node.name.as_deref().unwrap_or_default()
    }

    /// The containers run one after another: all but the last are init containers.
    fn pod(&self, action: &str, mut containers: Vec<k8s::Container>) -> k8s::Pod {
        let labels = [
            (keys::MANAGED_BY, keys::HAULOUT.to_owned()),
            (keys::ACTION, action.to_owned()),
            (keys::NODE, keys::label_value(self.node_name())),
        ];
        let secrets =
            self.settings.image_pull_secrets.iter().map(|name| k8s::LocalObjectReference { name: name.clone() });
        k8s::Pod {
            metadata: ObjectMeta {
                name: Some(self.name.to_owned()),
                namespace: Some(self.settings.namespace.clone()),
                labels: Some(labels.map(|(key, value)| (key.to_owned(), value)).into()),
                ..ObjectMeta::default()
            },
            spec: Some(k8s::PodSpec {
                node_name: Some(self.node_name().to_owned()),
                // Retries are ours to count, and a kubelet would run a restartable pod again after a reboot.
                restart_policy: Some("Never".to_owned()),
                host_pid: Some(true),
                host_network: Some(true),
                automount_service_account_token: Some(false),
                enable_service_links: Some(false),
                image_pull_secrets: Some(secrets.collect()),
                tolerations: Some(ALWAYS_TOLERATED.map(|key| toleration(Some(key))).into()),
                volumes: Some(vec![k8s::Volume {
                    name: "host".to_owned(),
                    host_path: Some(k8s::HostPathVolumeSource { path: "/".to_owned(), type_: None }),
                    ..k8s::Volume::default()
                }]),
                containers: containers.pop().into_iter().collect(),
                init_containers: Some(containers),
                ..k8s::PodSpec::default()
            }),
            status: None,
        }
    }

    /// No owner reference: deleting the rollout must not kill a running step.
    fn belong_to(&self, pod: &mut k8s::Pod, rollout: &RolloutObject, package: &PackageId, stage: Stage) {
        let labels = [
            ("name", rollout.name().to_owned()),
            ("package", format!("{}-{}", package.name, package.version)),
            ("stage", stage.to_string()),
            ("node", self.node_name().to_owned()),
            ("generation", rollout.generation().to_string()),
        ];
        let labels = labels.map(|(key, value)| (keys::prefixed(rollout.group, key), keys::label_value(&value)));
        pod.metadata.labels.get_or_insert_default().extend(labels);
        let tolerations = pod.spec.get_or_insert_default().tolerations.get_or_insert_default();
        tolerations.extend(rollout.spec.additional_tolerations.iter().cloned());
    }

    fn interrupt_pod(&self, interrupt: &Interrupt) -> k8s::Pod {
        let mut args = vec!["interrupt".to_owned(), HOST.to_owned()];
        args.extend(self.run.reboot.iter().map(|reboot| format!("--end-boot={}", reboot.from)));
        args.extend((interrupt.kind == InterruptKind::RestartAllServices).then(|| "--reload-sysctls".to_owned()));
        args.extend(interrupt.services.iter().map(|unit| format!("--restart={unit}")));
        let action = if self.run.reboot.is_some() { "reboot" } else { "interrupt" };
        self.pod(action, vec![self.runner("interrupt".to_owned(), args)])
    }

    fn runner(&self, name: String, args: Vec<String>) -> k8s::Container {
        container(name, self.settings.image.clone(), std::iter::once("step".to_owned()).chain(args))
    }

    fn stage_pod(&self, id: &PackageId, first_stage: Stage) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        let (rollout, order) = self.rollout?;
        let package = rollout.spec.packages.get(&id.name)?;
        let (name, uid, generation) = (rollout.name(), rollout.uid(), rollout.generation());
        let root = format!("{}/{name}", self.settings.package_root);
        let folder = format!("{root}/{}-{}-{uid}-{generation}", id.name, id.version);
        let config =
            (!package.config_map.is_empty()).then(|| config_revision(self.settings, rollout, &id.name, package));

        let mut copy = container(format!("{}-init", id.name), package.image_reference(), [format!("{HOST}{folder}")]);
        copy.command = Some(["/bin/sh", "-c", COPY_SCRIPT, "copy"].map(str::to_owned).into());
        let mut volumes = vec![metadata_volume()];
        volumes.extend(config.as_ref().and_then(|config| config.metadata.name.clone()).map(config_volume));
        copy.volume_mounts.get_or_insert_default().extend(volumes.iter().map(|volume| k8s::VolumeMount {
            name: volume.name.clone(),
            mount_path: format!("/haulout/{}", volume.name),
            ..k8s::VolumeMount::default()
        }));

        let ours = [
            // The `tuning` package names its files after the second field, so this form is fixed.
            ("SKYHOOK_RESOURCE_ID", format!("{name}-{uid}-{generation}_{}_{}", id.name, id.version)),
            ("SKYHOOK_NODE_ORDER", order.to_string()),
            ("SKYHOOK_ROOT_DIR", root),
            ("SKYHOOK_LOG_DIR", format!("{}/{name}", self.settings.log_root)),
            ("COPY_RESOLV", "false".to_owned()),
        ];
        let mut env: Vec<_> =
            package.env.iter().filter(|var| ours.iter().all(|(name, _)| var.name != *name)).cloned().collect();
        env.extend(ours.map(|(name, value)| k8s::EnvVar {
            name: name.to_owned(),
            value: Some(value),
            value_from: None,
        }));

        let modes = first_stage.pod_stages().flat_map(|s| [(s, "", ""), (s, "check", "-check")]);
        let steps = modes.map(|(stage, name_suffix, mode_suffix)| {
            let name = format!("{}-{stage}{name_suffix}", id.name);
            let args = vec![format!("{stage}{mode_suffix}"), HOST.to_owned(), folder.clone()];
            let step = match package.agent_image_override.clone().filter(|image| !image.is_empty()) {
                Some(image) => container(name, image, args),
                None => self.runner(name, args),
            };
            k8s::Container { env: Some(env.clone()), ..step }
        });
        let resources = package.resources.as_ref().map(requirements);
        let containers =
            std::iter::once(copy).chain(steps).map(|c| k8s::Container { resources: resources.clone(), ..c });

        let mut pod = self.pod("step", containers.collect());
        self.belong_to(&mut pod, rollout, id, first_stage);
        pod.metadata.annotations = Some(self.node_metadata(rollout));
        let spec = pod.spec.as_mut()?;
        spec.volumes.get_or_insert_default().extend(volumes);
        spec.termination_grace_period_seconds =
            package.graceful_shutdown.as_ref().and_then(|g| Some(g.parse().ok()?.as_secs()));
        Some((pod, config))
    }

    /// The files of `node-metadata/`. They travel as annotations, which saves a ConfigMap for every node.
    fn node_metadata(&self, rollout: &RolloutObject) -> BTreeMap<String, String> {
        let mut room = NODE_ANNOTATIONS_LIMIT;
        let mut annotations: Vec<_> =
            self.node.annotations.iter().flatten().filter(|(key, _)| *key != keys::RECORD).collect();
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
            json!(self.node.labels.clone().unwrap_or_default()),
            json!(BTreeMap::from_iter(annotations)),
            json!({"agentVersion": VERSION, "packages": Value::Object(packages.collect())}),
        ];
        METADATA_FILES.into_iter().zip(files).map(|(name, content)| (metadata_key(name), content.to_string())).collect()
    }
}

const METADATA_FILES: [&str; 3] = ["labels.json", "annotations.json", "packages.json"];

fn metadata_key(file: &str) -> String {
    format!("metadata.haulout.dev/{file}")
}

fn metadata_volume() -> k8s::Volume {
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

fn config_volume(name: String) -> k8s::Volume {
    let source = k8s::ConfigMapVolumeSource { name, ..Default::default() };
    k8s::Volume { name: "configmaps".to_owned(), config_map: Some(source), ..k8s::Volume::default() }
}

fn container(name: String, image: String, args: impl IntoIterator<Item = String>) -> k8s::Container {
    k8s::Container {
        name,
        image: Some(image),
        // The kubelet would expand `$(NAME)`.
        args: Some(args.into_iter().map(|arg| arg.replace('$', "$$")).collect()),
        security_context: Some(k8s::SecurityContext {
            privileged: Some(true),
            run_as_user: Some(0),
            ..Default::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        volume_mounts: Some(vec![k8s::VolumeMount {
            name: "host".to_owned(),
            mount_path: HOST.to_owned(),
            mount_propagation: Some("HostToContainer".to_owned()),
            ..k8s::VolumeMount::default()
        }]),
        ..k8s::Container::default()
    }
}

fn toleration(key: Option<&str>) -> k8s::Toleration {
    k8s::Toleration { key: key.map(str::to_owned), operator: Some("Exists".to_owned()), ..Default::default() }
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

//! The pods that work on hosts, and the ConfigMaps that they read.

mod config;
mod stage;
mod test;

use std::collections::BTreeSet;

use haulout_api::fleet_policy::FleetPolicySpec;
use haulout_planner::{ALWAYS_TOLERATED, Interrupt, InterruptKind, PackageId, Record, Run, Stage, Task};
use k8s_openapi::api::core::v1 as k8s;
use kube::api::ObjectMeta;

pub use self::config::{StoredConfig, config_map, config_name, config_revision};
pub(crate) use self::stage::METADATA_KEYS;
use crate::keys;
use crate::rollout::RolloutObject;

/// Where a work pod sees the host's root. Packages and NodeWright's agent images rely on it.
const HOST: &str = "/root";

/// Commands of `haulout step`, and the action labels of their pods.
pub(crate) const GPU_RESET: &str = "gpu-reset";
pub(crate) const COLLECT_LOGS: &str = "collect-logs";
pub(crate) const VERIFY: &str = "verify";
/// The action label of a policy's test.
pub(crate) const VALIDATE: &str = "validate";

/// How this installation runs work pods.
#[derive(Clone, Debug)]
pub struct PodSettings {
    pub namespace: String,
    /// The key of the runtime-required taint.
    pub runtime_taint: String,
    /// Haulout's own image, which has the step runner.
    pub image: String,
    pub image_pull_secrets: Vec<String>,
    pub priority_class: Option<String>,
    pub package_pull_policy: Option<String>,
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
    pub gpus: u32,
    /// The rollout that the run belongs to, and the node's order in it.
    pub rollout: Option<(&'a RolloutObject, u64)>,
    pub policy: Option<&'a FleetPolicySpec>,
    /// The node's record, as planned.
    pub record: &'a Record,
}

impl WorkPodBuilder<'_> {
    /// The pod, and the ConfigMap that must exist before it. `None` if the run's package is not in its rollout.
    pub fn build(&self) -> Option<(k8s::Pod, Option<k8s::ConfigMap>)> {
        match &self.run.task {
            Task::Reboot => {
                let reboot = Interrupt { kind: InterruptKind::Reboot, ..Interrupt::default() };
                Some((for_repair(self.interrupt_pod(&reboot, [])), None))
            }
            Task::ResetGpus(gpus) => {
                Some((self.repair_pod(GPU_RESET, gpus.iter().map(|gpu| format!("--gpu={gpu}"))), None))
            }
            Task::CollectLogs => {
                // A hardware repair collects them whatever the policy says.
                let logs = self.policy.and_then(|it| it.faults.repair.collect_logs.clone()).unwrap_or_default();
                let mut args =
                    vec![format!("--node={}", self.node_name()), format!("--log-dir={}", self.settings.log_root)];
                let plain_url = logs.upload_url.iter().filter(|_| logs.upload_url_secret.is_none());
                args.extend(plain_url.map(|url| format!("--upload-url={url}")));
                args.extend(logs.sos_report.then(|| "--sos-report".to_owned()));
                let mut pod = self.repair_pod(COLLECT_LOGS, args);
                pod.spec.as_mut()?.containers.first_mut()?.env = logs.upload_url_secret.clone().map(|name| {
                    // A Secret that is missing must not keep the logs from being collected.
                    let secret_key_ref =
                        Some(k8s::SecretKeySelector { name, key: "url".to_owned(), optional: Some(true) });
                    let value_from = Some(k8s::EnvVarSource { secret_key_ref, ..Default::default() });
                    vec![k8s::EnvVar { name: "HAULOUT_UPLOAD_URL".to_owned(), value: None, value_from }]
                });
                // The file server is usually a Service.
                pod.spec.as_mut()?.dns_policy = Some("ClusterFirstWithHostNet".to_owned());
                Some((pod, None))
            }
            Task::Validate(name) => Some((self.test_pod(name)?, None)),
            Task::Signal(_) => None,
            Task::Interrupt { packages, interrupt, inherited_at } => {
                let (rollout, _) = self.rollout?;
                let owner = packages.first()?;
                let logs = format!("{}/{}/{}/interrupts", self.log_dir(rollout), owner.name, owner.version);
                let mut options = vec![format!("--log-dir={logs}")];
                if let Some(revision) = inherited_at {
                    // NodeWright may have chosen another of the packages as the owner.
                    let folders = packages.iter().map(|package| self.marker_dir(rollout, revision, package));
                    options.extend(folders.map(|folder| format!("--unless-marked={folder}")));
                }
                let mut pod = self.interrupt_pod(interrupt, options);
                self.belong_to(&mut pod, rollout, owner, Stage::Interrupt);
                pod.metadata.labels.as_mut()?.insert(keys::prefixed(rollout.group, "interrupt"), "True".to_owned());
                Some((pod, None))
            }
            Task::Stage { package, stage, .. } => self.stage_pod(package, *stage),
            Task::Verify { package, post_interrupt } => self.verify_pod(package, *post_interrupt),
        }
    }

    fn node_name(&self) -> &str {
        self.node.name.as_deref().unwrap_or_default()
    }

    /// A kubelet under pressure admits only critical pods. But it evicts others to make room for one, so only work on
    /// a drained node is critical.
    fn priority_class(&self) -> Option<String> {
        let is_drained = self.run.outage || self.run.task == Task::CollectLogs;
        self.settings.priority_class.clone().or_else(|| is_drained.then(|| "system-node-critical".to_owned()))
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
        let tolerated = BTreeSet::from_iter(ALWAYS_TOLERATED.into_iter().chain([self.settings.runtime_taint.as_str()]));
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
                priority_class_name: self.priority_class(),
                host_pid: Some(true),
                host_network: Some(true),
                automount_service_account_token: Some(false),
                enable_service_links: Some(false),
                image_pull_secrets: Some(secrets.collect()),
                tolerations: Some(tolerated.into_iter().map(Some).map(toleration).collect()),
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

    /// On the host.
    fn log_dir(&self, rollout: &RolloutObject) -> String {
        format!("{}/{}", self.settings.log_root, rollout.name())
    }

    /// Where on the host NodeWright's agent marked a package's interrupt, at this revision of the rollout.
    fn marker_dir(&self, rollout: &RolloutObject, revision: &str, package: &PackageId) -> String {
        let (root, name, uid_and_generation) =
            (&self.settings.package_root, rollout.name(), revision.replace('/', "-"));
        format!("{root}/{name}/interrupts/flags/{name}-{uid_and_generation}_{}_{}", package.name, package.version)
    }

    fn interrupt_pod(&self, interrupt: &Interrupt, options: impl IntoIterator<Item = String>) -> k8s::Pod {
        let mut args = vec!["interrupt".to_owned(), HOST.to_owned()];
        args.extend(self.run.reboot.iter().map(|reboot| format!("--end-boot={}", reboot.from)));
        args.extend((interrupt.kind == InterruptKind::RestartAllServices).then(|| "--reload-sysctls".to_owned()));
        args.extend(interrupt.services.iter().map(|unit| format!("--restart={unit}")));
        args.extend(options);
        let action = if self.run.reboot.is_some() { "reboot" } else { "interrupt" };
        self.pod(action, vec![self.runner("interrupt".to_owned(), args)])
    }

    fn repair_pod(&self, command: &str, options: impl IntoIterator<Item = String>) -> k8s::Pod {
        let args = [command.to_owned(), HOST.to_owned()].into_iter().chain(options).collect();
        for_repair(self.pod(command, vec![self.runner(command.to_owned(), args)]))
    }

    fn runner(&self, name: String, args: Vec<String>) -> k8s::Container {
        container(name, self.settings.image.clone(), std::iter::once("step".to_owned()).chain(args))
    }
}

/// A repair has to reach a faulty node, whatever it has been tainted with.
fn for_repair(mut pod: k8s::Pod) -> k8s::Pod {
    pod.spec.get_or_insert_default().tolerations = Some(vec![toleration(None)]);
    pod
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

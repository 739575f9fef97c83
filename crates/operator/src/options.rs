use std::net::SocketAddr;

use haulout_api::GoDuration;
use haulout_k8s::leadership::PublishedSettings;
use haulout_k8s::work_pod::PodSettings;
use haulout_planner::{Settings, Taint};
use jiff::SignedDuration;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The namespace for the Lease, work pods and packages' ConfigMaps.
    #[arg(long, env = "POD_NAMESPACE", default_value = "haulout")]
    pub namespace: String,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, default_value = "0.0.0.0:8080", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The node that this operator runs on. It is worked on last.
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node: Option<String>,
    /// How long a standby waits for a silent leader.
    #[arg(long, default_value = "15s", value_parser = positive, value_name = "DURATION")]
    pub lease_duration: SignedDuration,

    /// Haulout's own image, which runs packages' steps and reboots.
    #[arg(long, env = "HAULOUT_IMAGE", default_value = concat!("haulout:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// A pull secret for work pods. It may be repeated.
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Vec<String>,
    /// The pull policy of packages' images [default: Always, unless containerSHA pins the image]
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub package_pull_policy: Option<String>,
    /// The PriorityClass of all work pods [default: system-node-critical on a drained node, and else none]
    #[arg(long, value_name = "NAME")]
    pub work_priority_class: Option<String>,
    /// The host folder for packages, their flags and their history.
    #[arg(long, default_value = "/var/lib/skyhook", value_parser = host_folder, value_name = "DIR")]
    pub package_root: String,
    /// The host folder for steps' logs.
    #[arg(long, default_value = "/var/log/skyhook", value_parser = host_folder, value_name = "DIR")]
    pub log_root: String,

    /// How often a failed stage is tried again.
    #[arg(long, default_value_t = 3, value_name = "COUNT")]
    pub stage_retries: u32,
    /// The time limit of a stage whose package sets none. 0 means none.
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    pub stage_timeout: SignedDuration,
    /// How long a RebootNode waits for a new boot ID.
    #[arg(long, default_value = "25m", value_parser = positive, value_name = "DURATION")]
    pub reboot_timeout: SignedDuration,
    /// How long a work pod that succeeded is kept for its logs.
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    pub keep_succeeded_pods: SignedDuration,
    /// How long a work pod that failed is kept. Its stage is then tried afresh.
    #[arg(long, default_value = "24h", value_parser = positive, value_name = "DURATION")]
    pub keep_failed_pods: SignedDuration,

    /// Install every package again after a reboot that no rollout asked for.
    #[arg(long, env = "REAPPLY_ON_REBOOT")]
    pub reapply_on_reboot: bool,
    /// The taint that keeps workloads off a node until its runtimeRequired rollouts are complete.
    #[arg(
        long,
        env = "RUNTIME_REQUIRED_TAINT",
        default_value = "nodewright.nvidia.com=runtime-required:NoSchedule",
        value_parser = taint,
        value_name = "KEY=VALUE:EFFECT"
    )]
    pub runtime_required_taint: Taint,
    /// The namespace that NodeWright ran in, if it is not this one. Its packages' ConfigMaps are read from there.
    #[arg(long, value_name = "NAMESPACE")]
    pub nodewright_namespace: Option<String>,
    /// Test a node once it is idle, if a pod has failed its preflight check there.
    #[arg(long)]
    pub preflight: bool,

    #[command(flatten)]
    pub hub: crate::ingest::Options,
    #[command(flatten)]
    pub history: haulout_export::Options,
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    GoDuration(text.to_owned()).parse()
}

fn positive(text: &str) -> Result<SignedDuration, String> {
    Some(duration(text)?).filter(|duration| duration.as_secs() >= 1).ok_or_else(|| "it must be at least 1s".to_owned())
}

/// The key becomes part of an annotation's name, after `autoTaint_`.
fn taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    if !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        return Err("end it with :NoSchedule, :PreferNoSchedule or :NoExecute".to_owned());
    }
    if !(1..=53).contains(&key.len()) || [key, value].iter().any(|part| haulout_api::keys::label_value(part) != *part) {
        return Err(
            "use only letters, digits and -_. in the key and value, and 53 of them at most in the key".to_owned()
        );
    }
    Ok(Taint { key: key.to_owned(), value: value.to_owned(), effect: effect.to_owned() })
}

fn host_folder(text: &str) -> Result<String, String> {
    let folder = text.trim_end_matches('/');
    folder.starts_with('/').then(|| folder.to_owned()).ok_or_else(|| "give an absolute path below /".to_owned())
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            namespace: self.namespace.clone(),
            own_node: self.node.clone(),
            retries: self.stage_retries,
            stage_timeout: self.stage_timeout,
            reboot_timeout: self.reboot_timeout,
            keep_succeeded_pods: self.keep_succeeded_pods,
            keep_failed_pods: self.keep_failed_pods,
            reapply_on_reboot: self.reapply_on_reboot,
            runtime_taint: self.runtime_required_taint.clone(),
            ..Settings::default()
        }
    }

    pub(crate) fn published(&self) -> PublishedSettings {
        let (version, nodewright_namespace) = (haulout_api::VERSION.to_owned(), self.nodewright_namespace.clone());
        PublishedSettings { version, settings: self.settings(), nodewright_namespace }
    }

    pub(crate) fn pod_settings(&self) -> PodSettings {
        PodSettings {
            namespace: self.namespace.clone(),
            runtime_taint: self.runtime_required_taint.key.clone(),
            image: self.image.clone(),
            image_pull_secrets: self.image_pull_secret.clone(),
            priority_class: self.work_priority_class.clone(),
            package_pull_policy: self.package_pull_policy.clone(),
            package_root: self.package_root.clone(),
            log_root: self.log_root.clone(),
        }
    }
}

//! From a rollout object to what the planner needs of it.

use haulout_core::{
    Allowance, ConfigDigests, Interrupt, InterruptKind, Package, Reason, Requirement, Rollout, RolloutDrain, Selector,
    Toleration, Uninstall, digest,
};
use k8s_openapi::api::core::v1 as k8s;

use super::validate::validate;
use super::{Budget, InterruptSpec, InterruptType, PackageSpec, RolloutObject, RolloutSpec, Sequencing, UninstallSpec};
use crate::keys::{self, RolloutMark};
use crate::{duration, selector};

impl RolloutObject {
    /// A rollout with a fault in it is halted, not dropped, so that it keeps the nodes that it has.
    pub fn to_rollout(&self) -> Rollout {
        let spec = &self.spec;
        let is_set = |name| {
            let annotations = self.metadata.annotations.as_ref();
            annotations.and_then(|all| all.get(&keys::prefixed(self.group, name))).is_some_and(|value| value == "true")
        };
        let selector = selector::convert("nodeSelectors", spec.node_selectors.as_ref());
        let details = selector.clone().and_then(|_| validate(self)).and_then(|()| Ok((drain(spec)?, packages(spec)?)));
        let marked = || Selector([Requirement::Exists(RolloutMark::Status.key(&self.key()))].into());
        let halted = details.as_ref().err().cloned().map(Reason::Invalid);
        let (drain, packages) = details.unwrap_or_default();
        Rollout {
            key: self.key(),
            revision: self.revision(),
            selector: selector.unwrap_or_else(|_| marked()),
            priority: spec.priority,
            barrier: spec.sequencing == Sequencing::All,
            serial: spec.serial,
            budget: spec.interruption_budget.as_ref().map(Budget::allowance).unwrap_or_default(),
            tolerations: spec.additional_tolerations.iter().map(toleration).collect(),
            drain,
            packages,
            paused: is_set("pause"),
            disabled: is_set("disable"),
            deleting: self.metadata.deletion_timestamp.is_some(),
            halted,
        }
    }

    /// Changes with every edit of the spec.
    pub fn revision(&self) -> String {
        format!("{}/{}", self.uid(), self.generation())
    }
}

impl Budget {
    pub(crate) fn allowance(&self) -> Allowance {
        let size = |number: i64| usize::try_from(number).unwrap_or_default();
        let count = self.count.map(size).map(Allowance::Count);
        count.or(self.percent.map(size).map(Allowance::Percent)).unwrap_or_default()
    }
}

pub(crate) fn toleration(toleration: &k8s::Toleration) -> Toleration {
    let non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let any_value = toleration.operator.as_deref() == Some("Exists");
    Toleration {
        key: non_empty(&toleration.key),
        value: (!any_value).then(|| toleration.value.clone().unwrap_or_default()),
        effect: non_empty(&toleration.effect),
    }
}

fn drain(spec: &RolloutSpec) -> Result<RolloutDrain, String> {
    let protected = selector::convert("podNonInterruptLabels", spec.pod_non_interrupt_labels.as_ref())?;
    let (config, default) = (spec.drain_config.clone().unwrap_or_default(), RolloutDrain::default());
    Ok(RolloutDrain {
        protected: Some(protected).filter(|selector| !selector.0.is_empty()),
        disable_eviction: config.disable_eviction.unwrap_or(default.disable_eviction),
        delete_empty_dir_data: config.delete_empty_dir_data.unwrap_or(default.delete_empty_dir_data),
        force: config.force.unwrap_or(default.force),
        ignore_daemon_sets: config.ignore_daemon_sets.unwrap_or(default.ignore_daemon_sets),
        timeout: duration::parse_optional("drainConfig.timeout", config.timeout.as_ref())?.filter(|t| !t.is_zero()),
        grace: duration::parse_optional("drainConfig.gracePeriod", config.grace_period.as_ref())?,
    })
}

fn packages(spec: &RolloutSpec) -> Result<Vec<Package>, String> {
    let convert = |(name, spec): (&String, _)| package(name, spec).map_err(|error| format!("package {name}: {error}"));
    spec.packages.iter().map(convert).collect()
}

fn package(name: &str, spec: &PackageSpec) -> Result<Package, String> {
    duration::parse_optional("gracefulShutdown", spec.graceful_shutdown.as_ref())?;
    let in_pods = (spec.image_reference(), &spec.agent_image_override, &spec.config_map, &spec.env, &spec.resources);
    Ok(Package {
        name: name.to_owned(),
        version: spec.version.clone(),
        image: spec.repository().to_owned(),
        container_sha: spec.digest().map(str::to_owned),
        interrupt: spec.interrupt.as_ref().map(interrupt),
        depends_on: spec.depends_on.keys().cloned().collect(),
        config: config_digests(&spec.config_map),
        config_interrupts: spec.config_interrupts.iter().map(|(key, spec)| (key.clone(), interrupt(spec))).collect(),
        inherited: None,
        stage_timeout: duration::parse_optional("stageTimeout", spec.stage_timeout.as_ref())?,
        uninstall: match spec.uninstall {
            Some(UninstallSpec { enabled: true, apply: true }) => Uninstall::Requested,
            Some(UninstallSpec { enabled: true, .. }) => Uninstall::Enabled,
            _ => Uninstall::Disabled,
        },
        fingerprint: digest([serde_json::to_string(&in_pods).map_err(|error| error.to_string())?]),
    })
}

pub(crate) fn config_digests(config: &std::collections::BTreeMap<String, String>) -> ConfigDigests {
    config.iter().map(|(key, content)| (key.clone(), digest([content]))).collect()
}

fn interrupt(spec: &InterruptSpec) -> Interrupt {
    let kind = match spec.kind {
        InterruptType::Reboot => InterruptKind::Reboot,
        InterruptType::Service => InterruptKind::Service,
        InterruptType::RestartAllServices => InterruptKind::RestartAllServices,
        InterruptType::Noop => InterruptKind::Noop,
    };
    Interrupt { kind, services: spec.services.iter().filter(|_| kind == InterruptKind::Service).cloned().collect() }
}

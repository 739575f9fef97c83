//! From a rollout object to what the planner needs of it.

use std::collections::BTreeMap;

use haulout_api::deployment_policy::DeploymentPolicySpec;
use haulout_api::rollout::{Budget, InterruptSpec, InterruptType, PackageSpec, Sequencing, UninstallSpec};
use haulout_api::{GoDuration, duration};
use haulout_planner::{
    Allowance, Deployment, FaultPattern, InheritedConfig, Interrupt, InterruptKind, Package, Person, PodSelector,
    Reason, Requirement, Rollout, RolloutDrain, RuntimeRequired, Selector, Toleration, Uninstall, digest,
};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1 as k8s;

use super::RolloutObject;
use super::validate::validate;
use crate::deployment_policy::DeploymentPolicyExt;
use crate::fleet_policy::patterns;
use crate::keys::{self, RolloutMark};
use crate::selector;
use crate::work_pod::StoredConfig;

/// Each check costs a pod on every node.
const SHORTEST_VERIFY_PERIOD: SignedDuration = SignedDuration::from_mins(10);

/// The other objects that bear on a rollout.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// The policy that it names.
    pub policy: Option<&'a DeploymentPolicySpec>,
    /// The namespace in which NodeWright's operator holds its Lease.
    pub other_operator: Option<&'a str>,
    /// By package.
    pub configs: BTreeMap<&'a str, &'a StoredConfig>,
}

impl RolloutObject {
    /// A rollout with a fault in it is halted, not dropped, so that it keeps the nodes that it has.
    pub fn to_rollout(&self, surroundings: &Surroundings) -> Rollout {
        let spec = &self.spec;
        let is_set = |name| self.annotation(&keys::prefixed(self.group, name)) == Some("true");
        let selector = selector::convert("nodeSelectors", spec.node_selectors.as_ref());
        let (drain, packages, deployment) = (self.drain(), self.packages(surroundings), self.deployment(surroundings));
        let (cures, expects) = (self.fault_patterns(keys::CURES), self.fault_patterns(keys::EXPECTS));
        let (validated, verify_every) = (validate(self), self.verify_every());
        let invalid = selector.as_ref().and(validated.as_ref()).and(drain.as_ref()).and(packages.as_ref());
        let invalid = invalid.and(cures.as_ref()).and(expects.as_ref()).and(verify_every.as_ref()).err().cloned();
        let other_operator = surroundings.other_operator.map(|it| Person::NodeWrightRunning(it.to_owned()).into());
        let deleting = self.metadata.deletion_timestamp.is_some();
        // For that moment the garbage collector deletes its ConfigMaps, so a pod would wait in vain to mount one.
        let in_foreground = deleting && self.metadata.finalizers.iter().flatten().any(|it| it == "foregroundDeletion");
        // A rollout whose policy was deleted with it still uninstalls, one node at a time.
        let unpaced = deployment.as_ref().err().filter(|_| !deleting).cloned();
        let marked = || Selector([Requirement::Exists(RolloutMark::Status.key(&self.key()))].into());
        let mut rollout = Rollout {
            key: self.key(),
            revision: self.revision(),
            requested_by: crate::requester::of(&self.metadata),
            selector: selector.unwrap_or_else(|_| marked()),
            priority: spec.priority,
            barrier: spec.sequencing == Sequencing::All,
            serial: spec.serial,
            budget: match &deployment {
                Ok(_) => spec.interruption_budget.as_ref().and_then(allowance),
                Err(_) => Some(Allowance::Count(1)),
            },
            deployment: deployment.ok().flatten(),
            runtime: spec.runtime_required.then_some(RuntimeRequired {
                taints_new_nodes: spec.auto_taint_new_nodes,
                cordons_after: spec.runtime_required_cordon_after,
            }),
            inherited_boots: self.status.inherited_boots(),
            tolerations: spec.additional_tolerations.iter().map(toleration).collect(),
            drain: drain.unwrap_or_default(),
            packages: packages.unwrap_or_default(),
            abandoned: Vec::new(),
            verify_every: verify_every.unwrap_or_default(),
            reapplies: self.annotation(keys::REAPPLY_ON_DRIFT).is_some_and(|it| it.trim().eq_ignore_ascii_case("true")),
            cures: cures.unwrap_or_default(),
            expects: expects.unwrap_or_default(),
            paused: is_set("pause") || in_foreground,
            disabled: is_set("disable"),
            deleting,
            halted: other_operator.or(invalid.map(|it| Person::InvalidRollout(it).into())).or(unpaced),
        };
        rollout.roll_back_from(self.abandoned.iter().filter_map(|(name, spec)| package(name, spec).ok()));
        rollout
    }

    fn duration(&self, key: &str) -> Result<Option<SignedDuration>, String> {
        let given = self.annotation(key).map(|text| GoDuration(text.trim().to_owned()));
        duration::parse_optional(&format!("the annotation {key}"), given.as_ref())
    }

    fn verify_every(&self) -> Result<Option<SignedDuration>, String> {
        match self.duration(keys::VERIFY_EVERY)? {
            Some(period) if period < SHORTEST_VERIFY_PERIOD => {
                Err(format!("the annotation {}: give at least {SHORTEST_VERIFY_PERIOD:#}", keys::VERIFY_EVERY))
            }
            period => Ok(period),
        }
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The deadline is an annotation, because NodeWright's own CRDs would drop a field that they do not know.
    fn drain(&self) -> Result<RolloutDrain, String> {
        let job_deadline = self.duration(keys::JOB_DEADLINE)?;
        let protected = selector::convert("podNonInterruptLabels", self.spec.pod_non_interrupt_labels.as_ref())?;
        let (config, default) = (self.spec.drain_config.clone().unwrap_or_default(), RolloutDrain::default());
        Ok(RolloutDrain {
            protected: Some(protected).filter(|selector| !selector.0.is_empty()).map(PodSelector::anywhere),
            job_deadline,
            disable_eviction: config.disable_eviction.unwrap_or(default.disable_eviction),
            delete_empty_dir_data: config.delete_empty_dir_data.unwrap_or(default.delete_empty_dir_data),
            force: config.force.unwrap_or(default.force),
            ignore_daemon_sets: config.ignore_daemon_sets.unwrap_or(default.ignore_daemon_sets),
            timeout: duration::parse_optional("drainConfig.timeout", config.timeout.as_ref())?.filter(|t| !t.is_zero()),
            grace: duration::parse_optional("drainConfig.gracePeriod", config.grace_period.as_ref())?,
        })
    }

    fn fault_patterns(&self, key: &str) -> Result<Vec<FaultPattern>, String> {
        let text = self.annotation(key).unwrap_or_default();
        patterns(&format!("the annotation {key}"), text.split([',', '\n']).filter(|it| !it.trim().is_empty()))
    }

    pub fn policy_name(&self) -> Option<&str> {
        self.spec.deployment_policy.as_deref().filter(|name| !name.is_empty())
    }

    fn deployment(&self, surroundings: &Surroundings) -> Result<Option<Deployment>, Reason> {
        let Some(name) = self.policy_name() else { return Ok(None) };
        let policy = surroundings.policy.ok_or_else(|| Reason::Person(Person::PolicyMissing(name.to_owned())))?;
        let invalid = |problem| Reason::Person(Person::InvalidRollout(problem));
        let mut deployment = policy.to_deployment(name).map_err(invalid)?;
        if let Some(options) = &self.spec.deployment_policy_options {
            deployment.reset_on_completion = options.reset_batch_state_on_completion;
        }
        Ok(Some(deployment))
    }

    fn packages(&self, surroundings: &Surroundings) -> Result<Vec<Package>, String> {
        let convert = |(name, spec): (&String, _)| {
            let stored = surroundings.configs.get(name.as_str()).filter(|stored| !stored.is_ours);
            let changed = self.status.config_updates.get(name).filter(|_| self.status.operator.is_empty());
            let inherited = (stored.is_some() || changed.is_some()).then(|| InheritedConfig {
                config: stored.map(|stored| stored.digests.clone()),
                changed: changed.into_iter().flatten().cloned().collect(),
            });
            Ok(Package { inherited, ..package(name, spec).map_err(|error| format!("package {name}: {error}"))? })
        };
        self.spec.packages.iter().map(convert).collect()
    }

    /// Changes with every edit of the spec.
    pub fn revision(&self) -> String {
        format!("{}/{}", self.uid(), self.generation())
    }
}

fn allowance(budget: &Budget) -> Option<Allowance> {
    let size = |number: i64| usize::try_from(number).unwrap_or_default();
    let count = budget.count.map(size).map(Allowance::Count);
    count.or(budget.percent.map(size).map(Allowance::Percent))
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
        config: StoredConfig::digests(&spec.config_map),
        config_interrupts: spec.config_interrupts.iter().map(|(key, spec)| (key.clone(), interrupt(spec))).collect(),
        inherited: None,
        stage_timeout: duration::parse_optional("stageTimeout", spec.stage_timeout.as_ref())?,
        uninstall: match spec.uninstall {
            Some(UninstallSpec { enabled: true, apply: true }) => Uninstall::Requested,
            Some(UninstallSpec { enabled: true, .. }) => Uninstall::Enabled,
            _ => Uninstall::Disabled,
        },
        has_own_agent: spec.agent_image_override.as_ref().is_some_and(|image| !image.is_empty()),
        fingerprint: digest([serde_json::to_string(&in_pods).map_err(|error| error.to_string())?]),
    })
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

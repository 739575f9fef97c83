//! A policy's `faults.drain`: the rules by which faults, holds and requests drain a node.
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use educe::Educe;
use jiff::SignedDuration;
use regex::Regex;

use super::{DrainContext, LEAST_GRACE, Obstacle, Verdict, wait};
use crate::{DrainOverride, Gpus, PodSelector, Resource, Selector, Workload, after};

/// What NVSentinel leaves alone by default, with NodeWright's newer namespace.
static SYSTEM_NAMESPACES: LazyLock<NameRegex> = LazyLock::new(|| {
    NameRegex::matching("^(gmp-system|gpu-operator|kube-system|network-operator|nodewright|nvsentinel|skyhook)$")
        .expect("it is a regular expression")
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, Educe)]
#[educe(Default)]
pub struct FaultDrain {
    pub rules: Vec<DrainRule>,
    /// For pods that match no rule.
    pub mode: DrainMode,
    /// The grace period of an eviction, and how long a pod may then outstay it.
    #[educe(Default = SignedDuration::from_secs(60))]
    pub grace: SignedDuration,
    /// How long the pods of a node that is down are waited for, if not until Kubernetes gives them up.
    pub not_ready_timeout: Option<SignedDuration>,
    #[educe(Default = Some(SYSTEM_NAMESPACES.clone()))]
    pub system_namespaces: Option<NameRegex>,
    pub gpu_pods_only: bool,
    /// A reset of some GPUs needs only their pods gone.
    pub partial: bool,
    pub custom: Option<CustomDrain>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DrainRule {
    pub pods: PodSelector,
    pub mode: DrainMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DrainMode {
    #[default]
    AllowCompletion,
    Immediate,
    /// Wait this long from the start of the drain, then delete.
    DeleteAfter(SignedDuration),
    Ignore,
}

/// A drain that another controller carries out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomDrain {
    pub nodes: Selector,
    pub resource: Resource,
    /// What the resource's condition says once the node is drained.
    pub status: String,
    pub timeout: SignedDuration,
}

#[derive(Clone, Debug)]
pub struct NameRegex(Regex);

impl NameRegex {
    pub fn matching(pattern: &str) -> Result<Self, String> {
        Regex::new(pattern).map(Self).map_err(|error| error.to_string())
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl PartialEq for NameRegex {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for NameRegex {}

impl Hash for NameRegex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

impl FaultDrain {
    /// Whether it could do more than wait.
    pub fn may_remove(&self, spec: DrainOverride) -> bool {
        let mut modes = self.rules.iter().map(|rule| rule.mode).chain([self.mode]);
        match spec {
            DrainOverride::Skip | DrainOverride::Wait => false,
            DrainOverride::Immediate => true,
            DrainOverride::ByPolicy => {
                self.custom.is_some()
                    || modes.any(|mode| matches!(mode, DrainMode::Immediate | DrainMode::DeleteAfter(_)))
            }
        }
    }

    fn rule_for(&self, pod: &Workload) -> Option<&DrainRule> {
        self.rules.iter().find(|rule| rule.pods.matches(&pod.id.namespace, &pod.labels))
    }

    pub(super) fn protects(&self, pod: &Workload) -> bool {
        self.rule_for(pod).is_some_and(DrainRule::is_protection)
    }

    pub(crate) fn protecting_selectors(&self) -> impl Iterator<Item = &PodSelector> {
        self.rules.iter().filter(|rule| rule.is_protection()).map(|rule| &rule.pods)
    }

    /// Whether the pod is left to end by itself.
    pub(super) fn awaits(&self, pod: &Workload, spec: DrainOverride) -> bool {
        self.mode_for(pod, spec) == DrainMode::AllowCompletion
    }

    fn mode_for(&self, pod: &Workload, spec: DrainOverride) -> DrainMode {
        let mode = match (self.rule_for(pod).map_or(self.mode, |rule| rule.mode), spec) {
            (DrainMode::Ignore, _) | (_, DrainOverride::Skip) => DrainMode::Ignore,
            // It would never end by itself, and has nothing left to finish.
            _ if pod.is_drained_by_slurm() => DrainMode::Immediate,
            (_, DrainOverride::Immediate) => DrainMode::Immediate,
            (_, DrainOverride::Wait) => DrainMode::AllowCompletion,
            (mode, DrainOverride::ByPolicy) => mode,
        };
        // A daemon is never removed. One that runs jobs, as Slurm's does, can still be waited for.
        let stays = pod.is_daemon() && (pod.job.is_none() || mode != DrainMode::AllowCompletion)
            || self.system_namespaces.as_ref().is_some_and(|system| system.matches(&pod.id.namespace))
            || self.gpu_pods_only && pod.gpus == Gpus::None;
        if stays { DrainMode::Ignore } else { mode }
    }

    pub(super) fn verdict(
        &self,
        pod: &Workload,
        spec: DrainOverride,
        is_full: bool,
        context: &DrainContext,
    ) -> Verdict {
        let wait_until = |obstacle, until, afterwards| {
            if context.now < until { Verdict::Wait { obstacle, until: Some(until) } } else { afterwards }
        };
        let terminating =
            |gone_by, overstayed| wait_until(Obstacle::Terminating, after(gone_by, self.grace), overstayed);
        match (self.mode_for(pod, spec), pod.gone_by) {
            (DrainMode::Ignore, _) => Verdict::Stays,
            // A process that hangs on a dead GPU never exits, and a reboot is what ends it. A reset needs it gone.
            (DrainMode::AllowCompletion, Some(gone_by)) if is_full => terminating(gone_by, Verdict::Stays),
            (DrainMode::AllowCompletion, Some(_)) => wait(Obstacle::Terminating),
            (_, Some(gone_by)) => {
                terminating(gone_by, Verdict::Remove { evict: false, grace: Some(SignedDuration::ZERO) })
            }
            (DrainMode::AllowCompletion, None) => wait(Obstacle::Running),
            (DrainMode::Immediate, None) => Verdict::Remove { evict: true, grace: Some(self.grace.max(LEAST_GRACE)) },
            (DrainMode::DeleteAfter(timeout), None) => {
                let deadline = after(context.began, timeout);
                let delete = Verdict::Remove { evict: false, grace: Some(LEAST_GRACE) };
                wait_until(Obstacle::RunningUntil(deadline), deadline, delete)
            }
        }
    }
}

impl DrainRule {
    /// Pods that the policy singles out to finish are spared by rollouts too. A rule for every pod is only a default.
    fn is_protection(&self) -> bool {
        self.mode == DrainMode::AllowCompletion && !self.pods.matches_all()
    }
}

use serde::{Deserialize, Serialize};

/// Keeps new pods off a node that a person uncordoned while a step or reboot was under way.
pub const FINISHING_TAINT: &str = "haulout.dev/finishing";
/// Marks a node that has been handed to another system.
pub const EXTERNAL_TAINT: &str = "nvsentinel.dgxc.nvidia.com/external-remediation";
/// Has the scheduler prefer other nodes to one that a rollout has yet to interrupt.
pub const UPDATE_PENDING_TAINT: &str = "haulout.dev/update-pending";
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Has Kubernetes free a dead node's pods and volumes. It is safe only where nothing runs any more.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// A cloud's controller puts this on a node whose VM is stopped.
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The keys of the runtime-required taint: today's, and the older one.
pub const RUNTIME_TAINTS: [&str; 2] = ["nodewright.nvidia.com", "skyhook.nvidia.com"];

/// What every work pod tolerates, whatever its rollout says.
pub const ALWAYS_TOLERATED: [&str; 6] = [
    FINISHING_TAINT,
    UNSCHEDULABLE_TAINT,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    RUNTIME_TAINTS[0],
    RUNTIME_TAINTS[1],
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() }
    }

    pub fn runtime_required(key: &str) -> Self {
        Self { value: "runtime-required".to_owned(), ..Self::no_schedule(key) }
    }

    pub fn update_pending() -> Self {
        Self { key: UPDATE_PENDING_TAINT.to_owned(), value: String::new(), effect: "PreferNoSchedule".to_owned() }
    }

    pub fn out_of_service() -> Self {
        Self { key: OUT_OF_SERVICE_TAINT.to_owned(), value: "nodeshutdown".to_owned(), effect: "NoExecute".to_owned() }
    }

    /// A node has at most one taint of each key and effect.
    pub fn takes_place_of(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    pub fn bars_pods(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }

    pub(crate) fn bars_work(&self, tolerations: &[Toleration]) -> bool {
        self.bars_pods()
            && !ALWAYS_TOLERATED.contains(&self.key.as_str())
            && self.key != super::UNVALIDATED_TAINT
            && !tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .into_iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == actual))
    }
}

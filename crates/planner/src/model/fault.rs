use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AppliedTaint, AttemptSummary, GpuSet, MachineId, Taint, is_default};
use crate::{Clearance, Phase};

/// With either of these set to `false`, a node is left alone whatever the rules say.
pub const OPT_OUT_LABELS: [&str; 2] = ["k8saas.nvidia.com/ManagedByNVSentinel", MANAGED_LABEL];
pub const MANAGED_LABEL: &str = "nvsentinel.dgxc.nvidia.com/managed";

pub const NO_ACTION: &str = "NONE";
pub const RESET_ACTION: &str = "COMPONENT_RESET";
pub const REBOOT_ACTION: &str = "RESTART_BM";

/// The check of the fault that a dead node has. Its agent cannot report that, so the planner makes it.
pub const NOT_READY_CHECK: &str = "NodeNotReady";
/// How the id of that fault begins.
pub(crate) const NOT_READY_ID: &str = "not-ready-";

/// The checks, and the Xids, that a failed switch or cable raises on every node behind it.
const LINK_CHECKS: [&str; 5] = [
    "InfiniBandStateCheck",
    "InfiniBandDegradationCheck",
    "EthernetStateCheck",
    "EthernetDegradationCheck",
    "GpuNvlinkWatch",
];
const LINK_XIDS: [&str; 8] = ["74", "144", "145", "146", "147", "148", "149", "150"];

/// What is wrong with a node, by its agent and by reports from elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Health {
    pub node_uid: String,
    pub faults: BTreeMap<String, Fault>,
    /// The agent has not reported, so only the faults from elsewhere are known.
    pub agent_is_silent: bool,
    /// The checks whose monitor cannot see, each with the cause.
    pub blind: BTreeMap<String, String>,
    /// For each of [`Monitor::ALL`], in the node's present boot.
    pub visibilities: [Visibility; Monitor::ALL.len()],
    /// The digest of NVSentinel's faults, once the agent has taken them over.
    pub inherited: String,
    pub clearance: Option<Box<Clearance>>,
    /// Empty if they are not known.
    pub gpus: GpuSet,
}

/// The agent's own monitors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Monitor {
    Gpu,
    KernelLog,
    Nic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Visibility {
    /// It is blind, finds nothing to watch, or has not been heard from.
    #[default]
    Lost,
    Watching,
    /// It could see until work began on the host, and has not looked since.
    Paused,
    Off,
}

impl Visibility {
    pub fn could_see(self) -> bool {
        matches!(self, Self::Watching | Self::Paused)
    }

    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Lost | Self::Paused)
    }
}

impl Monitor {
    pub const ALL: [Self; 3] = [Self::Gpu, Self::KernelLog, Self::Nic];

    /// As in a policy's `monitors`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// An open occurrence of a fault, as the policy sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fault {
    pub id: String,
    /// The same for every occurrence of this fault.
    pub key: String,
    pub check: String,
    pub codes: Vec<String>,
    pub is_fatal: bool,
    /// By the clock of whoever reported it.
    pub first_seen: Timestamp,
    /// Who made the `MaintenanceRequest` that it stands for.
    pub requested_by: String,
    pub boot_id: String,
    /// The agent has seen the node reboot since.
    pub from_earlier_boot: bool,
    pub from_elsewhere: bool,
    /// It announces maintenance, so nothing is to blame for it.
    pub is_planned: bool,
    pub summary: String,
    /// The monitor's name for the remedy.
    pub action: String,
    /// The UUID of the GPU that it is about.
    pub gpu: Option<String>,
    pub drain: DrainOverride,
    /// `None` if no rule matches.
    pub quarantine: Option<Quarantine>,
}

impl Fault {
    pub fn is_not_ready(&self) -> bool {
        self.id.starts_with(NOT_READY_ID)
    }

    /// Whether its cause may be at the other end of a cable.
    pub fn is_of_link(&self) -> bool {
        let is_link_xid = |code: &String| code.split('.').next().is_some_and(|xid| LINK_XIDS.contains(&xid));
        LINK_CHECKS.contains(&&*self.check) || self.check == "SysLogsXIDError" && self.codes.iter().any(is_link_xid)
    }
}

/// How a monitor wants the node drained. Where faults differ, the later variant wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DrainOverride {
    Skip,
    /// No pod is removed, whatever the policy says.
    Wait,
    #[default]
    ByPolicy,
    Immediate,
}

/// The marks that rules call for.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Quarantine {
    pub cordon: bool,
    /// Who demanded it, whatever the rules say.
    pub forced_by: Option<String>,
    pub reason: String,
    /// Of the `cordon-*` labels, if it is not the default.
    pub label_prefix: Option<String>,
    pub taints: Vec<RankedTaint>,
    pub labels: BTreeMap<String, RankedLabel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankedTaint {
    #[serde(flatten)]
    pub taint: Taint,
    pub priority: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankedLabel {
    pub value: String,
    pub priority: i32,
    /// The rule's place in the policy. Among equal priorities, the later wins.
    pub order: usize,
}

impl Quarantine {
    pub fn cordon() -> Self {
        Self { cordon: true, ..Self::default() }
    }

    /// Adds the marks of another rule or fault. Nothing is taken away, and adding the same again changes nothing.
    pub fn absorb(&mut self, other: &Self) {
        self.cordon |= other.cordon;
        if self.reason.is_empty() {
            self.reason.clone_from(&other.reason);
        }
        for new in &other.taints {
            let is_same = |old: &&mut RankedTaint| old.taint.key == new.taint.key && old.taint.value == new.taint.value;
            match self.taints.iter_mut().find(is_same) {
                Some(old) if old.priority < new.priority => *old = new.clone(),
                Some(_) => {}
                None => self.taints.push(new.clone()),
            }
        }
        for (key, new) in &other.labels {
            if self.labels.get(key).is_none_or(|old| (old.priority, old.order) < (new.priority, new.order)) {
                self.labels.insert(key.clone(), new.clone());
            }
        }
    }
}

/// A quarantine that NVSentinel's marks on a node tell of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InheritedQuarantine {
    /// Of its faults. See [`Health::inherited`].
    pub digest: String,
    /// Their summaries.
    pub faults: BTreeSet<String>,
    pub cordon_was_its_own: bool,
    pub marks: Quarantine,
    pub taints: Vec<AppliedTaint>,
    pub repairs: Vec<InheritedRepair>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InheritedRepair {
    pub name: String,
    pub action: String,
    pub group: String,
    pub since: Timestamp,
}

/// An `Incident` object that has not been closed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpenIncident {
    pub node_uid: String,
    pub phase: Phase,
    pub message: String,
    pub faults: Vec<String>,
    pub actions: Actions,
}

/// What has been done to a node for an incident. Times are whole seconds, as Kubernetes keeps them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Actions {
    pub quarantined: Option<Timestamp>,
    /// The breaker does not count the quarantine.
    pub exempt: bool,
    pub is_offence: bool,
    pub shared_cause: String,
    pub gpus: BTreeSet<String>,
    pub failed_tests: u32,
    pub drained: Option<Timestamp>,
    pub attempts: Vec<AttemptSummary>,
}

/// What any `Incident`, open or closed, means for later ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PastIncident {
    pub node: String,
    pub machine: MachineId,
    pub opened: Timestamp,
    pub quarantined: Option<Timestamp>,
    /// The breaker does not count it.
    pub is_exempt: bool,
    /// It counts against the machine, or against `gpus` if it has any.
    pub is_offence: bool,
    pub gpus: BTreeSet<String>,
    pub closed: Option<Timestamp>,
    pub cancelled: bool,
    /// Its first fault.
    pub summary: String,
    /// The checks that raised its faults.
    pub checks: BTreeSet<String>,
    /// When each repair began, and its group.
    pub repairs: BTreeSet<(Timestamp, String)>,
}

/// An incident for which a machine was quarantined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offence {
    pub incident: String,
    pub opened: Timestamp,
    pub closed: Option<Timestamp>,
    pub summary: String,
    pub checks: BTreeSet<String>,
}

/// A repair of the same machine that counts towards the limit on attempts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PastRepair {
    pub incident: String,
    pub since: Timestamp,
    pub group: String,
    /// An uncordon ended its incident.
    pub was_cancelled: bool,
    /// An uncordon has ended that incident or a later one.
    pub is_wiped: bool,
}

impl DrainOverride {
    /// The strongest that any of `faults` has. An eviction from a dead node would only hide a pod that may still run.
    pub(crate) fn of(faults: &[Fault]) -> Self {
        let dead = faults.iter().find(|fault| fault.is_not_ready());
        dead.or_else(|| faults.iter().max_by_key(|fault| fault.drain)).map(|fault| fault.drain).unwrap_or_default()
    }
}

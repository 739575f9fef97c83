use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    ClaimId, Entries, FINISHING_TAINT, Group, InheritedQuarantine, Labels, MachineId, Record, RolloutKey, Shared,
    Taint, UPGRADE_STATE_LABEL,
};
use crate::Cause;

/// The labels with which kubeadm, k3s, RKE and OpenShift mark the nodes that run the API server or etcd.
const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
];

const MODEL_LABELS: [&str; 2] = ["nvidia.com/gpu.product", "node.kubernetes.io/instance-type"];

/// The states in which the GPU Operator's upgrade controller has a node. In `uncordon-required` it is done.
const UPGRADE_STATES: [&str; 6] = [
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "pod-restart-required",
    "validation-required",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// What stays the same when the machine registers again.
    pub machine: String,
    pub system_uuid: String,
    pub created: Timestamp,
    pub labels: Labels,
    /// Its internal IP address.
    pub address: Box<str>,
    /// How many GPUs it has, working or not.
    pub gpus: u32,
    pub ready: bool,
    /// While it is not ready, since when.
    pub not_ready_since: Option<Timestamp>,
    /// It has not been Ready since it registered.
    pub is_joining: bool,
    /// It is being deleted, or an autoscaler or its cloud is about to end the machine.
    pub is_leaving: bool,
    /// Its kubelet has stopped reporting.
    pub is_unreachable: bool,
    /// Another controller may repair or replace it once it is dead.
    pub has_remediator: bool,
    /// Empty until the kubelet reports one.
    pub boot_id: String,
    /// The GPU Operator's driver manager has cordoned it.
    pub has_driver_managers_cordon: bool,
    /// Whose cordon it has, unless that is ours.
    pub cordoner: Option<Box<Cordoner>>,
    /// The user whose `haulout cancel` has yet to be taken in.
    pub cancelled_by: Option<Box<str>>,
    /// A person has asked rollouts to pass this node by.
    pub ignored: bool,
    /// No rollout has ever marked it.
    pub is_new: bool,
    /// Rollouts that the node's status annotation calls complete.
    pub said_complete: Shared<BTreeSet<RolloutKey>>,
    /// Rollouts whose entries come from a NodeWright that marks every interrupt that is owed.
    pub marks_interrupts: Shared<BTreeSet<RolloutKey>>,
    pub inherited_quarantine: Option<Box<InheritedQuarantine>>,
    /// Why the record cannot be read. The node is then frozen.
    pub unreadable_record: Option<String>,
    /// Why a rollout's package state cannot be read.
    pub unreadable_entries: BTreeMap<RolloutKey, String>,
    pub state: NodeState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cordoner {
    /// The field manager, such as `kubectl-cordon`.
    pub manager: String,
    pub since: Option<Timestamp>,
}

/// The part of a Node that the planner decides. It is stored in one guarded write, so its parts always agree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeState {
    pub record: Record,
    pub unschedulable: bool,
    pub taints: BTreeSet<Taint>,
    pub entries: Shared<BTreeMap<RolloutKey, Entries>>,
    /// A person has asked for cancelled rollouts and spent repairs to go on. The planner consumes the request.
    pub resume: bool,
    /// The same request for these rollouts alone.
    pub resumed_rollouts: BTreeSet<String>,
    /// The rollouts whose checks a person wants run, and those to be applied again where they have drifted. These
    /// requests are consumed too.
    pub to_verify: BTreeSet<String>,
    pub to_reapply: BTreeSet<String>,
    /// The [`SCALE_DOWN_ANNOTATIONS`](super::SCALE_DOWN_ANNOTATIONS) that the node has, whoever set them.
    pub scale_down_annotations: BTreeSet<String>,
    /// Rollouts for which NodeWright cordoned the node. The planner turns them into holds.
    pub inherited_cordons: BTreeSet<String>,
    /// The prefix under which the node is marked as having been given the runtime-required taint.
    pub auto_tainted: Option<Group>,
    /// The prefix under which it is marked as cordoned when that taint was removed.
    pub runtime_cordon: Option<Group>,
}

impl Node {
    /// Whether it takes no new pods, whoever or whatever is the cause.
    pub fn is_out(&self) -> bool {
        self.state.unschedulable || !self.ready
    }

    /// Why it is out of service, if it is. Everything that shows or counts a node as out goes by this.
    pub fn cause(&self) -> Option<Cause> {
        let others = [(self.state.bars_pods(), Cause::Cordon), (!self.ready, Cause::NotReady)];
        let others = others.into_iter().filter_map(|(applies, cause)| applies.then_some(cause));
        self.state.holders().filter(|_| self.state.bars_pods()).map(ClaimId::cause).chain(others).min()
    }

    pub fn is_control_plane(&self) -> bool {
        CONTROL_PLANE_ROLES.iter().any(|key| self.labels.get(key).is_some_and(|value| value != "false"))
    }

    /// The same for nodes whose tests should give the same figures.
    pub fn model(&self) -> String {
        let labels = MODEL_LABELS.map(|key| self.labels.get(key).map_or("", String::as_str));
        format!("{} {}", labels.join(" "), self.gpus)
    }

    pub fn machine_id(&self) -> MachineId {
        MachineId { id: self.machine.clone(), system_uuid: self.system_uuid.clone() }
    }

    pub fn driver_upgrade_state(&self) -> Option<&str> {
        self.labels.get(UPGRADE_STATE_LABEL).map(String::as_str)
    }

    /// The label that says that the GPU Operator is at work on it: upgrading the driver, or changing the GPUs' mode.
    pub fn gpu_operator_work(&self) -> Option<&str> {
        if self.driver_upgrade_state().is_some_and(|state| UPGRADE_STATES.contains(&state)) {
            return Some(UPGRADE_STATE_LABEL);
        }
        let paused = self.labels.under("nvidia.com/gpu.deploy.").find(|(_, value)| value.contains("paused-for-"));
        paused.map(|(key, _)| key.as_str())
    }

    /// Keeps once what finished rollouts leave alike on every node.
    pub fn share(&mut self) {
        self.said_complete.share();
        self.marks_interrupts.share();
        self.state.entries.share();
        self.state.record.installed.share();
    }
}

impl NodeState {
    /// The record and the cordon are stored together, so only someone else can have made them differ.
    pub fn uncordoned_by_hand(&self) -> bool {
        self.record.cordon.is_some() && !self.unschedulable
    }

    pub fn untainted_by_hand(&self) -> bool {
        self.record.taints.iter().any(|applied| !applied.pre_existing && !self.has_taint(&applied.taint))
    }

    pub fn released_by_hand(&self) -> bool {
        self.uncordoned_by_hand() || self.untainted_by_hand()
    }

    /// Whether anybody's cordon, or a taint of ours, keeps new pods away.
    pub fn bars_pods(&self) -> bool {
        let mut taints = self.record.taints.iter().map(|applied| &applied.taint);
        self.unschedulable || self.is_finishing() || taints.any(|taint| taint.bars_pods() && self.has_taint(taint))
    }

    /// The claims that keep the node out: by the cordon, by a quarantine's taint, or by work that outlasts a cancel.
    pub fn holders(&self) -> impl Iterator<Item = &ClaimId> {
        let record = &self.record;
        let is_tainted = record.taints.iter().any(|applied| applied.taint.bars_pods());
        let holds = record.holds.iter().filter(move |(claim, hold)| {
            hold.outage
                || is_tainted && !matches!(claim, ClaimId::Rollout(_) | ClaimId::NewNode)
                || self.is_finishing() && record.runs.values().any(|run| run.claim == **claim && run.failure.is_none())
        });
        holds.map(|(claim, _)| claim)
    }

    pub fn has_taint(&self, wanted: &Taint) -> bool {
        self.taints.iter().any(|taint| taint.takes_place_of(wanted))
    }

    /// Gives the node `taint` unless it has one of that key and effect, or removes any such.
    pub(crate) fn set_taint(&mut self, taint: Taint, is_wanted: bool) {
        if !is_wanted {
            self.taints.retain(|had| !had.takes_place_of(&taint));
        } else if !self.has_taint(&taint) {
            self.taints.insert(taint);
        }
    }

    /// Forgets every recorded taint but `wanted`, and removes those that were ours.
    pub(crate) fn lift_taints(&mut self, wanted: &[Taint]) {
        for lifted in
            self.record.taints.extract_if(.., |it| !wanted.iter().any(|taint| taint.takes_place_of(&it.taint)))
        {
            self.taints.retain(|taint| lifted.pre_existing || !taint.takes_place_of(&lifted.taint));
        }
    }

    pub fn is_finishing(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == FINISHING_TAINT)
    }

    /// A rollout's package state. A `NodeWright` with none of its own inherits that of a `Skyhook` of its name.
    pub fn entries_of(&self, rollout: &RolloutKey) -> Option<&Entries> {
        rollout.lineage().find_map(|key| self.entries.get(&key))
    }
}

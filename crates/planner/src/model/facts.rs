use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use educe::Educe;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Answer, Breaker, ClaimId, ClosedGate, Delegate, Fault, HardwareRepair, Health, LabelSet, MachineId, Node,
    Occupancy, Offence, OpenIncident, PastRepair, PodId, PodSelector, Policy, RUNTIME_TAINTS, Refusal, Request,
    RequestId, Rollout, SharedCause, Taint, UserRequest, UserRequestSpec, WorkPod, Workload,
};
use crate::Grants;

/// Everything that a plan for one node depends on, but the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    pub config: Arc<Config>,
    pub grants: Grants,
    /// `None` where other objects name a node that does not exist.
    pub node: Option<Node>,
    pub health: Option<Health>,
    /// Boxed, because a map makes room for eleven.
    pub work_pods: BTreeMap<String, Box<WorkPod>>,
    /// Known only while a plan asks for them, and only as listed after the cordon was stored.
    pub workloads: Option<BTreeMap<PodId, Workload>>,
    pub refusals: BTreeMap<PodId, Refusal>,
    pub incidents: BTreeMap<String, OpenIncident>,
    pub past_repairs: Vec<PastRepair>,
    pub requests: BTreeMap<RequestId, Request>,
    /// The machine's other incidents.
    pub offences: Vec<Offence>,
    pub user_requests: BTreeMap<ClaimId, UserRequest>,
    /// The hardware repairs among them whose machine has since registered as another Node, which speaks for it.
    pub superseded: Vec<ClaimId>,
    /// The one that the node has failed in, if it has.
    pub shared_cause: Option<Box<SharedCause>>,
    /// In that event no worker is Ready, so it may be the control plane that is cut off.
    pub is_cut_off: bool,
    /// When that last ended. Kubelets take a while to find the control plane again.
    pub reconnected: Option<Timestamp>,
    /// Known only while [`Config::has_pod_index`].
    pub occupancy: Occupancy,
    /// When a tenant's pod last failed its preflight check here.
    pub preflight_failed: Option<Timestamp>,
    /// The record's delegated resources, as each comes to be watched.
    pub delegates: BTreeMap<String, Delegate>,
    /// By the name of a run, or the id of an attempt or a drain.
    pub answers: BTreeMap<String, (Timestamp, Answer)>,
}

/// The facts that all nodes share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Config {
    pub settings: Settings,
    pub rollouts: BTreeMap<String, Arc<Rollout>>,
    pub policies: BTreeMap<String, Policy>,
    /// By policy.
    pub breakers: BTreeMap<String, Breaker>,
    /// A part of NVSentinel that is running, and acts on faults or requests.
    pub nvsentinel: Option<String>,
    /// NVIDIA's maintenance operator, if it is running.
    pub maintenance_operator: Option<String>,
    /// By requestor.
    pub closed_gates: BTreeMap<String, ClosedGate>,
    pub steering: crate::Steering,
    /// The barrier rollouts that are complete on all their nodes.
    pub passed_barriers: BTreeSet<String>,
    /// Every node's [`Facts::occupancy`] is known.
    pub has_pod_index: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Educe)]
#[serde(default, rename_all = "camelCase")]
#[educe(Default)]
pub struct Settings {
    /// The operator's namespace. Repairs do not drain it.
    #[educe(Default = "haulout")]
    pub namespace: String,
    /// The node that runs this operator. It goes last.
    pub own_node: Option<String>,
    /// Tries of a stage after its first.
    #[educe(Default = 3)]
    pub retries: u32,
    /// The wait before the first retry. It doubles with each further one.
    #[educe(Default = SignedDuration::from_secs(2))]
    pub retry_delay: SignedDuration,
    /// For packages that set none. Zero means no limit.
    #[educe(Default = SignedDuration::from_hours(1))]
    pub stage_timeout: SignedDuration,
    #[educe(Default = SignedDuration::from_mins(25))]
    pub reboot_timeout: SignedDuration,
    #[educe(Default = SignedDuration::from_hours(1))]
    pub keep_succeeded_pods: SignedDuration,
    #[educe(Default = SignedDuration::from_hours(24))]
    pub keep_failed_pods: SignedDuration,
    /// A reboot that no rollout asked for makes a node install everything again.
    pub reapply_on_reboot: bool,
    #[educe(Default = Taint::runtime_required(RUNTIME_TAINTS[0]))]
    pub runtime_taint: Taint,
}

impl Settings {
    /// Whether `taint` keeps workloads off a node until its required rollouts are complete.
    pub(crate) fn is_runtime_taint(&self, taint: &Taint) -> bool {
        *taint == self.runtime_taint || RUNTIME_TAINTS.iter().any(|key| *taint == Taint::runtime_required(key))
    }
}

impl Config {
    /// Of the policies that select a node, the one with the most requirements governs it, and then the first by name.
    pub fn policy_for(&self, labels: &impl LabelSet) -> Option<&Policy> {
        let selecting = self.policies.values().filter(|policy| policy.selector.matches(labels));
        selecting.min_by_key(|policy| Reverse(policy.selector.0.len()))
    }

    /// The selectors by which rollouts and policies have a rollout wait for pods.
    pub fn protecting_selectors(&self) -> BTreeSet<&PodSelector> {
        let of_rollouts = self.rollouts.values().filter_map(|rollout| rollout.drain.protected.as_ref());
        of_rollouts.chain(self.policies.values().flat_map(|policy| policy.drain.protecting_selectors())).collect()
    }

    /// By priority, then by name.
    pub fn rollouts_in_order(&self) -> Vec<&Rollout> {
        let mut rollouts: Vec<&Rollout> = self.rollouts.values().map(Arc::as_ref).collect();
        rollouts.sort_by_key(|rollout| rollout.priority);
        rollouts
    }
}

impl Facts {
    /// A new leader cannot say how another controller's resource stands until its watch has started.
    pub(crate) fn awaits_delegates(&self) -> bool {
        self.node.iter().flat_map(|node| node.state.record.delegated.keys()).any(|id| !self.delegates.contains_key(id))
    }

    /// A map that has been emptied keeps room for eleven entries, which is kilobytes on every node that was worked on.
    pub fn shrink(&mut self) {
        fn shrink<K, V>(map: &mut BTreeMap<K, V>) {
            if map.is_empty() {
                *map = BTreeMap::new();
            }
        }
        shrink(&mut self.grants.batches);
        if self.grants.waits.is_empty() {
            self.grants.waits = BTreeSet::new();
        }
        shrink(&mut self.work_pods);
        shrink(&mut self.incidents);
        shrink(&mut self.requests);
        shrink(&mut self.user_requests);
        shrink(&mut self.delegates);
        shrink(&mut self.answers);
    }

    /// The claim that speaks for `claim`. A repair's request is part of its incident.
    pub fn owner(&self, claim: &ClaimId) -> ClaimId {
        let is_repair =
            matches!(claim, ClaimId::Request(id) if self.requests.get(id).is_some_and(|it| it.attempt.is_some()));
        let incident = self.node.as_ref().and_then(|node| node.state.record.incident.as_ref());
        incident.filter(|_| is_repair).map_or_else(|| claim.clone(), |incident| incident.claim())
    }

    /// The hardware repairs that want this Node.
    pub fn hardware_repairs(&self) -> impl Iterator<Item = (&ClaimId, &UserRequest, &HardwareRepair)> {
        self.user_requests.iter().filter_map(|(id, request)| {
            let (UserRequestSpec::HardwareRepair(repair), node) = (&request.spec, self.node.as_ref()?) else {
                return None;
            };
            let is_cancelled =
                node.state.released_by_hand() || node.state.record.cancelled.get(id) == Some(&request.uid);
            let is_live = !request.is_finished() && !is_cancelled && !node.machine_id().is_other_than(&repair.machine);
            is_live.then_some((id, request, repair))
        })
    }

    /// What a hardware repair is to follow from now on. A new board has a new system UUID.
    pub fn machine_of(&self, repair: &ClaimId) -> Option<MachineId> {
        self.node.as_ref().filter(|_| self.hardware_repairs().any(|(id, ..)| id == repair)).map(Node::machine_id)
    }

    /// Whether the node is outside its pool's budget: it is parked, or on its way back from that.
    pub fn is_outside_budget(&self) -> bool {
        self.hardware_repairs().any(|(.., repair)| repair.parked.is_some())
    }

    /// The hardware repair for which the node is left alone.
    pub fn parked_by(&self) -> Option<&ClaimId> {
        self.hardware_repairs().find(|(.., repair)| repair.parked.is_some() && !repair.is_done).map(|(id, ..)| id)
    }

    /// The node's open faults. `None` means unknown, which is never taken for healthy.
    pub fn faults(&self) -> Option<&BTreeMap<String, Fault>> {
        let (node, health) = (self.node.as_ref()?, self.health.as_ref()?);
        (health.node_uid == node.uid).then_some(&health.faults)
    }
}

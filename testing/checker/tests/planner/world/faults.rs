//! The world's faults and workloads, and what people do about them.

use haulout_checker::invariants::{Actor, Happening, Stakes};
use haulout_planner::*;

use super::World;
use crate::specs::{FAULT_TAINT, REBOOT, every_repair, fault, policy};

impl World {
    /// Nodes under a policy that evicts at once, knows every repair, and lets one node out.
    pub fn repairing(nodes: usize, amend: impl FnOnce(&mut Policy)) -> Self {
        let mut world = Self::new(nodes);
        world.set_policy(Policy { repair: every_repair(), ..policy(Mode::Repair, 1, DrainMode::Immediate) });
        world.amend(amend);
        world.operate();
        world
    }

    /// Nodes under a [`policy`] that the operator has yet to act on.
    pub fn governed(nodes: usize, mode: Mode, max_unavailable: usize, drain: DrainMode) -> Self {
        let mut world = Self::new(nodes);
        world.set_policy(policy(mode, max_unavailable, drain));
        world
    }

    pub fn amend(&mut self, amend: impl FnOnce(&mut Policy)) {
        let mut policy = self.cluster.config().policies["default"].clone();
        amend(&mut policy);
        self.set_policy(policy);
    }

    pub fn phase(&self, node: &str) -> Option<Phase> {
        self.facts(node).incidents.values().next().map(|incident| incident.phase)
    }

    #[track_caller]
    pub fn assert_incident(&self, node: &str, phase: Phase, words: &str) {
        let incident = self.facts(node).incidents.values().next().expect("an incident is open");
        assert!(incident.phase == phase && incident.message.contains(words), "{incident:#?}\n{:?}", self.log);
    }

    #[track_caller]
    pub fn assert_restart_writes_nothing(&mut self) {
        let writes = self.writes;
        self.restart();
        self.operate();
        assert_eq!(self.writes, writes);
    }

    pub fn cordoned(&self) -> usize {
        self.cluster.names().flat_map(|name| &self.facts(name).node).filter(|node| node.state.unschedulable).count()
    }

    pub fn taints(&self, node: &str) -> Vec<String> {
        self.node(node).state.taints.iter().map(Taint::to_string).collect()
    }

    pub fn label(&self, node: &str, key: &str) -> Option<&str> {
        self.node(node).labels.get(key).map(String::as_str)
    }

    pub fn set_label(&mut self, node: &str, key: &str, value: &str) {
        self.edit(node, |node| node.labels.insert(key.to_owned(), value.to_owned()));
    }

    /// A person removes the taint that the tests' rules add.
    pub fn untaint(&mut self, node: &str) {
        if self.node(node).state.taints.iter().any(|taint| taint.key == FAULT_TAINT) {
            self.happened(node, Happening::Cancelled("the quarantine".to_owned()));
        }
        self.edit(node, |node| node.state.taints.retain(|taint| taint.key != FAULT_TAINT));
    }

    pub fn resume(&mut self, node: &str) {
        self.edit(node, |node| node.state.resume = true);
        self.happened(node, Happening::Resumed);
    }

    pub fn reset_breaker(&mut self) {
        self.cluster.fleet_mut().set_breaker("default", Some(Breaker::closed(self.now)));
    }

    /// As NVSentinel leaves a node that it has cordoned and tainted.
    pub fn leave_quarantined(&mut self, node: &str, found: InheritedQuarantine, taint: Taint) {
        self.edit(node, |node| {
            (node.state.unschedulable, node.state.taints) = (true, [taint].into());
            node.inherited_quarantine = Some(Box::new(found));
        });
        self.happened(node, Happening::Cordoned(Actor::Operator));
    }

    /// A person's request.
    pub fn ask(&mut self, node: &str, kind: RequestKind, name: &str) {
        self.request(node, kind, name, Request::default());
    }

    /// A fault that asks for a reboot, in place of any other.
    pub fn raise_fault(&mut self, node: &str) {
        self.clear_faults(node);
        self.raise(node, fault(REBOOT));
    }

    /// Adds a new occurrence, in the node's present boot.
    pub fn raise(&mut self, node: &str, fault: Fault) -> String {
        let (id, boot_id) = (self.unique("fault"), self.node(node).boot_id.clone());
        let key = if fault.key.is_empty() { id.clone() } else { fault.key.clone() };
        let fault = Fault { id: id.clone(), key, boot_id, ..fault };
        self.change(node, |facts| _ = facts.health.get_or_insert_default().faults.insert(id.clone(), fault));
        id
    }

    /// Raises `fault` on `n0`, and lets all follow that will.
    pub fn suffer(&mut self, fault: Fault) -> String {
        let id = self.raise("n0", fault);
        self.settle();
        id
    }

    pub fn edit_health(&mut self, node: &str, edit: impl FnOnce(&mut Health)) {
        self.change(node, |facts| edit(facts.health.get_or_insert_default()));
    }

    /// The node's kubelet stops reporting.
    pub fn kill(&mut self, node: &str) {
        let down = (false, true, Some(self.now));
        self.edit(node, |node| (node.ready, node.is_unreachable, node.not_ready_since) = down);
    }

    pub fn revive(&mut self, node: &str) {
        self.edit(node, |node| (node.ready, node.is_unreachable, node.not_ready_since) = (true, false, None));
    }

    /// Lets so much time pass, and all follow that will, a minute at a time.
    pub fn live(&mut self, minutes: i64) {
        let until = self.now + crate::specs::minutes(minutes);
        while self.now < until {
            self.now += crate::specs::minutes(1);
            while self.step() {}
        }
    }

    pub fn clear_faults(&mut self, node: &str) {
        self.edit_health(node, |health| health.faults.clear());
    }

    pub fn recover(&mut self, node: &str) {
        self.clear_faults(node);
        self.settle();
    }

    /// A pod that every drain must see gone.
    pub fn add_workload(&mut self, node: &str, pod: Workload) -> PodId {
        let is_protected = pod.protection.is_some_and(|mark| mark.key == PROTECT);
        let stakes = Stakes { is_job: pod.job.is_some(), is_protected, ..Stakes::default() };
        let id = self.add_bystander(node, "default", pod);
        self.happened(node, Happening::WorkloadArrived(id.name.clone(), stakes));
        id
    }

    /// A replica whose eviction a PodDisruptionBudget refuses.
    pub fn add_guarded(&mut self, node: &str) -> PodId {
        let id = self.add_workload(node, Workload::default());
        self.guarded.insert(id.clone());
        id
    }

    /// A pod that the checker lets a drain leave behind.
    pub fn add_bystander(&mut self, node: &str, namespace: &str, mut pod: Workload) -> PodId {
        let name = self.unique("job");
        pod.id = PodId { namespace: namespace.to_owned(), name: name.clone(), uid: name };
        let id = pod.id.clone();
        self.change(node, |facts| _ = facts.workloads.get_or_insert_default().insert(pod.id.clone(), pod));
        id
    }

    pub fn workloads(&self, node: &str) -> Vec<PodId> {
        self.facts(node).workloads.iter().flatten().map(|(id, _)| id.clone()).collect()
    }

    /// Ends the node's workloads: all of them, or only those that are terminating.
    pub fn end_workloads(&mut self, node: &str, all: bool) {
        let pods = self.facts(node).workloads.iter().flatten();
        for id in pods.filter(|(_, pod)| all || pod.gone_by.is_some()).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.end_workload(node, &id);
        }
    }

    pub fn end_workload(&mut self, node: &str, id: &PodId) {
        self.change(node, |facts| _ = facts.workloads.get_or_insert_default().remove(id));
        self.happened(node, Happening::WorkloadGone(id.name.clone()));
    }

    /// Ends all of the node's workloads, and lets all follow that will.
    pub fn vacate(&mut self, node: &str) {
        self.end_workloads(node, true);
        self.settle();
    }

    /// A person uncordons the node, and all follows that will.
    pub fn take_back(&mut self, node: &str) {
        self.set_cordon(node, false);
        self.settle();
    }

    /// The least that can happen next on `n0`: one decision, or else one move by somebody else. False if nothing can.
    pub fn tick(&mut self) -> bool {
        self.now += jiff::SignedDuration::from_millis(1);
        if self.decide(false) {
            return true;
        }
        let before = self.workloads("n0");
        self.end_workloads("n0", false);
        before != self.workloads("n0") || self.others_act("n0") || self.kubelet("n0")
    }
}

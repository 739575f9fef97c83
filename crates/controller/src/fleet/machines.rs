//! Which Nodes each hardware repair wants. It follows its machine, which may register again under any name.

use std::collections::BTreeSet;

use haulout_planner::{ClaimId, MachineId, Node, UserRequest, UserRequestSpec};

use super::Fleet;
use crate::put;

#[derive(Clone, Debug, Hash)]
pub(super) struct Followed {
    /// The latest name that its object has for the machine.
    name: String,
    request: UserRequest,
    /// The Nodes that have it among their facts.
    nodes: BTreeSet<String>,
}

impl Followed {
    /// While it has not ended.
    fn machine(&self) -> Option<&MachineId> {
        let UserRequestSpec::HardwareRepair(repair) = &self.request.spec else { return None };
        Some(&repair.machine).filter(|_| !self.request.is_finished())
    }

    /// Whether `node` has the machine's name or identity, or was taken out as that machine.
    fn concerns(&self, claim: &ClaimId, node: &Node) -> bool {
        let record = &node.state.record;
        let has_it = record.holds.contains_key(claim) || record.cancelled.contains_key(claim);
        node.name == self.name || self.machine().is_some_and(|machine| has_it || node.machine_id().is(machine))
    }
}

impl Fleet {
    /// With the name of its node.
    pub fn set_hardware_repair(&mut self, claim: ClaimId, repair: Option<(String, UserRequest)>) {
        let nodes = self.hardware_repairs.remove(&claim).map(|it| it.nodes).unwrap_or_default();
        match repair {
            Some((name, request)) => {
                self.hardware_repairs.insert(claim.clone(), Followed { name, request, nodes });
                self.follow(&claim);
            }
            None => nodes.iter().for_each(|node| self.attach(node, &claim, None, false)),
        }
    }

    /// Call it when a Node has come, gone or become another machine.
    pub(super) fn follow_machines(&mut self, name: &str) {
        let node = self.facts(name).and_then(|facts| facts.node.as_ref());
        let affected = self.hardware_repairs.iter().filter(|(claim, repair)| {
            repair.nodes.contains(name) || node.is_some_and(|node| repair.concerns(claim, node))
        });
        affected.map(|(claim, _)| claim.clone()).collect::<Vec<_>>().iter().for_each(|claim| self.follow(claim));
    }

    fn follow(&mut self, claim: &ClaimId) {
        let Some(repair) = self.hardware_repairs.get(claim) else { return };
        let searched = self.known_nodes().take_while(|_| repair.machine().is_some());
        let found = searched.filter(|node| repair.concerns(claim, node));
        let (own, alike): (Vec<_>, Vec<_>) = found.partition(|node| {
            let record = &node.state.record;
            node.name == repair.name || record.holds.contains_key(claim) || record.cancelled.contains_key(claim)
        });
        // VMs that were cloned from one image may all have one UUID, and then it tells nothing.
        let is_unique = alike.iter().all(|node| node.created >= repair.request.created || !node.ready);
        let successors = alike.into_iter().filter(|node| is_unique && node.created >= repair.request.created);
        let all: Vec<_> = own.into_iter().chain(successors).collect();

        let is_machine = |node: &&&Node| repair.machine().is_some_and(|it| !node.machine_id().is_other_than(it));
        let newest = all.iter().filter(is_machine).max_by_key(|node| (node.created, node.ready));
        let speaker = newest.map_or(&repair.name, |node| &node.name).clone();
        let nodes: BTreeSet<_> = all.iter().map(|node| node.name.clone()).chain([speaker.clone()]).collect();
        let (request, earlier) = (repair.request.clone(), repair.nodes.clone());
        for node in nodes.union(&earlier) {
            let request = nodes.contains(node).then(|| request.clone());
            self.attach(node, claim, request, nodes.contains(node) && *node != speaker);
        }
        self.hardware_repairs.entry(claim.clone()).and_modify(|repair| repair.nodes = nodes);
    }

    fn attach(&mut self, node: &str, claim: &ClaimId, request: Option<UserRequest>, is_superseded: bool) {
        self.observe(node, |facts| {
            put(&mut facts.user_requests, claim.clone(), request);
            facts.superseded.retain(|other| other != claim);
            facts.superseded.extend(is_superseded.then(|| claim.clone()));
        });
    }
}

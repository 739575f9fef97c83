//! The operators that are given nodes: one that makes `NodeMaintenance` objects, and the GPU Operator.

use haulout_checker::invariants::Violation;
use haulout_checker::specs;
use haulout_planner::*;

use super::{Outcome, World};

impl World {
    /// A requestor that has the node deletes its request. False if none has it.
    pub(super) fn finish_maintenance(&mut self, node: usize) -> bool {
        let mut has_acted = false;
        self.edit(node, |facts| {
            for request in facts.user_requests.values_mut().filter(|it| it.phase() == Some(UserRequestPhase::Held)) {
                if let UserRequestSpec::Maintenance(maintenance) = &mut request.spec {
                    has_acted |= !std::mem::replace(&mut maintenance.is_deleted, true);
                }
            }
        });
        has_acted
    }

    pub(super) fn maintain(&mut self, node: usize) {
        if !self.finish_maintenance(node) {
            self.ask(node, ClaimId::Maintenance, UserRequestSpec::Maintenance(specs::maintenance().into()));
        }
    }

    /// The GPU Operator takes its next step, if it may. With `has_new_driver`, that can be to begin again.
    pub(super) fn upgrade_driver(&mut self, node: usize, has_new_driver: bool) -> Outcome {
        let Some(stored) = self.node(node) else { return Ok(()) };
        let next = match (stored.driver_upgrade_state(), stored.labels.get(SKIP_UPGRADE_LABEL).is_some()) {
            (Some("upgrade-done"), true) if has_new_driver => "upgrade-required",
            (Some("upgrade-required"), false) => "pod-restart-required",
            (Some("pod-restart-required"), _) => "upgrade-done",
            _ => return Ok(()),
        };
        self.edit_node(node, None, |node| node.labels.insert(UPGRADE_STATE_LABEL.to_owned(), next.to_owned()))
    }

    /// No rollout's step is begun on a node that another operator has, and none is under way when it gets the node.
    pub(super) fn check_maintenance(&self, node: usize, old: &Record, new: &Record) -> Outcome {
        let is_live = |pod: &String| self.stored(node).work_pods.get(pod).is_some_and(|pod| pod.is_live());
        let is_at_work = |pod: &String| !old.runs.contains_key(pod) || old.open_maintenance().is_none() && is_live(pod);
        let mut steps = new.runs.iter().filter(|(_, run)| run.claim.rollout().is_some() && run.task.changes_host());
        match steps.find(|(pod, _)| new.open_maintenance().is_some() && is_at_work(pod)) {
            Some((pod, _)) => Err(Violation::WorkBesideMaintenance { node: super::name_of(node), pod: pod.clone() }),
            None => Ok(()),
        }
    }
}

//! The world's holds, validations, racks and jobs, and the order in which its nodes leave.

use haulout_controller::Fleet;
use haulout_planner::*;

use super::World;
use crate::specs::{base, rebooting};

impl World {
    /// A pool beside the default one. The checker knows of only one budget, so the test must count.
    pub fn add_pool(&mut self, policy: Policy) {
        self.budget = None;
        self.cluster.set_policy(&policy.name.clone(), Some(policy));
    }

    pub fn report(&self, policy: &str) -> PoolReport {
        self.cluster.fleet().pool_report(&self.cluster.fleet().config().policies[policy], self.now)
    }

    /// The node's plan, as of the operator's latest round.
    pub fn plan(&self, node: &str) -> Plan {
        plan(self.cluster.fleet().facts(node).expect("the node is known"), self.now)
    }

    /// What an observer makes of what is stored. It is told of every pod.
    pub fn observer(&self) -> Fleet {
        let mut cluster = self.cluster.clone();
        cluster.elect(|_| 0);
        let mut fleet = cluster.controller.index.fleet;
        for (node, objects) in self.cluster.names().filter_map(|node| Some((node, self.cluster.objects(node)?))) {
            let known = (objects.facts.workloads.clone(), objects.occupancy(fleet.config()));
            fleet.observe(node, |facts| (facts.workloads, facts.occupancy) = known);
        }
        fleet.set_has_pod_index(true);
        fleet.reflect(self.now);
        fleet
    }

    /// Applies the rollout `base`, which reboots every node.
    pub fn roll(&mut self) {
        self.apply(base([rebooting("driver")]));
    }

    pub fn hold(&mut self, node: &str, name: &str, spec: HoldSpec) -> ClaimId {
        self.submit(node, ClaimId::Hold(name.to_owned()), UserRequestSpec::Hold(spec))
    }

    pub fn validate(&mut self, node: &str, name: &str, tests: Vec<String>) -> ClaimId {
        self.submit(node, ClaimId::Validation(name.to_owned()), UserRequestSpec::Validate(tests))
    }

    pub fn maintain(&mut self, node: &str, spec: Maintenance) -> ClaimId {
        self.submit(node, ClaimId::Maintenance(format!("network/{node}")), UserRequestSpec::Maintenance(spec.into()))
    }

    /// Edits the node's `NodeMaintenance`, and lets all follow that will.
    pub fn edit_maintenance(&mut self, node: &str, edit: impl Fn(&mut Maintenance)) {
        self.change(node, |facts| {
            for request in facts.user_requests.values_mut() {
                if let UserRequestSpec::Maintenance(spec) = &mut request.spec {
                    edit(spec);
                }
            }
        });
        self.settle();
    }

    /// Makes the hardware repair `rma`, or edits it.
    pub fn rma(&mut self, node: &str, is_done: bool) -> ClaimId {
        let claim = ClaimId::HardwareRepair("rma".to_owned());
        if !self.facts(node).user_requests.contains_key(&claim) {
            let repair = HardwareRepair { reason: "fan 3".to_owned(), ..HardwareRepair::default() };
            self.submit(node, claim.clone(), UserRequestSpec::HardwareRepair(repair));
        }
        self.change(node, |facts| {
            if let Some(UserRequestSpec::HardwareRepair(repair)) =
                facts.user_requests.get_mut(&claim).map(|it| &mut it.spec)
            {
                repair.is_done = is_done;
            }
        });
        claim
    }

    fn submit(&mut self, node: &str, claim: ClaimId, spec: UserRequestSpec) -> ClaimId {
        let request = UserRequest::new(self.unique("uid"), self.now, spec);
        self.change(node, |facts| _ = facts.user_requests.insert(claim.clone(), request));
        claim
    }

    pub fn delete_user_request(&mut self, node: &str, claim: &ClaimId) {
        self.change(node, |facts| _ = facts.user_requests.remove(claim));
    }

    #[track_caller]
    pub fn assert_user_request(&self, node: &str, claim: &ClaimId, phase: UserRequestPhase, words: &str) {
        let shown = &self.facts(node).user_requests[claim].shown;
        assert!(shown.as_ref().is_some_and(|it| it.0 == phase && it.1.contains(words)), "{shown:?}\n{:?}", self.log);
    }

    /// Gives the node a replica, which is part of the serving group `job` if there is one.
    pub fn occupy(&mut self, node: &str, job: Option<&str>) {
        self.add_workload(node, Workload::default());
        self.change(node, |facts| {
            facts.occupancy = Occupancy { is_busy: true, group: job.map(Into::into), ..Occupancy::default() }
        });
    }

    /// Deals the nodes out to `racks` racks in turn, so that the order of their names is not that of their racks.
    pub fn deal(&mut self, racks: usize) {
        for (index, node) in self.names().iter().enumerate() {
            self.set_label(node, "rack", &format!("r{}", index % racks));
        }
    }

    /// The cordoned nodes, as in `n0 n2`.
    pub fn out(&self) -> String {
        let is_out = |node: &String| self.facts(node).node.is_some() && self.is_cordoned(node);
        self.names().into_iter().filter(is_out).collect::<Vec<_>>().join(" ")
    }

    /// Each set of nodes that is out, from now until all has settled. With `restarts`, every round has a new leader.
    pub fn waves(&mut self, restarts: bool) -> Vec<String> {
        let mut waves = Vec::new();
        self.operate();
        loop {
            waves.extend(Some(self.out()).filter(|out| !out.is_empty()));
            if restarts {
                self.restart();
            }
            if !self.step() {
                waves.dedup();
                return waves;
            }
        }
    }

    /// Settles, under a new leader for every round.
    pub fn settle_with_restarts(&mut self) {
        self.waves(true);
    }
}

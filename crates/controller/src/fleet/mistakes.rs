//! Objects that are valid, and cannot be doing what their author meant.

use haulout_planner::{Allowance, ClaimId, NO_NODE_SELECTED, Node, Policy};

use super::Fleet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mistake {
    /// As `kind/name`.
    pub object: String,
    /// The cause, and the remedy.
    pub message: String,
}

impl Fleet {
    /// Where there is no mistake, the first node of the pool shows so.
    pub fn mistakes_of(&self, policy: &Policy) -> Vec<String> {
        let governs = |node: &&Node| self.config.policy_for(&node.labels).is_some_and(|it| it.name == policy.name);
        let pool = || self.known_nodes().filter(|node| policy.selector.matches(&node.labels));
        if pool().find(governs).is_none() {
            let is_shadowed = pool().next().is_some();
            let shadowed = "other policies govern all the nodes that it selects; narrow them, or delete this one";
            return vec![if is_shadowed { shadowed } else { NO_NODE_SELECTED }.to_owned()];
        }
        let key = policy.topology.as_ref().map(|topology| &topology.key);
        let unused = key.filter(|key| pool().filter(governs).all(|node| node.labels.get(key).is_none()));
        let unused = unused.map(|key| format!("none of its nodes has the label {key}; correct topology.key"));

        let nodes = self.ledger.pool_report(policy).nodes;
        let budget = policy.max_unavailable.of(nodes);
        let is_excessive = |reserve: &Allowance| nodes > 0 && budget > 0 && reserve.of(budget) > budget;
        let excessive = policy.reserve.filter(is_excessive).map(|reserve| {
            format!("reservedForRepairs is {} nodes, and maxUnavailable only {budget}; lower it", reserve.of(budget))
        });
        unused.into_iter().chain(excessive).collect()
    }

    pub fn mistakes(&self) -> Vec<Mistake> {
        let of_policies = self.config.policies.values().flat_map(|policy| {
            self.mistakes_of(policy).into_iter().map(|message| (format!("fleetpolicy/{}", policy.name), message))
        });
        let idle = self.config.rollouts.values().filter(|rollout| {
            !rollout.deleting && self.known_nodes().all(|node| !rollout.selector.matches(&node.labels))
        });
        let of_rollouts = idle.map(|rollout| (rollout.claim().to_string(), NO_NODE_SELECTED.to_owned()));
        let missing = self.nodes.iter().filter(|(_, slot)| slot.facts.node.is_none());
        let of_holds = missing.flat_map(|(node, slot)| {
            let live = slot.facts.user_requests.iter().filter(|(_, request)| !request.is_finished());
            let holds = live.filter(|(id, _)| matches!(id, ClaimId::Hold(_)));
            holds.map(move |(id, _)| {
                (id.to_string(), format!("there is no node {node}; delete it unless that will return"))
            })
        });
        of_policies.chain(of_rollouts).chain(of_holds).map(|(object, message)| Mistake { object, message }).collect()
    }
}

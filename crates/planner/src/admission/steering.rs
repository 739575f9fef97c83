//! Where new jobs are steered to the nodes that a rollout has finished. That costs a write for each node, and in the
//! fleet simulation it pays only if the budget is a small share of the nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::Ledger;
use crate::{Config, Policy};

/// A budget is small below the first percentage, and stays so up to the second. Nodes come and go, and each change
/// costs a write for every node.
const SMALL_PERCENT: [usize; 2] = [5, 6];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Steering {
    /// The rollouts that have finished a node and are going well, and whether their own budget is small.
    rollouts: BTreeMap<String, bool>,
    /// The pools whose budget is small.
    pools: BTreeSet<String>,
}

fn is_small(budget: usize, nodes: usize, was_small: bool) -> bool {
    budget > 0 && budget * 100 < nodes * SMALL_PERCENT[usize::from(was_small)]
}

impl Steering {
    pub(crate) fn applies(&self, rollout: &str, pool: &Policy) -> bool {
        let is_small = |own: &bool| *own || self.pools.contains(&pool.name);
        pool.jobs.prefer_idle && self.rollouts.get(rollout).is_some_and(is_small)
    }
}

impl Ledger {
    pub fn steering(&self, config: &Config) -> Steering {
        let earlier = &config.steering;
        let pools = self.pools.iter().filter(|(name, pool)| {
            let limit = pool.limit(config.policies.get(*name).unwrap_or(Policy::implicit()));
            is_small(limit, pool.members, earlier.pools.contains(*name))
        });
        let pools: BTreeSet<_> = pools.map(|(name, _)| name.clone()).collect();
        let rollouts = self.rollouts.iter().filter(|(_, it)| !it.is_done()).filter_map(|(name, ledger)| {
            let all = ledger.progress(config.rollouts.get(name)?);
            // Jobs must not be sent to a version that may be bad.
            let is_going_well = all.iter().any(|it| it.completed > 0)
                && all.iter().all(|it| !it.is_stopped && !it.is_held_up && it.batches.unhealthy_nodes == 0);
            let (budget, nodes) = all.iter().fold((0, 0), |sum, it| (sum.0 + it.ceiling, sum.1 + it.matched));
            let own = is_small(budget, nodes, earlier.rollouts.get(name) == Some(&true));
            (is_going_well && (own || !pools.is_empty())).then(|| (name.clone(), own))
        });
        let rollouts: BTreeMap<_, _> = rollouts.collect();
        if rollouts.is_empty() { Steering::default() } else { Steering { rollouts, pools } }
    }
}

//! Sharing out the budgets. The ledger is an index of every node's [`Standing`], so one node's change costs work for
//! that node alone.
//!
//! A rollout takes its place in a batch first and its slot in the pool last, so no two claims wait for each other.

mod lane;
mod pool;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::lane::Lane;
use self::pool::Pool;
use crate::Config;

/// What admission has allowed a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    /// It may be taken out of service.
    pub outage: bool,
    /// The rollouts whose batch it may join, each with the node's order in that rollout.
    pub batches: BTreeMap<String, u64>,
    /// More nodes are cordoned than the budget allows, and this is one too many.
    pub overdrawn: bool,
}

/// What a node takes from each budget, and what it is waiting for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// In the pool of the named policy.
    pub seat: Option<(String, Seat)>,
    /// In each rollout that selects it.
    pub places: BTreeMap<String, Place>,
    /// Its order in the rollouts that have admitted it.
    pub orders: BTreeMap<String, u64>,
    pub turn: Turn,
}

/// Lower goes first: the operator's own node is last, and otherwise the oldest is first.
pub type Turn = (bool, Timestamp);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Repair,
    Planned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    InService,
    /// A node that is `down` is NotReady, so it counts as out already.
    Queued {
        urgency: Urgency,
        down: bool,
    },
    /// Out of service, but not under our cordon.
    Unavailable,
    /// Under our cordon since then.
    Taken(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Queued,
    Working,
    /// Unfinished, and unable to go on. `out` if the rollout keeps it cordoned.
    Aside {
        failed: bool,
        out: bool,
    },
    Done,
}

impl Standing {
    /// Goes on counting what `earlier` took, for as long as a write that takes it may yet land.
    pub(crate) fn retain(&mut self, earlier: &Self) {
        if let (Some((_, seat)), Some((_, taken @ Seat::Taken(_)))) = (&mut self.seat, &earlier.seat) {
            *seat = *taken;
        }
        for (rollout, place) in &mut self.places {
            if earlier.places.get(rollout) == Some(&Place::Working) {
                *place = Place::Working;
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Outage,
    Batch { rollout: String, order: u64 },
    Overdrawn(bool),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    pools: BTreeMap<String, Pool>,
    lanes: BTreeMap<String, Lane>,
}

impl Ledger {
    pub fn replace(&mut self, node: &str, old: &Standing, new: &Standing) {
        if let Some((policy, seat)) = &old.seat {
            self.pools.entry(policy.clone()).or_default().remove(node, old.turn, *seat);
        }
        if let Some((policy, seat)) = &new.seat {
            self.pools.entry(policy.clone()).or_default().insert(node, new.turn, *seat);
        }
        for (rollout, place) in &old.places {
            self.lanes.entry(rollout.clone()).or_default().remove(node, old.turn, *place);
        }
        for (rollout, place) in &new.places {
            let lane = self.lanes.entry(rollout.clone()).or_default();
            lane.insert(node, new.turn, *place, new.orders.get(rollout).copied());
        }
    }

    /// The caller must plan each granted node again, and file its new standing, before it asks for more.
    pub fn admit(&mut self, config: &Config) -> Vec<(String, Grant)> {
        let mut grants = Vec::new();
        for (name, pool) in &mut self.pools {
            grants
                .extend(pool.admit(config.policies.get(name).map(|policy| policy.max_unavailable).unwrap_or_default()));
        }
        self.pools.retain(|name, _| config.policies.contains_key(name));
        self.lanes.retain(|name, _| config.rollouts.contains_key(name));
        for (name, rollout) in &config.rollouts {
            let admitted = self.lanes.entry(name.clone()).or_default().admit(rollout.budget);
            grants.extend(
                admitted.into_iter().map(|(node, order)| (node, Grant::Batch { rollout: name.clone(), order })),
            );
        }
        grants
    }

    /// Whether the pool of a node with this standing has more nodes out than its budget allows.
    pub fn is_over_budget(&self, standing: &Standing, down: bool, config: &Config) -> bool {
        let pool = standing.seat.as_ref().and_then(|(name, _)| self.pools.get(name).zip(config.policies.get(name)));
        pool.is_some_and(|(pool, policy)| pool.is_over(policy.max_unavailable, down))
    }

    pub fn passed_barriers(&self, config: &Config) -> BTreeSet<String> {
        let barriers = config.rollouts.iter().filter(|(_, rollout)| rollout.barrier && rollout.halted.is_none());
        barriers
            .filter(|(name, _)| self.lanes.get(*name).is_none_or(Lane::is_done))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn resume_count(&mut self, rollout: &str, admitted: u64) {
        let lane = self.lanes.entry(rollout.to_owned()).or_default();
        lane.admitted = lane.admitted.max(admitted);
    }

    /// How many nodes the rollout has admitted so far.
    pub fn admitted(&self, rollout: &str) -> u64 {
        self.lanes.get(rollout).map_or(0, |lane| lane.admitted)
    }
}

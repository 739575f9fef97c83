//! Sharing out the budgets. The ledger is an index of every node's [`Usage`], so one node's change costs work for
//! that node alone.
//!
//! A rollout takes its place in a batch first and its slot in the pool last, so no two claims wait for each other.

mod batch;
mod compartment;
mod peers;
mod pool;
mod rollout;
mod steering;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

pub use self::batch::BatchState;
use self::peers::PeerIndex;
pub use self::peers::{ControlPlaneNode, Peers};
use self::pool::Pool;
pub use self::pool::PoolReport;
use self::rollout::{Member, RolloutLedger};
pub use self::steering::Steering;
use crate::{ClosedGate, CompartmentProgress, Config, Dropout, Policy, Rollout, TestGrants};

/// What admission has allowed a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grants {
    /// It may be taken out of service, and for what.
    pub outage: Option<Urgency>,
    /// The rollouts whose batch it may join, each with the node's order in that rollout.
    pub batches: BTreeMap<String, u64>,
    /// The rollouts for which it may be cordoned until its jobs end.
    pub waits: BTreeSet<String>,
    /// More nodes are cordoned than the budget allows, and this is one too many.
    pub overdrawn: bool,
    /// It only waits for jobs, and its room is needed.
    pub displaced: bool,
    pub peers: Peers,
    pub tests: Option<Box<TestGrants>>,
}

/// What a node takes from each budget, and what it is waiting for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    /// In the pool of the named policy. The name is empty for a node that has none.
    pub pool_state: Option<(String, PoolState)>,
    /// What we have it out for, if we have.
    pub purpose: Option<Urgency>,
    /// Its drain has begun within the budget, so it is the last to wait if the budget is overdrawn.
    pub has_begun: bool,
    /// Another operator cordoned it, and no batch has taken it up yet.
    pub is_inherited: bool,
    /// If it is out only until its jobs end, the least urgent work that it gives way to.
    pub yields_to: Option<Urgency>,
    /// A rollout that wants it next would have to wait for its jobs.
    pub runs_jobs: bool,
    pub control_plane: Option<ControlPlaneNode>,
    /// The rollouts that will interrupt it, and for which nobody has stated a budget.
    pub unbudgeted: BTreeSet<String>,
    /// Its turn depends on what runs where.
    pub wants_pod_index: bool,
    pub has_gpus: bool,
    /// In each rollout that selects it.
    pub rollouts: BTreeMap<String, RolloutState>,
    /// Its order in the rollouts that have admitted it.
    pub orders: BTreeMap<String, u64>,
    /// The compartments of each rollout that select it.
    pub compartments: BTreeMap<String, BTreeSet<String>>,
    pub sort_key: SortKey,
    pub dropout: Option<Dropout>,
    /// The requestor that gets no further node because of this one.
    pub gate: Option<(String, ClosedGate)>,
}

/// A node's place in any queue. Lower goes first, field by field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SortKey {
    /// False under a cordon that we hold, and where a rollback undoes a failure. Such a node is finished first.
    pub is_in_service: bool,
    pub hosts_operator: bool,
    pub domain: Option<Arc<str>>,
    pub is_busy: bool,
    pub group: Option<Arc<str>>,
    pub created: Timestamp,
    /// Its domain leaves as one.
    pub whole: bool,
}

impl SortKey {
    /// Whether two nodes should leave service together. Such nodes are next to each other in a queue.
    fn goes_with(&self, other: &Self) -> bool {
        self.is_in_service
            && other.is_in_service
            && self.domain == other.domain
            && (self.whole || self.group.is_some() && self.group == other.group)
    }

    /// The same for nodes that are cordoned only to wait. That costs a job nothing, so its nodes need not go as one.
    fn waits_with(&self, other: &Self) -> bool {
        self.whole && self.goes_with(other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    Repair,
    /// A person has asked for it.
    Requested,
    Planned,
}

/// Lower goes first in a pool's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority {
    pub urgency: Urgency,
    /// The work could not begin until the node's jobs have ended.
    pub waits: bool,
}

impl From<Urgency> for Priority {
    fn from(urgency: Urgency) -> Self {
        Self { urgency, waits: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolState {
    InService,
    /// A node that `is_out` is NotReady or cordoned already.
    Queued {
        priority: Priority,
        is_out: bool,
    },
    /// Out of service for reasons that are not ours.
    Unavailable,
    /// Our work may be going on there, though no claim has it: it was cancelled, or its record cannot be read.
    Finishing,
    /// Out for hardware repair, which no budget counts.
    Parked,
    /// It has had a slot since then.
    Taken {
        since: Timestamp,
        origin: Origin,
    },
}

/// How a node that we have taken would stand without us. The lower, the more it counts against the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    InService,
    Cordoned,
    Down,
}

impl PoolState {
    /// Whether it counts against `maxUnavailable`.
    pub fn is_out(self) -> bool {
        !matches!(self, Self::InService | Self::Parked | Self::Queued { is_out: false, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RolloutState {
    Queued,
    /// It would have to wait for its jobs, so it queues apart.
    Busy,
    /// Cordoned until its jobs end, or about to be. It uses up budget, and is in no batch.
    Waiting,
    /// In the open batch, and waiting for its pool. It has stored nothing, so its place can be taken back.
    Reserved,
    Working,
    /// The rollout is to blame for a fault or a failed validation here.
    Unhealthy,
    /// Unfinished, and unable to go on. `out` if the rollout keeps it cordoned.
    Aside {
        failed: bool,
        out: bool,
    },
    /// The rollout goes on as if it did not select the node.
    Parked,
    Done,
}

impl Usage {
    fn member_of(&self, rollout: &str) -> Option<Member> {
        Some(Member {
            sort_key: self.sort_key.clone(),
            place: *self.rollouts.get(rollout)?,
            compartments: self.compartments.get(rollout).cloned().unwrap_or_default(),
            is_unbudgeted: self.unbudgeted.contains(rollout),
        })
    }

    /// Goes on counting what `earlier` took, for as long as a write that takes it may yet land.
    pub fn retain(&mut self, earlier: &Self) {
        if let (Some((_, pool_state)), Some((_, PoolState::Taken { since, origin }))) =
            (&mut self.pool_state, &earlier.pool_state)
        {
            let origin = match *pool_state {
                PoolState::Finishing => Origin::InService,
                PoolState::Taken { origin: latest, .. } => latest.min(*origin),
                _ => *origin,
            };
            (*pool_state, self.purpose) = (PoolState::Taken { since: *since, origin }, earlier.purpose);
            self.has_begun |= earlier.has_begun;
            self.yields_to = earlier.yields_to.map(|earlier| self.yields_to.unwrap_or(earlier));
        }
        if let (Some(node), Some(was)) = (&mut self.control_plane, earlier.control_plane) {
            if node.taken_since.is_none() && was.taken_since.is_some() {
                self.yields_to = earlier.yields_to;
            }
            node.taken_since = was.taken_since.or(node.taken_since);
        }
        for (rollout, place) in &mut self.rollouts {
            match (earlier.rollouts.get(rollout), *place) {
                (_, RolloutState::Unhealthy | RolloutState::Working) => {}
                (Some(kept @ (RolloutState::Working | RolloutState::Waiting)), _) => *place = *kept,
                _ => {}
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Outage(Urgency),
    Batch {
        rollout: String,
        order: u64,
    },
    /// It loses its reserved place, to `heir` if there is one.
    Yield {
        rollout: String,
        heir: Option<String>,
    },
    /// It may be cordoned until its jobs end, or no longer may.
    Wait {
        rollout: String,
        is_granted: bool,
    },
    Overdrawn(bool),
    Displaced(bool),
}

/// What one round of admission has decided.
#[derive(Default)]
struct Admissions {
    grants: Vec<(String, Grant)>,
    /// These two are found afresh in every round.
    overdrawn: BTreeSet<String>,
    displaced: BTreeSet<String>,
}

/// Makes `told` equal to `found`, and returns what each node that differed must be told.
fn news(told: &mut BTreeSet<String>, found: BTreeSet<String>, grant: fn(bool) -> Grant) -> Vec<(String, Grant)> {
    let news = found.symmetric_difference(told).map(|node| (node.clone(), grant(found.contains(node)))).collect();
    *told = found;
    news
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Ledger {
    pools: BTreeMap<String, Pool>,
    rollouts: BTreeMap<String, RolloutLedger>,
    peers: PeerIndex,
    overdrawn: BTreeSet<String>,
    displaced: BTreeSet<String>,
    /// Each with the node that closes it.
    gates: BTreeSet<((String, ClosedGate), String)>,
    /// How many nodes want a pod index.
    pub pod_index_users: usize,
}

impl Ledger {
    /// Returns the nodes whose [`peers`](Self::peers) may have changed.
    pub fn replace(&mut self, node: &str, old: &Usage, new: &Usage) -> Vec<String> {
        self.pod_index_users =
            self.pod_index_users + usize::from(new.wants_pod_index) - usize::from(old.wants_pod_index);
        if let Some((policy, pool_state)) = &old.pool_state {
            self.pools.entry(policy.clone()).or_default().set(node, old, *pool_state, false);
        }
        if let Some((policy, pool_state)) = &new.pool_state {
            self.pools.entry(policy.clone()).or_default().set(node, new, *pool_state, true);
        }
        for rollout in old.rollouts.keys().filter(|rollout| !new.rollouts.contains_key(*rollout)) {
            self.rollout_ledger(rollout).update(node, None);
        }
        for rollout in new.rollouts.keys() {
            let member = new.member_of(rollout);
            if self.rollouts.get(rollout).and_then(|ledger| ledger.member(node)) != member.as_ref() {
                self.rollout_ledger(rollout).update(node, member);
            }
        }
        for (rollout, order) in &new.orders {
            self.count_admitted(rollout, order.saturating_add(1));
        }
        old.gate.clone().map(|gate| self.gates.remove(&(gate, node.to_owned())));
        self.gates.extend(new.gate.clone().map(|gate| (gate, node.to_owned())));
        self.peers.replace(node, old, new)
    }

    pub fn peers(&self, node: &str, usage: &Usage) -> Peers {
        self.peers.of(node, usage)
    }

    fn rollout_ledger(&mut self, rollout: &str) -> &mut RolloutLedger {
        self.rollouts.entry(rollout.to_owned()).or_default()
    }

    /// The caller must plan each granted node again, and file its new usage, before it asks for more.
    pub fn admit(&mut self, config: &Config) -> Vec<(String, Grant)> {
        self.pools.retain(|_, pool| !pool.is_empty());
        self.rollouts.retain(|name, _| config.rollouts.contains_key(name));
        let mut admissions = Admissions::default();
        for (name, pool) in &self.pools {
            pool.admit(config.policies.get(name).unwrap_or(Policy::implicit()), &mut admissions);
        }
        for (name, rollout) in &config.rollouts {
            self.rollout_ledger(name).admit(rollout, &mut admissions);
        }
        let Admissions { mut grants, overdrawn, displaced } = admissions;
        grants.extend(news(&mut self.overdrawn, overdrawn, Grant::Overdrawn));
        grants.extend(news(&mut self.displaced, displaced, Grant::Displaced));
        grants
    }

    /// Whether a node that is about to be taken for such work is more than its pool's budget allows.
    pub fn is_over_budget(&self, usage: &Usage, urgency: Urgency, is_out: bool, config: &Config) -> bool {
        let Some((name, _)) = &usage.pool_state else { return false };
        let policy = config.policies.get(name).unwrap_or(Policy::implicit());
        self.pools.get(name).is_some_and(|pool| pool.is_over(policy, urgency, is_out))
    }

    /// The same for a node that is about to start work for a rollout, and the budget of its compartment.
    pub fn overdraws(&self, node: &str, rollout: &str, config: &Config) -> bool {
        self.rollouts.get(rollout).zip(config.rollouts.get(rollout)).is_some_and(|(it, spec)| it.overdraws(node, spec))
    }

    pub fn pool_report(&self, policy: &Policy) -> PoolReport {
        self.pools.get(&policy.name).map(|pool| pool.report(policy)).unwrap_or_default()
    }

    /// How many quarantines trip the policy's breaker, if it has one.
    pub fn breaker_threshold(&self, policy: &Policy) -> Option<usize> {
        Some(policy.breaker?.threshold(self.pools.get(&policy.name).map_or(0, Pool::breaker_base)))
    }

    pub fn passed_barriers(&self, config: &Config) -> BTreeSet<String> {
        let barriers = config.rollouts.iter().filter(|(_, rollout)| rollout.barrier && rollout.halted.is_none());
        let passed = barriers.filter(|(name, _)| self.rollouts.get(*name).is_none_or(RolloutLedger::is_done));
        passed.map(|(name, _)| name.clone()).collect()
    }

    /// For each requestor, the worst.
    pub fn closed_gates(&self) -> BTreeMap<String, ClosedGate> {
        self.gates.iter().rev().map(|(gate, _)| gate.clone()).collect()
    }

    pub fn count_admitted(&mut self, rollout: &str, at_least: u64) {
        let rollout_ledger = self.rollout_ledger(rollout);
        rollout_ledger.admitted = rollout_ledger.admitted.max(at_least);
    }

    pub fn forget_admitted(&mut self, rollout: &str) {
        self.rollout_ledger(rollout).admitted = 0;
    }

    /// Drops what the batches so far no longer say about a rollout that has been edited.
    pub fn note_edit(&mut self, rollout: &str, old: &Rollout, new: &Rollout) {
        if new.restarts_batches_of(old) {
            self.rollout_ledger(rollout).reset();
        } else if new.drops_pacing_of(old) {
            self.rollout_ledger(rollout).merge_compartments();
        }
        if new.packages_digest() != old.packages_digest() {
            self.rollout_ledger(rollout).forget_lost_nodes();
        }
    }

    pub fn set_batches(&mut self, rollout: &str, batches: &BTreeMap<String, BatchState>, restored: bool) {
        for (compartment, state) in batches {
            self.rollout_ledger(rollout).set_state(compartment, *state, restored);
        }
    }

    /// How many nodes the rollout has admitted so far, and how its compartments stand.
    pub fn progress(&self, rollout: &Rollout) -> (u64, Vec<CompartmentProgress>) {
        let empty = RolloutLedger::default();
        let rollout_ledger = self.rollouts.get(rollout.name()).unwrap_or(&empty);
        (rollout_ledger.admitted, rollout_ledger.progress(rollout))
    }
}

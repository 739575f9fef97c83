use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Grant, Seat, Standing, Turn, Urgency};
use crate::Allowance;

/// The nodes of one `FleetPolicy`, and its `maxUnavailable`.
#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    members: usize,
    gpu_members: usize,
    unavailable: usize,
    taken: BTreeSet<(Timestamp, String)>,
    queue: BTreeSet<(Urgency, Turn, String)>,
    /// NotReady nodes that wait for a cordon.
    down_queue: BTreeSet<(Urgency, Turn, String)>,
    overdrawn: BTreeSet<String>,
}

/// How a pool stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolReport {
    pub nodes: usize,
    pub gpu_nodes: usize,
    pub allowed_out: usize,
    pub out: usize,
    /// Nodes whose fault or request waits for the budget.
    pub repairs_waiting: usize,
    /// The quarantines that the breaker counts now, and how many trip it.
    pub recent_quarantines: usize,
    pub breaker_threshold: usize,
}

impl Pool {
    /// All but what concerns the breaker.
    pub fn report(&self, budget: Allowance) -> PoolReport {
        let queues = [&self.queue, &self.down_queue].into_iter();
        PoolReport {
            nodes: self.members,
            gpu_nodes: self.gpu_members,
            allowed_out: budget.of(self.members),
            out: self.used(false),
            repairs_waiting: queues.flat_map(|queue| queue.iter().take_while(|it| it.0 == Urgency::Repair)).count(),
            ..PoolReport::default()
        }
    }

    pub fn insert(&mut self, node: &str, &Standing { turn, has_gpus, .. }: &Standing, seat: Seat) {
        self.members += 1;
        self.gpu_members += usize::from(has_gpus);
        match seat {
            Seat::InService => {}
            Seat::Unavailable => self.unavailable += 1,
            Seat::Taken(since) => _ = self.taken.insert((since, node.to_owned())),
            Seat::Queued { urgency, down: false } => _ = self.queue.insert((urgency, turn, node.to_owned())),
            Seat::Queued { urgency, down: true } => _ = self.down_queue.insert((urgency, turn, node.to_owned())),
        }
    }

    pub fn remove(&mut self, node: &str, &Standing { turn, has_gpus, .. }: &Standing, seat: Seat) {
        self.members -= 1;
        self.gpu_members -= usize::from(has_gpus);
        match seat {
            Seat::InService => {}
            Seat::Unavailable => self.unavailable -= 1,
            Seat::Taken(since) => _ = self.taken.remove(&(since, node.to_owned())),
            Seat::Queued { urgency, down: false } => _ = self.queue.remove(&(urgency, turn, node.to_owned())),
            Seat::Queued { urgency, down: true } => _ = self.down_queue.remove(&(urgency, turn, node.to_owned())),
        }
    }

    /// How many nodes stand in the way of a cordon. A node that is down takes nothing more out of service, but its
    /// cordon outlasts a network blip, so our own cordons never pass the limit.
    fn used(&self, down: bool) -> usize {
        self.taken.len() + if down { 0 } else { self.unavailable + self.down_queue.len() }
    }

    pub fn is_over(&self, budget: Allowance, down: bool) -> bool {
        self.used(down) > budget.of(self.members)
    }

    pub fn admit(&mut self, budget: Allowance) -> Vec<(String, Grant)> {
        let limit = budget.of(self.members);
        let heads = [(&self.down_queue, true), (&self.queue, false)].into_iter();
        let heads = heads.flat_map(|(queue, down)| queue.iter().take(limit.saturating_sub(self.used(down))));
        let mut grants: Vec<_> = heads.map(|(.., node)| (node.clone(), Grant::Outage)).collect();

        // The budget was lowered, or a deposed leader's cordon landed late. The latest cordons wait.
        let excess = self.taken.iter().rev().take(self.taken.len().saturating_sub(limit));
        let overdrawn: BTreeSet<String> = excess.map(|(_, node)| node.clone()).collect();
        let changed = overdrawn.symmetric_difference(&self.overdrawn);
        grants.extend(changed.map(|node| (node.clone(), Grant::Overdrawn(overdrawn.contains(node)))));
        self.overdrawn = overdrawn;
        grants
    }
}

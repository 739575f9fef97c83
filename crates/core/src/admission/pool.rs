use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Grant, Seat, Turn, Urgency};
use crate::Allowance;

/// The nodes of one `FleetPolicy`, and its `maxUnavailable`.
#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    members: usize,
    unavailable: usize,
    taken: BTreeSet<(Timestamp, String)>,
    queue: BTreeSet<(Urgency, Turn, String)>,
    overdrawn: BTreeSet<String>,
}

impl Pool {
    pub fn insert(&mut self, node: &str, turn: Turn, seat: Seat) {
        self.members += 1;
        match seat {
            Seat::InService => {}
            Seat::Unavailable => self.unavailable += 1,
            Seat::Taken(since) => _ = self.taken.insert((since, node.to_owned())),
            Seat::Queued(urgency) => _ = self.queue.insert((urgency, turn, node.to_owned())),
        }
    }

    pub fn remove(&mut self, node: &str, turn: Turn, seat: Seat) {
        self.members -= 1;
        match seat {
            Seat::InService => {}
            Seat::Unavailable => self.unavailable -= 1,
            Seat::Taken(since) => _ = self.taken.remove(&(since, node.to_owned())),
            Seat::Queued(urgency) => _ = self.queue.remove(&(urgency, turn, node.to_owned())),
        }
    }

    pub fn is_over(&self, budget: Allowance) -> bool {
        self.taken.len() + self.unavailable > budget.of(self.members)
    }

    pub fn admit(&mut self, budget: Allowance) -> Vec<(String, Grant)> {
        let limit = budget.of(self.members);
        let room = limit.saturating_sub(self.taken.len() + self.unavailable);
        let mut grants: Vec<_> = self.queue.iter().take(room).map(|(.., node)| (node.clone(), Grant::Outage)).collect();

        // The budget was lowered, or a deposed leader's cordon landed late. The latest cordons wait.
        let excess = self.taken.iter().rev().take(self.taken.len().saturating_sub(limit));
        let overdrawn: BTreeSet<String> = excess.map(|(_, node)| node.clone()).collect();
        let changed = overdrawn.symmetric_difference(&self.overdrawn);
        grants.extend(changed.map(|node| (node.clone(), Grant::Overdrawn(overdrawn.contains(node)))));
        self.overdrawn = overdrawn;
        grants
    }
}

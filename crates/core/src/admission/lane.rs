use std::collections::BTreeSet;

use super::{Place, Turn};
use crate::Allowance;

/// The nodes of one rollout, which go in batches. A batch opens when the one before has no node left at work.
#[derive(Clone, Debug, Default)]
pub(super) struct Lane {
    members: usize,
    done: usize,
    working: usize,
    /// Nodes that have failed or that the rollout keeps cordoned. They use up budget without holding up a batch.
    stuck: usize,
    queue: BTreeSet<(Turn, String)>,
    /// Places left in the open batch, for nodes that an earlier rollout lets go late.
    vacancies: usize,
    pub admitted: u64,
}

impl Lane {
    fn counter(&mut self, place: Place) -> Option<&mut usize> {
        match place {
            Place::Done => Some(&mut self.done),
            Place::Working => Some(&mut self.working),
            Place::Aside { failed, out } => (failed || out).then_some(&mut self.stuck),
            Place::Queued => None,
        }
    }

    pub fn insert(&mut self, node: &str, turn: Turn, place: Place, order: Option<u64>) {
        self.members += 1;
        if let Some(count) = self.counter(place) {
            *count += 1;
        }
        if place == Place::Queued {
            self.queue.insert((turn, node.to_owned()));
        }
        self.admitted = self.admitted.max(order.map_or(0, |order| order.saturating_add(1)));
    }

    pub fn remove(&mut self, node: &str, turn: Turn, place: Place) {
        self.members -= 1;
        if let Some(count) = self.counter(place) {
            *count -= 1;
        }
        if place == Place::Queued {
            self.queue.remove(&(turn, node.to_owned()));
        }
    }

    pub fn is_done(&self) -> bool {
        self.done == self.members
    }

    pub fn admit(&mut self, budget: Allowance) -> Vec<(String, u64)> {
        let ceiling = budget.of(self.members);
        if self.working == 0 {
            self.vacancies = ceiling;
        }
        let room = self.vacancies.min(ceiling.saturating_sub(self.working + self.stuck));
        let admitted: Vec<_> =
            self.queue.iter().take(room).map(|(_, node)| node.clone()).zip(self.admitted..).collect();
        self.vacancies -= admitted.len();
        admitted
    }
}

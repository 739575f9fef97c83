//! How large each batch of a compartment is, and when failures stop it. All arithmetic is on integers.

use crate::{BatchStrategy, Growth};

/// How many failed batches in a row stop a compartment whose policy does not say.
const DEFAULT_FAILURE_THRESHOLD: usize = 3;

/// What a compartment remembers of its batches. It is kept in the rollout's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BatchState {
    /// How many batches have been scored.
    pub finished: usize,
    pub consecutive_failures: usize,
    /// The compartment's totals when the last batch was scored.
    pub completed_nodes: usize,
    pub failed_nodes: usize,
    pub should_stop: bool,
    pub last_batch_size: usize,
    pub last_batch_failed: bool,
    /// The nodes that the rollout has left unhealthy, whether or not their Nodes still exist.
    pub unhealthy_nodes: usize,
}

/// A count of nodes by outcome.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Tally {
    pub ok: usize,
    pub bad: usize,
}

impl Tally {
    pub fn total(self) -> usize {
        self.ok + self.bad
    }
}

impl BatchState {
    /// Past the safety limit, failures neither slow the compartment nor count towards its own threshold.
    fn is_early(&self, strategy: &BatchStrategy, members: usize) -> bool {
        self.completed_nodes.saturating_add(self.failed_nodes).saturating_mul(100) / members.max(1)
            < strategy.safety_limit
    }

    /// What the strategy asks for. The budget may allow less.
    pub(super) fn next_size(&self, strategy: &BatchStrategy, members: usize) -> usize {
        let (last, slow) = (self.last_batch_size, self.last_batch_failed && self.is_early(strategy, members));
        match strategy.growth {
            _ if last == 0 => strategy.initial_batch,
            Growth::Fixed => strategy.initial_batch,
            Growth::Linear(delta) if slow => last.saturating_sub(delta),
            Growth::Linear(delta) => last.saturating_add(delta),
            Growth::Exponential(factor) if slow => last / factor.max(1),
            Growth::Exponential(factor) => last.saturating_mul(factor),
        }
        .max(1)
    }

    pub(super) fn score(&mut self, strategy: Option<&BatchStrategy>, batch: Tally, totals: Tally, members: usize) {
        let threshold = strategy.map_or(100, |strategy| strategy.batch_threshold);
        self.finished = self.finished.saturating_add(1);
        (self.completed_nodes, self.failed_nodes) = (totals.ok, totals.bad);
        self.last_batch_size = batch.total();
        self.last_batch_failed = batch.ok * 100 / batch.total().max(1) < threshold;
        self.consecutive_failures =
            if self.last_batch_failed { self.consecutive_failures.saturating_add(1) } else { 0 };
        self.should_stop |= match strategy.and_then(|strategy| Some((strategy, strategy.failure_threshold?))) {
            Some((strategy, limit)) => self.consecutive_failures >= limit && self.is_early(strategy, members),
            // Three large batches may be past the safety limit already.
            None => self.consecutive_failures >= DEFAULT_FAILURE_THRESHOLD,
        };
    }
}

//! The measure: GPU-hours lost, each counted once.

use jiff::SignedDuration;

use super::host::{Host, Loss};
use crate::assumptions::gpu_hours;
use crate::jobs::Cost;

#[derive(Clone, Default)]
pub struct Ledger {
    /// GPU-hours, by [`Loss`].
    pub out: [f64; 3],
    /// By [`Cause`](crate::jobs::Cause).
    pub interrupted: [Cost; 2],
    /// How many times an operator has called a person.
    pub calls: usize,
    /// How long nodes that were not away for repair have lacked the latest rollout.
    pub node_days_behind: f64,
    /// Rollouts, times nodes.
    pub updates_due: usize,
    /// What the controller did that it should not have.
    pub violations: Vec<String>,
}

impl Ledger {
    /// Charges for `time` in which nothing changed.
    pub fn pass(&mut self, time: SignedDuration, hosts: &[Host], latest_release: usize) {
        let (mut out, mut behind) = ([0; 3], 0);
        for host in hosts {
            host.loss(latest_release).into_iter().for_each(|loss| out[loss as usize] += 1);
            behind += usize::from(host.release < latest_release && !host.is_away());
        }
        self.out.iter_mut().zip(out).for_each(|(sum, nodes)| *sum += gpu_hours(nodes, time));
        self.node_days_behind += behind as f64 * time.as_secs_f64() / 86400.0;
    }

    pub fn repair(&self) -> f64 {
        self.out[Loss::Repair as usize]
    }

    pub fn idle(&self) -> f64 {
        self.out[Loss::IdleForFault as usize] + self.out[Loss::IdleForRollout as usize]
    }

    pub fn interrupted(&self) -> f64 {
        self.interrupted.iter().map(|cost| cost.held_gpu_hours).sum()
    }

    /// The part that software can change.
    pub fn outside_repair(&self) -> f64 {
        self.idle() + self.interrupted()
    }

    pub fn total(&self) -> f64 {
        self.repair() + self.outside_repair()
    }

    /// How long a node waits for a rollout, on average.
    pub fn days_to_update(&self) -> f64 {
        self.node_days_behind / self.updates_due.max(1) as f64
    }
}

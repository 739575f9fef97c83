//! Every number that the rollout rests on. The replay shares those of jobs and of work on a node.
//! `docs/dev/simulation.md` states the same ones.

use jiff::SignedDuration;

pub const NODES: usize = 2000;
pub const GPUS_PER_NODE: f64 = 8.0;
/// Jobs come and go for this long before anything is measured, so that their nodes are as scattered as they get.
pub const WARM_UP: SignedDuration = days(7);
/// Faults then come for this long before the rollout begins.
pub const LEAD: SignedDuration = days(1);
/// A rollout that takes longer has stalled.
pub const LONGEST_ROLLOUT: SignedDuration = days(90);

/// Each size in nodes, with its share of the jobs that are submitted.
pub const JOB_MIX: [(usize, f64); 9] =
    [(1, 0.5), (2, 0.15), (4, 0.12), (8, 0.1), (16, 0.06), (32, 0.04), (64, 0.02), (128, 0.008), (256, 0.002)];
pub const MEAN_JOB: SignedDuration = days(1);
/// A job is submitted whenever those that run or wait want less of the fleet than this.
pub const LOAD_PERCENT: usize = 95;
pub const SCHEDULING: SignedDuration = SignedDuration::from_secs(10);
pub const JOB_START: SignedDuration = SignedDuration::from_mins(10);
pub const JOB_STOP: SignedDuration = SignedDuration::from_secs(30);
pub const CHECKPOINT: SignedDuration = SignedDuration::from_hours(1);
pub const NOTICE: SignedDuration = SignedDuration::from_mins(10);

pub const FAULTS_PER_NODE_DAY: f64 = 0.0065;
/// The rest are cured by a reboot.
pub const NEEDS_PERSON: f64 = 0.2;
pub const PERSON: SignedDuration = days(1);

/// Each of these varies by a quarter either way.
pub const STEP: SignedDuration = SignedDuration::from_mins(3);
pub const REBOOT: SignedDuration = SignedDuration::from_mins(10);

pub fn gpu_hours(nodes: usize, time: SignedDuration) -> f64 {
    time.as_secs_f64() / 3600.0 * nodes as f64 * GPUS_PER_NODE
}

pub const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

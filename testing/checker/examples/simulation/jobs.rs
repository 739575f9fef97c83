//! Gang jobs, and a scheduler that knows nothing of maintenance but the cordon.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::assumptions::*;
use crate::random::Random;

#[derive(Clone, Copy)]
pub enum Cause {
    Planned,
    Fault,
}

/// What interruptions of one cause have cost.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub interruptions: usize,

    /// Work since the last checkpoint, and the time until the job works again.
    pub gpu_hours: f64,
}

struct Job {
    size: usize,
    left: SignedDuration,
    /// Since when it has done no work that will be kept, and why.
    stalled: Option<(Timestamp, Cause)>,
}

/// One start of a job.
pub struct Gang {
    pub job: usize,
    pub nodes: Vec<usize>,
    works_from: Timestamp,
    /// It checkpoints just before then.
    pub notice: Option<Timestamp>,
    pub is_stopping: bool,
}

pub struct Scheduler {
    random: Random,
    jobs: Vec<Job>,
    queue: BTreeSet<usize>,
    demand: usize,
    starts: usize,
    pub gangs: BTreeMap<usize, Gang>,
    /// By [`Cause`].
    pub costs: [Cost; 2],
}

impl Scheduler {
    pub fn new(random: Random) -> Self {
        let (jobs, queue, gangs, costs) = Default::default();
        Self { random, jobs, queue, demand: 0, starts: 0, gangs, costs }
    }

    fn submit(&mut self) {
        let mut draw = self.random.fraction();
        let drawn = JOB_MIX.iter().find(|(_, share)| {
            draw -= share;
            draw < 0.0
        });
        let size = drawn.map_or(1, |(size, _)| *size);
        self.queue.insert(self.jobs.len());
        self.jobs.push(Job { size, left: self.random.exponential(MEAN_JOB), stalled: None });
        self.demand += size;
    }

    /// Starts every job that fits, oldest first, on the lowest `free` nodes. Returns each new gang and when it ends.
    pub fn place(&mut self, mut free: &[usize], now: Timestamp) -> Vec<(usize, Timestamp)> {
        while self.demand < DEMAND {
            self.submit();
        }
        let mut started = Vec::new();
        for job in self.queue.clone() {
            let Some(nodes) = free.split_off(..self.jobs[job].size) else { continue };
            let works_from = now + JOB_START;
            self.queue.remove(&job);
            self.starts += 1;
            self.gangs
                .insert(self.starts, Gang { job, nodes: nodes.to_vec(), works_from, notice: None, is_stopping: false });
            started.push((self.starts, works_from + self.jobs[job].left));
            self.charge(job, works_from);
        }
        started
    }

    fn charge(&mut self, job: usize, until: Timestamp) {
        let Job { size, stalled, .. } = &mut self.jobs[job];
        if let Some((since, cause)) = stalled.take() {
            let hours = until.duration_since(since).as_secs_f64() / 3600.0;
            self.costs[cause as usize].gpu_hours += hours * *size as f64 * GPUS_PER_NODE;
        }
    }

    /// Losing one node stops the whole gang. False if it was stopping already.
    pub fn interrupt(&mut self, gang: usize, cause: Cause, now: Timestamp) -> bool {
        let Some(gang) = self.gangs.get_mut(&gang).filter(|gang| !gang.is_stopping) else { return false };
        gang.is_stopping = true;
        let worked = now.duration_since(gang.works_from).as_secs().max(0);
        let has_checkpointed = gang.notice.is_some_and(|at| at <= now);
        let kept =
            SignedDuration::from_secs(if has_checkpointed { worked } else { worked - worked % CHECKPOINT.as_secs() });
        let job = &mut self.jobs[gang.job];
        job.left -= kept;
        job.stalled = Some((gang.works_from + kept, cause));
        self.costs[cause as usize].interruptions += 1;
        true
    }

    /// Returns the gang's nodes. A job that was interrupted keeps its place in the queue.
    pub fn end(&mut self, gang: usize) -> Vec<usize> {
        let Some(gang) = self.gangs.remove(&gang) else { return Vec::new() };
        if gang.is_stopping {
            self.queue.insert(gang.job);
        } else {
            self.demand -= gang.nodes.len();
        }
        gang.nodes
    }

    /// Charges for the jobs that still wait when the simulation ends.
    pub fn close(&mut self, now: Timestamp) {
        self.queue.clone().into_iter().for_each(|job| self.charge(job, now));
    }
}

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
    /// The same without the wait in the queue, during which the job holds no GPU.
    pub held_gpu_hours: f64,
}

#[derive(Clone, Copy)]
pub struct Demand {
    /// A job is submitted whenever those that run or wait want fewer nodes than this.
    pub nodes: usize,
    /// Larger jobs of the mix are cut down to this.
    pub largest_job: usize,
    pub mean_job: SignedDuration,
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
    pub works_from: Timestamp,
    /// It checkpoints just before then.
    pub notice: Option<Timestamp>,
    /// Set once it has been interrupted.
    pub gone_by: Option<Timestamp>,
}

pub struct Scheduler {
    random: Random,
    jobs: Vec<Job>,
    queue: BTreeSet<usize>,
    demand: Demand,
    wanted: usize,
    starts: usize,
    pub gangs: BTreeMap<usize, Gang>,
    /// By [`Cause`].
    pub costs: [Cost; 2],
}

impl Scheduler {
    pub fn new(random: Random, demand: Demand) -> Self {
        let (jobs, queue, gangs, costs) = Default::default();
        Self { random, jobs, queue, demand, wanted: 0, starts: 0, gangs, costs }
    }

    fn submit(&mut self) {
        let mut draw = self.random.fraction();
        let drawn = JOB_MIX.iter().find(|(_, share)| {
            draw -= share;
            draw < 0.0
        });
        let size = drawn.map_or(1, |(size, _)| *size).min(self.demand.largest_job);
        self.queue.insert(self.jobs.len());
        self.jobs.push(Job { size, left: self.random.exponential(self.demand.mean_job), stalled: None });
        self.wanted += size;
    }

    /// Starts every job that fits, oldest first, on the lowest `free` nodes. Returns each new gang and when it ends.
    pub fn place(&mut self, mut free: &[usize], now: Timestamp) -> Vec<(usize, Timestamp)> {
        while self.wanted < self.demand.nodes {
            self.submit();
        }
        let mut started = Vec::new();
        for job in self.queue.clone() {
            let Some(nodes) = free.split_off(..self.jobs[job].size) else { continue };
            let works_from = now + JOB_START;
            self.queue.remove(&job);
            self.starts += 1;
            self.gangs
                .insert(self.starts, Gang { job, nodes: nodes.to_vec(), works_from, notice: None, gone_by: None });
            started.push((self.starts, works_from + self.jobs[job].left));
            self.charge(job, works_from);
        }
        started
    }

    fn charge(&mut self, job: usize, until: Timestamp) {
        let Job { size, stalled, .. } = &mut self.jobs[job];
        if let Some((since, cause)) = stalled.take() {
            self.costs[cause as usize].gpu_hours += gpu_hours(*size, until.duration_since(since));
        }
    }

    /// Losing one node stops the whole gang. False if it was stopping already.
    pub fn interrupt(&mut self, gang: usize, cause: Cause, now: Timestamp) -> bool {
        let Some(gang) = self.gangs.get_mut(&gang).filter(|gang| gang.gone_by.is_none()) else { return false };
        gang.gone_by = Some(now + JOB_STOP);
        let worked = now.duration_since(gang.works_from).as_secs().max(0);
        let has_checkpointed = gang.notice.is_some_and(|at| at <= now);
        let kept =
            SignedDuration::from_secs(if has_checkpointed { worked } else { worked - worked % CHECKPOINT.as_secs() });
        let job = &mut self.jobs[gang.job];
        job.left -= kept;
        job.stalled = Some((gang.works_from + kept, cause));
        let (cost, undone) = (&mut self.costs[cause as usize], now.duration_since(gang.works_from + kept));
        cost.interruptions += 1;
        cost.held_gpu_hours += gpu_hours(job.size, JOB_START + undone + JOB_STOP);
        true
    }

    /// Returns the gang's nodes. A job that was interrupted keeps its place in the queue.
    pub fn end(&mut self, gang: usize) -> Vec<usize> {
        let Some(gang) = self.gangs.remove(&gang) else { return Vec::new() };
        if gang.gone_by.is_some() {
            self.queue.insert(gang.job);
        } else {
            self.wanted -= gang.nodes.len();
        }
        gang.nodes
    }

    /// Charges for the jobs that still wait when the simulation ends.
    pub fn close(&mut self, now: Timestamp) {
        self.queue.clone().into_iter().for_each(|job| self.charge(job, now));
    }
}

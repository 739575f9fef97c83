//! Which of a rollout's packages run next on a node that it has been admitted to.

use super::RolloutClaim;
use super::lifecycle::{Host, Next};
use crate::drain::after;
use crate::planner::{Job, Pass};
use crate::{Interrupt, InterruptKind, Package, PackageId, Reason, Rollout, Run, Stage, Task, Urgency};

/// Whether `run` has failed and gets no further attempt of its own accord. A reboot gets only one.
pub(super) fn has_given_up(pass: &Pass, run: &Run) -> bool {
    run.failure.is_some() && (run.reboot.is_some() || run.attempt >= pass.settings().retries)
}

/// The unfinished packages whose dependencies allow them to run, in name order.
pub(super) fn ready<'a>(rollout: &'a Rollout, host: &Host) -> Vec<(&'a Package, Next)> {
    let is_done = |package: &Package| host.next(package) == Next::Done;
    let may_run = |package: &Package| {
        rollout.packages.iter().all(|other| {
            if host.removes(package) {
                // Removal goes in the opposite order: first what depends on it, if that is going too.
                !other.depends_on.contains(&package.name) || !host.removes(other) || is_done(other)
            } else {
                !package.depends_on.contains(&other.name) || !host.removes(other) && is_done(other)
            }
        })
    };
    let unfinished = rollout.packages.iter().map(|package| (package, host.next(package)));
    let mut ready: Vec<_> = unfinished.filter(|(package, next)| *next != Next::Done && may_run(package)).collect();
    if rollout.serial {
        // Stable: a package that has begun goes on, and otherwise the first by name.
        ready.sort_by_key(|(package, _)| !host.entries.contains_key(&package.id()));
        ready.truncate(1);
    }
    ready
}

fn concerns(run: &Run, package: &Package) -> bool {
    match &run.task {
        Task::Stage { package: id, .. } => id.name == package.name,
        Task::Interrupt { packages, .. } => packages.iter().any(|id| id.name == package.name),
        _ => false,
    }
}

pub(super) struct Scheduler<'p, 'a> {
    pub pass: &'p mut Pass<'a>,
    pub rollout: &'p Rollout,
    pub host: &'p mut Host,
}

impl Scheduler<'_, '_> {
    /// Starts all that can start, and returns the first thing that something had to wait for.
    pub fn run(mut self) -> Option<Reason> {
        let ready = ready(self.rollout, self.host);
        let mut waits = Vec::new();
        let mut sharers = Vec::new();
        for (package, next) in &ready {
            match next {
                Next::Stage(stage) => waits.extend(self.start_stage(package, *stage).err()),
                Next::Interrupt(interrupt) => sharers.push((*package, interrupt.clone())),
                Next::Done => {}
            }
        }
        // One interrupt serves all the packages that are ready together, so it waits for the slowest.
        if !sharers.is_empty() && sharers.len() == ready.len() {
            waits.extend(self.start_interrupt(sharers).err());
        }
        waits.into_iter().next()
    }

    fn start_stage(&mut self, package: &Package, stage: Stage) -> Result<(), Reason> {
        let job = Job {
            stem: format!("{}-{}-{stage}", self.rollout.name(), package.name),
            task: Task::Stage { package: package.id(), stage, fingerprint: package.fingerprint.clone() },
            outage: self.host.needs_outage(package, stage),
            reboots: false,
            attempt: 0,
            timeout: package.stage_timeout.unwrap_or(self.pass.settings().stage_timeout),
        };
        // An interrupt may restart what a step relies on, so the two never overlap.
        let serial = self.rollout.serial;
        let in_the_way = |run: &Run| serial || concerns(run, package) || matches!(run.task, Task::Interrupt { .. });
        if self.start(package, job, in_the_way)? {
            self.host.begin_stage(package, stage);
        }
        Ok(())
    }

    fn start_interrupt(&mut self, mut sharers: Vec<(&Package, Interrupt)>) -> Result<(), Reason> {
        sharers.sort_by_key(|(_, interrupt)| std::cmp::Reverse(interrupt.kind));
        let owner = sharers[0].0;
        let packages: Vec<PackageId> = sharers.iter().map(|(package, _)| package.id()).collect();
        let interrupt =
            sharers.into_iter().map(|(_, interrupt)| interrupt).fold(Interrupt::default(), Interrupt::merge);
        let job = Job {
            stem: format!("{}-{}-interrupt", self.rollout.name(), owner.name),
            outage: true,
            reboots: interrupt.kind == InterruptKind::Reboot,
            task: Task::Interrupt { packages: packages.clone(), interrupt },
            attempt: 0,
            timeout: owner.stage_timeout.unwrap_or(self.pass.settings().stage_timeout),
        };
        if self.start(owner, job, |_| true)? {
            self.host.begin_interrupt(&packages);
        }
        Ok(())
    }

    /// Starts `job` unless it is running or resting, and says whether a new run began.
    fn start(&mut self, package: &Package, mut job: Job, in_the_way: impl Fn(&Run) -> bool) -> Result<bool, Reason> {
        let (pass, claim) = (&mut *self.pass, self.rollout.claim());
        if pass.runs_under_way().any(|(_, run)| run.claim == claim && in_the_way(run)) {
            return Ok(false);
        }
        let earlier = pass.runs_of(&claim).into_iter().find(|(_, run)| concerns(run, package));
        if let Some((pod, run @ Run { failure: Some(failure), .. })) = &earlier {
            let delay = pass.settings().retry_delay.saturating_mul(1 << run.attempt.min(8));
            if has_given_up(pass, run) {
                return Ok(false);
            } else if !pass.reached(after(failure.at, delay)) {
                return Err(Reason::Retrying { pod: pod.clone(), cause: failure.cause.clone() });
            }
            job.attempt = run.attempt + 1;
        }
        if job.outage {
            let rollout = RolloutClaim { rollout: self.rollout };
            rollout.await_window(pass)?;
            pass.take_out(&claim, Urgency::Planned)?;
            pass.drain(&claim, &rollout.drain(pass))?;
        }
        pass.await_turn(&claim)?;
        match earlier {
            Some((pod, run)) if run.failure.is_none() && run.task == job.task && run.outage == job.outage => {
                pass.create_pod(&pod, &run);
                Ok(false)
            }
            earlier => {
                pass.start(&claim, job)?;
                earlier.map(|(pod, _)| pass.record_mut().runs.remove(&pod));
                Ok(true)
            }
        }
    }
}

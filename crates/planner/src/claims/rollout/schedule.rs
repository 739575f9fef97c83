//! Which of a rollout's packages run next on a node that it has been admitted to.

use super::lifecycle::Next;
use super::target::{Target, has_given_up};
use crate::drain::Drain;
use crate::needs::{Builder, Job};
use crate::{Interrupt, InterruptKind, Package, PackageId, Reason, Run, Stage, Task, Urgency, Working, after};

fn concerns(run: &Run, package: &Package) -> bool {
    match &run.task {
        Task::Stage { package: id, .. } => id.name == package.name,
        Task::Interrupt { packages, .. } => packages.iter().any(|id| id.name == package.name),
        _ => false,
    }
}

pub(super) struct Scheduler<'p, 'a> {
    pub b: &'p mut Builder<'a>,
    pub target: &'p mut Target<'a>,
    pub drain: &'p Drain<'a>,
    pub needs_window: bool,
}

impl Scheduler<'_, '_> {
    /// Starts all that can start, and returns the first thing that something had to wait for.
    pub fn run(mut self) -> Option<Reason> {
        let ready = self.target.ready();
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
            stem: format!("{}-{}-{stage}", self.target.rollout.name(), package.name),
            task: Task::Stage { package: package.id(), stage, fingerprint: package.fingerprint.clone() },
            outage: self.target.host.needs_outage(package, stage),
            reboots: false,
            attempt: 0,
            timeout: package.stage_timeout.unwrap_or(self.b.view.settings().stage_timeout),
        };
        // An interrupt may restart what a step relies on, so the two never overlap.
        let serial = self.target.rollout.serial;
        let in_the_way = |run: &Run| serial || concerns(run, package) || matches!(run.task, Task::Interrupt { .. });
        if self.start(package, job, in_the_way)? {
            self.target.host.begin_stage(package, stage);
        }
        Ok(())
    }

    fn start_interrupt(&mut self, mut sharers: Vec<(&Package, Interrupt)>) -> Result<(), Reason> {
        sharers.sort_by_key(|(_, interrupt)| std::cmp::Reverse(interrupt.kind));
        let owner = sharers[0].0;
        let packages: Vec<PackageId> = sharers.iter().map(|(package, _)| package.id()).collect();
        let interrupt =
            sharers.into_iter().map(|(_, interrupt)| interrupt).fold(Interrupt::default(), Interrupt::merge);
        let reboots = interrupt.kind == InterruptKind::Reboot;
        let inherited_at = self.target.host.interrupt_inherited_at(&packages).filter(|_| reboots);
        let job = Job {
            stem: format!("{}-{}-interrupt", self.target.rollout.name(), owner.name),
            outage: true,
            reboots,
            task: Task::Interrupt { packages: packages.clone(), interrupt, inherited_at },
            attempt: 0,
            timeout: owner.stage_timeout.unwrap_or(self.b.view.settings().stage_timeout),
        };
        if self.start(owner, job, |_| true)? {
            self.target.host.begin_interrupt(&packages);
        }
        Ok(())
    }

    /// Starts `job` unless it is running or resting, and says whether a new run began.
    fn start(&mut self, package: &Package, mut job: Job, in_the_way: impl Fn(&Run) -> bool) -> Result<bool, Reason> {
        let (view, b) = (self.b.view, &mut *self.b);
        if b.own_runs_under_way().any(|(_, run)| in_the_way(run)) {
            return Ok(false);
        }
        let earlier = b.find_run(|run| concerns(run, package));
        if let Some((pod, run @ Run { failure: Some(failure), .. })) = &earlier {
            let delay = view.settings().retry_delay.saturating_mul(1 << run.attempt.min(8));
            if has_given_up(view, run) {
                return Ok(false);
            } else if !view.reached(after(failure.at, delay)) {
                return Err(Working::Retrying { pod: pod.clone(), cause: failure.cause.clone() }.into());
            }
            job.attempt = run.attempt + 1;
        }
        if job.outage {
            if self.needs_window {
                view.await_window(Urgency::Planned)?;
            }
            b.take_out(Urgency::Planned)?;
            b.drain(self.drain)?;
        }
        b.await_turn()?;
        match earlier {
            Some((pod, run)) if run.failure.is_none() && run.task == job.task && run.outage == job.outage => {
                b.create_pod(&pod, &run);
                Ok(false)
            }
            earlier => {
                b.start(job)?;
                earlier.map(|(pod, _)| b.needs.runs.remove(&pod));
                Ok(true)
            }
        }
    }
}

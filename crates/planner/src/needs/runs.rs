//! Starting work pods, and saying what they are doing. Only one claim at a time has work on a node.

use jiff::SignedDuration;

use super::Builder;
use crate::view::Progress;
use crate::{
    Attempt, ClaimId, Effect, External, IncidentRecord, Person, Queued, Reason, Reboot, Run, Task, Working, after,
    digest, object_name,
};

/// Work that a claim wants started.
pub(crate) struct Job {
    /// The readable part of the pod's name.
    pub stem: String,
    pub task: Task,
    pub outage: bool,
    pub reboots: bool,
    pub attempt: u32,
    /// Zero means no limit.
    pub timeout: SignedDuration,
}

impl Builder<'_> {
    /// The claim's latest run by name, among those that `is_such`.
    pub fn find_run(&self, is_such: impl Fn(&Run) -> bool) -> Option<(String, Run)> {
        self.needs.runs.iter().rfind(|(_, run)| is_such(run)).map(|(name, run)| (name.clone(), run.clone()))
    }

    pub fn own_runs_under_way(&self) -> impl Iterator<Item = (&String, &Run)> {
        let is_created = |name: &str| self.needs.effects.iter().any(|effect| effect.creates_pod(name));
        self.needs.runs.iter().filter(move |(name, run)| self.view.is_under_way(name, run) || is_created(name))
    }

    fn others_runs_under_way(&self) -> impl Iterator<Item = (&String, &Run)> {
        self.view.runs_under_way().filter(|(_, run)| run.claim != self.claim)
    }

    pub(super) fn runs_to_protect(&self) -> impl Iterator<Item = &Run> {
        let runs = self.own_runs_under_way().chain(self.others_runs_under_way()).map(|(_, run)| run);
        runs.filter(|run| self.view.bars_pods(run))
    }

    /// Says what the claim's runs are doing, if any is under way.
    pub fn activity(&self) -> Option<Reason> {
        let (view, mut pods) = (self.view, Vec::new());
        for (name, run) in self.own_runs_under_way() {
            let is_given_up = !view.node.ready && (run.failure.is_some() || view.is_overdue(run));
            if !is_given_up && run.reboot.as_ref().is_some_and(|it| it.issued || it.from != view.node.boot_id) {
                return Some(Working::Rebooting.into());
            }
            if let Some(trouble) = view.trouble(name) {
                return Some(Person::CannotStart { pod: name.clone(), trouble }.into());
            }
            if !view.node.ready
                && (is_given_up || run.deadline.is_none() || view.pod(name).is_some_and(|pod| pod.leaving))
            {
                return Some(Person::Stranded(name.clone()).into());
            }
            pods.push(name.clone());
        }
        (!pods.is_empty()).then(|| Working::Running(pods).into())
    }

    /// Succeeds if nobody else has work on the node, apart from the pods that are `abandoned`.
    fn await_others(&self, abandoned: impl Fn(&str) -> bool) -> Result<(), Reason> {
        let (view, is_repair) = (self.view, !matches!(self.claim, ClaimId::Rollout(_)));
        // A tool that hangs on a dead GPU cannot be killed. Only the next repair ends it.
        let is_hung =
            |run: &Run| (!run.task.changes_host() || matches!(run.task, Task::ResetGpus(_))) && view.is_overdue(run);
        let runs = self.others_runs_under_way().filter(|(name, run)| !(is_repair && is_hung(run) || abandoned(name)));
        let is_delegated =
            |attempt: &Attempt| attempt.seen && view.record().delegated.contains_key(&attempt.summary.id);
        let delegating = view.record().incident.as_ref().filter(|it| it.open_attempt().is_some_and(is_delegated));
        // A dead node or a faulty GPU can keep another operator from ever finishing, and the repair is the way out.
        let has_outwaited = view.other_operator_deadline().is_some_and(|it| view.now >= it);
        let passes_maintenance = match self.claim {
            ClaimId::Incident(_) | ClaimId::Request(_) => has_outwaited,
            _ => matches!(self.claim, ClaimId::HardwareRepair(_)),
        };
        let lender = view.lent.clone().filter(|it| !(it.is_maintenance() && passes_maintenance));
        let lender = lender.or_else(|| delegating.map(IncidentRecord::claim)).filter(|it| *it != self.claim);
        runs.map(|(_, run)| run.claim.clone()).chain(lender).next().map_or(Ok(()), |it| Err(Queued::Behind(it)))?;
        // The GPU Operator may itself be waiting for a maintenance, such as that of the network's driver.
        let awaits_gpu_operator = is_repair && view.node.ready && !has_outwaited && !self.claim.is_maintenance();
        if awaits_gpu_operator { view.await_gpu_operator() } else { Ok(()) }
    }

    /// Succeeds if the claim may start a pod: the node is up, and nobody else is working on it.
    pub fn await_turn(&self) -> Result<(), Reason> {
        self.await_others(|_| false)?;
        let view = self.view;
        let is_recorded = |name: &String| {
            self.needs.runs.contains_key(name) || view.record().runs.get(name).is_some_and(|it| it.claim != self.claim)
        };
        match (view.facts.work_pods.iter().find(|(name, pod)| pod.is_live() && !is_recorded(name)), view.node.ready) {
            (Some((stray, _)), true) => Err(Working::Running(vec![stray.clone()]).into()),
            (Some((stray, _)), false) => Err(Person::Stranded(stray.clone()).into()),
            (None, true) => Ok(()),
            (None, false) => Err(External::NotReady.into()),
        }
    }

    /// Succeeds if the claim may act on the node from outside. A pod that a dead node cannot end is not waited for.
    pub fn await_turn_outside(&self) -> Result<(), Reason> {
        self.await_others(|name| !self.view.node.ready && self.view.pod(name).is_some_and(|pod| pod.leaving))
    }

    /// Succeeds once the pod has ended in any way, or cannot run.
    pub fn collect_logs(&mut self, timeout: SignedDuration) -> Result<(), Reason> {
        let (view, run) = (self.view, self.find_run(|run| run.task == Task::CollectLogs));
        match run.as_ref().map(|(pod, run)| (pod, run, view.progress(pod, run))) {
            Some((pod, _, Progress::UnderWay)) => self.keep_run(pod),
            Some((pod, run, Progress::Uncreated)) => self.create_pod(pod, run),
            None if view.node.ready => {
                self.await_turn()?;
                let stem = format!("logs-{}", view.node.name);
                self.start(Job { stem, task: Task::CollectLogs, outage: false, reboots: false, attempt: 0, timeout })?;
            }
            _ => return Ok(()),
        }
        Err(Working::CollectingLogs.into())
    }

    pub fn start(&mut self, job: Job) -> Result<(), Reason> {
        let (name, run) = self.record_run(job)?;
        self.create_pod(&name, &run);
        Ok(())
    }

    pub fn record_run(&mut self, job: Job) -> Result<(String, Run), Reason> {
        let (node, now) = (self.view.node, self.view.now);
        if job.reboots && node.boot_id.is_empty() {
            return Err(External::NotReady.into());
        }
        let name = object_name(&job.stem, &digest([&node.uid, &job.stem, &now.to_string(), &job.attempt.to_string()]));
        let run = Run {
            claim: self.claim.clone(),
            task: job.task,
            outage: job.outage,
            attempt: job.attempt,
            deadline: job.timeout.is_positive().then(|| after(now, job.timeout)),
            reboot: job.reboots.then(|| Reboot { from: node.boot_id.clone(), issued: false }),
            failure: None,
            refused: None,
            member: None,
        };
        self.put_run(&name, run.clone());
        Ok((name, run))
    }

    pub fn put_run(&mut self, name: &str, run: Run) {
        self.keep_run(name);
        self.needs.runs.insert(name.to_owned(), run);
    }

    /// Creates a recorded run's pod. The name is stored first, so doing this twice is harmless.
    pub fn create_pod(&mut self, name: &str, run: &Run) {
        self.keep_run(name);
        self.needs.effects.push(Effect::CreatePod { name: name.to_owned(), run: Box::new(run.clone()) });
    }

    pub fn keep_run(&mut self, name: &str) {
        self.needs.kept_runs.insert(name.to_owned());
    }
}

//! Work pods: starting them, reading their results, and letting go of them.

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Pass};
use crate::digest::{digest, object_name};
use crate::drain::after;
use crate::{Answer, ClaimId, Episode, PodPhase, Reason, Reboot, Refused, Run, Stage, Task, Trial, WorkPod};

/// How long a drained, faulty node waits for the GPU Operator to finish its own work.
const GPU_OPERATOR_PATIENCE: SignedDuration = SignedDuration::from_mins(30);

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// There is no pod, and nothing to say that there ever was.
    Uncreated,
    UnderWay,
    Succeeded,
    Failed {
        stage: Option<Stage>,
        cause: String,
    },
    TimedOut,
    /// The pod was taken away, through no fault of its own.
    Lost,
}

impl<'a> Pass<'a> {
    fn pod(&self, name: &str) -> Option<&'a WorkPod> {
        self.facts.work_pods.get(name)
    }

    pub fn has_pod(&self, name: &str) -> bool {
        self.pod(name).is_some()
    }

    /// Why a pod cannot start, if it cannot.
    pub fn trouble(&self, name: &str) -> Option<&'a str> {
        match self.pod(name) {
            Some(pod) => pod.trouble.as_deref(),
            None => self.refusal(name),
        }
    }

    /// The API server's words, if it has refused to create the pod.
    fn refusal(&self, name: &str) -> Option<&'a str> {
        let run = self.node.state.record.runs.get(name).filter(|run| !matches!(run.task, Task::Signal(_)))?;
        match self.facts.answers.get(name) {
            Some((_, Answer::Refused(cause))) => Some(cause),
            _ => run.refused.as_ref().map(|refused| refused.cause.as_str()),
        }
    }

    /// A pod that is refused has not had its try, so its time limit runs only from when it exists.
    pub(super) fn note_refused_pods(&mut self) {
        for (name, stored) in &self.node.state.record.runs {
            let (has_pod, refusal, now) = (self.has_pod(name), self.refusal(name), self.now);
            let Some(run) = self.record_mut().runs.get_mut(name) else { continue };
            if has_pod {
                let left = run.refused.take().and_then(|refused| refused.time_left);
                run.deadline = left.map(|left| after(now, left)).or(run.deadline);
            } else if let Some(cause) = refusal.filter(|_| stored.task != Task::CollectLogs && stored.failure.is_none())
            {
                let time_left = run.deadline.take().map(|deadline| deadline.duration_since(now));
                run.refused.get_or_insert(Refused { cause: String::new(), time_left }).cause = cause.to_owned();
            }
        }
    }

    pub fn runs_of(&self, claim: &ClaimId) -> Vec<(String, Run)> {
        let runs = self.record().runs.iter().filter(|(_, run)| run.claim == *claim);
        runs.map(|(name, run)| (name.clone(), run.clone())).collect()
    }

    pub(super) fn note_issued_reboots(&mut self) {
        for (name, run) in &mut self.plan.state.record.runs {
            if let (Some(reboot), Some(pod)) = (&mut run.reboot, self.facts.work_pods.get(name)) {
                reboot.issued |= match &pod.phase {
                    PodPhase::Running | PodPhase::Succeeded => true,
                    PodPhase::Failed { killed, .. } => *killed,
                    PodPhase::Pending => false,
                };
            }
        }
    }

    pub fn progress(&self, name: &str, run: &Run) -> Progress {
        let pod = self.pod(name);
        let overdue = run.deadline.is_some_and(|deadline| self.now >= deadline);
        if let Some(reboot) = &run.reboot {
            // How the pod ended proves nothing: the host takes it down, or never hears from it.
            let rebooted = !self.node.boot_id.is_empty() && self.node.boot_id != reboot.from;
            if rebooted && self.node.ready && (overdue || !pod.is_some_and(WorkPod::is_live)) {
                return Progress::Succeeded;
            }
            let refused =
                pod.is_some_and(|pod| !pod.leaving && matches!(pod.phase, PodPhase::Failed { killed: false, .. }));
            let may_be_rebooting = reboot.issued || pod.is_some() && !self.node.ready;
            if rebooted || may_be_rebooting && !refused {
                return if overdue { Progress::TimedOut } else { Progress::UnderWay };
            }
        }
        match pod.map(|pod| (&pod.phase, pod.leaving)) {
            Some((PodPhase::Succeeded, _)) => Progress::Succeeded,
            Some((PodPhase::Failed { stage, cause, .. }, false)) => {
                Progress::Failed { stage: *stage, cause: cause.clone() }
            }
            _ if overdue => Progress::TimedOut,
            Some((PodPhase::Failed { .. }, true)) => Progress::Lost,
            Some(_) => Progress::UnderWay,
            None => Progress::Uncreated,
        }
    }

    /// Whether the run may be changing the host, or is about to.
    pub fn is_under_way(&self, name: &str, run: &Run) -> bool {
        self.pod(name).is_some_and(WorkPod::is_live)
            || self.plan.effects.iter().any(|effect| matches!(effect, Effect::CreatePod { name: n, .. } if n == name))
            || run.failure.is_none() && self.progress(name, run) == Progress::UnderWay
    }

    pub fn runs_under_way(&self) -> impl Iterator<Item = (&String, &Run)> {
        self.record().runs.iter().filter(|(name, run)| self.is_under_way(name, run))
    }

    /// Says what `claim`'s runs are doing, if any is under way.
    pub fn activity(&self, claim: &ClaimId) -> Option<Reason> {
        let mut pods = Vec::new();
        for (name, run) in self.runs_under_way().filter(|(_, run)| run.claim == *claim) {
            if run.reboot.as_ref().is_some_and(|reboot| reboot.issued || reboot.from != self.node.boot_id) {
                return Some(Reason::Rebooting);
            }
            if let Some(trouble) = self.trouble(name) {
                return Some(Reason::CannotStart { pod: name.clone(), trouble: trouble.to_owned() });
            }
            if !self.node.ready && (run.deadline.is_none() || self.pod(name).is_some_and(|pod| pod.leaving)) {
                return Some(Reason::Stranded(name.clone()));
            }
            pods.push(name.clone());
        }
        (!pods.is_empty()).then_some(Reason::Working(pods))
    }

    /// The claim for which somebody else may be working on the node.
    fn lender(&self) -> Option<ClaimId> {
        let record = self.record();
        let is_delegated = |trial: &Trial| trial.seen && record.delegated.contains_key(&trial.attempt.id);
        let episode = record.episode.as_ref().filter(|episode| episode.open_trial().is_some_and(is_delegated));
        self.lent.clone().or_else(|| episode.map(Episode::claim))
    }

    /// A tool that hangs on a dead GPU cannot be killed. Only the next repair ends it.
    fn is_hung(&self, run: &Run) -> bool {
        matches!(run.task, Task::CollectLogs | Task::ResetGpus(_) | Task::Validate(_))
            && run.deadline.is_some_and(|it| self.now >= it)
    }

    /// Succeeds if no other claim has work on the node, apart from the pods that are `abandoned`.
    fn await_others(&self, claim: &ClaimId, abandoned: impl Fn(&str) -> bool) -> Result<(), Reason> {
        let is_repair = !matches!(claim, ClaimId::Rollout(_));
        let runs = self.runs_under_way().filter(|(name, run)| !(is_repair && self.is_hung(run) || abandoned(name)));
        let mut claims = runs.map(|(_, run)| run.claim.clone()).chain(self.lender());
        claims.find(|other| other != claim).map_or(Ok(()), |other| Err(Reason::Behind(other)))?;
        if is_repair && !self.has_outwaited_gpu_operator() { self.await_gpu_operator() } else { Ok(()) }
    }

    /// A dead node or a faulty GPU can keep the GPU Operator from ever finishing, and the repair is then the way out.
    fn has_outwaited_gpu_operator(&self) -> bool {
        !self.node.ready || self.gpu_operator_deadline().is_some_and(|deadline| self.now >= deadline)
    }

    pub(super) fn gpu_operator_deadline(&self) -> Option<Timestamp> {
        let episode = self.record().episode.as_ref().filter(|_| self.node.gpu_operator_work().is_some())?;
        Some(after(episode.drained?, GPU_OPERATOR_PATIENCE))
    }

    /// Succeeds if `claim` may start a pod: the node is up, and nobody else is working on it.
    pub fn await_turn(&self, claim: &ClaimId) -> Result<(), Reason> {
        self.await_others(claim, |_| false)?;
        let stray = |(name, pod): &(&String, &WorkPod)| pod.is_live() && !self.record().runs.contains_key(*name);
        if let Some((name, _)) = self.facts.work_pods.iter().find(stray) {
            return Err(if self.node.ready {
                Reason::Working(vec![name.clone()])
            } else {
                Reason::Stranded(name.clone())
            });
        }
        if self.node.ready { Ok(()) } else { Err(Reason::NotReady) }
    }

    /// Succeeds if `claim` may act on the node from outside. A pod that a dead node cannot end is not waited for.
    pub fn await_turn_outside(&self, claim: &ClaimId) -> Result<(), Reason> {
        self.await_others(claim, |name| !self.node.ready && self.pod(name).is_some_and(|pod| pod.leaving))
    }

    pub fn start(&mut self, claim: &ClaimId, job: Job) -> Result<(), Reason> {
        let (name, run) = self.record_run(claim, job)?;
        self.create_pod(&name, &run);
        Ok(())
    }

    pub fn record_run(&mut self, claim: &ClaimId, job: Job) -> Result<(String, Run), Reason> {
        if job.reboots && self.node.boot_id.is_empty() {
            return Err(Reason::NotReady);
        }
        let suffix = digest([&self.node.uid, &job.stem, &self.now.to_string(), &job.attempt.to_string()]);
        let name = object_name(&job.stem, &suffix);
        let run = Run {
            claim: claim.clone(),
            task: job.task,
            outage: job.outage,
            attempt: job.attempt,
            deadline: job.timeout.is_positive().then(|| after(self.now, job.timeout)),
            reboot: job.reboots.then(|| Reboot { from: self.node.boot_id.clone(), issued: false }),
            failure: None,
            refused: None,
        };
        self.put_run(&name, run.clone());
        Ok((name, run))
    }

    pub fn put_run(&mut self, name: &str, run: Run) {
        self.keep_run(name);
        self.record_mut().runs.insert(name.to_owned(), run);
    }

    /// Creates a recorded run's pod. The name is stored first, so doing this twice is harmless.
    pub fn create_pod(&mut self, name: &str, run: &Run) {
        self.keep_run(name);
        self.plan.effects.push(Effect::CreatePod { name: name.to_owned(), run: Box::new(run.clone()) });
    }

    pub fn keep_run(&mut self, name: &str) {
        self.wanted_runs.insert(name.to_owned());
    }

    /// Ends a pod even if it is running. Its current step gets the pod's grace period.
    pub fn stop_pod(&mut self, name: &str) {
        if let Some(pod) = self.pod(name).filter(|pod| pod.is_live()) {
            self.delete_pod(name, pod);
        }
    }

    pub(super) fn delete_pod(&mut self, name: &str, pod: &WorkPod) {
        let effect = Effect::DeletePod { name: name.to_owned(), uid: pod.uid.clone() };
        if !(pod.leaving && pod.is_live() || self.plan.effects.contains(&effect)) {
            self.plan.effects.push(effect);
        }
    }

    /// Work that no claim wants is withdrawn if it has not begun, and is let end if it has, up to its deadline.
    pub(super) fn wind_down_runs(&mut self) {
        let mut runs = self.record().runs.clone();
        runs.retain(|name, run| self.wanted_runs.contains(name) || self.is_under_way(name, run));

        for (name, pod) in &self.facts.work_pods {
            let run = runs.get(name);
            let outlived = run.and_then(|run| run.reboot.as_ref()).is_some_and(|r| r.from != self.node.boot_id);
            let keep_for = match pod.phase {
                PodPhase::Failed { killed, .. } if !killed || run.is_some() => self.settings().keep_failed_pods,
                _ => self.settings().keep_succeeded_pods,
            };
            let overdue = run.and_then(|run| run.deadline).is_some_and(|deadline| self.now >= deadline);
            // A test changes nothing on the host, so it need not be let end.
            let is_test = run.is_some_and(|run| matches!(run.task, Task::Validate(_)));
            let is_dropped = !self.wanted_runs.contains(name);
            let unwanted =
                pod.is_pending() && (outlived || is_dropped) || pod.is_live() && (overdue || is_test && is_dropped);
            // A pod's result is read before it goes, and a run that is still recorded has not been read.
            let read = run.is_none_or(|run| run.failure.is_some());
            if unwanted || !pod.is_live() && read && self.reached(after(pod.changed, keep_for)) {
                self.delete_pod(name, pod);
            }
        }
        for run in runs.values().filter(|run| run.failure.is_none()) {
            run.deadline.map(|deadline| self.reached(deadline));
            self.plan.watches_workloads |= self.record().keeps_out(&run.claim);
        }
        self.record_mut().runs = runs;
        self.gpu_operator_deadline().map(|deadline| self.reached(deadline));
    }
}

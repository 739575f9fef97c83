//! How the node's work pods stand.

use jiff::{SignedDuration, Timestamp};

use super::View;
use crate::{Answer, ClaimId, Effect, PodPhase, Run, Stage, StartError, Task, WorkPod, after};

/// How long a drained, faulty node waits for another operator to finish its own work.
const OTHER_OPERATOR_PATIENCE: SignedDuration = SignedDuration::from_mins(30);
/// A deleted pod that lasts longer is deleted again, in case the API server stopped halfway.
const REMOVAL_PATIENCE: SignedDuration = SignedDuration::from_mins(1);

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

impl<'a> View<'a> {
    pub fn pod(&self, name: &str) -> Option<&'a WorkPod> {
        self.facts.work_pods.get(name).map(Box::as_ref)
    }

    pub fn has_pod(&self, name: &str) -> bool {
        self.pod(name).is_some()
    }

    /// Why a pod cannot start, if it cannot.
    pub fn trouble(&self, name: &str) -> Option<StartError> {
        self.pod(name).map_or_else(|| self.refusal(name).map(StartError::from), |pod| pod.trouble.clone())
    }

    /// The API server's words, if it has refused to create the pod.
    pub fn refusal(&self, name: &str) -> Option<&'a str> {
        let run = self.node.state.record.runs.get(name).filter(|run| !matches!(run.task, Task::Signal(_)))?;
        match self.facts.answers.get(name) {
            Some((_, Answer::Refused(cause))) => Some(cause),
            _ => run.refused.as_ref().map(|refused| refused.cause.as_str()),
        }
    }

    fn runs(&self) -> impl Iterator<Item = (&String, &Run)> {
        self.record().runs.iter().map(|(pod, run)| (pod, run.as_ref()))
    }

    pub fn runs_of(&self, claim: &ClaimId) -> impl Iterator<Item = (&String, &Run)> {
        self.runs().filter(move |(_, run)| run.claim == *claim)
    }

    pub fn is_overdue(&self, run: &Run) -> bool {
        run.deadline.is_some_and(|deadline| self.now >= deadline)
    }

    pub fn progress(&self, name: &str, run: &Run) -> Progress {
        let (pod, overdue) = (self.pod(name), self.is_overdue(run));
        let was_already_done = matches!(run.task, Task::Interrupt { inherited_at: Some(_), .. })
            && pod.is_some_and(|pod| pod.phase == PodPhase::Succeeded);
        if let Some(reboot) = run.reboot.as_ref().filter(|_| !was_already_done) {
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
            || self.effects.iter().any(|effect| effect.creates_pod(name))
            || run.failure.is_none() && self.progress(name, run) == Progress::UnderWay
    }

    pub fn runs_under_way(&self) -> impl Iterator<Item = (&String, &Run)> {
        self.runs().filter(|(name, run)| self.is_under_way(name, run))
    }

    pub fn is_at_work(&self, claim: &ClaimId) -> bool {
        self.runs_under_way().any(|(_, run)| run.claim == *claim)
    }

    /// Whether new pods must be kept away while `run` is under way, even without a cordon.
    pub fn bars_pods(&self, run: &Run) -> bool {
        run.outage || self.is_cancelled(&run.claim)
    }

    pub fn has_work_to_protect(&self) -> bool {
        self.runs_under_way().any(|(_, run)| self.bars_pods(run))
    }

    /// What deletes the pod, unless that has been asked for already.
    pub fn deletion(&self, name: &str) -> Option<Effect> {
        let is_going = |pod: &WorkPod| {
            pod.leaving && pod.is_live() || pod.deleted.is_some_and(|at| !self.reached(after(at, REMOVAL_PATIENCE)))
        };
        let pod = self.pod(name).filter(|pod| !is_going(pod))?;
        Some(Effect::DeletePod { name: name.to_owned(), uid: pod.uid.clone() }).filter(|it| !self.effects.contains(it))
    }

    /// What ends the pod if it is running. Its current step gets the pod's grace period.
    pub fn stop(&self, name: &str) -> Option<Effect> {
        self.deletion(name).filter(|_| self.pod(name).is_some_and(WorkPod::is_live))
    }

    /// When a repair stops waiting for the GPU Operator, or for a maintenance.
    pub fn other_operator_deadline(&self) -> Option<Timestamp> {
        let given = self.record().open_maintenance().map(|maintenance| maintenance.since);
        let incident = self.record().incident.as_ref();
        let drained = incident.filter(|_| given.is_some() || self.gpu_operator_work.is_some())?.drained?;
        Some(after(given.map_or(drained, |given| given.max(drained)), OTHER_OPERATOR_PATIENCE))
    }
}

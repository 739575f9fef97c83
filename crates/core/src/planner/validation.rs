//! Proving a node by test pods, one after another.

use jiff::SignedDuration;

use super::{Job, Pass, Progress};
use crate::drain::after;
use crate::{ClaimId, FailedTest, Failure, Proof, Reason, Run, Task, Test, WorkPod};

/// A kubelet rejects a pod that asks for GPUs until the device plugin is back.
const REJECTION_RETRY: SignedDuration = SignedDuration::from_secs(15);

impl Pass<'_> {
    /// Moves the results of test pods into their claims' holds.
    pub(super) fn absorb_validations(&mut self) {
        for (name, run) in self.node.state.record.runs.iter().filter(|(_, run)| run.failure.is_none()) {
            let Task::Validate(test) = &run.task else { continue };
            let pod = self.facts.work_pods.get(name);
            let started = pod.is_some_and(|pod| !pod.is_pending() && !pod.was_rejected);
            let is_overdue = run.deadline.is_some_and(|deadline| self.now >= deadline);
            let cause = match self.progress(name, run) {
                Progress::Succeeded => None,
                Progress::Failed { cause, .. } if started || is_overdue => Some(format!("pod {name}: {cause}")),
                Progress::TimedOut if started => Some(format!("pod {name} ran out of time")),
                Progress::TimedOut => Some(self.trouble(name).unwrap_or("its pod did not start in time").to_owned()),
                _ => continue,
            };
            self.stop_pod(name);
            self.record_mut().runs.remove(name);
            // A pod that will not stop keeps its run, so that it keeps the cordon and a repair knows to pass it.
            if let Some(cause) = cause.clone().filter(|_| pod.is_some_and(WorkPod::is_live)) {
                let failure = Some(Failure { at: self.now, cause, revision: String::new(), pod_kept: false });
                self.record_mut().runs.insert(name.clone(), Run { failure, ..run.clone() });
            }
            let Some(hold) = self.record_mut().holds.get_mut(&run.claim) else { continue };
            match cause {
                None => _ = hold.proof.passed.insert(test.clone()),
                Some(cause) => hold.proof.failure = Some(FailedTest { test: test.clone(), cause, started }),
            }
        }
        if self.node.state.resume {
            self.record_mut().holds.values_mut().for_each(|hold| hold.proof.failure = None);
        }
    }

    pub fn is_proven(&self, claim: &ClaimId, tests: &[&Test]) -> bool {
        let proof = self.record().holds.get(claim).map(|hold| &hold.proof);
        tests.iter().all(|test| proof.is_some_and(|proof| proof.passed.contains(&test.name)))
    }

    pub fn forget_proof(&mut self, claim: &ClaimId) {
        self.record_mut().holds.entry(claim.clone()).and_modify(|hold| hold.proof = Proof::default());
    }

    /// Succeeds once every test has passed. `prepare` must succeed before each pod is created.
    pub fn validate(
        &mut self,
        claim: &ClaimId,
        tests: &[&Test],
        prepare: impl FnOnce(&mut Self) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let Proof { passed, failure } = self.hold(claim).proof.clone();
        let Some(test) = tests.iter().find(|test| !passed.contains(&test.name)) else { return Ok(()) };
        failure.map_or(Ok(()), |failure| Err(Reason::ValidationFailed(failure)))?;

        let task = Task::Validate(test.name.clone());
        let run = self.runs_of(claim).into_iter().find(|(_, run)| run.task == task && run.failure.is_none());
        if let Some((name, _)) = &run
            && let Some(pod) = self.facts.work_pods.get(name)
        {
            self.keep_run(name);
            if pod.was_rejected && self.reached(after(pod.changed, REJECTION_RETRY)) {
                self.delete_pod(name, pod);
            }
            return Err(match &pod.trouble {
                Some(trouble) => Reason::CannotStart { pod: name.clone(), trouble: trouble.clone() },
                None => Reason::Validating(test.name.clone()),
            });
        }
        prepare(self)?;
        self.await_turn(claim)?;
        match run {
            Some((name, run)) => {
                self.create_pod(&name, &run);
                if let Some(trouble) = self.trouble(&name) {
                    return Err(Reason::CannotStart { pod: name, trouble: trouble.to_owned() });
                }
            }
            None => {
                self.activity(claim).map_or(Ok(()), Err)?;
                let (stem, outage) = (format!("validate-{}-{}", test.name, self.node.name), *claim != ClaimId::NewNode);
                self.start(claim, Job { stem, task, outage, reboots: false, attempt: 0, timeout: test.timeout })?;
            }
        }
        Err(Reason::Validating(test.name.clone()))
    }
}

//! Validating a node by test pods, one after another.

use std::convert::Infallible;

use jiff::SignedDuration;

use super::{Builder, Job};
use crate::testing::{RUNS_TO_CONFIRM, TestStage};
use crate::{ClaimId, Person, Reason, Run, Task, Test, TestWait, ValidationState, Working, after};

/// A kubelet rejects a pod that asks for GPUs until the device plugin is back.
const REJECTION_RETRY: SignedDuration = SignedDuration::from_secs(15);

impl Builder<'_> {
    /// Succeeds once every test has passed. `prepare` must succeed before each pod is created.
    pub fn validate(
        &mut self,
        tests: &[&Test],
        prepare: impl FnOnce(&mut Self) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let ValidationState { passed, failure, .. } = &self.hold().validation;
        let Some(test) = tests.iter().find(|test| !passed.contains(&test.name)) else { return Ok(()) };
        failure.clone().map_or(Ok(()), |failure| Err(Person::ValidationFailed(failure)))?;
        self.run_test(test, prepare).map(|never| match never {})
    }

    /// Takes the test one run further.
    pub fn run_test(
        &mut self,
        test: &Test,
        prepare: impl FnOnce(&mut Self) -> Result<(), Reason>,
    ) -> Result<Infallible, Reason> {
        let (view, validation, task) = (self.view, self.hold().validation.clone(), Task::Validate(test.name.clone()));
        let waiting = |wait| Reason::from(Working::Testing(test.name.clone(), wait));
        if let Some(attempt) = validation.unjudged().filter(|attempt| attempt.test == test.name) {
            self.note(test, TestStage::Finished(attempt.clone()));
            return Err(waiting(TestWait::Outcome));
        }
        let attempt = validation.attempts.iter().filter(|attempt| attempt.test == test.name).count();
        if let Some((name, run)) = self.find_run(|run| run.task == task && run.failure.is_none()) {
            self.follow_test(test, &name, &run, prepare)?;
            return Err(match view.trouble(&name) {
                Some(trouble) => Person::CannotStart { pod: name, trouble }.into(),
                None => running(test, &run, attempt),
            });
        }
        if !test.spans_nodes() && validation.failures(&test.name).count() >= RUNS_TO_CONFIRM {
            self.note(test, TestStage::Ready);
            return Err(waiting(TestWait::Outcome));
        }
        self.note(test, TestStage::Preparing);
        prepare(self)?;
        self.await_turn()?;
        self.activity().map_or(Ok(()), Err)?;

        let place =
            view.test_grants().member.as_ref().filter(|(claim, name, _)| (claim, name) == (&self.claim, &test.name));
        let member = place.map(|(.., member)| member.clone());
        if test.spans_nodes() && member.is_none() {
            self.note(test, TestStage::Ready);
            self.hold().validation.ready_since.get_or_insert(view.now);
            return Err(waiting(TestWait::Group));
        }
        let group = member.as_ref().map(|member| format!("{}-", member.group)).unwrap_or_default();
        let stem = format!("validate-{}-{group}{}", test.name, view.node.name);
        // These take a node that has no jobs, and do not drain it.
        let outage =
            !matches!(self.claim, ClaimId::NewNode | ClaimId::IdleTest | ClaimId::Partner | ClaimId::HealthGate);
        let job = Job { stem, task, outage, reboots: false, attempt: attempt as u32, timeout: test.timeout };
        let (name, run) = self.record_run(job)?;
        let run = Run { member, ..run };
        self.put_run(&name, run.clone());
        self.create_pod(&name, &run);
        self.hold().validation.ready_since = None;
        self.note(test, TestStage::Running { member: run.member.clone(), has_started: false });
        Err(running(test, &run, attempt))
    }

    fn follow_test(
        &mut self,
        test: &Test,
        name: &str,
        run: &Run,
        prepare: impl FnOnce(&mut Self) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let (view, pod) = (self.view, self.view.pod(name));
        if let Some(pod) = pod {
            self.keep_run(name);
            let is_retried = pod.was_rejected && view.reached(after(pod.changed, REJECTION_RETRY));
            self.needs.effects.extend(view.deletion(name).filter(|_| is_retried));
        } else {
            self.note(test, TestStage::Preparing);
            prepare(self)?;
            self.await_turn()?;
            self.create_pod(name, run);
        }
        let has_started = pod.is_some_and(|pod| !pod.is_pending() && !pod.was_rejected);
        self.note(test, TestStage::Running { member: run.member.clone(), has_started });
        Ok(())
    }

    pub fn note(&mut self, test: &Test, stage: TestStage) {
        self.needs.demand.test = Some((test.name.clone(), stage));
    }
}

fn running(test: &Test, run: &Run, earlier: usize) -> Reason {
    match (run.member.as_ref().map_or(1, |member| member.size), earlier) {
        (1, 0) => Working::Validating(test.name.clone()).into(),
        (nodes, _) => Working::Testing(test.name.clone(), TestWait::Run { nodes, number: earlier + 1 }).into(),
    }
}

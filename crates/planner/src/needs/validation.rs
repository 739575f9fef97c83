//! Validating a node by test pods, one after another.

use jiff::SignedDuration;

use super::{Builder, Job};
use crate::{ClaimId, Person, Reason, Task, Test, ValidationState, Working, after};

/// A kubelet rejects a pod that asks for GPUs until the device plugin is back.
const REJECTION_RETRY: SignedDuration = SignedDuration::from_secs(15);

impl Builder<'_> {
    /// Succeeds once every test has passed. `prepare` must succeed before each pod is created.
    pub fn validate(
        &mut self,
        tests: &[&Test],
        prepare: impl FnOnce(&mut Self) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let (view, ValidationState { passed, failure }) = (self.view, self.hold().validation.clone());
        let Some(test) = tests.iter().find(|test| !passed.contains(&test.name)) else { return Ok(()) };
        failure.map_or(Ok(()), |failure| Err(Person::ValidationFailed(failure)))?;
        let task = Task::Validate(test.name.clone());
        let run = self.find_run(|run| run.task == task && run.failure.is_none());
        match run.as_ref().and_then(|(name, _)| Some((name, view.pod(name)?))) {
            Some((name, pod)) => {
                self.keep_run(name);
                let is_retried = pod.was_rejected && view.reached(after(pod.changed, REJECTION_RETRY));
                self.needs.effects.extend(view.deletion(name).filter(|_| is_retried));
            }
            None => {
                prepare(self)?;
                self.await_turn()?;
                if let Some((name, run)) = &run {
                    self.create_pod(name, run);
                } else {
                    self.activity().map_or(Ok(()), Err)?;
                    let stem = format!("validate-{}-{}", test.name, view.node.name);
                    let outage = self.claim != ClaimId::NewNode;
                    self.start(Job { stem, task, outage, reboots: false, attempt: 0, timeout: test.timeout })?;
                }
            }
        }
        Err(match run.and_then(|(pod, _)| Some((view.trouble(&pod)?, pod))) {
            Some((trouble, pod)) => Person::CannotStart { pod, trouble }.into(),
            None => Working::Validating(test.name.clone()).into(),
        })
    }
}

//! Folds test pods that have ended into their claims' holds, and what the scheduler has made of them.

use jiff::SignedDuration;

use crate::view::{Progress, View};
use crate::{
    Answer, ClaimId, Effect, FailedTest, Failure, Figures, PodPhase, Run, Task, Test, TestAttempt, TestFault,
    TestOutcome, TestResult, ValidationState, WorkPod, after,
};

const KEPT_ATTEMPTS: usize = 24;
/// A node whose pods are always taken away is not tried for ever.
const MAX_INTERRUPTIONS: usize = 5;
/// How long a group waits for a member that says why it cannot start.
const START_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
const READ_RETRY: SignedDuration = SignedDuration::from_secs(10);
const READ_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub(crate) fn observe(view: &mut View) {
    for (name, run) in view.node.state.record.runs.iter().filter(|(_, run)| run.failure.is_none()) {
        if let Task::Validate(test) = &run.task
            && !extend_deadline(view, name, run, test)
        {
            end_run(view, name, run, test);
        }
    }
    for claim in view.node.state.record.holds.keys() {
        take_judgement(view, claim);
        take_verdict(view, claim);
    }
    let (node, is_released, record) = (view.node, view.is_released(), &mut view.state.record);
    for result in record.results.values_mut() {
        result.fault.take_if(|_| is_released);
        result.fault.iter_mut().for_each(|fault| fault.is_open &= fault.boot == node.boot_id && !node.state.resume);
    }
    // A request that has failed is over, and its failure says for how long it keeps the node.
    let retried = record.holds.iter_mut().filter(|(claim, _)| !matches!(claim, ClaimId::Validation(_)));
    for validation in retried.map(|(_, hold)| &mut hold.validation).filter(|_| node.state.resume) {
        if validation.failure.take().is_some() {
            validation.attempts.clear();
        }
    }
}

fn validation<'v>(view: &'v mut View, claim: &ClaimId) -> Option<&'v mut ValidationState> {
    view.state.record.holds.get_mut(claim).map(|hold| &mut hold.validation)
}

/// The time that an image took to pull is not the node's to make up.
fn extend_deadline(view: &mut View, name: &str, run: &Run, test: &str) -> bool {
    let running = view.pod(name).filter(|pod| pod.phase == PodPhase::Running && view.is_overdue(run));
    let deadline = running.zip(view.rules().validation.test(test)).map(|(pod, test)| after(pod.changed, test.timeout));
    let Some(deadline) = deadline.filter(|deadline| !view.reached(*deadline)) else { return false };
    view.state.record.runs.entry(name.to_owned()).and_modify(|run| run.deadline = Some(deadline));
    true
}

fn end_run(view: &mut View, name: &str, run: &Run, test_name: &str) {
    let (test, now) = (view.rules().validation.test(test_name), view.now);
    let is_called_off = run.member.as_ref().is_some_and(|it| view.test_grants().judgements.contains_key(&it.group));
    let ending = if is_called_off { Some(TestOutcome::Interrupted) } else { ending(view, name, run) };
    let Some((outcome, figures)) = ending.and_then(|outcome| read_output(view, name, run, test, outcome)) else {
        return;
    };
    view.effects.extend(view.stop(name));
    view.state.record.runs.remove(name);
    // A pod that will not stop keeps its run, so that it keeps the cordon and a repair knows to pass it.
    if view.pod(name).is_some_and(WorkPod::is_live) {
        let failure = Failure { at: now, cause: outcome.cause().to_owned(), revision: String::new(), pod_kept: false };
        view.state.record.runs.insert(name.to_owned(), Run { failure: Some(failure), ..run.clone() }.into());
    }
    let is_compared = run.member.is_some() || outcome == TestOutcome::Passed && !figures.is_empty();
    let Some(ValidationState { attempts, .. }) = validation(view, &run.claim) else { return };
    attempts.drain(..attempts.len().saturating_sub(KEPT_ATTEMPTS - 1));
    attempts.iter_mut().for_each(|earlier| earlier.figures.clear());
    let (test, pod, member) = (test_name.to_owned(), name.to_owned(), run.member.clone());
    attempts.push(TestAttempt { test, pod, member, ended: now, outcome, figures, is_judged: !is_compared });
    if !is_compared {
        settle(view, &run.claim);
    }
}

/// How the node's own pod has ended, if it has.
fn ending(view: &View, name: &str, run: &Run) -> Option<TestOutcome> {
    let (pod, trouble) = (view.pod(name), view.trouble(name));
    let has_started = pod.is_some_and(|pod| !pod.is_pending() && !pod.was_rejected);
    let is_group_tired = || run.member.as_ref().is_some_and(|it| view.reached(after(it.since, START_PATIENCE)));
    let not_run = |cause: &str| TestOutcome::NotRun(format!("pod {name}: {cause}"));
    Some(match view.progress(name, run) {
        // A test that is told to stop may well exit with 0.
        Progress::Succeeded | Progress::Lost if pod.is_some_and(|pod| pod.leaving) => TestOutcome::Interrupted,
        Progress::Succeeded => TestOutcome::Passed,
        Progress::Failed { .. } if has_started && let Some(trouble) = &trouble => not_run(&trouble.to_string()),
        Progress::Failed { cause, .. } if has_started => TestOutcome::Failed(format!("pod {name}: {cause}")),
        Progress::Failed { cause, .. } if view.is_overdue(run) || is_group_tired() => not_run(&cause),
        Progress::TimedOut if has_started && trouble.is_none() => {
            TestOutcome::TimedOut(format!("pod {name} ran out of time"))
        }
        Progress::TimedOut => {
            TestOutcome::NotRun(trouble.map_or("its pod did not start in time".to_owned(), |it| it.to_string()))
        }
        _ => TestOutcome::NotRun(trouble.filter(|_| is_group_tired())?.to_string()),
    })
}

/// `None` until the log has been read.
fn read_output(
    view: &mut View,
    name: &str,
    run: &Run,
    test: Option<&Test>,
    outcome: TestOutcome,
) -> Option<(TestOutcome, Figures)> {
    // A broken link ends a group's programs before they print anything, and only further runs can tell whose it is.
    let is_read = outcome == TestOutcome::Passed || matches!(outcome, TestOutcome::Failed(_)) && run.member.is_none();
    let Some((format, pod)) = test.and_then(|test| test.output).filter(|_| is_read).zip(view.pod(name)) else {
        return Some((outcome, Figures::new()));
    };
    let output = match view.facts.answers.get(name) {
        Some((_, Answer::Output(output))) => output.clone(),
        Some((at, Answer::NotTaken(cause))) if *at >= after(pod.changed, READ_PATIENCE) => Err(cause.clone()),
        Some((at, Answer::NotTaken(_))) if !view.reached(after(*at, READ_RETRY)) => return None,
        _ => {
            view.effects.push(Effect::ReadOutput { pod: name.to_owned(), format });
            return None;
        }
    };
    Some(match output {
        Ok(output) => (output.failure.map_or(outcome, TestOutcome::Failed), output.figures),
        Err(cause) => (TestOutcome::Unreadable(format!("pod {name}: {cause}")), Figures::new()),
    })
}

/// The outcome of the whole run takes the place of the node's own.
fn take_judgement(view: &mut View, claim: &ClaimId) {
    let judgements = &view.test_grants().judgements;
    let last = validation(view, claim).and_then(|it| it.attempts.last_mut());
    if let Some(attempt) = last.filter(|attempt| !attempt.is_judged)
        && let Some(judgement) = judgements.get(attempt.id())
    {
        (attempt.outcome, attempt.figures) = (judgement.outcome.clone(), judgement.figures.clone());
        attempt.is_judged = true;
        settle(view, claim);
    }
}

/// Concludes the test if its last run leaves no doubt.
fn settle(view: &mut View, claim: &ClaimId) {
    let Some(attempts) = validation(view, claim).map(|it| it.attempts.clone()) else { return };
    let Some(last) = attempts.last() else { return };
    let interruptions = attempts.iter().rev().take_while(|it| it.outcome == TestOutcome::Interrupted).count();
    // A speed varies from run to run, and a node that is only being tested has done nothing to be suspected of.
    let is_suspected = !matches!(claim, ClaimId::IdleTest | ClaimId::Validation(_));
    let is_certain = is_suspected && last.member.is_none() && !matches!(last.outcome, TestOutcome::Slow(_));
    match &last.outcome {
        TestOutcome::Passed => conclude(view, claim, TestOutcome::Passed),
        _ if *claim == ClaimId::Partner => {}
        TestOutcome::Interrupted if interruptions < MAX_INTERRUPTIONS => {}
        TestOutcome::Interrupted => {
            conclude(view, claim, TestOutcome::NotRun("its pods keep being removed".to_owned()))
        }
        outcome if outcome.is_failure() && !is_certain => {}
        outcome => conclude(view, claim, outcome.clone()),
    }
}

fn take_verdict(view: &mut View, claim: &ClaimId) {
    let verdicts = &view.test_grants().verdicts;
    if let Some(outcome) = validation(view, claim).and_then(|it| verdicts.get(&it.unconcluded()?.pod)) {
        conclude(view, claim, outcome.clone());
    }
}

/// Stores how the test of the claim's last run has come out, for the claim and for the node.
fn conclude(view: &mut View, claim: &ClaimId, outcome: TestOutcome) {
    let (now, boot, tests) = (view.now, view.node.boot_id.clone(), &view.rules().validation);
    // An idle node is not drained, and another's pod may be what uses up its memory or its network.
    let is_shared = view.facts.workloads.as_ref().is_none_or(|pods| pods.values().any(|pod| !pod.is_daemon()));
    let Some(validation) = validation(view, claim) else { return };
    let Some(last) = validation.attempts.last().cloned() else { return };
    let (test, is_request) = (tests.test(&last.test), matches!(claim, ClaimId::Validation(_)));
    let only_reports = test.is_some_and(|test| test.only_reports);
    validation.ready_since = None;
    if outcome == TestOutcome::Passed || only_reports && !is_request {
        validation.passed.insert(last.test.clone());
    } else {
        let (started, cause) = (outcome.is_failure() && !only_reports, outcome.cause().to_owned());
        let is_inconclusive = !started && (outcome.is_failure() || matches!(outcome, TestOutcome::Inconclusive(_)));
        validation.failure = Some(FailedTest { test: last.test.clone(), cause, started, is_inconclusive });
    }

    // After an update or a repair, the claim itself deals with the failure.
    let is_fault = match outcome {
        TestOutcome::Slow(_) if is_request => true,
        TestOutcome::Slow(_) if is_shared => false,
        _ => outcome.is_failure() && *claim == ClaimId::IdleTest,
    };
    // Without a drain, the built-in test covers little of the memory.
    let is_partial = test == Some(Test::built_in()) && !view.record().drained;
    let stands =
        |it: &TestResult| outcome != TestOutcome::Passed || is_partial && matches!(it.outcome, TestOutcome::Failed(_));
    let results = &mut view.state.record.results;
    let earlier = results.remove(&last.test).filter(|it| stands(it));
    let revision = test.map(|test| test.revision.clone()).unwrap_or_default();
    let result = match earlier {
        // A run that proves nothing does not wipe out a failure.
        Some(earlier) if earlier.outcome.is_failure() && !outcome.is_failure() => {
            let figures = if earlier.revision == revision { earlier.figures } else { Figures::new() };
            TestResult { at: now, revision, figures, ..*earlier }
        }
        earlier => {
            let raised = (is_fault && !only_reports).then_some(TestFault { since: now, boot, is_open: true });
            let earlier = earlier.and_then(|earlier| earlier.fault);
            let fault = earlier.clone().filter(|fault| fault.is_open).or(raised).or(earlier);
            let (run, nodes) = (last.id().to_owned(), last.nodes());
            TestResult { at: now, outcome, figures: last.figures, run, nodes, revision, fault }
        }
    };
    results.retain(|name, _| tests.test(name).is_some());
    results.insert(last.test, result.into());
}

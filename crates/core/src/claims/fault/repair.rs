//! One attempt at a repair, from the logs before it to its outcome.

use std::convert::Infallible;

use super::episode_mut;
use super::ladder::Step;
use crate::digest::{digest, object_name};
use crate::drain::after;
use crate::planner::{Job, Pass, Progress};
use crate::{
    Answer, Attempt, ClaimId, Delegate, Effect, Order, Outcome, Reason, Remedy, Repairer, Request, RequestId,
    RequestProgress, ResetStage, Setback, Task, Trial,
};

/// How many finished attempts a record keeps. Only a person's requests to try again can make more.
const KEPT_TRIALS: usize = 64;

fn open_trial(pass: &Pass) -> Option<Trial> {
    pass.record().episode.as_ref()?.open_trial().cloned()
}

fn replace_open_trial(pass: &mut Pass, trial: Option<Trial>) {
    let trials = &mut episode_mut(pass).trials;
    trials.pop();
    trials.extend(trial);
}

/// A request that NVSentinel made has no label of ours, and is known by its name.
fn request_of<'a>(pass: &Pass<'a>, attempt: &Attempt) -> Option<(&'a RequestId, &'a Request)> {
    pass.facts.requests.iter().find(|(id, request)| match &request.attempt {
        Some(label) => *label == attempt.id,
        None => id.name == attempt.name && attempt.id == attempt.name,
    })
}

/// Records what has become of the open attempt's resource.
pub(super) fn absorb(pass: &mut Pass) {
    let Some(mut trial) = open_trial(pass) else { return };
    let runs = request_of(pass, &trial.attempt).map(|(id, _)| pass.runs_of(&id.claim())).unwrap_or_default();
    let attempt = &trial.attempt;
    let (name, outcome) = match (pass.record().delegated.contains_key(&attempt.id), request_of(pass, attempt)) {
        (true, _) => match pass.facts.delegates.get(&attempt.id) {
            None | Some(Delegate::Unwatchable(_)) => return,
            Some(Delegate::Absent) => (None, None),
            Some(Delegate::Present { name, status, message, .. }) => match status.as_str() {
                "True" => (Some(name), Some(Outcome::Succeeded)),
                "False" => (Some(name), Some(Outcome::Failed(message.clone()))),
                _ => (Some(name), is_overdue(pass, attempt).then_some(Outcome::TimedOut)),
            },
        },
        (false, None) => (None, None),
        (false, Some((id, request))) if request.is_deleted => (Some(&id.name), Some(Outcome::Deleted)),
        (false, Some((id, request))) => match &request.progress {
            Some(RequestProgress::Succeeded) => (Some(&id.name), Some(Outcome::Succeeded)),
            Some(RequestProgress::TimedOut) => (Some(&id.name), Some(Outcome::TimedOut)),
            Some(RequestProgress::Failed(Setback::Withdrawn, _)) if trial.withdrawn => {
                return replace_open_trial(pass, None);
            }
            Some(RequestProgress::Failed(_, cause)) => (Some(&id.name), Some(Outcome::Failed(cause.clone()))),
            _ => (Some(&id.name), None),
        },
    };
    let outcome = match (name, pass.facts.answers.get(&attempt.id)) {
        (Some(name), _) => {
            (trial.attempt.name, trial.seen) = (name.clone(), true);
            outcome
        }
        (None, _) if trial.seen => Some(Outcome::Deleted),
        (None, Some((_, Answer::Refused(cause)))) => Some(Outcome::Failed(cause.clone())),
        (None, _) => None,
    };
    // A signal's run is still recorded in the first pass that sees its result.
    trial.signalled |= outcome.is_some() && runs.iter().any(|(_, run)| matches!(run.task, Task::Signal(_)));
    trial.attempt.ended = outcome.map(|outcome| (pass.now, outcome));
    replace_open_trial(pass, Some(trial));
}

fn is_overdue(pass: &mut Pass, attempt: &Attempt) -> bool {
    match pass.rules().repair.actions.get(&attempt.action) {
        Some(Remedy { by: Repairer::Other { timeout: Some(timeout), .. }, .. }) => {
            pass.reached(after(attempt.since, *timeout))
        }
        _ => false,
    }
}

/// Whether it is too late to withdraw the attempt. What another controller has done, we cannot tell.
fn has_begun(pass: &Pass, trial: &Trial) -> bool {
    let id = &trial.attempt.id;
    let Some((request_id, request)) = request_of(pass, &trial.attempt) else {
        return trial.seen || pass.record().delegated.contains_key(id) && !pass.facts.delegates.contains_key(id);
    };
    let claim = request_id.claim();
    let was_turned_down = |name: &str, run: &crate::Run| {
        matches!(pass.facts.answers.get(name), Some((_, Answer::NotTaken(_) | Answer::Refused(_))))
            && !matches!(&run.task, Task::Signal(signal) if signal.request_id.is_some())
    };
    let has_started = |(name, run): &(String, crate::Run)| match &run.reboot {
        Some(_) if was_turned_down(name, run) => false,
        Some(reboot) => run.failure.is_none() && (reboot.issued || reboot.from != pass.node.boot_id),
        None => pass.facts.work_pods.get(name).is_some_and(|pod| !pod.is_pending()),
    };
    request.is_issued()
        || pass.runs_of(&claim).iter().any(has_started)
        || pass
            .record()
            .reset
            .as_ref()
            .is_some_and(|reset| reset.claim == claim && (reset.attempt > 0 || reset.stage == ResetStage::Restoring))
}

/// Drops an attempt that has not begun and is no longer what the faults call for. Its request is then withdrawn.
pub(super) fn reconsider(pass: &mut Pass, wanted: Option<&Step>) {
    let Some(trial) = open_trial(pass).filter(|trial| !has_begun(pass, trial)) else { return };
    let is_same = |step: &&Step| step.group == trial.attempt.group && step.remedy.kind() == trial.attempt.kind;
    let kept = wanted.filter(is_same).map(|step| Trial {
        covers: step.covers.clone(),
        boot: pass.node.boot_id.clone(),
        withdrawn: false,
        ..trial.clone()
    });
    let has_pod = |(id, _): (&RequestId, _)| pass.runs_of(&id.claim()).iter().any(|(pod, _)| pass.has_pod(pod));
    if kept.is_none() && request_of(pass, &trial.attempt).is_some_and(has_pod) {
        return replace_open_trial(pass, Some(Trial { withdrawn: true, ..trial }));
    }
    // One of NVSentinel's has no label that would tell it from a person's.
    if let Some((id, request)) =
        request_of(pass, &trial.attempt).filter(|(_, it)| kept.is_none() && it.attempt.is_none())
    {
        pass.mark_cancelled(id.claim(), &request.uid);
    }
    replace_open_trial(pass, kept);
}

/// Succeeds if no attempt has a resource that is at work.
pub(super) fn follow(pass: &mut Pass, claim: &ClaimId) -> Result<(), Reason> {
    let Some(Trial { attempt, seen, .. }) = open_trial(pass) else { return Ok(()) };
    let requested = Reason::Repairing { kind: attempt.kind.clone(), name: attempt.name.clone() };
    if let Some(delegation) = pass.record().delegated.get(&attempt.id).cloned() {
        return match pass.delegate(&attempt.id, &delegation.resource, true) {
            Some(Delegate::Unwatchable(cause)) => Err(Reason::WriteRefused(cause.clone())),
            Some(Delegate::Absent) => Ok(()),
            // A new leader says what the last one said, while its watch starts.
            None if !seen => pass.await_turn_outside(claim).and(Err(requested)),
            None | Some(Delegate::Present { .. }) => Err(requested),
        };
    }
    match request_of(pass, &attempt).and_then(|(id, _)| pass.plan.reasons.get(&id.claim())) {
        Some(Reason::Complete | Reason::RequestFailed(_)) => Err(Reason::Concluding),
        Some(reason) => Err(reason.clone()),
        None if seen => Err(requested),
        None => Ok(()),
    }
}

/// Records an attempt at `step`, unless one is open already, and creates its resource.
pub(super) fn begin(pass: &mut Pass, claim: &ClaimId, step: Step) -> Result<Infallible, Reason> {
    let trial = match open_trial(pass) {
        Some(trial) => trial,
        None => {
            collect_logs(pass, claim)?;
            record_trial(pass, &step)
        }
    };
    let attempt = trial.attempt;
    let reason = Reason::Repairing { kind: attempt.kind.clone(), name: attempt.name.clone() };
    if let Repairer::Other { resource, .. } = &step.remedy.by {
        // Until the watch says that there is none, a create could be the second.
        if pass.delegate(&attempt.id, resource, true) != Some(&Delegate::Absent) {
            return Err(reason);
        }
        pass.await_turn_outside(claim)?;
    }
    let incident = episode_mut(pass).incident.clone();
    let order = Order { attempt, incident, fault: step.fault.id.clone(), gpu: step.gpu };
    pass.plan.effects.push(Effect::RequestRepair(Box::new(order)));
    Err(reason)
}

fn record_trial(pass: &mut Pass, step: &Step) -> Trial {
    let (node, now) = (pass.node, pass.now);
    let episode = episode_mut(pass);
    let id = digest([&episode.incident, &now.to_string(), &step.group, &episode.trials.len().to_string()]);
    let attempt = Attempt {
        name: object_name(&format!("maintenance-{}", node.name), &id),
        id,
        kind: step.remedy.kind().to_owned(),
        action: step.action.to_owned(),
        group: step.group.clone(),
        since: now,
        ended: None,
    };
    let trial = Trial { attempt, boot: node.boot_id.clone(), covers: step.covers.clone(), ..Trial::default() };
    // The record must stay small, and an occurrence that has closed never opens again.
    episode.trials.iter_mut().for_each(|trial| trial.covers.retain(|id| episode.faults.contains_key(id)));
    if episode.trials.len() >= KEPT_TRIALS {
        episode.trials.remove(0);
        episode.logs_after = None;
    }
    episode.trials.push(trial.clone());
    trial
}

/// Succeeds once the pod has ended in any way, or cannot run.
pub(super) fn collect_logs(pass: &mut Pass, claim: &ClaimId) -> Result<(), Reason> {
    let trials = episode_mut(pass).trials.len();
    let Some(timeout) = pass.rules().repair.logs_timeout.filter(|_| episode_mut(pass).logs_after != Some(trials))
    else {
        return Ok(());
    };
    let run = pass.runs_of(claim).into_iter().rfind(|(_, run)| run.task == Task::CollectLogs);
    match run.as_ref().map(|(pod, run)| (pod, run, pass.progress(pod, run))) {
        Some((pod, _, Progress::UnderWay)) => pass.keep_run(pod),
        Some((pod, run, Progress::Uncreated)) => pass.create_pod(pod, run),
        None if pass.node.ready => {
            pass.await_turn(claim)?;
            let stem = format!("logs-{}", pass.node.name);
            pass.start(
                claim,
                Job { stem, task: Task::CollectLogs, outage: false, reboots: false, attempt: 0, timeout },
            )?;
        }
        _ => {
            episode_mut(pass).logs_after = Some(trials);
            return Ok(());
        }
    }
    Err(Reason::CollectingLogs)
}

//! One attempt at a repair, from the logs before it to its outcome.

use std::convert::Infallible;

use super::ladder::Step;
use crate::needs::{Builder, Job};
use crate::view::{Progress, View};
use crate::{
    Answer, Attempt, Delegate, Done, Effect, Episode, Order, Outcome, Reason, Remedy, Repairer, Request, RequestId,
    RequestProgress, ResetStage, Setback, Task, Trial, Working, after, digest, object_name,
};

/// How many finished attempts a record keeps. Only a person's requests to try again can make more.
const KEPT_TRIALS: usize = 64;

fn replace_open_trial(episode: &mut Episode, trial: Option<Trial>) {
    episode.trials.pop();
    episode.trials.extend(trial);
}

/// A request that NVSentinel made has no label of ours, and is known by its name.
fn request_of<'a>(view: &View<'a>, attempt: &Attempt) -> Option<(&'a RequestId, &'a Request)> {
    view.facts.requests.iter().find(|(id, request)| match &request.attempt {
        Some(label) => *label == attempt.id,
        None => id.name == attempt.name && attempt.id == attempt.name,
    })
}

/// Records what has become of the open attempt's resource.
pub(super) fn absorb(view: &View, episode: &mut Episode) {
    let Some(mut trial) = episode.open_trial().cloned() else { return };
    let request = request_of(view, &trial.attempt).map(|(id, _)| id.claim());
    let attempt = &trial.attempt;
    let (name, outcome) = match (view.record().delegated.contains_key(&attempt.id), request_of(view, attempt)) {
        (true, _) => match view.facts.delegates.get(&attempt.id) {
            None | Some(Delegate::Unwatchable(_)) => return,
            Some(Delegate::Absent) => (None, None),
            Some(Delegate::Present { name, status, message, .. }) => match status.as_str() {
                "True" => (Some(name), Some(Outcome::Succeeded)),
                "False" => (Some(name), Some(Outcome::Failed(message.clone()))),
                _ => (Some(name), is_overdue(view, attempt).then_some(Outcome::TimedOut)),
            },
        },
        (false, None) => (None, None),
        (false, Some((id, request))) if request.is_deleted => (Some(&id.name), Some(Outcome::Deleted)),
        (false, Some((id, request))) => match &request.progress {
            Some(RequestProgress::Succeeded) => (Some(&id.name), Some(Outcome::Succeeded)),
            Some(RequestProgress::TimedOut) => (Some(&id.name), Some(Outcome::TimedOut)),
            Some(RequestProgress::Failed(Setback::Withdrawn, _)) if trial.withdrawn => {
                return replace_open_trial(episode, None);
            }
            Some(RequestProgress::Failed(_, cause)) => (Some(&id.name), Some(Outcome::Failed(cause.clone()))),
            _ => (Some(&id.name), None),
        },
    };
    let outcome = match (name, view.facts.answers.get(&attempt.id)) {
        (Some(name), _) => {
            (trial.attempt.name, trial.seen) = (name.clone(), true);
            outcome
        }
        (None, _) if trial.seen => Some(Outcome::Deleted),
        (None, Some((_, Answer::Refused(cause)))) => Some(Outcome::Failed(cause.clone())),
        (None, _) => None,
    };
    // A signal's run is still recorded in the first pass that sees its result.
    trial.signalled |= outcome.is_some()
        && request.is_some_and(|it| view.runs_of(&it).any(|(_, run)| matches!(run.task, Task::Signal(_))));
    trial.attempt.ended = outcome.map(|outcome| (view.now, outcome));
    replace_open_trial(episode, Some(trial));
}

fn is_overdue(view: &View, attempt: &Attempt) -> bool {
    match view.rules().repair.actions.get(&attempt.action) {
        Some(Remedy { by: Repairer::Other { timeout: Some(timeout), .. }, .. }) => {
            view.reached(after(attempt.since, *timeout))
        }
        _ => false,
    }
}

/// Whether it is too late to withdraw the attempt. What another controller has done, we cannot tell.
fn has_begun(view: &View, trial: &Trial) -> bool {
    let id = &trial.attempt.id;
    let Some((request_id, request)) = request_of(view, &trial.attempt) else {
        return trial.seen || view.record().delegated.contains_key(id) && !view.facts.delegates.contains_key(id);
    };
    let claim = request_id.claim();
    let was_turned_down = |name: &str, run: &crate::Run| {
        matches!(view.facts.answers.get(name), Some((_, Answer::NotTaken(_) | Answer::Refused(_))))
            && !matches!(&run.task, Task::Signal(signal) if signal.request_id.is_some())
    };
    let has_started = |(name, run): (&String, &crate::Run)| match &run.reboot {
        Some(_) if was_turned_down(name, run) => false,
        Some(reboot) => run.failure.is_none() && (reboot.issued || reboot.from != view.node.boot_id),
        None => view.facts.work_pods.get(name).is_some_and(|pod| !pod.is_pending()),
    };
    request.is_issued()
        || view.runs_of(&claim).any(has_started)
        || view
            .record()
            .reset
            .as_ref()
            .is_some_and(|reset| reset.claim == claim && (reset.attempt > 0 || reset.stage == ResetStage::Restoring))
}

/// Drops an attempt that has not begun and is no longer what the faults call for. Its request is then withdrawn.
pub(super) fn reconsider(view: &mut View, episode: &mut Episode, wanted: Option<&Step>) {
    let Some(trial) = episode.open_trial().cloned().filter(|trial| !has_begun(view, trial)) else { return };
    let is_same = |step: &&Step| step.group == trial.attempt.group && step.remedy.kind() == trial.attempt.kind;
    let kept = wanted.filter(is_same).map(|step| Trial {
        covers: step.covers.clone(),
        boot: view.node.boot_id.clone(),
        withdrawn: false,
        ..trial.clone()
    });
    let has_pod = |(id, _): (&RequestId, _)| view.runs_of(&id.claim()).any(|(pod, _)| view.has_pod(pod));
    if kept.is_none() && request_of(view, &trial.attempt).is_some_and(has_pod) {
        return replace_open_trial(episode, Some(Trial { withdrawn: true, ..trial }));
    }
    // One of NVSentinel's has no label that would tell it from a person's.
    if let Some((id, request)) =
        request_of(view, &trial.attempt).filter(|(_, it)| kept.is_none() && it.attempt.is_none())
    {
        view.state.record.cancelled.insert(id.claim(), request.uid.clone());
    }
    replace_open_trial(episode, kept);
}

/// Succeeds if no attempt has a resource that is at work.
pub(super) fn follow(b: &mut Builder, episode: &Episode) -> Result<(), Reason> {
    let (view, Some(Trial { attempt, seen, .. })) = (b.view, episode.open_trial()) else { return Ok(()) };
    let requested = Reason::Working(Working::Repairing { kind: attempt.kind.clone(), name: attempt.name.clone() });
    if let Some(delegation) = view.record().delegated.get(&attempt.id) {
        return match b.delegate(&attempt.id, &delegation.resource, true) {
            Some(Delegate::Unwatchable(cause)) => Err(Reason::Working(Working::WriteRefused(cause.clone()))),
            Some(Delegate::Absent) => Ok(()),
            // A new leader says what the last one said, while its watch starts.
            None if !seen => b.await_turn_outside().and(Err(requested)),
            None | Some(Delegate::Present { .. }) => Err(requested),
        };
    }
    match request_of(view, attempt).and_then(|(id, _)| view.reasons.get(&id.claim())) {
        Some(Reason::Done(Done::Complete | Done::RequestFailed(_))) => Err(Reason::Working(Working::Concluding)),
        Some(reason) => Err(reason.clone()),
        None if *seen => Err(requested),
        None => Ok(()),
    }
}

/// Records an attempt at `step`, unless one is open already, and creates its resource.
pub(super) fn begin(b: &mut Builder, episode: &mut Episode, step: Step) -> Result<Infallible, Reason> {
    let Trial { attempt, .. } = match episode.open_trial() {
        Some(trial) => trial.clone(),
        None => collect_logs(b, episode).map(|()| record_trial(b.view, episode, &step))?,
    };
    let reason = Reason::Working(Working::Repairing { kind: attempt.kind.clone(), name: attempt.name.clone() });
    if let Repairer::Other { resource, .. } = &step.remedy.by {
        // Until the watch says that there is none, a create could be the second.
        if b.delegate(&attempt.id, resource, true) != Some(&Delegate::Absent) {
            return Err(reason);
        }
        b.await_turn_outside()?;
    }
    let order = Order { attempt, incident: episode.incident.clone(), fault: step.fault.id.clone(), gpu: step.gpu };
    b.needs.effects.push(Effect::RequestRepair(Box::new(order)));
    Err(reason)
}

fn record_trial(&View { node, now, .. }: &View, episode: &mut Episode, step: &Step) -> Trial {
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
pub(super) fn collect_logs(b: &mut Builder, episode: &mut Episode) -> Result<(), Reason> {
    let (view, trials) = (b.view, Some(episode.trials.len()));
    let Some(timeout) = view.rules().repair.logs_timeout.filter(|_| episode.logs_after != trials) else {
        return Ok(());
    };
    let run = b.find_run(|run| run.task == Task::CollectLogs);
    match run.as_ref().map(|(pod, run)| (pod, run, view.progress(pod, run))) {
        Some((pod, _, Progress::UnderWay)) => b.keep_run(pod),
        Some((pod, run, Progress::Uncreated)) => b.create_pod(pod, run),
        None if view.node.ready => {
            b.await_turn()?;
            let stem = format!("logs-{}", view.node.name);
            b.start(Job { stem, task: Task::CollectLogs, outage: false, reboots: false, attempt: 0, timeout })?;
        }
        _ => {
            episode.logs_after = trials;
            return Ok(());
        }
    }
    Err(Working::CollectingLogs.into())
}

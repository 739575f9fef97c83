//! One attempt at a repair, from the logs before it to its outcome.

use std::convert::Infallible;

use super::ladder::Step;
use crate::needs::Builder;
use crate::view::View;
use crate::{
    Answer, Attempt, AttemptSummary, Delegate, Done, Effect, FailureKind, IncidentRecord, Outcome, Reason, Remedy,
    RepairOrder, Repairer, Request, RequestId, RequestProgress, ResetStage, Task, Working, after, digest, object_name,
};

/// How many finished attempts a record keeps. Only a person's requests to try again can make more.
const KEPT_ATTEMPTS: usize = 64;

fn replace_open_attempt(incident: &mut IncidentRecord, attempt: Option<Attempt>) {
    incident.attempts.pop();
    incident.attempts.extend(attempt);
}

/// A request that NVSentinel made has no label of ours, and is known by its name.
fn request_of<'a>(view: &View<'a>, attempt: &AttemptSummary) -> Option<(&'a RequestId, &'a Request)> {
    view.facts.requests.iter().find(|(id, request)| match &request.attempt {
        Some(label) => *label == attempt.id,
        None => id.name == attempt.name && attempt.id == attempt.name,
    })
}

/// Records what has become of the open attempt's resource.
pub(super) fn absorb(view: &View, incident: &mut IncidentRecord) {
    let Some(mut attempt) = incident.open_attempt().cloned() else { return };
    let (summary, request) = (&attempt.summary, request_of(view, &attempt.summary));
    let (name, outcome) = match (view.record().delegated.contains_key(&summary.id), request) {
        (true, _) => match view.facts.delegates.get(&summary.id) {
            None | Some(Delegate::Unwatchable(_)) => return,
            Some(Delegate::Absent) => (None, None),
            Some(Delegate::Present { name, status, message, .. }) => match status.as_str() {
                "True" => (Some(name), Some(Outcome::Succeeded)),
                "False" => (Some(name), Some(Outcome::Failed(message.clone()))),
                _ => (Some(name), is_overdue(view, summary).then_some(Outcome::TimedOut)),
            },
        },
        (false, None) => (None, None),
        (false, Some((id, request))) if request.is_deleted => (Some(&id.name), Some(Outcome::Deleted)),
        (false, Some((id, request))) => match &request.progress {
            Some(RequestProgress::Succeeded) => (Some(&id.name), Some(Outcome::Succeeded)),
            Some(RequestProgress::TimedOut) => (Some(&id.name), Some(Outcome::TimedOut)),
            Some(RequestProgress::Failed(FailureKind::Withdrawn, _)) if attempt.withdrawn => {
                return replace_open_attempt(incident, None);
            }
            Some(RequestProgress::Failed(_, cause)) => (Some(&id.name), Some(Outcome::Failed(cause.clone()))),
            _ => (Some(&id.name), None),
        },
    };
    let outcome = match (name, view.facts.answers.get(&summary.id)) {
        (Some(name), _) => {
            (attempt.summary.name, attempt.seen) = (name.clone(), true);
            outcome
        }
        (None, _) if attempt.seen => Some(Outcome::Deleted),
        (None, Some((_, Answer::Refused(cause)))) => Some(Outcome::Failed(cause.clone())),
        (None, _) => None,
    };
    // A signal's run is still recorded in the first pass that sees its result.
    attempt.signalled |= outcome.is_some()
        && request.is_some_and(|(id, _)| view.runs_of(&id.claim()).any(|(_, run)| matches!(run.task, Task::Signal(_))));
    attempt.summary.ended = outcome.map(|outcome| (view.now, outcome));
    replace_open_attempt(incident, Some(attempt));
}

fn is_overdue(view: &View, attempt: &AttemptSummary) -> bool {
    match view.rules().repair.actions.get(&attempt.action) {
        Some(Remedy { by: Repairer::Other { timeout: Some(timeout), .. }, .. }) => {
            view.reached(after(attempt.since, *timeout))
        }
        _ => false,
    }
}

/// Whether it is too late to withdraw the attempt. What another controller has done, we cannot tell.
fn has_begun(view: &View, attempt: &Attempt) -> bool {
    let id = &attempt.summary.id;
    let Some((request_id, request)) = request_of(view, &attempt.summary) else {
        return attempt.seen || view.record().delegated.contains_key(id) && !view.facts.delegates.contains_key(id);
    };
    let claim = request_id.claim();
    let was_turned_down = |name: &str, run: &crate::Run| {
        matches!(
            view.facts.answers.get(name),
            Some((_, Answer::NotTaken(_) | Answer::Throttled(..) | Answer::Refused(_)))
        ) && !matches!(&run.task, Task::Signal(signal) if signal.request_id.is_some())
    };
    let has_started = |(name, run): (&String, &crate::Run)| match &run.reboot {
        Some(_) if was_turned_down(name, run) => false,
        Some(reboot) => run.failure.is_none() && (reboot.issued || reboot.from != view.node.boot_id),
        None => view.facts.work_pods.get(name).is_some_and(|pod| !pod.is_pending()),
    };
    let reset = view.record().reset.as_ref().filter(|reset| reset.claim == claim);
    request.is_issued()
        || view.runs_of(&claim).any(has_started)
        || reset.is_some_and(|reset| reset.attempt > 0 || reset.stage == ResetStage::Restoring)
}

/// Drops an attempt that has not begun and is no longer what the faults call for. Its request is then withdrawn.
pub(super) fn reconsider(view: &mut View, incident: &mut IncidentRecord, wanted: Option<&Step>) {
    let Some(attempt) = incident.open_attempt().cloned().filter(|attempt| !has_begun(view, attempt)) else { return };
    let is_same = |step: &&Step| step.group == attempt.summary.group && step.remedy.kind() == attempt.summary.kind;
    let kept = wanted.filter(is_same).map(|step| Attempt {
        covers: step.covers.clone(),
        boot: view.node.boot_id.clone(),
        withdrawn: false,
        ..attempt.clone()
    });
    let unwanted = request_of(view, &attempt.summary).filter(|_| kept.is_none());
    let has_pod = |(id, _): (&RequestId, _)| view.runs_of(&id.claim()).any(|(pod, _)| view.has_pod(pod));
    if unwanted.is_some_and(has_pod) {
        return replace_open_attempt(incident, Some(Attempt { withdrawn: true, ..attempt }));
    }
    // One of NVSentinel's has no label that would tell it from a person's.
    if let Some((id, request)) = unwanted.filter(|(_, it)| it.attempt.is_none()) {
        view.state.record.cancelled.insert(id.claim(), request.uid.clone());
    }
    replace_open_attempt(incident, kept);
}

/// Succeeds if no attempt has a resource that is at work.
pub(super) fn follow(b: &mut Builder, incident: &IncidentRecord) -> Result<(), Reason> {
    let (view, Some(Attempt { summary: attempt, seen, .. })) = (b.view, incident.open_attempt()) else { return Ok(()) };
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
pub(super) fn begin(b: &mut Builder, incident: &mut IncidentRecord, step: Step) -> Result<Infallible, Reason> {
    let Attempt { summary: attempt, .. } = match incident.open_attempt() {
        Some(attempt) => attempt.clone(),
        None => collect_logs(b, incident).map(|()| record_attempt(b.view, incident, &step))?,
    };
    let reason = Reason::Working(Working::Repairing { kind: attempt.kind.clone(), name: attempt.name.clone() });
    if let Repairer::Other { resource, .. } = &step.remedy.by {
        // Until the watch says that there is none, a create could be the second.
        if b.delegate(&attempt.id, resource, true) != Some(&Delegate::Absent) {
            return Err(reason);
        }
        b.await_turn_outside()?;
    }
    let order = RepairOrder { attempt, incident: incident.name.clone(), fault: step.fault.id.clone(), gpu: step.gpu };
    b.needs.effects.push(Effect::RequestRepair(Box::new(order)));
    Err(reason)
}

fn record_attempt(&View { node, now, .. }: &View, incident: &mut IncidentRecord, step: &Step) -> Attempt {
    let id = digest([&incident.name, &now.to_string(), &step.group, &incident.attempts.len().to_string()]);
    let summary = AttemptSummary {
        name: object_name(&format!("maintenance-{}", node.name), &id),
        id,
        kind: step.remedy.kind().to_owned(),
        action: step.action.to_owned(),
        group: step.group.clone(),
        since: now,
        ended: None,
    };
    let attempt = Attempt { summary, boot: node.boot_id.clone(), covers: step.covers.clone(), ..Attempt::default() };
    // The record must stay small, and an occurrence that has closed never opens again.
    incident.attempts.iter_mut().for_each(|attempt| attempt.covers.retain(|id| incident.faults.contains_key(id)));
    if incident.attempts.len() >= KEPT_ATTEMPTS {
        incident.attempts.remove(0);
        incident.logs_after = None;
    }
    incident.attempts.push(attempt.clone());
    attempt
}

/// Once before each attempt, if the policy asks for it.
pub(super) fn collect_logs(b: &mut Builder, incident: &mut IncidentRecord) -> Result<(), Reason> {
    let attempts = Some(incident.attempts.len());
    if let Some(timeout) = b.view.rules().repair.logs_timeout.filter(|_| incident.logs_after != attempts) {
        b.collect_logs(timeout)?;
        incident.logs_after = attempts;
    }
    Ok(())
}

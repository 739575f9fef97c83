//! The entries about work on the node: each repair, stage, reboot, reset and test.

use super::ongoing::Span;
use super::{Entry, EntryType, Writer, entry};
use crate::view::{Progress, View};
use crate::{Effect, InterruptKind, NodeState, Outcome, PodPhase, Run, Task};

fn describe(pod: &str, run: &Run) -> String {
    let what = match &run.task {
        Task::Stage { package, stage, .. } => format!("the stage {stage} of {}:{}", package.name, package.version),
        Task::Interrupt { packages, interrupt, .. } => {
            let how = match interrupt.kind {
                InterruptKind::Reboot => "a reboot",
                InterruptKind::Service | InterruptKind::RestartAllServices => "a restart of services",
                InterruptKind::Noop => "an interrupt that does nothing",
            };
            let packages: Vec<_> = packages.iter().map(|it| format!("{}:{}", it.name, it.version)).collect();
            format!("{how} for {}", packages.join(", "))
        }
        Task::Reboot => "a reboot".to_owned(),
        Task::ResetGpus(gpus) if gpus.is_empty() => "a reset of every GPU".to_owned(),
        Task::ResetGpus(gpus) => format!("a reset of {}", Vec::from_iter(gpus.iter().map(String::as_str)).join(", ")),
        Task::CollectLogs => "the collection of logs".to_owned(),
        Task::Validate(test) => format!("the test {test}"),
        Task::Verify { package, .. } => format!("the checks of {}:{}", package.name, package.version),
        Task::Signal(signal) => {
            let what = if run.reboot.is_some() { "a reboot" } else { "the machine's termination" };
            return format!("{what} by {}", if signal.manual { "a person" } else { "the provider" });
        }
    };
    format!("{what}, in pod {pod}")
}

const STARTED: &str = "started ";

pub(super) fn begin(w: &mut Writer, state: &NodeState) {
    // Work on a node that is in service is no part of its history.
    if w.ongoing.get(&Span::Cordon).is_none() {
        return;
    }
    if let Some(incident) = &state.record.incident
        && let Some(attempt) = incident.open_attempt().map(|attempt| &attempt.summary)
    {
        let message = format!("{STARTED}the repair {} by {} {}", attempt.action, attempt.kind, attempt.name);
        let begun = entry(EntryType::RepairStarted, w.kept_time(Some(attempt.since)), &message);
        w.add(Entry { claim: incident.claim().to_string(), id: attempt.id.clone(), ..begun });
    }
    for (name, run) in state.record.runs.iter().filter(|(_, run)| run.failure.is_none()) {
        let begun = w.entry(EntryType::StepStarted, &format!("{STARTED}{}", describe(name, run)));
        let begun = Entry { claim: w.of.facts.owner(&run.claim).to_string(), id: name.clone(), ..begun };
        if w.add(begun.clone()) && (run.reboot.is_some() || matches!(run.task, Task::Signal(_) | Task::ResetGpus(_))) {
            w.hazards.push(begun);
            w.news.needs_residents = true;
        }
    }
}

pub(super) fn end(w: &mut Writer) {
    let record = &w.state.record;
    let is_over = |it: &&Entry| record.runs.get(&it.id).is_none_or(|run| run.failure.is_some());
    let steps = w.ongoing.begun(EntryType::StepStarted).filter(is_over).map(|it| (step_outcome(w, &it.id), it));
    let open = record.incident.as_ref().and_then(|incident| incident.open_attempt());
    let is_over = |it: &&Entry| open.is_none_or(|attempt| attempt.summary.id != it.id);
    let repairs = w.ongoing.begun(EntryType::RepairStarted).filter(is_over);
    let repairs = repairs.map(|it| ((EntryType::RepairEnded, repair_outcome(w, &it.id)), it));
    let ended: Vec<_> = steps.chain(repairs).map(|(outcome, begun)| (outcome, begun.clone())).collect();
    for ((kind, how), begun) in ended {
        let message = format!("{}: {how}", begun.message.trim_start_matches(STARTED));
        w.end(begun, kind, &message, "");
    }
}

fn step_outcome(w: &Writer, name: &str) -> (EntryType, String) {
    let failed = |cause: &str| (EntryType::StepFailed, format!("failed: {cause}"));
    if let Some(failure) = w.state.record.runs.get(name).and_then(|run| run.failure.as_ref()) {
        return failed(&failure.cause);
    }
    let (view, run) = (View::new(w.of.facts, w.node, w.of.now), w.node.state.record.runs.get(name));
    match (run.map(|run| view.progress(name, run)), view.pod(name).map(|pod| &pod.phase)) {
        (Some(Progress::Succeeded), _) | (None, Some(PodPhase::Succeeded)) => {
            (EntryType::StepSucceeded, "succeeded".to_owned())
        }
        (Some(Progress::Failed { cause, .. }), _) => failed(&cause),
        (None, Some(PodPhase::Failed { cause, killed: false, .. })) => failed(cause),
        (Some(Progress::TimedOut), _) => failed("it ran out of time"),
        (Some(_), _) => (EntryType::StepEnded, "stopped before it had a result".to_owned()),
        (None, _) => (EntryType::StepEnded, "ended while the leader changed".to_owned()),
    }
}

fn repair_outcome(w: &Writer, id: &str) -> String {
    // The attempts of an incident that has just ended are only in its last report.
    let reported = w.of.plan.effects.iter().flat_map(|effect| match effect {
        Effect::ReportIncident { incident, .. } => &incident.actions.attempts[..],
        _ => &[],
    });
    let recorded = w.state.record.incident.iter().flat_map(|incident| &incident.attempts).map(|it| &it.summary);
    match recorded.chain(reported).find(|attempt| attempt.id == id).map(|attempt| &attempt.ended) {
        Some(Some((_, Outcome::Succeeded))) => "succeeded".to_owned(),
        Some(Some((_, Outcome::Failed(cause)))) => format!("failed: {cause}"),
        Some(Some((_, Outcome::TimedOut))) => "timed out".to_owned(),
        Some(Some((_, Outcome::Deleted))) => "its resource was deleted".to_owned(),
        Some(None) | None => "given up before it had a result".to_owned(),
    }
}

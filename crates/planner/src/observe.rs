//! Folds in what has happened since the record was stored: pods that ended, reboots, and what people did.

use crate::arbitrate::{self, KINDS};
use crate::view::{Progress, View};
use crate::{FailedTest, Failure, Fault, PodPhase, Refused, Run, Task, WorkPod, after};

pub(crate) fn observe(view: &mut View, lapsed: &[&Fault]) {
    arbitrate::give_way(view);
    refused_pods(view);
    issued_reboots(view);
    test_results(view);
    excuse_symptoms(view, lapsed);
    if view.node.state.resume || view.is_released() {
        // A person's word stands in for the monitors'.
        view.state.record.watched.clear();
    }
    if view.is_released() {
        accept_release(view);
    }
    KINDS.iter().for_each(|kind| kind.observe(view));
    if view.is_released() {
        KINDS.iter().for_each(|kind| kind.cancel(view));
    }
    (view.state.resume, view.state.resumed_rollouts) = Default::default();
}

/// A pod that is refused has not had its try, so its time limit runs only from when it exists.
fn refused_pods(view: &mut View) {
    for (name, stored) in &view.node.state.record.runs {
        let (has_pod, refusal, now) = (view.has_pod(name), view.refusal(name), view.now);
        let Some(run) = view.state.record.runs.get_mut(name) else { continue };
        if has_pod {
            let left = run.refused.take().and_then(|refused| refused.time_left);
            run.deadline = left.map(|left| after(now, left)).or(run.deadline);
        } else if let Some(cause) = refusal.filter(|_| stored.task != Task::CollectLogs && stored.failure.is_none()) {
            let time_left = run.deadline.take().map(|deadline| deadline.duration_since(now));
            run.refused.get_or_insert(Refused { cause: String::new(), time_left }).cause = cause.to_owned();
        }
    }
}

fn issued_reboots(view: &mut View) {
    for (name, run) in &mut view.state.record.runs {
        if let (Some(reboot), Some(pod)) = (&mut run.reboot, view.facts.work_pods.get(name)) {
            reboot.issued |= match &pod.phase {
                PodPhase::Running | PodPhase::Succeeded => true,
                PodPhase::Failed { killed, .. } => *killed,
                PodPhase::Pending => false,
            };
        }
    }
}

/// Moves the results of test pods into their claims' holds.
fn test_results(view: &mut View) {
    for (name, run) in view.node.state.record.runs.iter().filter(|(_, run)| run.failure.is_none()) {
        let (Task::Validate(test), pod) = (&run.task, view.pod(name)) else { continue };
        let started = pod.is_some_and(|pod| !pod.is_pending() && !pod.was_rejected);
        let cause = match view.progress(name, run) {
            Progress::Succeeded => None,
            Progress::Failed { cause, .. } if started || view.is_overdue(run) => Some(format!("pod {name}: {cause}")),
            Progress::TimedOut if started => Some(format!("pod {name} ran out of time")),
            Progress::TimedOut => {
                Some(view.trouble(name).map_or("its pod did not start in time".to_owned(), |it| it.to_string()))
            }
            _ => continue,
        };
        view.effects.extend(view.stop(name));
        let record = &mut view.state.record;
        record.runs.remove(name);
        // A pod that will not stop keeps its run, so that it keeps the cordon and a repair knows to pass it.
        if let Some(cause) = cause.clone().filter(|_| pod.is_some_and(WorkPod::is_live)) {
            let failure = Some(Failure { at: view.now, cause, revision: String::new(), pod_kept: false });
            record.runs.insert(name.clone(), Run { failure, ..run.clone() });
        }
        let Some(hold) = record.holds.get_mut(&run.claim) else { continue };
        match cause {
            None => _ = hold.validation.passed.insert(test.clone()),
            Some(cause) => hold.validation.failure = Some(FailedTest { test: test.clone(), cause, started }),
        }
    }
    if view.node.state.resume {
        view.state.record.holds.values_mut().for_each(|hold| hold.validation.failure = None);
    }
}

/// Only a fault that is news can be a symptom of our work.
fn excuse_symptoms(view: &mut View, lapsed: &[&Fault]) {
    let stored = &view.node.state.record;
    let is_news = |fault: &&Fault| {
        let mut known = stored.incident.iter().flat_map(|incident| &incident.faults);
        !lapsed.contains(fault)
            && !stored.dismissed.contains(&fault.id)
            && !known.any(|(id, it)| *id == fault.id || !it.key.is_empty() && it.key == fault.key)
    };
    view.excused = view.grave_faults().filter(is_news).filter(|fault| view.explains(fault)).collect();
}

/// Accepts a person's uncordon or untaint. After an untaint, our cordon stays until no work needs it.
fn accept_release(view: &mut View) {
    view.state.lift_taints(&[]);
    let record = &mut view.state.record;
    record.cordon.take_if(|_| !view.node.state.unschedulable);
    (record.delegated_drain, record.evicted, record.drained, record.arrivals) = Default::default();
    for hold in record.holds.values_mut() {
        (hold.outage, hold.passive, hold.draining_since) = (false, false, None);
    }
}

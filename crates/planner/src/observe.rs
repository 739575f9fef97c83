//! Folds in what has happened since the record was stored: pods that ended, reboots, and what people did.

use crate::arbitrate::{self, KINDS};
use crate::view::View;
use crate::{Fault, PodPhase, Refused, Task, after, test_results};

pub(crate) fn observe(view: &mut View, lapsed: &[&Fault]) {
    arbitrate::give_way(view);
    refused_pods(view);
    issued_reboots(view);
    test_results::observe(view);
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
    let state = &mut view.state;
    (state.resume, state.resumed_rollouts, state.to_verify, state.to_reapply) = Default::default();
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

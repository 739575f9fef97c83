//! Ends whatever the record holds that no claim has asked for, and returns the node after the last of it.

use std::collections::BTreeMap;

use crate::needs::Needs;
use crate::view::View;
use crate::{
    AppliedLabel, AppliedTaint, ClaimId, Delegate, Delegation, Effect, FINISHING_TAINT, Hold, Monitor, PodPhase,
    Record, Taint, after,
};

/// In the order of the claims' turns.
pub(crate) type AllNeeds = Vec<(ClaimId, Needs)>;

/// Work that no claim wants is withdrawn if it has not begun, and is let end if it has, up to its deadline.
pub(crate) fn runs(view: &mut View, all: &AllNeeds) {
    let is_wanted = |name: &String| all.iter().any(|(_, needs)| needs.kept_runs.contains(name));
    let mut runs = view.record().runs.clone();
    runs.retain(|name, run| is_wanted(name) || view.is_under_way(name, run));
    for (name, pod) in &view.facts.work_pods {
        let run = runs.get(name);
        let outlived = run.and_then(|run| run.reboot.as_ref()).is_some_and(|it| it.from != view.node.boot_id);
        let keep_for = match pod.phase {
            PodPhase::Failed { killed, .. } if !killed || run.is_some() => view.settings().keep_failed_pods,
            _ => view.settings().keep_succeeded_pods,
        };
        // A test changes nothing on the host, so it need not be let end.
        let is_over = run.is_some_and(|it| view.is_overdue(it) || it.task.only_checks() && !is_wanted(name));
        let unwanted = pod.is_pending() && (outlived || !is_wanted(name)) || pod.is_live() && is_over;
        // A pod's result is read before it goes, and a run that is still recorded has not been read.
        let read = run.is_none_or(|run| run.failure.is_some());
        let is_spent = || pod.lingers && !pod.leaving || !pod.lingers && view.reached(after(pod.changed, keep_for));
        if unwanted || !pod.is_live() && read && is_spent() {
            view.effects.extend(view.deletion(name));
        }
    }
    let deadlines = runs.values().filter(|run| run.failure.is_none()).filter_map(|run| run.deadline);
    deadlines.chain(view.other_operator_deadline()).for_each(|deadline| _ = view.reached(deadline));
    view.state.record.runs = runs;
}

/// Deleting a resource is the only way to withdraw it. It stays recorded until the watch shows it gone.
pub(crate) fn delegations(view: &mut View, all: &AllNeeds) {
    let is_wanted = |id: &String| all.iter().any(|(_, needs)| needs.delegations.contains_key(id));
    let record = &mut view.state.record;
    record.delegated.retain(|id, Delegation { resource, keep }| match view.facts.delegates.get(id) {
        _ if is_wanted(id) => true,
        None | Some(Delegate::Unwatchable(_)) => true,
        Some(Delegate::Absent | Delegate::Present { leaving: true, .. }) => false,
        Some(Delegate::Present { status, .. }) if *keep && ["True", "False"].contains(&status.as_str()) => false,
        Some(Delegate::Present { name, uid, .. }) => {
            let (id, resource, name, uid) = (id.clone(), resource.clone(), name.clone(), uid.clone());
            view.effects.push(Effect::DeleteDelegate { id, resource, name, uid });
            true
        }
    });
    record.delegated_drain.take_if(|drain| !drain.done && !is_wanted(&drain.id));
}

pub(crate) fn taints_and_labels(view: &mut View, all: &AllNeeds) {
    let wanted: Vec<Taint> = all.iter().flat_map(|(_, needs)| needs.taints.clone()).collect();
    let (state, node) = (&mut view.state, view.node);
    state.lift_taints(&wanted);
    // Whoever placed a taint before us may lift it. We then place our own.
    state.record.taints.retain(|applied| !applied.pre_existing || node.state.has_taint(&applied.taint));
    for taint in wanted {
        if !state.record.taints.iter().any(|applied| applied.taint.takes_place_of(&taint)) {
            let pre_existing = state.has_taint(&taint);
            state.set_taint(taint.clone(), true);
            state.record.taints.push(AppliedTaint { taint, pre_existing, since: view.now });
        }
    }
    let labels = all.iter().flat_map(|(_, needs)| needs.labels.clone()).map(|(key, value)| {
        let previous = state.record.labels.get(&key).map_or(node.labels.get(&key), |it| it.previous.as_ref()).cloned();
        (key, AppliedLabel { value, previous })
    });
    state.record.labels = labels.collect();
}

/// Notes which monitors can see, in the same write as the work that may blind them. After the last claim, keeps our
/// cordon until the node is fit to return.
pub(crate) fn guard_return(view: &mut View, all: &mut AllNeeds) {
    let record = view.record();
    let is_at_work = record.runs.values().any(|run| run.outage && run.failure.is_none())
        || record.incident.as_ref().is_some_and(|incident| incident.open_attempt().is_some())
        || view.lent.is_some()
        || view.facts.parked_by().is_some();
    if is_at_work && record.cordon.is_some() {
        let seeing = Monitor::ALL.map(|monitor| view.visibility(monitor).could_see().then_some(monitor));
        view.state.record.watched.extend(seeing.into_iter().flatten());
    }
    let record = view.record();
    let is_wanted = all.iter().any(|(claim, needs)| needs.keeps_hold && record.keeps_out(claim))
        || view.runs_under_way().any(|(_, run)| run.outage);
    if is_wanted || view.node.state.resume || !record.cordon.is_some_and(|cordon| cordon.ours) {
        return;
    }
    if let Err(reason) = view.await_return() {
        let hold = Hold { since: view.now, ..Hold::default() };
        view.state.record.holds.entry(ClaimId::Return).or_insert(hold.into()).outage = true;
        view.reasons.insert(ClaimId::Return, reason);
        all.push((ClaimId::Return, Needs { keeps_hold: true, ..Needs::default() }));
    }
}

/// Ends the holds that nothing needs, and lifts our own cordon after the last of them.
pub(crate) fn holds(view: &mut View, all: &AllNeeds) {
    let at_work: Vec<_> = view.runs_under_way().map(|(_, run)| (run.claim.clone(), run.outage)).collect();
    let (has_work_to_protect, state) = (view.has_work_to_protect(), &mut view.state);
    let record = &mut state.record;
    let wanted = || all.iter().filter(|(_, it)| it.keeps_hold).map(|it| &it.0).chain(at_work.iter().map(|it| &it.0));
    record.holds.retain(|claim, _| wanted().any(|wanted| wanted == claim));
    let is_needed = record.holds.values().any(|hold| hold.outage) || at_work.iter().any(|(_, outage)| *outage);
    if !is_needed && record.cordon.take().is_some_and(|cordon| cordon.ours) {
        state.unschedulable = false;
    }
    record.delegated_drain.take_if(|_| !is_needed);
    record.evicted |= view.effects.iter().any(|effect| matches!(effect, Effect::RemoveWorkload { .. }));
    match &mut record.cordon {
        Some(cordon) => cordon.was_down &= !view.node.ready,
        None => (record.evicted, record.drained, record.arrivals, record.watched) = Default::default(),
    }
    state.taints.retain(|taint| taint.key != FINISHING_TAINT);
    if record.cordon.is_none() && has_work_to_protect {
        state.taints.insert(Taint::no_schedule(FINISHING_TAINT));
    }
}

fn has_drain_stopped(view: &View) -> bool {
    let is_draining = |record: &Record| record.holds.values().any(|hold| hold.draining_since.is_some());
    is_draining(&view.node.state.record) && !is_draining(view.record())
}

/// Once no drain goes on, the pods that are left have nothing to prepare for.
pub(crate) fn notices(view: &mut View) {
    if has_drain_stopped(view) {
        let pods = view.facts.workloads.iter().flat_map(BTreeMap::values);
        let told = pods.filter(|pod| pod.notice.is_some() && pod.gone_by.is_none());
        view.effects.extend(told.map(|pod| Effect::Notify { pod: pod.id.clone(), at: None }));
    }
}

/// Whether there may be notices to withdraw. A new leader has yet to list the pods that the last one told.
pub(crate) fn needs_workloads(view: &View) -> bool {
    let jobs = view.rules().jobs;
    (jobs.notice.is_positive() || jobs.fault_notice.is_positive()) && has_drain_stopped(view)
}

//! What is particular to the incident of a node that is dead, or that failed together with others.

use jiff::SignedDuration;

use crate::needs::Builder;
use crate::view::View;
use crate::{
    Answer, Effect, External, Fault, IncidentRecord, Means, Mode, Person, Reason, Remedy, Repairer, SharedCause, Taint,
    Working, after,
};

/// From when a node went dark. Somebody who has rebooted a GPU server by hand has it back by then.
const REBOOT_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The same, where the cloud repairs nodes itself. GKE begins after ten minutes, and EKS and Karpenter after thirty.
const CLOUDS_TURN: SignedDuration = SignedDuration::from_hours(1);
const SELF_REPAIRING_POOLS: [&str; 4] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/cluster",
];
/// The other nodes behind a failed switch report within this long.
const LINKS_REPORT: SignedDuration = SignedDuration::from_secs(30);
/// The last nodes of a rack come back within this long of the others.
const STRAGGLERS: SignedDuration = SignedDuration::from_mins(2);
/// The BMC is asked ever more seldom whether the machine is off, and after so long only when something else changes.
const POWER_WATCH: SignedDuration = SignedDuration::from_hours(6);
const POWER_POLLS: [SignedDuration; 2] = [SignedDuration::from_secs(30), SignedDuration::from_mins(10)];

/// The record keeps a shared cause, so that its end is known across a change of leader.
pub(super) fn note_shared_cause(view: &View, incident: &mut IncidentRecord) {
    match (view.facts.shared_cause.as_deref(), &mut incident.shared_cause) {
        (Some(cause), known) => *known = Some(cause.clone()),
        (None, Some(known)) => _ = known.ended.get_or_insert(view.now),
        (None, None) => {}
    }
}

/// Succeeds unless the cause of `faults` may be outside the node, so that a repair would do only harm.
pub(super) fn await_own_cause(view: &View, incident: &IncidentRecord, faults: &[Fault]) -> Result<(), Reason> {
    if incident.forgiven.is_some() {
        return Ok(());
    }
    if let Some(SharedCause { scope, ended }) = &incident.shared_cause
        && ended.is_none_or(|ended| !view.reached(after(ended, STRAGGLERS)))
    {
        return Err(External::SharedCause(scope.clone()).into());
    }
    // Its time is by the node's clock.
    let links = faults.iter().filter(|fault| fault.is_of_link() && view.mode() == Mode::Repair);
    let until = links.map(|fault| after(fault.first_seen.min(incident.since), LINKS_REPORT)).min();
    until.filter(|until| !view.reached(*until)).map_or(Ok(()), |until| Err(Working::Patient(until).into()))
}

/// Succeeds if `remedy` may be tried now on a node whose `fault` is that it is dead.
pub(super) fn await_reboot(
    view: &View,
    incident: &IncidentRecord,
    fault: &Fault,
    remedy: &Remedy,
) -> Result<(), Reason> {
    let node = view.node;
    let is_others = node.state.unschedulable && view.record().taken_since().is_none();
    let is_clouds = SELF_REPAIRING_POOLS.iter().any(|key| node.labels.get(key).is_some());
    let until = after(fault.first_seen, if is_clouds { CLOUDS_TURN } else { REBOOT_AFTER });
    Err(match &remedy.by {
        _ if node.is_leaving => External::Leaving.into(),
        Repairer::Us(_) if remedy.is_done_by_reboot() && view.rules().repair.means == Means::Pod => Person::Dead.into(),
        _ if incident.forgiven.is_some() => return Ok(()),
        _ if is_others => Person::DeadUnderCordon.into(),
        _ if view.reached(until) => return Ok(()),
        _ if is_clouds => Working::CloudsTurn(until).into(),
        _ => Working::Patient(until).into(),
    })
}

/// Whether `haulout resume` is the way past `reason`.
pub(super) fn yields_to_resume(reason: &Reason) -> bool {
    matches!(reason, Reason::Person(Person::DeadUnderCordon) | Reason::External(External::SharedCause(_)))
}

/// Has Kubernetes free the pods and volumes of an unreachable node, once nothing can be running there.
pub(super) fn fence(b: &mut Builder) {
    let (view, node, taint) = (b.view, b.view.node, Taint::out_of_service());
    let Some(since) = node.not_ready_since.filter(|_| node.is_unreachable && b.is_out()) else { return };
    if node.state.has_taint(&taint) {
        let is_ours = view.record().taints.iter().any(|applied| applied.taint == taint);
        return b.needs.taints.extend(is_ours.then_some(taint));
    }
    if view.mode() < Mode::Quarantine {
        return;
    }
    if view.has_stopped() {
        return b.needs.taints.push(taint);
    }
    let is_due = || match view.power() {
        None => true,
        // Wrong credentials that are sent again and again lock the account.
        Some((_, Answer::Refused(_))) => false,
        Some((at, _)) if at.duration_since(since) > POWER_WATCH => false,
        Some((_, Answer::Throttled(_, until))) => view.reached(*until),
        Some((at, _)) => view.reached(after(*at, (at.duration_since(since) / 4).clamp(POWER_POLLS[0], POWER_POLLS[1]))),
    };
    b.needs.effects.extend((view.rules().repair.reads_power && is_due()).then_some(Effect::ReadPower));
}

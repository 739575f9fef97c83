//! What is particular to the incident of a node that is dead, or that failed together with others.

use jiff::SignedDuration;

use crate::view::View;
use crate::{
    ClaimId, External, Fault, Hold, IncidentRecord, Means, Mode, Person, Reason, Remedy, Repairer, SharedCause,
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
/// A shared cause is known within this long of its first incident. One that comes later did not cause that incident.
const CAUSE_IS_KNOWN: SignedDuration = SignedDuration::from_mins(10);
/// The machine of a Node that had been dead for so long before anybody looked may have other work by now.
const ABANDONED: SignedDuration = SignedDuration::from_hours(24);

/// The record keeps a shared cause, so that its end is known across a change of leader.
pub(super) fn note_shared_cause(view: &View, incident: &mut IncidentRecord) {
    let is_news = incident.shared_cause.is_none() && view.facts.shared_cause.is_some();
    let mut faults = incident.faults.keys().filter_map(|id| view.fault(id)).peekable();
    incident.blameless |=
        is_news && faults.peek().is_some() && view.now.duration_since(incident.since) <= CAUSE_IS_KNOWN;
    incident.blameless &= faults.all(|fault| fault.is_not_ready() || fault.is_of_link());
    match (view.facts.shared_cause.as_deref(), &mut incident.shared_cause) {
        (Some(cause), known) => *known = Some(cause.clone()),
        (None, Some(known)) => _ = known.ended.get_or_insert(view.now),
        (None, None) => {}
    }
}

/// Succeeds unless the cause of `faults` may be outside the node, so that a repair would do only harm.
pub(super) fn await_own_cause(view: &View, incident: &IncidentRecord, faults: &[Fault]) -> Result<(), Reason> {
    if incident.forgiven.is_some_and(|at| view.dropout.is_none_or(|dropout| at >= dropout.since)) {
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
    let is_clouds = node.has_remediator || SELF_REPAIRING_POOLS.iter().any(|key| node.labels.get(key).is_some());
    let until = after(fault.first_seen, if is_clouds { CLOUDS_TURN } else { REBOOT_AFTER });
    Err(match &remedy.by {
        _ if node.is_leaving => External::Leaving.into(),
        Repairer::Us(_) if remedy.is_done_by_reboot() && view.rules().repair.means == Means::Pod => Person::Dead.into(),
        _ if incident.forgiven.is_some_and(|at| at >= fault.first_seen) => return Ok(()),
        _ if let Some(why) = why_off_on_purpose(view, incident, fault) => Person::MayBeOff(why).into(),
        _ if view.reached(until) => return Ok(()),
        _ if is_clouds => Working::CloudsTurn(until).into(),
        _ => Working::Patient(until).into(),
    })
}

fn why_off_on_purpose(view: &View, incident: &IncidentRecord, fault: &Fault) -> Option<&'static str> {
    let record = view.record();
    let is_failed = |claim: &ClaimId, hold: &Hold| {
        let mut failures = record.runs.values().filter(|run| run.claim == *claim).filter_map(|it| it.failure.as_ref());
        hold.outage
            && *claim != incident.claim()
            && (hold.validation.failure.is_some() || failures.any(|failure| failure.at < fault.first_seen))
    };
    if view.has_others_cordon() {
        Some("died under somebody else's cordon")
    } else if record.held_down {
        Some("was down while a person had it held or parked")
    } else if record.holds.iter().any(|(claim, hold)| is_failed(claim, hold)) {
        Some("died while failed work kept it out for a person")
    } else {
        (incident.since.duration_since(fault.first_seen) > ABANDONED).then_some("had been dead for over a day")
    }
}

/// Whether `stall` is a reason to leave the machine alone, whichever fault asks for its repair.
pub(super) fn spares_machine(stall: &Reason) -> bool {
    matches!(
        stall,
        Reason::Person(Person::MayBeOff(_))
            | Reason::External(External::Leaving)
            | Reason::Working(Working::CloudsTurn(_))
    )
}

/// Whether `haulout resume` is the way past `reason`.
pub(super) fn yields_to_resume(reason: &Reason) -> bool {
    matches!(reason, Reason::Person(Person::MayBeOff(_)) | Reason::External(External::SharedCause(_)))
}

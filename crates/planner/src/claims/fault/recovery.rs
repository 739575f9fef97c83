//! What keeps a node out after its faults have cleared: it fails again and again, its fault soon came back, or it has
//! yet to pass its validation.

use jiff::{SignedDuration, Timestamp};

use crate::view::View;
use crate::{
    Attempt, Fault, IncidentRecord, Mode, Offence, Outcome, REBOOT_ACTION, Relapse, Test, Trigger, after, digest,
};

/// How many earlier incidents a repeat offender's reason names.
const NAMED: usize = 5;
/// An incident that opens within this long of the end of one for the same check is a recurrence.
const SOON: SignedDuration = SignedDuration::from_mins(30);
/// It doubles with each further recurrence.
const FIRST_PROBATION: SignedDuration = SignedDuration::from_secs(30);
const MOST_DOUBLINGS: usize = 5;
/// How many GPUs an incident names.
const NAMED_GPUS: usize = 16;

pub(super) fn keeps_node(view: &View, incident: &IncidentRecord) -> bool {
    let (record, claim) = (view.record(), incident.claim());
    let is_unproven =
        !view.excused.is_empty() || view.await_monitors().is_err() || !record.is_proven(&claim, &tests(view));
    !incident.offences.is_empty() && incident.quarantine.is_some()
        || view.mode() >= Mode::Quarantine
            && (record.keeps_out(&claim) && is_unproven || probation(view, incident).is_some())
}

/// The incident's open faults, other than announced maintenance.
fn unplanned<'a>(view: &View<'a>, incident: &IncidentRecord) -> Vec<&'a Fault> {
    incident.faults.keys().filter_map(|id| view.fault(id)).filter(|fault| !fault.is_planned).collect()
}

/// Keeps what later incidents must know of the faults, which are forgotten as they clear.
pub(super) fn note_evidence(view: &View, incident: &mut IncidentRecord) {
    let faults = unplanned(view, incident);
    incident.planned &= faults.is_empty();
    let gpus = faults.iter().filter_map(|fault| fault.gpu.clone()).filter(|gpu| !incident.gpus.contains(gpu));
    let gpus: Vec<_> = gpus.take(NAMED_GPUS.saturating_sub(incident.gpus.len())).collect();
    incident.gpus.extend(gpus);
}

/// A machine that keeps failing stays out for a person, however often a repair seems to work.
pub(super) fn judge_offender(view: &View, incident: &mut IncidentRecord) {
    if view.node.state.resume && !incident.offences.is_empty() {
        incident.forgiven = Some(view.now);
    }
    let rule = view.rules().offenders.filter(|_| view.mode() >= Mode::Quarantine && incident.forgiven.is_none());
    let rule = rule.filter(|_| incident.is_evidence());
    let Some(rule) = rule else { return incident.offences.clear() };
    if !incident.offences.is_empty() || unplanned(view, incident).is_empty() {
        return;
    }
    let counts = |it: &&Offence| it.incident != incident.name && incident.since.duration_since(it.opened) < rule.window;
    let mut earlier: Vec<_> = view.facts.offences.iter().filter(counts).collect();
    if earlier.len() + 1 >= rule.incidents {
        earlier.sort_by_key(|offence| std::cmp::Reverse(offence.opened));
        let evidence = earlier.iter().take(NAMED).map(|it| format!("incident/{} ({:.120})", it.incident, it.summary));
        incident.offences = evidence.collect();
    }
}

/// A first recovery releases the node at once. A fault that soon returns must then stay clear for a while.
pub(super) fn count_recurrences(view: &View, incident: &mut IncidentRecord) {
    let (soon, open) = (SOON.min(view.rules().repair.window), unplanned(view, incident));
    let precedes = |earlier: &&Offence| {
        earlier.incident != incident.name
            && earlier.closed.is_none_or(|closed| incident.since.duration_since(closed) < soon)
            && open.iter().any(|fault| earlier.checks.contains(&fault.check))
    };
    incident.recurrences = incident.recurrences.max(view.facts.offences.iter().filter(precedes).count());
    if view.node.state.resume && incident.faults.is_empty() {
        incident.recurrences = 0;
    }
    let is_on_probation = incident.faults.is_empty() && incident.recurrences > 0 && incident.quarantine.is_some();
    incident.clear_since = is_on_probation.then(|| incident.clear_since.unwrap_or(view.now));
}

/// Until when the node stays out, though its faults have cleared.
pub(super) fn probation(view: &View, incident: &IncidentRecord) -> Option<Timestamp> {
    let doublings = incident.recurrences.saturating_sub(1).min(MOST_DOUBLINGS);
    let until = after(incident.clear_since?, FIRST_PROBATION * (1 << doublings));
    (!view.reached(until)).then_some(until)
}

/// The policy's, and any that has raised a fault. A node that kept some of its pods cannot be tested.
pub(super) fn tests<'a>(view: &View<'a>) -> Vec<&'a Test> {
    let (validation, record) = (&view.rules().validation, view.record());
    let failed = record.results.iter().filter(|(_, result)| result.fault.is_some());
    let tests = failed.filter_map(|(name, _)| validation.test(name)).chain(validation.tests_after(Trigger::Repair));
    tests.filter(|_| record.drained).collect()
}

/// Turns a failed test into a relapse, and ends the relapse once a repair or a person has answered it.
pub(super) fn absorb_validation(view: &mut View, incident: &mut IncidentRecord) {
    let (now, claim, actions) = (view.now, incident.claim(), &view.rules().repair.actions);
    let failure = view.record().holds.get(&claim).and_then(|hold| hold.validation.failure.clone());
    if let Some(failure) = failure.filter(|failure| failure.started) {
        let last = incident.attempts.last().map(|attempt| &attempt.summary.action);
        let action = last.filter(|action| actions.get(*action).is_some_and(|remedy| !remedy.per_gpu));
        incident.failed_tests = incident.failed_tests.saturating_add(1);
        let id = digest([&incident.name, &now.to_string()]);
        incident.relapse =
            Some(Relapse { id, action: action.map_or(REBOOT_ACTION, String::as_str).to_owned(), failure });
    }
    if let Some(Relapse { id, .. }) = &incident.relapse {
        let answers =
            |it: &Attempt| it.covers.contains(id) && matches!(it.summary.ended, Some((_, Outcome::Succeeded)));
        if incident.attempts.iter().any(answers) || tests(view).is_empty() {
            incident.relapse = None;
        } else if view.node.state.resume && incident.open_attempt().is_none() {
            (incident.relapse, incident.forgiven) = (None, Some(now));
        }
    }
    if !incident.faults.is_empty() || incident.relapse.is_some() || incident.open_attempt().is_some() {
        view.state.record.forget_validation(&claim);
    }
}

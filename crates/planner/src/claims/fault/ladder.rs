//! Which repair a node's faults call for next.

use std::collections::BTreeSet;

use super::dead;
use crate::view::View;
use crate::{
    Attempt, AttemptSummary, External, Fault, IncidentRecord, Means, Mode, NO_ACTION, Outcome, PastRepair, Person,
    Reason, Remedy, Repairer, RequestKind,
};

/// After this many repaired incidents have ended in an uncordon, uncordons no longer wipe the slate. Without the
/// admission policy, a controller that uncordons at every boot would otherwise have the node rebooted for ever.
const MOST_CANCELS: usize = 4;

/// A repair to try.
pub(super) struct Step<'a> {
    pub action: &'a str,
    pub remedy: &'a Remedy,
    /// The remedy's group, with the GPU if it is for one.
    pub group: String,
    pub gpu: Option<String>,
    pub fault: &'a Fault,
    pub covers: BTreeSet<String>,
}

/// An opt-out label that comes after the quarantine does not release the node, but nothing more is done to it.
pub(super) fn is_opted_out(view: &View, faults: &[Fault]) -> bool {
    view.is_opted_out() && faults.iter().all(|fault| fault.quarantine.is_none())
}

/// The faults that the breaker lets us act on. An error if it has stopped them all.
pub(super) fn unsuspected(view: &View, mut faults: Vec<Fault>) -> Result<Vec<Fault>, Reason> {
    let policy = view.rules();
    let Some(breaker) = policy.breaker.and(view.facts.config.breakers.get(&policy.name)) else { return Ok(faults) };
    match faults.extract_if(.., |fault| breaker.stops(fault)).last() {
        Some(stopped) if faults.is_empty() => {
            let check = breaker.suspects.get(&stopped.check).cloned();
            Err(Person::BreakerTripped { policy: policy.name.clone(), check }.into())
        }
        _ => Ok(faults),
    }
}

/// The repair to try, or why there is none. An unfinished attempt does not count.
pub(super) fn next<'a>(view: &View<'a>, incident: &IncidentRecord, faults: &'a [Fault]) -> Result<Step<'a>, Reason> {
    dead::await_own_cause(view, incident, faults)?;
    if !incident.offences.is_empty() {
        return Err(Person::RepeatOffender(incident.offences.clone()).into());
    } else if view.mode() != Mode::Repair {
        return Err(if faults.iter().any(Fault::is_not_ready) { Person::Dead } else { Person::Quarantined }.into());
    }
    choose(view, incident, faults)
}

/// The same, whatever the mode.
pub(super) fn choose<'a>(view: &View<'a>, incident: &IncidentRecord, faults: &'a [Fault]) -> Result<Step<'a>, Reason> {
    let (mut steps, mut stalls) = (Vec::new(), Vec::new());
    for fault in faults {
        match climb(view, incident, fault) {
            Ok(step) => steps.push(step),
            Err(reason) => stalls.push(reason),
        }
    }
    // A node that was left to a person may be off because they are at work on it.
    if stalls.iter().any(|stall| matches!(stall, Reason::Person(_))) {
        steps.retain(|step| !step.fault.is_not_ready());
    }
    if stalls.iter().any(dead::spares_machine) {
        steps.clear();
    }
    // No pod can reboot or reset it.
    if stalls.contains(&Person::Dead.into()) {
        steps.retain(|step| matches!(step.remedy.by, Repairer::Other { .. }) || !step.remedy.is_done_by_reboot());
    }

    let covers =
        |step: &Step, other: &Step| step.group == other.group || other.remedy.superseded_by.contains(&step.group);
    let rank = |step: &Step| {
        let kind = if let Repairer::Us(kind) = step.remedy.by { kind } else { RequestKind::Reboot };
        (steps.iter().all(|other| other.group == step.group || !covers(other, step)), !step.remedy.per_gpu, kind)
    };
    if let Some((index, step)) = steps.iter().enumerate().rev().max_by_key(|(_, step)| rank(step)) {
        let covered = steps.iter().filter(|other| covers(step, other)).map(|other| other.fault.id.clone()).collect();
        return Ok(Step { covers: covered, ..steps.swap_remove(index) });
    }
    let needs_person = |reason: &Reason| match reason {
        Reason::Person(Person::RepairsSpent(_)) => 4,
        Reason::Person(Person::NoGpu | Person::ManualRemedy(_)) => 3,
        Reason::External(External::AwaitingRecovery) => 1,
        Reason::Person(Person::Quarantined) => 0,
        // It is dead.
        _ => 2,
    };
    Err(stalls.into_iter().max_by_key(needs_person).unwrap_or(Reason::Person(Person::Quarantined)))
}

/// The first step, from the fault's own action up, that has attempts left.
fn climb<'a>(view: &View<'a>, incident: &IncidentRecord, fault: &'a Fault) -> Result<Step<'a>, Reason> {
    let policy = &view.rules().repair;
    let (mut action, mut remedy) = match policy.actions.get_key_value(&fault.action) {
        Some(entry) => entry,
        None if fault.action == NO_ACTION => return Err(Person::Quarantined.into()),
        None => return Err(Person::ManualRemedy(fault.action.clone()).into()),
    };
    let succeeded = |attempt: &AttemptSummary| matches!(attempt.ended, Some((_, Outcome::Succeeded)));
    if fault.is_not_ready() {
        dead::await_reboot(view, incident, fault, remedy)?;
    }
    if incident.attempts.iter().any(|attempt| succeeded(&attempt.summary) && attempt.covers.contains(&fault.id))
        || remedy.is_done_by_reboot() && has_rebooted_since(view, incident, fault)
    {
        return Err(External::AwaitingRecovery.into());
    }

    let steps: Vec<_> = policy.ladder.iter().filter_map(|action| policy.actions.get_key_value(action)).collect();
    loop {
        let gpu = remedy.per_gpu.then(|| fault.gpu.clone().ok_or(Reason::Person(Person::NoGpu))).transpose()?;
        let group = gpu.iter().fold(remedy.group.clone(), |group, gpu| format!("{group}-{gpu}"));
        let Some(why) = why_spent(view, incident, remedy, &group)? else {
            return Ok(Step { action, remedy, group, gpu, fault, covers: BTreeSet::new() });
        };
        let step = steps.iter().rposition(|(_, step)| step.group == remedy.group);
        // A reboot that was refused says nothing about the machine, and is no reason to destroy it.
        let may_climb = |next: &Remedy| next.is_done_by_reboot() || was_carried_out(view, incident, remedy, &group);
        let next = step.and_then(|step| steps.get(step + 1)).filter(|(_, next)| may_climb(next));
        (action, remedy) = *next.ok_or(Person::RepairsSpent(why))?;
    }
}

fn was_carried_out(view: &View, incident: &IncidentRecord, remedy: &Remedy, group: &str) -> bool {
    let is_reboot = remedy.by == Repairer::Us(RequestKind::Reboot);
    let reached_the_machine = |attempt: &Attempt| match &attempt.summary.ended {
        Some((_, Outcome::Succeeded)) => true,
        Some((_, Outcome::TimedOut)) => !is_reboot || !view.node.ready,
        Some((_, Outcome::Failed(_))) => !is_reboot && attempt.seen,
        Some((_, Outcome::Deleted)) | None => false,
    };
    let mut own = incident.attempts.iter().filter(|attempt| attempt.summary.group == group).peekable();
    match own.peek() {
        Some(_) => own.any(reached_the_machine),
        None => earlier_attempts(view, incident, group) > 0,
    }
}

/// The window ends where the incident began, so that waiting never earns a node another reboot.
fn earlier_attempts(view: &View, incident: &IncidentRecord, group: &str) -> usize {
    let counts = |past: &&PastRepair| {
        past.incident != incident.name
            && past.group == group
            && incident.counts(past.since)
            && incident.since.duration_since(past.since) < view.rules().repair.window
    };
    let recent: Vec<_> = view.facts.past_repairs.iter().filter(counts).collect();
    let cancels = BTreeSet::from_iter(recent.iter().filter(|past| past.was_cancelled).map(|past| &past.incident));
    recent.iter().filter(|past| !past.is_wiped || cancels.len() >= MOST_CANCELS).count()
}

fn has_rebooted_since(view: &View, incident: &IncidentRecord, fault: &Fault) -> bool {
    let boot = &view.node.boot_id;
    // The report of a new boot's fault can reach us before the Node that shows the boot.
    let seen_earlier = incident.faults.get(&fault.id).is_some_and(|observed| observed.boot != *boot);
    fault.from_earlier_boot || seen_earlier && fault.boot_id != *boot
}

/// Why a step is not to be tried. An error if nothing above it is either.
fn why_spent(view: &View, incident: &IncidentRecord, remedy: &Remedy, group: &str) -> Result<Option<String>, Reason> {
    let policy = &view.rules().repair;
    let refusal = match remedy.by {
        Repairer::Us(kind) => policy.refusal(kind, &view.node.labels),
        Repairer::Other { .. } => policy.exclusion(&view.node.labels),
    };
    if refusal.is_some() {
        return Ok(refusal);
    }
    let attempts = incident.attempts.iter().map(|attempt| &attempt.summary);
    let is_own = |it: &AttemptSummary| it.group == group && it.ended.is_some() && incident.counts(it.since);
    let own: Vec<_> = attempts.filter(|it| is_own(it)).collect();
    let tried = earlier_attempts(view, incident, group) + own.len();

    // A pod's reboot that hung is what the provider is there for.
    let provider_is_next = policy.prefer_pod
        && policy.means != Means::Pod
        && !view.node.ready
        && !incident.attempts.iter().rfind(|attempt| is_own(&attempt.summary)).is_some_and(|attempt| attempt.signalled)
        && remedy.by == Repairer::Us(RequestKind::Reboot);
    let last = own.last().and_then(|last| Some((format!("{} {}", last.kind, last.name), &last.ended.as_ref()?.1)));
    Ok(match last {
        Some((name, Outcome::Deleted)) => return Err(Person::RepairsSpent(format!("somebody deleted {name}")).into()),
        Some((name, Outcome::TimedOut)) if !provider_is_next || tried >= remedy.attempts => {
            Some(format!("{name} timed out"))
        }
        _ if tried < remedy.attempts => None,
        Some((name, Outcome::Failed(cause))) => Some(format!("{name} failed: {cause}")),
        _ => Some(format!(
            "the node is faulty again, and {} has had {tried} of {} attempts",
            remedy.kind(),
            remedy.attempts
        )),
    })
}

//! The entries about the cordon, and about the claims that keep the node out: who asked and why, and how each ended.

use super::ongoing::Span;
use super::{Entry, EntryType, Writer, entry};
use crate::{
    ClaimId, Config, Done, Effect, External, Facts, NOT_READY_CHECK, NodeState, Person, Phase, Reason, RequestKind,
    RequestProgress, UserRequestSpec, Working, digest,
};

/// A person's uncordon counts from when we have taken it in, so that the cordon is in the history before its end is.
fn is_barred(state: &NodeState) -> bool {
    state.bars_pods() || state.released_by_hand()
}

/// A repair's request is part of its incident, for as long as that keeps the node out.
fn holders<'a>(facts: &Facts, state: &'a NodeState) -> Vec<&'a ClaimId> {
    let mut holders: Vec<_> = state.holders().filter(|_| is_barred(state)).collect();
    let incident = state.record.incident.as_ref().filter(|incident| holders.contains(&&incident.claim()));
    let is_repair = |name: &String| incident.is_some_and(|it| it.attempts.iter().any(|it| it.summary.name == *name));
    holders.retain(|claim| match claim {
        ClaimId::Request(id) => !(is_repair(&id.name) || incident.is_some() && facts.owner(claim) != **claim),
        _ => true,
    });
    holders
}

/// What a claim wants the node for, and who asked. `None` if its object has gone.
pub fn purpose(facts: &Facts, state: &NodeState, claim: &ClaimId) -> Option<(String, String)> {
    let (what, by) = match claim {
        ClaimId::Incident(_) => {
            let incident = state.record.incident.as_ref()?;
            match incident.faults.keys().filter_map(|id| facts.faults()?.get(id)).min_by_key(|fault| fault.first_seen) {
                Some(fault) => (format!("the fault {}", fault.summary), &*fault.requested_by),
                None => (incident.not_ready_fault().map(|_| format!("the fault {NOT_READY_CHECK}"))?, ""),
            }
        }
        ClaimId::Rollout(name) => {
            let rollout = facts.config.rollouts.get(name)?;
            let aim = if rollout.deleting {
                "the removal of "
            } else if !rollout.abandoned.is_empty() {
                "a rollback to "
            } else {
                ""
            };
            (format!("{aim}{}", rollout.package_list()), &*rollout.requested_by)
        }
        ClaimId::Request(id) => {
            let what = match id.kind {
                RequestKind::Reboot => "a reboot",
                RequestKind::Reset => "a GPU reset",
                RequestKind::Terminate => "the machine's termination",
                RequestKind::External => "a repair by another system",
            };
            (what.to_owned(), &*facts.requests.get(id)?.requested_by)
        }
        ClaimId::Hold(_) | ClaimId::HardwareRepair(_) | ClaimId::Validation(_) | ClaimId::Maintenance(_) => {
            let request = facts.user_requests.get(claim)?;
            let what = match &request.spec {
                UserRequestSpec::Hold(hold) => format!("a hold: {}", hold.reason),
                UserRequestSpec::HardwareRepair(repair) => format!("hardware repair: {}", repair.reason),
                UserRequestSpec::Maintenance(maintenance) => format!("maintenance by {}", maintenance.requestor),
                UserRequestSpec::Validate(_) => "validation".to_owned(),
            };
            (what, &*request.requested_by)
        }
        ClaimId::NewNode => ("the validation of a new node".to_owned(), ""),
        ClaimId::IdleTest => ("an idle-time test".to_owned(), ""),
        ClaimId::Partner => ("a test beside another node".to_owned(), ""),
        ClaimId::DriverUpgrade => ("a driver upgrade by the GPU Operator".to_owned(), ""),
        ClaimId::HealthGate => ("the checks after its maintenance".to_owned(), ""),
        ClaimId::Verification(rollout) => (format!("the checks of rollout/{rollout}"), ""),
        ClaimId::Return => ("the checks before its return".to_owned(), ""),
    };
    Some((what, by.to_owned()))
}

/// Why a rollout has let go of a node, unless its work there is done.
pub fn rollout_setback(config: &Config, rollout: &str, reason: Option<&Reason>) -> Option<String> {
    match reason {
        _ if config.rollouts.get(rollout).is_none_or(|it| it.deleting) => Some("the rollout was deleted".to_owned()),
        Some(&Reason::COMPLETE | Reason::Working(Working::Soaking(_))) => None,
        Some(reason) => Some(reason.to_string()),
        None => Some("the rollout no longer selects the node".to_owned()),
    }
}

/// An incident's entries name its phase, as `kubectl get incidents` does.
fn in_phase(claim: &ClaimId, phase: Phase, words: &str) -> String {
    if matches!(claim, ClaimId::Incident(_)) { format!("{phase:?}: {words}") } else { words.to_owned() }
}

pub(super) fn begin(w: &mut Writer, state: &NodeState) {
    if !is_barred(state) {
        return;
    }
    let (facts, record, stored) = (w.of.facts, &state.record, &w.node.state);
    let cordoner = w.node.cordoner.as_deref().filter(|_| state.unschedulable && record.taken_since().is_none());
    let message = match record.cordon {
        Some(cordon) if cordon.ours => "cordoned the node",
        _ if state.unschedulable && !stored.unschedulable => "cordoned the node",
        _ if state.unschedulable => "the node was cordoned, and not by Haulout",
        _ => "tainted the node",
    };
    let since = record.taken_since().or(cordoner.and_then(|it| it.since)).or(record.cordon.map(|it| it.since));
    let by = cordoner.map(|it| it.manager.clone()).unwrap_or_default();
    let was_faulty = w.ongoing.exposes_pods();
    w.news.needs_residents |=
        w.add_unbidden(Entry { by, ..entry(EntryType::Cordoned, w.kept_time(since), message) }) && was_faulty;
    let Some(cordoned) = w.ongoing.get(&Span::Cordon).map(|it| it.time) else { return };

    for claim in holders(facts, state) {
        let known = purpose(facts, state, claim);
        // An incident's faults have entries of their own.
        let may_change = known.is_some() && !matches!(claim, ClaimId::Incident(_));
        let (what, by) = known.unwrap_or_else(|| (claim.to_string(), String::new()));
        let about = |entry: Entry| Entry { claim: claim.to_string(), id: digest([&what]), by: by.clone(), ..entry };
        // A rollout may be admitted long before it needs the cordon.
        let since = record.holds.get(claim).filter(|_| stored.holders().any(|it| it == claim)).map(|it| it.since);
        let time = w.kept_time(since).max(cordoned);
        let check = match claim {
            ClaimId::Incident(_) => w.ongoing.begun(EntryType::FaultOpened).min_by_key(|it| (it.time, it.since)),
            _ => None,
        };
        let is_dead = record.incident.as_ref().is_some_and(|it| it.opened_dead && it.claim() == *claim);
        let check = check.map_or(if is_dead { NOT_READY_CHECK } else { "" }, |fault| &fault.check).to_owned();
        let begun = entry(
            EntryType::ClaimStarted,
            time,
            &in_phase(claim, Phase::Quarantined, &format!("took the node out for {what}")),
        );
        if !w.add(Entry { check, ..about(begun) }) && may_change {
            w.add(about(w.entry(EntryType::ClaimChanged, &format!("was edited, and now has the node for {what}"))));
        }
    }
}

pub(super) fn cancellation(w: &mut Writer) {
    if w.of.is_stored && w.node.state.released_by_hand() && w.node.unreadable_record.is_none() {
        let how = if w.node.state.uncordoned_by_hand() { "uncordoned" } else { "untainted" };
        let cancelled = w.entry(EntryType::Cancelled, &format!("a person {how} the node, which cancels every claim"));
        w.add(Entry { by: w.node.cancelled_by.as_deref().unwrap_or_default().to_owned(), ..cancelled });
    }
}

/// Says why nothing goes on, where no other entry would.
pub(super) fn blocked(w: &mut Writer) {
    let (holders, is_sure) = (holders(w.of.facts, w.state), w.of.is_stored && !w.of.facts.awaits_delegates());
    for (claim, reason) in w.of.plan.reasons.iter().filter(|_| is_sure) {
        let (is_incident, holds) = (matches!(claim, ClaimId::Incident(_)), holders.contains(&claim));
        let id = match reason {
            _ if !is_incident && !holds => continue,
            Reason::Person(Person::Held { .. } | Person::Parked(_) | Person::Cancelled) => continue,
            // The words of these two change while the cause stays the same.
            Reason::Person(Person::DrainTimedOut(_) | Person::DeadWithPods(_)) => "drain".to_owned(),
            Reason::Queued(_) if !holds => "queue".to_owned(),
            Reason::Person(_)
            | Reason::External(External::SharedCause(_))
            | Reason::Done(Done::DryRun(_) | Done::Observed) => digest([reason.to_string()]),
            _ => continue,
        };
        let blocked = w.entry(EntryType::ClaimBlocked, &in_phase(claim, reason.phase(), &reason.to_string()));
        w.add(Entry { claim: claim.to_string(), id, ..blocked });
    }
}

pub(super) fn end(w: &mut Writer) {
    let holders: Vec<_> = holders(w.of.facts, w.state).into_iter().map(ToString::to_string).collect();
    let ended = w.ongoing.begun(EntryType::ClaimStarted).filter(|it| !holders.contains(&it.claim));
    for begun in ended.cloned().collect::<Vec<_>>() {
        let claim = ClaimId::try_from(begun.claim.clone()).ok();
        let deleted = claim.as_ref().filter(|claim| !w.of.plan.reasons.contains_key(claim));
        let by = deleted.and_then(|claim| w.of.released_by.get(claim)).map_or("", String::as_str);
        let how = claim.and_then(|claim| ending(w, &claim)).unwrap_or_else(|| "ended".to_owned());
        w.end(begun, EntryType::ClaimEnded, &how, by);
    }
    if !is_barred(w.state) {
        let message = match &w.node.state {
            stored if stored.bars_pods() && !stored.released_by_hand() => "returned the node to service",
            _ => "the node takes new pods again",
        };
        w.add(w.entry(EntryType::Uncordoned, message));
    }
}

fn ending(w: &Writer, claim: &ClaimId) -> Option<String> {
    let (facts, plan, reason) = (w.of.facts, w.of.plan, w.of.plan.reasons.get(claim));
    if w.node.state.released_by_hand() || w.state.record.cancelled.contains_key(claim) {
        return Some(in_phase(claim, Phase::Cancelled, "cancelled by a person"));
    }
    Some(match (claim, reason) {
        (ClaimId::Rollout(name), _) => rollout_setback(&facts.config, name, reason)
            .map_or("complete".to_owned(), |setback| format!("let go of the node: {setback}")),
        (ClaimId::HealthGate, Some(Reason::Working(Working::Soaking(_)))) => "passed".to_owned(),
        (_, Some(Reason::Done(_))) => reason?.to_string(),
        (_, Some(reason)) => format!("let go of the node: {reason}"),
        (ClaimId::Incident(name), None) => plan.effects.iter().find_map(|effect| match effect {
            Effect::ReportIncident { name: closed, incident } if closed == name => {
                Some(in_phase(claim, incident.phase, &incident.message))
            }
            _ => None,
        })?,
        (ClaimId::Hold(_), None) if w.of.released_by.contains_key(claim) => "released".to_owned(),
        (ClaimId::Hold(_) | ClaimId::HardwareRepair(_) | ClaimId::Validation(_) | ClaimId::Maintenance(_), None) => {
            match facts.user_requests.get(claim) {
                Some(request) => request.shown.clone()?.1,
                None => "it was deleted".to_owned(),
            }
        }
        (ClaimId::Request(id), None) => match facts.requests.get(id).map(|request| request.progress.as_ref()) {
            None => "it was deleted".to_owned(),
            Some(Some(RequestProgress::Succeeded)) => "complete".to_owned(),
            Some(Some(RequestProgress::TimedOut)) => "it timed out".to_owned(),
            Some(Some(RequestProgress::Failed(_, cause))) => format!("failed: {cause}"),
            Some(_) => return None,
        },
        (ClaimId::DriverUpgrade, None) => "complete".to_owned(),
        (ClaimId::NewNode | ClaimId::Return, None) => "passed".to_owned(),
        (ClaimId::IdleTest | ClaimId::Partner | ClaimId::HealthGate | ClaimId::Verification(_), None) => {
            "no longer needed".to_owned()
        }
    })
}

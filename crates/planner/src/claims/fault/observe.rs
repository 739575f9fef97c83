//! Opening, updating and ending a node's incident, before any claim has its turn.

use std::collections::BTreeMap;

use super::{attempt, dead, ladder, recovery};
use crate::view::{View, is_held};
use crate::{IncidentRecord, Mode, NOT_READY_ID, ObservedFault, Person, Reason, digest, object_name};

pub(super) fn update(view: &mut View) {
    let record = &mut view.state.record;
    record.held_down = !view.node.ready && (record.held_down || is_held(view.facts));
    fold_faults(view);
    if view.facts.parked_by().is_some() {
        view.ended = view.state.record.incident.take();
    }
    let Some(mut incident) = view.record().incident.clone() else { return };
    dead::note_shared_cause(view, &mut incident);
    recovery::note_evidence(view, &mut incident);
    attempt::absorb(view, &mut incident);
    recovery::judge_offender(view, &mut incident);
    recovery::count_recurrences(view, &mut incident);
    recovery::absorb_validation(view, &mut incident);
    view.state.record.incident = Some(incident.clone());
    if let Some(faults) = view.incident_faults() {
        let is_stuck =
            |why: Reason| matches!(why, Reason::Person(Person::RepairsSpent(_))) || dead::yields_to_resume(&why);
        if view.node.state.resume && ladder::next(view, &incident, &faults).is_err_and(is_stuck) {
            incident.forgiven = Some(view.now);
        }
        let faults = ladder::unsuspected(view, faults).unwrap_or_default();
        let wanted = ladder::next(view, &incident, &faults).ok().filter(|_| !ladder::is_opted_out(view, &faults));
        attempt::reconsider(view, &mut incident, wanted.as_ref());
    }
    // A repair that has begun is seen to its end, even if the monitor is quicker.
    if !recovery::keeps_node(view, &incident) && incident.faults.is_empty() && incident.open_attempt().is_none() {
        (view.state.record.incident, view.ended) = (None, Some(incident));
    } else {
        view.state.record.incident = Some(incident);
    }
}

/// While the node's health is unknown, only whether it is dead changes.
fn fold_faults(view: &mut View) {
    let (node, now, mode, dead) = (view.node, view.now, view.mode(), view.dead_fault());
    let health = view.facts.health.as_ref().filter(|_| view.facts.faults().is_some());
    let faults = || health.into_iter().flat_map(|health| health.faults.values()).chain(dead);
    let fault = |id: &String| health.and_then(|it| it.faults.get(id)).or(dead.filter(|it| it.id == *id));
    let may_be_open = |id: &String, from_elsewhere: bool| match id.starts_with(NOT_READY_ID) {
        true => !node.ready,
        false => health.is_none_or(|health| health.agent_is_silent && !from_elsewhere),
    };
    let news: Vec<_> = view.grave_faults().filter(|fault| !view.is_excused(fault)).collect();
    let record = &mut view.state.record;
    record.dismissed.retain(|id| fault(id).is_some() || may_be_open(id, false));

    let mut open = BTreeMap::new();
    if let Some(incident) = &record.incident {
        // Once a fault has its node, only a healthy event ends it. A rule that stops matching does not.
        let is_held = incident.quarantine.is_some();
        let still_open = incident.faults.iter().filter(|(id, observed)| match fault(id) {
            Some(fault) => is_held || fault.quarantine.is_some(),
            None => may_be_open(id, observed.from_elsewhere),
        });
        open.extend(still_open.map(|(id, observed)| (id.clone(), observed.clone())));
        // Nor does a new occurrence that takes its place.
        let is_known = |key: &str| !key.is_empty() && incident.faults.values().any(|observed| observed.key == key);
        for fault in faults().filter(|fault| is_held && is_known(&fault.key)) {
            open.entry(fault.id.clone()).or_insert_with(|| ObservedFault::of(fault, &node.boot_id));
        }
    }
    for fault in news.into_iter().filter(|fault| !record.dismissed.contains(&fault.id)) {
        open.entry(fault.id.clone()).or_insert_with(|| ObservedFault::of(fault, &node.boot_id));
    }

    match &mut record.incident {
        Some(incident) => incident.faults = open,
        // An incident would overwrite the marks of a quarantine that has yet to be adopted.
        None if mode >= Mode::DryRun && !open.is_empty() && node.inherited_quarantine.is_none() => {
            let suffix = digest([&node.uid, &now.to_string()].into_iter().chain(open.keys()));
            record.incident = Some(IncidentRecord {
                name: object_name(&node.name, &suffix),
                since: now,
                opened_dead: open.keys().all(|id| id.starts_with(NOT_READY_ID)),
                planned: open.keys().all(|id| fault(id).is_some_and(|fault| fault.is_planned)),
                faults: open,
                ..IncidentRecord::default()
            });
        }
        None => {}
    }
}

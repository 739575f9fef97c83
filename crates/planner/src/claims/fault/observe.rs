//! Opening, updating and ending a node's incident, before any claim has its turn.

use std::collections::BTreeMap;

use super::{attempt, ladder, recovery};
use crate::view::View;
use crate::{IncidentRecord, Mode, ObservedFault, Person, Reason, digest, object_name};

pub(super) fn update(view: &mut View) {
    fold_faults(view);
    let Some(mut incident) = view.record().incident.clone() else { return };
    attempt::absorb(view, &mut incident);
    recovery::judge_offender(view, &mut incident);
    recovery::count_recurrences(view, &mut incident);
    recovery::absorb_validation(view, &mut incident);
    view.state.record.incident = Some(incident.clone());
    if let Some(faults) = view.incident_faults() {
        let is_stuck = matches!(ladder::next(view, &incident, &faults), Err(Reason::Person(Person::RepairsSpent(_))));
        if is_stuck && view.node.state.resume {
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

/// While the node's health is unknown, nothing changes.
fn fold_faults(view: &mut View) {
    let (Some(faults), Some(health)) = (view.facts.faults(), &view.facts.health) else { return };
    let (node, now, mode) = (view.node, view.now, view.mode());
    let news: Vec<_> = view.grave_faults().filter(|fault| !view.is_excused(fault)).collect();
    let record = &mut view.state.record;
    record.dismissed.retain(|id| faults.contains_key(id) || health.agent_is_silent);

    let mut open = BTreeMap::new();
    if let Some(incident) = &record.incident {
        // Once a fault has its node, only a healthy event ends it. A rule that stops matching does not.
        let is_held = incident.quarantine.is_some();
        let still_open = incident.faults.iter().filter(|(id, observed)| match faults.get(*id) {
            Some(fault) => is_held || fault.quarantine.is_some(),
            None => health.agent_is_silent && !observed.from_elsewhere,
        });
        open.extend(still_open.map(|(id, observed)| (id.clone(), observed.clone())));
        // Nor does a new occurrence that takes its place.
        let is_known = |key: &str| !key.is_empty() && incident.faults.values().any(|observed| observed.key == key);
        for fault in faults.values().filter(|fault| is_held && is_known(&fault.key)) {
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
            let incident = object_name(&node.name, &suffix);
            record.incident =
                Some(IncidentRecord { name: incident, since: now, faults: open, ..IncidentRecord::default() });
        }
        None => {}
    }
}

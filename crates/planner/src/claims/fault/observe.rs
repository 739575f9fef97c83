//! Opening, updating and ending a node's episode, before any claim has its turn.

use std::collections::BTreeMap;

use super::{attempt, ladder, recovery};
use crate::view::View;
use crate::{Episode, Mode, Person, Reason, Sighting, digest, object_name};

pub(super) fn update(view: &mut View) {
    fold_faults(view);
    let Some(mut episode) = view.record().episode.clone() else { return };
    attempt::absorb(view, &mut episode);
    recovery::judge_offender(view, &mut episode);
    recovery::count_recurrences(view, &mut episode);
    recovery::absorb_validation(view, &mut episode);
    view.state.record.episode = Some(episode.clone());
    if let Some(faults) = view.episode_faults() {
        let is_stuck = matches!(ladder::next(view, &episode, &faults), Err(Reason::Person(Person::RepairsSpent(_))));
        if is_stuck && view.node.state.resume {
            episode.forgiven = Some(view.now);
        }
        let faults = ladder::unsuspected(view, faults).unwrap_or_default();
        let wanted = ladder::next(view, &episode, &faults).ok().filter(|_| !ladder::is_opted_out(view, &faults));
        attempt::reconsider(view, &mut episode, wanted.as_ref());
    }
    // A repair that has begun is seen to its end, even if the monitor is quicker.
    if !recovery::keeps_node(view, &episode) && episode.faults.is_empty() && episode.open_trial().is_none() {
        (view.state.record.episode, view.ended) = (None, Some(episode));
    } else {
        view.state.record.episode = Some(episode);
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
    if let Some(episode) = &record.episode {
        // Once a fault has its node, only a healthy event ends it. A rule that stops matching does not.
        let is_held = episode.quarantine.is_some();
        let still_open = episode.faults.iter().filter(|(id, sighting)| match faults.get(*id) {
            Some(fault) => is_held || fault.quarantine.is_some(),
            None => health.agent_is_silent && !sighting.from_elsewhere,
        });
        open.extend(still_open.map(|(id, sighting)| (id.clone(), sighting.clone())));
        // Nor does a new occurrence that takes its place.
        let is_known = |key: &str| !key.is_empty() && episode.faults.values().any(|sighting| sighting.key == key);
        for fault in faults.values().filter(|fault| is_held && is_known(&fault.key)) {
            open.entry(fault.id.clone()).or_insert_with(|| Sighting::of(fault, &node.boot_id));
        }
    }
    for fault in news.into_iter().filter(|fault| !record.dismissed.contains(&fault.id)) {
        open.entry(fault.id.clone()).or_insert_with(|| Sighting::of(fault, &node.boot_id));
    }

    match &mut record.episode {
        Some(episode) => episode.faults = open,
        // An episode would overwrite the marks of a quarantine that has yet to be adopted.
        None if mode >= Mode::DryRun && !open.is_empty() && node.inherited_quarantine.is_none() => {
            let suffix = digest([&node.uid, &now.to_string()].into_iter().chain(open.keys()));
            let incident = object_name(&node.name, &suffix);
            record.episode = Some(Episode { incident, since: now, faults: open, ..Episode::default() });
        }
        None => {}
    }
}

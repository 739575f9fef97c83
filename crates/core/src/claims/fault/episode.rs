//! Opening, updating and ending a node's episode, before any claim advances.

use std::collections::BTreeMap;

use super::{is_opted_out, ladder, mode, offender, open_faults, proof, relapse, repair, unsuspected};
use crate::digest::{digest, object_name};
use crate::planner::Pass;
use crate::{Episode, Mode, Reason, Sighting};

pub(super) fn update(pass: &mut Pass) {
    fold_faults(pass);
    repair::absorb(pass);
    offender::update(pass);
    relapse::update(pass);
    proof::update(pass);
    if let Some(faults) = open_faults(pass) {
        let is_stuck = matches!(ladder::next(pass, &faults), Err(Reason::RepairsSpent(_)));
        if let Some(episode) = pass.plan.state.record.episode.as_mut().filter(|_| is_stuck && pass.node.state.resume) {
            episode.forgiven = Some(pass.now);
        }
        let faults = unsuspected(pass, faults).unwrap_or_default();
        let wanted = ladder::next(pass, &faults).ok().filter(|_| !is_opted_out(pass, &faults));
        repair::reconsider(pass, wanted.as_ref());
    }
    // A repair that has begun is seen to its end, even if the monitor is quicker.
    let is_kept = offender::keeps_node(pass)
        || proof::keeps_node(pass)
        || mode(pass) >= Mode::Quarantine && relapse::probation(pass).is_some();
    let is_over = |episode: &mut Episode| episode.faults.is_empty() && episode.open_trial().is_none() && !is_kept;
    let ended = pass.record_mut().episode.take_if(is_over);
    pass.ended = ended.or(pass.ended.take());
}

/// While the node's health is unknown, nothing changes.
fn fold_faults(pass: &mut Pass) {
    let (Some(faults), Some(health)) = (pass.facts.faults(), &pass.facts.health) else { return };
    let (node, now, mode) = (pass.node, pass.now, mode(pass));
    let news: Vec<_> = faults.values().filter(|fault| fault.quarantine.is_some() && !pass.is_excused(fault)).collect();
    let record = pass.record_mut();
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

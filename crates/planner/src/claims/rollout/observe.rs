//! Bringing a node's package state up to date with what has happened to it, before any claim has its turn.

use std::collections::BTreeSet;

use super::lifecycle::Evidence;
use super::target::{Target, is_live_step};
use super::{gate, results, runtime, verification};
use crate::view::View;
use crate::{Cordon, Entries, Hold, Node, Rollout};

pub(super) fn run(view: &mut View) {
    let (node, rollouts) = (view.node, view.rollouts.clone());
    let ours: Vec<_> = rollouts.iter().copied().filter(|rollout| !rollout.is_foreign()).collect();
    forget_after_reboot(view, &ours);
    ours.iter().for_each(|rollout| inherit_cordon(view, rollout));
    for rollout in &rollouts {
        let mut target = Target::new(view, rollout);
        if target.unreadable.is_some() {
            continue;
        }
        adopt(node, &mut target);
        let at_work = |view: &View| view.runs_of(&target.id).filter(|(_, run)| is_live_step(run)).count();
        let before = at_work(view);
        results::absorb(view, rollout, &mut target.host);
        if at_work(view) < before {
            target.update.iter_mut().for_each(|update| update.worked = view.now);
        }
        if !rollout.abandoned.is_empty() && !view.is_at_work(&target.id) && rollout.halted.is_none() {
            rollout.abandoned.iter().for_each(|package| target.host.forget(package, &rollout.packages));
            adopt(node, &mut target);
        }
        absorb_shared_reboot(view, &mut target);
        verification::observe(view, &mut target);
        // Whoever parks a machine blames its hardware, and not the rollout.
        let is_parked = view.facts.parked_by().is_some();
        let is_resumed = node.state.resume || node.state.resumed_rollouts.contains(rollout.name()) || is_parked;
        gate::judge(view, &mut target, is_resumed);

        let is_edited = view.record().cancelled.get(&target.id).is_some_and(|revision| *revision != rollout.revision);
        // A resume that is seen together with a release may have come first.
        if is_resumed && !view.is_released() || is_edited || target.is_done() {
            view.state.record.cancelled.remove(&target.id);
        }
        target.into_packages(view).store(&mut view.state);
    }
    absorb_orphans(view, &rollouts);
    let (selecting, record) = (BTreeSet::from_iter(rollouts.iter().map(|it| it.name())), &mut view.state.record);
    let is_selecting = |name: &String| selecting.contains(name.as_str());
    if !record.updates.keys().all(is_selecting) {
        record.updates.retain(|name, _| is_selecting(name));
    }
    record.verifications.retain(|name, _| is_selecting(name));
}

/// A halted rollout adopts too: our marks and status are about to replace the evidence.
fn adopt(node: &Node, Target { rollout, host, .. }: &mut Target) {
    let (is_foreign, last_seen_boot) = (rollout.is_foreign(), rollout.inherited_boots.get(&node.name));
    let evidence = || Evidence {
        said_complete: rollout.key.lineage().any(|key| node.said_complete.contains(&key)),
        marks_interrupts: rollout.key.lineage().any(|key| node.marks_interrupts.contains(&key)),
        rebooted: last_seen_boot.is_some_and(|boot| *boot != node.boot_id),
        inherited_at: last_seen_boot.map(|_| rollout.revision.as_str()),
    };
    rollout.packages.iter().filter(|_| !is_foreign).for_each(|package| host.adopt(package, evidence));
}

pub(super) fn cancel(view: &mut View, target: &Target) {
    let record = &mut view.state.record;
    if target.unreadable.is_some() || !target.is_done() {
        record.cancelled.insert(target.id.clone(), target.rollout.revision.clone());
    } else if let Some(update) = record.updates.get_mut(target.rollout.name()) {
        // A person has taken the node back, so nothing more is asked of it.
        update.soak_until.get_or_insert(view.now);
    }
}

/// Takes over NodeWright's cordon. If it is no longer there, a person has lifted it, and that stands.
fn inherit_cordon<'a>(view: &mut View<'a>, rollout: &'a Rollout) {
    if !view.state.inherited_cordons.remove(rollout.name()) {
        return;
    }
    if !view.node.state.unschedulable {
        return cancel(view, &Target::new(view, rollout));
    }
    let (cordon, record) = (Cordon::new(view.state.runtime_cordon.is_none(), view.now), &mut view.state.record);
    let inherited = Hold { since: view.now, inherited: true, ..Hold::default() };
    record.holds.entry(rollout.claim()).or_insert(inherited.into()).outage = true;
    record.cordon.get_or_insert(cordon).ours |= cordon.ours;
}

/// A rollout's own reboot does not count, or two rollouts that reboot would restart each other for ever.
fn forget_after_reboot<'a>(view: &mut View<'a>, rollouts: &[&'a Rollout]) {
    let boot = &view.node.boot_id;
    if !view.settings().reapply_on_reboot || rollouts.is_empty() {
        view.state.record.boot = None;
        return;
    }
    if boot.is_empty() {
        return;
    }
    let Some(ended) = view.state.record.boot.replace(boot.clone()).filter(|earlier| earlier != boot) else { return };
    let mut by_rollouts = view.record().runs.values().filter(|run| run.claim.rollout().is_some());
    if by_rollouts.any(|run| run.reboot.as_ref().is_some_and(|reboot| reboot.from == ended)) {
        return;
    }
    for rollout in rollouts.iter().filter(|rollout| !rollout.deleting) {
        if Target::new(view, rollout).unreadable.is_none() && view.state.entries_of(&rollout.key).is_some() {
            view.state.entries.insert(rollout.key.clone(), Entries::default());
        }
    }
    runtime::taint(view);
}

/// Counts another claim's reboot that the rollout joined as its interrupt, once a new boot ID proves it.
fn absorb_shared_reboot(view: &mut View, target: &mut Target) {
    let Some(boot) = view.record().holds.get(&target.id).and_then(|hold| hold.rides.as_ref()) else { return };
    let is_idle = view.runs_of(&target.id).all(|(pod, run)| run.failure.is_none() && !view.is_under_way(pod, run));
    let (riders, node) = (if is_idle { target.awaiting_interrupt() } else { Vec::new() }, view.node);
    let has_rebooted = node.ready && !node.boot_id.is_empty() && node.boot_id != *boot;
    if has_rebooted {
        target.host.begin_interrupt(&riders);
        riders.iter().for_each(|id| target.host.end_interrupt(id));
    }
    if has_rebooted || riders.is_empty() {
        view.state.record.holds.entry(target.id.clone()).and_modify(|hold| hold.rides = None);
    }
}

/// Work that ends after its rollout has let go of the node still counts, or it would be done again later.
fn absorb_orphans(view: &mut View, selecting: &[&Rollout]) {
    let names = view.record().runs.values().filter_map(|run| run.claim.rollout());
    let orphaned = names.filter(|name| selecting.iter().all(|rollout| rollout.name() != *name));
    for name in BTreeSet::from_iter(orphaned.map(str::to_owned)) {
        let Some(key) = view.node.state.entries.keys().find(|key| key.name == name) else { continue };
        let deleted = Rollout { key: key.clone(), ..Rollout::default() };
        let mut target = Target::new(view, view.facts.config.rollouts.get(&name).map_or(&deleted, |rollout| rollout));
        if target.unreadable.is_none() {
            results::absorb(view, target.rollout, &mut target.host);
            target.into_packages(view).store(&mut view.state);
        }
    }
}

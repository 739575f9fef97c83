//! What each command changes on one node. None touches the record or the cordon: the operator follows the marks.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::VERSION;
use haulout_k8s::keys::{self, RolloutMark};
use haulout_k8s::node::entries;
use haulout_planner::{ClaimId, Entries, Entry, Group, Package, PackageId, RolloutKey, Stage, State};

use super::nodes::Stored;

/// `None` removes a key. It is empty for a node that a command does not concern.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Change {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
}

/// An error says why the node is left alone.
pub(super) type Edit = Result<Change, String>;

impl Change {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    pub fn resumes(&self) -> bool {
        self.annotations.contains_key(keys::RESUME_ROLLOUTS)
    }

    fn label(&mut self, stored: &Stored, key: String, value: Option<&str>) {
        if stored.node.labels.get(&key).map(String::as_str) != value {
            self.labels.insert(key, value.map(str::to_owned));
        }
    }

    fn annotate(&mut self, stored: &Stored, key: String, value: Option<&str>) {
        if stored.annotation(&key) != value {
            self.annotations.insert(key, value.map(str::to_owned));
        }
    }

    /// Under both prefixes, or a `NodeWright` would inherit what a `Skyhook` of its name left.
    fn remove(&mut self, stored: &Stored, mark: RolloutMark, rollout: &RolloutKey) {
        rollout.lineage().for_each(|key| self.annotate(stored, mark.key(&key), None));
    }

    fn of_entries(stored: &Stored, rollout: &RolloutKey, entries: &Entries) -> Self {
        let mut change = Self::default();
        match entries.is_empty() {
            true => change.remove(stored, RolloutMark::NodeState, rollout),
            false => change.annotate(stored, RolloutMark::NodeState.key(rollout), Some(&entries::encode(entries))),
        }
        change
    }

    /// A rerun would never start where the rollout is cancelled, or blamed for a fault.
    fn resuming(mut self, stored: &Stored, rollout: &RolloutKey) -> Self {
        let state = &stored.node.state;
        let is_blamed = state.record.updates.get(&rollout.name).is_some_and(|update| update.failure.is_some());
        if is_blamed || state.record.cancelled.contains_key(&ClaimId::Rollout(rollout.name.clone())) {
            let names: BTreeSet<_> = state.resumed_rollouts.iter().chain([&rollout.name]).map(String::as_str).collect();
            self.annotate(stored, keys::RESUME_ROLLOUTS.to_owned(), Some(&Vec::from_iter(names).join(",")));
        }
        self
    }
}

/// Forgets all the rollout's packages. Where a rerun follows, `cordon_` stays so that it ends with an uncordon, and
/// `version_` so that the node does not pass for a new one.
pub(super) fn reset(stored: &Stored, rollout: &RolloutKey, will_rerun: bool) -> Change {
    let mut change = Change::default();
    rollout.lineage().for_each(|key| change.label(stored, RolloutMark::Status.key(&key), None));
    for mark in [RolloutMark::NodeState, RolloutMark::Status, RolloutMark::DrainStart, RolloutMark::DrainBlocked] {
        change.remove(stored, mark, rollout);
    }
    if will_rerun {
        return change.resuming(stored, rollout);
    }
    [RolloutMark::Cordon, RolloutMark::Version].into_iter().for_each(|mark| change.remove(stored, mark, rollout));
    change
}

/// Forgets one package, in one version or in all.
pub(super) fn forget(stored: &Stored, rollout: &RolloutKey, name: &str, version: Option<&str>) -> Edit {
    let mut entries = stored.entries(rollout)?;
    let is_it = |id: &PackageId| id.name == name && version.is_none_or(|version| version == id.version);
    if !entries.keys().any(is_it) {
        return absent(&entries, name);
    }
    entries.retain(|id, _| !is_it(id));
    Ok(Change::of_entries(stored, rollout, &entries).resuming(stored, rollout))
}

/// Has the package run again from `stage`.
pub(super) fn rerun(stored: &Stored, rollout: &RolloutKey, package: &Package, stage: Stage) -> Edit {
    let entries = stored.entries(rollout)?;
    let Some(entry) = entries.get(&package.id()) else { return absent(&entries, &package.name) };
    // Either stage drains the node. Without an interrupt of its own, a package has only what a config edit began.
    let is_begun = entry.stage == Stage::Interrupt || entry.stage == stage;
    if matches!(stage, Stage::Interrupt | Stage::PostInterrupt) && package.interrupt.is_none() && !is_begun {
        return Err(format!("{} has no interrupt, so the node would be drained for nothing", package.name));
    }
    Ok(update(stored, rollout, package, (stage, State::InProgress))?.resuming(stored, rollout))
}

/// Overwrites the entry of the spec's version.
pub(super) fn update(stored: &Stored, rollout: &RolloutKey, package: &Package, to: (Stage, State)) -> Edit {
    let mut entries = stored.entries(rollout)?;
    let Some(entry) = entries.get_mut(&package.id()) else { return absent(&entries, &package.name) };
    advance(entry, package, to);
    Ok(Change::of_entries(stored, rollout, &entries))
}

/// Creates that entry.
pub(super) fn add(stored: &Stored, rollout: &RolloutKey, package: &Package, to: (Stage, State)) -> Edit {
    let mut entries = stored.entries(rollout)?;
    let is_first = entries.is_empty() && stored.mark(RolloutMark::Version, rollout).is_none();
    let (image, container_sha) = (package.image.clone(), package.container_sha.clone());
    let mut entry = Entry { image, container_sha, ..Entry::default() };
    advance(&mut entry, package, to);
    if entries.insert(package.id(), entry).is_some() {
        return Err(format!("it has {} {} already; to overwrite that, leave out --add", package.name, package.version));
    }
    let mut change = Change::of_entries(stored, rollout, &entries);
    if is_first {
        // The operator takes an unknown writer's `config` entry to owe its interrupt.
        change.annotate(stored, RolloutMark::Version.key(rollout), Some(VERSION));
    }
    Ok(change)
}

fn advance(entry: &mut Entry, package: &Package, (stage, state): (Stage, State)) {
    (entry.stage, entry.state) = (stage, state);
    entry.interrupt_pending = match (stage, state) {
        (Stage::Apply | Stage::Upgrade, _) => package.interrupt.is_some(),
        (Stage::PostInterrupt, _) | (Stage::Interrupt, State::Complete) => false,
        _ => entry.interrupt_pending,
    };
}

/// A node that lacks the package is not concerned. One that has another version is worth a word.
fn absent(entries: &Entries, name: &str) -> Edit {
    match entries.keys().find(|id| id.name == name) {
        Some(id) => Err(format!("it has {name} at version {}", id.version)),
        None => Ok(Change::default()),
    }
}

/// Sets the label under one prefix, or removes it under both, since either counts for every rollout.
pub(super) fn ignore(stored: &Stored, under: Option<Group>) -> Change {
    let mut change = Change::default();
    for group in Group::ALL.into_iter().filter(|group| under.is_none_or(|under| under == *group)) {
        change.label(stored, keys::prefixed(group, "ignore"), under.map(|_| "true"));
    }
    change
}

#[cfg(test)]
mod tests;

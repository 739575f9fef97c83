//! One rollout on one node, and what can be told from that alone.

use super::lifecycle::{Host, Next};
use crate::needs::Packages;
use crate::view::View;
use crate::{ClaimId, External, Fault, Package, PackageId, Person, Reason, Rollout, Run, State, Taint, Update};

pub(super) struct Target<'a> {
    pub rollout: &'a Rollout,
    pub id: ClaimId,
    pub host: Host,
    pub update: Option<Update>,
    /// The node has got packages that the rollout has since abandoned, and is not yet well without them.
    pub is_rolling_back: bool,
    /// Why its package state cannot be read.
    pub unreadable: Option<&'a String>,
}

/// Whether `run` has failed and gets no further attempt of its own accord. A reboot gets only one.
pub(super) fn has_given_up(view: &View, run: &Run) -> bool {
    run.failure.is_some() && (run.reboot.is_some() || run.attempt >= view.settings().retries)
}

/// Whether `run` is a package's, and has not failed.
pub(super) fn is_live_step(run: &Run) -> bool {
    run.task.changes_host() && run.failure.is_none()
}

impl<'a> Target<'a> {
    pub fn new(view: &View<'a>, rollout: &'a Rollout) -> Self {
        let (node, record) = (view.node, view.record());
        let mut host = Host {
            entries: view.state.entries_of(&rollout.key).cloned().unwrap_or_default(),
            installed: record.installed.get(rollout.name()).cloned().unwrap_or_default(),
            deleting: rollout.deleting,
        };
        host.prune();
        let is_stored = |key: &_| node.state.entries.contains_key(key) || node.unreadable_entries.contains_key(key);
        let unreadable =
            rollout.key.lineage().find(|key| is_stored(key)).and_then(|key| node.unreadable_entries.get(&key));
        let update = record.updates.get(rollout.name()).map(|update| Update::clone(update));
        let has_begun = update.as_ref().is_some_and(|it| it.rollback && it.is_unproven());
        let is_rolling_back = rollout.abandoned.iter().any(|package| has_begun || host.was_given(package));
        Self { rollout, id: rollout.claim(), host, update, is_rolling_back, unreadable }
    }

    /// The packages that it works on for now. What a rollback must uninstall goes before all else.
    fn packages(&self) -> Vec<&'a Package> {
        let mut first: Vec<_> = self.rollout.to_uninstall().filter(|package| self.host.has(package)).collect();
        // Several abandoned revisions may have had it, and the latest comes first.
        first.sort_by_key(|package| &package.name);
        first.dedup_by_key(|package| &package.name);
        if first.is_empty() { self.rollout.packages.iter().collect() } else { first }
    }

    fn stranded(&self) -> Option<&String> {
        let is_uninstalling = self.rollout.to_uninstall().any(|package| self.host.has(package));
        self.host.stranded(&self.rollout.packages).filter(|_| !is_uninstalling)
    }

    /// Whether the abandoned packages have failed here, or may have harmed the node.
    pub fn has_failure_to_undo(&self, view: &View) -> bool {
        let has_failed = || self.host.entries.values().any(|entry| entry.state == State::Erroring);
        self.is_rolling_back && (has_failed() || view.grave_faults().next().is_some())
    }

    pub fn into_packages(mut self, view: &View) -> Packages {
        self.host.prune();
        let (Host { entries, installed, .. }, key) = (self.host, &self.rollout.key);
        let has_changed = view.state.entries_of(key).map_or(!entries.is_empty(), |had| *had != entries);
        // Inherited state is copied under the rollout's own prefix, once the rollout is ours to act on.
        let is_written = has_changed || !entries.is_empty() && self.rollout.halted.is_none();
        Packages { rollout: key.clone(), entries: is_written.then_some(entries), installed, update: self.update }
    }

    pub fn is_done(&self) -> bool {
        self.packages().iter().all(|package| self.host.next(package) == Next::Done) && self.stranded().is_none()
    }

    pub fn is_unfinished(&self) -> bool {
        self.unreadable.is_some() || self.rollout.halted.is_some() && !self.rollout.deleting || !self.is_done()
    }

    pub fn will_interrupt(&self) -> bool {
        self.packages().iter().any(|package| match self.host.next(package) {
            Next::Done => false,
            Next::Stage(stage) => self.host.needs_outage(package, stage),
            Next::Interrupt(_) => true,
        })
    }

    pub fn cures(&self, fault: &Fault) -> bool {
        self.rollout.cures.iter().any(|pattern| pattern.matches(fault))
    }

    pub fn failure(&self, view: &View) -> Option<Reason> {
        let (pod, run) = view.runs_of(&self.id).find(|(_, run)| run.task.changes_host() && has_given_up(view, run))?;
        Some(Person::Failed { pod: pod.clone(), cause: run.failure.clone()?.cause }.into())
    }

    /// What keeps the rollout from starting anything here, other than another claim. Those that need a person outrank
    /// those that clear themselves, so the answer never depends on where the node is in a queue.
    pub fn hindrance(&self, view: &View) -> Option<Reason> {
        let (rollout, node, host) = (self.rollout, view.node, &self.host);
        // A claim's own taint goes with it, so that claim is what the rollout waits for.
        let is_ours = |taint: &Taint| {
            let mut recorded = node.state.record.taints.iter().chain(&view.record().taints);
            recorded.any(|applied| !applied.pre_existing && applied.taint.takes_place_of(taint))
        };
        let mut taints =
            node.state.taints.iter().filter(|it| it.key != view.settings().runtime_taint.key && !is_ours(it));
        let untolerated = taints.find(|taint| taint.bars_work(&rollout.tolerations));
        let dependency =
            rollout.packages.iter().filter(|package| host.next(package) != Next::Done).find_map(|package| {
                let mut needed = rollout.packages.iter().filter(|other| package.depends_on.contains(&other.name));
                let removed = needed.find(|other| host.removes(other))?;
                Some(Person::DependencyUninstalled { package: package.name.clone(), dependency: removed.name.clone() })
            });
        let hindrances = [
            rollout.paused.then_some(Person::Paused.into()),
            rollout.disabled.then_some(Person::Disabled.into()),
            view.is_cancelled(&self.id).then_some(Person::Cancelled.into()),
            rollout.halted.clone(),
            self.stranded().map(|package| Person::StillInstalled(package.clone()).into()),
            node.ignored.then_some(Person::Ignored.into()),
            untolerated.map(|taint| Person::Untolerated(taint.clone()).into()),
            (!node.ready && !view.record().keeps_out(&self.id)).then_some(External::NotReady.into()),
            dependency.filter(|_| self.ready().is_empty()).map(Reason::from),
        ];
        hindrances.into_iter().flatten().next()
    }

    /// The unfinished packages whose dependencies allow them to run, in name order.
    pub fn ready(&self) -> Vec<(&'a Package, Next)> {
        let (rollout, host, packages) = (self.rollout, &self.host, self.packages());
        let is_done = |package: &Package| host.next(package) == Next::Done;
        let may_run = |package: &Package| {
            packages.iter().all(|other| {
                if host.removes(package) {
                    // Removal goes in the opposite order: first what depends on it, if that is going too.
                    !other.depends_on.contains(&package.name) || !host.removes(other) || is_done(other)
                } else {
                    !package.depends_on.contains(&other.name) || !host.removes(other) && is_done(other)
                }
            })
        };
        let unfinished = packages.iter().map(|package| (*package, host.next(package)));
        let mut ready: Vec<_> = unfinished.filter(|(package, next)| *next != Next::Done && may_run(package)).collect();
        if rollout.serial {
            // Stable: a package that has begun goes on, and otherwise the first by name.
            ready.sort_by_key(|(package, _)| !host.entries.contains_key(&package.id()));
            ready.truncate(1);
        }
        ready
    }

    /// The packages that lack nothing but their interrupt, if no other has anything to do first.
    pub fn awaiting_interrupt(&self) -> Vec<PackageId> {
        let ready = self.ready();
        let all_wait = ready.iter().all(|(_, next)| matches!(next, Next::Interrupt(_)));
        ready.iter().filter(|_| all_wait).map(|(package, _)| package.id()).collect()
    }
}

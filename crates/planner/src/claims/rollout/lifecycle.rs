//! The life of one package on one node: what comes next, and what each start and end changes.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::{
    Entries, Entry, Installed, InstalledPackages, Interrupt, Package, PackageId, Stage, State, Uninstall,
    compare_versions, pattern_matches,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Done,
    Stage(Stage),
    Interrupt(Interrupt),
}

/// One rollout's packages on one node. A write copies what other nodes share, so one is made only to change something.
#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub entries: Entries,
    pub installed: InstalledPackages,
    /// The rollout is being deleted, so it installs nothing and uninstalls what it may.
    pub deleting: bool,
}

/// What else is known of entries that somebody else wrote.
pub(super) struct Evidence<'a> {
    pub said_complete: bool,
    /// The writer sets `interruptPending`, which older releases do not.
    pub marks_interrupts: bool,
    /// The node has rebooted since the writer began an interrupt on it.
    pub rebooted: bool,
    /// The rollout's revision, if the writer was NodeWright's operator.
    pub inherited_at: Option<&'a str>,
}

impl Installed {
    /// Whether it has no note of an upgrade, an edit or an interrupt that is under way.
    fn is_at_rest(&self) -> bool {
        let Self { replaced, changed, post_interrupt_owed, interrupt_inherited_at, .. } = self;
        replaced.is_empty() && changed.is_empty() && !post_interrupt_owed && interrupt_inherited_at.is_none()
    }
}

impl Host {
    pub fn removes(&self, package: &Package) -> bool {
        package.uninstall == Uninstall::Requested || self.deleting && package.uninstall == Uninstall::Enabled
    }

    /// The entries that tell what is on the host, in any version.
    fn versions(&self, name: &str) -> impl Iterator<Item = (&PackageId, &Entry)> {
        let replaced = self.installed.get(name).map(|installed| &installed.replaced);
        let is_current = move |id: &PackageId| replaced.is_none_or(|replaced| !replaced.contains(&id.version));
        self.entries.iter().filter(move |(id, _)| id.name == name && is_current(id))
    }

    fn entry(&self, package: &Package) -> Option<&Entry> {
        self.versions(&package.name).find(|(id, _)| id.version == package.version).map(|(_, entry)| entry)
    }

    /// Whether the host has this very version, whole or in part.
    pub fn has(&self, package: &Package) -> bool {
        self.entry(package).is_some()
    }

    /// The same, with this very config.
    pub fn was_given(&self, package: &Package) -> bool {
        self.has(package) && self.drift(package).is_empty()
    }

    /// Drops an abandoned package that there is nothing to undo of: none of its pods has started, or it has no uninstall
    /// and nothing takes its place.
    pub fn forget(&mut self, abandoned: &Package, kept: &[Package]) {
        let is_unstarted = self.installed.get(&abandoned.name).is_some_and(|it| it.unstarted);
        let is_left = !self.removes(abandoned) && kept.iter().all(|it| it.name != abandoned.name);
        if self.has(abandoned) && (is_unstarted || is_left) && kept.iter().all(|it| it.id() != abandoned.id()) {
            self.entries.remove(&abandoned.id());
            self.installed.remove(&abandoned.name);
        }
    }

    pub fn note_started(&mut self, id: &PackageId) {
        self.installed.get_mut(&id.name).into_iter().for_each(|installed| installed.unstarted = false);
    }

    /// Has the package run again from its first step.
    pub fn restart(&mut self, package: &Package) {
        self.set(&package.id(), Stage::Apply, State::Unknown);
    }

    pub fn has_had_interrupt(&self, package: &Package) -> bool {
        self.entry(package).is_some_and(|entry| entry.stage == Stage::PostInterrupt)
    }

    /// A package that had to be uninstalled first, and was dropped from `packages` or downgraded without that.
    pub fn stranded(&self, packages: &[Package]) -> Option<&String> {
        let is_kept = |name: &String, installed: &Installed| {
            packages.iter().any(|p| p.name == *name && compare_versions(&p.version, &installed.version).is_ge())
        };
        let mut installed = self.installed.iter().filter(|(name, _)| self.versions(name).next().is_some());
        installed.find(|(name, i)| i.uninstallable && !self.deleting && !is_kept(name, i)).map(|(name, _)| name)
    }

    /// Takes over an entry that NodeWright or a person wrote, rerunning nothing that it calls done.
    pub fn adopt<'a>(&mut self, package: &Package, evidence: impl FnOnce() -> Evidence<'a>) {
        let uninstallable = package.uninstall != Uninstall::Disabled;
        if let Some(known) = self.installed.get(&package.name).filter(|it| it.version == package.version) {
            if known.uninstallable != uninstallable {
                self.installed.entry(package.name.clone()).or_default().uninstallable = uninstallable;
            }
            return;
        }
        let Some(entry) = self.entry(package) else { return };
        let Evidence { said_complete, marks_interrupts, rebooted, inherited_at } = evidence();
        let was_interrupted = rebooted && matches!(entry.stage, Stage::Interrupt | Stage::UninstallInterrupt);
        let inherited = package.inherited.clone().unwrap_or_default();
        let mut installed = Installed {
            version: package.version.clone(),
            config: inherited.config.unwrap_or_else(|| package.config.clone()),
            uninstallable,
            ..Installed::default()
        };
        if !said_complete && matches!(entry.stage, Stage::Config | Stage::Interrupt) {
            installed.changed = inherited.changed;
        }
        let owed = !said_complete && !marks_interrupts && entry.stage <= Stage::Config && installed.changed.is_empty();
        if let Some(entry) = self.entries.get_mut(&package.id()) {
            entry.interrupt_pending |= owed && package.interrupt.is_some();
        }
        // A pattern that is added later must not fire for an edit of long ago.
        installed.changed.retain(|key| package.config_interrupts.keys().any(|pattern| pattern_matches(pattern, key)));
        self.installed.insert(package.name.clone(), installed);
        if was_interrupted {
            self.end_interrupt(&package.id());
        }
        // Equal boot IDs prove nothing. NodeWright notes a new one before it records the interrupt as complete, and a
        // node that is still down shows its old one.
        if let (Next::Interrupt(_), Some(installed)) = (self.next(package), self.installed.get_mut(&package.name)) {
            installed.interrupt_inherited_at = inherited_at.map(str::to_owned);
        }
    }

    /// The revision at which NodeWright left this interrupt to all of `sharers`. If one of them has run a stage since,
    /// no reboot of NodeWright's can serve.
    pub fn interrupt_inherited_at(&self, sharers: &[PackageId]) -> Option<String> {
        let revisions = sharers.iter().map(|id| self.installed.get(&id.name)?.interrupt_inherited_at.clone());
        revisions.reduce(Option::and).flatten()
    }

    /// The config keys that were added, altered or deleted since the node was last configured.
    fn drift(&self, package: &Package) -> BTreeSet<String> {
        let Some(Installed { config, .. }) = self.installed.get(&package.name) else { return BTreeSet::new() };
        let keys = config.keys().chain(package.config.keys());
        keys.filter(|key| config.get(*key) != package.config.get(*key)).cloned().collect()
    }

    fn interrupt_due(&self, package: &Package) -> Option<Interrupt> {
        let mut changed = self.drift(package);
        changed.extend(self.installed.get(&package.name).into_iter().flat_map(|installed| installed.changed.clone()));
        let for_config = package.config_interrupts.iter();
        let for_config = for_config.filter(|(pattern, _)| changed.iter().any(|key| pattern_matches(pattern, key)));
        let own = package.interrupt.iter().filter(|_| self.entry(package).is_some_and(|entry| entry.interrupt_pending));
        own.chain(for_config.map(|(_, interrupt)| interrupt)).cloned().reduce(Interrupt::merge)
    }

    fn owes_post_interrupt(&self, package: &Package) -> bool {
        self.installed.get(&package.name).is_some_and(|installed| installed.post_interrupt_owed)
    }

    fn first_stage(&self, package: &Package) -> Stage {
        let latest = self.versions(&package.name).max_by(|(a, _), (b, _)| compare_versions(&a.version, &b.version));
        let is_upgrade = latest.is_some_and(|(id, entry)| {
            // What never got through `apply` has nothing to upgrade.
            let applied = match entry.stage {
                Stage::Apply => entry.state == State::Complete,
                Stage::Uninstall | Stage::UninstallInterrupt => false,
                _ => true,
            };
            applied && compare_versions(&id.version, &package.version) == Ordering::Less
        });
        if is_upgrade { Stage::Upgrade } else { Stage::Apply }
    }

    pub fn next(&self, package: &Package) -> Next {
        let own_interrupt = || package.interrupt.clone().unwrap_or_default();
        let entry = self.entry(package);
        match entry.map(|entry| (entry.stage, entry.state)) {
            // A person has given up on the uninstall, so as to be rid of the rollout.
            _ if self.deleting && package.uninstall == Uninstall::Disabled => Next::Done,
            Some((Stage::UninstallInterrupt, _)) => Next::Interrupt(own_interrupt()),
            _ if self.removes(package) && self.versions(&package.name).next().is_some() => {
                Next::Stage(Stage::Uninstall)
            }
            _ if self.removes(package) || self.deleting => Next::Done,
            None => Next::Stage(self.first_stage(package)),
            Some((Stage::Uninstall, _)) => Next::Stage(Stage::Apply),
            Some((Stage::Apply | Stage::Upgrade, State::Complete)) => Next::Stage(Stage::Config),
            Some((_, State::Complete | State::Erroring))
                if entry.is_some_and(|entry| entry.stage >= Stage::Config) && !self.drift(package).is_empty() =>
            {
                Next::Stage(Stage::Config)
            }
            Some((Stage::Config, State::Complete)) => match self.interrupt_due(package) {
                Some(interrupt) => Next::Interrupt(interrupt),
                None if self.owes_post_interrupt(package) => Next::Stage(Stage::PostInterrupt),
                None => Next::Done,
            },
            Some((Stage::Interrupt, State::Complete)) => Next::Stage(Stage::PostInterrupt),
            Some((Stage::Interrupt, _)) => Next::Interrupt(self.interrupt_due(package).unwrap_or_else(own_interrupt)),
            Some((Stage::PostInterrupt, State::Complete)) => Next::Done,
            Some((stage, _)) => Next::Stage(stage),
        }
    }

    /// Whether the node must be cordoned and drained before the package runs `stage`.
    pub fn needs_outage(&self, package: &Package, stage: Stage) -> bool {
        match stage {
            Stage::Apply | Stage::Upgrade | Stage::Uninstall => package.interrupt.is_some(),
            Stage::Config => self.interrupt_due(package).is_some() || self.owes_post_interrupt(package),
            Stage::Interrupt | Stage::PostInterrupt | Stage::UninstallInterrupt => true,
        }
    }

    pub fn begin_stage(&mut self, package: &Package, stage: Stage) {
        let drift = self.drift(package);
        let others = self.entries.keys().filter(|id| id.name == package.name && id.version != package.version);
        let replaced = others.map(|id| id.version.clone()).collect();
        let (is_new, is_whole) = (!self.has(package), self.versions(&package.name).all(|(_, it)| it.is_settled()));
        let installed = self.installed.entry(package.name.clone()).or_default();
        let is_whole = is_whole && installed.changed.is_empty() && !installed.post_interrupt_owed;
        let unstarted = stage != Stage::Uninstall && if is_new { is_whole } else { installed.unstarted };
        installed.interrupt_inherited_at = None;
        let entry = self.entries.entry(package.id()).or_default();
        (entry.stage, entry.state) = (stage, State::InProgress);
        (entry.image, entry.container_sha) = (package.image.clone(), package.container_sha.clone());
        match stage {
            Stage::Apply | Stage::Upgrade | Stage::Uninstall => {
                entry.interrupt_pending = stage != Stage::Uninstall && package.interrupt.is_some();
                let (version, config) = (package.version.clone(), package.config.clone());
                let uninstallable = package.uninstall != Uninstall::Disabled;
                *installed = Installed { version, config, replaced, uninstallable, unstarted, ..Installed::default() };
            }
            Stage::Config => {
                installed.changed.extend(drift);
                installed.config.clone_from(&package.config);
            }
            Stage::Interrupt | Stage::PostInterrupt | Stage::UninstallInterrupt => {}
        }
    }

    /// `package` is `None` if the spec no longer has it.
    pub fn end_stage(&mut self, id: &PackageId, package: Option<&Package>, stage: Stage) {
        match stage {
            Stage::Uninstall if package.is_some_and(|package| package.interrupt.is_some()) => {
                self.set(id, Stage::UninstallInterrupt, State::InProgress);
            }
            Stage::Uninstall => self.entries.retain(|other, _| other.name != id.name),
            Stage::PostInterrupt => {
                self.set(id, stage, State::Complete);
                self.installed.entry(id.name.clone()).or_default().post_interrupt_owed = false;
            }
            _ => {
                self.set(id, Stage::Config, State::Complete);
                self.drop_other_versions(id);
                if package.is_some_and(|package| self.interrupt_due(package).is_none()) {
                    self.installed.entry(id.name.clone()).or_default().changed.clear();
                }
            }
        }
    }

    fn drop_other_versions(&mut self, id: &PackageId) {
        self.entries.retain(|other, _| other.name != id.name || other == id);
        self.installed.entry(id.name.clone()).or_default().replaced.clear();
    }

    /// The first of `sharers` owns the interrupt; the others show it as skipped until it is over.
    pub fn begin_interrupt(&mut self, sharers: &[PackageId]) {
        for (index, id) in sharers.iter().enumerate() {
            if let Some(entry) = self.entries.get_mut(id) {
                entry.stage = if entry.stage == Stage::UninstallInterrupt { entry.stage } else { Stage::Interrupt };
                entry.state = if index == 0 { State::InProgress } else { State::Skipped };
            }
        }
    }

    pub fn end_interrupt(&mut self, id: &PackageId) {
        match self.entries.get_mut(id) {
            Some(Entry { stage: Stage::UninstallInterrupt, .. }) => {
                self.entries.retain(|other, _| other.name != id.name)
            }
            Some(entry @ Entry { stage: Stage::Interrupt, .. }) => {
                (entry.state, entry.interrupt_pending) = (State::Complete, false);
                let installed = self.installed.entry(id.name.clone()).or_default();
                installed.changed.clear();
                (installed.post_interrupt_owed, installed.interrupt_inherited_at) = (true, None);
            }
            _ => {}
        }
    }

    pub fn fail(&mut self, id: &PackageId, stage: Option<Stage>) {
        if let Some(entry) = self.entries.get_mut(id) {
            (entry.stage, entry.state) = (stage.unwrap_or(entry.stage), State::Erroring);
            entry.restarts = entry.restarts.saturating_add(1);
        }
    }

    fn set(&mut self, id: &PackageId, stage: Stage, state: State) {
        if let Some(entry) = self.entries.get_mut(id) {
            (entry.stage, entry.state) = (stage, state);
        }
    }

    /// Forgets what the entries no longer bear out, since people edit them.
    pub fn prune(&mut self) {
        let has_entry = |name: &String| self.entries.keys().any(|id| id.name == *name);
        if self.installed.iter().all(|(name, installed)| has_entry(name) && installed.is_at_rest()) {
            return;
        }
        self.installed.retain(|name, _| has_entry(name));
        for (name, installed) in self.installed.iter_mut() {
            let Installed { version, replaced, changed, post_interrupt_owed, interrupt_inherited_at, .. } = installed;
            match self.entries.get(&PackageId { name: name.clone(), version: version.clone() }) {
                // An upgrade that never ended starts again as an upgrade.
                None => replaced.retain(|other| compare_versions(other, version).is_gt()),
                Some(Entry { stage: Stage::PostInterrupt, state: State::Complete, .. }) => {
                    changed.clear();
                    (*post_interrupt_owed, *interrupt_inherited_at) = (false, None);
                }
                Some(_) => {}
            }
            // An earlier release kept the entry of the version that a downgrade had replaced.
            let entry = self.entries.get(&PackageId { name: name.clone(), version: version.clone() });
            if entry.is_some_and(|entry| entry.stage >= Stage::Config && entry.state == State::Complete) {
                let replaced = std::mem::take(replaced);
                self.entries.retain(|id, _| id.name != *name || !replaced.contains(&id.version));
            }
        }
    }
}

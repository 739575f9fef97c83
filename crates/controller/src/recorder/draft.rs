//! One history that has not ended, or whose end has yet to be stored.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::history::{Entry, EntryType, History, Ongoing, Subject, entry};
use haulout_planner::{ClaimId, Facts, digest, object_name};
use jiff::Timestamp;

use super::{Append, StoredHistory};
use crate::{Decision, Version};

/// With so many entries a history is full, and another takes over.
const ENTRIES: usize = 500;

#[derive(Clone, Debug, Default)]
pub(super) struct Draft {
    /// With the entries that are stored.
    history: History,
    /// `None` until it is known to exist.
    version: Option<Version>,
    unwritten: Vec<Entry>,
    /// See [`Circumstances`](haulout_planner::history::Circumstances).
    pub released_by: BTreeMap<ClaimId, String>,
    pub untouched: BTreeSet<String>,
    /// The UIDs of the pods whose removal we have asked for, and had no answer.
    pub unanswered: BTreeSet<String>,
    pub needs_residents: bool,
    pub refreshed: Option<Timestamp>,
}

impl Draft {
    pub fn new(subject: Subject) -> Self {
        Self { history: History { subject, ..History::default() }, ..Self::default() }
    }

    pub fn of(StoredHistory { history, version }: StoredHistory) -> Self {
        Self { history, version: Some(version), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        &self.history.name
    }

    pub fn is_blank(&self) -> bool {
        self.history.entries.is_empty() && self.unwritten.is_empty()
    }

    pub fn is_current(&self, node_uid: &str) -> bool {
        let last = self.unwritten.last().or(self.history.entries.last()).map(|entry| entry.kind);
        self.history.subject.node_uid == node_uid
            && !matches!(last, Some(EntryType::Continued | EntryType::NodeDeleted))
    }

    pub fn is_for(&self, decision: &Decision) -> bool {
        decision.facts.node.as_ref().is_some_and(|node| self.is_current(&node.uid))
    }

    pub fn ongoing(&self) -> Ongoing {
        Ongoing::of(&self.history.subject, self.history.entries.iter().chain(&self.unwritten))
    }

    /// Adds those of `entries` that are news.
    pub fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let mut ongoing = self.ongoing();
        for entry in entries.into_iter().filter(|entry| ongoing.apply(entry)) {
            if entry.kind == EntryType::EvictionPlanned {
                self.untouched.insert(entry.id.clone());
            }
            self.unwritten.push(entry);
        }
        // Two leaders that begin a history for the same cause choose the same name, so only one creates it.
        if let Some(first) = self.unwritten.first().filter(|_| self.history.name.is_empty()) {
            let cause = if first.id.is_empty() { first.time.to_string() } else { first.id.clone() };
            self.rename(&cause);
        }
    }

    /// A pod that still runs has not been evicted, whatever an earlier leader meant to do.
    pub fn note_running(&mut self, facts: &Facts) {
        let running = facts.workloads.iter().flat_map(BTreeMap::values).filter(|pod| pod.gone_by.is_none());
        let is_named = |uid: &&String| self.history.entries.iter().any(|entry| entry.id == **uid);
        let uids = running.map(|pod| &pod.id.uid).filter(|uid| !self.unanswered.contains(*uid)).filter(is_named);
        self.untouched.extend(uids.cloned());
    }

    pub fn omit(&mut self, now: Timestamp) {
        if self.unwritten.last().is_none_or(|last| last.kind != EntryType::Omitted) {
            self.add([entry(EntryType::Omitted, now, "entries are missing, because too many could not be written")]);
        }
    }

    /// Ends a history that is full, and returns the one that takes over.
    pub fn continuation(&mut self, subject: Subject, now: Timestamp) -> Option<Self> {
        let is_full = self.history.entries.len() + self.unwritten.len() >= ENTRIES;
        let ongoing = is_full.then(|| self.ongoing()).filter(|ongoing| !ongoing.is_over())?;
        self.add([entry(EntryType::Continued, now, "this history is full, and another goes on")]);
        let (released_by, untouched) = (self.released_by.clone(), self.untouched.clone());
        let mut next = Self { unwritten: ongoing.restated(now), released_by, untouched, ..Self::new(subject) };
        next.rename(self.name());
        Some(next)
    }

    pub fn append(&self) -> Option<Append> {
        self.unwritten.first()?;
        let entries = [&self.history.entries[..], &self.unwritten].concat();
        let history = History { entries, has_ended: self.ongoing().is_over(), ..self.history.clone() };
        Some(Append { history, after: self.version.map(|version| (version, self.history.entries.len())) })
    }

    /// Goes on from what is stored under its name, whoever wrote that. It keeps the entries that are still news.
    /// False if it has found no entry but its own.
    pub fn absorb(&mut self, stored: Option<StoredHistory>) -> bool {
        if stored.as_ref().is_some_and(|stored| Some(stored.version) <= self.version) {
            return false;
        }
        let (mut unwritten, mut landed, mut has_others) = (std::mem::take(&mut self.unwritten), Vec::new(), false);
        for written in stored.iter().flat_map(|it| it.history.entries.iter().skip(self.history.entries.len())) {
            let own = unwritten.iter().position(|entry| entry == written).map(|it| unwritten.remove(it));
            has_others |= own.is_none();
            landed.extend(own);
        }
        match stored {
            Some(stored) if !stored.history.has_ended => {
                (self.history, self.version) = (stored.history, Some(stored.version))
            }
            _ => {
                // The next history begins in the boot that this one has reached.
                let reboot = self.history.entries.iter().chain(&landed).rfind(|it| it.kind == EntryType::Rebooted);
                reboot.inspect(|reboot| self.history.subject.boot_id.clone_from(&reboot.id));
                (self.history.entries, self.version) = Default::default();
                self.rename(&self.history.name.clone());
            }
        }
        self.add(unwritten);
        has_others
    }

    fn rename(&mut self, cause: &str) {
        let Subject { node_name, node_uid, .. } = &self.history.subject;
        self.history.name = object_name(node_name, &digest([node_uid, cause]));
    }
}

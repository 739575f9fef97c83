//! What a history's entries have begun and not ended. It decides whether another entry says anything new.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Entry, EntryType, Subject, entry};

/// Something with a beginning and an end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Span {
    Fault(String),
    NotReady,
    Cordon,
    Claim(String),
    /// These two end with the cordon or the claim, and have no entry for that.
    Drained,
    Blocked(String),
    Pod(String),
    Repair(String),
    Step(String),
}

pub(super) enum Edge {
    Begins(Span),
    Ends(Span),
    /// It ends everything.
    Last,
    Other,
}

impl Edge {
    pub fn of(Entry { kind, id, claim, .. }: &Entry) -> Self {
        use EntryType::*;
        match kind {
            FaultOpened => Self::Begins(Span::Fault(id.clone())),
            FaultClosed => Self::Ends(Span::Fault(id.clone())),
            NotReady => Self::Begins(Span::NotReady),
            Ready => Self::Ends(Span::NotReady),
            Cordoned => Self::Begins(Span::Cordon),
            Uncordoned => Self::Ends(Span::Cordon),
            ClaimStarted => Self::Begins(Span::Claim(claim.clone())),
            ClaimEnded => Self::Ends(Span::Claim(claim.clone())),
            Drained => Self::Begins(Span::Drained),
            ClaimBlocked => Self::Begins(Span::Blocked(claim.clone())),
            PodAwaited | PodHandedOver | EvictionPlanned | EvictionRefused => Self::Begins(Span::Pod(id.clone())),
            PodEvicted | PodPresumedEvicted | PodDeleted | PodEnded | PodSpared => Self::Ends(Span::Pod(id.clone())),
            RepairStarted => Self::Begins(Span::Repair(id.clone())),
            RepairEnded => Self::Ends(Span::Repair(id.clone())),
            StepStarted => Self::Begins(Span::Step(id.clone())),
            StepSucceeded | StepFailed | StepEnded => Self::Ends(Span::Step(id.clone())),
            NodeDeleted | Continued => Self::Last,
            Rebooted | ClaimChanged | Cancelled | PodPresent | Omitted | Unknown => Self::Other,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ongoing {
    /// Each with the entry that began it. A pod has its latest.
    spans: BTreeMap<Span, Entry>,
    boot: String,
    /// The pods that have been removed, and those that have gone otherwise. A stale watch may still show them.
    gone: BTreeMap<String, EntryType>,
    /// Each pod with what it is known to have been present for.
    present: BTreeSet<(String, String)>,
    /// Its last entry says that no other follows.
    is_closed: bool,
}

impl Ongoing {
    pub fn of<'a>(subject: &Subject, entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut ongoing = Self { boot: subject.boot_id.clone(), ..Self::default() };
        entries.into_iter().for_each(|entry| _ = ongoing.apply(entry));
        ongoing
    }

    /// Whether all that has begun has ended.
    pub fn is_over(&self) -> bool {
        self.spans.keys().all(|span| matches!(span, Span::Drained | Span::Blocked(_)))
    }

    /// Whether pods may still be placed on a node that has a fault.
    pub fn exposes_pods(&self) -> bool {
        self.begun(EntryType::FaultOpened).next().is_some() && !self.spans.contains_key(&Span::Cordon)
    }

    pub fn is_news(&self, entry: &Entry) -> bool {
        use EntryType::*;
        let edge = Edge::of(entry);
        let last = if let Edge::Begins(span) | Edge::Ends(span) = &edge { self.spans.get(span) } else { None };
        let (last_kind, gone) = (last.map(|it| it.kind), self.gone.get(&entry.id));
        match (entry.kind, edge) {
            _ if self.is_closed => false,
            (Cordoned | NotReady | FaultOpened, _) => last.is_none(),
            (NodeDeleted | Omitted, _) => true,
            // The pods are listed once more when a fault has closed.
            (PodPresent, _) => entry.during.iter().any(|id| !self.was_present(&entry.id, id)),
            _ if self.is_over() && !entry.continued => false,
            (PodAwaited, _) => last.is_none() && gone.is_none(),
            (PodHandedOver, _) => matches!(last_kind, None | Some(PodAwaited)) && gone.is_none(),
            (EvictionPlanned, _) => !matches!(last_kind, Some(EvictionPlanned | EvictionRefused)) && gone.is_none(),
            (EvictionRefused, _) => last_kind != Some(EvictionRefused) && gone.is_none(),
            // A pod that outstays its eviction may be deleted as well.
            (PodEvicted | PodDeleted, _) => gone != Some(&entry.kind),
            (ClaimBlocked, _) => last.is_none_or(|last| last.id != entry.id),
            (ClaimChanged, _) => self.spans.get(&Span::Claim(entry.claim.clone())).is_some_and(|it| it.id != entry.id),
            (Rebooted, _) => !entry.id.is_empty() && !self.boot.is_empty() && entry.id != self.boot,
            (_, Edge::Begins(_)) => last.is_none(),
            (_, Edge::Ends(_)) => last.is_some(),
            (_, Edge::Last | Edge::Other) => true,
        }
    }

    /// Takes in `entry` if it is news, and says whether it was.
    pub fn apply(&mut self, entry: &Entry) -> bool {
        use EntryType::*;
        if !self.is_news(entry) {
            return false;
        }
        match Edge::of(entry) {
            Edge::Begins(span) => _ = self.spans.insert(span, entry.clone()),
            Edge::Ends(span) => _ = self.spans.remove(&span),
            Edge::Last => (self.spans, self.is_closed) = (BTreeMap::new(), true),
            Edge::Other => {}
        }
        let (id, claim) = (entry.id.clone(), entry.claim.clone());
        match entry.kind {
            Uncordoned | Cancelled => _ = self.spans.remove(&Span::Drained),
            ClaimEnded => _ = self.spans.remove(&Span::Blocked(claim)),
            ClaimChanged => _ = self.spans.entry(Span::Claim(claim)).and_modify(|begun| begun.id = id),
            PodEvicted | PodPresumedEvicted | PodDeleted | PodEnded => _ = self.gone.insert(id, entry.kind),
            PodPresent => self.present.extend(entry.during.iter().map(|hazard| (id.clone(), hazard.clone()))),
            Rebooted => self.boot = id,
            _ => {}
        }
        true
    }

    /// The entries with which another history takes over.
    pub fn restated(&self, now: Timestamp) -> Vec<Entry> {
        let restate = |it: &Entry| Entry {
            time: entry(it.kind, now, "").time,
            since: it.since.or(Some(it.time)),
            continued: true,
            ..it.clone()
        };
        self.spans.values().map(restate).collect()
    }

    pub(super) fn get(&self, span: &Span) -> Option<&Entry> {
        self.spans.get(span)
    }

    pub(super) fn begun(&self, kind: EntryType) -> impl Iterator<Item = &Entry> {
        self.spans.values().filter(move |entry| entry.kind == kind)
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &Entry> {
        self.spans.iter().filter(|(span, _)| matches!(span, Span::Pod(_))).map(|(_, entry)| entry)
    }

    /// The entries that began what may harm any pod on the node.
    pub fn hazards(&self) -> impl Iterator<Item = &Entry> {
        self.begun(EntryType::FaultOpened).chain(self.begun(EntryType::NotReady))
    }

    pub(super) fn was_present(&self, pod: &str, hazard: &str) -> bool {
        self.present.contains(&(pod.to_owned(), hazard.to_owned()))
    }
}

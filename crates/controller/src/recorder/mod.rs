//! Keeps each node's history: what is stored of it, and what has yet to be.
//!
//! No decision rests on a history, and a write of one that fails holds up nothing. Its entries wait in memory.

mod allowance;
mod draft;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use haulout_planner::history::{self, Circumstances, EntryType, History, Removal, Resident, Subject};
use haulout_planner::{ClaimId, Effect, PodId, after};
use jiff::{SignedDuration, Timestamp};

use self::allowance::Allowance;
use self::draft::Draft;
use crate::{Decision, Version};

const RETRY: SignedDuration = SignedDuration::from_secs(30);
/// How many faulty nodes in service have their pods watched, so that one that soon goes again is not missed.
const FOLLOWED: usize = 256;
/// How often the pods of a faulty node in service are listed again, and those of how many nodes in one refresh.
const RELIST: SignedDuration = SignedDuration::from_mins(2);
const RELISTS_AT_ONCE: usize = 16;
/// How many of a node's histories may wait to be written.
const UNWRITTEN_HISTORIES: usize = 4;

/// A `NodeHistory` as the API server has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredHistory {
    pub history: History,
    pub version: Version,
}

/// Adds entries to a `NodeHistory`, unless that has changed. The answer is the object as it then is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Append {
    /// As it is to be.
    pub history: History,
    /// The stored version, and how many entries that has. `None` creates it.
    pub after: Option<(Version, usize)>,
}

#[derive(Clone, Debug, Default)]
pub struct Recorder {
    /// The cluster is only imagined, or its histories have yet to be listed.
    pub is_off: bool,
    /// The nodes on which workloads may have been harmed while it was off.
    unrecorded: BTreeSet<String>,
    /// By node. At most one takes new entries. The rest are full, or are those of earlier Nodes.
    drafts: BTreeMap<String, Vec<Draft>>,
    /// The nodes whose pods are watched for their history's sake.
    followed: BTreeSet<String>,
    /// The nodes for which a request has failed.
    retries: BTreeMap<String, Retry>,
    /// When each node may have more to record, though nothing about it changes.
    reminders: BTreeMap<String, Timestamp>,
    allowances: BTreeMap<String, Allowance>,
    /// Those that have ended, until the watch has got that far. It could otherwise bring one back.
    ended: BTreeMap<String, Version>,
}

/// Until then the node's pods are not listed. A list that has failed keeps no entry from being written.
#[derive(Clone, Copy, Debug, Hash)]
struct Retry {
    at: Timestamp,
    may_write: bool,
}

/// Only its timers bear on what the controller does. The rest would tell apart states that differ only in their past.
impl Hash for Recorder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.retries.hash(state);
    }
}

impl Recorder {
    /// Takes in what the watch on the histories that have not ended shows, and says whether somebody else wrote it.
    pub(crate) fn observe(&mut self, stored: StoredHistory) -> bool {
        let has_ended = self.ended.get(&stored.history.name).is_some_and(|ended| *ended > stored.version);
        self.ended.retain(|_, ended| *ended > stored.version);
        if has_ended {
            return false;
        }
        let drafts = self.drafts.entry(stored.history.subject.node_name.clone()).or_default();
        match drafts.iter_mut().find(|draft| draft.name() == stored.history.name) {
            Some(draft) => draft.absorb(Some(stored)),
            None => {
                drafts.push(Draft::of(stored));
                true
            }
        }
    }

    /// It has ended, or has been deleted. Entries that wait for it find out which when they are written. False if that
    /// is no news.
    pub(crate) fn forget(&mut self, node: &str, name: &str) -> bool {
        self.retain(node, |draft| draft.name() != name || draft.append().is_some());
        self.ended.remove(name).is_none()
    }

    /// A Node that goes while it is in service has a history of that one entry, so that its hours still count.
    pub(crate) fn note_deletion(&mut self, subject: Subject) {
        if self.is_off {
            return;
        }
        self.allowances.remove(&subject.node_name);
        self.reminders.remove(&subject.node_name);
        let drafts = self.drafts.entry(subject.node_name.clone()).or_default();
        if !drafts.iter().any(|draft| draft.is_current(&subject.node_uid)) {
            drafts.push(Draft::new(subject));
        }
    }

    /// A hold says who is about to delete it.
    pub(crate) fn note_release(&mut self, node: &str, claim: &ClaimId, user: Option<&String>) {
        for draft in self.drafts.get_mut(node).into_iter().flatten() {
            crate::put(&mut draft.released_by, claim.clone(), user.cloned());
        }
    }

    pub(crate) fn note_removal(&mut self, decision: &Decision, pod: &PodId, answer: &Removal, now: Timestamp) {
        let Some(draft) = self.current(decision) else { return };
        if *answer == Removal::Unanswered {
            draft.untouched.remove(&pod.uid);
            draft.unanswered.insert(pod.uid.clone());
        } else if matches!(answer, Removal::Refused(_)) {
            draft.unanswered.remove(&pod.uid);
            draft.untouched.insert(pod.uid.clone());
        }
        draft.add(history::removal(&decision.facts, &decision.plan, pod, answer, now));
    }

    /// The nodes to plan for their histories' sake. Of the faulty ones in service, those listed longest ago come first.
    pub(crate) fn refresh(&mut self, now: Timestamp) -> Vec<String> {
        self.allowances.retain(|_, allowance| now < allowance.until);
        let mut nodes: Vec<_> = self.reminders.extract_if(.., |_, at| *at <= now).map(|(node, _)| node).collect();
        let drafts = self.drafts.iter_mut().flat_map(|(node, all)| all.iter_mut().map(move |draft| (node, draft)));
        let mut due: Vec<_> = drafts.filter(|(_, it)| it.refreshed.is_none_or(|at| after(at, RELIST) <= now)).collect();
        due.sort_by_key(|(_, draft)| draft.refreshed);
        let exposed = due.into_iter().filter_map(|(node, draft)| {
            draft.refreshed = Some(now);
            draft.ongoing().exposes_pods().then_some((node, draft))
        });
        for (node, draft) in exposed.take(RELISTS_AT_ONCE) {
            draft.needs_residents = true;
            nodes.push(node.clone());
        }
        nodes
    }

    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        self.retries.values().map(|retry| retry.at).min()
    }

    /// The nodes whose history is to be tried again.
    pub(crate) fn due(&mut self, now: Timestamp) -> Vec<String> {
        self.retries.extract_if(.., |_, retry| retry.at <= now).map(|(node, _)| node).collect()
    }

    pub(crate) fn failed(&mut self, node: &str, was_write: bool, now: Timestamp) {
        self.retries.insert(node.to_owned(), Retry { at: after(now, RETRY), may_write: !was_write });
    }

    pub(crate) fn is_following(&self, node: &str) -> bool {
        self.followed.contains(node)
    }

    /// Whether the node's pods should be watched from this decision on.
    pub(crate) fn follows_pods(&mut self, Decision { node, facts, plan, .. }: &Decision) -> bool {
        self.followed.remove(node);
        !self.is_off
            && history::exposes_pods(facts, plan)
            && self.followed.len() < FOLLOWED
            && self.followed.insert(node.clone())
    }

    /// Whether the node's pods should be listed before [`note`](Self::note).
    pub(crate) fn needs_residents(&self, decision: &Decision, is_stored: bool) -> bool {
        let draft = self.drafts.get(&decision.node).and_then(|all| all.iter().find(|it| it.is_for(decision)));
        let news = self.news(decision, draft, is_stored, None);
        !self.retries.contains_key(&decision.node)
            && news.is_some_and(|news| news.needs_residents || draft.is_some_and(|draft| draft.needs_residents))
    }

    /// Adds what the decision shows, and the history does not have.
    pub(crate) fn note(&mut self, decision: &Decision, is_stored: bool, residents: Option<&[Resident]>) {
        let Decision { node: name, facts, now, .. } = decision;
        self.close_others(decision);
        self.note_gap(decision);
        self.current(decision).into_iter().for_each(|draft| draft.note_running(facts));
        let drafts = self.drafts.get(name).map_or(&[][..], Vec::as_slice);
        let (current, is_backed_up) =
            (drafts.iter().position(|it| it.is_for(decision)), drafts.len() > UNWRITTEN_HISTORIES);
        let news = self.news(decision, current.map(|index| &drafts[index]), is_stored, residents);
        let Some((mut news, node)) = news.zip(facts.node.as_ref()) else { return };

        if news.spent > 0 || news.is_cut_short {
            let allowance = self.allowance(name, *now).spend(&mut news, *now);
            news.look_again = news.look_again.or(news.is_cut_short.then_some(allowance.until));
            self.allowances.insert(name.clone(), allowance);
        }
        self.reminders.extend(news.look_again.map(|at| (name.clone(), at)));
        if current.is_none() && news.entries.is_empty() {
            return;
        }
        let drafts = self.drafts.entry(name.clone()).or_default();
        let current = current.unwrap_or_else(|| {
            drafts.push(Draft::new(history::subject(node, &facts.config)));
            drafts.len() - 1
        });
        let draft = &mut drafts[current];
        if is_backed_up {
            return draft.omit(*now);
        }
        draft.needs_residents = (draft.needs_residents || news.needs_residents) && residents.is_none();
        draft.add(news.entries);
        let next = draft.continuation(history::subject(node, &facts.config), *now);
        drafts.extend(next);
        self.retain(name, |draft| !draft.is_blank());
    }

    /// The next write for the node, unless one has just failed.
    pub(crate) fn append(&self, node: &str) -> Option<Append> {
        let may_write = self.retries.get(node).is_none_or(|retry| retry.may_write);
        self.drafts.get(node).filter(|_| may_write)?.iter().find_map(Draft::append)
    }

    /// Takes in the answer to an [`Append`], and says whether all that was to be written is there.
    pub(crate) fn appended(&mut self, append: &Append, stored: Option<StoredHistory>, now: Timestamp) -> bool {
        let Append { history, after } = append;
        let (node, is_written) = (&history.subject.node_name, stored.as_ref().is_some_and(|it| it.history == *history));
        let ended = stored.as_ref().filter(|it| it.history.has_ended && after.is_some());
        self.ended.extend(ended.map(|it| (history.name.clone(), it.version)));
        let mut drafts = self.drafts.get_mut(node).into_iter().flatten();
        drafts.find(|draft| draft.name() == history.name).map(|draft| draft.absorb(stored));
        // A draft that found its name taken keeps its new one until the next plan, which may have the same to say: a
        // node can be cordoned twice in one second.
        self.retain(node, |draft| !(is_written && draft.is_blank()));
        // A webhook that edits what we write must not have it sent for ever.
        if !is_written {
            self.failed(node, true, now);
        }
        is_written
    }

    fn news(
        &self,
        decision: &Decision,
        draft: Option<&Draft>,
        is_stored: bool,
        residents: Option<&[Resident]>,
    ) -> Option<history::News> {
        let Decision { node: name, facts, plan, now, .. } = decision;
        let node =
            facts.node.as_ref().filter(|_| !self.is_off && (draft.is_some() || history::is_eventful(facts, plan)))?;
        let nothing = (BTreeMap::new(), BTreeSet::new());
        let (released_by, untouched) = draft.map_or((&nothing.0, &nothing.1), |it| (&it.released_by, &it.untouched));
        let ongoing =
            draft.map_or_else(|| history::Ongoing::of(&history::subject(node, &facts.config), []), Draft::ongoing);
        let allowance = self.allowance(name, *now).left;
        Some(history::news(
            ongoing,
            Circumstances { facts, plan, is_stored, now: *now, residents, released_by, untouched, allowance },
        ))
    }

    /// What was done while the recorder was off cannot be told afterwards, so the node's history says that it is missing.
    fn note_gap(&mut self, decision @ Decision { node: name, facts, plan, now, .. }: &Decision) {
        if self.is_off {
            self.unrecorded.extend(plan.effects.iter().any(Effect::is_disruptive).then(|| name.clone()));
        } else if let Some(node) = facts.node.as_ref().filter(|_| self.unrecorded.remove(name)) {
            if self.current(decision).is_none() {
                self.drafts.entry(name.clone()).or_default().push(Draft::new(history::subject(node, &facts.config)));
            }
            let message = "earlier entries are missing, because the operator could not list the histories";
            let omitted = history::entry(EntryType::Omitted, *now, message);
            if let Some(draft) = self.current(decision) {
                draft.add([omitted]);
            }
        }
    }

    fn allowance(&self, node: &str, now: Timestamp) -> Allowance {
        let running = self.allowances.get(node).filter(|allowance| now < allowance.until);
        running.copied().unwrap_or(Allowance::new(now))
    }

    /// Ends the histories of Nodes that have gone, and any second one that a deposed leader has begun.
    fn close_others(&mut self, decision: &Decision) {
        let mut has_current = false;
        for draft in self.drafts.get_mut(&decision.node).into_iter().flatten() {
            let (kind, message) = match draft.is_for(decision) {
                true if !std::mem::replace(&mut has_current, true) => continue,
                true => (EntryType::Continued, "another history of the node goes on"),
                false => (EntryType::NodeDeleted, "the Node was deleted"),
            };
            draft.add([history::entry(kind, decision.now, message)]);
        }
    }

    fn current(&mut self, decision: &Decision) -> Option<&mut Draft> {
        self.drafts.get_mut(&decision.node)?.iter_mut().find(|draft| draft.is_for(decision))
    }

    fn retain(&mut self, node: &str, is_kept: impl Fn(&Draft) -> bool) {
        let Some(drafts) = self.drafts.get_mut(node) else { return };
        drafts.retain(is_kept);
        if drafts.is_empty() {
            self.drafts.remove(node);
        }
    }
}

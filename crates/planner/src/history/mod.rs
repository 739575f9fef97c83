//! A node's history: what to add to it, and what it comes to.
//!
//! A history follows the node. Each time that the node has been planned, whatever is true of it and is not yet in its
//! history is added. So a new leader goes on from the stored entries alone, and no entry is made twice.

mod availability;
mod claims;
mod machine;
mod ongoing;
mod outages;
mod pods;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

pub use haulout_health::history::{Entry, EntryType, Subject};
use haulout_health::text::one_line;
use jiff::{SignedDuration, Timestamp};

pub use self::availability::{Availability, Durations, Loss, Tally};
pub use self::claims::{purpose, rollout_setback};
pub use self::ongoing::Ongoing;
pub use self::outages::{Outage, outages};
pub use self::pods::{Removal, Resident, removal, remover};
use crate::{ClaimId, Config, Facts, Node, NodeState, Plan, after};

/// In characters.
const MESSAGE_LIMIT: usize = 500;

/// How long an allowance lasts, and so for how long one entry may stand for those that were left out.
pub const ALLOWANCE_PERIOD: SignedDuration = SignedDuration::from_hours(24);

/// The part of the allowance that pods leave for faults and outages.
const RESERVE: usize = 300;

/// One `NodeHistory`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    pub name: String,
    pub subject: Subject,
    pub entries: Vec<Entry>,
    /// Nothing more is added to it.
    pub has_ended: bool,
}

impl History {
    /// Whether entries of that period may be missing.
    pub fn has_gap(&self, since: Timestamp, until: Timestamp) -> bool {
        let mut omissions = self.entries.iter().filter(|entry| entry.kind == EntryType::Omitted);
        omissions.any(|entry| entry.time < until && since <= after(entry.time, ALLOWANCE_PERIOD))
    }
}

/// What entries are made from.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub facts: &'a Facts,
    pub plan: &'a Plan,
    /// The plan's state has been stored. Until then, only the evictions that it calls for are written down.
    pub is_stored: bool,
    pub now: Timestamp,
    /// The node's pods, by a consistent list.
    pub residents: Option<&'a [Resident]>,
    /// Who has deleted each hold, where that is known.
    pub released_by: &'a BTreeMap<ClaimId, String>,
    /// The UIDs of pods that were to be evicted, and are known not to have been.
    pub untouched: &'a BTreeSet<String>,
    /// How many more entries may be made of what Haulout has no part in.
    pub allowance: usize,
}

#[derive(Debug, Default)]
pub struct News {
    pub entries: Vec<Entry>,
    /// There is more to say once the node's pods have been listed.
    pub needs_residents: bool,
    /// How much of the allowance the entries take, and whether it was too small.
    pub spent: usize,
    pub is_cut_short: bool,
    /// Time alone will give more to say.
    pub look_again: Option<Timestamp>,
}

pub fn subject(node: &Node, config: &Config) -> Subject {
    Subject {
        node_name: node.name.clone(),
        node_uid: node.uid.clone(),
        node_creation_time: node.created,
        machine: one_line(&node.machine, MESSAGE_LIMIT),
        boot_id: one_line(&node.boot_id, MESSAGE_LIMIT),
        pool: config.policy_for(&node.labels).map(|policy| policy.name.clone()).unwrap_or_default(),
        gpus: node.gpus,
    }
}

/// Times are kept to the millisecond.
pub fn entry(kind: EntryType, time: Timestamp, message: &str) -> Entry {
    let time = Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time);
    Entry { time, kind, message: one_line(message, MESSAGE_LIMIT), ..Entry::default() }
}

/// Whether anything would begin a history of the node. It spares a healthy fleet the rest.
pub fn is_eventful(facts: &Facts, plan: &Plan) -> bool {
    let is_out = |node: &Node| node.cause().is_some() || node.state.released_by_hand() || plan.state.bars_pods();
    facts.node.as_ref().is_some_and(is_out) || machine::serious_faults(facts).next().is_some()
}

/// Whether the node goes on taking pods in spite of a fault.
pub fn exposes_pods(facts: &Facts, plan: &Plan) -> bool {
    facts.node.is_some() && !plan.state.bars_pods() && machine::serious_faults(facts).next().is_some()
}

/// What is to be added to a history that has come to `ongoing`.
pub fn news(ongoing: Ongoing, circumstances: Circumstances) -> News {
    let Some(node) = &circumstances.facts.node else { return News::default() };
    let state = if circumstances.is_stored { &circumstances.plan.state } else { &node.state };
    let hazards = ongoing.hazards().cloned().collect();
    let writer = &mut Writer { of: circumstances, node, state, ongoing, hazards, news: News::default() };
    // In the order in which one thing leads to the next, since most have the same time.
    machine::faults(writer);
    machine::readiness(writer);
    // The last leader may have stored a state and died before it could write that down.
    claims::begin(writer, &node.state);
    steps::begin(writer, &node.state);
    claims::cancellation(writer);
    claims::begin(writer, state);
    pods::drain(writer);
    steps::end(writer);
    steps::begin(writer, state);
    pods::present(writer);
    claims::blocked(writer);
    claims::end(writer);
    std::mem::take(&mut writer.news)
}

struct Writer<'a> {
    of: Circumstances<'a>,
    node: &'a Node,
    /// The latest that is known to be stored.
    state: &'a NodeState,
    ongoing: Ongoing,
    /// The entries that began the faults, reboots and NotReady periods that pods may have been there for.
    hazards: Vec<Entry>,
    news: News,
}

impl Writer<'_> {
    fn entry(&self, kind: EntryType, message: &str) -> Entry {
        entry(kind, self.of.now, message)
    }

    /// Adds `entry` unless the history says so already.
    fn add(&mut self, entry: Entry) -> bool {
        let is_news = self.ongoing.apply(&entry);
        self.news.entries.extend(is_news.then_some(entry));
        is_news
    }

    /// The same for what others cause, without any budget to limit how often.
    fn add_unbidden(&mut self, entry: Entry) -> bool {
        if self.state.record.has_node_out() || !self.ongoing.is_news(&entry) {
            return self.add(entry);
        }
        let has_room =
            self.news.spent + if entry.kind == EntryType::PodPresent { RESERVE } else { 0 } < self.of.allowance;
        self.news.spent += usize::from(has_room);
        self.news.is_cut_short |= !has_room;
        has_room && self.add(entry)
    }

    /// Repeats what names the subject of `begun`.
    fn end(&mut self, begun: Entry, kind: EntryType, message: &str, by: &str) {
        let Entry { claim, id, check, pod, job, controller, .. } = begun;
        self.add(Entry { claim, id, check, pod, job, controller, by: by.to_owned(), ..self.entry(kind, message) });
    }

    /// A time that the Node has kept, unless it cannot be right.
    fn kept_time(&self, time: Option<Timestamp>) -> Timestamp {
        time.map_or(self.of.now, |time| time.max(self.node.created).min(self.of.now))
    }
}

//! From a history to the times at which its node was out, each with one cause.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::ongoing::{Edge, Span};
use super::{Entry, EntryType, History};
use crate::{Cause, ClaimId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub from: Timestamp,
    pub to: Timestamp,
    pub cause: Cause,
    /// A fault's check, a rollout's name, a request's kind, or whose cordon it was.
    pub detail: String,
    /// The words of the entry that began it.
    pub reason: String,
    /// A drain was waiting for pods, so some of the node's GPUs may have been at work.
    pub is_draining: bool,
}

/// An entry that began something, with the time at which that ended.
pub(super) struct Period<'a> {
    pub begun: &'a Entry,
    pub ended: Option<Timestamp>,
    /// It goes on in the node's next history.
    pub is_continued: bool,
}

pub(super) fn periods(history: &History) -> Vec<Period<'_>> {
    let (mut open, mut periods) = (BTreeMap::new(), Vec::new());
    for entry in &history.entries {
        let is_continued = entry.kind == EntryType::Continued;
        let end = |begun| Period { begun, ended: Some(entry.time), is_continued };
        match Edge::of(entry) {
            Edge::Begins(Span::Drained | Span::Blocked(_)) | Edge::Other => {}
            Edge::Begins(span) => _ = open.entry(span).or_insert(entry),
            Edge::Ends(span) => periods.extend(open.remove(&span).map(end)),
            Edge::Last => periods.extend(std::mem::take(&mut open).into_values().map(end)),
        }
    }
    periods.extend(open.into_values().map(|begun| Period { begun, ended: None, is_continued: false }));
    periods
}

fn cause(begun: &Entry) -> Option<(Cause, String)> {
    Some(match begun.kind {
        EntryType::Cordoned => (Cause::Cordon, begun.by.clone()),
        EntryType::NotReady => (Cause::NotReady, String::new()),
        EntryType::ClaimStarted => {
            let claim = ClaimId::try_from(begun.claim.clone()).ok()?;
            let detail = match &claim {
                ClaimId::Rollout(name) => name.clone(),
                ClaimId::Request(id) => id.kind.as_str().to_owned(),
                _ => begun.check.clone(),
            };
            (claim.cause(), detail)
        }
        _ => return None,
    })
}

/// In order, and none overlaps another. What has not ended lasts until `now`.
pub fn outages(history: &History, now: Timestamp) -> Vec<Outage> {
    let periods = periods(history);
    let causes: Vec<_> = periods.iter().filter_map(|period| Some((period, cause(period.begun)?))).collect();
    let waits = || periods.iter().filter(|it| matches!(Edge::of(it.begun), Edge::Begins(Span::Pod(_))));
    let edges = causes.iter().map(|it| it.0).chain(waits()).flat_map(|it| [it.begun.time, it.ended.unwrap_or(now)]);
    let edges = Vec::from_iter(BTreeSet::from_iter(edges.map(|time| time.min(now))));
    let outages = edges.array_windows().filter_map(|&[from, to]| {
        let covers = |period: &Period| period.begun.time <= from && to <= period.ended.unwrap_or(now);
        let first =
            causes.iter().filter(|it| covers(it.0)).min_by_key(|(period, (cause, _))| (cause, period.begun.time));
        let ((cause, detail), reason) = (first?.1.clone(), first?.0.begun.message.clone());
        Some(Outage { from, to, cause, detail, reason, is_draining: waits().any(covers) })
    });
    outages.collect()
}

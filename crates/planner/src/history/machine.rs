//! The entries about the machine itself: its faults, its readiness and its reboots.

use haulout_health::text::one_line;
use jiff::SignedDuration;

use super::ongoing::Span;
use super::{Entry, EntryType, MESSAGE_LIMIT, Writer, entry};
use crate::{Facts, Fault, after};

/// A history follows so many faults at a time.
const OPEN_FAULTS: usize = 64;
/// How long a new node may take to become Ready. One that takes longer has been out since it was created.
const JOINING: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn serious_faults(facts: &Facts) -> impl Iterator<Item = &Fault> {
    facts.faults().into_iter().flat_map(|all| all.values()).filter(|fault| fault.is_fatal || fault.quarantine.is_some())
}

pub(super) fn faults(w: &mut Writer) {
    let (facts, record) = (w.of.facts, &w.state.record);
    let in_incident = |id: &String| record.incident.as_ref().filter(|incident| incident.faults.contains_key(id));
    let mut open: Vec<_> = serious_faults(facts).collect();
    open.sort_by_key(|fault| fault.first_seen);

    // While an agent is silent, the record knows which faults it has yet to clear.
    let is_open =
        |id: &String| open.iter().any(|it| it.id == *id) || in_incident(id).is_some() || record.dismissed.contains(id);
    let closed: Vec<_> = w.ongoing.begun(EntryType::FaultOpened).filter(|it| !is_open(&it.id)).cloned().collect();
    let followed = w.ongoing.begun(EntryType::FaultOpened).count();
    let new = open.iter().filter(|fault| w.ongoing.get(&Span::Fault(fault.id.clone())).is_none());
    for fault in new.take((OPEN_FAULTS + closed.len()).saturating_sub(followed)).collect::<Vec<_>>() {
        // The incident has the time at which a leader first saw the faults that opened it.
        let opened = in_incident(&fault.id).map(|it| it.since).filter(|it| followed == 0 && fault.first_seen <= *it);
        let begun = entry(EntryType::FaultOpened, w.kept_time(opened), &fault.summary);
        let begun = Entry {
            id: one_line(&fault.id, MESSAGE_LIMIT),
            check: one_line(&fault.check, MESSAGE_LIMIT),
            by: fault.requested_by.clone(),
            since: Some(fault.first_seen).filter(|seen| (w.node.created..begun.time).contains(seen)),
            ..begun
        };
        if begun.id == fault.id && w.add_unbidden(begun.clone()) {
            w.hazards.push(begun);
            w.news.needs_residents = true;
        }
    }
    for begun in closed {
        let clearance = facts.health.as_ref().and_then(|it| it.clearance.as_deref());
        let by = clearance.filter(|it| it.faults.contains(&begun.id)).map(|it| it.user.as_str());
        let how = match facts.faults() {
            _ if by.is_some() => "cleared by a person",
            Some(all) if all.contains_key(&begun.id) => "no longer fatal under the node's policy",
            _ if open.iter().any(|fault| fault.summary == begun.message) => "replaced by a new occurrence",
            Some(_) => "cleared",
            None => "no longer reported, because the node's NodeHealth is gone",
        };
        let message = format!("{how}: {}", begun.message);
        w.end(begun, EntryType::FaultClosed, &message, by.unwrap_or_default());
        w.news.needs_residents |= !record.drained;
    }
}

pub(super) fn readiness(w: &mut Writer) {
    let node = w.node;
    w.add(Entry { id: one_line(&node.boot_id, MESSAGE_LIMIT), ..w.entry(EntryType::Rebooted, "the node rebooted") });
    if node.ready {
        w.add(w.entry(EntryType::Ready, "the node is Ready"));
        return;
    }
    let joined_by = after(node.created, JOINING);
    if node.is_joining && w.of.now < joined_by && w.ongoing.is_over() && !w.state.bars_pods() {
        w.news.look_again = Some(joined_by);
        return;
    }
    let message = if node.is_unreachable { "the node's kubelet stopped reporting" } else { "the node is NotReady" };
    let time = w.kept_time(node.not_ready_since);
    let begun = Entry { id: format!("not-ready-{}", time.as_second()), ..entry(EntryType::NotReady, time, message) };
    if w.add_unbidden(begun.clone()) {
        w.hazards.push(begun);
        w.news.needs_residents |= !w.state.record.drained;
    }
}

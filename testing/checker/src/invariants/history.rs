//! P11 for the record: it only ever grows, and at rest it agrees with the Nodes.

use std::collections::BTreeSet;

use haulout_planner::Node;
use haulout_planner::history::{EntryType, History, outages};
use jiff::Timestamp;

use super::Violation;

/// Checks one write.
pub fn only_grows<'a>(before: &[History], after: impl Iterator<Item = &'a History> + Clone) -> Result<(), Violation> {
    let is_kept = |old: &History| {
        let grows =
            |new: &History| !old.has_ended && new.subject == old.subject && new.entries.starts_with(&old.entries);
        after.clone().any(|new| new.name == old.name && (new == old || grows(new)))
    };
    let rewritten = before.iter().find(|old| !is_kept(old));
    rewritten
        .map_or(Ok(()), |old| Err(Violation::Rewritten { node: old.subject.node_name.clone(), name: old.name.clone() }))
}

/// Checks the histories of one name against the Node that has it, once nothing more happens.
pub fn recorded_at_rest<'a>(
    name: &str,
    node: Option<&Node>,
    histories: impl Iterator<Item = &'a History> + Clone,
    now: Timestamp,
) -> Result<(), Violation> {
    let wrong = |what: String| Err(Violation::Misrecorded { node: name.to_owned(), what });
    let open: Vec<_> = histories.filter(|history| !history.has_ended).collect();
    let recorded = match open[..] {
        [] => None,
        [one] if node.is_some_and(|node| node.uid == one.subject.node_uid) => {
            let later = haulout_planner::after(now, jiff::SignedDuration::from_hours(1));
            outages(one, later).pop().filter(|last| last.to == later).map(|last| last.cause)
        }
        _ => return wrong(format!("{} open histories, or one of a Node that has gone", open.len())),
    };
    // One that has never been Ready has yet to be in service.
    let is_joining = |node: &Node| node.is_joining && !node.state.bars_pods() && recorded.is_none();
    match node.filter(|node| !is_joining(node)).and_then(Node::cause) {
        cause if cause != recorded => wrong(format!("the cause {recorded:?}, while the Node has {cause:?}")),
        _ => Ok(()),
    }
}

/// What can happen only once is in the record only once.
pub fn nothing_twice<'a>(name: &str, histories: impl Iterator<Item = &'a History>) -> Result<(), Violation> {
    use EntryType::*;
    let mut seen = BTreeSet::new();
    for (uid, entry) in histories.flat_map(|it| it.entries.iter().map(|entry| (&it.subject.node_uid, entry))) {
        let kind = if entry.kind == PodPresumedEvicted { PodEvicted } else { entry.kind };
        let is_unique = matches!(kind, Rebooted | PodEvicted | RepairStarted | RepairEnded | NodeDeleted);
        // Kubernetes carries out a taint, and a pod may outlive one that is soon lifted.
        let is_unique = is_unique && !entry.message.contains(" by the taint ");
        if is_unique && !entry.continued && !seen.insert((uid, kind, &entry.id)) {
            return Err(Violation::Misrecorded { node: name.to_owned(), what: format!("{:?} twice", entry.message) });
        }
    }
    Ok(())
}

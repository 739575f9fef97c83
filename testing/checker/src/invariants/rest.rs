//! What may be left once every pod has ended, every deadline has passed and every other controller has done its part.

use std::collections::BTreeMap;

use haulout_planner::{
    Advice, ClaimId, Done, External, FINISHING_TAINT, Facts, Mode, Node, NodeStatus, Package, Queued, Reason, Request,
    Rollout, Run, SKIP_UPGRADE_LABEL, ServiceState, Status, Taint, Task,
};

use super::Violation;

type Reasons = BTreeMap<ClaimId, Reason>;

/// Checks a cluster at rest, given each node's facts and the reasons that are shown for it. `has_stopped_batches` if
/// some rollout's status says that failures have stopped a compartment.
pub fn at_rest(nodes: &[(&Facts, &Reasons)], has_stopped_batches: bool) -> Result<(), Violation> {
    let nodes = nodes.iter().filter_map(|(facts, reasons)| Some((*facts, facts.node.as_ref()?, *reasons)));
    // A queue is an explanation only while something at its head waits for a person.
    let is_held_up = has_stopped_batches
        || nodes.clone().any(|(_, node, reasons)| {
            let is_others = node.state.unschedulable && node.state.record.taken_since().is_none();
            is_others || !node.ready || reasons.iter().any(|(claim, reason)| needs_person(claim, reason))
        });
    for (facts, node, reasons) in nodes.filter(|(_, node, _)| node.unreadable_record.is_none()) {
        let name = || node.name.clone();
        if let Some(what) = leftover(facts, node, reasons) {
            return Err(Violation::Leftover { node: name(), what });
        }
        shown_truly(facts, node, reasons)?;
        let is_open = |reason: &Reason| reason.status() != Status::Complete;
        let record = &node.state.record;
        // Work is let end, and on a dead node it cannot.
        let is_stranded = |claim: &ClaimId| {
            let is_open = |pod, run: &Run| facts.work_pods.contains_key(pod) || matches!(run.task, Task::Signal(_));
            !node.ready && record.runs.iter().any(|(pod, run)| run.claim == *claim && is_open(pod, run))
        };
        if record.holds.keys().any(|claim| !reasons.get(claim).is_some_and(is_open) && !is_stranded(claim))
            || record.has_node_out() && !reasons.values().any(is_open) && !record.holds.keys().any(is_stranded)
        {
            return Err(Violation::NeverReleased { node: name() });
        }
        let is_explained = |claim, reason| needs_person(claim, reason) || is_queued(reason) && is_held_up;
        if let Some((claim, reason)) = reasons.iter().find(|(claim, it)| is_open(it) && !is_explained(claim, it)) {
            return Err(Violation::Stuck { node: name(), claim: claim.to_string(), reason: reason.to_string() });
        }
        if let Some(fault) = unanswered(facts, node) {
            return Err(Violation::Unanswered { node: name(), fault: fault.clone() });
        }
    }
    Ok(())
}

/// P11: a node is shown as out of service exactly if the Node says so, and as faulty or worse if it has a fatal fault.
fn shown_truly(facts: &Facts, node: &Node, reasons: &Reasons) -> Result<(), Violation> {
    use ServiceState::*;
    let (state, Some(status)) = (&node.state, NodeStatus::of(facts, reasons)) else { return Ok(()) };
    let is_ours =
        |taint: &Taint| taint.key == FINISHING_TAINT || state.record.taints.iter().any(|it| it.taint == *taint);
    let is_tainted = state.taints.iter().any(|taint| taint.effect != "PreferNoSchedule" && is_ours(taint));
    let is_out = state.unschedulable || !node.ready || is_tainted;
    let is_faulty = facts.faults().is_some_and(|faults| faults.values().any(|fault| fault.is_fatal));
    let fits = match status.state {
        InService | Waiting | Drifted => !is_out && !is_faulty,
        Unavailable | Held | Draining | Parked => is_out,
        Faulty | Updating | Repairing | NeedsPerson => true,
    };
    let shown = Violation::Misshown { node: node.name.clone(), state: status.state.as_str(), is_out };
    if fits && status.is_out() == is_out { Ok(()) } else { Err(shown) }
}

/// Whether it waits for other work. A window or a pod index does not last.
fn is_queued(reason: &Reason) -> bool {
    matches!(reason, Reason::Queued(queued) if !matches!(queued, Queued::ListingPods | Queued::OutsideWindow { .. }))
}

/// Whether the reason comes with advice, or names what a person has set or broken.
fn needs_person(claim: &ClaimId, reason: &Reason) -> bool {
    let is_plain =
        matches!(reason, Reason::External(External::NotReady) | Reason::Done(Done::Observed | Done::DryRun(_)));
    // A failed validation that keeps its node repeats its stored message, which has the advice.
    let is_quoted = matches!((claim, reason), (ClaimId::Validation(_), Reason::Done(Done::RequestFailed(_))));
    is_plain || is_quoted || !is_queued(reason) && reason.advice(claim, "") != Advice::default()
}

fn is_waiting(reason: &Reason) -> bool {
    reason.status() == Status::Waiting
}

fn leftover(facts: &Facts, node: &Node, reasons: &Reasons) -> Option<&'static str> {
    let (state, record) = (&node.state, &node.state.record);
    // A dead node's fault is in no report.
    let is_closed = |id: &String| node.ready && facts.faults().is_some_and(|faults| !faults.contains_key(id));
    let is_idle = record.runs.is_empty() && record.reset.is_none();
    let incident = record.incident.as_ref();
    let has_ended = |claim: &ClaimId| match claim {
        ClaimId::Rollout(name) => !facts.config.rollouts.contains_key(name),
        ClaimId::Request(id) => facts.requests.get(id).is_none_or(Request::is_finished),
        ClaimId::Maintenance(_) => facts.user_requests.get(claim).is_none_or(|request| request.is_finished()),
        ClaimId::DriverUpgrade => node.driver_upgrade_state().is_none_or(|state| state == "upgrade-done"),
        _ => true,
    };
    let is_paced = facts.config.policy_for(&node.labels).is_some_and(|it| it.neighbours.paces_driver_upgrades);
    let has_labels = record.labels.keys().any(|key| key != SKIP_UPGRADE_LABEL || !is_paced);
    let lists_abandoned = |rollout: &Rollout| {
        let is_listed = |it: &Package| state.entries_of(&rollout.key).is_some_and(|all| all.contains_key(&it.id()));
        let is_kept = |it: &Package| rollout.packages.iter().any(|kept| kept.id() == it.id());
        reasons.get(&rollout.claim()) == Some(&Reason::COMPLETE)
            && !rollout.deleting
            && rollout.abandoned.iter().any(|package| is_listed(package) && !is_kept(package))
    };
    let leftovers = [
        (facts.config.rollouts.values().any(|rollout| lists_abandoned(rollout)), "a version that was rolled back"),
        (state.has_taint(&Taint::update_pending()) && !reasons.values().any(is_waiting), "the soft taint"),
        (state.released_by_hand(), "a release that was never accepted"),
        (node.ready && state.has_taint(&Taint::out_of_service()), "the out-of-service taint"),
        (state.is_finishing() && is_idle, "the finishing taint"),
        (record.dismissed.iter().any(is_closed), "the dismissal of a fault that has closed"),
        (record.cancelled.keys().any(has_ended) && is_idle, "the mark of a cancel"),
        (incident.is_some_and(|it| it.faults.is_empty() && it.quarantine.is_none()), "an incident without a fault"),
        (facts.incidents.keys().any(|name| incident.is_none_or(|it| it.name != *name)), "an open Incident"),
        (record.holds.is_empty() && (!record.taints.is_empty() || has_labels), "taints or labels"),
        (
            !record.has_node_out() && !record.scale_down_annotations.is_empty() && is_idle,
            "the annotations against scale-down",
        ),
    ];
    leftovers.into_iter().find_map(|(is_left, what)| is_left.then_some(what))
}

/// A fault that the policy acts on, which is neither in an incident nor dismissed.
fn unanswered<'a>(facts: &'a Facts, node: &Node) -> Option<&'a String> {
    let acts = facts.config.policy_for(&node.labels).is_some_and(|policy| policy.mode >= Mode::Quarantine);
    let record = &node.state.record;
    let is_known = |id| record.dismissed.contains(id) || record.incident.iter().any(|it| it.faults.contains_key(id));
    let mut faults =
        facts.faults().filter(|_| acts && facts.config.nvsentinel.is_none() && facts.parked_by().is_none())?.iter();
    faults.find(|(id, fault)| fault.quarantine.is_some() && !is_known(*id)).map(|(id, _)| id)
}

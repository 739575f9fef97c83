//! The pools, rollouts and incidents of a view.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use haulout_k8s::leadership::Leadership;
use haulout_k8s::node::history;
use haulout_k8s::observer::Observer;
use haulout_k8s::rollout;
use haulout_planner::{ClaimId, Phase, Policy, Rollout, Status, Summary};
use jiff::{SignedDuration, Timestamp};

use crate::view::{
    FleetView, IncidentView, NodeView, PoolView, Remark, ReportedView, RolloutView, Scope, SharedCauseView, State,
    nodes, parked,
};

const NODES_AHEAD: usize = 20;

pub fn view(observer: &Observer, leadership: &Leadership, scope: &Scope, now: Timestamp) -> FleetView {
    let (fleet, config) = (observer.fleet(), observer.fleet().config());
    let mut nodes: Vec<_> =
        fleet.names().filter_map(|name| nodes::view(observer, name, scope.rack_label.as_deref(), now)).collect();
    let pools = config.policies.values().map(|policy| pool(observer, policy, &nodes, now)).collect();
    let rollouts = config.rollouts_in_order().into_iter().filter_map(|it| rollout(observer, it, &nodes, now)).collect();
    let is_shown = |name: &String| scope.nodes.as_ref().is_none_or(|shown| shown.contains(name));
    nodes.retain(|node| is_shown(&node.name));
    let shared_causes = fleet.shared_causes().filter(|(_, event)| event.nodes.iter().any(is_shown));
    let shared_causes = shared_causes.map(|(scope, event)| SharedCauseView {
        scope: scope.clone(),
        nodes: event.nodes.clone(),
        since: event.since,
        message: event.cause(scope),
    });
    FleetView {
        namespace: leadership.namespace.clone(),
        leader: leadership.leader.clone(),
        warnings: Vec::new(),
        stale: None,
        pools,
        rollouts,
        incidents: incidents(observer, &nodes),
        reported: reported(&nodes),
        nodes,
        parked: parked::all(observer).into_iter().filter(|it| is_shown(&it.node) || is_shown(&it.name)).collect(),
        shared_causes: shared_causes.collect(),
    }
}

fn reported(nodes: &[NodeView]) -> Vec<ReportedView> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for node in nodes {
        for fault in node.faults.iter().filter(|fault| fault.reported) {
            let key = (fault.check.clone(), fault.code.clone(), fault.action.clone());
            groups.entry(key).or_default().insert(node.name.clone());
        }
    }
    let views = groups.into_iter().map(|((check, code, action), nodes)| ReportedView {
        check,
        code,
        action,
        nodes: Vec::from_iter(nodes),
    });
    let mut views: Vec<_> = views.collect();
    views.sort_by_key(|view| Reverse(view.nodes.len()));
    views
}

fn pool(observer: &Observer, policy: &Policy, nodes: &[NodeView], now: Timestamp) -> PoolView {
    let (fleet, report) = (observer.fleet(), observer.fleet().pool_report(policy, now));
    let is_out = |node: &&NodeView| match fleet.usage(&node.name).and_then(|usage| usage.pool_state.as_ref()) {
        Some((pool, pool_state)) => *pool == policy.name && pool_state.is_out(),
        None => false,
    };
    let remark = |node: &NodeView| Remark { node: node.name.clone(), message: node.summary.clone() };
    let breaker = policy.breaker.map(|_| fleet.breaker(&policy.name)).unwrap_or_default();
    PoolView {
        name: policy.name.clone(),
        mode: format!("{:?}", policy.mode),
        nodes: report.nodes,
        allowed_out: report.allowed_out,
        reserved_for_repairs: report.reserved,
        out: nodes.iter().filter(is_out).map(remark).collect(),
        parked: report.parked,
        repairs_waiting: report.repairs_waiting,
        breaker_tripped: breaker.tripped,
        suspected_checks: breaker.suspects.into_iter().collect(),
    }
}

fn rollout(observer: &Observer, rollout: &Rollout, nodes: &[NodeView], now: Timestamp) -> Option<RolloutView> {
    let (object, summary) = (observer.rollout(rollout.name())?, observer.fleet().summary(rollout.name())?);
    let id = rollout.claim();
    let claims = nodes.iter().filter_map(|node| Some((node, node.claims.iter().find(|claim| claim.claim == id)?)));
    let mut ahead: Vec<_> = claims.filter(|(node, _)| node.state != State::Parked).collect();
    let count = |states: &[State]| ahead.iter().filter(|(_, claim)| states.contains(&claim.state)).count();
    let (in_progress, stuck) = (count(&[State::Updating, State::Draining]), count(&[State::NeedsPerson]));
    // Those that wait for a batch say nothing of why it does not come.
    ahead.retain(|(_, claim)| !matches!(claim.queue, Some(crate::view::Queue::Rollout(_))));
    ahead.sort_by_key(|(_, claim)| Reverse(claim.state));

    // Only the leader knows of a compartment that has stopped, or of a batch that is about to open.
    let status = Some(object.status.status.as_str()).filter(|it| !it.is_empty()).unwrap_or(summary.status().as_str());
    let condition = |kind| object.status.conditions.iter().find(|it| it.type_ == kind && it.status == "True");
    let problem =
        rollout.halted.as_ref().map(ToString::to_string).or(condition("Stopped").map(|it| it.message.clone()));
    // The conditions tell of the pods that a viewer has not listed, and of evictions that were refused.
    let is_held_up = summary.has_open_ended_wait() || condition("Blocked").or(condition("DrainBlocked")).is_some();
    let is_moving = status == Status::InProgress.as_str() && !is_held_up;
    let ahead = ahead.iter().take(if rollout.halted.is_some() { 0 } else { NODES_AHEAD });
    Some(RolloutView {
        name: rollout.name().to_owned(),
        kind: rollout::resource(object.group).kind,
        status: status.to_owned(),
        packages: object.package_list(),
        nodes: summary.nodes.len(),
        complete: summary.with_status(Status::Complete).count(),
        in_progress,
        stuck,
        parked: summary.parked,
        seconds_left: is_moving.then(|| time_left(observer, &summary, now)).flatten().map(|it| it.as_secs()),
        problem,
        outdated: condition("ImageOutdated").map(|it| it.message.clone()),
        ahead: ahead.map(|(node, claim)| Remark { node: node.name.clone(), message: claim.message.clone() }).collect(),
    })
}

/// It counts down from the latest completion, and is unknown once it has run out.
fn time_left(observer: &Observer, summary: &Summary, now: Timestamp) -> Option<SignedDuration> {
    let done = summary.with_status(Status::Complete).filter_map(|progress| {
        history::read(observer.meta(&progress.node.name)?).into_iter().rfind(|it| it.completes(summary.rollout))
    });
    let done: Vec<_> = done.collect();
    let (first, last) = (done.iter().map(|it| it.began).min()?, done.iter().map(|it| it.ended).max()?);
    let remaining = summary.nodes.len() - summary.with_status(Status::Complete).count();
    let pace = last.duration_since(first).checked_div(done.len().try_into().ok()?)?;
    let left = pace.checked_mul(remaining.try_into().ok()?)?.checked_sub(now.duration_since(last))?;
    left.is_positive().then_some(left)
}

fn incidents(observer: &Observer, nodes: &[NodeView]) -> Vec<IncidentView> {
    let open = nodes.iter().flat_map(|node| {
        let incidents = observer.fleet().facts(&node.name).into_iter().flat_map(|facts| &facts.incidents);
        incidents.map(move |(name, incident)| {
            let id = ClaimId::Incident(name.clone());
            let view = IncidentView {
                name: name.clone(),
                node: node.name.clone(),
                phase: format!("{:?}", incident.phase),
                since: node.claims.iter().find(|claim| claim.claim == id).and_then(|claim| claim.since),
                faults: incident.faults.clone(),
                message: incident.message.clone(),
            };
            (incident.phase != Phase::NeedsPerson, view)
        })
    });
    let mut open: Vec<_> = open.collect();
    open.sort_by_key(|(can_wait, incident)| (*can_wait, incident.since));
    open.into_iter().map(|(_, incident)| incident).collect()
}

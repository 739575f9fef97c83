//! One node of a view.

use std::collections::BTreeMap;

use haulout_health::text::one_line;
use haulout_health::{Action, MonitorState};
use haulout_k8s::events;
use haulout_k8s::observer::Observer;
use haulout_planner::{Circumstance, ClaimId, Facts, Figure, Node, NodeStatus, Status, TestResult};
use jiff::Timestamp;

use crate::view::{Cordon, FaultView, FigureView, NodeView, TestView, claims, commands};

/// Where no policy names a topology, the first of these that a node has names its rack.
const RACK_LABELS: [&str; 5] = [
    "topology.kubernetes.io/rack",
    "nvidia.com/gpu.clique",
    "network.topology.nvidia.com/leaf",
    "cloud.google.com/gce-topology-subblock",
    "topology.kubernetes.io/zone",
];

pub fn view(observer: &Observer, name: &str, rack_label: Option<&str>, now: Timestamp) -> Option<NodeView> {
    let fleet = observer.fleet();
    let facts = fleet.facts(name)?;
    let node = facts.node.as_ref()?;
    let policy = fleet.config().policy_for(&node.labels);
    let rack = match rack_label.or(policy.and_then(|it| it.topology.as_ref()).map(|it| it.key.as_str())) {
        Some(key) => node.labels.get(key),
        None => RACK_LABELS.iter().find_map(|key| node.labels.get(key)),
    };

    let (ended, live): (Vec<_>, Vec<_>) =
        fleet.reasons(name).partition(|(_, reason)| reason.status() == Status::Complete);
    let failures = claims::failed_writes(observer, node, &live);
    let status = NodeStatus::of(facts, live.iter().map(|(id, reason)| (*id, failures.get(id).unwrap_or(reason))))?;
    let claims: Vec<_> = status.claims.iter().map(|claim| claims::view(observer, facts, node, claim)).collect();
    let up_to_date =
        ended.iter().filter_map(|(id, _)| if let ClaimId::Rollout(name) = id { Some(name.clone()) } else { None });

    let is_ours = node.state.record.cordon.is_some_and(|cordon| cordon.ours);
    let cordon = node.state.unschedulable.then_some(if is_ours { Cordon::Ours } else { Cordon::SomebodyElses });
    let faults = faults(observer, facts, node);
    let explain = |circumstance: &Circumstance| circumstance.explain(facts, node, now);
    let by_claim = status.deciding_claim().and(claims.first()).map(|it| format!("{}: {}", it.claim, it.message));
    let summary = by_claim.or_else(|| status.deciding_circumstance().map(explain)).unwrap_or_default();
    let left_pods = node.state.record.left_pods().map(|pod| events::left_pod(pod));
    Some(NodeView {
        name: name.to_owned(),
        pool: policy.map(|policy| policy.name.clone()),
        rack: rack.cloned(),
        state: status.state,
        out: status.is_out(),
        cause: status.cause,
        needs_person: status.awaits_person().is_some(),
        summary,
        ready: node.ready,
        cordon,
        claims,
        faults,
        tests: node.state.record.results.iter().map(|(name, result)| test(name, result)).collect(),
        blind: blind(observer, name),
        up_to_date: up_to_date.collect(),
        notes: status.circumstances.iter().map(explain).chain(left_pods).collect(),
        commands: commands::for_node(facts, node, &live),
    })
}

fn faults(observer: &Observer, facts: &Facts, node: &Node) -> Vec<FaultView> {
    let takes_out = |id| facts.faults().and_then(|faults| faults.get(id)).is_some_and(|it| it.quarantine.is_some());
    let faults = observer.health(&node.name).into_iter().flat_map(|health| &health.faults);
    let faults = faults.map(|fault| FaultView {
        id: one_line(&fault.id, 64),
        summary: fault.event.summary(),
        check: one_line(&fault.event.check_name, 64),
        code: one_line(&fault.event.error_code.join(","), 48),
        fatal: fault.event.is_fatal,
        reported: fault.event.recommended_action != Action::None && !takes_out(&fault.id),
        action: fault.event.recommended_action.to_string(),
        since: fault.first_seen,
        dismissed: node.state.record.dismissed.contains(&fault.id),
    });
    faults.collect()
}

pub fn test(name: &str, result: &TestResult) -> TestView {
    let figure = |(name, figure): (&String, &Figure)| FigureView {
        name: one_line(name, 64),
        value: figure.value.as_f64(),
        unit: one_line(&figure.unit, 16),
    };
    TestView {
        test: one_line(name, 64),
        result: result.outcome.as_str(),
        cause: one_line(result.outcome.cause(), 700),
        at: result.at,
        nodes: result.nodes,
        figures: result.figures.iter().map(figure).collect(),
    }
}

fn blind(observer: &Observer, node: &str) -> BTreeMap<String, String> {
    let monitors = observer.reports(node).and_then(|it| it.agent.as_ref()).into_iter().flat_map(|it| &it.monitors);
    let blind = monitors.filter(|(_, status)| status.state == MonitorState::Blind);
    blind.map(|(name, status)| (one_line(name, 64), one_line(&status.reason, 512))).collect()
}

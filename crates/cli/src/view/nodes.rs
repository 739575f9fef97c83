//! One node of a view.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use haulout_health::MonitorState;
use haulout_health::text::one_line;
use haulout_k8s::events;
use haulout_k8s::observer::Observer;
use haulout_planner::{ClaimId, Done, Facts, Mode, Node, Person, Reason, Status};

use crate::view::{Cordon, FaultView, NodeView, State, claims, commands};

/// Where no policy names a topology, the first of these that a node has names its rack.
const RACK_LABELS: [&str; 5] = [
    "topology.kubernetes.io/rack",
    "nvidia.com/gpu.clique",
    "network.topology.nvidia.com/leaf",
    "cloud.google.com/gce-topology-subblock",
    "topology.kubernetes.io/zone",
];

pub fn view(observer: &Observer, name: &str, rack_label: Option<&str>) -> Option<NodeView> {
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
    let mut claims: Vec<_> =
        live.iter().filter_map(|(id, reason)| claims::view(observer, facts, node, id, reason)).collect();
    claims.sort_by_key(|claim| Reverse(claim.state));
    let up_to_date =
        ended.iter().filter_map(|(id, _)| if let ClaimId::Rollout(name) = id { Some(name.clone()) } else { None });

    let is_ours = node.state.record.cordon.is_some_and(|cordon| cordon.ours);
    let cordon = node.state.unschedulable.then_some(if is_ours { Cordon::Ours } else { Cordon::SomebodyElses });
    let faults = faults(observer, node);
    let circumstances = circumstances(facts, node, cordon, &faults);
    let by_claim = claims.first().map(|claim| (claim.state, format!("{}: {}", claim.claim, claim.message)));
    let (state, summary) =
        circumstances.iter().cloned().chain(by_claim).max_by_key(|(state, _)| *state).unwrap_or_default();
    let left_pods = node.state.record.left_pods().map(|pod| events::left_pod(pod));
    Some(NodeView {
        name: name.to_owned(),
        pool: policy.map(|policy| policy.name.clone()),
        rack: rack.cloned(),
        state,
        summary,
        ready: node.ready,
        cordon,
        claims,
        faults,
        blind: blind(observer, name),
        up_to_date: up_to_date.collect(),
        notes: circumstances.into_iter().map(|(_, note)| note).chain(left_pods).collect(),
        commands: commands::for_node(facts, node, &live),
    })
}

fn faults(observer: &Observer, node: &Node) -> Vec<FaultView> {
    let faults = observer.health(&node.name).into_iter().flat_map(|health| &health.faults);
    let faults = faults.map(|fault| FaultView {
        id: one_line(&fault.id, 64),
        summary: fault.event.summary(),
        fatal: fault.event.is_fatal,
        action: fault.event.recommended_action.to_string(),
        since: fault.first_seen,
        dismissed: node.state.record.dismissed.contains(&fault.id),
    });
    faults.collect()
}

fn blind(observer: &Observer, node: &str) -> BTreeMap<String, String> {
    let monitors = observer.reports(node).and_then(|it| it.agent.as_ref()).into_iter().flat_map(|it| &it.monitors);
    let blind = monitors.filter(|(_, status)| status.state == MonitorState::Blind);
    blind.map(|(name, status)| (one_line(name, 64), one_line(&status.reason, 512))).collect()
}

/// What bears on a node and is no claim, each with the state that it alone would give.
fn circumstances(facts: &Facts, node: &Node, cordon: Option<Cordon>, faults: &[FaultView]) -> Vec<(State, String)> {
    let record = &node.state.record;
    let unheeded = faults.iter().find(|fault| fault.fatal && !fault.dismissed).filter(|_| record.incident.is_none());
    let is_free = node.inherited_quarantine.is_none() && node.unreadable_record.is_none();
    let unheeded = unheeded.filter(|_| is_free).map(|fault| {
        let is_ruled_out = facts.faults().and_then(|all| all.get(&fault.id)).is_some_and(|it| it.quarantine.is_none());
        let only_observes = facts.config.policy_for(&node.labels).is_none_or(|it| it.mode == Mode::Observe);
        let why = match &facts.config.nvsentinel {
            Some(other_operator) => Reason::Person(Person::NvSentinelRunning(other_operator.clone())).to_string(),
            None if is_ruled_out => "only reported, because no rule of the policy matches it".to_owned(),
            None if only_observes => Reason::Done(Done::Observed).to_string(),
            None => "no incident has been opened; work on the node may be expected to cause it".to_owned(),
        };
        (State::Faulty, format!("{} ({why})", fault.summary))
    });
    let frozen = node.unreadable_record.clone().map(|error| {
        (State::NeedsPerson, Reason::Person(Person::UnreadableRecord(error)).explain(&ClaimId::NewNode, &node.name))
    });
    let inherited = node.inherited_quarantine.as_ref().map(|_| {
        let note = "NVSentinel quarantined it. No incident opens until that is taken over, which needs the node's agent \
                    and a policy in Quarantine or Repair mode";
        (State::Faulty, note.to_owned())
    });
    let foreign = (cordon == Some(Cordon::SomebodyElses))
        .then(|| (State::Unavailable, "somebody else cordoned it, and Haulout lifts only its own cordon".to_owned()));
    let down = (!node.ready && record.runs.values().all(|run| run.reboot.is_none()))
        .then(|| (State::Unavailable, "it is NotReady, which counts against its pool's budget".to_owned()));
    [frozen, inherited, unheeded, foreign, down].into_iter().flatten().collect()
}

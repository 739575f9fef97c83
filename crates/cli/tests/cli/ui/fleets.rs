//! Made-up views.

use haulout_cli::view::*;
use haulout_planner::ClaimId;
use jiff::{SignedDuration, Timestamp};

pub const XID: &str = "SysLogsXIDError 79 on PCI:0000:3b:00: GPU has fallen off the bus";

fn ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

pub fn node_mut<'a>(view: &'a mut FleetView, name: &str) -> &'a mut NodeView {
    view.nodes.iter_mut().find(|node| node.name == name).expect("the fleet has that node")
}

/// `gpu-1` to `gpu-12` in racks of four, with every state.
pub fn twelve() -> FleetView {
    use State::*;
    let states = [
        [InService, InService, NeedsPerson, InService],
        [Updating, Draining, Waiting, Repairing],
        [Held, Faulty, Unavailable, Waiting],
    ];
    fleet(states.concat(), 4, 6)
}

/// Eight racks, with a rollout that has reached the third.
pub fn forty() -> FleetView {
    let state = |number| match number {
        4 => State::Held,
        7 => State::Repairing,
        9 => State::NeedsPerson,
        13 => State::Draining,
        14 | 15 => State::Updating,
        ..13 => State::InService,
        _ => State::Waiting,
    };
    fleet((1..=40).map(state).collect(), 5, 8)
}

/// Racks of eighteen, with a rollout part of the way through them and trouble here and there.
pub fn large(nodes: usize) -> FleetView {
    let front = nodes * 3 / 5 / 18 * 18;
    let state = |index: usize| match (index * 7919 % 4999, index.checked_sub(front)) {
        (1..=4, _) => State::NeedsPerson,
        (5..=7, _) => State::Faulty,
        (8..=16, _) => State::Repairing,
        (17..=21, _) => State::Held,
        (22..=27, _) => State::Unavailable,
        (_, None) => State::InService,
        (_, Some(..54)) => State::Updating,
        (_, Some(..72)) => State::Draining,
        _ => State::Waiting,
    };
    fleet((0..nodes).map(state).collect(), 18, nodes / 40)
}

fn fleet(states: Vec<State>, rack_size: usize, allowed_out: usize) -> FleetView {
    let nodes = states.into_iter().enumerate().map(|(index, state)| node(index + 1, index / rack_size + 1, state));
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let count = |states: &[State]| nodes.iter().filter(|node| states.contains(&node.state)).count();
    let remarks = |is_wanted: fn(&NodeView) -> bool| {
        let wanted = nodes.iter().filter(move |node| is_wanted(node));
        wanted.map(|node| Remark { node: node.name.clone(), message: node.summary.replace("rollout/driver: ", "") })
    };
    let pool = PoolView {
        name: "training".into(),
        mode: "Repair".into(),
        nodes: nodes.len(),
        allowed_out,
        reserved_for_repairs: allowed_out / 5,
        out: remarks(|node| node.cordon.is_some() || !node.ready).collect(),
        ..PoolView::default()
    };
    let rollout = RolloutView {
        name: "driver".into(),
        kind: "NodeWright".into(),
        status: "in_progress".into(),
        packages: "driver:580.65.6".into(),
        nodes: nodes.len(),
        complete: count(&[State::InService]),
        in_progress: count(&[State::Updating, State::Draining]),
        seconds_left: Some(5400),
        ahead: remarks(|node| node.state == State::Draining).take(20).collect(),
        ..RolloutView::default()
    };
    let phases = [(State::NeedsPerson, "NeedsPerson"), (State::Repairing, "Repairing"), (State::Faulty, "Waiting")];
    let incidents = phases.into_iter().flat_map(|(state, phase)| {
        nodes.iter().filter(move |node| node.state == state).map(move |node| IncidentView {
            name: format!("{}-3fa9", node.name),
            node: node.name.clone(),
            phase: phase.into(),
            since: node.claims[0].since,
            faults: vec![XID.into()],
            message: node.claims[0].message.clone(),
        })
    });
    FleetView {
        namespace: "haulout".into(),
        leader: Some("haulout-0".into()),
        warnings: Vec::new(),
        stale: None,
        pools: vec![pool],
        rollouts: vec![rollout],
        incidents: incidents.collect(),
        nodes,
        parked: Vec::new(),
        shared_causes: Vec::new(),
        reported: Vec::new(),
    }
}

pub fn node(number: usize, rack: usize, state: State) -> NodeView {
    named(format!("gpu-{number}"), number, rack, state)
}

pub fn named(name: String, number: usize, rack: usize, state: State) -> NodeView {
    let mut node = NodeView {
        name: name.clone(),
        pool: Some("training".into()),
        rack: Some(format!("r{rack}")),
        state,
        ready: state != State::Unavailable,
        ..NodeView::default()
    };
    let (incident, hold) = (format!("incident/{name}-3fa9"), format!("nodehold/{name}"));
    let repair = format!("hardwarerepair/{name}");
    let (claim, message) = match state {
        State::InService => return NodeView { up_to_date: vec!["driver".into()], ..node },
        State::Unavailable => {
            let summary = "it is NotReady, which counts against its pool's budget".to_owned();
            return NodeView { notes: vec![summary.clone()], summary, ..node };
        }
        State::Waiting => ("rollout/driver", "waiting for a place in a batch"),
        State::Drifted => ("verification/driver", "drifted: driver 1.0.0: the module is not loaded"),
        State::Updating => ("rollout/driver", "running apply for driver"),
        State::Draining => ("rollout/driver", "waiting for the pod research/pretrain-12 to finish"),
        State::Held => (hold.as_str(), "swapping the cable on mlx5_2"),
        State::Parked => (repair.as_str(), "parked for hardware repair: fan 3"),
        State::Faulty => (incident.as_str(), "waiting for room in the budget of training"),
        State::Repairing => (incident.as_str(), "rebooting, and waiting for a new boot ID"),
        State::NeedsPerson => (incident.as_str(), "two reboots have not cleared the fault"),
    };
    let (is_fault, since) = (claim == incident, ago(5 + number as i64 * 7 % 200));
    let holds_node = !matches!(state, State::Waiting | State::Drifted | State::Faulty);
    node.summary = format!("{claim}: {message}");
    node.claims.push(ClaimView {
        claim: ClaimId::try_from(claim.to_owned()).expect("it names a claim"),
        state,
        holds_node,
        since: Some(since),
        about: (claim != hold && claim != repair)
            .then(|| if is_fault { XID } else { "driver 580.65.6" }.into())
            .into_iter()
            .collect(),
        message: message.into(),
        pods: (state == State::Draining).then(|| "research/pretrain-12".into()).into_iter().collect(),
        draining_since: (state == State::Draining).then_some(since),
        queue: match state {
            State::Waiting => Some(Queue::Rollout("driver".into())),
            State::Faulty => Some(Queue::Pool("training".into())),
            _ => None,
        },
    });
    if is_fault {
        let (id, summary, action) = ("3fa9".into(), XID.into(), "RESTART_BM".into());
        node.faults.push(FaultView { id, summary, fatal: true, action, since, ..FaultView::default() });
    }
    if holds_node {
        let effect = "returns the node now, and cancels every claim on it".into();
        node.commands.push(Command { line: format!("kubectl uncordon {name} --context prod"), effect });
        node.cordon = Some(Cordon::Ours);
    }
    node
}

/// The node's joining, and then the present words of each claim.
pub fn timeline(node: &NodeView) -> Vec<Moment> {
    let moment = |time, claim: String, text: &str| Moment {
        time,
        claim,
        text: text.into(),
        node: node.name.clone(),
        ..Moment::default()
    };
    let joined = moment(Timestamp::constant(1_780_000_000, 0), "node".into(), "joined the cluster");
    let claims = node.claims.iter().flat_map(|claim| {
        let time = claim.since.unwrap_or_default();
        let moment = move |text: &String| moment(time, claim.claim.to_string(), text);
        claim.about.iter().chain([&claim.message]).map(moment)
    });
    std::iter::once(joined).chain(claims).collect()
}

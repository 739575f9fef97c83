//! What a finished plan tells admission about its node.

use std::collections::BTreeMap;

use crate::needs::Needs;
use crate::view::View;
use crate::{
    ClaimId, ControlPlaneNode, NodeState, Origin, PoolState, Record, RolloutState, Urgency, Usage, UserRequestPhase,
    UserRequestSpec,
};

const GPU_NODE: &str = "nvidia.com/gpu.present";

/// A slot counts from the moment it is planned until its release has been stored, so both states matter.
pub(crate) fn of(view: &View, all: &[(ClaimId, Needs)]) -> Usage {
    let (stored, planned, rollouts) = (&view.node.state, &view.state, rollouts(view, all));
    let demands = || all.iter().map(|(_, needs)| &needs.demand);
    let taken = [planned, stored].into_iter().find_map(|state| Some((view.slot_since(&state.record)?, state)));
    let origins = [planned, stored].into_iter().filter(|state| state.record.slot_since().is_some());
    // Work that outlasts its cordon counts until it is stored that the node is dead.
    let origins = origins.map(|it| origin(view, it)).chain(stored.is_finishing().then_some(Origin::InService));
    let is_frozen = view.node.unreadable_record.is_some() && view.policy.is_some();
    let pool_state = match (taken.zip(origins.min()), demands().filter_map(|it| it.queued).min()) {
        _ if view.facts.is_outside_budget() || is_back_from_repair(view) => PoolState::Parked,
        // No budget is to keep a machine that is down from being parked.
        (Some((_, Origin::Down)), _) if view.facts.hardware_repairs().any(|(.., it)| !it.is_done) => {
            PoolState::Unavailable
        }
        (Some(((since, _), origin)), _) => PoolState::Taken { since, origin },
        _ if is_frozen || stored.is_finishing() || planned.is_finishing() || view.is_released() => PoolState::Finishing,
        (None, Some(priority)) => PoolState::Queued { priority, is_out: view.node.is_out() },
        (None, None) if view.node.is_out() => PoolState::Unavailable,
        (None, None) => PoolState::InService,
    };
    let admitted = planned.record.holds.iter().filter(|(claim, _)| planned.record.has_admitted(claim));
    let admitted = admitted.filter_map(|(claim, hold)| Some((claim.rollout()?.to_owned(), hold.order)));
    let reserved =
        view.facts.grants.batches.clone().into_iter().filter(|it| rollouts.get(&it.0) == Some(&RolloutState::Reserved));
    let compartments = rollouts.keys().filter_map(|name| {
        let all = view.facts.config.rollouts.get(name)?.deployment.as_ref()?.compartments.iter();
        let selecting = all.filter(|compartment| compartment.selector.matches(&view.node.labels));
        Some((name.clone(), selecting.map(|compartment| compartment.name.clone()).collect()))
    });
    let unbudgeted =
        all.iter().filter(|(_, needs)| needs.demand.is_unbudgeted).filter_map(|(claim, _)| claim.rollout());
    let (yields_to, mut sort_key) = (yields_to(view, all), view.sort_key());
    sort_key.is_in_service &= !demands().any(|it| it.goes_first);
    Usage {
        pool_state: Some((view.rules().name.clone(), pool_state)),
        purpose: taken
            .filter(|_| matches!(pool_state, PoolState::Taken { .. }))
            .map(|(_, state)| purpose(&state.record)),
        has_begun: stored.record.has_begun_drain() && !view.facts.grants.overdrawn,
        is_inherited: taken.is_some() && planned.record.holds.values().all(|hold| hold.inherited),
        yields_to,
        runs_jobs: demands().any(|it| it.runs_jobs),
        control_plane: view.node.is_control_plane().then(|| control_plane_node(view)),
        unbudgeted: unbudgeted.map(str::to_owned).collect(),
        wants_pod_index: yields_to.is_some() || demands().any(|it| it.wants_pod_index),
        has_gpus: view.node.labels.get(GPU_NODE).is_some_and(|value| value == "true"),
        orders: admitted.chain(reserved).collect(),
        compartments: compartments.collect(),
        sort_key,
        gate: demands().find_map(|it| it.gate.clone()),
        dropout: view.dropout,
        rollouts,
    }
}

/// A node keeps its place in a rollout until the write that gives it up has been stored.
fn rollouts(view: &View, all: &[(ClaimId, Needs)]) -> BTreeMap<String, RolloutState> {
    let (stored, planned) = (&view.node.state.record, view.record());
    let frozen = RolloutState::Aside { failed: false, out: view.node.state.unschedulable };
    let places: BTreeMap<_, _> = all.iter().filter_map(|(claim, needs)| Some((claim, needs.demand.place?))).collect();
    let rollouts = view.reasons.keys().filter_map(|claim| {
        let place = places.get(claim).copied().unwrap_or(frozen);
        let is_leaving = stored.holds.contains_key(claim) && !planned.holds.contains_key(claim);
        let steps_aside = stored.has_admitted(claim) && planned.is_waiting(claim);
        let place = match place {
            RolloutState::Parked => return None,
            _ if is_leaving && stored.is_waiting(claim) => RolloutState::Waiting,
            place if (is_leaving || steps_aside) && place != RolloutState::Unhealthy => RolloutState::Working,
            place => place,
        };
        Some((claim.rollout()?.to_owned(), place))
    });
    rollouts.collect()
}

/// Its hardware repair has succeeded, and the uncordon has yet to be stored. That is no reason to take a slot.
fn is_back_from_repair(view: &View) -> bool {
    let has_succeeded = |claim: &ClaimId| {
        view.facts.user_requests.get(claim).is_some_and(|request| {
            request.phase() == Some(UserRequestPhase::Succeeded)
                && matches!(&request.spec, UserRequestSpec::HardwareRepair(repair) if repair.parked.is_some())
        })
    };
    let stored = &view.node.state.record.holds;
    !stored.is_empty() && stored.keys().all(has_succeeded) && !view.state.bars_pods()
}

fn origin(view: &View, state: &NodeState) -> Origin {
    let is_dead = state.record.incident.iter().any(|incident| incident.not_ready_fault().is_some());
    match state.record.cordon {
        Some(cordon) if (cordon.was_down || is_dead) && !view.node.ready => Origin::Down,
        Some(cordon) if !cordon.ours && state.unschedulable => Origin::Cordoned,
        _ => Origin::InService,
    }
}

fn control_plane_node(view: &View) -> ControlPlaneNode {
    // While it is down anyway, that alone holds up the others.
    let taken = [&view.state, &view.node.state].into_iter().filter(|state| origin(view, state) != Origin::Down);
    let taken_since = taken.filter_map(|state| state.record.slot_since()).min();
    let at_work = view.has_work_to_protect().then_some(jiff::Timestamp::MIN);
    ControlPlaneNode { ready: view.node.ready, taken_since: at_work.or(taken_since) }
}

/// What a node that we have taken is out for.
fn purpose(record: &Record) -> Urgency {
    let is_planned = |it: &ClaimId| it.rollout().is_some() || it.is_maintenance() || *it == ClaimId::HealthGate;
    if record.incident.as_ref().is_some_and(|incident| incident.quarantine.is_some()) {
        Urgency::Repair
    } else if record.holds.iter().any(|(claim, hold)| hold.outage && is_planned(claim)) {
        Urgency::Planned
    } else {
        Urgency::Requested
    }
}

/// The least urgent work that the node gives way to, if every claim that has it out only waits for jobs.
///
/// It yields to its equals only if the pod index shows it busy. Two nodes that passed for idle would otherwise displace
/// each other for ever.
fn yields_to(view: &View, all: &[(ClaimId, Needs)]) -> Option<Urgency> {
    let only_waits = |record: &Record| {
        record.taints.is_empty() && record.holds.values().all(|it| !it.outage || it.passive || it.waiting)
    };
    let (stored, planned) = (&view.node.state.record, view.record());
    // One that would stay out if it were let go has no room to give.
    let would_stay_out = || stored.cordon.is_some_and(|cordon| cordon.ours) && view.await_return().is_err();
    if view.is_released() || !only_waits(stored) || !only_waits(planned) || would_stay_out() {
        return None;
    }
    let waiting =
        stored.holds.keys().chain(planned.holds.keys()).filter(|it| stored.is_waiting(it) || planned.is_waiting(it));
    let expected =
        |claim: &ClaimId| all.iter().find(|it| it.0 == *claim).and_then(|(_, needs)| needs.demand.expects_wait);
    // One that has been let go may not get as far as to say, and must not take its slot back for that.
    let otherwise = |claim| if view.displaced.contains(claim) { Urgency::Planned } else { Urgency::Repair };
    waiting.map(|claim| expected(claim).unwrap_or(otherwise(claim))).min()
}

//! What goes first when there is more to write than can be written at once.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn pool(nodes: usize) -> World {
    World::repairing(nodes, |policy| policy.max_unavailable = Allowance::Count(100))
}

#[test]
fn every_faulty_node_is_cordoned_before_any_is_drained() {
    let mut world = pool(3);
    for node in world.names() {
        world.add_workload(&node, Workload::default());
    }
    world.raise_fault("n0");
    world.until_cordoned("n0");
    world.raise_fault("n1");
    world.raise_fault("n2");
    world.settle();
    let story: Vec<_> = world.log.iter().map(|(_, what)| what.as_str()).take(4).collect();
    assert_eq!(story, ["cordon", "cordon", "cordon", "evict"]);
}

#[test]
fn a_cordon_waits_for_no_read() {
    let mut world = pool(2);
    world.add_workload("n0", Workload::default());
    world.names().iter().for_each(|node| world.raise_fault(node));
    let decision = world.next_decision(Urgency::Repair).expect("a cordon");
    assert!(decision.cordons() && !decision.plan.blind && !decision.needs_confirming());
    assert!(world.cluster.fleet().is_pressed());
}

#[test]
fn nodes_that_wait_for_the_budget_do_not_go_before_the_drain_that_will_free_it() {
    let mut world = World::repairing(3, |policy| policy.max_unavailable = Allowance::Count(1));
    world.raise_fault("n0");
    world.until_cordoned("n0");
    world.raise_fault("n1");
    world.raise_fault("n2");
    let decision = world.next_decision(Urgency::Repair).expect("a drain");
    assert_eq!((decision.node.as_str(), world.cluster.fleet().is_pressed()), ("n0", false));
}

#[test]
fn a_node_that_joins_under_a_barrier_has_no_finished_node_planned_again() {
    let mut world = World::new(3);
    world.apply(Rollout { barrier: true, ..rollout("first", [package("a")]) });
    world.apply(rollout("second", [package("b")]));
    world.settle();
    world.register("n3");
    let mut planned = Vec::new();
    while let Some(decision) = world.next_decision(Urgency::Planned) {
        planned.push(decision.node);
    }
    assert_eq!(planned, ["n3"]);
}

#[test]
fn the_breaker_counts_cordons_whose_incidents_the_last_leader_never_wrote() {
    let mut world = pool(8);
    world.amend(|policy| policy.breaker = Some(BreakerRule { percent: 25, window: minutes(5), min_nodes: 1 }));
    world.operate();
    (0..6).for_each(|node| _ = world.raise(&format!("n{node}"), Fault { check: node.to_string(), ..fault(NO_ACTION) }));
    while world.cordoned() < 2 {
        assert!(world.decide(true));
    }
    assert!(world.incidents().is_empty());
    world.settle();
    assert_eq!((world.cordoned(), world.cluster.fleet().breaker("default").tripped), (2, true));
}

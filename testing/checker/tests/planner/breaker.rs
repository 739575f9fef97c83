//! The brakes on a flood of faults.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// An `Incident` is dated in whole seconds, and one from the epoch itself is no later than a breaker's last reset.
fn repairing(nodes: usize, amend: impl FnOnce(&mut Policy)) -> World {
    let mut world = World::repairing(nodes, amend);
    world.now += minutes(1);
    world
}

/// Eight nodes, of which two may be quarantined in five minutes.
fn pool() -> World {
    repairing(8, |policy| {
        policy.max_unavailable = Allowance::Count(8);
        policy.breaker = Some(BreakerRule { percent: 25, window: minutes(5), min_nodes: 1 });
    })
}

/// Each node fails a check of its own.
fn flag(world: &mut World, nodes: std::ops::Range<usize>) {
    nodes.for_each(|node| _ = world.raise(&format!("n{node}"), Fault { check: node.to_string(), ..fault(NO_ACTION) }));
    world.settle();
}

fn is_tripped(world: &World) -> bool {
    world.cluster.fleet().breaker("default").tripped
}

// budget-02
#[test]
fn cordons_and_drains_stop_at_the_budget_and_the_rest_show_as_waiting() {
    let mut world = World::repairing(8, |policy| policy.max_unavailable = Allowance::Count(2));
    world.names().iter().for_each(|node| _ = world.add_workload(node, Workload::default()));
    flag(&mut world, 0..6);
    assert_eq!((world.cordoned(), world.count("evict")), (2, 2));
    world.assert_incident("n5", Phase::Waiting, "maxUnavailable");
    assert_eq!(world.report("default").repairs_waiting, 4);
}

#[test]
fn it_trips_on_one_too_many_and_stays_tripped_though_nodes_recover() {
    let mut world = pool();
    flag(&mut world, 0..2);
    assert!(!is_tripped(&world));
    flag(&mut world, 2..6);
    assert_eq!((world.cordoned(), is_tripped(&world)), (2, true));
    world.recover("n0");
    world.restart();
    world.wait(minutes(600));
    assert_eq!((world.cordoned(), is_tripped(&world)), (1, true));
    world.assert_incident("n2", Phase::Waiting, "circuit breaker");
}

#[test]
fn its_window_slides_and_survives_a_restart() {
    for (pause, trips) in [(4, true), (6, false)] {
        let mut world = pool();
        flag(&mut world, 0..2);
        world.recover("n0");
        world.now += minutes(pause);
        world.restart();
        flag(&mut world, 2..3);
        assert_eq!(is_tripped(&world), trips);
    }
}

#[test]
fn one_node_that_flaps_counts_once() {
    let mut world = pool();
    for _ in 0..4 {
        flag(&mut world, 0..1);
        world.recover("n0");
    }
    flag(&mut world, 1..2);
    assert!(!is_tripped(&world));
}

#[test]
fn forced_quarantines_neither_count_nor_wait() {
    let forced = || marking(Quarantine { forced_by: Some("drill".to_owned()), ..Quarantine::cordon() });
    let mut world = pool();
    world.suffer(forced());
    flag(&mut world, 1..4);
    world.raise("n4", forced());
    world.settle();
    assert_eq!((world.cordoned(), world.is_cordoned("n3"), is_tripped(&world)), (4, false, true));
}

#[test]
fn a_reboot_that_has_begun_is_seen_to_its_end_and_one_that_has_not_waits() {
    let mut world = pool();
    world.add_workload("n1", Workload::default());
    world.raise_fault("n0");
    world.until(|world| world.count("down") == 1);
    world.raise_fault("n1");
    world.operate();
    flag(&mut world, 2..4);
    assert_eq!((world.story("n1"), is_tripped(&world)), (vec!["cordon", "evict"], true));
    world.assert_incident("n1", Phase::Waiting, "circuit breaker");
    world.assert_incident("n0", Phase::AwaitingRecovery, "repaired");
    world.reset_breaker();
    world.settle();
    assert_eq!(world.count("down"), 2);
}

/// The default breaker, and a budget of a tenth.
fn by_default(nodes: usize) -> World {
    repairing(nodes, |policy| {
        policy.max_unavailable = Allowance::Percent(10);
        policy.breaker = Some(BreakerRule { percent: 50, window: minutes(5), min_nodes: 5 });
    })
}

#[test]
fn cap_04_a_check_that_fires_everywhere_trips_it_within_the_first_budget() {
    for one_by_one in [false, true] {
        let mut world = by_default(20);
        for node in world.names() {
            world.raise(&node, failing("Bad"));
            if one_by_one {
                world.operate();
            }
        }
        world.settle();
        assert!(world.count("cordon") <= 2 && world.count("down") <= 2, "{:?}", world.log);
        world.assert_incident("n19", Phase::Waiting, "it suspects the check Bad");
    }
}

#[test]
fn so_does_one_that_takes_hours_and_clears_with_each_reboot_whoever_leads() {
    let mut world = by_default(20);
    for node in world.names() {
        world.raise(&node, failing("Bad"));
        world.settle();
        if world.phase(&node) == Some(Phase::AwaitingRecovery) {
            world.recover(&node);
        }
        world.now += minutes(60);
        world.restart();
    }
    assert_eq!(
        (world.count("down"), world.cluster.fleet().breaker("default").suspects),
        (10, ["Bad".to_owned()].into())
    );
}

#[test]
fn another_checks_fault_is_still_repaired_and_a_second_bad_check_is_noticed() {
    let mut world = by_default(20);
    world.names().iter().for_each(|node| _ = world.raise(node, failing("Bad")));
    world.suffer(failing("Real"));
    assert_eq!((world.out().as_str(), world.count("down")), ("n0", 1));
    world.names()[1..].iter().for_each(|node| _ = world.raise(node, failing("Worse")));
    world.settle();
    assert_eq!((world.count("down"), world.cluster.fleet().breaker("default").suspects.len()), (1, 2));
}

#[test]
fn a_few_real_faults_in_a_small_pool_do_not_trip_it_nor_does_announced_maintenance() {
    for (nodes, faulty, is_planned) in [(4, 4, false), (8, 5, false), (20, 20, true)] {
        let mut world = by_default(nodes);
        world.names()[..faulty].iter().for_each(|node| _ = world.raise(node, Fault { is_planned, ..failing("Xid") }));
        for node in &world.names()[..faulty] {
            world.settle();
            world.recover(node);
            world.wait(minutes(10));
        }
        assert_eq!((world.count("down"), is_tripped(&world)), (faulty, false));
    }
}

// budget-03
#[test]
fn a_reset_acts_only_on_what_is_faulty_now_and_only_new_faults_trip_it_again() {
    let mut world = pool();
    flag(&mut world, 0..7);
    world.wait(minutes(3 * 24 * 60));
    world.recover("n5");
    world.recover("n6");
    world.reset_breaker();
    world.settle();
    assert_eq!((world.count("cordon"), world.story("n6"), is_tripped(&world)), (5, vec!["Recovered"], false));
    world.restart();
    flag(&mut world, 5..8);
    assert_eq!((world.cordoned(), is_tripped(&world)), (7, true));
}

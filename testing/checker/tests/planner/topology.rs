//! Racks, or any other domain that a label names.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// Two racks: `n0 n2 n4` and `n1 n3 n5`.
fn racked(limit: usize, topology: Option<Topology>) -> World {
    let mut world = World::repairing(6, |it| (it.max_unavailable, it.topology) = (Allowance::Count(limit), topology));
    world.deal(2);
    world.roll();
    world
}

#[test]
fn a_rack_is_finished_before_one_too_many_is_touched() {
    for restarts in [false, true] {
        assert_eq!(racked(5, racks(Some(1), false)).waves(restarts), ["n0 n2 n4", "n1 n3 n5"]);
        assert_eq!(racked(2, racks(Some(1), false)).waves(restarts), ["n0 n2", "n4", "n1 n3", "n5"]);
        assert_eq!(racked(5, racks(Some(2), false)).waves(restarts), ["n0 n1 n2 n3 n4", "n5"]);
    }
}

#[test]
fn a_waiting_node_names_its_rack_and_a_repair_does_not_wait_for_it() {
    let mut world = racked(5, racks(Some(1), false));
    world.operate();
    assert!(world.reason("base", "n1").to_string().contains("rack=r1"));
    world.raise_fault("n1");
    world.operate();
    assert_eq!((world.out().as_str(), world.report("default").domains_touched), ("n0 n1 n2 n4", 1));
}

#[test]
fn a_whole_rack_waits_until_there_is_room_for_all_of_it() {
    for restarts in [false, true] {
        assert_eq!(racked(5, racks(None, true)).waves(restarts), ["n0 n2 n4", "n1 n3 n5"]);
    }
}

#[test]
fn a_rack_that_is_larger_than_the_budget_goes_in_parts() {
    let mut world = racked(2, racks(Some(1), true));
    assert_eq!(world.waves(false), ["n0 n2", "n4", "n1 n3", "n5"]);
}

#[test]
fn a_batch_does_not_cut_a_rack_in_two() {
    let mut world = racked(6, racks(None, true));
    world.mark(|rollout| rollout.budget = Some(Allowance::Count(4)));
    assert_eq!(world.waves(false), ["n0 n2 n4", "n1 n3 n5"]);
}

#[test]
fn a_node_that_a_person_took_back_does_not_keep_its_racks_turn() {
    let mut world = racked(5, racks(Some(1), true));
    world.operate();
    world.set_cordon("n2", false);
    assert_eq!(world.waves(true), ["n0 n4", "n1 n3 n5"]);
    assert_eq!(world.reason("base", "n2"), Reason::Person(Person::Cancelled));
}

#[test]
fn a_node_without_the_label_is_a_domain_of_its_own() {
    let mut world =
        World::repairing(2, |it| (it.max_unavailable, it.topology) = (Allowance::Count(2), racks(Some(1), true)));
    world.roll();
    assert_eq!(world.waves(false), ["n0", "n1"]);
}

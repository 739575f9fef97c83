//! A machine that waits for a part is parked outside the budget, and comes back up to date and tested.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// Under a budget of one, with `n0` parked.
fn parked(nodes: usize) -> (World, ClaimId) {
    let mut world = World::repairing(nodes, |policy| policy.validation = validation([]));
    world.edit("n0", |node| (node.machine, node.system_uuid) = ("metal3://n0".to_owned(), "board-1".to_owned()));
    world.add_workload("n0", Workload::default());
    world.wait(minutes(1));
    let claim = world.rma("n0", false);
    assert_eq!(world.sequel(), ["cordon", "evict", "logs"]);
    world.assert_user_request("n0", &claim, UserRequestPhase::Parked, "fan 3");
    (world, claim)
}

/// A Node that says it is this machine.
fn register(world: &mut World, name: &str, machine: &str, system_uuid: &str) {
    world.wait(minutes(1));
    world.register(name);
    world.edit(name, |node| (node.machine, node.system_uuid) = (machine.to_owned(), system_uuid.to_owned()));
    world.change(name, |facts| facts.health.iter_mut().for_each(|it| it.node_uid = facts.node.clone().unwrap().uid));
    world.log.clear();
    world.settle();
}

const RETURN: [&str; 6] =
    ["driver apply", "driver Reboot", "down", "driver post-interrupt", "validate diag", "uncordon"];

#[test]
fn a_rollout_completes_beside_it_and_it_gets_that_before_any_job_even_under_a_new_name() {
    for keeps_old_node in [false, true] {
        let (mut world, claim) = parked(3);
        world.roll();
        world.settle_with_restarts();
        let summary = world.cluster.fleet().summary("base").unwrap();
        assert_eq!((summary.status(), summary.nodes.len(), summary.parked), (Status::Complete, 2, 1));
        assert_eq!((world.report("default").out, world.report("default").parked), (0, 1));
        assert!(world.cluster.fleet().problems().open.is_empty());

        if keeps_old_node {
            world.kill("n0")
        } else {
            world.delete_node("n0")
        }
        register(&mut world, "renamed", "", "board-1");
        world.assert_restart_writes_nothing();
        assert_eq!((world.story("renamed"), world.status("base")), (vec!["cordon"], Status::Complete));

        world.rma("n0", true);
        world.settle_with_restarts();
        assert_eq!(world.story("renamed")[1..], RETURN);
        world.assert_user_request("n0", &claim, UserRequestPhase::Succeeded, "");
    }
}

#[test]
fn its_return_waits_for_neither_the_budget_nor_a_window() {
    let (mut world, _) = parked(2);
    world.hold("n1", "cables", hold());
    let freeze = frozen(world.now, world.now + hours(100), "sale");
    world.amend(|policy| policy.calendar = Some(freeze));
    world.roll();
    world.settle();
    world.rma("n0", true);
    assert_eq!(world.sequel(), RETURN);
}

#[test]
fn it_returns_without_a_rollout_that_waits_for_a_barrier_and_with_one_that_waited_only_for_it() {
    for is_other_busy in [true, false] {
        let (mut world, _) = parked(2);
        if is_other_busy {
            world.add_workload("n1", protected());
        }
        world.apply(Rollout { barrier: true, priority: 1, ..rollout("first", [rebooting("driver")]) });
        world.apply(rollout("second", [package("sysctl")]));
        world.settle();
        world.rma("n0", true);
        let story = world.sequel();
        assert_eq!((story.contains(&"sysctl apply".to_owned()), world.is_cordoned("n0")), (!is_other_busy, false));
    }
}

#[test]
fn it_is_drained_within_the_budget_and_waits_for_its_job() {
    let mut world = World::governed(2, Mode::Repair, 1, DrainMode::AllowCompletion);
    let hold = world.hold("n1", "cables", hold());
    world.add_workload("n0", job("a"));
    world.settle();
    let claim = world.rma("n0", false);
    assert_eq!(world.sequel(), NOTHING);
    world.delete_user_request("n1", &hold);
    world.settle();
    world.assert_user_request("n0", &claim, UserRequestPhase::Draining, "allowed to finish");
    assert_eq!(world.report("default").out, 1);
    let mut regretted = world.clone();
    regretted.rma("n0", true);
    assert_eq!(regretted.sequel(), ["uncordon"]);
    world.vacate("n0");
    world.assert_user_request("n0", &claim, UserRequestPhase::Parked, "fan 3");
}

#[test]
fn a_dead_machine_is_parked_however_full_the_budget_is() {
    let mut world = World::repairing(2, |_| {});
    world.kill("n1");
    world.live(6);
    world.kill("n0");
    let claim = world.rma("n0", false);
    world.settle();
    world.assert_user_request("n0", &claim, UserRequestPhase::Parked, "fan 3");
}

#[test]
fn it_closes_the_incident_and_frees_its_slot_and_a_fault_that_is_still_there_opens_another() {
    let mut world = World::repairing(2, |_| {});
    world.suffer(fault("CONTACT_SUPPORT"));
    world.raise_fault("n1");
    let claim = world.rma("n0", false);
    assert_eq!(world.sequel(), ["logs", "Parked"]);
    assert_eq!(world.count("repair"), 1);
    let status =
        NodeStatus::of(world.cluster.fleet().facts("n0").unwrap(), world.cluster.fleet().reasons("n0")).unwrap();
    assert_eq!((status.state, status.cause), (ServiceState::Parked, Some(Cause::HardwareRepair)));

    world.rma("n0", true);
    assert_eq!(world.sequel(), NOTHING);
    world.assert_user_request("n0", &claim, UserRequestPhase::Returning, "incident/");
    world.recover("n0");
    assert!(!world.is_cordoned("n0"));
}

#[test]
fn one_that_fails_its_test_stays_out_and_outside_the_budget() {
    let (mut world, claim) = parked(1);
    world.broken.insert("diag".to_owned());
    world.rma("n0", true);
    world.settle();
    world.assert_user_request("n0", &claim, UserRequestPhase::Returning, "diag failed");
    assert_eq!((world.cluster.fleet().problems().open.len(), world.report("default").out), (1, 0));

    world.rma("n0", false);
    world.settle();
    assert!(world.cluster.fleet().problems().open.is_empty());
    world.broken.clear();
    world.rma("n0", true);
    assert_eq!(world.sequel(), ["validate diag", "uncordon"]);
}

#[test]
fn a_new_board_is_the_same_machine_and_a_clouds_new_vm_is_not() {
    for (before, after, uuid, is_parked) in [
        ("metal3://n0", "metal3://n0", "board-2", true),
        ("board-1", "board-2", "board-2", true),
        ("gce://p/z/n0", "gce://p/z/n0", "board-1", true),
        ("gce://p/z/n0", "gce://p/z/n0", "board-2", false),
        ("aws:///i-1", "aws:///i-2", "board-2", false),
    ] {
        let mut world = World::repairing(1, |_| {});
        world.edit("n0", |node| (node.machine, node.system_uuid) = (before.to_owned(), "board-1".to_owned()));
        let claim = world.rma("n0", false);
        world.settle();
        world.delete_node("n0");
        world.settle();
        world.assert_user_request("n0", &claim, UserRequestPhase::Parked, "has no Node");
        register(&mut world, "n0", after, uuid);
        assert_eq!(world.is_cordoned("n0"), is_parked, "{before} {after} {uuid}");
    }
}

#[test]
fn a_uuid_that_clones_share_parks_no_other_node() {
    let mut world = World::repairing(2, |_| {});
    for node in ["n0", "n1"] {
        world.edit(node, |node| node.system_uuid = "image".to_owned());
    }
    world.wait(minutes(1));
    world.rma("n0", false);
    register(&mut world, "n2", "n2", "image");
    assert_eq!(world.out(), "n0");
}

#[test]
fn an_uncordon_dismisses_the_faults_that_it_was_parked_with() {
    for is_dead in [false, true] {
        let (mut world, _) = parked(1);
        world.raise("n0", fault(REBOOT));
        if is_dead {
            world.kill("n0");
        }
        world.live(20);
        world.set_cordon("n0", false);
        world.live(20);
        assert_eq!((world.is_cordoned("n0"), world.phase("n0")), (false, None));
    }
}

#[test]
fn an_uncordon_cancels_it_even_across_a_crash() {
    let (mut world, claim) = parked(1);
    world.set_cordon("n0", false);
    world.decide(true);
    assert_eq!(world.sequel(), NOTHING);
    world.assert_user_request("n0", &claim, UserRequestPhase::Cancelled, "uncordoned");
    assert_eq!(world.node("n0").state.record, Record::default());
}

//! Our own work is not a fault.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// A node that has finished its update, during which `fault` was raised.
fn updated_with(fault: Fault, rollout: Rollout) -> World {
    let mut world = World::repairing(1, |_| {});
    world.apply(rollout);
    world.until_running("driver apply");
    world.raise("n0", fault);
    world.settle_with_restarts();
    world
}

// coexist-01
#[test]
fn an_upgrade_that_takes_dcgm_down_raises_nothing_and_a_real_fault_elsewhere_is_repaired() {
    let mut world = World::repairing(6, |policy| {
        policy.max_unavailable = Allowance::Count(5);
        policy.breaker = Some(BreakerRule { percent: 1, window: minutes(60), min_nodes: 1 });
    });
    let updated = ["n0", "n1", "n2", "n3"];
    updated.iter().for_each(|node| world.set_label(node, "driver", "old"));
    world.apply(Rollout { selector: Selector::equals("driver", "old"), ..base([rebooting("driver")]) });
    world.until(|world| world.count("driver apply") == 4);
    updated.iter().for_each(|node| _ = world.raise(node, failing(DCGM)));
    world.raise("n5", failing(DCGM));
    world.settle_with_restarts();
    assert_eq!(world.story("n5"), ["cordon", "repair", "down"]);
    assert!(matches!(world.reason("base", "n0"), Reason::Working(Working::Settling(_))) && world.is_cordoned("n0"));

    updated.iter().for_each(|node| world.recover(node));
    assert_eq!((world.status("base"), world.out(), world.incidents().len()), (Status::Complete, "n5".to_owned(), 1));
    assert!(!world.cluster.fleet().breaker("default").tripped);
}

#[test]
fn a_symptom_that_outlasts_its_deadline_is_a_fault_and_fails_the_rollout() {
    let mut world = updated_with(failing(DCGM), base([rebooting("driver")]));
    world.wait(minutes(9));
    assert_eq!(world.phase("n0"), None);
    world.restart();
    world.wait(minutes(1));
    world.settle();
    assert_eq!(world.reason("base", "n0"), Reason::Person(Person::Unhealthy(format!("{DCGM} is bad"))));
    assert_eq!(world.count("repair"), 1);
}

#[test]
fn another_fault_is_a_symptom_only_if_the_rollout_declares_it() {
    for (expects, incidents) in [(Vec::new(), 1), (patterns("fabric"), 0)] {
        let world = updated_with(failing("Fabric"), Rollout { expects, ..base([rebooting("driver")]) });
        assert_eq!(world.incidents().len(), incidents);
    }
}

#[test]
fn an_uncordon_ends_the_wait_and_a_symptom_that_stays_is_then_a_fault_like_any_other() {
    let mut world = updated_with(failing(DCGM), base([rebooting("driver")]));
    world.take_back("n0");
    assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 0));
    world.wait(minutes(10));
    assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 1));
}

#[test]
fn a_symptom_whose_rollout_is_deleted_takes_over_the_cordon() {
    let mut world = updated_with(failing(DCGM), base([rebooting("driver")]));
    world.remove_rollout("base");
    assert_eq!(world.sequel(), ["repair", "down"]);
}

#[test]
fn a_fault_that_was_there_before_the_work_is_not_waited_for() {
    for mode in [Mode::Observe, Mode::Quarantine] {
        let mut world = World::repairing(1, |policy| policy.mode = mode);
        world.suffer(failing(DCGM));
        world.take_back("n0");
        world.roll();
        world.settle();
        assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 0));
    }
}

#[test]
fn a_repairs_own_symptom_keeps_the_node_out_and_earns_no_second_reboot() {
    let mut world = World::repairing(1, |_| {});
    world.raise_fault("n0");
    world.until(|world| world.count("down") == 1);
    world.clear_faults("n0");
    world.raise("n0", failing(DCGM));
    world.settle_with_restarts();
    world.assert_incident("n0", Phase::AwaitingRecovery, DCGM);
    world.recover("n0");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon", "Recovered"]);
}

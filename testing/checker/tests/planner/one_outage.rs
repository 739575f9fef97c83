//! A node that is out gets all the work that may run on it before it returns.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

#[test]
fn a_repair_and_then_a_rollout_share_one_cordon_and_one_drain() {
    let mut world = World::repairing(1, |_| {});
    world.add_workload("n0", Workload::default());
    world.raise_fault("n0");
    world.roll();
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), ["cordon", "evict", "repair", "down"]);
    world.clear_faults("n0");
    world.restart();
    assert_eq!(world.sequel(), [&UPDATE[..1], &["Recovered"], &UPDATE[1..], &["uncordon"]].concat());
}

#[test]
fn rollouts_run_in_priority_order_and_one_that_does_not_interrupt_keeps_the_cordon_for_the_next() {
    let mut world = World::repairing(1, |_| {});
    world.add_workload("n0", Workload::default());
    for (name, priority, package) in
        [("a", 3, rebooting("kernel")), ("b", 2, package("sysctl")), ("c", 1, rebooting("driver"))]
    {
        world.apply(Rollout { priority, ..rollout(name, [package]) });
    }
    world.settle_with_restarts();
    let rest = ["sysctl apply", "kernel apply", "kernel Reboot", "down", "kernel post-interrupt", "uncordon"];
    assert_eq!(world.story("n0"), [&["cordon", "evict"][..], &UPDATE, &rest].concat());
}

#[test]
fn a_recovered_node_takes_the_place_that_was_reserved_for_one_in_service() {
    for restarts in [false, true] {
        let mut world = World::repairing(3, |_| {});
        world.raise_fault("n2");
        world.apply(limited(1, base([rebooting("driver")])));
        world.settle();
        assert!(world.reason("base", "n0").awaits_pool());
        world.clear_faults("n2");
        assert_eq!(world.waves(restarts), ["n2", "n0", "n1"]);
        assert_eq!(world.count("cordon"), 3);
    }
}

#[test]
fn an_uncordon_between_two_rollouts_stops_the_second() {
    let mut world = World::repairing(1, |_| {});
    world.roll();
    world.apply(rollout("second", [rebooting("kernel")]));
    world.until_running("driver post-interrupt");
    world.set_cordon("n0", false);
    world.restart();
    assert_eq!(world.sequel(), NOTHING);
    assert_eq!(
        (world.reason("base", "n0"), world.reason("second", "n0")),
        (Reason::COMPLETE, Reason::Person(Person::Cancelled))
    );
}

#[test]
fn a_reboot_that_comes_after_a_packages_last_step_serves_as_its_interrupt() {
    let causes: [fn(&mut World); 2] = [|w| w.raise_fault("n0"), |w| w.ask("n0", RequestKind::Reboot, "by-hand")];
    for cause in causes {
        let mut world = World::repairing(1, |_| {});
        world.roll();
        world.until_running("driver apply");
        cause(&mut world);
        world.settle_with_restarts();
        world.recover("n0");
        let counts = ["cordon", "down", "driver Reboot", "driver post-interrupt"].map(|what| world.count(what));
        assert_eq!((counts, world.status("base")), ([1, 1, 0, 1], Status::Complete), "{:?}", world.log);
    }
}

#[test]
fn a_shared_reboot_that_an_uncordon_withdraws_is_still_owed() {
    let mut world = World::repairing(1, |_| {});
    world.roll();
    world.until_running("driver apply");
    world.ask("n0", RequestKind::Reboot, "by-hand");
    world.until(|world| world.count("repair") == 1);
    world.take_back("n0");
    world.resume("n0");
    assert_eq!(world.sequel(), [&["cordon"][..], &UPDATE[1..], &["uncordon"]].concat());
}

/// The cure comes after a rollout that waits for the repair.
fn curing(amend: impl FnOnce(&mut Policy)) -> World {
    let mut world = World::repairing(1, amend);
    world.apply(Rollout { priority: 1, ..rollout("earlier", [package("sysctl")]) });
    world.apply(Rollout { cures: patterns("Firmware"), ..base([rebooting("driver")]) });
    world.raise("n0", failing("Firmware"));
    world
}

#[test]
fn a_cure_takes_the_place_of_the_repair() {
    let mut world = curing(|_| {});
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), [&["cordon"][..], &UPDATE].concat());
    world.assert_incident("n0", Phase::AwaitingRecovery, "");
    world.recover("n0");
    assert_eq!((world.out(), world.status("earlier")), (String::new(), Status::Complete));
}

#[test]
fn a_cure_for_only_some_of_the_faults_waits_for_the_repair() {
    let mut world = curing(|_| {});
    world.suffer(failing("Memory"));
    assert_eq!(world.story("n0"), ["cordon", "repair", "down"]);
}

#[test]
fn a_cure_that_fails_gives_way_to_the_repair() {
    let mut world = curing(|_| {});
    world.broken.insert("driver".to_owned());
    world.settle();
    assert_eq!((world.count("repair"), world.status("base")), (1, Status::Erroring));
}

#[test]
fn a_cured_node_is_validated_only_once_its_cure_has_finished() {
    let mut world = curing(|policy| policy.validation = validation([Trigger::Repair]));
    world.until(|world| world.count("down") == 1);
    world.recover("n0");
    assert_eq!(world.story("n0")[..6], [&["cordon"][..], &UPDATE, &["validate diag"]].concat());
    assert_eq!((world.out(), world.count("Recovered")), (String::new(), 1));
}

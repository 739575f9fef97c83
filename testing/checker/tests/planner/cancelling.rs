use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn rolling_out() -> World {
    let mut world = World::governed(2, Mode::Repair, 1, DrainMode::Immediate);
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.operate();
    world
}

#[test]
fn a_running_step_is_let_end_behind_a_taint_and_keeps_its_slot() {
    let mut world = rolling_out();
    world.kubelet("n0");
    world.set_cordon("n0", false);
    world.operate();
    assert!(world.node("n0").state.is_finishing());
    assert!(world.facts("n0").work_pods.values().all(|pod| !pod.leaving));
    assert!(!world.is_cordoned("n1"));

    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "kernel apply"]);
    assert_eq!(world.reason("kernel", "n0"), Reason::Person(Person::Cancelled));
    assert!(!world.node("n0").state.is_finishing());
    assert_eq!(world.reason("kernel", "n1"), Reason::COMPLETE);
}

#[test]
fn a_reboot_that_has_not_been_issued_is_withdrawn_and_resuming_finishes_the_job() {
    let mut world = rolling_out();
    world.until(|world| world.count("kernel Reboot") == 1);
    world.take_back("n0");
    assert_eq!(world.story("n0"), ["cordon", "kernel apply", "kernel Reboot"]);

    world.edit("n0", |node| node.state.resume = true);
    world.settle();
    assert_eq!(world.story("n0")[3..], ["cordon", "kernel Reboot", "down", "kernel post-interrupt", "uncordon"]);
}

#[test]
fn an_uncordon_wins_over_a_resume_that_is_seen_together_with_it() {
    let mut world = rolling_out();
    world.until_running("kernel apply");
    world.resume("n0");
    world.take_back("n0");
    assert_eq!((world.reason("kernel", "n0"), world.is_cordoned("n0")), (Reason::Person(Person::Cancelled), false));
}

#[test]
fn resuming_one_rollout_leaves_the_others_cancelled() {
    let mut world = World::new(1);
    world.apply(rollout("first", [rebooting("driver")]));
    world.apply(rollout("second", [rebooting("kernel")]));
    world.until_running("driver apply");
    world.take_back("n0");
    world.edit("n0", |node| node.state.resumed_rollouts = ["first".into()].into());
    assert_eq!(world.sequel(), ["cordon", "driver Reboot", "down", "driver post-interrupt", "uncordon"]);
    assert_eq!(world.reason("second", "n0"), Reason::Person(Person::Cancelled));
    assert!(world.node("n0").state.resumed_rollouts.is_empty());
}

#[test]
fn a_reboot_that_was_issued_counts_after_a_resume() {
    let mut world = rolling_out();
    world.until(|world| world.count("down") == 1);
    world.set_cordon("n0", false);
    world.operate();
    assert!(world.node("n0").state.is_finishing());
    world.settle();
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.settle();
    assert_eq!(world.story("n0")[3..], ["down", "cordon", "kernel post-interrupt", "uncordon"]);
}

#[test]
fn an_uncordon_also_cancels_the_rollouts_that_were_only_waiting() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    world.raise_fault("n0");
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.settle();
    world.set_cordon("n0", false);
    world.restart();
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "Cancelled"]);
    assert_eq!(world.reason("kernel", "n0"), Reason::Person(Person::Cancelled));
}

#[test]
fn a_fault_that_comes_after_the_uncordon_is_not_dismissed_with_it() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    world.raise_fault("n0");
    world.settle();
    world.set_cordon("n0", false);
    world.raise_fault("n0");
    world.restart();
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "Cancelled", "cordon"]);
}

//! Stages that fail or hang, and what gives them another try.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

fn given_up() -> World {
    let mut world = World::new(1);
    world.broken.insert("tuning".into());
    world.run(base([package("tuning")]));
    world.broken.clear();
    world
}

fn hanging(stage_timeout: Option<SignedDuration>) -> World {
    let mut world = World::applying(1, base([Package { stage_timeout, ..package("tuning") }]));
    world.until_running("tuning apply");
    world
}

#[test]
fn a_stage_gets_four_attempts_and_only_then_is_the_node_erroring() {
    let mut world = World::new(1);
    world.broken.insert("tuning".into());
    world.apply(base([package("tuning")]));
    world.until(|world| world.state() == ["tuning|1.0.0 apply erroring"]);
    assert_eq!(world.status("base"), Status::InProgress);
    world.settle();
    assert_eq!((world.count("tuning apply"), world.status("base")), (4, Status::Erroring));
    assert_eq!(world.entries()[&package("tuning").id()].restarts, 4);
    world.restart();
    assert_eq!(world.sequel(), NOTHING);
}

#[test]
fn a_resting_stage_runs_again_after_an_edit_a_reset_its_pods_deletion_or_a_day() {
    let prompts: [fn(&mut World); 4] = [
        |world| world.apply(base([package("tuning")])),
        |world| world.edit_entries(|entries| entries.clear()),
        |world| world.change("n0", |facts| facts.work_pods.clear()),
        |world| world.now += SignedDuration::from_hours(25),
    ];
    for (index, prompt) in prompts.into_iter().enumerate() {
        let mut world = given_up();
        prompt(&mut world);
        assert_eq!(world.sequel(), ["tuning apply"], "{index}");
        assert_eq!(world.status("base"), Status::Complete, "{index}");
    }
}

#[test]
fn a_pod_lost_to_eviction_costs_no_attempt() {
    let mut world = hanging(None);
    for _ in 0..6 {
        world.change("n0", |facts| facts.work_pods.values_mut().for_each(|pod| pod.leaving = true));
        world.step();
    }
    world.settle();
    assert_eq!((world.count("tuning apply"), world.status("base")), (7, Status::Complete));
    assert_eq!(world.entries()[&package("tuning").id()].restarts, 0);
}

#[test]
fn the_stage_timeout_ends_an_attempt_and_defaults_to_an_hour() {
    for (timeout, minutes) in [(Some(SignedDuration::from_mins(5)), 5), (None, 60)] {
        let mut world = hanging(timeout);
        world.wait(SignedDuration::from_mins(minutes - 1));
        assert_eq!(world.state(), ["tuning|1.0.0 apply in_progress"]);
        world.wait(SignedDuration::from_mins(1));
        assert_eq!(world.state(), ["tuning|1.0.0 apply erroring"]);
        assert_eq!(world.sequel(), ["tuning apply"]);
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn a_stage_timeout_of_zero_is_no_limit() {
    let mut world = hanging(Some(SignedDuration::ZERO));
    world.wait(SignedDuration::from_hours(1000));
    assert_eq!(world.state(), ["tuning|1.0.0 apply in_progress"]);
}

#[test]
fn a_failed_node_stays_cordoned_and_is_not_hidden_by_those_that_wait() {
    let mut world = World::new(3);
    world.broken.insert("n0".into());
    world.run(limited(1, base([rebooting("driver")])));
    assert!(world.is_cordoned("n0") && world.story("n1").is_empty());
    assert_eq!(world.reason("base", "n1").status(), Status::Waiting);
    assert_eq!((world.status("base"), world.count("down")), (Status::Erroring, 0));
}

#[test]
fn reboot_01_a_reboot_that_kills_its_own_pod_is_a_success() {
    let mut world = World::applying(1, base([rebooting("driver")]));
    world.until(|world| world.count("down") == 1);
    world.change("n0", |facts| {
        for pod in facts.work_pods.values_mut().filter(|pod| pod.is_live()) {
            pod.phase = PodPhase::Failed { stage: None, cause: "exit code 143".into(), killed: true };
        }
    });
    assert_eq!(world.sequel(), ["driver post-interrupt", "uncordon"]);
    assert_eq!(world.entries()[&package("driver").id()].restarts, 0);
}

#[test]
fn cordon_05_a_node_that_returns_after_every_timeout_is_released() {
    let mut world = World::applying(1, base([rebooting("driver")]));
    world.until(|world| world.count("down") == 1);
    for hours in [2, 30, 30] {
        world.wait(SignedDuration::from_hours(hours));
        world.restart();
        world.operate();
        assert_eq!((world.status("base"), world.is_cordoned("n0")), (Status::Erroring, true));
    }
    assert_eq!(world.sequel(), ["driver post-interrupt", "uncordon"]);
}

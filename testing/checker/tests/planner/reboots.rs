//! One intent gives one reboot, whatever happens while the node is away.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

fn kernel() -> Rollout {
    Rollout {
        selector: Selector([Requirement::DoesNotExist("away".into())].into()),
        ..rollout("kernel", [rebooting("kernel")])
    }
}

fn in_mid_reboot() -> World {
    let mut world = World::applying(1, kernel());
    world.until(|world| world.count("down") == 1);
    world
}

fn assert_rebooted_once(mut world: World) {
    world.settle();
    assert_eq!((world.count("kernel Reboot"), world.status("kernel")), (1, Status::Complete), "{:#?}", world.log);
}

#[test]
fn a_graceful_shutdown_that_ends_the_reboot_pod_is_no_reason_to_reboot_again() {
    let mut world = in_mid_reboot();
    world.change("n0", |facts| {
        for pod in facts.work_pods.values_mut().filter(|pod| pod.is_live()) {
            (pod.phase, pod.leaving) =
                (PodPhase::Failed { stage: None, cause: "shutdown".into(), killed: false }, true);
        }
    });
    assert_rebooted_once(world);
}

#[test]
fn a_reboot_counts_though_the_node_was_not_selected_when_it_came_back() {
    let mut world = in_mid_reboot();
    world.edit("n0", |node| node.labels = [("away".into(), "true".into())].into());
    world.settle();
    world.edit("n0", |node| node.labels = Labels::new());
    assert_rebooted_once(world);
}

#[test]
fn a_reboot_counts_though_its_rollout_was_deleted_meanwhile() {
    let mut world = in_mid_reboot();
    world.remove_rollout("kernel");
    world.settle();
    world.apply(kernel());
    assert_rebooted_once(world);
}

#[test]
fn a_node_that_returns_after_its_deadline_and_a_spec_edit_is_not_rebooted_again() {
    let mut world = in_mid_reboot();
    world.change("n0", |facts| facts.work_pods.clear());
    world.wait(SignedDuration::from_hours(2));
    assert_eq!(world.status("kernel"), Status::Erroring);
    world.apply(kernel());
    world.wait(SignedDuration::from_hours(30));
    assert_rebooted_once(world);
}

#[test]
fn a_step_that_hangs_after_its_rollout_is_deleted_is_stopped_at_its_deadline() {
    let mut world = World::applying(1, kernel());
    world.step();
    world.remove_rollout("kernel");
    world.wait(SignedDuration::from_mins(59));
    assert!(world.facts("n0").work_pods.values().all(|pod| !pod.leaving));
    world.wait(SignedDuration::from_mins(2));
    assert!(world.facts("n0").work_pods.values().all(|pod| pod.leaving));
    world.settle();
    assert!(!world.is_cordoned("n0"));
}

//! A GPU reset, and the GPU Operator's services around it.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const DCGM: &str = "nvidia.com/gpu.deploy.dcgm";
const EXPORTER: &str = "nvidia.com/gpu.deploy.dcgm-exporter";

fn start_dcgm(world: &mut World) {
    let labels = [("app".to_owned(), "nvidia-dcgm".to_owned())].into();
    let dcgm = Workload { labels, owner: Owner::DaemonSet, ready: true, ..Workload::default() };
    world.add_bystander("n0", "gpu-operator", dcgm);
}

/// DCGM has been told to stop, and has not yet.
fn stopping() -> World {
    let mut world = World::repairing(1, |_| {});
    world.set_label("n0", DCGM, "true");
    world.set_label("n0", EXPORTER, "false");
    start_dcgm(&mut world);
    world.ask("n0", RequestKind::Reset, "please");
    world.settle();
    assert_eq!((world.label("n0", DCGM), world.count("reset")), (Some("false"), 0));
    world
}

#[track_caller]
fn assert_restored(world: &World) {
    assert_eq!((world.label("n0", DCGM), world.label("n0", EXPORTER)), (Some("true"), Some("false")));
    assert_eq!(world.node("n0").state, NodeState::default());
}

#[track_caller]
fn assert_failed(world: &World, failure: FailureKind) {
    let progress = world.progress("n0", "please");
    assert!(matches!(progress, Some(RequestProgress::Failed(it, _)) if *it == failure), "{progress:?}");
    assert_restored(world);
}

#[test]
fn services_stop_before_it_and_the_node_returns_once_they_are_back() {
    let mut world = stopping();
    world.vacate("n0");
    assert_eq!((world.story("n0"), world.label("n0", DCGM)), (vec!["cordon", "reset"], Some("true")));
    start_dcgm(&mut world);
    world.settle();
    assert_eq!(world.progress("n0", "please"), Some(&RequestProgress::Succeeded));
    assert_restored(&world);
}

#[test]
fn lift_15_the_services_of_dra_mode_stop_first_and_their_driver_last() {
    let switches = ["dcgm-dra", "dra-driver"].map(|service| format!("nvidia.com/gpu.deploy.{service}"));
    let mut world = World::repairing(1, |_| {});
    switches.iter().for_each(|switch| world.set_label("n0", switch, "true"));
    let labels = [("app".to_owned(), "nvidia-dcgm-dra".to_owned())].into();
    world.add_bystander("n0", "gpu-operator", Workload { labels, owner: Owner::DaemonSet, ..Workload::default() });
    world.ask("n0", RequestKind::Reset, "please");
    world.settle();
    assert_eq!(switches.each_ref().map(|switch| world.label("n0", switch)), [Some("false"), Some("true")]);
    assert_eq!(world.count("reset"), 0);
    world.end_workloads("n0", true);
    world.until(|world| world.count("reset") == 1);
    assert_eq!(world.label("n0", &switches[1]), Some("false"));
}

#[test]
fn services_that_do_not_stop_or_come_back_fail_it() {
    let mut world = stopping();
    world.wait(minutes(5));
    assert_failed(&world, FailureKind::Stopping);

    let mut world = stopping();
    world.vacate("n0");
    world.wait(minutes(10));
    assert_failed(&world, FailureKind::Restoring);
}

#[test]
fn a_pod_that_fails_three_times_fails_it() {
    let mut world = stopping();
    world.broken.insert("reset".to_owned());
    world.vacate("n0");
    assert_eq!(world.count("reset"), 3);
    assert_failed(&world, FailureKind::Work);
}

#[test]
fn an_uncordon_while_services_stop_starts_them_again() {
    let mut world = stopping();
    world.take_back("n0");
    assert_failed(&world, FailureKind::Withdrawn);
}

#[test]
fn services_stay_stopped_for_a_running_pod_whose_request_is_deleted() {
    let mut world = stopping();
    world.end_workloads("n0", true);
    world.step();
    world.change("n0", |facts| facts.requests.clear());
    world.operate();
    assert_eq!((world.label("n0", DCGM), world.is_cordoned("n0")), (Some("false"), true));
    world.settle();
    assert_restored(&world);
}

#[test]
fn a_reset_that_hangs_for_good_does_not_stand_in_the_way_of_the_reboot() {
    let mut world = World::repairing(1, |_| {});
    world.set_label("n0", DCGM, "true");
    world.hangs = true;
    world.suffer(gpu_fault("GPU-0"));
    for _ in 0..2 {
        world.wait(minutes(5));
        world.settle();
    }
    assert_eq!((world.count("down"), world.label("n0", DCGM)), (1, Some("true")), "{:?}", world.log);
}

#[test]
fn a_reset_that_has_begun_is_not_superseded_between_its_tries() {
    let mut world = World::repairing(1, |_| {});
    world.broken.insert("reset".to_owned());
    world.raise("n0", gpu_fault("GPU-0"));
    world.step();
    world.suffer(fault(REBOOT));
    assert_eq!(world.story("n0"), ["cordon", "reset", "reset", "reset", "repair", "down"]);
}

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

fn faulty(drain: DrainMode) -> World {
    let mut world = World::governed(1, Mode::Repair, 1, drain);
    world.add_workload("n0", Workload::default());
    world.raise_fault("n0");
    world
}

#[test]
fn a_crash_between_any_two_writes_still_gives_one_reboot() {
    for crash_at in 0..40 {
        let mut world = faulty(DrainMode::Immediate);
        for turn in 0..60 {
            if !world.decide(turn == crash_at) {
                world.end_workloads("n0", false);
                world.kubelet("n0");
            }
        }
        world.settle();
        assert_eq!(world.story("n0"), ["cordon", "evict", "repair", "down"], "crash at {crash_at}");
        assert_eq!(world.phase("n0"), Some(Phase::AwaitingRecovery));
    }
}

// drain-04
#[test]
fn recovery_during_the_drain_drops_the_reboot() {
    let mut world = faulty(DrainMode::AllowCompletion);
    world.settle();
    world.recover("n0");
    world.vacate("n0");
    assert_eq!(world.story("n0"), ["cordon", "uncordon", "Recovered"]);
}

#[test]
fn recovery_during_the_reboot_waits_for_the_node_to_be_back() {
    let mut world = faulty(DrainMode::Immediate);
    world.until(|world| world.count("down") == 1);
    world.clear_faults("n0");
    world.operate();
    assert!(world.is_cordoned("n0"));
    world.settle();
    assert!(!world.is_cordoned("n0"));
}

#[test]
fn unknown_health_neither_releases_nor_reboots() {
    let mut world = faulty(DrainMode::AllowCompletion);
    world.settle();
    world.change("n0", |facts| facts.health = None);
    world.vacate("n0");
    assert_eq!((world.story("n0"), world.phase("n0")), (vec!["cordon"], Some(Phase::Waiting)));
}

#[test]
fn a_policy_that_stops_acting_leaves_a_faulty_node_out_and_does_no_more() {
    let mut world = faulty(DrainMode::AllowCompletion);
    world.settle();
    world.set_policy(policy(Mode::Observe, 1, DrainMode::Immediate));
    world.settle();
    assert_eq!((world.story("n0"), world.phase("n0")), (vec!["cordon"], Some(Phase::NeedsPerson)));
}

#[test]
fn delete_after_timeout_deletes_only_at_its_deadline() {
    let mut world = faulty(DrainMode::DeleteAfter(SignedDuration::from_mins(60)));
    world.operate();
    world.wait(SignedDuration::from_mins(59));
    assert_eq!(world.story("n0"), ["cordon"]);
    world.wait(SignedDuration::from_mins(1));
    assert_eq!(world.story("n0"), ["cordon", "delete"]);
}

#[test]
fn a_node_that_does_not_return_stays_out_until_it_does_and_is_healthy() {
    let mut world = faulty(DrainMode::Immediate);
    world.until(|world| world.count("down") == 1);
    world.wait(SignedDuration::from_hours(5));
    assert_eq!(world.phase("n0"), Some(Phase::NeedsPerson));
    world.settle();
    assert_eq!(world.phase("n0"), Some(Phase::AwaitingRecovery));
    world.recover("n0");
    assert_eq!(world.story("n0")[2..], ["repair", "down", "uncordon", "Recovered"]);
}

#[test]
fn a_new_node_of_the_same_name_does_not_get_the_old_ones_reboot() {
    let mut world = faulty(DrainMode::Immediate);
    world.until(|world| world.count("repair") == 1);
    world.register("n0");
    world.settle();
    assert_eq!((world.count("down"), world.count("NodeGone")), (0, 1));
    assert!(!world.is_cordoned("n0"));
}

#[test]
fn a_persons_reboot_request_is_drained_for_like_any_other() {
    let mut world = World::new(1);
    world.add_workload("n0", Workload::default());
    world.request("n0", RequestKind::Reboot, "please", Request::default());
    world.settle();
    assert_eq!(world.story("n0"), ["cordon"]);
    world.vacate("n0");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon"]);
    assert_eq!(world.progress("n0", "please"), Some(&RequestProgress::Succeeded));
}

#[test]
fn a_job_that_tolerates_the_cordon_is_allowed_to_finish_too() {
    let mut world = faulty(DrainMode::AllowCompletion);
    world.settle();
    world.end_workloads("n0", true);
    let created = world.now + SignedDuration::from_secs(1);
    world.add_workload("n0", Workload { tolerates_cordon: true, created, ..Workload::default() });
    world.settle();
    assert_eq!(world.story("n0"), ["cordon"]);
}

#[test]
fn a_fault_that_the_node_has_rebooted_past_gets_no_reboot() {
    let mut world = faulty(DrainMode::Immediate);
    world.change("n0", |facts| {
        facts.health.iter_mut().flat_map(|health| health.faults.values_mut()).for_each(|f| f.from_earlier_boot = true);
    });
    world.settle();
    assert_eq!((world.story("n0"), world.phase("n0")), (vec!["cordon", "evict"], Some(Phase::AwaitingRecovery)));
}

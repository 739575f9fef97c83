//! Sparing jobs: idle nodes first, a job's nodes together, and notice before an eviction.

use haulout_planner::*;
use jiff::Timestamp;

use crate::specs::*;
use crate::world::World;

/// One node for each letter. `.` is idle, `1` has a pod of its own, and any other letter is a job.
fn running(layout: &str, limit: usize, prefer_idle: bool, together: bool) -> World {
    let jobs = JobRules { prefer_idle, together, ..JobRules::default() };
    let mut world =
        World::repairing(layout.len(), |it| (it.max_unavailable, it.jobs) = (Allowance::Count(limit), jobs));
    for (index, job) in layout.chars().enumerate().filter(|(_, job)| *job != '.') {
        world.occupy(&format!("n{index}"), Some(job.to_string()).filter(|job| job != "1").as_deref());
    }
    world.roll();
    world
}

#[test]
fn idle_nodes_go_first_under_either_budget() {
    assert_eq!(running("1.1.", 1, false, false).waves(false), ["n0", "n1", "n2", "n3"]);
    assert_eq!(running("1.1.", 1, true, false).waves(true), ["n1", "n3", "n0", "n2"]);
    let mut world = running("1.1.", 4, true, false);
    world.mark(|rollout| rollout.budget = Some(Allowance::Count(1)));
    assert_eq!(world.waves(true), ["n1", "n3", "n0", "n2"]);
}

#[test]
fn a_node_that_falls_idle_overtakes_those_that_wait() {
    let mut world = running("111", 1, true, false);
    world.operate();
    world.end_workloads("n2", true);
    world.change("n2", |facts| facts.occupancy = Occupancy::default());
    assert_eq!(world.waves(false), ["n0", "n2", "n1"]);
}

#[test]
fn nothing_is_cordoned_before_the_pod_index_which_ends_with_the_rollout() {
    let mut world = running("1.", 1, true, false);
    let first = world.next_decision(Urgency::Planned).expect("a decision");
    assert!(
        first.plan.reasons.values().eq([&Reason::Queued(Queued::ListingPods)])
            && world.cluster.fleet().wants_pod_index()
    );
    world.cluster.fleet_mut().applied(&first);
    world.settle();
    assert_eq!((world.status("base"), world.cluster.fleet().wants_pod_index()), (Status::Complete, false));
}

#[test]
fn a_jobs_nodes_go_together() {
    assert_eq!(running("ababab", 4, false, false).waves(false), ["n0 n1 n2 n3", "n4 n5"]);
    for restarts in [false, true] {
        assert_eq!(running("ababab", 4, false, true).waves(restarts), ["n0 n2 n4", "n1 n3 n5"]);
    }
    let mut world = running("abab", 3, false, true);
    world.operate();
    assert!(world.reason("base", "n1").to_string().contains("the job b"));
}

#[test]
fn a_job_that_can_never_fit_still_gets_its_turn() {
    for cordoned_by_hand in [false, true] {
        let mut world = running("aaa.", 2 + usize::from(cordoned_by_hand), true, true);
        world.set_cordon("n3", cordoned_by_hand);
        world.settle();
        assert_eq!(world.status("base"), Status::Complete);
    }
}

fn noticed() -> World {
    let mut world =
        World::repairing(1, |policy| (policy.jobs.notice, policy.jobs.fault_notice) = (minutes(10), minutes(2)));
    world.add_workload("n0", Workload::default());
    world
}

fn told(world: &World) -> Option<Timestamp> {
    world.facts("n0").workloads.iter().flatten().find_map(|(_, pod)| pod.notice)
}

#[test]
fn a_pod_is_told_once_and_keeps_running_until_the_time_that_it_was_told() {
    let starts: [fn(&mut World); 2] = [World::roll, |world| world.raise_fault("n0")];
    for (start, notice) in starts.into_iter().zip([10, 2]) {
        let mut world = noticed();
        start(&mut world);
        world.operate();
        let at = told(&world).expect("it has notice");
        assert_eq!((at.duration_since(world.now).as_mins(), world.cluster.fleet().wake_at()), (notice, Some(at)));
        world.now = at - minutes(1);
        world.assert_restart_writes_nothing();
        assert_eq!(world.story("n0"), ["cordon", "notice"]);
        world.wait(minutes(1));
        assert_eq!(world.story("n0"), ["cordon", "notice", "evict"]);
    }
}

#[test]
fn a_pod_that_leaves_early_is_not_waited_for() {
    let mut world = noticed();
    world.roll();
    world.operate();
    world.end_workloads("n0", true);
    assert_eq!(world.sequel(), [&UPDATE[..], &["uncordon"]].concat());
}

#[test]
fn a_fault_brings_the_notice_forward() {
    let mut world = noticed();
    world.roll();
    world.operate();
    world.suffer(fault(REBOOT));
    assert_eq!(told(&world).map(|at| at.duration_since(world.now).as_mins()), Some(2));
}

#[test]
fn the_notice_is_withdrawn_however_the_drain_is_called_off() {
    let ends: [fn(&mut World); 4] = [
        |world| world.set_cordon("n0", false),
        |world| world.remove_rollout("base"),
        |world| world.mark(|rollout| rollout.paused = true),
        |world| _ = world.hold("n0", "cables", HoldSpec { pauses_work: true, ..hold() }),
    ];
    for (end, restart) in ends.into_iter().flat_map(|end| [(end, false), (end, true)]) {
        let mut world = noticed();
        world.roll();
        world.operate();
        end(&mut world);
        if restart {
            world.restart();
        }
        world.wait(minutes(20));
        assert_eq!((told(&world), world.count("notice withdrawn"), world.count("evict")), (None, 1, 0));
    }
}

#[test]
fn a_repair_that_a_hold_has_paused_gives_notice_afresh() {
    let mut world = noticed();
    world.suffer(fault(REBOOT));
    let held = world.hold("n0", "look", HoldSpec { pauses_work: true, ..hold() });
    world.wait(minutes(1));
    world.wait(minutes(60));
    world.delete_user_request("n0", &held);
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "notice", "notice withdrawn", "notice"]);
}

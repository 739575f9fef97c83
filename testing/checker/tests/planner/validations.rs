//! Proof before return.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const DIAG: &str = "validate diag";

fn validating(nodes: usize, trigger: Trigger) -> World {
    World::repairing(nodes, |policy| {
        (policy.validation, policy.repair) = (validation([trigger]), RepairPolicy::default())
    })
}

/// A node that has been rebooted for its fault, and has just been reported healthy.
fn repaired() -> World {
    let mut world = validating(1, Trigger::Repair);
    world.suffer(fault(REBOOT));
    world.clear_faults("n0");
    world.log.clear();
    world
}

#[test]
fn a_repaired_node_returns_only_once_it_has_passed() {
    let mut world = repaired();
    world.operate();
    world.assert_incident("n0", Phase::Validating, "diag");
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), [DIAG, "uncordon", "Recovered"]);
}

#[test]
fn a_failure_earns_the_next_repair_and_then_a_person() {
    let mut world = repaired();
    world.broken.insert("diag".to_owned());
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), [DIAG, "repair", "down", DIAG]);
    world.assert_incident("n0", Phase::NeedsPerson, "2 of 2 attempts");
    assert!(world.facts("n0").incidents.values().all(|it| it.faults[0].contains("the validation diag failed")));

    world.broken.clear();
    world.resume("n0");
    assert_eq!(world.sequel(), [DIAG, "uncordon", "Recovered"]);
}

#[test]
fn failures_climb_the_ladder() {
    use RequestKind::{Reboot, Reset, Terminate};
    let mut world =
        World::repairing(1, |it| (it.validation, it.repair.means) = (validation([Trigger::Repair]), PROVIDER));
    world.broken.insert("diag".to_owned());
    world.suffer(gpu_fault("GPU-0"));
    world.recover("n0");
    assert_eq!(world.requested("n0"), [Reset, Reboot, Reboot, Terminate]);
}

#[test]
fn a_test_that_never_starts_asks_for_a_person_and_earns_no_reboot() {
    let mut world = repaired();
    world.operate();
    world.change("n0", |facts| facts.work_pods.values_mut().for_each(|pod| pod.trouble = Some("no such image".into())));
    world.wait(minutes(10));
    world.settle_with_restarts();
    world.assert_incident("n0", Phase::NeedsPerson, "could not run: no such image");
    assert_eq!(world.story("n0"), [DIAG]);
    world.resume("n0");
    assert_eq!(world.sequel(), [DIAG, "uncordon", "Recovered"]);
}

#[test]
fn a_test_that_hangs_for_good_does_not_stop_the_reboot_that_ends_it() {
    let mut world = repaired();
    world.hangs = true;
    world.settle();
    world.wait(minutes(10));
    world.until(|world| world.count("down") == 1);
    world.hangs = false;
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), [DIAG, "repair", "down", DIAG, "uncordon", "Recovered"]);
}

fn reject(world: &mut World) {
    let (phase, changed) = (PodPhase::Failed { stage: None, cause: "no GPU".to_owned(), killed: false }, world.now);
    world.change("n0", |facts| {
        for pod in facts.work_pods.values_mut().map(Box::as_mut).filter(|pod| pod.is_pending()) {
            *pod = WorkPod { phase: phase.clone(), changed, was_rejected: true, ..pod.clone() };
        }
    });
}

#[test]
fn a_pod_that_the_kubelet_rejects_is_tried_again_until_its_time_is_up() {
    let mut world = repaired();
    world.operate();
    reject(&mut world);
    world.restart();
    assert_eq!(world.clone().sequel(), [DIAG, "uncordon", "Recovered"]);

    for _ in 0..11 {
        world.wait(minutes(1));
        reject(&mut world);
    }
    world.settle();
    world.assert_incident("n0", Phase::NeedsPerson, "could not run");
    assert_eq!(world.count("repair"), 0);
}

#[test]
fn an_uncordon_stops_any_test_and_leaves_nothing_behind() {
    let starts: [fn() -> World; 4] = [
        repaired,
        || validating(1, Trigger::NewNode),
        || {
            let mut world = validating(1, Trigger::Rollout);
            world.roll();
            world
        },
        || {
            let mut world = validating(1, Trigger::Repair);
            world.validate("n0", "check", Vec::new());
            world
        },
    ];
    for start in starts {
        let mut world = start();
        world.broken.insert("diag".to_owned());
        world.until_running(DIAG);
        world.set_cordon("n0", false);
        world.settle_with_restarts();
        assert_eq!((world.count(DIAG), world.cordoned(), world.taints("n0")), (1, 0, Vec::new()));
        assert!(world.plan("n0").reasons.values().all(|reason| *reason == Reason::COMPLETE), "{:?}", world.plan("n0"));
    }
}

#[test]
fn a_rollout_is_validated_only_if_it_interrupted() {
    let mut world = validating(1, Trigger::Rollout);
    assert_eq!(world.run(rollout("tuning", [package("sysctl")])), ["sysctl apply"]);
    world.log.clear();
    world.roll();
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), [&["cordon"][..], &UPDATE, &[DIAG, "uncordon"]].concat());
}

#[test]
fn a_failure_after_a_rollout_keeps_the_node_and_stops_the_rollout_until_it_is_resumed() {
    let mut world = validating(3, Trigger::Rollout);
    world.amend(|policy| policy.max_unavailable = Allowance::Count(3));
    world.broken.insert("diag".to_owned());
    world.apply(limited(1, base([rebooting("driver")])));
    assert_eq!(world.waves(true), ["n0"]);
    assert!(world.reason("base", "n0").to_string().contains("the validation diag failed"));
    assert_eq!(world.status("base"), Status::Erroring);

    world.broken.clear();
    world.resume("n0");
    assert_eq!(world.waves(true), ["n0", "n1", "n2"]);
    assert_eq!((world.status("base"), world.count(DIAG)), (Status::Complete, 4));
}

#[test]
fn new_nodes_wait_behind_a_taint_and_are_validated_once() {
    let mut world = World::repairing(1, |_| {});
    world.wait(minutes(60));
    world.amend(|policy| policy.validation = validation([Trigger::NewNode]));
    ["n1", "n2"].iter().for_each(|node| world.register(node));
    world.operate();
    assert_eq!((world.out().as_str(), world.taints("n1"), world.taints("n2").len()), ("n1", Vec::new(), 1));
    world.settle_with_restarts();
    assert_eq!(
        ["n0", "n1", "n2"].map(|node| world.story(node).join(" ")),
        ["", "cordon validate diag uncordon", "cordon validate diag uncordon"]
    );
    assert!(world.taints("n2").is_empty());
}

#[test]
fn a_new_node_that_fails_stays_out_until_a_person_asks_for_another_try() {
    let mut world = validating(1, Trigger::NewNode);
    world.broken.insert("diag".to_owned());
    world.settle();
    world.wait(minutes(600));
    assert!(
        matches!(world.plan("n0").reasons[&ClaimId::NewNode], Reason::Person(Person::ValidationFailed(_)))
            && world.is_cordoned("n0")
    );
    world.broken.clear();
    world.resume("n0");
    assert_eq!(world.sequel(), [DIAG, "uncordon"]);
}

#[test]
fn a_request_drains_the_node_and_runs_the_tests_that_it_names() {
    let mut world = validating(1, Trigger::Repair);
    world.add_workload("n0", Workload::default());
    let request = world.validate("n0", "check", vec!["burn".to_owned(), "diag".to_owned()]);
    world.settle_with_restarts();
    assert_eq!(world.story("n0"), ["cordon", "evict", "validate burn", DIAG, "uncordon"]);
    world.assert_user_request("n0", &request, UserRequestPhase::Succeeded, "");
}

#[test]
fn a_request_for_an_unknown_test_fails_and_takes_no_node() {
    let mut world = validating(1, Trigger::Repair);
    let request = world.validate("n0", "check", vec!["nccl".to_owned()]);
    assert_eq!(world.sequel(), NOTHING);
    world.assert_user_request("n0", &request, UserRequestPhase::Failed, "no test \"nccl\"");
}

#[test]
fn a_request_that_fails_keeps_its_node_until_it_is_deleted_and_its_result_is_not_its_successors() {
    let mut world = validating(1, Trigger::Repair);
    world.broken.insert("diag".to_owned());
    let request = world.validate("n0", "check", Vec::new());
    assert_eq!(world.sequel(), ["cordon", DIAG, DIAG]);
    world.assert_user_request("n0", &request, UserRequestPhase::Failed, "it broke");
    world.assert_restart_writes_nothing();

    let mut deleted = world.clone();
    deleted.delete_user_request("n0", &request);
    assert_eq!(deleted.sequel(), ["uncordon"]);

    world.broken.clear();
    world.validate("n0", "check", Vec::new());
    assert_eq!(world.sequel(), [DIAG, "uncordon"]);
}

#[test]
fn a_test_on_a_node_that_stays_down_says_what_to_do() {
    let mut world = World::repairing(1, |policy| policy.validation = validation([Trigger::Rollout]));
    world.roll();
    world.until(|world| world.count("validate diag") == 1);
    world.kubelet("n0");
    world.edit("n0", |node| node.ready = false);
    world.wait(minutes(24 * 60));
    let reason = world.plan("n0").reasons.into_values().next().expect("the rollout has a reason");
    assert!(reason.advice(&ClaimId::Rollout("base".into()), "n0").words.is_some(), "{reason}");
}

#[test]
fn a_cancel_holds_though_nvsentinel_starts_before_the_requests_status_is_written() {
    let mut world = World::repairing(1, |policy| policy.validation = validation([]));
    let claim = world.validate("n0", "asked", Vec::new());
    // The cordon is stored, and the request's status is not.
    while !world.is_cordoned("n0") {
        world.decide(true);
    }
    world.change("n0", |facts| facts.user_requests.values_mut().for_each(|it| it.shown = None));
    world.cluster.set_nvsentinel(Some("janitor".to_owned()));
    world.set_cordon("n0", false);
    world.settle();
    world.cluster.set_nvsentinel(None);
    world.settle();
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_user_request("n0", &claim, UserRequestPhase::Cancelled, "uncordoned");
}

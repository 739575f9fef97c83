//! A person's claim on a node.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn held(spec: HoldSpec) -> (World, ClaimId) {
    let mut world = World::repairing(1, |_| {});
    world.add_workload("n0", Workload::default());
    let claim = world.hold("n0", "cables", spec);
    world.operate();
    (world, claim)
}

#[test]
fn it_drains_only_if_asked_and_is_held_only_once_drained() {
    let (mut world, claim) = held(hold());
    world.assert_user_request("n0", &claim, UserRequestPhase::Held, "new cables");
    world.assert_restart_writes_nothing();
    assert_eq!(world.story("n0"), ["cordon"]);

    let (mut world, claim) = held(HoldSpec { drain: DrainOverride::ByPolicy, ..hold() });
    world.assert_user_request("n0", &claim, UserRequestPhase::Draining, "leaving");
    world.settle_with_restarts();
    world.assert_user_request("n0", &claim, UserRequestPhase::Held, "new cables");
    assert_eq!(world.story("n0"), ["cordon", "evict"]);
}

#[test]
fn no_automation_lifts_it_and_other_work_takes_no_further_slot() {
    let (mut world, claim) = held(hold());
    world.suffer(fault(REBOOT));
    world.roll();
    world.recover("n0");
    assert_eq!((world.status("base"), world.count("Recovered"), world.count("uncordon")), (Status::Complete, 1, 0));
    world.delete_user_request("n0", &claim);
    assert_eq!(world.sequel(), ["uncordon"]);
}

#[test]
fn it_expires_on_time_and_what_it_paused_goes_on_under_its_cordon() {
    let until = jiff::Timestamp::UNIX_EPOCH + minutes(60);
    let (mut world, claim) = held(HoldSpec { until: Some(until), pauses_work: true, ..hold() });
    world.roll();
    world.settle_with_restarts();
    assert_eq!(
        (world.reason("base", "n0"), world.cluster.fleet().wake_at()),
        (Reason::Person(Person::PausedBy(claim.clone())), Some(until))
    );
    world.now = until;
    assert_eq!(world.sequel(), [&["evict"][..], &UPDATE, &["uncordon"]].concat());
    world.assert_user_request("n0", &claim, UserRequestPhase::Expired, "");
}

#[test]
fn it_pauses_a_repair() {
    let (mut world, claim) = held(HoldSpec { pauses_work: true, ..hold() });
    world.suffer(fault(REBOOT));
    world.assert_incident("n0", Phase::Waiting, "nodehold/cables");
    assert_eq!(world.story("n0"), ["cordon"]);
    world.delete_user_request("n0", &claim);
    assert_eq!(world.sequel(), ["evict", "repair", "down"]);
}

#[test]
fn a_step_under_way_is_let_end_and_the_reboot_waits() {
    let mut world = World::repairing(1, |_| {});
    world.roll();
    world.until_running("driver apply");
    let claim = world.hold("n0", "look", HoldSpec { pauses_work: true, ..hold() });
    assert_eq!(world.sequel(), NOTHING);
    world.delete_user_request("n0", &claim);
    assert_eq!(world.sequel(), [&UPDATE[1..], &["uncordon"]].concat());
}

#[test]
fn an_uncordon_cancels_it_even_across_a_crash_and_not_a_later_one_of_its_name() {
    let (mut world, claim) = held(hold());
    world.set_cordon("n0", false);
    world.decide(true);
    assert_eq!(world.sequel(), NOTHING);
    world.assert_user_request("n0", &claim, UserRequestPhase::Cancelled, "uncordoned");
    world.hold("n0", "cables", hold());
    assert_eq!(world.sequel(), ["cordon"]);
}

#[test]
fn it_leaves_a_cordon_that_was_there_before() {
    let mut world = World::repairing(1, |_| {});
    world.set_cordon("n0", true);
    let claim = world.hold("n0", "cables", hold());
    world.settle();
    world.delete_user_request("n0", &claim);
    assert_eq!((world.sequel().len(), world.cordoned()), (0, 1));
}

#[test]
fn it_withdraws_a_repairs_pod_that_has_not_started_and_is_not_held_before_that_is_gone() {
    for faulty in [fault(REBOOT), gpu_fault("GPU-0")] {
        let mut world = World::repairing(1, |_| {});
        world.raise("n0", faulty);
        world.operate();
        let claim = world.hold("n0", "cables", HoldSpec { pauses_work: true, ..hold() });
        world.operate();
        world.assert_user_request("n0", &claim, UserRequestPhase::Waiting, "maintenance-n0");
        world.settle();
        world.assert_user_request("n0", &claim, UserRequestPhase::Held, "new cables");
        assert_eq!((world.count("down"), world.facts("n0").work_pods.len()), (0, 0));
        world.delete_user_request("n0", &claim);
        world.settle();
        world.assert_incident("n0", Phase::AwaitingRecovery, "");
    }
}

#[test]
fn a_validation_request_is_left_to_nvsentinel_while_that_runs() {
    let mut world = World::repairing(1, |_| {});
    world.cluster.set_nvsentinel(Some("fault-quarantine".to_owned()));
    let claim = world.validate("n0", "theirs", Vec::new());
    world.settle();
    assert_eq!(world.facts("n0").user_requests[&claim].shown, None);
}

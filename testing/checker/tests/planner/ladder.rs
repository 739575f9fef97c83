//! Which repair is tried, and how often.

use haulout_controller::ErrorKind;
use haulout_planner::RequestKind::{Reboot, Reset, Terminate};
use haulout_planner::*;

use crate::specs::*;
use crate::world::{World, error};

/// Two incidents have each had a reboot, which is all that the policy allows.
fn twice_rebooted() -> World {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    for _ in 0..2 {
        world.suffer(fault(REBOOT));
        world.recover("n0");
        world.restart();
    }
    assert_eq!(world.count("down"), 2);
    world
}

// reboot-03
#[test]
fn a_fault_that_survives_every_reboot_ends_with_a_person_who_may_ask_for_more() {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    for _ in 0..4 {
        world.suffer(fault(REBOOT));
        world.restart();
    }
    world.wait(minutes(7 * 24 * 60));
    world.assert_incident("n0", Phase::NeedsPerson, "2 of 2 attempts");
    assert_eq!((world.count("down"), world.is_cordoned("n0")), (2, true));

    world.resume("n0");
    world.settle();
    assert_eq!((world.count("down"), world.node("n0").state.resume), (3, false));
}

// reboot-03
#[test]
fn attempts_count_across_incidents_within_the_window() {
    for (pause, reboots) in [(23, 2), (25, 3)] {
        let mut world = twice_rebooted();
        world.wait(minutes(pause * 60));
        world.suffer(fault(REBOOT));
        assert_eq!(world.count("down"), reboots);
    }
}

// reboot-03
#[test]
fn attempts_follow_the_machine_and_not_the_name() {
    for (machine, reboots) in [("n0", 2), ("another", 3)] {
        let mut world = twice_rebooted();
        world.delete_node("n0");
        world.operate();
        world.register("n0");
        world.edit("n0", |node| node.machine = machine.to_owned());
        world.suffer(fault(REBOOT));
        assert_eq!(world.count("down"), reboots);
    }
}

// reboot-03
#[test]
fn a_persons_uncordon_wipes_the_slate() {
    let mut world = twice_rebooted();
    world.suffer(fault(REBOOT));
    world.take_back("n0");
    world.restart();
    world.suffer(fault(REBOOT));
    world.suffer(fault(REBOOT));
    assert_eq!(world.count("down"), 4);
}

// state-01
#[test]
fn one_reboot_cures_two_faults_and_a_restart_replays_nothing() {
    let mut world = World::repairing(1, |_| {});
    world.raise("n0", gpu_fault("GPU-0"));
    world.suffer(fault(REBOOT));
    world.recover("n0");
    world.add_workload("n0", Workload::default());
    world.assert_restart_writes_nothing();
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon", "Recovered"]);
}

#[test]
fn it_climbs_from_reset_to_reboot_to_replacement() {
    let mut world = World::repairing(1, |policy| policy.repair.means = PROVIDER);
    (0..5).for_each(|_| _ = world.suffer(gpu_fault("GPU-0")));
    assert_eq!(world.requested("n0"), [Reset, Reset, Reboot, Reboot, Terminate]);
    assert!(world.story("n0").ends_with(&["signal", "delete node", "NodeGone"]));
}

#[test]
fn a_step_that_is_refused_is_passed_over_and_the_last_leads_to_a_person() {
    let mut world = World::repairing(1, |policy| policy.repair.disabled = [Reset].into());
    (0..3).for_each(|_| _ = world.suffer(gpu_fault("GPU-0")));
    assert_eq!(world.requested("n0"), [Reboot, Reboot]);
    world.assert_incident("n0", Phase::NeedsPerson, "nothing that can terminate");
}

#[test]
fn each_gpu_has_its_own_attempts() {
    let mut world = World::repairing(1, |_| {});
    for gpu in ["GPU-0", "GPU-0", "GPU-1", "GPU-1", "GPU-0"] {
        world.suffer(gpu_fault(gpu));
    }
    assert_eq!(world.requested("n0"), [Reset, Reset, Reset, Reset, Reboot]);
}

#[test]
fn actions_of_one_group_share_a_repair_and_its_attempts() {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    world.raise("n0", fault(REBOOT));
    world.suffer(fault("RESTART_VM"));
    assert_eq!(world.count("down"), 1);
    world.suffer(fault(RESET_ACTION));
    world.suffer(fault("RESTART_VM"));
    assert_eq!((world.count("down"), world.phase("n0")), (2, Some(Phase::NeedsPerson)));
}

#[test]
fn a_reboot_supersedes_a_reset_that_has_not_begun() {
    let mut world = World::repairing(1, |_| {});
    world.raise("n0", gpu_fault("GPU-0"));
    world.operate();
    world.suffer(fault(REBOOT));
    assert_eq!((world.requested("n0"), world.count("down")), (vec![Reset, Reboot], 1));
    let progress = world.facts("n0").requests.values().next().and_then(|reset| reset.progress.as_ref());
    assert!(matches!(progress, Some(RequestProgress::Failed(FailureKind::Withdrawn, _))), "{progress:?}");
}

#[test]
fn a_fault_with_no_repair_is_drained_for_and_says_why_it_stops() {
    for (action, phase, words) in [
        (NO_ACTION, Phase::Quarantined, "neither the policy nor the monitor"),
        ("CONTACT_SUPPORT", Phase::NeedsPerson, "CONTACT_SUPPORT"),
        (RESET_ACTION, Phase::NeedsPerson, "no GPU_UUID"),
    ] {
        let mut world = World::repairing(1, |_| {});
        world.add_workload("n0", Workload::default());
        world.suffer(fault(action));
        assert_eq!(world.story("n0"), ["cordon", "evict"]);
        world.assert_incident("n0", phase, words);
    }
}

#[test]
fn an_excluded_node_is_drained_and_not_repaired() {
    let mut world = World::repairing(1, |policy| policy.repair.exclude = vec![Selector::default()]);
    world.suffer(gpu_fault("GPU-0"));
    assert_eq!((world.story("n0"), world.requested("n0")), (vec!["cordon"], vec![]));
    world.assert_incident("n0", Phase::NeedsPerson, "exclude");
}

#[test]
fn another_controllers_repair_is_tried_again_after_a_failure_but_not_after_a_time_out() {
    let mut world = World::repairing(1, |policy| policy.repair.actions.values_mut().for_each(|it| it.attempts = 3));
    world.suffer(fault(REFLASH));
    world.finish_delegates("n0", "False");
    world.restart();
    world.settle();
    world.wait(minutes(61));
    assert_eq!(world.story("n0"), ["cordon", "create Reflash", "create Reflash", "delete Reflash"]);
    world.assert_incident("n0", Phase::NeedsPerson, "timed out");
}

#[test]
fn logs_come_first_and_their_failure_does_not_stop_the_repair() {
    let mut world = World::repairing(1, |policy| policy.repair.logs_timeout = Some(minutes(10)));
    world.broken.insert("logs".to_owned());
    world.suffer(fault(REBOOT));
    world.suffer(fault(REBOOT));
    assert_eq!(world.story("n0"), ["cordon", "logs", "repair", "down", "logs", "repair", "down"]);
}

#[test]
fn logs_that_hang_for_good_do_not_stop_the_repair() {
    for means in [Means::Pod, PROVIDER] {
        let mut world = World::repairing(1, |policy| policy.repair.logs_timeout = Some(minutes(10)));
        world.amend(|policy| policy.repair.means = means);
        world.hangs = true;
        world.suffer(fault(REBOOT));
        assert_eq!(world.story("n0"), ["cordon", "logs"]);
        world.wait(minutes(10));
        world.settle();
        world.assert_incident("n0", Phase::AwaitingRecovery, "");
    }
}

#[test]
fn a_silent_agent_neither_clears_its_fault_nor_lets_it_be_repaired() {
    let mut world = World::repairing(1, |policy| policy.drain.mode = DrainMode::AllowCompletion);
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    world.edit_health("n0", |health| (health.agent_is_silent, health.faults) = (true, Default::default()));
    world.vacate("n0");
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_incident("n0", Phase::Waiting, "unknown");
}

#[test]
fn a_fault_from_elsewhere_is_repaired_and_recovers_though_the_agent_is_silent() {
    let mut world = World::repairing(1, |_| {});
    world.edit_health("n0", |health| health.agent_is_silent = true);
    world.suffer(Fault { from_elsewhere: true, ..fault(REBOOT) });
    world.recover("n0");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon", "Recovered"]);
}

#[test]
fn a_reboot_that_never_happened_does_not_lead_to_a_termination() {
    let refusals: [fn(&mut World); 2] = [
        |world| world.provider.extend(vec![error(ErrorKind::Invalid, "no such right"); 2]),
        |world| world.amend(|policy| policy.repair.disabled = [Reboot].into()),
    ];
    for refuse in refusals {
        let mut world = World::repairing(1, |policy| policy.repair.means = PROVIDER);
        refuse(&mut world);
        world.suffer(fault(REBOOT));
        assert!(!world.requested("n0").contains(&Terminate));
        world.assert_incident("n0", Phase::NeedsPerson, "no repair is left");
    }
}

#[test]
fn an_excluded_node_gets_no_other_controllers_repair() {
    let mut world = World::repairing(1, |policy| policy.repair.exclude = vec![Selector::default()]);
    world.suffer(fault(REFLASH));
    assert_eq!(world.story("n0"), ["cordon"]);
}

#[test]
fn a_new_occurrence_that_matches_no_rule_is_no_recovery() {
    let mut world = World::repairing(1, |_| {});
    world.suffer(Fault { key: "same".to_owned(), ..fault(NO_ACTION) });
    world.clear_faults("n0");
    world.suffer(Fault { key: "same".to_owned(), quarantine: None, ..fault(NO_ACTION) });
    assert_eq!(world.story("n0"), ["cordon"]);
}

#[test]
fn a_deleted_request_that_a_finalizer_keeps_is_not_made_again() {
    let mut world = World::repairing(1, |_| {});
    world.raise_fault("n0");
    world.operate();
    world.change("n0", |facts| {
        for request in facts.requests.values_mut() {
            (request.is_deleted, request.progress) =
                (true, Some(RequestProgress::Failed(FailureKind::Withdrawn, "".into())));
        }
    });
    world.settle();
    assert_eq!((world.requested("n0"), world.count("down")), (vec![Reboot], 0));
    world.assert_incident("n0", Phase::NeedsPerson, "somebody deleted");
}

#[test]
fn a_request_that_nvsentinel_left_behind_reboots_no_healthy_node() {
    let mut world = World::repairing(1, |_| {});
    world.request("n0", Reboot, "maintenance-n0-1", Request { is_inherited: true, ..Request::default() });
    world.settle();
    assert_eq!(world.story("n0"), NOTHING);
    assert!(matches!(
        world.progress("n0", "maintenance-n0-1"),
        Some(RequestProgress::Failed(FailureKind::Withdrawn, _))
    ));
}

//! A machine that keeps failing stays out for a person.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// A node that has recovered twice, where a third incident in a week makes an offender.
fn twice_faulty() -> World {
    let mut world = World::repairing(1, |policy| {
        policy.offenders = Some(OffenderRule { incidents: 3, window: minutes(7 * 24 * 60) });
        (policy.repair.logs_timeout, policy.drain.mode) = (Some(minutes(10)), DrainMode::AllowCompletion);
    });
    for check in ["Memory", "NvLink"] {
        world.suffer(failing(check));
        world.recover("n0");
        world.wait(minutes(2 * 24 * 60));
        world.restart();
    }
    assert_eq!((world.count("down"), world.cordoned()), (2, 0));
    world
}

#[test]
fn the_third_incident_gathers_evidence_and_keeps_the_node_though_it_recovers() {
    for marks in [Quarantine::cordon(), labelling("bad", 0)] {
        let mut world = twice_faulty();
        world.raise("n0", Fault { quarantine: Some(marks), ..failing("Xid") });
        assert_eq!(world.sequel(), ["cordon", "logs"]);
        world.recover("n0");
        world.wait(minutes(30 * 24 * 60));
        world.assert_restart_writes_nothing();
        world.assert_incident("n0", Phase::NeedsPerson, "NvLink is bad");
        world.assert_incident("n0", Phase::NeedsPerson, "Memory is bad");
        world.resume("n0");
        assert_eq!(world.sequel(), ["uncordon", "Recovered"]);
    }
}

#[test]
fn an_offender_whose_fault_clears_is_drained_all_the_same() {
    let mut world = twice_faulty();
    world.amend(|policy| policy.drain.partial = true);
    world.add_workload("n0", holding(&["GPU-0"]));
    world.suffer(failing("Xid"));
    world.recover("n0");
    world.assert_incident("n0", Phase::Draining, "allowed to finish");
}

#[test]
fn old_incidents_and_planned_maintenance_make_no_offender() {
    for (days, is_planned) in [(4, false), (0, true)] {
        let mut world = twice_faulty();
        world.wait(minutes(days * 24 * 60));
        world.suffer(Fault { is_planned, ..failing("Xid") });
        assert_eq!(world.count("down"), 3);
    }
}

#[test]
fn a_resume_allows_the_repair() {
    let mut world = twice_faulty();
    world.suffer(failing("Xid"));
    world.resume("n0");
    world.settle_with_restarts();
    assert_eq!(world.count("down"), 3);
}

#[test]
fn an_uncordon_wipes_the_slate() {
    let mut world = twice_faulty();
    world.suffer(failing("Xid"));
    world.set_cordon("n0", false);
    world.recover("n0");
    world.restart();
    world.suffer(failing("Xid"));
    assert_eq!(world.count("down"), 3);
}

/// Two nodes, of which `n0` has recovered twice from a fault of `gpu`.
fn with_record(gpu: Option<&str>) -> World {
    let mut world =
        World::repairing(2, |policy| policy.offenders = Some(OffenderRule { incidents: 3, window: hours(168) }));
    world.edit("n0", |node| (node.machine, node.system_uuid) = ("gce://p/z/n0".to_owned(), "one".to_owned()));
    world.edit_health("n0", |health| health.gpus = ["GPU-a", "GPU-b"].into_iter().collect());
    for _ in 0..2 {
        world.suffer(Fault { gpu: gpu.map(str::to_owned), ..failing("Xid") });
        world.recover("n0");
        world.wait(hours(2));
    }
    world.log.clear();
    world
}

#[test]
fn link_02_a_new_vm_under_an_old_provider_id_has_no_attempts_and_no_offences() {
    for (uuid, story) in [("one", &["cordon"][..]), ("two", &["cordon", "repair", "down"])] {
        let mut world = with_record(None);
        world.edit("n0", |node| node.system_uuid = uuid.to_owned());
        world.suffer(failing("Xid"));
        assert_eq!(world.story("n0"), story);
    }
}

#[test]
fn a_gpus_offences_leave_with_it_and_meet_it_on_its_next_host() {
    let mut world = with_record(Some("GPU-a"));
    world.wait(hours(24));
    let mut kept = world.clone();
    kept.suffer(failing("Nic"));
    kept.assert_incident("n0", Phase::NeedsPerson, "repeat offender");

    world.edit_health("n0", |health| health.gpus = ["GPU-c", "GPU-b"].into_iter().collect());
    world.suffer(failing("Nic"));
    assert_eq!(world.count("down"), 1);
    world.recover("n0");
    world.raise("n1", Fault { gpu: Some("GPU-a".to_owned()), ..failing("Xid") });
    world.settle();
    world.assert_incident("n1", Phase::NeedsPerson, "repeat offender");
}

#[test]
fn announced_maintenance_leaves_no_offence() {
    let mut world = World::repairing(1, |_| {});
    world.suffer(Fault { is_planned: true, ..failing("Maintenance") });
    world.recover("n0");
    assert!(!world.incidents()[0].is_offence);
}

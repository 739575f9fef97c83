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

//! Taking over from NVSentinel, and usage back while it runs.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// NVSentinel has cordoned and tainted `n0`, and asked for a reboot if `repair` says how that stands.
fn left_behind(repair: Option<RequestProgress>) -> World {
    let mut world = World::repairing(1, |_| {});
    let taint = Taint::no_schedule(FAULT_TAINT);
    let (name, action, group) = ("theirs".to_owned(), REBOOT.to_owned(), RESTART_GROUP.to_owned());
    let theirs = InheritedRepair { name, action, group, since: world.now };
    let found = InheritedQuarantine {
        digest: "digest".to_owned(),
        cordon_was_its_own: true,
        marks: Quarantine { cordon: true, ..tainting("NoSchedule", 0) },
        taints: vec![AppliedTaint { taint: taint.clone(), pre_existing: false, since: world.now }],
        repairs: repair.is_some().then_some(theirs).into_iter().collect(),
        ..InheritedQuarantine::default()
    };
    world.leave_quarantined("n0", found, taint);
    if repair.is_some() {
        world.request("n0", RequestKind::Reboot, "theirs", Request { progress: repair, ..Request::default() });
    }
    world.raise_fault("n0");
    world
}

fn agent_takes_over(world: &mut World) {
    world.edit_health("n0", |health| health.inherited = "digest".to_owned());
    world.settle();
}

fn issued() -> Option<RequestProgress> {
    Some(RequestProgress::Issued("id".to_owned()))
}

#[test]
fn its_quarantine_is_repaired_and_lifted_once_the_agent_has_its_faults() {
    let mut world = left_behind(None);
    world.settle();
    assert_eq!((world.story("n0"), world.phase("n0")), (vec![], None));
    agent_takes_over(&mut world);
    world.recover("n0");
    assert_eq!(world.story("n0"), ["repair", "down", "uncordon", "Recovered"]);
    assert_eq!(world.node("n0").state, NodeState::default());
}

#[test]
fn a_release_by_hand_in_between_is_honoured() {
    let releases: [fn(&mut World); 2] = [|world| world.set_cordon("n0", false), |world| world.untaint("n0")];
    for release in releases {
        let mut world = left_behind(None);
        release(&mut world);
        agent_takes_over(&mut world);
        assert_eq!((world.cordoned(), world.taints("n0").len(), world.requested("n0").len()), (0, 0, 0));
    }
}

#[test]
fn its_reboot_is_not_repeated_however_far_it_got() {
    let waiting = Some(RequestProgress::Waiting(String::new()));
    for (progress, reboots) in [(waiting, 1), (issued(), 0), (Some(RequestProgress::Succeeded), 0)] {
        let mut world = left_behind(progress);
        agent_takes_over(&mut world);
        world.wait(minutes(60));
        assert_eq!((world.count("repair"), world.requested("n0").len()), (reboots, 1));
    }
}

#[test]
fn its_reboot_in_flight_is_followed_to_the_new_boot() {
    let mut world = left_behind(issued());
    world.edit("n0", |node| node.boot_id.clear());
    agent_takes_over(&mut world);
    for boot in ["old", "new"] {
        world.edit("n0", |node| node.boot_id = boot.to_owned());
        world.settle();
    }
    assert_eq!((world.count("repair"), world.progress("n0", "theirs")), (0, Some(&RequestProgress::Succeeded)));
}

#[test]
fn its_reboot_that_has_been_deleted_is_taken_to_have_worked() {
    let mut world = left_behind(issued());
    world.change("n0", |facts| facts.requests.clear());
    agent_takes_over(&mut world);
    assert_eq!((world.count("repair"), world.phase("n0")), (0, Some(Phase::AwaitingRecovery)));
}

#[test]
fn nothing_is_written_for_faults_or_requests_while_it_runs() {
    let mut world = World::repairing(2, |_| {});
    world.cluster.set_nvsentinel(Some("janitor".to_owned()));
    world.ask("n1", RequestKind::Reboot, "please");
    world.suffer(fault(REBOOT));
    assert_eq!(world.writes, 0);
    world.cluster.set_nvsentinel(None);
    world.settle();
    world.recover("n0");
    assert_eq!(world.count("down"), 2);
}

#[test]
fn its_return_stops_our_drain_and_keeps_our_cordon() {
    let mut world = World::repairing(1, |policy| policy.drain.mode = DrainMode::DeleteAfter(minutes(60)));
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    world.cluster.set_nvsentinel(Some("janitor".to_owned()));
    world.wait(minutes(61));
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_incident("n0", Phase::Observed, "janitor");
}

//! Nodes that other operators ask for, by a `NodeMaintenance` or by the GPU Operator's label.

use haulout_planner::UserRequestPhase::*;
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn give_back(world: &mut World, node: &str) {
    world.edit_maintenance(node, |it| it.is_deleted = true);
}

/// Each node has a replica and a request.
fn asked(nodes: usize, amend: impl FnOnce(&mut Policy)) -> (World, Vec<ClaimId>) {
    let mut world = World::repairing(nodes, amend);
    let ask = |node: String| {
        world.add_workload(&node, Workload::default());
        world.maintain(&node, maintenance())
    };
    let claims = (0..nodes).map(|it| format!("n{it}")).map(ask).collect();
    world.settle();
    (world, claims)
}

#[test]
fn requests_become_ready_in_turn_and_each_only_once_drained() {
    let (mut world, claims) = asked(3, |_| {});
    for (node, claim) in world.names().iter().zip(&claims) {
        assert_eq!((world.out(), world.story(node)), (node.clone(), vec!["cordon", "evict", "ready"]));
        world.assert_restart_writes_nothing();
        give_back(&mut world, node);
        world.assert_user_request(node, claim, Succeeded, "");
    }
    assert_eq!(world.out(), "");
}

#[test]
fn a_node_that_only_waits_for_its_job_does_not_pass_for_idle_with_a_new_leader() {
    let mut world = World::repairing(1, |_| {});
    world.add_workload("n0", job("train"));
    world.maintain("n0", maintenance());
    world.settle();
    world.restart();
    world.apply(base([rebooting("driver")]));
    let plan = world.next_decision(Urgency::Planned).expect("the node is planned").plan;
    assert_eq!(plan.reasons[&ClaimId::Rollout("base".into())], Queued::ListingPods.into());
}

#[test]
fn a_job_is_waited_for_and_an_idle_node_goes_first() {
    let mut world = World::repairing(2, |_| {});
    world.add_workload("n0", job("train"));
    let claim = world.maintain("n0", maintenance());
    world.maintain("n1", maintenance());
    world.settle();
    assert_eq!((world.out().as_str(), world.story("n1").last()), ("n1", Some(&"ready")));
    give_back(&mut world, "n1");
    world.live(60);
    world.assert_user_request("n0", &claim, Running, "ml/train");
    world.vacate("n0");
    assert_eq!((world.count("evict"), world.count("ready")), (0, 2));
}

#[test]
fn it_drains_by_its_own_spec() {
    let mut world = World::repairing(1, |_| {});
    let rdma = Workload { resources: vec!["rdma/hca".into()], owner: Owner::Nobody, ..Workload::default() };
    let labels = [("app".to_owned(), "backup".to_owned())].into();
    world.add_workload("n0", rdma);
    let stays = world.add_bystander("n0", "default", Workload { labels, ..Workload::default() });
    let eviction = Eviction { resources: vec![NameRegex::matching("^rdma/").unwrap()], ..Eviction::default() };
    let drain = MaintenanceDrain {
        awaited: Some((Selector::equals("app", "backup"), Some(minutes(5)))),
        eviction: Some(eviction),
    };
    let claim = world.maintain("n0", Maintenance { drain, ..maintenance() });
    world.live(4);
    world.assert_user_request("n0", &claim, Running, "waitForPodCompletion");
    world.live(3);
    world.assert_user_request("n0", &claim, Draining, "drainSpec.force");
    world.edit_maintenance("n0", |it| it.drain.eviction.iter_mut().for_each(|it| it.force = true));
    assert_eq!((world.workloads("n0"), world.count("ready")), (vec![stays], 1));
}

#[test]
fn it_waits_for_a_window_and_for_a_running_maintenance_operator() {
    let mut world = World::repairing(1, |it| {
        it.calendar = Some(frozen(jiff::Timestamp::MIN, jiff::Timestamp::UNIX_EPOCH + hours(1), "sale"))
    });
    let claim = world.maintain("n0", maintenance());
    world.settle();
    world.assert_user_request("n0", &claim, Waiting, "sale");
    world.cluster.fleet_mut().set_maintenance_operator(Some("nvidia/maintenance".to_owned()));
    world.live(70);
    assert_eq!(world.story("n0"), NOTHING);
    world.cluster.fleet_mut().set_maintenance_operator(None);
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "ready"]);
}

#[test]
fn a_deletion_returns_the_node_only_once_every_requestor_is_done_and_none_has_failed() {
    let (mut world, _) = asked(1, |_| {});
    world.edit_maintenance("n0", |it| (it.is_deleted, it.is_shared) = (true, true));
    world.edit_maintenance("n0", |it| (it.is_shared, it.has_failed) = (false, true));
    assert_eq!(world.count("uncordon"), 0);
    world.edit_maintenance("n0", |it| it.has_failed = false);
    assert_eq!(world.out(), "");
}

#[test]
fn a_rollout_shares_the_outage_and_never_works_beside_the_requestor() {
    let (mut world, _) = asked(1, |_| {});
    world.roll();
    world.settle();
    assert_eq!(world.count("driver apply"), 0);
    give_back(&mut world, "n0");
    assert_eq!((world.status("base"), world.count("cordon"), world.count("uncordon")), (Status::Complete, 1, 1));
}

#[test]
fn a_node_that_fails_the_health_gate_stops_its_requestor() {
    let (mut world, _) = asked(2, |it| {
        (it.max_unavailable, it.soak, it.validation) =
            (Allowance::Count(1), Some(minutes(30)), validation([Trigger::Rollout]))
    });
    give_back(&mut world, "n0");
    assert_eq!((world.count("validate diag"), world.out().as_str()), (1, ""));
    world.suffer(failing("Xid"));
    world.recover("n0");
    world.live(90);
    assert_eq!(world.story("n1"), NOTHING);
    world.resume("n0");
    world.live(40);
    assert_eq!(world.count("ready"), 2);
}

#[test]
fn an_uncordon_cancels_the_request_for_good() {
    let (mut world, claims) = asked(1, |_| {});
    world.take_back("n0");
    world.settle_with_restarts();
    world.assert_user_request("n0", &claims[0], Cancelled, "");
    assert_eq!(world.count("cordon"), 1);
}

/// The GPU Operator takes a step on each node that it may. Says on how many it is at work.
fn upgrade_drivers(world: &mut World) -> usize {
    let mut at_work = 0;
    for node in world.names() {
        match (world.label(&node, UPGRADE_STATE_LABEL), world.label(&node, SKIP_UPGRADE_LABEL)) {
            (Some("upgrade-required"), None) => {
                assert!(world.is_cordoned(&node) && world.workloads(&node).is_empty());
                world.set_label(&node, UPGRADE_STATE_LABEL, "pod-restart-required");
                at_work += 1;
            }
            (Some("pod-restart-required"), _) => world.set_label(&node, UPGRADE_STATE_LABEL, "upgrade-done"),
            _ => {}
        }
    }
    at_work
}

fn paced(nodes: usize, budget: usize) -> World {
    let mut world = World::repairing(nodes, |policy| {
        (policy.max_unavailable, policy.neighbours.paces_driver_upgrades) = (Allowance::Count(budget), true)
    });
    for state in ["upgrade-done", "upgrade-required"] {
        world.operate();
        world.names().iter().for_each(|node| world.set_label(node, UPGRADE_STATE_LABEL, state));
    }
    world
}

#[test]
fn a_driver_upgrade_a_rollout_and_a_fault_share_one_budget() {
    let (mut world, mut upgraded, mut most_out) = (paced(6, 2), 0, 0);
    world.names().iter().for_each(|node| _ = world.add_workload(node, holding(&["GPU-0"])));
    world.roll();
    world.raise_fault("n4");
    for _ in 0..200 {
        world.wait(minutes(1));
        world.step();
        upgraded += upgrade_drivers(&mut world);
        most_out = most_out.max(world.cordoned());
        if world.count("repair") > 0 {
            world.clear_faults("n4");
        }
    }
    assert_eq!((upgraded, most_out, world.cordoned(), world.status("base")), (6, 2, 0, Status::Complete));
    assert!(world.names().iter().all(|node| world.label(node, SKIP_UPGRADE_LABEL) == Some("true")));
}

#[test]
fn a_persons_skip_label_stays_and_ours_goes_with_the_setting() {
    let mut world = World::repairing(2, |_| {});
    world.set_label("n0", SKIP_UPGRADE_LABEL, "true");
    world.set_label("n0", UPGRADE_STATE_LABEL, "upgrade-required");
    world.set_label("n1", UPGRADE_STATE_LABEL, "upgrade-done");
    for (is_paced, label) in [(true, Some("true")), (false, None)] {
        world.amend(|policy| policy.neighbours.paces_driver_upgrades = is_paced);
        world.settle();
        assert_eq!(["n0", "n1"].map(|node| world.label(node, SKIP_UPGRADE_LABEL)), [Some("true"), label]);
    }
    assert_eq!(world.count("cordon"), 0);
}

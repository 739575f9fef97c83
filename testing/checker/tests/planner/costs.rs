//! What keeps the work of a large or crowded fleet small.

use haulout_controller::{ApiRequest, ErrorKind, Output};
use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::{World, error};

#[test]
fn a_rollout_is_shown_as_soon_as_one_node_has_begun() {
    let mut world = World::new(3);
    world.apply(base([package("sysctl")]));
    assert!(world.cluster.fleet().early_summary("base").is_none());
    world.decide(false);
    // In a large fleet, some node has always stored its hold and not yet started its pod.
    let Some(Output::Call(call)) = world.cluster.poll(world.now) else { panic!("the next node begins") };
    let reply = world.send(&call);
    world.cluster.reply(&call.decision.node, reply, world.now);
    assert!(!world.node(&call.decision.node).state.record.holds.is_empty());
    let fleet = world.cluster.fleet();
    let early = fleet.early_summary("base").expect("one node is at work");
    let statuses: Vec<_> = early.nodes.iter().map(|node| node.reason.status()).collect();
    assert_eq!(statuses, [Status::InProgress, Status::Waiting, Status::Waiting]);
    assert!(fleet.summary("base").is_none());
}

#[test]
fn a_new_leader_never_shows_a_finished_rollout_as_waiting() {
    let mut world = World::new(3);
    world.apply(base([package("sysctl")]));
    world.settle();
    world.restart();
    while world.decide(false) {
        assert!(world.cluster.fleet().early_summary("base").is_none());
    }
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn a_change_of_a_node_concerns_only_the_rollouts_that_show_it() {
    let mut world = World::new(2);
    world.apply(rollout("done", [package("sysctl")]));
    world.settle();
    world.apply(rollout("next", [package("limits")]));
    world.operate();
    let mut changed_by = |change: fn(&mut World)| {
        world.cluster.fleet_mut().take_changed_summaries();
        change(&mut world);
        world.settle();
        Vec::from_iter(world.cluster.fleet_mut().take_changed_summaries())
    };
    assert_eq!(changed_by(|_| {}), ["next"]);
    assert_eq!(changed_by(|world| world.set_label("n0", "team", "vision")), [""; 0]);
    assert_eq!(changed_by(|world| world.edit("n0", |node| node.boot_id = "another".into())), ["done", "next"]);
}

#[test]
fn an_eviction_that_meets_an_overloaded_server_pauses_planned_work() {
    let wait = SignedDuration::from_secs(1);
    for (kind, pauses) in [(ErrorKind::Overloaded(wait), true), (ErrorKind::Refused, false)] {
        let mut world = World::repairing(2, |_| {});
        world.add_workload("n0", Workload::default());
        world.raise_fault("n0");
        loop {
            let Output::Call(call) = world.cluster.poll(world.now).expect("it evicts") else { continue };
            let is_eviction = matches!(call.request, ApiRequest::RemoveWorkload { .. });
            let reply = if is_eviction { error(kind, "429").into() } else { world.send(&call) };
            world.cluster.reply(&call.decision.node, reply, world.now);
            if is_eviction {
                break;
            }
        }
        assert_eq!(world.cluster.controller.deadline() == Some(world.now + wait), pauses, "{kind:?}");
    }
}

#[test]
fn a_node_can_be_explained_alone_unless_it_waits_for_others_or_is_down() {
    let mut world = World::new(3);
    let independent = |world: &World| ["n0", "n1", "n2", "none"].map(|it| world.cluster.fleet().is_independent(it));
    world.settle();
    assert_eq!(independent(&world), [true, true, true, false]);
    world.apply(limited(1, base([rebooting("driver")])));
    world.operate();
    assert_eq!(independent(&world), [true, false, false, false]);
    world.settle();
    world.edit("n2", |node| node.ready = false);
    world.operate();
    assert_eq!(independent(&world), [true, true, false, false]);
}

#[test]
fn a_rollout_that_moves_up_in_a_nodes_queue_is_only_reworded() {
    let mut world = World::new(1);
    ["a", "b", "c"].into_iter().for_each(|name| world.apply(rollout(name, [package(name)])));
    world.operate();
    world.cluster.fleet_mut().take_changed_summaries();
    while world.status("a") != Status::Complete {
        assert!(world.kubelet("n0"));
        world.operate();
    }
    let fleet = world.cluster.fleet_mut();
    assert_eq!(Vec::from_iter(fleet.take_changed_summaries()), ["a", "b"]);
    assert_eq!(Vec::from_iter(fleet.take_reworded_summaries()), ["c"]);
}

#[test]
fn a_deleted_pod_is_deleted_again_only_if_it_lasts() {
    let mut world = World::new(1);
    let (changed, deleted) = (world.now - Settings::default().keep_succeeded_pods, Some(world.now));
    let pod = WorkPod { phase: PodPhase::Succeeded, leaving: true, changed, deleted, ..WorkPod::default() };
    world.change("n0", |facts| _ = facts.work_pods.insert("old".into(), pod.into()));
    world.operate();
    assert_eq!(world.facts("n0").work_pods.len(), 1);
    world.wait(SignedDuration::from_mins(1));
    assert_eq!(world.facts("n0").work_pods.len(), 0);
}

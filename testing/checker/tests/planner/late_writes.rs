//! Writes that land unseen: a reply is lost, or a deposed leader's request is still on its way.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

/// A person's `RebootNode`, whose run is stored and whose pod has not been seen.
fn with_unseen_reboot_pod() -> World {
    let mut world = World::repairing(1, |_| {});
    world.ask("n0", RequestKind::Reboot, "asked");
    while world.node("n0").state.record.runs.is_empty() {
        world.decide(!world.plan("n0").state.record.runs.is_empty());
    }
    assert!(world.facts("n0").work_pods.is_empty());
    world
}

#[test]
fn a_late_cordon_waits_behind_a_drain_that_has_begun() {
    let mut world = World::repairing(2, |_| {});
    ["n0", "n1"].into_iter().for_each(|node| _ = world.add_workload(node, Workload::default()));
    let claim = world.hold("n0", "cables", HoldSpec { drain: DrainOverride::ByPolicy, ..hold() });
    let late = world.next_decision(Urgency::Planned).expect("a cordon").plan.state;
    world.raise_fault("n1");
    world.restart();
    world.operate();
    world.edit("n0", |node| node.state = late);
    world.operate();
    assert_eq!((world.story("n0"), world.story("n1")), (vec![], vec!["cordon", "evict"]));
    world.assert_user_request("n0", &claim, UserRequestPhase::Waiting, "allows no more nodes out");
}

#[test]
fn and_behind_one_that_has_evicted_and_then_been_put_off() {
    let mut world = World::repairing(2, |_| {});
    ["n0", "n1"].into_iter().for_each(|node| _ = world.add_workload(node, Workload::default()));
    let claim = world.hold("n0", "cables", HoldSpec { drain: DrainOverride::Immediate, ..hold() });
    let late = world.next_decision(Urgency::Planned).expect("a cordon").plan.state;
    world.delete_user_request("n0", &claim);
    world.now += SignedDuration::from_secs(1);
    world.set_label("n1", "gpu", "yes");
    world.apply(Rollout { selector: Selector::equals("gpu", "yes"), ..base([rebooting("driver")]) });
    world.restart();
    world.operate();
    world.edit("n1", |node| _ = node.state.taints.insert(Taint::no_schedule("reserved")));
    world.operate();
    world.hold("n0", "cables", HoldSpec { drain: DrainOverride::Immediate, ..hold() });
    world.edit("n0", |node| node.state = late);
    world.operate();
    assert_eq!((world.story("n0"), world.story("n1")), (vec![], vec!["cordon", "evict"]));
}

#[test]
fn a_failed_cordon_keeps_its_slot_until_a_consistent_read_rules_it_out() {
    let mut world = World::repairing(2, |_| {});
    world.raise_fault("n0");
    let cordon = world.next_decision(Urgency::Planned).expect("a cordon");
    world.cluster.fleet_mut().failed(&cordon, "no answer", world.now + SignedDuration::from_secs(5));
    world.clear_faults("n0");
    world.raise_fault("n1");
    world.operate();

    world.now += SignedDuration::from_secs(5);
    let idle = world.next_decision(Urgency::Planned).expect("the back-off is over");
    assert!(idle.plan.effects.is_empty() && !idle.plan.state.unschedulable && idle.needs_confirming());
    world.cluster.fleet_mut().abandoned(&idle);
    world.operate();
    assert_eq!(world.out(), "");

    world.cluster.fleet_mut().observe("n0", |_| {});
    world.operate();
    assert_eq!(world.out(), "n1");
}

#[test]
fn a_run_whose_pod_has_not_been_seen_is_forgotten_only_after_a_consistent_read() {
    let mut world = with_unseen_reboot_pod();
    world.change("n0", |facts| facts.requests.clear());
    let release = world.next_decision(Urgency::Planned).expect("a release");
    assert!(!release.plan.state.unschedulable && release.needs_confirming());
}

#[test]
fn a_reboot_by_a_pod_that_was_never_seen_is_not_repeated() {
    let mut world = with_unseen_reboot_pod();
    world.edit("n0", |node| node.ready = false);
    world.operate();
    world.edit("n0", |node| (node.ready, node.boot_id) = (true, "next".to_owned()));
    world.settle();
    assert_eq!((world.progress("n0", "asked"), world.count("repair")), (Some(&RequestProgress::Succeeded), 0));
}

#[test]
fn a_place_in_a_batch_that_a_late_write_has_filled_is_given_up() {
    let mut world = World::new(2);
    world.apply(limited(1, base([package("tuning")])));
    let mut deposed = world.clone();
    deposed.delete_node("n0");
    deposed.operate();

    let refused = world.next_decision(Urgency::Planned).expect("n0 has its turn");
    assert!(refused.node == "n0" && !refused.plan.state.record.runs.is_empty());
    world.cluster.fleet_mut().failed(&refused, "the server is busy", world.now + SignedDuration::from_secs(5));
    world.edit("n1", |node| node.state = deposed.node("n1").state.clone());
    world.wait(SignedDuration::from_secs(5));
    assert_eq!((world.story("n0"), world.story("n1")), (vec![], vec!["tuning apply"]));
    world.settle();
    assert_eq!(world.status("base"), Status::Complete);
}

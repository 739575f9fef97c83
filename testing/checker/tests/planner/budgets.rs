use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

#[test]
fn a_batch_opens_only_when_the_one_before_has_finished() {
    let mut world = World::applying(4, limited(2, rollout("tuning", [package("sysctl")])));
    world.operate();
    (0..2).for_each(|_| _ = world.kubelet("n0"));
    world.operate();
    assert_eq!(world.reason("tuning", "n0"), Reason::COMPLETE);
    assert_eq!(world.reason("tuning", "n2"), Reason::Queued(Queued::AwaitingBatch));
    world.settle();
    assert_eq!(world.status("tuning"), Status::Complete);
}

#[test]
fn two_rollouts_and_a_fault_share_one_budget_and_one_outage() {
    let mut world = World::governed(3, Mode::Repair, 1, DrainMode::Immediate);
    world.apply(rollout("first", [rebooting("driver")]));
    world.apply(rollout("second", [rebooting("kernel")]));
    world.raise_fault("n2");
    world.settle();
    assert_eq!(world.out(), "n2", "the fault goes first");
    assert_eq!(world.reason("first", "n0"), Reason::Queued(Queued::AwaitingBudget("default".to_owned())));

    world.recover("n2");
    assert_eq!((world.status("first"), world.status("second")), (Status::Complete, Status::Complete));
    assert_eq!(world.count("cordon"), 3, "{:#?}", world.log);
}

#[test]
fn nodes_that_others_have_taken_out_hold_back_planned_work() {
    let mut world = World::repairing(3, |policy| policy.max_unavailable = Allowance::Count(2));
    world.set_cordon("n0", true);
    world.edit("n1", |node| node.ready = false);
    world.ask("n2", RequestKind::Reboot, "mine");
    world.settle();
    assert_eq!(world.story("n2"), NOTHING);
    world.edit("n1", |node| node.ready = true);
    world.settle();
    assert_eq!(world.story("n2"), ["cordon", "repair", "down", "uncordon"]);
}

#[test]
fn a_lowered_budget_stops_the_evictions_of_the_latest_cordon() {
    let mut world = World::governed(2, Mode::Quarantine, 2, DrainMode::AllowCompletion);
    for node in ["n1", "n0"] {
        world.add_workload(node, Workload::default());
        world.raise_fault(node);
        world.operate();
    }
    world.set_policy(policy(Mode::Quarantine, 1, DrainMode::Immediate));
    world.settle();
    assert_eq!((world.story("n1"), world.story("n0")), (vec!["cordon", "evict"], vec!["cordon"]));
}

#[test]
fn a_write_in_doubt_keeps_its_slot() {
    let mut world = World::governed(2, Mode::Quarantine, 1, DrainMode::Immediate);
    world.raise_fault("n0");
    let decision = world.next_decision(Urgency::Repair).expect("a cordon");
    assert!(decision.plan.state.unschedulable);
    world.cluster.fleet_mut().failed(&decision, "no answer", world.now + jiff::SignedDuration::from_secs(5));
    world.clear_faults("n0");
    world.raise_fault("n1");
    world.operate();
    assert!(!world.is_cordoned("n1"));
    world.settle();
    assert_eq!(world.out(), "n1");
}

#[test]
fn a_node_with_an_unreadable_record_is_frozen_and_counted() {
    let mut world = World::governed(2, Mode::Repair, 1, DrainMode::Immediate);
    world.edit("n0", |node| node.unreadable_record = Some("format 9".to_owned()));
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.settle();
    assert_eq!(world.reason("kernel", "n0"), Reason::Person(Person::UnreadableRecord("format 9".to_owned())));
    assert_eq!(world.log, []);
}

#[test]
fn the_operators_own_node_goes_last() {
    let mut world = World::new(3);
    world.configure(Settings { own_node: Some("n0".to_owned()), ..Settings::default() });
    world.apply(limited(1, rollout("tuning", [package("sysctl")])));
    world.settle();
    assert_eq!(world.log.iter().map(|(node, _)| node).collect::<Vec<_>>(), ["n1", "n2", "n0"]);
}

#[test]
fn a_network_blip_does_not_let_every_faulty_node_be_cordoned() {
    let mut world = World::governed(3, Mode::Quarantine, 1, DrainMode::Immediate);
    for node in world.names() {
        world.edit(&node, |node| node.ready = false);
        world.raise_fault(&node);
    }
    world.settle();
    assert_eq!(world.out(), "n0");
}

#[test]
fn a_slot_that_comes_free_as_a_barrier_opens_is_handed_out() {
    let mut world = World::repairing(2, |_| {});
    world.apply(Rollout { barrier: true, ..base([rebooting("driver")]) });
    world.until(|world| world.out() == "n1");
    world.raise_fault("n0");
    world.until(|world| !world.is_cordoned("n1"));
    assert_eq!(world.out(), "n0");
}

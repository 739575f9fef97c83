//! Budgets where none is stated, where it is zero, and where others have taken nodes out.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn reboot_all(world: &mut World) {
    world.names().iter().for_each(|node| world.ask(node, RequestKind::Reboot, node));
}

/// The most nodes that are being emptied or worked on at once, from now until all has settled.
fn most_disrupted(world: &mut World) -> usize {
    let mut most = 0;
    loop {
        world.operate();
        let is_disrupted = |node: &&String| {
            let is_leaving = world.facts(node).workloads.iter().flatten().any(|(_, pod)| pod.gone_by.is_some());
            is_leaving || !world.live_pods(node).is_empty()
        };
        most = most.max(world.names().iter().filter(is_disrupted).count());
        if !world.step() {
            return most;
        }
    }
}

#[test]
fn cap_01_a_rollout_that_interrupts_takes_a_tenth_of_its_own_nodes() {
    let mut world = World::new(60);
    world.names()[..24].iter().for_each(|node| world.set_label(node, "gpu", "yes"));
    let selector = Selector::equals("gpu", "yes");
    world.apply(Rollout { selector: selector.clone(), ..base([rebooting("driver")]) });
    assert_eq!((world.most_at_work(), world.status("base")), (2, Status::Complete));

    world.apply(Rollout { selector: selector.clone(), ..rollout("tuning", [package("sysctl")]) });
    assert_eq!(world.most_at_work(), 24, "it interrupts nothing");
    world.apply(unlimited(Rollout { selector, ..rollout("kernel", [rebooting("kernel")]) }));
    assert_eq!(world.most_at_work(), 24, "it has a budget of its own");
}

#[test]
fn cap_01_deleting_the_policy_does_not_let_the_rest_go_at_once() {
    let mut world = World::repairing(60, |_| {});
    world.names()[..24].iter().for_each(|node| world.set_label(node, "gpu", "yes"));
    world.apply(Rollout { selector: Selector::equals("gpu", "yes"), ..base([rebooting("driver")]) });
    world.operate();
    world.remove_policy();
    assert_eq!((world.most_at_work(), world.status("base")), (2, Status::Complete));
}

#[test]
fn cap_07_requests_take_a_tenth_together_with_rollouts_that_have_no_budget() {
    for kind in [RequestKind::Reboot, RequestKind::Reset] {
        let mut world = World::new(20);
        world.set_cordon("n0", true);
        world.names()[1..].iter().for_each(|node| world.ask(node, kind, node));
        world.roll();
        assert_eq!(most_disrupted(&mut world), 2);
        assert!(world.names()[1..].iter().all(|node| world.progress(node, node) == Some(&RequestProgress::Succeeded)));
    }
}

#[test]
fn with_no_policy_a_hold_takes_a_slot_only_if_it_drains() {
    for (drain, held) in [(DrainOverride::Skip, 4), (DrainOverride::Immediate, 1)] {
        let mut world = World::new(4);
        world.names().iter().for_each(|node| _ = world.hold(node, node, HoldSpec { drain, ..hold() }));
        world.settle();
        assert_eq!(world.cordoned(), held);
    }
}

#[test]
fn with_no_policy_a_hold_gets_no_slot_from_a_rollout_that_has_a_budget_of_its_own() {
    let mut world = World::new(2);
    let draining = || HoldSpec { drain: DrainOverride::Immediate, ..hold() };
    world.hold("n0", "first", draining());
    world.operate();
    world.add_workload("n1", Workload::default());
    world.apply(unlimited(base([rebooting("driver")])));
    world.operate();
    let second = world.hold("n1", "second", draining());
    world.settle();
    assert_eq!(world.reason("base", "n1"), Reason::COMPLETE);
    world.assert_user_request("n1", &second, UserRequestPhase::Waiting, "only a tenth");
}

#[test]
fn cap_02_nodes_that_a_person_has_cordoned_are_emptied_within_the_budget() {
    let starts: [fn(&mut World); 3] =
        [World::roll, reboot_all, |world| world.names().iter().for_each(|node| world.raise_fault(node))];
    for (start, reboots) in starts.into_iter().zip([8, 8, 2]) {
        for is_held in [false, true] {
            let mut world = World::repairing(8, |policy| policy.max_unavailable = Allowance::Count(2));
            for node in world.names() {
                world.add_workload(&node, Workload::default());
                world.set_cordon(&node, true);
                is_held.then(|| world.hold(&node, &node, hold()));
            }
            world.operate();
            start(&mut world);
            assert_eq!((most_disrupted(&mut world), world.count("down"), world.cordoned()), (2, reboots, 8));
        }
    }
}

#[test]
fn cap_03_zero_stops_everything() {
    for zero in [Allowance::Count(0), Allowance::Percent(0)] {
        let mut world = World::repairing(4, |policy| policy.max_unavailable = zero);
        world.set_cordon("n3", true);
        world.roll();
        world.apply(Rollout { priority: 1, ..rollout("tuning", [package("sysctl")]) });
        world.raise_fault("n0");
        reboot_all(&mut world);
        world.settle();
        assert_eq!(world.log, []);

        let mut world = World::new(2);
        world.run(Rollout { budget: Some(zero), ..base([package("sysctl")]) });
        assert_eq!((world.log.len(), world.reason("base", "n0")), (0, Reason::Person(Person::ZeroBudget)));
    }
}

#[test]
fn cap_06_nodes_that_are_out_anyway_keep_no_faulty_node_schedulable() {
    let ways: [fn(&mut World, &str); 4] = [
        |world, node| world.edit(node, |node| node.ready = false),
        |world, node| world.set_cordon(node, true),
        |world, node| {
            world.edit(node, |node| node.ready = false);
            world.raise(node, fault(NO_ACTION));
        },
        |world, node| {
            world.set_cordon(node, true);
            world.raise(node, fault(NO_ACTION));
        },
    ];
    for (way, repairs) in ways.into_iter().zip([2, 2, 2, 0]) {
        let mut world = World::repairing(9, |policy| policy.max_unavailable = Allowance::Count(2));
        world.names()[3..].iter().for_each(|node| way(&mut world, node));
        world.settle();
        ["n0", "n1", "n2"].iter().for_each(|node| world.raise_fault(node));
        world.settle();
        assert_eq!(["n0", "n1", "n2"].map(|node| world.is_cordoned(node)), [true, true, false]);
        assert_eq!(world.count("repair"), repairs, "emptying the cordoned ones has taken the slots");
    }
}

#[test]
fn cap_08_a_package_that_fails_everywhere_stops_after_three_batches() {
    let fixed = |initial_batch, failure_threshold| {
        Some(BatchStrategy { initial_batch, failure_threshold, ..BatchStrategy::new(Growth::Fixed) })
    };
    let cases = [(fixed(1, None), 3), (fixed(5, None), 15), (None, 15), (fixed(1, Some(5)), 5)];
    for (strategy, failed) in cases {
        let mut world = World::new(20);
        world.broken.insert("sysctl".to_owned());
        world.run(Rollout { deployment: deployment(Allowance::Count(5), strategy), ..base([package("sysctl")]) });
        let summary = world.cluster.fleet().summary("base").expect("it has one");
        assert_eq!((summary.with_status(Status::Erroring).count(), summary.compartments[0].is_stopped), (failed, true));
    }
}

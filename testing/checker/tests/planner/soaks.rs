//! A fault soon after an update is that rollout's failure.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// Three nodes that go one at a time, of which the first has been updated.
fn soaking(amend: impl FnOnce(&mut Rollout)) -> World {
    let mut world = World::repairing(3, |it| (it.max_unavailable, it.soak) = (Allowance::Count(3), Some(minutes(30))));
    let mut rollout = limited(1, base([rebooting("driver")]));
    amend(&mut rollout);
    world.apply(rollout);
    world.settle();
    world
}

fn pass_time(world: &mut World) {
    for _ in 0..3 {
        world.wait(minutes(30));
        world.settle_with_restarts();
    }
}

#[test]
fn the_next_batch_waits_while_the_canary_soaks_in_service() {
    let mut world = soaking(|_| {});
    assert!(matches!(world.reason("base", "n0"), Reason::Working(Working::Soaking(_))));
    world.restart();
    world.wait(minutes(29));
    assert_eq!((world.count("cordon"), world.cordoned(), world.status("base")), (1, 0, Status::InProgress));
    world.wait(minutes(1));
    assert_eq!((world.out().as_str(), world.reason("base", "n0")), ("n1", Reason::COMPLETE));
}

#[test]
fn a_bad_driver_stops_at_the_canary_until_a_person_edits_or_resumes_it() {
    let ways: [fn(&mut World); 2] = [
        |w| w.resume("n0"),
        |w| {
            let mut fixed = w.rollout("base").expect("it was applied");
            fixed.packages[0].fingerprint.push('+');
            w.apply(fixed);
        },
    ];
    for go_on in ways {
        let mut world = soaking(|_| {});
        world.suffer(failing("Xid"));
        world.recover("n0");
        pass_time(&mut world);
        assert_eq!(world.reason("base", "n0"), Reason::Person(Person::Unhealthy("Xid is bad".to_owned())));
        assert_eq!(
            (world.status("base"), world.count("driver apply"), world.count("repair")),
            (Status::Erroring, 1, 1)
        );
        go_on(&mut world);
        pass_time(&mut world);
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn lift_17_a_stop_outlives_other_edits_the_canarys_node_and_the_leader() {
    for restarts in [false, true] {
        let mut world = soaking(|_| {});
        world.suffer(failing("Xid"));
        world.annotate(Rollout {
            priority: 7,
            revision: "edited".to_owned(),
            ..world.rollout("base").expect("it was applied")
        });
        pass_time(&mut world);
        let status = world.cluster.fleet().summary("base").expect("every node has reported").compartments;
        world.delete_node("n0");
        if restarts {
            world.restart();
            world.cluster.fleet_mut().restore("base", 1, &status.into_iter().map(|it| (it.name, it.batches)).collect());
        }
        world.wait(minutes(90));
        world.settle();
        assert_eq!((world.status("base"), world.count("driver apply")), (Status::Blocked, 1));

        let mut fixed = world.rollout("base").expect("it was applied");
        fixed.packages[0].version = "1.0.1".to_owned();
        world.apply(fixed);
        pass_time(&mut world);
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn an_uncordon_returns_the_canary_and_does_not_vouch_for_the_rollout() {
    let mut world = soaking(|_| {});
    world.suffer(failing("Xid"));
    world.set_cordon("n0", false);
    pass_time(&mut world);
    assert_eq!((world.status("base"), world.count("driver apply"), world.cordoned()), (Status::Erroring, 1, 0));
}

#[test]
fn nodes_that_only_wait_for_their_pool_are_stopped_too() {
    let mut world = World::repairing(4, |policy| policy.soak = Some(minutes(30)));
    world.roll();
    world.until(|world| world.out() == "n1");
    world.suffer(failing("Xid"));
    world.recover("n0");
    pass_time(&mut world);
    assert_eq!((world.status("base"), world.count("driver apply")), (Status::Erroring, 2));
}

#[test]
fn a_fault_after_the_soak_or_on_another_node_or_of_planned_maintenance_is_not_blamed() {
    for (node, after, is_planned) in [("n0", 31, false), ("n2", 1, false), ("n0", 1, true)] {
        let mut world = soaking(|_| {});
        world.wait(minutes(after));
        world.raise(node, Fault { is_planned, ..failing("Xid") });
        world.settle();
        world.recover(node);
        pass_time(&mut world);
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn a_strategy_says_how_many_failures_stop_it() {
    let strategy = BatchStrategy { failure_threshold: Some(2), safety_limit: 100, ..BatchStrategy::new(Growth::Fixed) };
    let mut world = soaking(|rollout| rollout.deployment = deployment(Allowance::default(), Some(strategy)));
    for node in ["n0", "n1"] {
        world.raise(node, failing("Xid"));
        world.settle();
    }
    world.wait(minutes(600));
    assert_eq!((world.count("driver apply"), world.story("n2")), (2, Vec::new()));
}

#[test]
fn a_fault_from_a_long_wait_between_two_steps_is_not_blamed_once_the_next_begins() {
    let mut world = World::governed(1, Mode::Observe, 1, DrainMode::Immediate);
    world.amend(|policy| policy.soak = Some(minutes(30)));
    world.add_guarded("n0");
    world.apply(base([package("tuning"), needing("tuning", rebooting("driver"))]));
    world.until(|world| world.count("refused") > 0);
    world.wait(minutes(31));
    world.raise_fault("n0");
    world.guarded.clear();
    pass_time(&mut world);
    assert_eq!((world.count("down"), world.status("base")), (1, Status::Complete));
}

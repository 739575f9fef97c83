//! What a person is told of.

use haulout_controller::{Problem, Subject};
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn open(world: &World) -> Vec<String> {
    world.cluster.fleet().problems().open.keys().map(Subject::to_string).collect()
}

fn problem(world: &World, subject: Subject) -> Problem {
    world.cluster.fleet().problems().open.remove(&subject).unwrap_or_else(|| panic!("only {:?}", open(world)))
}

fn of_rollout(world: &World) -> Problem {
    problem(world, Subject::Rollout("base".to_owned()))
}

fn pool(nodes: usize) -> World {
    World::repairing(nodes, |policy| policy.max_unavailable = Allowance::Count(nodes))
}

#[test]
fn work_that_goes_well_is_never_told_of() {
    let mut world = pool(3);
    world.apply(limited(1, base([rebooting("driver")])));
    while world.step() {
        assert_eq!(open(&world), [""; 0]);
    }
    world.raise_fault("n0");
    while world.step() {
        assert_eq!(open(&world), [""; 0]);
    }
    assert_eq!((world.status("base"), world.count("repair")), (Status::Complete, 1));
}

#[test]
fn a_quarantined_node_that_no_repair_will_come_for_is_told_of_unless_a_person_has_it() {
    let mut world = World::governed(2, Mode::Quarantine, 1, DrainMode::Immediate);
    world.suffer(failing("Xid"));
    let told = problem(&world, Subject::Node("n0".to_owned()));
    assert_eq!((told.pools, told.faults), (["default".to_owned()].into(), vec!["Xid is bad".to_owned()]));
    assert!(told.cause.contains("cordoned and drained") && told.advice.is_some_and(|it| it.contains("uncordon n0")));
    assert_eq!(told.command, "haulout reboot n0");

    let claim = world.hold("n0", "cables", hold());
    world.settle();
    assert_eq!(open(&world), [""; 0]);
    world.delete_user_request("n0", &claim);
    world.settle();
    assert_eq!(open(&world), ["node/n0"]);
    world.take_back("n0");
    assert_eq!(open(&world), [""; 0]);
}

#[test]
fn a_rollout_that_a_person_has_paused_disabled_or_cancelled_is_not_told_of() {
    let ways: [fn(&mut World); 3] = [
        |w| w.annotate(Rollout { paused: true, ..w.rollout("base").expect("it was applied") }),
        |w| w.annotate(Rollout { disabled: true, ..w.rollout("base").expect("it was applied") }),
        |w| w.take_back("n0"),
    ];
    for stop in ways {
        let mut world = pool(2);
        world.apply(limited(1, base([rebooting("driver")])));
        world.until_cordoned("n0");
        stop(&mut world);
        world.settle();
        assert_ne!(world.status("base"), Status::Complete);
        assert_eq!(open(&world), [""; 0]);
    }
}

#[test]
fn a_tripped_breaker_is_told_of_and_the_nodes_that_wait_for_it_are_not() {
    let mut world = pool(2);
    world.amend(|policy| policy.breaker = Some(BreakerRule { percent: 50, min_nodes: 1, window: minutes(5) }));
    world.names().iter().for_each(|node| _ = world.raise(node, failing("Xid")));
    world.operate();
    assert_eq!(open(&world), ["breaker/default"]);
    let told = problem(&world, Subject::Breaker("default".to_owned()));
    assert!(told.cause.contains("Xid") && told.command == "haulout breaker reset default", "{told:?}");
    world.reset_breaker();
    world.operate();
    assert_eq!(open(&world), [""; 0]);
}

#[test]
fn a_rollout_that_its_threshold_stops_is_told_of_by_each_pool_that_has_its_nodes() {
    let mut world = pool(3);
    for name in ["h100", "empty"] {
        let selector = Selector([Requirement::Exists(name.into())].into());
        world.add_pool(Policy { selector, ..evicting(name, Allowance::Count(1)) });
    }
    world.set_label("n2", "h100", "");
    world.broken.insert("sysctl".to_owned());
    let strategy = BatchStrategy { failure_threshold: Some(1), ..BatchStrategy::new(Growth::Fixed) };
    let deployment = deployment(Allowance::Percent(100), Some(strategy));
    world.apply(Rollout { deployment, ..base([package("sysctl")]) });
    world.settle();
    let told = of_rollout(&world);
    assert_eq!(Vec::from_iter(told.pools), ["default", "h100"]);
    assert!(told.cause.starts_with("Too many batches failed") && told.command == "haulout resume rollout/base");

    world.restart();
    let problems = world.cluster.fleet().problems();
    assert!(problems.unknown.contains(&Subject::Rollout("base".to_owned())), "a new leader cannot tell yet");
}

#[test]
fn a_rollout_is_told_of_once_its_failed_nodes_use_up_its_budget() {
    for (budget, expected) in [(2, &["node/n0"][..]), (1, &["rollout/base", "node/n0"])] {
        let mut world = pool(3);
        world.broken.insert("n0".to_owned());
        world.apply(limited(budget, base([package("sysctl")])));
        world.settle();
        assert_eq!(open(&world), expected);
    }
}

#[test]
fn a_rollout_that_the_health_gate_stops_is_told_of_also_once_the_node_has_gone() {
    let mut world = pool(4);
    world.amend(|policy| policy.soak = Some(minutes(30)));
    world.apply(limited(2, base([rebooting("driver")])));
    world.settle();
    world.suffer(failing("Xid"));
    let told = of_rollout(&world);
    assert_eq!(told.cause, "It failed on n0: the node is unhealthy after the update: Xid is bad");
    assert_eq!(told.command, "haulout why n0");
    world.delete_node("n0");
    world.settle();
    assert_eq!(
        (open(&world), of_rollout(&world).command),
        (vec!["rollout/base".into()], "haulout resume rollout/base".into())
    );
}

#[test]
fn a_rollout_that_cannot_start_is_told_of_unless_it_is_left_to_nodewright() {
    for (why, is_told) in [(Person::PolicyMissing("x".into()), true), (Person::NodeWrightRunning("x".into()), false)] {
        let mut world = pool(1);
        world.apply(Rollout { halted: Some(why.into()), ..base([package("sysctl")]) });
        world.settle();
        assert_eq!(open(&world).first().map(String::as_str), is_told.then_some("rollout/base"));
    }
}

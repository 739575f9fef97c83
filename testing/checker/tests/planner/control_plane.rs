//! The nodes that run the API server or etcd go one at a time, and only while the others are Ready.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const CONTROL_PLANE: [&str; 3] = ["n0", "n1", "n2"];

/// With room for every node.
fn cluster(is_governed: bool) -> World {
    let mut world = World::repairing(30, |policy| policy.max_unavailable = Allowance::Percent(100));
    for (node, role) in CONTROL_PLANE.into_iter().zip(["control-plane", "master", "etcd"]) {
        world.set_label(node, &format!("node-role.kubernetes.io/{role}"), "");
        world.add_workload(node, Workload::default());
    }
    if !is_governed {
        world.remove_policy();
    }
    world
}

fn roll(world: &mut World) {
    world.apply(unlimited(base([rebooting("driver")])));
}

fn reboot(world: &mut World) {
    CONTROL_PLANE.iter().for_each(|node| world.ask(node, RequestKind::Reboot, node));
}

fn count(world: &World, what: &str) -> usize {
    world.log.iter().filter(|(node, done)| CONTROL_PLANE.contains(&node.as_str()) && done == what).count()
}

fn assert_one_at_a_time(waves: &[String]) {
    let taken = |wave: &String| wave.split(' ').filter(|node| CONTROL_PLANE.contains(node)).count();
    assert_eq!(waves.iter().map(taken).max(), Some(1), "{waves:?}");
}

#[test]
fn cap_05_rollouts_and_requests_take_one_at_a_time_whatever_the_budget() {
    let cases: [(fn(&mut World), _); 3] = [(roll, true), (roll, false), (reboot, true)];
    for ((start, is_governed), restarts) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let mut world = cluster(is_governed);
        start(&mut world);
        assert_one_at_a_time(&world.waves(restarts));
        assert_eq!(count(&world, "down"), 3);
    }
}

#[test]
fn cap_05_so_do_repairs_even_across_pools() {
    let mut world = cluster(true);
    world.set_label("n1", "pool", "other");
    let selector = Selector::equals("pool", "other");
    world.add_pool(Policy { name: "other".to_owned(), selector, ..policy(Mode::Repair, 1, DrainMode::Immediate) });
    CONTROL_PLANE.iter().for_each(|node| world.raise_fault(node));
    for node in CONTROL_PLANE {
        assert_eq!(world.waves(false), [node]);
        world.clear_faults(node);
    }
    assert_eq!(count(&world, "down"), 3);
}

#[test]
fn while_one_is_down_the_others_wait_and_the_workers_do_not() {
    let mut world = cluster(true);
    world.edit("n2", |node| node.ready = false);
    roll(&mut world);
    world.raise_fault("n1");
    world.settle();
    assert_eq!((world.story("n0"), world.story("n1"), world.count("down")), (vec![], vec!["cordon"], 27));
    world.assert_incident("n1", Phase::Waiting, "the control-plane node n2 is NotReady");
}

#[test]
fn one_that_is_down_is_repaired_if_the_others_are_ready() {
    let mut world = cluster(true);
    world.amend(|policy| policy.repair.means = PROVIDER);
    world.end_workloads("n0", true);
    world.edit("n0", |node| node.ready = false);
    world.raise_fault("n0");
    world.operate();
    assert_eq!(world.story("n0"), ["cordon", "signal"]);
}

#[test]
fn a_reboot_is_held_back_if_another_goes_down_after_the_drain() {
    let mut world = cluster(true);
    world.apply(limited(1, base([rebooting("driver")])));
    world.until_running("driver apply");
    world.edit("n2", |node| node.ready = false);
    world.settle();
    assert_eq!(
        (count(&world, "down"), world.reason("base", "n0")),
        (0, Reason::External(External::ControlPlaneDown("n2".to_owned())))
    );
}

#[test]
fn one_that_only_waits_for_a_job_gives_its_turn_to_a_faulty_one() {
    let mut world = cluster(true);
    world.add_workload("n0", job("a"));
    roll(&mut world);
    world.settle();
    assert_eq!(world.out(), "n0");
    world.raise_fault("n1");
    assert_eq!(world.waves(false), ["n1"]);
}

#[test]
fn busy_ones_do_not_take_the_turn_from_each_other_for_want_of_the_pod_index() {
    let starts: [fn(&mut World); 2] = [roll, reboot];
    for start in starts {
        let mut world = cluster(true);
        for node in CONTROL_PLANE {
            world.add_workload(node, protected());
            // Work on such a node does not wait for the pod index.
            world.edit(node, |node| node.state.taints = [Taint::runtime_required(RUNTIME_TAINTS[0])].into());
        }
        start(&mut world);
        world.settle();
        world.restart();
        world.settle();
        assert_eq!(CONTROL_PLANE.map(|node| world.story(node)), [vec!["cordon"], vec![], vec![]]);
    }
}

//! Nodes that fail together are one event, and no reason to reboot them.

use std::collections::BTreeSet;

use haulout_controller::Subject;
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// The rack `r0` has the first 18 nodes of 20.
fn racked(means: Means) -> World {
    let mut world = World::repairing(20, |policy| {
        (policy.max_unavailable, policy.offenders) =
            (Allowance::Count(6), Some(OffenderRule { incidents: 2, window: hours(168) }));
        policy.repair = RepairPolicy { means, ..RepairPolicy::default() };
    });
    for node in 0..20 {
        world.set_label(&format!("n{node}"), "example.com/rack", if node < 18 { "r0" } else { "r1" });
        world.set_label(&format!("n{node}"), "topology.kubernetes.io/zone", "a");
    }
    world
}

fn rack() -> impl Iterator<Item = String> {
    (0..18).map(|node| format!("n{node}"))
}

fn told(world: &World) -> BTreeSet<String> {
    world.cluster.fleet().problems().open.keys().map(Subject::to_string).collect()
}

#[test]
fn a_rack_that_goes_dark_is_one_notice_and_no_reboot_and_a_node_that_stays_dark_is_then_repaired() {
    for (means, restarts) in [(PROVIDER, false), (PROVIDER, true), (Means::Pod, false)] {
        let (mut world, mut notices) = (racked(means), BTreeSet::new());
        let mut pass = |world: &mut World, seconds| {
            if restarts {
                world.restart();
            }
            world.wait(jiff::SignedDuration::from_secs(seconds));
            notices.extend(told(world));
        };
        for node in rack() {
            world.kill(&node);
            pass(&mut world, 2);
        }
        (0..60).for_each(|_| pass(&mut world, 10));
        assert_eq!(world.cordoned(), 6);
        world.assert_incident("n0", Phase::Quarantined, "together with other nodes in example.com/rack=r0");
        for node in rack().take(17) {
            world.revive(&node);
            pass(&mut world, 10);
        }
        assert_eq!(Vec::from_iter(notices), ["sharedcause/example.com/rack=r0"]);
        assert_eq!((world.count("signal"), world.out(), told(&world).len()), (0, "n17".to_owned(), 0));

        world.live(3);
        match means {
            Means::Pod => world.assert_incident("n17", Phase::NeedsPerson, "the node is dead"),
            _ => assert_eq!((world.count("signal"), world.story("n17").last()), (1, Some(&"Recovered"))),
        }
        assert!(world.incidents().iter().all(|incident| !incident.is_offence));
    }
}

#[test]
fn four_nodes_or_five_that_die_apart_are_each_repaired() {
    for (nodes, apart) in [(4, 0), (5, 2)] {
        let mut world = racked(PROVIDER);
        for node in rack().take(nodes) {
            world.kill(&node);
            world.live(apart);
        }
        world.live(11);
        assert_eq!((world.count("signal"), told(&world).len()), (nodes, 0));
    }
}

#[test]
fn links_that_go_down_together_are_quarantined_and_not_repaired_though_the_first_came_early() {
    let link = |world: &World| Fault { first_seen: world.now, ..failing("InfiniBandStateCheck") };
    let mut world = racked(PROVIDER);
    for node in ["n0", "n1", "n2", "n18", "n19"] {
        world.raise(node, link(&world));
        world.wait(jiff::SignedDuration::from_secs(5));
    }
    world.live(30);
    assert_eq!((world.cordoned(), world.count("signal")), (5, 0));
    let problem = world.cluster.fleet().problems().open.into_values().next().unwrap();
    assert!(problem.cause.starts_with("5 nodes in topology.kubernetes.io/zone=a lost links"), "{problem:?}");

    // A person knows better about one, and the others return as they recover.
    world.resume("n0");
    world.settle();
    assert_eq!(world.count("signal"), 1);
    world.recover("n1");
    assert_eq!(world.story("n1"), ["cordon", "uncordon", "Recovered"]);
}

#[test]
fn nothing_happens_while_no_worker_is_ready_nor_to_the_last_to_come_back() {
    let mut world = racked(PROVIDER);
    world.set_label("n19", "node-role.kubernetes.io/control-plane", "");
    rack().chain(["n18".to_owned()]).for_each(|node| world.kill(&node));
    world.live(120);
    assert_eq!((&world.log, world.incidents().len(), told(&world).len()), (&Vec::new(), 0, 1));
    for node in rack() {
        world.revive(&node);
        world.wait(jiff::SignedDuration::from_secs(10));
    }
    world.live(1);
    world.revive("n18");
    world.live(10);
    assert_eq!((&world.log, world.incidents().len()), (&Vec::new(), 0));
}

#[test]
fn it_neither_excuses_an_earlier_incident_nor_yields_to_an_earlier_resume() {
    for resumes in [false, true] {
        let mut world = racked(PROVIDER);
        world.suffer(fault(REBOOT));
        world.recover("n0");
        world.live(60);
        world.add_bystander("n0", "default", protected());
        world.raise("n0", fault(REBOOT));
        world.live(1);
        if resumes {
            world.resume("n0");
        }
        world.live(60);
        let signals = world.count("signal");
        rack().for_each(|node| world.kill(&node));
        world.edit("n0", |node| _ = node.state.taints.insert(Taint::no_schedule(SHUTDOWN_TAINT)));
        world.live(30);
        assert_eq!(world.count("signal"), signals);
        let incident = world.node("n0").state.record.incident.clone().unwrap();
        assert!(incident.is_evidence() && incident.offences.is_empty() == resumes, "{incident:?}");
    }
}

#[test]
fn nodes_that_a_rollout_reboots_together_are_no_event() {
    let mut world = racked(PROVIDER);
    world.roll();
    world.until(|world| world.count("down") == 6);
    let down: Vec<_> = world.out().split(' ').map(str::to_owned).collect();
    down.iter().for_each(|node| world.kill(node));
    world.wait(minutes(15));
    assert_eq!((told(&world).len(), world.incidents().len()), (0, 0));
}

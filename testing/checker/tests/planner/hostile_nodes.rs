//! What one node can do to the others, by its reports and by what its kubelet may write.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

#[test]
fn no_fault_of_one_node_takes_another_out_or_trips_the_most_touchy_breaker() {
    let mut world = World::repairing(3, |policy| {
        (policy.max_unavailable, policy.repair.means) = (Allowance::Count(2), PROVIDER);
        policy.breaker = Some(BreakerRule { percent: 1, window: minutes(24 * 60), min_nodes: 1 });
    });
    let forced = marking(Quarantine { forced_by: Some("itself".to_owned()), ..Quarantine::cordon() });
    for round in 0..5 {
        for fault in [fault(REBOOT), gpu_fault(&format!("GPU-{round}")), forced.clone(), fault(NO_ACTION)] {
            world.edit("n0", |node| node.machine = format!("disguise-{round}"));
            (0..20).for_each(|_| _ = world.raise("n0", fault.clone()));
            world.settle_with_restarts();
            assert!(world.report("default").out <= 1);
            world.recover("n0");
        }
    }
    assert!(world.count("cordon") >= 20 && world.log.iter().all(|(node, _)| node == "n0"), "{:?}", world.log);
    assert!(!world.cluster.fleet().breaker("default").tripped);
}

#[test]
fn a_node_whose_health_changes_at_every_turn_does_not_keep_another_from_its_repair() {
    let mut world = World::repairing(2, |policy| policy.max_unavailable = Allowance::Count(2));
    world.raise_fault("n0");
    world.raise_fault("n1");
    for _ in 0..30 {
        world.raise_fault("n0");
        assert!(world.decide(false));
    }
    assert_eq!(world.story("n1"), ["cordon", "repair"]);
}

//! The soft taint that sends new jobs to the nodes that a rollout has finished.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// Thirty nodes, of which the first has been updated.
fn rolling(budget: usize) -> World {
    let mut world = World::repairing(30, |policy| {
        (policy.max_unavailable, policy.soak) = (Allowance::Count(budget), Some(minutes(0)));
        policy.jobs.prefer_idle = true;
    });
    world.roll();
    world.operate();
    assert_eq!(tainted(&world), 0);
    world.until(|world| world.count("uncordon") > 0);
    world
}

fn tainted(world: &World) -> usize {
    world.names().iter().filter(|node| world.node(node).state.has_taint(&Taint::update_pending())).count()
}

#[test]
fn only_a_small_budget_pays_for_the_taint_and_none_is_left() {
    for (budget, expected) in [(1, 28), (2, 0)] {
        let mut world = rolling(budget);
        assert_eq!(tainted(&world), expected);
        world.settle();
        assert_eq!((tainted(&world), world.status("base")), (0, Status::Complete));
    }
}

#[test]
fn no_job_is_sent_to_a_version_that_may_be_bad_or_away_from_a_paused_rollout() {
    let ways: [fn(&mut World); 2] = [
        |world| world.annotate(Rollout { paused: true, ..world.rollout("base").unwrap() }),
        |world| {
            world.amend(|policy| policy.soak = Some(minutes(30)));
            world.until(|world| world.count("uncordon") > 1);
            world.raise("n1", failing("Xid"));
        },
    ];
    for stop in ways {
        let mut world = rolling(1);
        stop(&mut world);
        world.settle();
        assert_eq!(tainted(&world), 0);
    }
}

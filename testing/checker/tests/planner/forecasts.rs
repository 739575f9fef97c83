//! What an observer sees, and what it foresees.

use haulout_controller::{Fleet, Forecast, ForecastStep, Stall};
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn forecast(world: &World) -> Forecast {
    haulout_controller::forecast(world.observer(), world.now)
}

/// As in `["n0 n1", "n2"]`.
fn rounds(forecast: &Forecast) -> Vec<String> {
    let rounds = forecast.steps.chunk_by(|a, b| a.round == b.round);
    rounds.map(|round| round.iter().map(|it| it.node.as_str()).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_foreseen_batches_are_those_that_happen() {
    let pools: [fn(&mut Policy); 4] = [
        |policy| policy.max_unavailable = Allowance::Count(9),
        |policy| policy.max_unavailable = Allowance::Count(3),
        |policy| (policy.max_unavailable, policy.topology) = (Allowance::Count(4), racks(Some(1), true)),
        |policy| (policy.max_unavailable, policy.jobs.prefer_idle) = (Allowance::Count(2), true),
    ];
    let exponential = deployment(Allowance::default(), Some(BatchStrategy::new(Growth::Exponential(2))));
    for (pool, deployment) in pools.into_iter().flat_map(|pool| [(pool, None), (pool, exponential.clone())]) {
        let mut world = World::repairing(9, pool);
        world.deal(3);
        world.change("n1", |facts| facts.occupancy.is_busy = true);
        world.apply(Rollout { deployment, ..base([rebooting("driver"), package("sysctl")]) });
        let foreseen = forecast(&world);
        assert_eq!(rounds(&foreseen), world.waves(false));
        assert!(foreseen.stalls.is_empty() && foreseen.steps.iter().all(|it| it.cordons && it.reboots == 1));
    }
}

#[test]
fn it_names_the_pods_that_go_and_those_that_are_waited_for() {
    let mut world = World::new(1);
    let web = world.add_workload("n0", Workload::default());
    let job =
        world.add_workload("n0", Workload { labels: [("app".into(), "job".into())].into(), ..Workload::default() });
    let protected = Some(PodSelector::anywhere(Selector::equals("app", "job")));
    let drain = RolloutDrain { protected, ..RolloutDrain::default() };
    world.apply(Rollout { drain, ..base([rebooting("driver")]) });
    let [ForecastStep { evicted, awaited, .. }] = &forecast(&world).steps[..] else { panic!("one outing") };
    assert_eq!((evicted, awaited), (&vec![web], &vec![Blocker { obstacle: Obstacle::NonInterrupt, pod: job }]));
}

#[test]
fn a_freeze_delays_and_a_taint_blocks() {
    let mut world = World::repairing(2, |_| {});
    let calendar = frozen(world.now, world.now + minutes(90), "launch");
    world.amend(|policy| policy.calendar = Some(calendar));
    world.edit("n1", |node| node.state.taints = [Taint::no_schedule("reserved")].into());
    world.roll();
    let foreseen = forecast(&world);
    assert!(
        matches!(&foreseen.steps[..], [ForecastStep { after: Some(Reason::Queued(Queued::OutsideWindow { .. })), .. }]),
        "{foreseen:?}"
    );
    assert!(
        matches!(&foreseen.stalls[..], [Stall { node, reason: Reason::Person(Person::Untolerated(_)), .. }] if node == "n1")
    );
}

#[test]
fn a_repair_is_foreseen_with_any_means_and_work_under_way_is_seen_out() {
    for means in [Means::Pod, PROVIDER] {
        let mut world = World::repairing(3, |policy| policy.repair.means = means);
        world.roll();
        world.until(|world| world.count("down") == 1);
        world.raise_fault("n2");
        let foreseen = forecast(&world);
        let reboots: Vec<_> =
            foreseen.steps.iter().map(|it| (&*it.node, it.round == 0, it.reboots, it.repairs.len())).collect();
        assert_eq!(reboots, [("n0", true, 1, 0), ("n2", false, 1, 1), ("n2", false, 1, 0), ("n1", false, 1, 0)]);
        assert_eq!(foreseen.stalls, []);
    }
}

#[test]
fn an_observer_gives_the_leaders_reasons_and_takes_nothing_from_the_budget() {
    let mut world = World::repairing(3, |_| {});
    world.roll();
    assert_eq!(world.observer().pool_report(&world.cluster.fleet().config().policies["default"], world.now).out, 0);
    world.operate();
    let (observer, reasons) =
        (world.observer(), |fleet: &Fleet| fleet.reasons("n0").map(|it| it.1.clone()).collect::<Vec<_>>());
    assert!(matches!(reasons(&observer)[..], [Reason::Working(Working::Running(_))]));
    assert_eq!(reasons(&observer), reasons(world.cluster.fleet()));
    assert_eq!(observer.pool_report(&world.cluster.fleet().config().policies["default"], world.now).out, 1);
}

//! Compartments and batch strategies.

use std::collections::BTreeMap;

use haulout_planner::*;
use proptest::prelude::*;

use crate::specs::*;
use crate::world::World;

fn compartment(name: &str, budget: Allowance, strategy: Option<BatchStrategy>) -> Compartment {
    let selector = Selector([Requirement::Exists(name.into())].into());
    Compartment { name: name.to_owned(), selector, budget, strategy }
}

/// As in the status of a rollout that has not begun.
fn no_batches() -> BTreeMap<String, BatchState> {
    [(DEFAULT_COMPARTMENT.to_owned(), BatchState::default())].into()
}

fn paced(package: Package, budget: Allowance, strategy: BatchStrategy) -> Rollout {
    let default = compartment(DEFAULT_COMPARTMENT, budget, Some(strategy));
    Rollout { deployment: Some(Deployment { default, ..Deployment::default() }), ..rollout("tuning", [package]) }
}

fn fleet(nodes: usize, strategy: BatchStrategy, broken: &[usize]) -> World {
    let mut world = World::new(nodes);
    let names = world.names();
    world.broken = broken.iter().map(|index| names[*index].clone()).collect();
    world.apply(paced(package("sysctl"), Allowance::Percent(100), strategy));
    world
}

fn compartments(world: &World) -> Vec<CompartmentProgress> {
    world.cluster.fleet().summary("tuning").expect("every node has reported").compartments
}

fn held(world: &World) -> Vec<String> {
    world.names().into_iter().filter(|node| !world.node(node).state.record.holds.is_empty()).collect()
}

/// Runs the rollout to rest, and returns how many nodes each batch admitted.
fn batch_sizes(world: &mut World) -> Vec<usize> {
    let (mut sizes, mut seen) = (Vec::new(), Vec::new());
    for _ in 0..2000 {
        world.wait(jiff::SignedDuration::from_secs(5));
        let admitted: Vec<_> = held(world).into_iter().filter(|node| !seen.contains(node)).collect();
        sizes.extend(Some(admitted.len()).filter(|size| *size > 0));
        seen.extend(admitted);
        world.names().iter().for_each(|node| _ = world.kubelet(node));
        if compartments(world).iter().all(|compartment| compartment.in_progress == 0) {
            break;
        }
    }
    sizes
}

#[test]
fn each_strategy_grows_as_the_reference_says() {
    let sizes = |strategy| batch_sizes(&mut fleet(20, strategy, &[]));
    assert_eq!(sizes(BatchStrategy::new(Growth::Exponential(2))), [1, 2, 4, 8, 5]);
    assert_eq!(sizes(BatchStrategy::new(Growth::Linear(2))), [1, 3, 5, 7, 4]);
    assert_eq!(sizes(BatchStrategy { initial_batch: 8, ..BatchStrategy::new(Growth::Fixed) }), [8, 8, 4]);
}

#[test]
fn a_failed_batch_slows_the_next_only_below_the_safety_limit() {
    let exponential = BatchStrategy::new(Growth::Exponential(2));
    let sizes = |strategy| batch_sizes(&mut fleet(20, strategy, &[3]));
    assert_eq!(sizes(exponential), [1, 2, 4, 2, 4, 7]);
    assert_eq!(sizes(BatchStrategy { safety_limit: 35, ..exponential }), [1, 2, 4, 8, 5]);
    assert_eq!(sizes(BatchStrategy { batch_threshold: 75, ..exponential }), [1, 2, 4, 8, 5]);
}

#[test]
fn failed_nodes_stall_a_rollout_only_when_its_threshold_says_so() {
    let strategy = BatchStrategy { failure_threshold: Some(2), safety_limit: 100, ..BatchStrategy::new(Growth::Fixed) };
    assert_eq!(batch_sizes(&mut fleet(6, strategy, &[0, 2])), [1; 6]);

    let mut world = fleet(6, strategy, &[1, 2]);
    assert_eq!(batch_sizes(&mut world), [1; 3]);
    assert!(compartments(&world)[0].is_stopped);
    assert_eq!(world.status("tuning"), Status::Erroring);

    world.cluster.fleet_mut().override_batches("tuning", &no_batches());
    assert_eq!(batch_sizes(&mut world), [1; 3]);
}

#[test]
fn a_failure_that_the_status_missed_still_stops_a_new_leader() {
    let mut world = fleet(6, BatchStrategy { failure_threshold: Some(1), ..BatchStrategy::new(Growth::Fixed) }, &[0]);
    world.settle();
    world.restart();
    world.cluster.fleet_mut().restore("tuning", 1, &no_batches());
    world.settle();
    assert_eq!(world.reason("tuning", "n1"), Reason::Queued(Queued::AwaitingBatch));
}

#[test]
fn a_batch_that_the_budget_caps_takes_no_more_nodes_as_its_own_finish() {
    let mut world = World::new(6);
    let strategy = BatchStrategy { initial_batch: 4, ..BatchStrategy::new(Growth::Fixed) };
    world.apply(paced(package("sysctl"), Allowance::Count(2), strategy));
    world.operate();
    while world.kubelet("n0") {
        world.operate();
    }
    assert_eq!(
        (world.reason("tuning", "n0"), world.reason("tuning", "n2")),
        (Reason::COMPLETE, Reason::Queued(Queued::AwaitingBatch))
    );
}

#[test]
fn a_failed_node_that_stays_cordoned_counts_against_the_budget() {
    let mut world = World::new(4);
    world.broken = ["kernel".to_owned()].into();
    world.apply(paced(rebooting("kernel"), Allowance::Count(2), BatchStrategy::new(Growth::Fixed)));
    world.settle();
    assert_eq!(world.count("cordon"), 2);
}

#[test]
fn under_a_plain_budget_a_failed_node_keeps_its_slot_and_the_others_go_on() {
    for (count, tried) in [(1, vec![1]), (2, vec![2, 1, 1])] {
        let mut world = World::new(4);
        world.broken = ["n0".to_owned()].into();
        world.apply(limited(count, rollout("tuning", [package("sysctl")])));
        assert_eq!(batch_sizes(&mut world), tried);
        assert_eq!(world.status("tuning"), Status::Erroring);
    }
}

#[test]
fn batches_start_again_after_completion_or_a_new_version_if_the_policy_says_so() {
    let version = |version: &str, reset_on_completion| {
        let package = Package { version: version.to_owned(), ..package("sysctl") };
        let strategy = BatchStrategy { failure_threshold: Some(1), ..BatchStrategy::new(Growth::Exponential(2)) };
        let mut rollout = paced(package, Allowance::Percent(100), strategy);
        rollout.deployment.iter_mut().for_each(|deployment| deployment.reset_on_completion = reset_on_completion);
        rollout
    };
    for (reset, broken, second) in
        [(true, false, vec![1, 2, 4]), (false, false, vec![7]), (true, true, vec![1, 2, 4]), (false, true, vec![])]
    {
        let mut world = World::new(7);
        world.broken.extend(broken.then(|| "sysctl".to_owned()));
        world.apply(version("1", reset));
        world.settle();
        world.broken.clear();
        world.apply(version("2", reset));
        assert_eq!(batch_sizes(&mut world), second, "reset {reset}, broken {broken}");
    }
}

#[test]
fn an_overlap_goes_to_the_safest_strategy_then_the_smaller_ceiling_then_the_first_name() {
    let of = |growth| Some(BatchStrategy::new(growth));
    let mut rollout = paced(package("sysctl"), Allowance::Count(1), BatchStrategy::new(Growth::Fixed));
    rollout.deployment.as_mut().unwrap().compartments = vec![
        compartment("a-none", Allowance::Count(1), None),
        compartment("b-exponential", Allowance::Count(1), of(Growth::Exponential(2))),
        compartment("c-wide", Allowance::Count(9), of(Growth::Linear(1))),
        compartment("e-narrow", Allowance::Count(2), of(Growth::Linear(5))),
        compartment("d-narrow", Allowance::Count(2), of(Growth::Linear(9))),
        compartment("f-fixed", Allowance::Count(99), of(Growth::Fixed)),
    ];
    let order = ["f-fixed", "d-narrow", "e-narrow", "c-wide", "b-exponential", "a-none", DEFAULT_COMPARTMENT];
    let mut world = World::new(1);
    world.edit("n0", |node| node.labels = order.map(|name| (name.to_owned(), String::new())).into());
    world.apply(rollout);
    for name in order {
        world.operate();
        let homes: Vec<_> = compartments(&world).into_iter().filter(|c| c.matched > 0).map(|c| c.name).collect();
        assert_eq!(homes, [name]);
        world.edit("n0", |node| node.labels.remove(name));
    }
}

#[test]
fn a_nodes_order_stays_the_same_as_its_batch_mates_finish() {
    let mut world = World::applying(3, unlimited(rollout("kernel", [rebooting("kernel")])));
    let order = |world: &World| world.node("n2").state.record.holds[&ClaimId::Rollout("kernel".into())].order;
    world.operate();
    assert_eq!(order(&world), 2);
    while world.kubelet("n0") {
        world.operate();
    }
    world.restart();
    world.step();
    assert_eq!((world.reason("kernel", "n0"), order(&world)), (Reason::COMPLETE, 2));
}

#[test]
fn a_restarted_order_counts_from_zero_or_from_the_turns_under_way() {
    let order = |world: &World, node| world.node(node).state.record.holds[&ClaimId::Rollout("base".into())].order;
    let mut world = World::having(2, unlimited(base([rebooting("kernel")])));
    for (node, turn) in [("n0", 0), ("n1", 1)] {
        world.cluster.fleet_mut().restart_order("base");
        world.edit(node, |node| node.state.entries.clear());
        world.operate();
        assert_eq!(order(&world, node), turn);
    }
}

#[test]
fn a_new_leader_scores_a_batch_by_all_its_nodes() {
    let strategy = BatchStrategy::new(Growth::Fixed);
    let strategy = BatchStrategy { initial_batch: 5, batch_threshold: 80, failure_threshold: Some(1), ..strategy };
    let mut world = fleet(20, strategy, &[0]);
    world.until(|world| world.reason("tuning", "n1") == Reason::COMPLETE);
    world.restart();
    world.cluster.fleet_mut().restore("tuning", 5, &no_batches());
    world.settle();
    assert_eq!(compartments(&world)[0].completed, 19);
}

#[test]
fn a_stopped_rollout_still_uninstalls_when_it_is_deleted() {
    let strategy = BatchStrategy { failure_threshold: Some(1), ..BatchStrategy::new(Growth::Fixed) };
    let rollout = paced(removable(package("sysctl")), Allowance::Percent(100), strategy);
    let mut world = World::new(6);
    world.broken.insert("n1".to_owned());
    world.apply(rollout.clone());
    world.settle();
    assert!(compartments(&world)[0].is_stopped);
    world.broken.clear();
    world.apply(Rollout { deleting: true, ..rollout });
    world.settle();
    assert_eq!((world.count("sysctl uninstall"), world.status("tuning")), (2, Status::Complete));
}

fn any_strategy() -> impl Strategy<Value = BatchStrategy> {
    let growth = prop_oneof![
        Just(Growth::Fixed),
        (1..9_usize).prop_map(Growth::Linear),
        (2..5_usize).prop_map(Growth::Exponential)
    ];
    (growth, 1..30_usize, 1..=100_usize, proptest::option::of(1..4_usize), 1..=100_usize).prop_map(
        |(growth, initial_batch, batch_threshold, failure_threshold, safety_limit)| BatchStrategy {
            growth,
            initial_batch,
            batch_threshold,
            failure_threshold,
            safety_limit,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::properties::config() })]

    #[test]
    fn no_strategy_exceeds_its_budget(
        strategy in any_strategy(),
        budget in prop_oneof![(1..6_usize).prop_map(Allowance::Count), (1..=100_usize).prop_map(Allowance::Percent)],
        broken in proptest::collection::vec(proptest::bool::weighted(0.2), 1..14),
        reboots in any::<bool>(),
        moves in proptest::collection::vec(0..16_usize, 0..300),
    ) {
        let mut world = World::new(broken.len());
        let (names, ceiling) = (world.names(), budget.of(broken.len()));
        world.broken = names.iter().zip(&broken).filter(|(_, broken)| **broken).map(|(node, _)| node.clone()).collect();
        world.apply(paced(if reboots { rebooting("kernel") } else { package("sysctl") }, budget, strategy));
        for choice in moves {
            match choice {
                15 => world.restart(),
                node => _ = world.kubelet(&names[node % names.len()]),
            }
            world.now += jiff::SignedDuration::from_secs(3);
            while world.decide(false) {
                let is_taken = |node: &&String| {
                    world.is_cordoned(node) || world.facts(node).work_pods.values().any(|pod| pod.is_live())
                };
                prop_assert!(names.iter().filter(is_taken).count() <= ceiling);
            }
        }
    }
}

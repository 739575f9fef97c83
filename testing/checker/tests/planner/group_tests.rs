//! Tests that span nodes, and finding which node is at fault.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// A pool whose one test, `nccl`, runs on up to `size` nodes.
pub fn pool(nodes: usize, size: usize, budget: usize) -> World {
    let mut world = World::new(nodes);
    let mut policy = Policy { mode: Mode::Observe, ..evicting("default", Allowance::Count(budget)) };
    policy.validation.tests = vec![Test { nodes: size, ..Test::new("nccl") }];
    world.set_policy(policy);
    world
}

impl World {
    /// The in-memory cluster keeps each object with one node, so each has a request of its own name.
    pub fn test_all(&mut self) {
        self.names().iter().for_each(|node| _ = self.validate(node, node, Vec::new()));
    }

    pub fn assert_failed(&self, node: &str, words: &str) {
        self.assert_user_request(node, &ClaimId::Validation(node.to_owned()), UserRequestPhase::Failed, words);
    }

    /// Also through the waits for nodes that do not come.
    pub fn settle_tests(&mut self) {
        for _ in 0..4 {
            self.settle();
            self.wait(minutes(11));
        }
        self.settle();
    }

    fn with_bad(mut self, nodes: &[&str]) -> Self {
        self.bench.bad = nodes.iter().map(|node| (*node).to_owned()).collect();
        self
    }

    fn sizes(&self) -> Vec<usize> {
        let mut sizes = Vec::from_iter(self.bench.runs.values().map(|nodes| nodes.len()));
        sizes.sort();
        sizes
    }

    pub fn result(&self, node: &str) -> &'static str {
        self.node(node).state.record.results.values().next().map_or("none", |result| result.outcome.as_str())
    }
}

#[test]
fn one_bad_node_of_sixteen_is_found_in_twelve_tests_wherever_it_is_and_whatever_the_budget() {
    for (bad, budget) in (0..16).map(|bad| (format!("n{bad}"), if bad % 3 == 0 { 8 } else { 16 })) {
        let mut world = pool(16, 4, budget).with_bad(&[&bad]);
        world.test_all();
        world.settle();
        assert_eq!(world.out(), bad, "{budget}");
        assert!(world.bench.runs.len() <= 12, "{bad} {budget}: {:?}", world.sizes());
        world.assert_failed(&bad, "the validation nccl failed");
        assert!(world.names().iter().all(|node| *node == bad || world.result(node) == "passed"));
        world.assert_restart_writes_nothing();
    }
}

#[test]
fn a_small_budget_makes_smaller_groups_and_finds_it_too() {
    for (bad, budget) in [("n0", 3), ("n5", 3), ("n15", 3), ("n0", 4), ("n9", 4), ("n3", 5)] {
        let mut world = pool(16, 4, budget).with_bad(&[bad]);
        world.test_all();
        world.settle();
        assert_eq!(world.out(), bad, "{budget}");
        assert!(world.names().iter().all(|node| node == bad || world.result(node) == "passed"));
    }
}

#[test]
fn five_bad_nodes_of_232_are_found_in_sixty_tests_before_confirmation() {
    let bad = ["n100", "n140", "n201", "n37", "n8"];
    let mut world = pool(232, 15, 232).with_bad(&bad);
    world.test_all();
    world.settle();
    assert_eq!(world.out(), bad.join(" "));
    // Each culprit's first run with a good node finds it, and three more confirm that.
    let before_confirmation = world.bench.runs.len() - 3 * bad.len();
    assert!(before_confirmation <= 60, "{:?}", world.sizes());
    println!("{before_confirmation} tests before confirmation, and {} in all", world.bench.runs.len());
}

/// A good node that was paired with a bad one is the nearest to being blamed, so every seed has one.
#[test]
fn a_test_that_fails_by_chance_keeps_no_good_node_out() {
    let seeds = std::env::var("HAULOUT_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let bad = format!("n{}", seed % 8);
        let mut world = pool(8, 4, 8).with_bad(&[&bad]);
        world.bench.flakes = Some(seed);
        world.test_all();
        world.settle_tests();
        assert!(world.names().iter().all(|node| *node == bad || !world.is_cordoned(node)), "seed {seed}");
    }
}

#[test]
fn it_is_found_though_the_leader_keeps_changing() {
    let mut world = pool(8, 4, 8).with_bad(&["n6"]);
    world.test_all();
    while world.step() {
        world.restart();
    }
    assert_eq!(world.out(), "n6");
}

#[test]
fn if_everything_fails_the_nodes_return_and_the_request_stops() {
    for (size, budget) in [(4, 16), (4, 4), (1, 4)] {
        let mut world = pool(16, size, budget);
        world.broken.insert("nccl".to_owned());
        world.test_all();
        world.settle();
        assert_eq!((world.out().as_str(), world.count("cordon") <= budget + 2), ("", true), "{:?}", world.log);
        for node in world.names() {
            world.assert_failed(
                &node,
                if size > 1 { "the test or the network is at fault" } else { "the test or its floor" },
            );
        }
    }
}

#[test]
fn updated_nodes_stay_out_then_and_their_rollout_stops() {
    let mut world = pool(8, 4, 4);
    world.amend(|policy| policy.validation.after.insert(Trigger::Rollout).then_some(()).unwrap());
    world.broken.insert("nccl".to_owned());
    world.apply(limited(4, base([rebooting("driver")])));
    world.settle_tests();
    assert_eq!((world.out().as_str(), world.count("driver apply")), ("n0 n1 n2 n3", 4));
    assert!(world.reason("base", "n0").to_string().contains("the test or the network is at fault"));
    assert_eq!(world.status("base"), Status::Erroring);
}

#[test]
fn a_rollouts_batch_is_tested_together_and_groups_keep_to_their_racks() {
    let mut world = pool(6, 4, 6);
    for (index, node) in world.names().iter().enumerate() {
        world.edit(node, |node| node.labels = [("rack".to_owned(), format!("r{}", index % 2))].into_iter().collect());
    }
    world.amend(|policy| (policy.topology, policy.validation.after) = (racks(None, false), [Trigger::Rollout].into()));
    world.roll();
    world.settle();
    let groups = world.bench.runs.values().map(|nodes| Vec::from_iter(nodes.iter().cloned()).join(" "));
    assert_eq!(std::collections::BTreeSet::from_iter(groups), ["n0 n2 n4".to_owned(), "n1 n3 n5".to_owned()].into());
    assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 0));
}

#[test]
fn a_lone_node_borrows_an_idle_one_that_has_passed_and_evicts_nothing() {
    let mut world = pool(5, 4, 3);
    ["n2", "n3"].iter().for_each(|node| _ = world.validate(node, node, Vec::new()));
    world.settle();
    world.run_job("n2");
    world.add_workload("n3", Workload::default());
    world.log.clear();
    world.validate("n0", "lone", Vec::new());
    world.settle_with_restarts();
    assert_eq!(["n0", "n3"].map(|node| world.story(node)), [["cordon", "validate nccl", "uncordon"]; 2]);
    assert_eq!(world.log.len(), 6);
}

#[test]
fn a_bad_partner_gets_nobody_blamed_and_a_broken_network_neither() {
    let mut world = pool(4, 2, 4).with_bad(&["n1"]);
    world.validate("n0", "lone", Vec::new());
    world.settle();
    assert_eq!((world.out().as_str(), world.result("n0"), world.result("n1")), ("", "passed", "none"));

    world.broken.insert("nccl".to_owned());
    world.validate("n3", "n3", Vec::new());
    world.settle();
    world.assert_failed("n3", "the test or the network is at fault");
    assert_eq!(world.out(), "");
}

#[test]
fn with_no_node_to_borrow_it_runs_alone_and_only_a_pass_counts() {
    for (bad, result) in [(&[][..], "passed"), (&["n0"], "inconclusive")] {
        let mut world = pool(2, 2, 1).with_bad(bad);
        world.validate("n0", "lone", Vec::new());
        world.settle();
        assert_eq!(
            (world.sizes(), world.result("n0"), world.count("cordon"), world.cordoned()),
            (vec![1], result, 1, 0)
        );
    }
}

#[test]
fn a_group_that_cannot_start_in_full_gives_its_nodes_back_and_blames_nobody() {
    let mut world = pool(3, 3, 3).with_bad(&["n0"]);
    world.test_all();
    world.operate();
    world.change("n2", |facts| facts.work_pods.values_mut().for_each(|pod| pod.trouble = Some("no such image".into())));
    // The others give up waiting for it.
    ["n0", "n1", "n0", "n1"].iter().for_each(|node| _ = world.kubelet(node));
    world.wait(minutes(3));
    world.settle();
    for node in world.names() {
        world.assert_failed(&node, "could not run: no such image");
    }
    assert_eq!((world.out().as_str(), world.bench.runs.len()), ("", 1));
}

#[test]
fn an_uncordon_takes_a_partner_back_and_another_is_borrowed() {
    let mut world = pool(3, 2, 3);
    world.validate("n0", "lone", Vec::new());
    world.until_running("validate nccl");
    world.set_cordon("n1", false);
    world.settle();
    assert_eq!(
        (world.story("n1"), world.result("n0"), world.result("n2")),
        (vec!["cordon", "validate nccl"], "passed", "passed")
    );
}

fn with_slow(node: &str, budget: usize) -> World {
    let mut world = pool(16, 4, budget);
    world.amend(|policy| policy.validation.tests[0].output = Some(Format::NcclTests));
    world.bench.speeds.insert(node.to_owned(), 60.0);
    world.test_all();
    world.settle();
    world
}

#[test]
fn a_slow_node_is_found_through_its_groups_figures_even_if_that_went_first() {
    for (slow, budget) in [("n11", 16), ("n0", 4), ("n11", 4)] {
        let world = with_slow(slow, budget);
        assert_eq!((world.out().as_str(), world.result(slow)), (slow, "slow"), "{budget}");
        world.assert_failed(slow, "busbw is 60 GB/s, 40% below the median of 100");
    }
}

#[test]
fn a_pass_alone_does_not_clear_a_node_that_failed_with_others() {
    let mut world = with_slow("n11", 16);
    world.names().iter().filter(|node| *node != "n11").for_each(|node| world.run_job(node));
    world.bench.speeds.clear();
    world.validate("n11", "again", Vec::new());
    world.settle_tests();
    assert_eq!((world.sizes()[0], world.result("n11")), (1, "slow"));
}

#[test]
fn a_partner_is_not_kept_for_a_suspect_that_has_died() {
    let mut world = pool(4, 2, 4).with_bad(&["n0"]);
    world.validate("n0", "lone", Vec::new());
    world.until(|world| {
        world.node("n0").state.record.holds.values().any(|it| it.validation.failures("nccl").count() > 0)
    });
    world.edit("n0", |node| node.ready = false);
    world.settle_tests();
    assert_eq!(world.cordoned(), 1);
}

//! Judging figures, and testing idle nodes.

use haulout_planner::*;

use crate::group_tests::pool;
use crate::specs::*;
use crate::world::World;

const TEST: &str = "validate nccl";

fn measuring(nodes: usize, budget: usize, slow: &[&str]) -> World {
    let mut world = pool(nodes, 1, budget);
    world.amend(|policy| policy.validation.tests[0].output = Some(Format::Figures));
    world.bench.speeds = slow.iter().map(|node| ((*node).to_owned(), 50.0)).collect();
    world
}

fn idling(nodes: usize, slow: &[&str]) -> World {
    let mut world = measuring(nodes, 1, slow);
    let idle = IdleTests { every: minutes(600), at_once: 2, tests: Vec::new() };
    world.amend(|policy| (policy.mode, policy.validation.idle) = (Mode::Quarantine, Some(idle.clone())));
    world
}

impl World {
    fn under_test(&self) -> String {
        let has_pod = |node: &String| self.facts(node).work_pods.values().any(|pod| pod.is_live() && !pod.leaving);
        Vec::from_iter(self.names().into_iter().filter(has_pod)).join(" ")
    }

    pub fn run_job(&mut self, node: &str) {
        self.add_workload(node, Workload { gpus: Gpus::Unknown, job: Some("train".into()), ..Workload::default() });
        self.change(node, |facts| facts.occupancy.is_busy = true);
    }
}

#[test]
fn a_slow_node_is_tested_twice_and_stays_out_even_if_it_went_first_and_alone() {
    for (slow, budget) in [("n0", 1), ("n1", 2), ("n0", 5), ("n4", 1)] {
        let mut world = measuring(5, budget, &[slow]);
        world.test_all();
        world.settle();
        let runs = world.story(slow).iter().filter(|it| **it == TEST).count();
        assert_eq!((world.out().as_str(), world.result(slow), runs), (slow, "slow", 2), "{:?}", world.log);
    }
}

#[test]
fn one_slow_run_is_forgiven() {
    let mut world = measuring(4, 4, &["n2"]);
    world.test_all();
    world.until(|world| world.count(TEST) == 5);
    world.bench.speeds.clear();
    world.settle();
    assert_eq!((world.out().as_str(), world.result("n2")), ("", "passed"));
}

#[test]
fn unlike_nodes_and_other_versions_of_the_test_are_not_compared() {
    let mut world = measuring(4, 4, &["n2"]);
    world.edit("n2", |node| node.gpus = 4);
    world.test_all();
    world.settle();
    world.amend(|policy| policy.validation.tests[0].revision = "other".to_owned());
    world.bench.speeds.insert("n0".to_owned(), 10.0);
    world.validate("n0", "again", Vec::new());
    world.settle();
    assert_eq!((world.out().as_str(), world.count(TEST)), ("", 5));
}

#[test]
fn a_floor_needs_no_other_node_but_one_that_all_miss_blames_none() {
    for (nodes, out) in [(1, "n0"), (4, "")] {
        let mut world = measuring(nodes, 4, &[]);
        world.amend(|policy| {
            policy.validation.tests[0].floors = [("busbw".to_owned(), Value::new(400.0).unwrap())].into()
        });
        world.test_all();
        world.settle();
        assert_eq!(world.out(), out);
        world.assert_failed("n0", "below the floor of 400");
    }
}

#[test]
fn output_that_cannot_be_read_is_no_pass_and_no_fault() {
    let mut world = measuring(1, 1, &[]);
    world.bench.is_garbled = true;
    world.test_all();
    assert_eq!(world.sequel(), ["cordon", TEST, "uncordon"]);
    world.assert_failed("n0", "the log has no result");
    assert_eq!(world.result("n0"), "not run");
}

#[test]
fn a_slow_node_is_repaired_like_any_faulty_one_and_must_then_pass() {
    let mut world = measuring(4, 4, &["n2"]);
    world.amend(|policy| (policy.mode, policy.repair) = (Mode::Repair, RepairPolicy::default()));
    world.test_all();
    world.until(|world| world.count("down") == 1);
    let mut incurable = world.clone();
    world.bench.speeds.clear();
    world.settle_with_restarts();
    assert_eq!(world.story("n2"), ["cordon", TEST, TEST, "repair", "down", TEST, "uncordon", "Recovered"]);

    incurable.settle();
    incurable.assert_incident("n2", Phase::NeedsPerson, "2 of 2 attempts");
    incurable.set_cordon("n2", false);
    incurable.settle();
    assert_eq!((incurable.out().as_str(), incurable.node("n2").state.record.test_faults().count()), ("", 0));
}

#[test]
fn the_built_in_test_only_reports() {
    let mut world = measuring(4, 4, &["n2"]);
    world.names().iter().for_each(|node| _ = world.validate(node, node, vec![Test::BUILT_IN.to_owned()]));
    world.settle();
    assert_eq!(
        (world.out().as_str(), world.result("n2"), world.node("n2").state.record.test_faults().count()),
        ("", "slow", 0)
    );
}

#[test]
fn a_failure_of_the_built_in_test_stands_until_it_passes_on_the_drained_node() {
    let mut world = measuring(2, 2, &[]);
    world.bench.bad.insert("n0".to_owned());
    let test = |world: &mut World, request| {
        world.validate("n0", request, vec![Test::BUILT_IN.to_owned()]);
        world.settle();
        world.result("n0")
    };
    world.validate("n1", "well", vec![Test::BUILT_IN.to_owned()]);
    assert_eq!(test(&mut world, "first"), "failed");

    world.bench.bad.clear();
    let idle = IdleTests { every: minutes(600), at_once: 2, tests: vec![Test::BUILT_IN.to_owned()] };
    world.amend(|policy| policy.validation.idle = Some(idle.clone()));
    let runs = world.bench.runs.len();
    world.now += minutes(601);
    world.settle();
    assert_eq!((world.bench.runs.len() - runs, world.result("n0")), (2, "failed"));
    assert_eq!(test(&mut world, "second"), "passed");
}

#[test]
fn idle_nodes_are_tested_a_few_at_a_time_and_those_tested_longest_ago_first() {
    let mut world = idling(5, &[]);
    world.run_job("n1");
    world.operate();
    assert_eq!(world.under_test(), "n0 n2");
    assert!(world.names().iter().all(|node| !world.is_cordoned(node)));
    world.settle_with_restarts();
    assert_eq!((world.count(TEST), world.log.len()), (4, 4));

    world.change("n1", |facts| (facts.workloads, facts.occupancy) = (Some(Default::default()), Occupancy::default()));
    world.now += minutes(601);
    world.operate();
    assert_eq!(world.under_test(), "n0 n1");
}

#[test]
fn an_idle_time_test_gives_way_to_everything_and_then_counts_for_nothing() {
    let ways: [fn(&mut World); 5] = [
        |world| world.run_job("n0"),
        |world| world.cluster.fleet_mut().set_jobs_waiting(true),
        |world| world.set_cordon("n0", true),
        |world| world.apply(base([package("sysctl")])),
        |world| _ = world.suffer(fault(REBOOT)),
    ];
    for (index, way) in ways.into_iter().enumerate() {
        let mut world = idling(1, &[]);
        world.until_running(TEST);
        let pod = world.facts("n0").work_pods.keys().next().unwrap().clone();
        world.hangs = true;
        way(&mut world);
        world.operate();
        assert!(world.facts("n0").work_pods.get(&pod).is_none_or(|pod| pod.leaving), "{index}");
        assert_eq!(world.result("n0"), "none", "{index}");
    }
}

#[test]
fn a_preempted_test_that_exits_with_0_is_no_pass() {
    let mut world = idling(1, &[]);
    world.until_running(TEST);
    let preempt = |pod: &mut WorkPod| (pod.phase, pod.leaving) = (PodPhase::Succeeded, true);
    world.change("n0", |facts| facts.work_pods.values_mut().map(Box::as_mut).for_each(preempt));
    world.operate();
    assert_eq!(world.result("n0"), "none");
}

#[test]
fn an_idle_node_that_is_slow_twice_is_quarantined_but_a_test_that_never_worked_takes_none() {
    let mut world = idling(5, &["n3"]);
    world.settle_with_restarts();
    assert_eq!(world.story("n3"), [TEST, TEST, "cordon"]);
    world.assert_incident("n3", Phase::Quarantined, "");

    let mut world = idling(5, &[]);
    world.bench.bad = world.names().into_iter().collect();
    world.settle();
    assert_eq!((world.count("cordon"), world.result("n4")), (0, "inconclusive"));
}

#[test]
fn a_failed_preflight_check_only_brings_our_own_test_forward_and_at_most_hourly() {
    let mut world = measuring(1, 1, &[]);
    world.operate();
    for (wait, runs) in [(0, 1), (10, 1), (51, 2)] {
        world.wait(minutes(wait));
        world.cluster.fleet_mut().note_failed_preflight("n0", world.now);
        world.settle();
        assert_eq!(world.story("n0"), vec![TEST; runs]);
    }
}

#[test]
fn an_idle_node_that_shares_its_host_is_only_shown_as_slow() {
    let mut world = idling(5, &["n3"]);
    world.add_workload("n3", Workload::default());
    world.settle();
    assert_eq!((world.result("n3"), world.count("cordon")), ("slow", 0));
}

#[test]
fn an_idle_time_test_that_has_ceased_to_work_takes_no_node() {
    let mut world = idling(5, &[]);
    world.settle();
    world.bench.bad = world.names().into_iter().collect();
    world.wait(minutes(601));
    world.settle_tests();
    assert_eq!((world.count("cordon"), world.result("n0")), (0, "inconclusive"));
}

#[test]
fn a_changed_test_that_cannot_run_is_not_repeated_for_ever_on_a_node_that_once_failed() {
    let mut world = idling(5, &["n3"]);
    world.add_workload("n3", Workload::default());
    world.settle();
    world.bench.is_garbled = true;
    world.amend(|policy| policy.validation.tests[0].revision = "other".to_owned());
    world.settle();
    assert_eq!((world.story("n3"), world.result("n3")), (vec![TEST; 3], "slow"));
}

#[test]
fn the_time_limit_runs_from_when_the_image_has_been_pulled() {
    let mut world = measuring(1, 1, &[]);
    world.test_all();
    world.operate();
    world.wait(minutes(20));
    world.kubelet("n0");
    world.wait(minutes(20));
    world.operate();
    assert_eq!((world.under_test().as_str(), world.count(TEST)), ("n0", 1));
    assert!(world.node("n0").state.record.holds.values().all(|hold| hold.validation.attempts.is_empty()));
}

#[test]
fn a_slow_node_returns_once_it_is_resumed_and_passes() {
    let mut world = measuring(4, 4, &["n2"]);
    world.amend(|policy| policy.mode = Mode::Quarantine);
    world.test_all();
    world.settle();
    world.bench.speeds.clear();
    world.edit("n2", |node| node.state.resume = true);
    world.settle();
    assert_eq!((world.out().as_str(), world.result("n2")), ("", "passed"));
}

//! Waiting for jobs must neither stall a rollout nor keep the budget from work that can begin.

use haulout_controller::Forecast;
use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One node for each letter. `.` is idle, and any other letter is a job.
fn fleet(layout: &str, limit: usize) -> World {
    let mut world = World::repairing(layout.len(), |policy| {
        (policy.max_unavailable, policy.drain.mode) = (Allowance::Count(limit), DrainMode::AllowCompletion);
    });
    occupy(&mut world, layout);
    world
}

fn occupy(world: &mut World, layout: &str) {
    for (index, name) in layout.chars().enumerate().filter(|(_, name)| *name != '.') {
        world.add_workload(&format!("n{index}"), job(&name.to_string()));
    }
}

/// The same nodes, limited to one at a time by a policy, by the rollout's own budget, by its strategy and by default.
fn under_each_budget(layout: &str) -> Vec<World> {
    let strategy = Some(BatchStrategy::new(Growth::Exponential(2)));
    let driver = || base([rebooting("driver")]);
    let rollouts = [
        driver(),
        limited(1, driver()),
        Rollout { deployment: deployment(Allowance::Count(1), strategy), ..driver() },
        driver(),
    ];
    let worlds = rollouts.into_iter().enumerate().map(|(index, rollout)| {
        let mut world = fleet(layout, 1);
        if index > 0 {
            world.remove_policy();
        }
        world.apply(rollout);
        world
    });
    worlds.collect()
}

fn updated(world: &World) -> String {
    let names = world.names().into_iter();
    names.filter(|node| world.reason("base", node) == Reason::COMPLETE).collect::<Vec<_>>().join(" ")
}

#[test]
fn job_01_idle_nodes_go_first_and_one_busy_node_then_stops_taking_work() {
    for (mut world, restarts) in under_each_budget("ab.c.").into_iter().zip([false, true, true, false]) {
        assert_eq!(world.waves(restarts), ["n2", "n4", "n0"]);
        let [waiting, busy] = ["n0", "n1"].map(|node| world.reason("base", node).explain(&base([]).claim(), node));
        assert!(waiting.contains("part of the job ml/a") && waiting.contains("jobs.deadline"), "{waiting}");
        assert!(busy.contains("runs the job ml/b") && busy.contains("jobs.deadline"), "{busy}");
        assert_eq!((world.count("evict"), world.status("base")), (0, Status::InProgress));
        world.assert_restart_writes_nothing();
    }
}

#[test]
fn a_node_that_falls_idle_takes_the_room_of_one_that_only_waits() {
    for mut world in under_each_budget("abc") {
        assert_eq!(world.waves(false), ["n0"]);
        world.end_workloads("n2", true);
        assert_eq!((world.waves(false), updated(&world)), (vec!["n2".to_owned(), "n0".to_owned()], "n2".to_owned()));
    }
}

#[test]
fn a_node_that_waits_for_a_later_rollout_leaves_its_slot_to_an_earlier_one() {
    let mut world = fleet("ab", 1);
    world.edit("n1", |node| node.labels.insert("pool".into(), "first".into()));
    world.apply(Rollout { priority: 300, ..rollout("later", [rebooting("kernel")]) });
    assert_eq!(world.waves(false), ["n0"]);
    world.apply(Rollout { barrier: true, selector: Selector::equals("pool", "first"), ..base([rebooting("driver")]) });
    assert_eq!((world.waves(false), world.is_cordoned("n0")), (vec!["n1".to_owned()], false));
}

#[test]
fn a_fault_a_request_and_another_rollouts_idle_node_take_the_room_of_one_that_only_waits() {
    let starts: [fn(&mut World); 3] = [
        |world| world.raise_fault("n1"),
        |world| world.ask("n1", RequestKind::Reboot, "mine"),
        |world| world.apply(rollout("kernel", [rebooting("kernel")])),
    ];
    for start in starts {
        let mut world = fleet("a.", 1);
        world.roll();
        world.settle();
        start(&mut world);
        world.settle();
        world.recover("n1");
        assert_eq!((world.story("n0"), world.count("down")), (vec!["cordon", "uncordon", "cordon"], 2));
    }
}

#[test]
fn a_cluster_that_is_always_full_gets_its_rollout_a_few_nodes_at_a_time() {
    let mut world = fleet(&"a".repeat(40), 6);
    world.roll();
    for round in 1..=14 {
        world.settle();
        let out = world.out();
        assert_eq!(world.cordoned(), 3.min(40 - 3 * (round - 1)), "{out}");
        // A node that is in service gets its next job at once, so only those that are cordoned ever fall idle.
        out.split(' ').for_each(|node| world.end_workloads(node, true));
    }
    world.settle();
    assert_eq!((world.status("base"), world.count("evict"), world.count("cordon")), (Status::Complete, 0, 40));
}

#[test]
fn nodes_whose_jobs_end_together_still_keep_to_the_strategy() {
    let strategy = Some(BatchStrategy::new(Growth::Exponential(2)));
    let mut world = fleet(&"a".repeat(30), 30);
    world.apply(Rollout { deployment: deployment(Allowance::default(), strategy), ..base([rebooting("driver")]) });
    world.settle();
    assert_eq!(world.cordoned(), 3);
    world.names().iter().for_each(|node| world.end_workloads(node, true));
    world.operate();
    assert_eq!(world.count("driver apply"), 1);
}

#[test]
fn a_job_that_lands_just_before_the_cordon_does_not_hold_up_the_batch() {
    for mut world in under_each_budget("..") {
        world.until_cordoned("n0");
        occupy(&mut world, "a");
        world.settle();
        assert_eq!((updated(&world).as_str(), world.out().as_str(), world.count("evict")), ("n1", "n0", 0));
    }
}

fn racked(layout: &str, max_domains: Option<usize>, limit: usize) -> World {
    let mut world = fleet(layout, limit);
    world.amend(|policy| policy.topology = racks(max_domains, true));
    world.deal(layout.len() / 2);
    world.roll();
    world
}

#[test]
fn job_08_an_idle_rack_goes_first_and_the_busy_one_is_not_cordoned_meanwhile() {
    for (max_domains, limit) in [(Some(1), 4), (None, 2), (None, 4)] {
        for restarts in [false, true] {
            // The racks are `n0 n2` and `n1 n3`, and only one node of the first is busy.
            let mut world = racked("a...", max_domains, limit);
            assert_eq!(world.waves(restarts), ["n1 n3", "n0 n2", "n0"]);
            assert_eq!(updated(&world), "n1 n2 n3");
        }
    }
}

#[test]
fn a_rack_that_falls_idle_takes_the_turn_of_one_that_only_waits() {
    for (max_domains, limit, first) in [(Some(1), 6, "n2 n5"), (None, 2, "n2 n5"), (None, 3, "n0 n2 n5")] {
        let mut world = racked("abcabc", max_domains, limit);
        assert_eq!(world.waves(false), ["n0 n3"]);
        ["n2", "n5"].iter().for_each(|node| world.end_workloads(node, true));
        assert_eq!(world.waves(false), [first, "n0 n3"]);
    }
}

#[test]
fn a_request_that_only_waits_gives_way_to_an_idle_node_and_to_a_fault() {
    let mut world = fleet("a..", 1);
    world.ask("n0", RequestKind::Reboot, "first");
    world.settle();
    world.ask("n1", RequestKind::Reboot, "second");
    assert_eq!(world.waves(false), ["n1", "n0"]);
    world.raise_fault("n2");
    assert_eq!(world.waves(false), ["n2"]);
    world.recover("n2");
    world.vacate("n0");
    assert_eq!(world.progress("n0", "first"), Some(&RequestProgress::Succeeded));
}

#[test]
fn a_waiting_node_that_could_not_return_is_not_displaced() {
    let mut world = fleet("a.", 1);
    world.ask("n0", RequestKind::Reboot, "first");
    world.settle();
    world.set_label("n0", "nvidia.com/gpu.deploy.device-plugin", "paused-for-mig-change");
    world.ask("n1", RequestKind::Reboot, "second");
    world.settle();
    assert!(world.is_cordoned("n0") && !world.is_cordoned("n1"));
    assert!(!world.node("n0").state.record.holds.contains_key(&ClaimId::Return));
    world.set_label("n0", "nvidia.com/gpu.deploy.device-plugin", "true");
    assert_eq!(world.waves(false), ["n1", "n0"]);
}

#[test]
fn two_requests_whose_pods_the_pod_index_does_not_see_do_not_displace_each_other() {
    let mut world = fleet("..", 1);
    for node in world.names() {
        world.add_workload(&node, Workload::default());
        world.ask(&node, RequestKind::Reboot, &node);
    }
    world.settle();
    assert_eq!(world.count("cordon"), 1);
}

#[test]
fn after_the_deadline_a_job_gets_its_notice_and_is_evicted() {
    // The longer of the two holds.
    for (of_policy, of_rollout) in [(Some(DAY), None), (None, Some(DAY)), (Some(DAY), Some(DAY / 2))] {
        let mut world = fleet("a", 1);
        world.amend(|policy| (policy.jobs.deadline, policy.jobs.notice) = (of_policy, minutes(10)));
        world.roll();
        world.mark(|rollout| rollout.drain.job_deadline = of_rollout);
        world.operate();
        world.wait(DAY - minutes(1));
        world.assert_restart_writes_nothing();
        assert!(world.reason("base", "n0").to_string().contains("with a deadline of 1970-01-02"));
        world.wait(minutes(2));
        assert_eq!(world.story("n0"), ["cordon", "notice"]);
        world.wait(minutes(11));
        world.settle();
        assert_eq!((world.count("evict"), world.status("base")), (1, Status::Complete));
    }
}

#[test]
fn a_deadline_of_zero_gives_busy_nodes_the_whole_budget_and_still_spares_a_protected_pod() {
    let mut world = fleet("abcd.", 4);
    world.add_workload("n4", protected());
    world.amend(|policy| policy.jobs.deadline = Some(SignedDuration::ZERO));
    world.roll();
    assert_eq!((world.waves(false), world.count("evict")), (vec!["n0 n1 n2 n3".to_owned(), "n4".to_owned()], 4));
}

#[test]
fn a_deadline_that_falls_in_a_freeze_waits_for_its_end() {
    let mut world = fleet("a", 1);
    let calendar = frozen(world.now + DAY / 2, world.now + DAY * 3, "paper");
    world.amend(|policy| (policy.jobs.deadline, policy.calendar) = (Some(DAY), Some(calendar)));
    world.roll();
    world.operate();
    world.wait(DAY * 2);
    assert_eq!(world.story("n0"), ["cordon"]);
    world.wait(DAY);
    assert_eq!(world.story("n0"), ["cordon", "evict"]);
}

#[test]
fn a_forecast_names_the_jobs_and_evicts_none() {
    let mut world = fleet("a.b", 1);
    world.roll();
    let Forecast { steps, stalls, .. } = haulout_controller::forecast(world.observer(), world.now);
    let order: Vec<_> = steps.iter().map(|it| (it.node.as_str(), it.awaited.len(), it.evicted.len())).collect();
    assert_eq!((order, stalls), (vec![("n1", 0, 0), ("n0", 1, 0), ("n2", 1, 0)], vec![]));
}

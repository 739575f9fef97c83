//! Pause, disable, barriers, taints and the ignore label.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn later() -> Rollout {
    Rollout { priority: 300, ..rollout("later", [package("logging")]) }
}

fn at_work(package: Package) -> World {
    let mut world = World::new(1);
    let stage = format!("{} apply", package.name);
    world.apply(base([package]));
    world.apply(later());
    world.until_running(&stage);
    world
}

fn taint(effect: &str) -> Taint {
    Taint { key: "nvidia.com/gpu".into(), value: "present".into(), effect: effect.into() }
}

#[test]
fn job_10_a_pause_lets_the_running_step_end_starts_no_other_and_holds_later_rollouts() {
    let mut world = at_work(rebooting("driver"));
    world.mark(|rollout| rollout.paused = true);
    world.operate();
    assert!(matches!(world.live_pods("n0")[..], [WorkPod { leaving: false, .. }]));
    assert_eq!((world.sequel(), world.state()), (vec![], vec!["driver|1.0.0 config complete".to_owned()]));
    assert_eq!((world.status("base"), world.status("later")), (Status::Paused, Status::Waiting));

    world.mark(|rollout| rollout.paused = false);
    assert_eq!(world.sequel()[..3], UPDATE[1..]);
}

#[test]
fn a_pause_withdraws_a_reboot_that_has_not_been_issued() {
    let mut world = at_work(rebooting("driver"));
    world.until(|world| world.count("driver Reboot") == 1);
    world.mark(|rollout| rollout.paused = true);
    assert_eq!(world.sequel(), NOTHING);
    world.mark(|rollout| rollout.paused = false);
    world.settle();
    assert_eq!((world.count("down"), world.status("base")), (1, Status::Complete));
}

#[test]
fn a_finished_rollout_reads_paused_but_its_nodes_stay_complete_and_hold_nothing_back() {
    let mut world = World::having(1, base([package("tuning")]));
    world.mark(|rollout| rollout.paused = true);
    assert_eq!(world.run(later()), ["logging apply"]);
    assert_eq!((world.status("base"), world.reason("base", "n0")), (Status::Paused, Reason::COMPLETE));
}

#[test]
fn disable_lets_running_work_end_starts_nothing_new_and_lets_later_rollouts_pass() {
    let mut world = at_work(rebooting("driver"));
    world.mark(|rollout| rollout.disabled = true);
    assert_eq!(world.sequel(), ["logging apply"]);
    assert_eq!(world.state(), ["driver|1.0.0 config complete"]);
    assert_eq!((world.status("base"), world.status("later")), (Status::Disabled, Status::Complete));
    world.mark(|rollout| rollout.disabled = false);
    assert_eq!(world.sequel(), ["driver Reboot", "down", "driver post-interrupt", "uncordon"]);
}

#[test]
fn disable_does_not_undo_a_pause() {
    let mut world = World::new(1);
    assert_eq!(world.run(Rollout { paused: true, disabled: true, ..base([package("tuning")]) }), NOTHING);
    assert_eq!(world.status("base"), Status::Paused);
}

#[test]
fn a_barrier_holds_even_nodes_that_it_does_not_select_and_an_ignored_node_keeps_it_shut() {
    let mut world = World::new(2);
    world.edit("n1", |node| (node.ignored, node.labels) = (true, [("pool".into(), "a".into())].into()));
    world.apply(Rollout { barrier: true, selector: Selector::equals("pool", "a"), ..base([package("tuning")]) });
    assert_eq!(world.run(later()), NOTHING);
    assert_eq!((world.status("base"), world.reason("later", "n0").status()), (Status::Blocked, Status::Waiting));
    world.edit("n1", |node| node.ignored = false);
    assert_eq!(world.sequel(), ["logging apply"]);
    assert_eq!(world.log[0], ("n1".into(), "tuning apply".into()));
}

#[test]
fn a_disabled_barrier_is_open() {
    let mut world = World::applying(1, Rollout { barrier: true, disabled: true, ..base([package("tuning")]) });
    assert_eq!(world.run(later()), ["logging apply"]);
}

#[test]
fn ignoring_a_node_cancels_nothing_starts_nothing_and_does_not_uncordon() {
    let mut world = at_work(rebooting("driver"));
    world.edit("n0", |node| node.ignored = true);
    assert_eq!(world.sequel(), NOTHING);
    assert_eq!(world.state(), ["driver|1.0.0 config complete"]);
    assert_eq!((world.reason("base", "n0"), world.is_cordoned("n0")), (Reason::Person(Person::Ignored), true));
}

#[test]
fn a_gpu_taint_blocks_until_it_is_tolerated() {
    let mut world = World::new(1);
    world.edit("n0", |node| _ = node.state.taints.insert(taint("NoSchedule")));
    assert_eq!(world.run(base([package("tuning")])), NOTHING);
    assert_eq!(world.reason("base", "n0"), Reason::Person(Person::Untolerated(taint("NoSchedule"))));
    let tolerations = vec![Toleration { key: Some("nvidia.com/gpu".into()), ..Toleration::default() }];
    assert_eq!(world.run(Rollout { tolerations, ..base([package("tuning")]) }), ["tuning apply"]);
}

#[test]
fn prefer_no_schedule_does_not_block() {
    let mut world = World::new(1);
    world.edit("n0", |node| _ = node.state.taints.insert(taint("PreferNoSchedule")));
    assert_eq!(world.run(base([package("tuning")])), ["tuning apply"]);
}

#[test]
fn a_nodes_order_stays_the_same_as_its_batch_mates_finish() {
    let mut world = World::applying(3, unlimited(base([rebooting("driver")])));
    world.operate();
    let order = |world: &World| world.node("n2").state.record.holds[&base([]).claim()].order;
    assert_eq!(order(&world), 2);
    while world.kubelet("n0") | world.kubelet("n1") {
        world.restart();
        world.operate();
    }
    assert_eq!((world.reason("base", "n0"), order(&world)), (Reason::COMPLETE, 2));
}

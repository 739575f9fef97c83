//! The order of a rollout's packages on one node, and the interrupts that they share.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn interrupting(name: &str, interrupt: Interrupt) -> Package {
    Package { interrupt: Some(interrupt), ..package(name) }
}

/// The one interrupt that packages with these interrupts come to share.
fn merged(interrupts: impl IntoIterator<Item = Interrupt>) -> Interrupt {
    let mut world = World::new(1);
    world.apply(base(["a", "b", "c"].into_iter().zip(interrupts).map(|(name, i)| interrupting(name, i))));
    world.until(|world| world.entries().values().any(|entry| entry.stage == Stage::Interrupt));
    match &Vec::from_iter(world.node("n0").state.record.runs.values().map(Box::as_ref))[..] {
        [Run { task: Task::Interrupt { interrupt, .. }, .. }] => interrupt.clone(),
        runs => panic!("not one interrupt: {runs:?}"),
    }
}

#[test]
fn ready_packages_run_together_and_start_in_name_order() {
    let mut world = World::applying(1, base([package("b"), package("a")]));
    world.operate();
    assert_eq!(world.story("n0"), ["a apply", "b apply"]);
}

#[test]
fn serial_runs_one_package_at_a_time() {
    let mut world = World::new(1);
    world.apply(Rollout { serial: true, ..base([package("a"), rebooting("b"), package("c")]) });
    world.until(|world| {
        assert!(world.live_pods("n0").len() <= 1);
        world.status("base") == Status::Complete
    });
    let story = ["a apply", "cordon", "b apply", "b Reboot", "down", "b post-interrupt", "c apply", "uncordon"];
    assert_eq!(world.story("n0"), story);
}

#[test]
fn a_package_waits_for_its_dependency_interrupt_included() {
    let story = World::new(1).run(base([needing("b", package("a")), rebooting("b")]));
    assert_eq!(story, ["cordon", "b apply", "b Reboot", "down", "b post-interrupt", "a apply", "uncordon"]);
}

#[test]
fn an_uninstall_does_not_cascade_and_blocks_only_an_unfinished_dependent() {
    let mut world = World::having(1, base([needing("b", package("a")), removable(package("b"))]));
    assert_eq!(world.run(base([needing("b", package("a")), removed(package("b"))])), ["b uninstall"]);
    assert_eq!(world.status("base"), Status::Complete);
    assert_eq!(world.run(base([needing("b", at("2.0.0", package("a"))), removed(package("b"))])), NOTHING);
    let blocked = Reason::Person(Person::DependencyUninstalled { package: "a".into(), dependency: "b".into() });
    assert_eq!(world.reason("base", "n0"), blocked);
}

#[test]
fn a_deletion_uninstalls_a_dependent_before_its_dependency() {
    let mut world = World::having(1, base([removable(package("a")), needing("a", removable(package("b")))]));
    world.mark(|rollout| rollout.deleting = true);
    assert_eq!(world.sequel(), ["b uninstall", "a uninstall"]);
}

#[test]
fn the_first_package_of_the_top_rank_owns_the_shared_interrupt_and_each_runs_its_post_interrupt() {
    let mut world = World::new(1);
    world.apply(base([interrupting("a", service("containerd")), rebooting("b"), rebooting("c")]));
    world.until(|world| world.count("b Reboot") == 1);
    let shown = ["a|1.0.0 interrupt skipped", "b|1.0.0 interrupt in_progress", "c|1.0.0 interrupt skipped"];
    assert_eq!(world.state(), shown);
    assert_eq!(world.sequel(), ["down", "a post-interrupt", "b post-interrupt", "c post-interrupt", "uncordon"]);
}

#[test]
fn service_lists_are_united_and_outrank_a_noop() {
    let interrupt = merged([interrupt(InterruptKind::Noop), service("kubelet"), service("containerd")]);
    assert_eq!(interrupt.kind, InterruptKind::Service);
    assert_eq!(Vec::from_iter(interrupt.services), ["containerd", "kubelet"]);
}

#[test]
fn restart_all_services_does_not_displace_a_service_restart() {
    let interrupt = merged([interrupt(InterruptKind::RestartAllServices), service("containerd")]);
    assert_eq!(interrupt, Interrupt { kind: InterruptKind::RestartAllServices, ..service("containerd") });
}

#[test]
fn an_interrupt_waits_for_all_package_work_on_the_node() {
    let mut world = World::new(1);
    world.broken.insert("b".into());
    world.apply(base([rebooting("a"), rebooting("b")]));
    world.until(|world| world.state() == ["a|1.0.0 config complete", "b|1.0.0 apply erroring"]);
    assert_eq!(world.count("a Reboot"), 0);
    world.broken.clear();
    world.settle();
    assert_eq!((world.count("down"), world.status("base")), (1, Status::Complete));
}

#[test]
fn nothing_merges_across_rollouts_and_equal_priorities_go_by_name() {
    let mut world = World::applying(1, rollout("second", [rebooting("a")]));
    let story = world.run(rollout("first", [rebooting("b")]));
    assert_eq!(story[1..5], ["b apply", "b Reboot", "down", "b post-interrupt"]);
    assert_eq!(story[5..], ["a apply", "a Reboot", "down", "a post-interrupt", "uncordon"]);
}

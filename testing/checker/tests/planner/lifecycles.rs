//! The order of stages for each thing that can happen to a package.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// What a rebooting `driver` goes through when it starts with `stage`. Config shares a pod with apply or upgrade.
fn with_reboot(stage: &str) -> Vec<String> {
    ["cordon", &format!("driver {stage}"), "driver Reboot", "down", "driver post-interrupt", "uncordon"]
        .map(str::to_owned)
        .into()
}

const UNINSTALL: [&str; 5] = ["cordon", "driver uninstall", "driver Reboot", "down", "uncordon"];

fn driver() -> Package {
    removable(rebooting("driver"))
}

#[test]
fn an_install_ends_at_config_when_no_interrupt_is_due() {
    let mut world = World::new(1);
    assert_eq!(world.run(base([package("tuning")])), ["tuning apply"]);
    assert_eq!(world.state(), ["tuning|1.0.0 config complete"]);
}

#[test]
fn an_install_that_interrupts_prepares_first_and_ends_at_post_interrupt() {
    let mut world = World::new(1);
    world.add_workload("n0", Workload::default());
    let story = ["cordon", "evict", "driver apply", "driver Reboot", "down", "driver post-interrupt", "uncordon"];
    assert_eq!(world.run(base([driver()])), story);
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);
    assert!(world.entries().values().all(|entry| !entry.interrupt_pending));
}

#[test]
fn a_higher_version_upgrades_with_no_apply_and_the_old_entry_goes_when_that_succeeds() {
    let mut world = World::having(1, base([at("1.9.0", driver())]));
    world.apply(base([at("1.10.0", driver())]));
    world.until_running("driver upgrade");
    assert_eq!(world.state(), ["driver|1.10.0 upgrade in_progress", "driver|1.9.0 post-interrupt complete"]);
    world.settle();
    assert_eq!(world.story("n0"), with_reboot("upgrade"));
    assert_eq!(world.state(), ["driver|1.10.0 post-interrupt complete"]);
}

#[test]
fn a_higher_version_of_a_package_that_never_applied_is_an_install() {
    let mut world = World::new(1);
    world.broken.insert("tuning".into());
    world.run(base([package("tuning")]));
    world.broken.clear();
    assert_eq!(world.run(base([at("1.0.1", package("tuning"))])), ["tuning apply"]);
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn a_lower_version_without_uninstall_is_installed_over_the_higher_one() {
    let mut world = World::having(1, base([at("2.0.0", rebooting("driver"))]));
    assert_eq!(world.run(base([rebooting("driver")])), with_reboot("apply"));
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);
    assert_eq!(world.run(base([at("2.0.0", rebooting("driver"))])), with_reboot("upgrade"));
}

#[test]
fn a_lower_version_with_uninstall_enabled_is_installed_after_the_uninstall() {
    let mut world = World::having(1, base([at("2.0.0", driver())]));
    assert_eq!(world.run(base([removed(at("2.0.0", driver()))])), UNINSTALL);
    assert_eq!(world.run(base([driver()])), with_reboot("apply"));
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);
}

#[test]
fn an_uninstall_prepares_interrupts_and_removes_the_entry_with_no_post_interrupt() {
    let mut world = World::having(1, base([driver(), removable(package("tuning"))]));
    assert_eq!(world.run(base([driver(), removed(package("tuning"))])), ["tuning uninstall"]);
    world.add_workload("n0", Workload::default());
    let story = world.run(base([removed(driver()), removed(package("tuning"))]));
    assert_eq!(story, ["cordon", "evict", "driver uninstall", "driver Reboot", "down", "uncordon"]);
    assert_eq!((world.state().len(), world.status("base")), (0, Status::Complete));
}

#[test]
fn an_uninstall_leaves_alone_a_node_that_never_had_the_package() {
    let mut world = World::new(1);
    assert_eq!(world.run(base([removed(driver())])), NOTHING);
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn an_uninstall_cancelled_at_uninstall_goes_back_to_apply() {
    let mut world = World::having(1, base([driver()]));
    world.apply(base([removed(driver())]));
    world.until_running("driver uninstall");
    assert_eq!(world.run(base([driver()])), with_reboot("apply")[1..]);
}

#[test]
fn an_uninstall_cancelled_at_its_interrupt_finishes_and_then_reinstalls() {
    let mut world = World::having(1, base([driver()]));
    world.apply(base([removed(driver())]));
    world.until(|world| world.count("driver Reboot") == 1);
    let story = world.run(base([driver()]));
    assert_eq!(story, ["down", "driver apply", "driver Reboot", "down", "driver post-interrupt", "uncordon"]);
}

#[test]
fn an_uninstall_cancelled_once_it_is_over_reinstalls() {
    let mut world = World::having(1, base([driver()]));
    world.run(base([removed(driver())]));
    assert_eq!(world.run(base([driver()])), with_reboot("apply"));
}

#[test]
fn removing_the_interrupt_during_uninstall_interrupt_does_not_strand_the_node() {
    for moment in ["driver Reboot", "down"] {
        let mut world = World::having(1, base([driver()]));
        world.apply(base([removed(driver())]));
        world.until(|world| world.count(moment) == 1);
        world.run(base([removed(package("driver"))]));
        assert_eq!((world.state().len(), world.status("base"), world.is_cordoned("n0")), (0, Status::Complete, false));
    }
}

#[test]
fn a_package_dropped_from_the_spec_runs_nothing_and_keeps_its_entry() {
    let mut world = World::having(1, base([rebooting("driver")]));
    assert_eq!(world.run(base([])), NOTHING);
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);
    assert_eq!(world.status("base"), Status::Complete);
    assert_eq!(world.run(base([rebooting("driver")])), NOTHING);
}

#[test]
fn an_edit_of_the_pod_restarts_a_running_stage_and_reruns_no_finished_node() {
    let mut world = World::having(1, base([package("tuning")]));
    let edited = || base([Package { image: "mirror".into(), ..package("tuning") }]);
    assert_eq!(world.run(edited()), NOTHING);

    let mut world = World::applying(1, base([package("tuning")]));
    world.until_running("tuning apply");
    assert_eq!(world.run(edited()), ["tuning apply"]);
    assert!(world.entries().values().all(|entry| entry.image == "mirror" && entry.restarts == 0));
}

#[test]
fn a_reboot_reruns_nothing_by_default() {
    let mut world = World::having(1, base([driver()]));
    world.edit("n0", |node| node.boot_id = "another".into());
    assert_eq!(world.sequel(), NOTHING);
}

#[test]
fn a_reboot_with_reapply_on_reboot_installs_everything_again_but_a_rollouts_own_does_not() {
    let mut world = World::new(1);
    world.configure(Settings { reapply_on_reboot: true, ..Settings::default() });
    assert_eq!(world.run(base([driver()])), with_reboot("apply"));
    world.restart();
    assert_eq!(world.sequel(), NOTHING);
    world.edit("n0", |node| node.boot_id = "another".into());
    assert_eq!(world.sequel(), with_reboot("apply"));
}

#[test]
fn reapply_on_reboot_does_not_set_two_rollouts_rebooting_each_other_for_ever() {
    let mut world = World::new(1);
    world.configure(Settings { reapply_on_reboot: true, ..Settings::default() });
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.run(base([driver()]));
    assert_eq!(
        (world.count("down"), world.status("base"), world.status("kernel")),
        (2, Status::Complete, Status::Complete)
    );
}

#[test]
fn dropping_or_lowering_a_package_that_is_to_be_uninstalled_first_blocks_the_nodes_that_have_it() {
    for packages in [vec![], vec![driver()], vec![rebooting("driver")]] {
        let mut world = World::having(1, base([at("2.0.0", driver())]));
        assert_eq!(world.run(base(packages)), NOTHING);
        assert_eq!(world.reason("base", "n0"), Reason::Person(Person::StillInstalled("driver".into())));
        assert_eq!(world.run(base([removed(at("2.0.0", driver()))])), UNINSTALL);
    }
}

#[test]
fn deleting_a_rollout_uninstalls_what_is_enabled_and_keeps_the_other_entries() {
    let mut world = World::having(1, base([driver(), package("tuning")]));
    world.mark(|rollout| rollout.deleting = true);
    assert_eq!(world.sequel(), UNINSTALL);
    assert_eq!(world.state(), ["tuning|1.0.0 config complete"]);
    world.remove_rollout("base");
    world.settle();
    assert_eq!(world.run(base([package("tuning")])), NOTHING);
}

#[test]
fn deleting_a_rollout_uninstalls_a_package_whose_install_failed() {
    let mut world = World::new(1);
    world.broken.insert("driver".into());
    world.run(base([driver()]));
    assert_eq!(world.status("base"), Status::Erroring);
    world.broken.clear();
    // The API server raises the generation of an object that it marks for deletion.
    world.apply(Rollout { deleting: true, ..base([driver()]) });
    assert_eq!(world.sequel(), UNINSTALL[1..]);
}

#[test]
fn peer_01_giving_up_on_an_uninstall_whose_interrupt_fails_ends_the_deletion() {
    let unit = Package { interrupt: Some(interrupt(InterruptKind::Service)), ..package("unit") };
    let mut world = World::having(1, base([removable(unit.clone())]));
    world.mark(|rollout| rollout.deleting = true);
    world.until(|world| world.state() == ["unit|1.0.0 uninstall-interrupt in_progress"]);
    world.broken.insert("interrupts".to_owned());
    world.settle();
    assert_eq!((world.status("base"), world.cordoned()), (Status::Erroring, 1));
    world.apply(Rollout { deleting: true, ..base([unit]) });
    world.settle();
    assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 0));
}

#[test]
fn peer_03_an_interrupt_that_is_added_to_an_installed_package_waits_for_its_next_change() {
    let mut world = World::having(1, base([package("driver")]));
    assert_eq!(world.run(base([rebooting("driver")])), NOTHING);
    let raised = Package { version: "1.1.0".to_owned(), ..rebooting("driver") };
    assert!(world.run(base([raised])).iter().any(|deed| deed == "down"));
}

#[test]
fn deleting_a_rollout_in_mid_drain_releases_the_node_and_installs_nothing() {
    let mut world = World::new(1);
    world.add_guarded("n0");
    world.apply(base([driver()]));
    world.operate();
    world.mark(|rollout| rollout.deleting = true);
    assert_eq!(world.sequel(), ["uncordon"]);
}

#[test]
fn deleting_a_paused_or_disabled_rollout_uninstalls_nothing_until_it_is_let_go() {
    for (paused, disabled) in [(true, false), (false, true)] {
        let mut world = World::having(1, base([driver()]));
        world.mark(|rollout| (rollout.paused, rollout.disabled, rollout.deleting) = (paused, disabled, true));
        assert_eq!(world.sequel(), NOTHING);
        world.mark(|rollout| (rollout.paused, rollout.disabled) = (false, false));
        assert_eq!(world.sequel(), UNINSTALL);
    }
}

#[test]
fn upgrades_config_edits_uninstalls_and_deletions_all_go_through_the_budget() {
    for first in [driver(), removable(package("driver"))] {
        let budgeted = |package| limited(2, base([package]));
        let changes = [
            budgeted(at("2.0.0", first.clone())),
            budgeted(configured(&[("a.conf", "1")], first.clone())),
            budgeted(removed(first.clone())),
            Rollout { deleting: true, ..budgeted(first.clone()) },
        ];
        for change in changes {
            let mut world = World::having(5, budgeted(first.clone()));
            world.apply(change.clone());
            assert_eq!(world.most_at_work(), 2, "{change:?}");
            assert!(world.names().iter().all(|node| !world.story(node).is_empty()), "{change:?}");
        }
    }
}

#[test]
fn deleting_an_entry_by_hand_reinstalls_that_package_only() {
    let mut world = World::having(1, base([driver(), package("tuning")]));
    world.edit_entries(|entries| _ = entries.remove(&driver().id()));
    assert_eq!(world.sequel(), with_reboot("apply"));
}

#[test]
fn setting_a_stage_in_progress_by_hand_reruns_from_that_stage() {
    let reruns = [
        (Stage::Apply, with_reboot("apply")),
        (Stage::Interrupt, [&with_reboot("")[..1], &with_reboot("")[2..]].concat()),
        (Stage::PostInterrupt, [&with_reboot("")[..1], &with_reboot("")[4..]].concat()),
        (Stage::Config, vec!["driver config".to_owned()]),
    ];
    for (stage, story) in reruns {
        let mut world = World::having(1, base([driver()]));
        world
            .edit_entries(|entries| entries.values_mut().for_each(|e| (e.stage, e.state) = (stage, State::InProgress)));
        assert_eq!(world.sequel(), story, "{stage}");
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn marking_a_package_done_by_hand_cancels_its_running_stage_and_its_reboot() {
    let mut world = World::applying(1, base([driver()]));
    world.until_running("driver apply");
    let done = Entry { stage: Stage::PostInterrupt, state: State::Complete, ..Entry::default() };
    world.edit_entries(|entries| _ = entries.insert(driver().id(), done));
    world.operate();
    assert!(world.live_pods("n0").iter().all(|pod| pod.leaving));
    assert_eq!(world.sequel(), ["uncordon"]);
}

#[test]
fn deleting_the_entry_of_a_failed_upgrade_runs_the_upgrade_again() {
    let mut world = World::having(1, base([package("tuning")]));
    let newer = at("2.0.0", package("tuning"));
    world.broken.insert("tuning".into());
    world.run(base([newer.clone()]));
    world.broken.clear();
    world.edit_entries(|entries| _ = entries.remove(&newer.id()));
    assert_eq!(world.sequel(), ["tuning upgrade"]);
    assert_eq!(world.state(), ["tuning|2.0.0 config complete"]);
}

#[test]
fn a_post_interrupt_that_is_marked_done_by_hand_costs_the_next_config_edit_no_drain() {
    let mut world = World::applying(1, base([driver()]));
    world.until_running("driver post-interrupt");
    world.edit_entries(|entries| entries.values_mut().for_each(|entry| entry.state = State::Complete));
    assert_eq!(world.sequel(), ["uncordon"]);
    assert_eq!(world.run(base([configured(&[("mode", "fast")], driver())])), ["driver config"]);
}

#[test]
fn an_unreadable_node_state_freezes_only_that_node() {
    let mut world = World::new(3);
    world.edit("n0", |node| _ = node.unreadable_entries.insert(base([]).key, "not JSON".into()));
    assert_eq!(world.run(limited(1, base([driver()]))), NOTHING);
    assert_eq!(world.reason("base", "n0").status(), Status::Blocked);
    assert_eq!(world.count("down"), 2);
    world.edit("n0", |node| node.unreadable_entries.clear());
    assert_eq!(world.sequel(), with_reboot("apply"));
}

#[test]
fn deleting_a_rollout_lets_its_running_step_end() {
    let mut world = World::applying(1, base([rebooting("driver")]));
    world.until_running("driver apply");
    world.mark(|rollout| rollout.deleting = true);
    world.operate();
    assert!(world.is_cordoned("n0") && world.live_pods("n0").iter().all(|pod| !pod.leaving));
    assert_eq!(world.sequel(), ["uncordon"]);
}

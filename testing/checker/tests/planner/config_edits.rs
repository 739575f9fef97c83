//! What an edit of a package's `configMap` reruns, and which interrupts it calls for.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const CONFIG: [(&str, &str); 3] = [("boot.grub", "1"), ("daemon.toml", "1"), ("notes", "1")];
const REBOOT: [&str; 6] = ["cordon", "tuning config", "tuning Reboot", "down", "tuning post-interrupt", "uncordon"];
const RESTART: [&str; 5] = ["cordon", "tuning config", "tuning Service", "tuning post-interrupt", "uncordon"];

/// A package that reboots when it is installed, and has patterns for two of its keys.
fn tuning(config: &[(&str, &str)]) -> Rollout {
    let patterns = [("*.grub".into(), interrupt(InterruptKind::Reboot)), ("daemon.toml".into(), service("containerd"))];
    base([Package { config_interrupts: patterns.into(), ..configured(config, rebooting("tuning")) }])
}

fn altering(keys: &[&str]) -> Rollout {
    tuning(&CONFIG.map(|(key, value)| (key, if keys.contains(&key) { "2" } else { value })))
}

#[test]
fn a_config_edit_runs_config_and_the_strongest_interrupt_whose_pattern_matches() {
    let after = |keys| World::having(1, tuning(&CONFIG)).run(altering(keys));
    assert_eq!(after(&["daemon.toml"]), RESTART);
    assert_eq!(after(&["boot.grub"]), REBOOT);
    assert_eq!(after(&["boot.grub", "daemon.toml"]), REBOOT);
}

#[test]
fn a_config_edit_that_matches_no_pattern_neither_drains_nor_interrupts() {
    let mut world = World::having(1, tuning(&CONFIG));
    world.add_workload("n0", Workload::default());
    assert_eq!(world.run(altering(&["notes"])), ["tuning config"]);
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn an_interrupt_for_one_edit_is_not_repeated_for_the_next() {
    let mut world = World::having(1, tuning(&CONFIG));
    assert_eq!(world.run(altering(&["boot.grub"])), REBOOT);
    assert_eq!(world.run(altering(&["boot.grub", "notes"])), ["tuning config"]);
}

#[test]
fn a_deleted_key_counts_as_changed_and_does_not_fire_the_packages_own_interrupt() {
    assert_eq!(World::having(1, tuning(&CONFIG)).run(tuning(&CONFIG[..2])), ["tuning config"]);
    assert_eq!(World::having(1, tuning(&CONFIG)).run(tuning(&CONFIG[1..])), REBOOT);
}

#[test]
fn a_first_config_map_and_an_emptied_one_are_rolled_out() {
    let mut world = World::having(1, base([rebooting("tuning")]));
    assert_eq!(world.run(base([configured(&CONFIG, rebooting("tuning"))])), ["tuning config"]);
    assert_eq!(world.run(base([rebooting("tuning")])), ["tuning config"]);
}

#[test]
fn an_install_and_an_upgrade_fire_no_config_interrupt() {
    let quiet = |version, config| {
        let mut rollout = tuning(config);
        (rollout.packages[0].interrupt, rollout.packages[0].version) = (None, String::from(version));
        rollout
    };
    let mut world = World::new(1);
    assert_eq!(world.run(quiet("1.0.0", &CONFIG[..])), ["tuning apply"]);
    assert_eq!(world.run(quiet("2.0.0", &[("boot.grub", "2")])), ["tuning upgrade"]);
}

#[test]
fn an_ignored_node_that_lacks_the_package_holds_no_edit_back_and_later_just_installs() {
    let mut world = World::new(2);
    world.edit("n1", |node| node.ignored = true);
    world.run(tuning(&CONFIG));
    assert_eq!(world.run(altering(&["daemon.toml"])), RESTART);
    world.edit("n1", |node| node.ignored = false);
    assert_eq!(world.sequel(), NOTHING);
    let install = ["cordon", "tuning apply", "tuning Reboot", "down", "tuning post-interrupt", "uncordon"];
    assert_eq!(world.story("n1"), install);
}

#[test]
fn a_node_that_missed_an_edit_gets_its_interrupt_with_the_next() {
    let mut world = World::having(1, tuning(&CONFIG));
    world.edit("n0", |node| node.ignored = true);
    assert_eq!(world.run(altering(&["boot.grub"])), NOTHING);
    world.run(altering(&["boot.grub", "notes"]));
    world.edit("n0", |node| node.ignored = false);
    assert_eq!(world.sequel(), REBOOT);
}

#[test]
fn an_edit_that_is_undone_before_a_nodes_turn_leaves_that_node_alone() {
    let mut world = World::having(1, tuning(&CONFIG));
    world.run(Rollout { paused: true, ..altering(&["boot.grub"]) });
    assert_eq!(world.run(tuning(&CONFIG)), NOTHING);
}

#[test]
fn an_edit_during_an_install_keeps_the_reboot_that_the_node_still_owes() {
    let mut world = World::applying(1, tuning(&CONFIG));
    world.until_running("tuning apply");
    world.run(altering(&["notes"]));
    assert_eq!((world.count("down"), world.status("base")), (1, Status::Complete));
}

#[test]
fn an_edit_during_the_reboot_is_applied_afterwards_with_no_second_reboot() {
    let mut world = World::applying(1, tuning(&CONFIG));
    world.until(|world| world.count("down") == 1);
    let mut story = world.run(altering(&["notes"]));
    story.sort();
    assert_eq!(story, ["tuning config", "tuning post-interrupt", "uncordon"]);
}

#[test]
fn an_edit_fixes_a_node_that_failed_in_config_and_its_interrupt_is_still_due() {
    let mut world = World::having(1, tuning(&CONFIG));
    world.broken.insert("tuning".into());
    world.run(altering(&["daemon.toml"]));
    assert_eq!(world.state(), ["tuning|1.0.0 config erroring"]);
    world.broken.clear();
    assert_eq!(world.run(altering(&["daemon.toml", "notes"])), RESTART[1..]);
}

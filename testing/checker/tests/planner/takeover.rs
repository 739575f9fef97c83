//! Nodes as NodeWright leaves them.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn left_at(nodes: usize, stage: Stage, state: State) -> World {
    let mut world = World::new(nodes);
    let entries = Entries::from_iter([(package("driver").id(), Entry { stage, state, ..Entry::default() })]);
    for node in world.names() {
        world.edit(&node, |node| _ = node.state.entries.insert(base([]).key, entries.clone()));
    }
    world
}

fn configured() -> World {
    left_at(1, Stage::Config, State::Complete)
}

fn edited(changed: &str) -> Package {
    let inherited = Some(InheritedConfig { config: None, changed: [changed.to_owned()].into() });
    Package { inherited, ..rebooting("driver") }
}

#[test]
fn an_interrupt_is_owed_after_config_only_where_nothing_says_otherwise() {
    assert!(configured().run(base([rebooting("driver")])).contains(&"down".to_owned()));
    assert_eq!(configured().run(base([edited("quiet.conf")])), NOTHING);
    let mut world = configured();
    world.edit("n0", |node| node.marks_interrupts = [base([]).key].into_iter().collect());
    assert_eq!(world.run(base([rebooting("driver")])), NOTHING);
}

#[test]
fn a_rollout_that_is_halted_at_the_takeover_reruns_nothing_once_fixed() {
    let mut world = configured();
    world.edit("n0", |node| node.said_complete = [base([]).key].into_iter().collect());
    let halted = Some(Reason::Person(Person::PolicyMissing("ramp".into())));
    world.run(Rollout { halted, ..base([rebooting("driver")]) });
    world.edit("n0", |node| node.said_complete.clear());
    assert_eq!(world.run(base([rebooting("driver")])), NOTHING);
}

#[test]
fn a_pattern_added_later_does_not_fire_for_an_old_edit() {
    let mut world = configured();
    world.run(base([edited("quiet.conf")]));
    let config_interrupts = [("*".to_owned(), interrupt(InterruptKind::Reboot))].into();
    assert_eq!(world.run(base([Package { config_interrupts, ..rebooting("driver") }])), NOTHING);
}

#[test]
fn an_uninstalls_reboot_that_has_happened_is_not_repeated() {
    let mut world = left_at(1, Stage::UninstallInterrupt, State::InProgress);
    let rollout = base([Package { uninstall: Uninstall::Requested, ..rebooting("driver") }]);
    assert_eq!(world.run(Rollout { inherited_boots: [("n0".into(), "earlier".into())].into(), ..rollout }), NOTHING);
    assert_eq!(world.state(), NOTHING);
}

/// A rollout whose status has the node's present boot ID.
fn with_same_boot(world: &World, rollout: Rollout) -> Rollout {
    Rollout { inherited_boots: [("n0".into(), world.node("n0").boot_id.clone())].into(), ..rollout }
}

#[test]
fn an_unrecorded_reboot_is_repeated_only_if_the_host_has_no_marker() {
    for (stage, state) in [(Stage::Interrupt, State::InProgress), (Stage::Config, State::Complete)] {
        for (is_marked, reboots) in [(true, 0), (false, 1)] {
            let mut world = left_at(1, stage, state);
            world.marked.extend(is_marked.then(|| "n0".to_owned()));
            world.run(with_same_boot(&world, base([rebooting("driver")])));
            assert_eq!((world.count("down"), world.status("base")), (reboots, Status::Complete), "{:?}", world.log);
        }
    }
}

#[test]
fn a_node_that_is_still_down_at_the_takeover_is_not_rebooted_again() {
    let mut world = left_at(1, Stage::Interrupt, State::InProgress);
    world.leave_cordoned("n0", "base");
    world.marked.insert("n0".into());
    world.run(with_same_boot(&world, Rollout { paused: true, ..base([rebooting("driver")]) }));
    world.edit("n0", |node| node.boot_id = "later".into());
    world.run(base([rebooting("driver")]));
    assert_eq!((world.count("down"), world.status("base")), (0, Status::Complete), "{:?}", world.log);
}

#[test]
fn a_marker_does_not_serve_a_package_that_has_run_a_stage_since() {
    let mut world = left_at(1, Stage::Interrupt, State::InProgress);
    world.marked.insert("n0".into());
    world.run(with_same_boot(&world, base([rebooting("driver"), rebooting("kernel")])));
    assert_eq!((world.count("down"), world.status("base")), (1, Status::Complete), "{:?}", world.log);
}

#[test]
fn inherited_cordons_go_first_and_within_the_budget() {
    let mut world = left_at(3, Stage::Apply, State::InProgress);
    for node in ["n1", "n2"] {
        world.leave_cordoned(node, "base");
    }
    world.apply(limited(1, base([rebooting("driver")])));
    world.settle();
    let mut order: Vec<_> = world.log.iter().map(|(node, _)| node.as_str()).collect();
    order.dedup();
    assert_eq!((order, world.count("uncordon")), (vec!["n1", "n2", "n0"], 3));
}

#[test]
fn a_halted_rollout_taints_no_new_node() {
    let runtime = Some(RuntimeRequired { taints_new_nodes: true, cordons_after: false });
    for (halted, taints) in [(Some(Reason::Person(Person::InvalidRollout("a cycle".into()))), 0), (None, 1)] {
        let mut world = World::new(1);
        world.edit("n0", |node| node.is_new = true);
        world.apply(Rollout { runtime, halted, ..base([package("tuning")]) });
        world.operate();
        assert_eq!(world.node("n0").state.taints.len(), taints);
    }
}

#[test]
fn more_inherited_cordons_than_a_pool_allows_all_finish_one_at_a_time() {
    for has_policy in [false, true] {
        let mut world = left_at(3, Stage::Apply, State::InProgress);
        if has_policy {
            let (name, max_unavailable) = ("default".into(), Allowance::Count(1));
            world.add_pool(Policy { name, max_unavailable, ..Policy::default() });
        }
        // The batch goes by age, so it begins with the last name.
        for (node, age) in world.names().into_iter().zip(1..) {
            world.edit(&node, |node| node.created -= jiff::SignedDuration::from_hours(age));
            world.leave_cordoned(&node, "base");
        }
        world.apply(Rollout { budget: has_policy.then_some(Allowance::Count(1)), ..base([rebooting("driver")]) });
        world.settle();
        let mut order: Vec<_> = world.log.iter().map(|(node, _)| node.as_str()).collect();
        order.dedup();
        assert_eq!((order, world.count("uncordon")), (vec!["n2", "n1", "n0"], 3));
    }
}

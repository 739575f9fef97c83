//! Edits that arrive at any moment of an install. None may lose a reboot, add one, or leave the node out.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn driver() -> Package {
    configured(&[("notes", "1")], removable(rebooting("driver")))
}

/// A copy of the world after each move of the operator or the node, from the cordon to the end of an install.
fn moments() -> Vec<World> {
    let mut world = World::new(1);
    world.add_workload("n0", Workload::default());
    world.apply(base([driver()]));
    let mut moments = Vec::new();
    loop {
        world.operate();
        moments.push(world.clone());
        if world.status("base") == Status::Complete {
            return moments;
        }
        world.end_workloads("n0", false);
        world.kubelet("n0");
        moments.push(world.clone());
    }
}

/// How the install ends for each moment at which `edit` may come.
fn endings(edit: impl Fn(&mut World)) -> impl Iterator<Item = World> {
    moments().into_iter().map(move |mut world| {
        world.log.push(("n0".into(), "edit".into()));
        edit(&mut world);
        world.settle();
        let story = world.story("n0");
        assert_eq!((world.status("base"), world.is_cordoned("n0")), (Status::Complete, false), "{story:?}");
        world
    })
}

/// Whether the node went down after the last time that `what` happened.
fn rebooted_after(world: &World, what: &[&str]) -> bool {
    world.story("n0").into_iter().rev().take_while(|done| !what.contains(done)).any(|done| done == "down")
}

#[test]
fn an_edit_that_calls_for_no_reboot_leaves_the_install_with_exactly_one() {
    let edits = [
        configured(&[("notes", "2")], driver()),
        Package { image: "mirror".into(), ..driver() },
        Package { stage_timeout: Some(jiff::SignedDuration::ZERO), ..driver() },
    ];
    for edit in edits {
        for world in endings(|world| world.apply(base([edit.clone()]))) {
            assert!(world.count("down") == 1 && rebooted_after(&world, &["driver apply"]), "{:?}", world.story("n0"));
        }
    }
}

#[test]
fn a_pause_or_a_disable_that_is_lifted_leaves_the_install_with_exactly_one_reboot() {
    for (paused, disabled) in [(true, false), (false, true)] {
        let hold_back = |world: &mut World| {
            world.mark(|rollout| (rollout.paused, rollout.disabled) = (paused, disabled));
            world.settle();
            world.mark(|rollout| (rollout.paused, rollout.disabled) = (false, false));
        };
        for world in endings(hold_back) {
            assert_eq!(world.count("down"), 1, "{:?}", world.story("n0"));
        }
    }
}

#[test]
fn a_new_version_always_gets_a_reboot_of_its_own() {
    for world in endings(|world| world.apply(base([at("2.0.0", driver())]))) {
        assert!(rebooted_after(&world, &["driver apply", "driver upgrade"]), "{:?}", world.story("n0"));
        assert_eq!(world.state(), ["driver|2.0.0 post-interrupt complete"]);
    }
}

#[test]
fn an_uninstall_or_a_deletion_undoes_whatever_had_begun() {
    for edit in [base([removed(driver())]), Rollout { deleting: true, ..base([driver()]) }] {
        for world in endings(|world| world.apply(edit.clone())) {
            let story = world.story("n0");
            assert_eq!(world.count("driver uninstall"), world.count("driver apply"), "{story:?}");
            assert_eq!(rebooted_after(&world, &["driver uninstall"]), world.count("driver apply") == 1, "{story:?}");
            assert_eq!(world.state(), NOTHING);
        }
    }
}

#[test]
fn giving_a_finished_package_an_interrupt_or_a_pattern_interrupts_nothing() {
    let mut world = World::having(1, base([Package { interrupt: None, ..driver() }]));
    world.run(base([configured(&[("notes", "2")], package("driver"))]));
    let config_interrupts = [("*".to_owned(), interrupt(InterruptKind::Reboot))].into();
    assert_eq!(world.run(base([Package { config_interrupts, ..configured(&[("notes", "2")], driver()) }])), NOTHING);
}

//! What autoscalers and other controllers are told.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn scale_down_annotations(world: &World) -> Vec<&str> {
    world.node("n0").state.scale_down_annotations.iter().map(String::as_str).collect()
}

// coexist-02
#[test]
fn a_node_is_shielded_for_just_as_long_as_it_is_out_and_keeps_a_shield_of_its_own() {
    for own in [&[][..], &SCALE_DOWN_ANNOTATIONS[1..]] {
        let mut world = World::repairing(1, |_| {});
        world.edit("n0", |node| node.state.scale_down_annotations = own.iter().map(|key| key.to_string()).collect());
        world.roll();
        while world.tick() {
            assert_eq!(
                scale_down_annotations(&world),
                if world.is_cordoned("n0") { &SCALE_DOWN_ANNOTATIONS } else { own }
            );
        }
        assert_eq!((world.status("base"), world.count("cordon")), (Status::Complete, 1));
    }
}

// coexist-02
#[test]
fn after_an_uncordon_the_shields_stay_until_the_step_has_ended() {
    let mut world = World::repairing(1, |_| {});
    world.roll();
    world.until_running("driver apply");
    world.set_cordon("n0", false);
    world.restart();
    world.operate();
    assert_eq!(scale_down_annotations(&world), SCALE_DOWN_ANNOTATIONS);
    world.settle();
    assert_eq!(scale_down_annotations(&world), NOTHING);
}

#[test]
fn both_can_be_turned_off_while_a_node_is_out() {
    let mut world = World::repairing(1, |_| {});
    world.suffer(fault(NO_ACTION));
    assert!(scale_down_annotations(&world) == SCALE_DOWN_ANNOTATIONS && world.plan("n0").lifecycle.drained);
    world.amend(|policy| policy.neighbours = Neighbours { shield: false, conditions: false, ..Neighbours::default() });
    world.settle();
    assert_eq!((scale_down_annotations(&world).len(), world.plan("n0").lifecycle), (0, Lifecycle::default()));
}

fn conditions(world: &World, node: &str) -> String {
    let Lifecycle { planned, draining, drained, in_progress } = world.plan(node).lifecycle;
    let all = [(planned, "planned"), (draining, "draining"), (drained, "drained"), (in_progress, "in progress")];
    all.iter().filter(|(holds, _)| *holds).map(|(_, name)| *name).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_conditions_follow_an_outage_from_its_wait_to_its_end() {
    let mut world = World::repairing(2, |_| {});
    world.add_workload("n1", Workload::default());
    world.roll();
    let mut seen = Vec::new();
    while world.step() {
        world.restart();
        world.operate();
        seen.push(conditions(&world, "n1"));
    }
    seen.dedup();
    assert_eq!(seen, ["planned", "planned, draining", "drained, in progress", ""]);
}

#[test]
fn an_uncordon_clears_the_conditions_and_work_that_does_not_interrupt_sets_none() {
    let mut world = World::repairing(2, |_| {});
    world.apply(limited(1, base([package("sysctl")])));
    world.operate();
    assert_eq!(conditions(&world, "n0") + &conditions(&world, "n1"), "");
    world.suffer(fault(NO_ACTION));
    world.take_back("n0");
    assert_eq!(conditions(&world, "n0"), "");
}

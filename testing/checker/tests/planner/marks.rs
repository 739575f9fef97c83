//! The cordon, taints and labels that rules call for.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

/// Its drain removes nothing, so only a rule calls for a cordon.
fn patient(nodes: usize) -> World {
    World::repairing(nodes, |policy| policy.drain.mode = DrainMode::AllowCompletion)
}

#[test]
fn the_highest_priority_picks_a_taints_effect_and_a_labels_value() {
    let mut world = patient(1);
    for (effect, value, priority) in
        [("PreferNoSchedule", "low", 1), ("NoSchedule", "high", 9), ("NoExecute", "mid", 5)]
    {
        world.suffer(marking(Quarantine { labels: labelling(value, priority).labels, ..tainting(effect, priority) }));
    }
    assert_eq!(world.taints("n0"), ["fault:NoSchedule"]);
    assert_eq!((world.label("n0", "health"), world.is_cordoned("n0")), (Some("high"), false));
}

#[test]
fn what_the_node_had_before_outlives_the_quarantine() {
    let mut world = patient(1);
    world.set_cordon("n0", true);
    world.set_label("n0", "health", "fine");
    world.edit("n0", |node| _ = node.state.taints.insert(Taint::no_schedule(FAULT_TAINT)));
    let before = world.node("n0").clone();
    world.suffer(marking(Quarantine { cordon: true, labels: labelling("bad", 0).labels, ..tainting("NoSchedule", 0) }));
    assert_eq!(world.label("n0", "health"), Some("bad"));
    world.recover("n0");
    assert_eq!(world.node("n0"), &before);
}

#[test]
fn a_later_fault_adds_its_marks_and_they_stay_until_the_last_fault_ends() {
    let mut world = patient(1);
    world.suffer(marking(labelling("bad", 0)));
    let later = world.suffer(marking(Quarantine { cordon: true, ..tainting("NoSchedule", 0) }));
    world.edit_health("n0", |health| _ = health.faults.remove(&later));
    world.settle();
    assert_eq!((world.is_cordoned("n0"), world.taints("n0").len()), (true, 1));
    world.recover("n0");
    assert_eq!((&world.node("n0").state, world.label("n0", "health")), (&NodeState::default(), None));
}

#[test]
fn only_marks_that_keep_pods_away_use_the_budget() {
    for (marks, second) in [
        (labelling("bad", 0), Phase::Quarantined),
        (tainting("PreferNoSchedule", 0), Phase::Quarantined),
        (tainting("NoSchedule", 0), Phase::Waiting),
    ] {
        let mut world = patient(2);
        world.suffer(marking(marks.clone()));
        world.raise("n1", marking(marks));
        world.restart();
        world.settle();
        assert_eq!((world.phase("n0"), world.phase("n1")), (Some(Phase::Quarantined), Some(second)));
        assert_eq!((world.cordoned(), world.taints("n1").is_empty() || second != Phase::Waiting), (0, true));
    }
}

#[test]
fn a_label_alone_still_brings_a_cordon_before_an_eviction_or_a_repair() {
    let mut world = World::repairing(1, |_| {});
    world.add_workload("n0", Workload::default());
    world.suffer(marking(labelling("bad", 0)));
    assert_eq!(world.story("n0"), ["cordon", "evict"]);

    let mut world = patient(1);
    world.suffer(Fault { quarantine: Some(labelling("bad", 0)), ..fault(REBOOT) });
    assert_eq!(world.story("n0"), ["cordon", "repair", "down"]);
}

fn stop_matching(world: &mut World, node: &str) {
    world.edit_health(node, |health| health.faults.values_mut().for_each(|fault| fault.quarantine = None));
    world.settle();
}

#[test]
fn a_rule_that_stops_matching_frees_only_a_node_that_was_still_waiting() {
    let mut world = patient(2);
    world.suffer(fault(NO_ACTION));
    world.raise("n1", fault(NO_ACTION));
    world.settle();
    stop_matching(&mut world, "n0");
    stop_matching(&mut world, "n1");
    assert_eq!((world.is_cordoned("n0"), world.phase("n1")), (true, None));
}

#[test]
fn an_opt_out_during_the_drain_keeps_the_cordon_and_drops_the_repair() {
    let mut world = patient(1);
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    world.set_label("n0", MANAGED_LABEL, "false");
    stop_matching(&mut world, "n0");
    world.vacate("n0");
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_incident("n0", Phase::NeedsPerson, "opt-out");
}

#[test]
fn a_dry_run_marks_nothing() {
    let mut world = World::repairing(1, |policy| policy.mode = Mode::DryRun);
    world.suffer(marking(Quarantine { cordon: true, labels: labelling("bad", 0).labels, ..tainting("NoSchedule", 0) }));
    assert!(world.log.is_empty() && world.taints("n0").is_empty() && world.node("n0").labels.is_empty());
    assert_eq!(world.phase("n0"), Some(Phase::DryRun));
}

#[test]
fn a_taint_under_a_persons_cordon_takes_no_slot_and_goes_with_that_cordon() {
    for mode in [DrainMode::AllowCompletion, DrainMode::Immediate] {
        let mut world = World::repairing(2, |policy| policy.drain.mode = mode);
        world.suffer(fault(NO_ACTION));
        world.add_workload("n1", Workload::default());
        world.set_cordon("n1", true);
        world.raise("n1", marking(tainting("NoSchedule", 0)));
        world.settle();
        assert_eq!((world.taints("n1").len(), world.count("evict")), (1, 0), "emptying it would take one");
        world.take_back("n1");
        assert_eq!((world.taints("n1").len(), world.phase("n1")), (0, None));
    }
}

#[test]
fn a_released_node_counts_as_out_until_our_taint_is_off_it() {
    let mut world = patient(2);
    world.set_cordon("n1", true);
    world.raise("n1", marking(tainting("NoSchedule", 0)));
    world.settle();
    world.raise_fault("n0");
    world.set_cordon("n1", false);
    world.until(|world| world.is_cordoned("n0"));
    assert_eq!(world.log[0], ("n1".to_owned(), "Cancelled".to_owned()));
}

#[test]
fn a_node_that_recovers_as_a_person_uncordons_it_counts_as_out_until_that_is_stored() {
    let mut world = World::repairing(2, |policy| policy.repair.logs_timeout = Some(minutes(10)));
    world.set_cordon("n1", true);
    world.raise_fault("n1");
    world.operate();
    world.raise_fault("n0");
    world.clear_faults("n1");
    world.set_cordon("n1", false);
    world.operate();
    assert_eq!(world.log[1..3], [("n1".into(), "Recovered".into()), ("n0".into(), "cordon".into())]);
}

//! Requests that people and other systems make, refuse or delete.

use haulout_planner::RequestKind::{External, Reboot, Reset, Terminate};
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

#[track_caller]
fn assert_refused(world: &World, name: &str, words: &str) {
    let progress = world.progress("n0", name);
    assert!(
        matches!(progress, Some(RequestProgress::Failed(FailureKind::Refused, why)) if why.contains(words)),
        "{progress:?}"
    );
}

#[test]
fn a_refused_request_does_not_touch_the_node() {
    for (kind, repair, words) in [
        (Reboot, RepairPolicy { exclude: vec![Selector::default()], ..every_repair() }, "exclude"),
        (Reset, RepairPolicy { disabled: [Reset].into(), ..every_repair() }, "disabledKinds"),
        (Terminate, every_repair(), "nothing that can terminate"),
    ] {
        let mut world = World::repairing(1, |policy| policy.repair = repair);
        world.ask("n0", kind, "please");
        world.settle();
        assert_refused(&world, "please", words);
        assert!(world.log.is_empty());
    }
}

#[test]
fn a_duplicate_is_refused_and_another_kind_waits_its_turn() {
    let mut world = World::repairing(1, |_| {});
    for (kind, name) in [(Reboot, "first"), (Reboot, "again"), (Reset, "other")] {
        world.ask("n0", kind, name);
        world.operate();
    }
    world.settle();
    assert_refused(&world, "again", "rebootnode/first");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "reset", "uncordon"]);
}

#[test]
fn resets_are_duplicates_only_if_they_share_a_gpu() {
    let mut world = World::repairing(1, |_| {});
    for (name, gpu) in [("first", "GPU-0"), ("again", "GPU-0"), ("other", "GPU-1")] {
        world.request("n0", Reset, name, Request { gpus: [gpu.to_owned()].into(), ..Request::default() });
        world.operate();
    }
    world.settle();
    assert_refused(&world, "again", "gpureset/first");
    assert_eq!(world.count("reset"), 2);
}

#[test]
fn a_request_waits_for_the_budget() {
    let mut world = World::repairing(2, |_| {});
    world.set_cordon("n1", true);
    world.ask("n0", Reboot, "please");
    world.settle();
    assert!(
        matches!(world.progress("n0", "please"), Some(RequestProgress::Waiting(why)) if why.contains("maxUnavailable"))
    );
    world.take_back("n1");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon"]);
}

#[test]
fn deleting_a_request_withdraws_it_until_the_host_is_going_down() {
    for (until, story) in
        [("repair", vec!["cordon", "repair", "uncordon"]), ("down", vec!["cordon", "repair", "down", "uncordon"])]
    {
        let mut world = World::repairing(1, |_| {});
        world.ask("n0", Reboot, "please");
        world.until(|world| world.count(until) == 1);
        world.change("n0", |facts| facts.requests.clear());
        world.operate();
        assert!(world.is_cordoned("n0"));
        world.settle();
        assert_eq!(world.story("n0"), story);
    }
}

#[test]
fn an_incident_does_not_make_again_a_request_that_somebody_deleted() {
    let mut world = World::repairing(1, |policy| policy.repair.means = PROVIDER);
    world.amend(|policy| policy.repair.prefer_pod = true);
    world.raise_fault("n0");
    world.operate();
    world.change("n0", |facts| facts.requests.clear());
    world.settle();
    assert_eq!((world.count("down"), world.requested("n0")), (0, vec![]));
    world.assert_incident("n0", Phase::NeedsPerson, "somebody deleted");
}

#[test]
fn a_persons_reboot_serves_the_fault_that_came_before_it_was_issued() {
    let mut world = World::repairing(1, |_| {});
    world.ask("n0", Reboot, "please");
    world.suffer(fault(REBOOT));
    assert_eq!((world.count("down"), world.phase("n0")), (1, Some(Phase::AwaitingRecovery)));
}

fn handed_over() -> World {
    let mut world = World::repairing(1, |_| {});
    world.ask("n0", External, "vendor");
    world.settle();
    assert_eq!(world.taints("n0"), [format!("{EXTERNAL_TAINT}=vendor:NoSchedule")]);
    assert_eq!(world.label("n0", MANAGED_LABEL), Some("false"));
    world
}

#[test]
fn a_hand_over_outlasts_a_failure_and_ends_with_success_or_deletion() {
    let ends: [fn(&mut World); 2] =
        [|world| _ = world.others_act("n0"), |world| world.change("n0", |facts| facts.requests.clear())];
    for end in ends {
        let mut world = handed_over();
        world
            .change("n0", |facts| facts.requests.values_mut().for_each(|it| it.verdict = Some(Err("no parts".into()))));
        world.settle();
        assert!(world.is_cordoned("n0") && !world.taints("n0").is_empty());
        end(&mut world);
        world.settle();
        assert_eq!((&world.node("n0").state, world.label("n0", MANAGED_LABEL)), (&NodeState::default(), None));
    }
}

#[test]
fn no_repair_starts_on_a_node_that_another_system_has() {
    for (action, deed) in [(REBOOT, "repair"), (REFLASH, "create Reflash")] {
        let mut world = handed_over();
        world.amend(|policy| policy.repair.logs_timeout = Some(minutes(10)));
        world.suffer(fault(action));
        assert_eq!(world.story("n0"), ["cordon", "go ahead"]);
        world.others_act("n0");
        world.settle();
        assert_eq!(world.story("n0")[2..4], ["logs", deed]);
    }
}

#[test]
fn a_request_waits_for_another_controllers_repair() {
    let mut world = World::repairing(1, |_| {});
    world.suffer(fault(REFLASH));
    world.ask("n0", Reboot, "please");
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "create Reflash"]);
    world.others_act("n0");
    world.settle();
    assert_eq!(world.count("down"), 1);
}

#[test]
fn a_rollout_waits_for_a_hand_over_even_if_it_tolerates_every_taint() {
    let mut world = World::repairing(1, |_| {});
    world.ask("n0", External, "vendor");
    world.apply(Rollout { tolerations: vec![Toleration::default()], ..base([rebooting("kernel")]) });
    world.settle();
    assert_eq!(world.reason("base", "n0").to_string(), "waiting for externalremediationrequest/vendor");
    world.others_act("n0");
    world.settle();
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn another_controllers_repair_that_waits_its_turn_says_the_same_after_a_restart() {
    let mut world = World::repairing(1, |policy| policy.repair.means = Means::Manual);
    world.ask("n0", Reboot, "please");
    world.suffer(fault(REFLASH));
    world.assert_incident("n0", Phase::Repairing, "waiting for rebootnode/please");
    world.assert_restart_writes_nothing();
}

//! P3 at every moment of every kind of repair. Field case cordon-03 is the earliest of those moments.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const DCGM: &str = "nvidia.com/gpu.deploy.dcgm";
const RELEASES: [fn(&mut World); 2] = [|world| world.set_cordon("n0", false), |world| world.untaint("n0")];

fn raise(world: &mut World, action: &str) {
    let quarantine = Quarantine { cordon: true, labels: labelling("bad", 0).labels, ..tainting("NoSchedule", 0) };
    world.add_workload("n0", Workload::default());
    world.raise("n0", Fault { quarantine: Some(quarantine), gpu: Some("GPU-0".to_owned()), ..fault(action) });
}

fn finish(world: &mut World) {
    assert!((0..1000).any(|_| !world.tick()), "it never settles: {:?}", world.log);
}

fn assert_unmarked(world: &World) {
    let Node { state, labels, .. } = world.node("n0");
    assert_eq!(Record { dismissed: Default::default(), ..state.record.clone() }, Record::default(), "{:?}", world.log);
    assert!(!state.unschedulable && state.taints.is_empty() && labels.keys().all(|key| key == DCGM), "{state:#?}");
    assert!(world.label("n0", DCGM) != Some("false") && world.phase("n0").is_none() && !world.has_open_delegate("n0"));
    assert!(world.facts("n0").requests.values().all(Request::is_finished));
}

/// Releases the node after each tick of a repair whose last deed is `deed`, in each way, with and without a restart.
fn cancel_at_every_moment(action: &str, deed: &str, amend: impl FnOnce(&mut Policy)) {
    let mut world = World::repairing(1, amend);
    world.set_label("n0", DCGM, "true");
    raise(&mut world, action);
    let mut last = None;
    while world.tick() {
        if last.replace(world.facts("n0").clone()).as_ref() == Some(world.facts("n0")) {
            continue;
        }
        for (release, restarts) in RELEASES.into_iter().flat_map(|release| [(release, false), (release, true)]) {
            let mut world = world.clone();
            let before = world.log.len();
            release(&mut world);
            if restarts {
                world.restart();
            }
            world.operate();
            finish(&mut world);
            // A signal that has been sent still lands.
            let may_land = world.count("signal") + world.count("go ahead") > 0;
            for what in &world.story("n0")[before..] {
                let winds_down = ["uncordon", "Cancelled", "delete Reflash", "delete DrainRequest"].contains(what);
                assert!(winds_down || may_land && *what == "down", "{what} after {before} of {:?}", world.log);
            }
            assert_unmarked(&world);

            let actions = world.count(deed);
            raise(&mut world, action);
            finish(&mut world);
            assert_eq!(world.count(deed), actions + 1, "{:?}", world.log);
            world.assert_incident("n0", Phase::AwaitingRecovery, "");
        }
    }
    assert_eq!((world.count(deed), world.phase("n0")), (1, Some(Phase::AwaitingRecovery)));
}

#[test]
fn logs_and_a_reboot_by_pod() {
    cancel_at_every_moment(REBOOT, "repair", |policy| policy.repair.logs_timeout = Some(minutes(10)));
}

#[test]
fn a_reboot_by_the_provider() {
    cancel_at_every_moment(REBOOT, "signal", |policy| policy.repair.means = PROVIDER);
}

#[test]
fn a_reboot_by_hand() {
    cancel_at_every_moment(REBOOT, "go ahead", |policy| policy.repair.means = Means::Manual);
}

#[test]
fn a_gpu_reset() {
    cancel_at_every_moment(RESET_ACTION, "reset", |_| {});
}

#[test]
fn a_hand_over() {
    cancel_at_every_moment(HAND_OVER, "go ahead", |_| {});
}

#[test]
fn another_controllers_drain_and_repair() {
    cancel_at_every_moment(REFLASH, "create Reflash", |policy| policy.drain.custom = Some(custom_drain()));
}

#[test]
fn an_untaint_cancels_a_fault_that_waits_for_the_budget() {
    let mut world = World::repairing(2, |policy| policy.drain.mode = DrainMode::AllowCompletion);
    world.raise("n1", fault(NO_ACTION));
    world.suffer(marking(tainting("PreferNoSchedule", 0)));
    world.suffer(fault(REBOOT));
    world.assert_incident("n0", Phase::Waiting, "allows no more nodes out");
    world.untaint("n0");
    world.restart();
    world.take_back("n1");
    assert_eq!(world.story("n0"), ["Cancelled"]);
    assert_unmarked(&world);
}

#[test]
fn lifting_a_persons_or_a_rollouts_cordon_cancels_the_fault_that_shared_it() {
    let cordons: [fn(&mut World); 2] =
        [|world| world.set_cordon("n0", true), |world| world.apply(base([rebooting("kernel")]))];
    for cordon in cordons {
        let mut world = World::repairing(2, |policy| policy.drain.mode = DrainMode::AllowCompletion);
        world.add_guarded("n0");
        cordon(&mut world);
        world.operate();
        world.set_cordon("n1", true);
        world.raise("n0", fault(REBOOT));
        world.operate();
        world.assert_incident("n0", Phase::Draining, "");
        world.set_cordon("n0", false);
        world.set_cordon("n1", false);
        world.vacate("n0");
        assert!(!world.is_cordoned("n0") && world.story("n0").ends_with(&["Cancelled"]), "{:?}", world.log);
    }
}

#[test]
fn a_running_log_collection_is_let_end_behind_the_taint() {
    let mut world = World::repairing(1, |policy| policy.repair.logs_timeout = Some(minutes(10)));
    world.raise_fault("n0");
    world.step();
    world.set_cordon("n0", false);
    world.operate();
    assert!(world.node("n0").state.is_finishing());
    world.settle();
    assert_unmarked(&world);
}

#[test]
fn a_cancel_does_not_outlive_its_request() {
    let mut world = World::repairing(1, |policy| policy.drain.mode = DrainMode::AllowCompletion);
    world.add_workload("n0", Workload::default());
    world.ask("n0", RequestKind::Reboot, "please");
    world.settle();
    world.set_cordon("n0", false);
    world.decide(true);
    world.change("n0", |facts| facts.requests.clear());
    world.ask("n0", RequestKind::Reboot, "please");
    world.vacate("n0");
    assert_eq!(world.progress("n0", "please"), Some(&RequestProgress::Succeeded));
}

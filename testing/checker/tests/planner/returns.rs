//! A node returns only on evidence that it is well, or on a person's word.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";

fn see(world: &mut World, node: &str, visibility: Visibility) {
    let uid = world.node(node).uid.clone();
    world.edit_health(node, |health| (health.node_uid, health.visibilities[Monitor::Gpu as usize]) = (uid, visibility));
}

/// `n0` has been rebooted for each kind of claim in turn, and no GPU has answered since.
fn blinded() -> Vec<World> {
    let claims: [fn(&mut World); 3] = [
        |world| world.raise_fault("n0"),
        |world| world.ask("n0", RequestKind::Reboot, "by-hand"),
        |world| world.apply(limited(1, base([rebooting("driver")]))),
    ];
    let worlds = claims.map(|claim| {
        let mut world = World::repairing(2, |policy| policy.max_unavailable = Allowance::Count(2));
        see(&mut world, "n0", Visibility::Watching);
        claim(&mut world);
        world.until(|world| world.count("down") == 1);
        see(&mut world, "n0", Visibility::Lost);
        world.recover("n0");
        world.wait(minutes(60));
        world.settle_with_restarts();
        assert_eq!((world.out().as_str(), world.count("down")), ("n0", 1));
        world
    });
    worlds.into()
}

#[test]
fn lift_04_a_node_whose_gpus_no_longer_answer_stays_out_until_they_do_or_a_person_says_so() {
    assert_eq!(blinded()[2].status("base"), Status::Erroring);
    let ways: [fn(&mut World); 3] = [
        |world| see(world, "n0", Visibility::Watching),
        |world| see(world, "n0", Visibility::Off),
        |world| world.resume("n0"),
    ];
    for way in ways {
        for mut world in blinded() {
            way(&mut world);
            world.settle();
            assert_eq!((world.cordoned(), &world.node("n0").state.record.watched), (0, &[].into()));
        }
    }
}

#[test]
fn lift_04_without_a_policy_a_monitor_that_was_only_paused_fails_the_rollout_for_good() {
    let mut world = World::new(2);
    see(&mut world, "n0", Visibility::Paused);
    world.apply(base([rebooting("driver")]));
    world.settle();
    assert_eq!((world.out().as_str(), world.status("base")), ("n0", Status::InProgress));
    world.wait(minutes(10));
    assert_eq!(world.status("base"), Status::Erroring);
    world.delete_node("n0");
    world.settle();
    assert_eq!(world.count("down"), 1);
}

#[test]
fn lift_09_a_flapping_fault_opens_one_further_incident_and_must_then_stay_clear() {
    let mut world = World::repairing(1, |policy| policy.mode = Mode::Quarantine);
    for _ in 0..60 {
        world.raise("n0", failing("Link"));
        world.wait(SignedDuration::from_secs(1));
        world.clear_faults("n0");
        world.wait(SignedDuration::from_secs(1));
    }
    assert_eq!((world.count("cordon"), world.count("Recovered"), world.cordoned()), (2, 1, 1));
    world.restart();
    world.wait(SignedDuration::from_secs(30));
    assert_eq!((world.count("Recovered"), world.cordoned()), (2, 0));

    // Another check's first fault, and this one's after a quiet hour, are released at once.
    for (check, quiet) in [("Memory", 0), ("Link", 60)] {
        world.wait(minutes(quiet));
        world.raise("n0", failing(check));
        world.operate();
        world.clear_faults("n0");
        world.operate();
        assert_eq!(world.cordoned(), 0, "{check}");
    }
}

#[test]
fn lift_10_a_reboot_whose_pod_starts_as_its_fault_clears_counts() {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    world.raise_fault("n0");
    world.operate();
    let pods = world.facts("n0").work_pods.clone();
    world.clear_faults("n0");
    world.operate();
    // The kubelet had started it before it heard of the deletion.
    let started =
        pods.into_iter().map(|(name, pod)| (name, WorkPod { phase: PodPhase::Running, leaving: true, ..*pod }.into()));
    world.change("n0", |facts| facts.work_pods = started.collect());
    world.operate();
    world.kubelet("n0");
    world.edit("n0", |node| node.boot_id.push('+'));
    world.settle();
    for _ in 0..3 {
        world.raise_fault("n0");
        world.settle();
    }
    world.assert_incident("n0", Phase::NeedsPerson, "2 of 2 attempts");
    assert_eq!(world.count("down"), 1);
}

#[test]
fn lift_01_uncordons_that_nothing_refuses_do_not_cause_reboots_without_end() {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    for _ in 0..10 {
        world.raise_fault("n0");
        world.wait(minutes(1));
        world.settle();
        world.take_back("n0");
    }
    assert_eq!(world.count("down"), 4);
}

#[test]
fn lift_16_a_hold_follows_its_machine_past_the_budget_and_leaves_another_alone() {
    for (machine, phase) in [("n0", UserRequestPhase::Held), ("another", UserRequestPhase::NodeGone)] {
        let mut world = World::repairing(2, |policy| policy.max_unavailable = Allowance::Count(1));
        let claim = world.hold("n0", "cable", HoldSpec { machine: world.node("n0").machine_id(), ..hold() });
        world.settle();
        world.delete_node("n0");
        world.wait(minutes(1));
        world.assert_user_request("n0", &claim, UserRequestPhase::Waiting, "if it registers");
        world.set_cordon("n1", true);
        world.register("n0");
        world.edit("n0", |node| node.machine = machine.to_owned());
        // The checker does not know that the machine was out before it registered.
        world.budget = None;
        world.settle();
        world.assert_user_request("n0", &claim, phase, "");
        assert_eq!(world.is_cordoned("n0"), phase == UserRequestPhase::Held);
    }
}

#[test]
fn nothing_starts_and_no_cordon_is_lifted_while_the_gpu_operator_is_at_work() {
    let signs = [(UPGRADE_STATE, "drain-required"), ("nvidia.com/gpu.deploy.device-plugin", "paused-for-mig-change")];
    for (key, value) in signs {
        let mut world = World::repairing(3, |policy| policy.max_unavailable = Allowance::Count(3));
        let claim = world.hold("n2", "cable", hold());
        world.settle();
        world.names().iter().for_each(|node| world.set_label(node, key, value));
        world.delete_user_request("n2", &claim);
        world.ask("n1", RequestKind::Reboot, "by-hand");
        world.apply(base([rebooting("driver")]));
        world.wait(minutes(60));
        assert_eq!((world.out().as_str(), world.count("down")), ("n1 n2", 0));
        assert_eq!(world.reason("base", "n0"), Reason::External(External::GpuOperatorAtWork(key.to_owned())));

        world.names().iter().for_each(|node| world.set_label(node, key, "upgrade-done"));
        world.settle();
        assert_eq!((world.status("base"), world.cordoned()), (Status::Complete, 0));
    }
}

#[test]
fn a_repair_waits_for_the_gpu_operator_only_so_long() {
    let mut world = World::repairing(1, |_| {});
    world.set_label("n0", UPGRADE_STATE, "validation-required");
    world.raise_fault("n0");
    world.operate();
    world.assert_incident("n0", Phase::Waiting, "the GPU Operator");
    world.wait(minutes(30));
    world.settle();
    assert_eq!(world.count("down"), 1);
}

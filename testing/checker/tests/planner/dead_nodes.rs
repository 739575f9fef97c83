//! A node that stays NotReady gets an incident, though no agent reports it.

use haulout_controller::{ErrorKind, Response};
use haulout_planner::*;

use crate::specs::*;
use crate::world::{World, error};

/// Under a policy's defaults in the mode Repair, with a budget of one.
fn pool(nodes: usize, means: Means) -> World {
    World::repairing(nodes, |policy| {
        (policy.repair, policy.drain) = (RepairPolicy { means, ..RepairPolicy::default() }, FaultDrain::default());
    })
}

fn with_bmc() -> World {
    let mut world = pool(1, PROVIDER);
    world.amend(|policy| policy.repair.reads_power = true);
    world
}

fn is_fenced(world: &World) -> bool {
    world.node("n0").state.has_taint(&Taint::out_of_service())
}

#[test]
fn it_is_quarantined_after_five_minutes_and_rebooted_after_ten_even_with_no_agent() {
    let mut world = pool(1, PROVIDER);
    world.change("n0", |facts| facts.health = None);
    world.kill("n0");
    world.live(4);
    assert_eq!(world.story("n0"), NOTHING);
    world.live(5);
    world.assert_restart_writes_nothing();
    world.assert_incident("n0", Phase::Quarantined, "not repaired before");
    assert!(world.node("n0").state.scale_down_annotations.is_empty(), "an autoscaler may replace it");
    world.live(2);
    assert_eq!(world.story("n0"), ["cordon", "signal", "down", "uncordon", "Recovered"]);
}

#[test]
fn its_time_is_the_conditions_and_one_that_comes_back_by_itself_is_not_rebooted() {
    let mut world = pool(1, PROVIDER);
    world.kill("n0");
    world.now += minutes(6);
    world.restart();
    world.operate();
    world.revive("n0");
    world.live(30);
    assert_eq!(world.story("n0"), ["cordon", "uncordon", "Recovered"]);
}

#[test]
fn with_no_provider_it_asks_for_a_person_at_once_whatever_its_pods_and_the_budget() {
    let mut world = pool(2, Means::Pod);
    world.add_workload("n0", protected());
    world.kill("n0");
    world.kill("n1");
    world.live(5);
    assert_eq!((world.cordoned(), world.cluster.fleet().problems().open.len()), (1, 2));
    for node in ["n0", "n1"] {
        world.assert_incident(node, Phase::NeedsPerson, "the node is dead");
        assert_eq!(world.requested(node), []);
    }
}

#[test]
fn one_that_is_down_on_purpose_gets_no_incident() {
    let causes: [fn(&mut World); 5] = [
        |world| world.edit("n0", |node| node.is_leaving = true),
        |world| world.edit("n0", |node| node.is_joining = true),
        |world| world.set_label("n0", MANAGED_LABEL, "False"),
        |world| _ = world.hold("n0", "cables", hold()),
        |world| _ = world.rma("n0", false),
    ];
    for cause in causes {
        let mut world = pool(1, PROVIDER);
        cause(&mut world);
        world.kill("n0");
        world.live(90);
        assert_eq!((world.incidents().len(), world.count("signal")), (0, 0));
    }
}

#[test]
fn one_that_a_rollout_reboots_is_dead_only_once_that_has_run_out_of_time() {
    let mut world = pool(1, Means::Pod);
    world.amend(|policy| policy.symptoms.faults.clear());
    world.roll();
    world.until(|world| world.count("down") == 1);
    world.kill("n0");
    world.wait(minutes(59));
    assert_eq!(world.phase("n0"), None);
    world.wait(minutes(2));
    world.wait(minutes(11));
    world.assert_incident("n0", Phase::NeedsPerson, "the node is dead");
}

#[test]
fn one_that_somebody_may_be_working_on_is_not_powered_on() {
    let mut world = pool(1, PROVIDER);
    world.set_cordon("n0", true);
    world.kill("n0");
    world.live(60);
    world.assert_incident("n0", Phase::NeedsPerson, "somebody else's cordon");
    world.resume("n0");
    assert_eq!(world.sequel(), ["signal", "down", "Recovered"]);

    let mut world = pool(1, PROVIDER);
    world.suffer(fault("CONTACT_SUPPORT"));
    world.kill("n0");
    world.live(60);
    world.assert_incident("n0", Phase::NeedsPerson, "CONTACT_SUPPORT");
    assert_eq!(world.count("signal"), 0);
}

#[test]
fn one_that_is_still_down_when_its_hold_ends_is_left_to_a_person() {
    let mut world = pool(1, PROVIDER);
    let until = Some(world.now + hours(1));
    world.hold("n0", "cables", HoldSpec { until, ..hold() });
    world.kill("n0");
    world.live(120);
    world.assert_incident("n0", Phase::NeedsPerson, "had it held");
    assert_eq!(world.count("signal"), 0);
    world.revive("n0");
    world.live(1);
    assert_eq!(world.node("n0").state.record, Record::default());
}

#[test]
fn one_that_was_long_dead_when_haulout_came_is_left_to_a_person() {
    let mut world = pool(1, PROVIDER);
    world.kill("n0");
    world.now += hours(25);
    world.restart();
    world.live(30);
    world.assert_incident("n0", Phase::NeedsPerson, "over a day");
    assert_eq!(world.count("signal"), 0);
}

#[test]
fn another_fault_does_not_get_it_powered_on_or_its_pods_evicted() {
    let mut world = with_bmc();
    world.set_cordon("n0", true);
    world.add_bystander("n0", "default", protected());
    world.suffer(fault(REBOOT));
    world.kill("n0");
    world.live(6);
    world.power = Ok(Response::Stopped);
    world.live(60);
    world.assert_incident("n0", Phase::NeedsPerson, "somebody else's cordon");
    assert_eq!(world.count("signal"), 0);

    let mut world = pool(1, PROVIDER);
    world.add_bystander("n0", "default", protected());
    world.kill("n0");
    world.live(6);
    world.raise("n0", Fault { drain: DrainOverride::Immediate, ..fault(REBOOT) });
    world.live(60);
    assert_eq!((world.count("signal"), world.count("evict")), (0, 0));
}

#[test]
fn a_cloud_or_a_controller_that_repairs_nodes_has_an_hour() {
    let others: [fn(&mut World); 2] = [
        |world| world.set_label("n0", "kubernetes.azure.com/cluster", "MC_training"),
        |world| world.edit("n0", |node| node.has_remediator = true),
    ];
    for other in others {
        let mut world = pool(1, PROVIDER);
        other(&mut world);
        world.kill("n0");
        world.live(59);
        world.assert_incident("n0", Phase::Quarantined, "its cloud");
        world.live(2);
        assert_eq!(world.count("signal"), 1);
    }
}

#[test]
fn a_pod_that_may_still_run_is_waited_for_under_any_drain_mode_until_the_machine_is_off() {
    let given_up = |pod| Workload { gone_by: Some(jiff::Timestamp::UNIX_EPOCH), ..pod };
    for (pod, is_awaited) in [(job("a"), true), (given_up(protected()), true), (given_up(job("a")), false)] {
        for mode in [DrainMode::AllowCompletion, DrainMode::Immediate] {
            let mut world = with_bmc();
            world.amend(|policy| policy.drain.mode = mode);
            world.add_bystander("n0", "default", pod.clone());
            world.kill("n0");
            (0..120).for_each(|_| world.wait(minutes(1)));
            assert_eq!((world.count("signal") == 0, world.count("evict"), is_fenced(&world)), (is_awaited, 0, false));
            if is_awaited {
                world.assert_incident("n0", Phase::NeedsPerson, "may still be running");
                world.power = Ok(Response::Stopped);
                world.wait(minutes(10));
                assert_eq!((world.count("signal"), is_fenced(&world)), (1, true));
            }
        }
    }
}

#[test]
fn the_out_of_service_taint_needs_proof_and_goes_when_the_node_is_back() {
    let proofs: [fn(&mut World); 3] = [
        |world| world.power = Ok(Response::Stopped),
        |world| world.provider_verdict = Ok(Response::Stopped),
        |world| world.edit("n0", |node| _ = node.state.taints.insert(Taint::no_schedule(SHUTDOWN_TAINT))),
    ];
    for proof in proofs {
        let mut world = with_bmc();
        world.kill("n0");
        proof(&mut world);
        (0..12).for_each(|_| world.wait(minutes(1)));
        assert!(is_fenced(&world));
        world.power = Ok(Response::Unfinished);
        world.assert_restart_writes_nothing();
        world.settle();
        assert!(!is_fenced(&world) && !world.is_cordoned("n0"));
    }
}

#[test]
fn a_persons_out_of_service_taint_is_proof_and_stays_theirs() {
    let mut world = pool(1, PROVIDER);
    world.add_bystander("n0", "default", protected());
    world.kill("n0");
    world.live(15);
    world.edit("n0", |node| _ = node.state.taints.insert(Taint::out_of_service()));
    assert_eq!(world.sequel(), ["signal", "down", "uncordon", "Recovered"]);
    assert!(is_fenced(&world));
}

#[test]
fn a_bmc_is_asked_ever_more_seldom_and_not_again_once_it_has_refused() {
    for (answer, reads) in [(Ok(Response::Unfinished), 10..=14), (error(ErrorKind::Invalid, "401"), 1..=1)] {
        let mut world = with_bmc();
        world.add_workload("n0", protected());
        world.power = answer;
        world.kill("n0");
        world.live(60);
        assert!(reads.contains(&world.power_reads), "{}", world.power_reads);
    }
}

#[test]
fn dead_nodes_keep_no_faulty_one_schedulable_by_the_budget_or_the_breaker() {
    let mut world = pool(3, Means::Pod);
    world.amend(|policy| policy.breaker = Some(BreakerRule { percent: 1, window: hours(1), min_nodes: 2 }));
    // This one has the only slot when it dies.
    world.add_workload("n0", job("a"));
    world.suffer(fault(REBOOT));
    world.kill("n0");
    world.kill("n1");
    world.raise_fault("n2");
    world.live(6);
    assert_eq!(world.story("n2"), ["cordon", "repair", "down"]);
    world.assert_incident("n0", Phase::NeedsPerson, "the node is dead");
}

#[test]
fn its_repair_does_not_wait_for_a_request_that_needs_it_up() {
    let mut world = pool(1, PROVIDER);
    world.kill("n0");
    world.ask("n0", RequestKind::Reset, "please");
    world.live(12);
    assert_eq!((world.count("signal"), world.progress("n0", "please")), (1, Some(&RequestProgress::Succeeded)));
}

#[test]
fn an_uncordon_dismisses_it_until_the_node_has_been_ready() {
    let mut world = pool(1, Means::Pod);
    world.kill("n0");
    world.live(6);
    world.take_back("n0");
    world.live(60);
    assert_eq!(world.story("n0"), ["cordon", "Cancelled"]);
    world.revive("n0");
    world.live(1);
    world.kill("n0");
    world.live(6);
    assert!(world.is_cordoned("n0"));
}

#[test]
fn one_that_keeps_dying_stays_out_for_a_person() {
    let mut world = pool(1, PROVIDER);
    world.amend(|policy| policy.offenders = Some(OffenderRule { incidents: 3, window: hours(168) }));
    for _ in 0..3 {
        world.wait(hours(30));
        world.kill("n0");
        world.live(15);
    }
    assert_eq!(world.count("signal"), 2);
    world.assert_incident("n0", Phase::NeedsPerson, "repeat offender");
}

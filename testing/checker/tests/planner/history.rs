//! What is recorded of a node and its pods.

use haulout_controller::memory::Watch;
use haulout_planner::history::EntryType::*;
use haulout_planner::history::{Circumstances, Ongoing, Resident, news};
use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::{World, assert_near};

#[test]
fn show_08_a_rollout_records_each_pod_step_and_reboot() {
    let mut world = World::new(1);
    let (training, web) = (world.add_workload("n0", job("llm")), world.add_workload("n0", Workload::default()));
    world.apply(Rollout { requested_by: "argocd-controller".into(), ..base([rebooting("driver")]) });
    world.settle();
    world.end_workload("n0", &training);
    world.settle();

    let waits = [Cordoned, ClaimStarted, PodAwaited];
    let drains = [EvictionPlanned, PodEvicted, PodEnded, Drained];
    let works = [StepStarted, StepSucceeded, StepStarted, NotReady, Rebooted, Ready, StepSucceeded, StepStarted];
    let mut kinds = world.kinds("n0");
    kinds[waits.len()..][..drains.len()].sort();
    assert_eq!(kinds, [&waits[..], &drains, &works, &[StepSucceeded, ClaimEnded, Uncordoned]].concat());
    let (started, evicted, ended) = (world.only(ClaimStarted), world.only(PodEvicted), world.only(PodEnded));
    assert_eq!((&*started.message, &*started.by), ("took the node out for driver:1.0.0", "argocd-controller"));
    assert_eq!((evicted.pod, &*evicted.claim), (web.to_string(), "rollout/base"));
    assert_eq!((ended.pod, &*ended.job), (training.to_string(), "ml/llm"));
    assert_eq!(world.only(ClaimEnded).message, "complete");
}

#[test]
fn work_that_leaves_a_node_in_service_writes_no_history() {
    let mut world = World::new(2);
    world.apply(base([package("sysctl")]));
    world.settle();
    assert_eq!((world.status("base"), world.kinds("n0")), (Status::Complete, Vec::new()));
}

#[test]
fn show_02_a_reboot_that_outlasts_an_uncordon_is_recorded() {
    let mut world = World::new(1);
    world.roll();
    world.until(|world| !world.node("n0").ready);
    world.edit("n0", |node| node.cancelled_by = Some("ana".into()));
    world.take_back("n0");
    assert_eq!(world.kinds("n0").split_off(7), [Cancelled, Rebooted, Ready, StepSucceeded, ClaimEnded, Uncordoned]);
    assert_eq!((&*world.only(Cancelled).by, &*world.only(ClaimEnded).message), ("ana", "cancelled by a person"));
}

#[test]
fn show_03_each_fault_keeps_its_own_times() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    let xid = world.raise("n0", failing("Xid79"));
    world.wait(SignedDuration::from_secs(1));
    world.now += SignedDuration::from_secs(20);
    world.raise("n0", Fault { first_seen: world.now, ..failing("Ecc") });
    world.operate();
    world.now += SignedDuration::from_secs(40);
    world.edit_health("n0", |health| _ = health.faults.remove(&xid));
    world.operate();
    let faults = [world.all(FaultOpened), world.all(FaultClosed)].concat();
    let told: Vec<_> = faults.iter().map(|it| (it.time.as_second(), &*it.message)).collect();
    assert_eq!(told, [(1, "Xid79 is bad"), (21, "Ecc is bad"), (61, "cleared: Xid79 is bad")]);
}

#[test]
fn show_04_a_hold_is_recorded_with_who_and_why() {
    let mut world = World::new(1);
    let claim = world.hold("n0", "cables", hold());
    let edit = |world: &mut World, edit: fn(&mut UserRequest)| {
        world.change("n0", |facts| facts.user_requests.values_mut().for_each(edit));
    };
    edit(&mut world, |hold| hold.requested_by = "ana".into());
    world.operate();
    edit(&mut world, |hold| hold.released_by = Some("bo".into()));
    world.delete_user_request("n0", &claim);
    world.settle();
    let told = [ClaimStarted, ClaimEnded].map(|kind| world.only(kind)).map(|it| format!("{}: {}", it.by, it.message));
    assert_eq!(told, ["ana: took the node out for a hold: new cables", "bo: released"]);
}

#[test]
fn show_05_a_fault_that_a_person_clears_is_not_called_healthy() {
    for is_cleared in [true, false] {
        let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
        let fault = world.suffer(failing("Xid79"));
        let incident = world.facts("n0").incidents.keys().next().cloned().filter(|_| is_cleared).unwrap_or_default();
        let faults = vec![if is_cleared { fault } else { "an earlier one".into() }];
        world.edit_health("n0", |it| it.clearance = Some(Clearance { user: "ana".into(), faults, incident }.into()));
        world.recover("n0");
        let (closed, ended) = (world.only(FaultClosed), world.only(ClaimEnded));
        let expected = match is_cleared {
            true => ("cleared by a person: Xid79 is bad", "ana", "Recovered: a person cleared its faults: ana"),
            false => ("cleared: Xid79 is bad", "", "Recovered: every fault has been reported healthy"),
        };
        assert_eq!((&*closed.message, &*closed.by, &*ended.message), expected);
    }
}

#[test]
fn show_06_an_edit_of_the_rollout_changes_no_entry() {
    let mut world = World::new(1);
    world.apply(base([at("570.0.0", rebooting("driver"))]));
    world.settle();
    let earlier = world.recorded("n0").len();
    world.add_workload("n0", job("llm"));
    for version in ["580.0.0", "570.0.0"] {
        world.apply(base([at(version, rebooting("driver"))]));
        world.settle();
    }
    let entries = world.recorded("n0").split_off(earlier);
    assert_eq!(entries[1].message, "took the node out for driver:580.0.0");
    assert_eq!(world.kinds("n0")[earlier + 2..], [PodAwaited, ClaimChanged, PodSpared, ClaimEnded, Uncordoned]);
}

#[test]
fn a_fault_that_is_only_observed_names_the_pods_that_were_there_or_came_later() {
    let mut world = World::new(1);
    let first = world.add_workload("n0", job("llm"));
    world.add_bystander("n0", "kube-system", Workload { owner: Owner::DaemonSet, ..Workload::default() });
    let fault = world.suffer(failing("Xid79"));
    world.end_workloads("n0", true);
    let second = world.add_workload("n0", job("retry"));
    for _ in 0..2 {
        world.cluster.controller.refresh_histories(world.now);
        world.settle_with_restarts();
    }
    world.end_workloads("n0", true);
    let last = world.add_workload("n0", job("again"));
    world.recover("n0");
    let present: Vec<_> = world.all(PodPresent).into_iter().map(|it| (it.pod, it.during)).collect();
    assert_eq!(present, [first, second, last].map(|pod| (pod.to_string(), vec![fault.clone()])));
    assert_eq!(world.hours_out().total.availability, 1.0);
}

#[test]
fn a_pod_whose_eviction_was_refused_and_that_ends_by_itself_is_not_called_evicted() {
    let mut world = World::new(1);
    world.add_guarded("n0");
    world.roll();
    for _ in 0..3 {
        world.restart();
        world.wait(minutes(1));
    }
    world.vacate("n0");
    assert_eq!(world.kinds("n0")[2..6], [EvictionPlanned, EvictionRefused, PodEnded, Drained]);
}

#[test]
fn nor_is_one_whose_drain_had_timed_out_before_the_leader_changed() {
    let mut world = World::new(1);
    world.add_guarded("n0");
    let drain = RolloutDrain { timeout: Some(minutes(1)), ..RolloutDrain::default() };
    world.apply(Rollout { drain, ..base([rebooting("driver")]) });
    world.operate();
    world.wait(minutes(2));
    world.restart();
    world.operate();
    world.vacate("n0");
    assert_eq!([PodPresumedEvicted, PodEnded].map(|kind| world.all(kind).len()), [0, 1]);
}

#[test]
fn a_pod_that_is_on_a_faulty_node_only_for_a_moment_is_named() {
    let mut world = World::new(1);
    world.raise("n0", failing("Dcgm"));
    world.operate();
    let pod = world.add_workload("n0", job("short"));
    world.operate();
    world.end_workloads("n0", true);
    world.recover("n0");
    assert_eq!(world.only(PodPresent).pod, pod.to_string());
}

#[test]
fn a_fault_on_every_node_has_only_so_many_of_them_watched_and_a_few_listed_again_at_a_time() {
    let mut world = World::new(270);
    world.names().iter().for_each(|node| _ = world.raise(node, failing("Dcgm")));
    world.operate();
    world.names().iter().for_each(|node| _ = world.add_workload(node, job("llm")));
    let named = |world: &World| world.names().iter().filter(|node| world.kinds(node).contains(&PodPresent)).count();
    world.operate();
    assert_eq!(named(&world), 256);
    let mut refreshes = 0;
    while named(&world) < 270 && refreshes < 100 {
        world.cluster.controller.refresh_histories(world.now);
        world.wait(SignedDuration::from_secs(5));
        refreshes += 1;
    }
    assert!((2..=270_usize.div_ceil(16)).contains(&refreshes), "{refreshes}");
}

#[test]
fn a_new_node_is_out_only_if_it_takes_long_to_become_ready_and_its_gpus_count_once_they_are_known() {
    let mut world = World::new(2);
    for node in ["n0", "n1"] {
        world.edit(node, |node| (node.ready, node.is_joining) = (false, true));
        world.edit(node, |node| node.not_ready_since = Some(node.created));
    }
    world.wait(minutes(1));
    world.edit("n1", |node| (node.ready, node.is_joining) = (true, false));
    world.wait(minutes(59));
    world.cluster.controller.refresh_histories(world.now);
    world.operate();
    world.edit("n0", |node| (node.ready, node.is_joining, node.gpus) = (true, false, 8));
    world.operate();
    assert_eq!([world.kinds("n0"), world.kinds("n1")], [vec![NotReady, Ready], Vec::new()]);
    assert_near(world.hours_out().total.gpu_hours_lost, 8.0);
}

#[test]
fn a_new_node_that_has_been_ready_is_out_as_soon_as_it_is_not() {
    let mut world = World::new(1);
    world.wait(minutes(3));
    world.edit("n0", |node| node.ready = false);
    world.operate();
    assert_eq!(world.kinds("n0"), [NotReady]);
}

#[test]
fn a_pod_that_has_just_failed_is_put_down_to_the_fault_and_not_to_the_reboot() {
    let mut world = World::repairing(1, |_| {});
    let fault = world.raise("n0", failing("Xid79"));
    world.until(|world| world.kinds("n0").contains(&StepStarted));
    let facts = world.cluster.fleet().facts("n0").unwrap();
    let failed = Resident { ended: Some(world.now - minutes(1)), has_failed: true, ..Resident::from(&job("llm")) };
    let stored = world.cluster.histories("n0").next().unwrap();
    let circumstances = Circumstances {
        facts,
        plan: &plan(facts, world.now),
        is_stored: true,
        now: world.now,
        residents: Some(&[failed]),
        released_by: &Default::default(),
        untouched: &Default::default(),
        allowance: 1000,
    };
    let entries = news(Ongoing::of(&stored.subject, &stored.entries), circumstances).entries;
    assert_eq!(entries.iter().find(|it| it.kind == PodPresent).unwrap().during, [fault]);
}

#[test]
fn a_drain_does_not_rely_on_the_watch_that_served_the_history() {
    let mut world = World::governed(1, Mode::Observe, 1, DrainMode::AllowCompletion);
    world.suffer(failing("Xid79"));
    world.cluster.lag(Watch::Workload);
    world.add_workload("n0", job("llm"));
    world.amend(|policy| policy.mode = Mode::Quarantine);
    world.operate();
    assert!(world.is_cordoned("n0") && !world.node("n0").state.record.drained);
}

#[test]
fn a_pod_whose_drain_is_put_off_is_followed_no_further() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    world.add_workload("n0", job("llm"));
    world.apply(base([rebooting("driver")]));
    world.settle();
    world.edit("n0", |node| _ = node.state.taints.insert(Taint::no_schedule("reserved")));
    world.settle();
    assert_eq!([PodAwaited, PodSpared].map(|kind| world.all(kind).len()), [1, 1]);
}

#[test]
fn a_pod_that_a_taint_of_ours_evicts_is_called_evicted() {
    for (effect, evictions) in [("NoExecute", 1), ("NoSchedule", 0)] {
        let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::AllowCompletion);
        world.add_workload("n0", job("llm"));
        world.suffer(marking(tainting(effect, 0)));
        world.vacate("n0");
        assert_eq!((world.all(PodEvicted).len(), world.all(PodPresent).len()), (evictions, 1), "{effect}");
    }
}

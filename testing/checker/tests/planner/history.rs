//! What is recorded of a node, and the hours that it comes to.

use fastrand::Rng;
use haulout_controller::memory::Watch;
use haulout_controller::{Event, Kind};
use haulout_planner::history::EntryType::*;
use haulout_planner::history::{
    Availability, Circumstances, Entry, EntryType, Ongoing, Resident, Tally, news, subject,
};
use haulout_planner::*;
use jiff::{SignedDuration, Timestamp};

use crate::specs::*;
use crate::world::World;

impl World {
    fn recorded(&self, node: &str) -> Vec<Entry> {
        self.cluster.histories(node).flat_map(|history| history.entries.clone()).collect()
    }

    fn kinds(&self, node: &str) -> Vec<EntryType> {
        self.recorded(node).iter().map(|entry| entry.kind).collect()
    }

    fn all(&self, kind: EntryType) -> Vec<Entry> {
        self.recorded("n0").into_iter().filter(|entry| entry.kind == kind && !entry.continued).collect()
    }

    #[track_caller]
    fn only(&self, kind: EntryType) -> Entry {
        let [entry] = &self.all(kind)[..] else { panic!("not one {kind:?} in {:#?}", self.recorded("n0")) };
        entry.clone()
    }

    fn tally(&self, since: Timestamp, until: Timestamp) -> Tally {
        let mut tally = Tally::new(since, until);
        for name in self.names() {
            self.facts(&name).node.iter().for_each(|node| tally.add_node(&subject(node, self.cluster.config())));
            self.cluster.histories(&name).for_each(|history| tally.add_history(history));
        }
        tally
    }

    fn hours_out(&self) -> Availability {
        self.tally(Timestamp::UNIX_EPOCH, self.now).report()
    }
}

fn hours(count: i64) -> SignedDuration {
    SignedDuration::from_hours(count)
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= expected / 100.0, "{actual} is not within 1% of {expected}");
}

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
fn what_was_done_while_no_history_could_be_listed_is_marked_as_missing() {
    let mut world = World::new(2);
    world.cluster.controller.index.recorder.is_off = true;
    world.ask("n0", RequestKind::Reboot, "now");
    world.until(|world| world.count("uncordon") == 1);
    world.cluster.controller.index.handle_event(Event::ListEnds(Kind::History));
    world.settle();
    assert_eq!([world.kinds("n0"), world.kinds("n1")], [vec![Omitted], Vec::new()]);
}

#[test]
fn a_node_that_is_cordoned_twice_in_one_second_has_both_recorded() {
    let mut world = World::new(1);
    for is_cordoned in [true, false, true] {
        world.set_cordon("n0", is_cordoned);
        world.operate();
    }
    world.wait(minutes(1));
    assert_eq!(world.kinds("n0"), [Cordoned, Uncordoned, Cordoned]);
    assert_eq!(world.cluster.controller.deadline(), None);
}

#[test]
fn a_history_that_ended_unbeknown_to_its_writer_passes_no_reboot_on_to_the_next() {
    let mut world = World::new(1);
    world.set_cordon("n0", true);
    world.operate();
    world.loses_history_replies = true;
    world.edit("n0", |node| (node.boot_id, node.state.unschedulable) = ("next".to_owned(), false));
    world.operate();
    world.loses_history_replies = false;
    world.now += SignedDuration::from_secs(1);
    world.set_cordon("n0", true);
    (0..2).for_each(|_| world.wait(minutes(1)));
    assert_eq!(world.kinds("n0"), [Cordoned, Rebooted, Uncordoned, Cordoned]);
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
fn a_list_of_pods_that_fails_keeps_no_entry_from_being_written() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    world.refuses_lists = true;
    world.add_workload("n0", job("llm"));
    world.raise_fault("n0");
    world.operate();
    assert_eq!(world.kinds("n0"), [FaultOpened, Cordoned, ClaimStarted, EvictionPlanned, PodEvicted]);
    world.refuses_lists = false;
    world.wait(minutes(1));
    world.only(PodPresent);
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

#[test]
fn wherever_the_leader_dies_each_eviction_and_reboot_is_recorded_once() {
    for calls in 0.. {
        let mut world = World::repairing(1, |_| {});
        let pods = [(); 10].map(|()| world.add_workload("n0", job("llm")).to_string());
        world.raise_fault("n0");
        let has_died = world.die_after(calls);
        world.end_workloads("n0", false);
        world.settle();
        world.recover("n0");
        let mut evicted: Vec<_> = [world.all(PodEvicted), world.all(PodPresumedEvicted)]
            .concat()
            .into_iter()
            .map(|entry| entry.pod)
            .collect();
        evicted.sort_by_key(|pod| pods.iter().position(|it| it == pod));
        assert_eq!(evicted, pods, "after {calls} calls");
        let once = [FaultOpened, Cordoned, ClaimStarted, Drained, RepairStarted, StepStarted, Rebooted, RepairEnded];
        once.into_iter().chain([FaultClosed, ClaimEnded, Uncordoned]).for_each(|kind| _ = world.only(kind));
        if !has_died {
            return assert!(calls > 40);
        }
    }
}

#[test]
fn a_history_that_cannot_be_written_holds_up_nothing_and_catches_up() {
    let story = |is_refused| {
        let mut world = World::new(1);
        world.refuses_history = is_refused;
        world.add_workload("n0", Workload::default());
        world.roll();
        world.until(|world| world.status("base") == Status::Complete);
        assert_eq!((world.kinds("n0").is_empty(), world.now.as_second()), (is_refused, 0));
        world.refuses_history = false;
        world.settle();
        world.kinds("n0")
    };
    assert_eq!(story(true), story(false));
}

#[test]
fn a_history_outlives_its_node_whether_or_not_a_leader_sees_that_go() {
    for is_seen in [true, false] {
        let mut world = World::new(2);
        world.hold("n0", "cables", hold());
        world.operate();
        world.now += hours(2);
        if !is_seen {
            world.cluster.crash();
        }
        world.delete_node("n0");
        if !is_seen {
            world.restart();
        }
        world.operate();
        world.wait(hours(2));
        world.delete_node("n1");
        world.operate();
        world.wait(hours(2));
        assert_eq!(
            [world.kinds("n0"), world.kinds("n1")],
            [vec![Cordoned, ClaimStarted, NodeDeleted], vec![NodeDeleted]]
        );
        assert_near(world.hours_out().total.availability, 1.0 - 2.0 / 6.0);
    }
}

#[test]
fn a_full_history_is_continued_and_its_outage_counts_once() {
    let mut world = World::new(1);
    world.hold("n0", "cables", hold());
    world.operate();
    for _ in 0..300 {
        world.raise("n0", failing("Flaps"));
        world.wait(minutes(1));
        world.clear_faults("n0");
        world.wait(minutes(1));
    }
    world.assert_restart_writes_nothing();
    assert_eq!(world.cluster.histories("n0").map(|it| it.entries.len()).collect::<Vec<_>>(), [501, 104]);
    assert_eq!([FaultOpened, FaultClosed, ClaimStarted].map(|kind| world.all(kind).len()), [300, 300, 1]);
    assert_near(world.hours_out().total.node_hours_out, 10.0);
}

#[test]
fn a_fault_that_flaps_on_a_node_in_service_is_recorded_only_so_often() {
    let mut world = World::new(1);
    for _ in 0..1020 {
        world.clear_faults("n0");
        world.operate();
        world.raise("n0", failing("Flaps"));
        world.operate();
    }
    assert_eq!([FaultOpened, FaultClosed, Omitted].map(|kind| world.all(kind).len()), [1000, 1000, 1]);
    world.now += hours(24);
    world.cluster.controller.refresh_histories(world.now);
    world.operate();
    assert_eq!(world.all(FaultOpened).len(), 1001);
}

#[test]
fn overlapping_outages_count_once_under_the_gravest_cause_and_open_ones_up_to_now() {
    let mut world = World::governed(2, Mode::Quarantine, 2, DrainMode::Immediate);
    world.edit("n0", |node| node.gpus = 8);
    world.set_cordon("n1", true);
    world.hold("n0", "cables", hold());
    world.operate();
    world.now += hours(1);
    world.suffer(Fault { first_seen: world.now - minutes(1), ..failing("Xid79") });
    world.now += hours(2);
    world.recover("n0");
    world.now += hours(1);

    let Availability { total, causes, nodes, time_to_cordon, time_to_repair, .. } = world.hours_out();
    let causes = causes.iter().map(|it| (it.cause.unwrap(), it.detail.as_deref().unwrap(), it.node_hours_out.round()));
    let mut causes: Vec<_> = causes.collect();
    causes.sort_by_key(|it| it.0);
    assert_eq!(causes, [(Cause::Fault, "Xid79", 2.0), (Cause::Hold, "", 2.0), (Cause::Cordon, "", 4.0)]);
    assert_eq!((nodes[0].node.as_deref(), total.gpu_hours_lost.round()), (Some("n0"), 32.0));
    assert_near(time_to_cordon.median_seconds.unwrap(), 60.0);
    assert_near(time_to_repair.median_seconds.unwrap(), 7200.0);

    let start = Timestamp::UNIX_EPOCH;
    assert_near(world.tally(start + minutes(30), start + minutes(90)).report().total.node_hours_out, 2.0);
    let faulty = world.tally(start, world.now).over_time(2).remove(&Cause::Fault).unwrap();
    faulty.into_iter().for_each(|mean| assert_near(mean, 0.5));
}

/// Something that happens to a random node.
fn upset(world: &mut World, rng: &mut Rng) {
    let node = &format!("n{}", rng.usize(..world.names().len()));
    let (is_settled, hold_id) = (world.node(node).state.record.runs.is_empty(), ClaimId::Hold("work".into()));
    match rng.usize(..20) {
        0..3 => world.raise_fault(node),
        3..9 => world.clear_faults(node),
        9 => _ = world.hold(node, "work", hold()),
        10..14 => world.delete_user_request(node, &hold_id),
        14 => world.set_cordon(node, true),
        15..17 => world.set_cordon(node, false),
        17 if is_settled && !world.is_cordoned(node) => _ = world.add_workload(node, job("llm")),
        18 if is_settled && rng.usize(..8) == 0 => {
            world.delete_node(node);
            world.change(node, |facts| (facts.health, facts.user_requests) = Default::default());
            world.register(node);
            world.edit(node, |node| node.gpus = 8);
        }
        _ => world.end_workloads(node, true),
    }
}

#[test]
fn over_a_seeded_month_the_hours_agree_with_those_counted_from_the_cordons() {
    let (mut world, mut rng) = (World::repairing(12, |it| it.max_unavailable = Allowance::Count(4)), Rng::with_seed(0));
    world.names().iter().for_each(|node| world.edit(node, |node| node.gpus = 8));
    let (start, mut counted, mut week) = (world.now, 0.0, 0);
    let since = start + hours(3 * 24);
    while world.now < start + hours(33 * 24) {
        if world.now > start + hours(7 * 24 * week) {
            week += 1;
            world.apply(base([at(&format!("{week}.0.0"), rebooting("driver"))]));
        }
        match rng.usize(..40) {
            0 => world.restart(),
            1..16 => upset(&mut world, &mut rng),
            _ => {}
        }
        world.step();
        let (from, to) = (world.now.max(since), world.now + minutes(rng.i64(1..20)));
        counted += world.cordoned() as f64 * to.duration_since(from).as_secs_f64().max(0.0) / 3600.0;
        world.now = to;
    }
    let Availability { total, causes, .. } = world.tally(since, world.now).report();
    println!("{} node-hours out by the record, and {counted} by the cordons", total.node_hours_out);
    assert_near(total.node_hours_out, counted);
    assert_near(total.gpu_hours_lost, 8.0 * counted);
    assert_near(1.0 - total.availability, counted / (12.0 * 30.0 * 24.0));
    let seen = [Cause::Fault, Cause::Hold, Cause::Rollout, Cause::Cordon];
    assert!(seen.iter().all(|cause| causes.iter().any(|it| it.cause == Some(*cause))), "{causes:#?}");
}

//! The record stays whole when a request fails, a leader dies or a limit is reached, or says that it is not.

use haulout_controller::{Event, Kind};
use haulout_planner::history::EntryType::*;
use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::{World, assert_near};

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

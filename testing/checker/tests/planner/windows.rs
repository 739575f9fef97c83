//! When work may begin.

use haulout_planner::*;
use jiff::Timestamp;
use jiff::civil::{Weekday, time};
use jiff::tz::TimeZone;

use crate::specs::*;
use crate::world::World;

fn utc(text: &str) -> Timestamp {
    format!("2026-{text}:00Z").parse().expect("a time")
}

/// In New York, whose clocks go forward on Sunday 8 March 2026 and back on Sunday 1 November, both at 02:00.
fn weekly(day: Weekday, (start_hour, start_minute): (i8, i8), end_hour: i8) -> Calendar {
    let window = Window { days: vec![day], start: time(start_hour, start_minute, 0, 0), end: time(end_hour, 0, 0, 0) };
    let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").expect("a zone");
    Calendar { zone, windows: vec![window], freezes: Vec::new(), binds_repairs: false }
}

fn saturday_night() -> Calendar {
    weekly(Weekday::Saturday, (22, 0), 6)
}

fn at(now: &str, nodes: usize, calendar: Calendar) -> World {
    let mut world = World::repairing(nodes, |policy| policy.calendar = Some(calendar));
    world.now = utc(now);
    world
}

#[test]
fn an_overnight_window_follows_the_wall_clock_across_both_changes() {
    for (before, opens, closes, next) in [
        ("02-28T12:00", "03-01T03:00", "03-01T11:00", "03-08T03:00"),
        ("03-07T12:00", "03-08T03:00", "03-08T10:00", "03-15T02:00"),
        ("10-31T12:00", "11-01T02:00", "11-01T11:00", "11-08T03:00"),
    ] {
        let mut world = at(before, 3, saturday_night());
        world.roll();
        world.operate();
        let outside = |until| {
            let (policy, until) = ("default".to_owned(), Some(utc(until)));
            Reason::Queued(Queued::OutsideWindow { policy, until, freeze: None })
        };
        assert_eq!((world.reason("base", "n0"), world.cluster.fleet().wake_at()), (outside(opens), Some(utc(opens))));

        world.now = utc(opens);
        world.operate();
        assert_eq!(world.out(), "n0");
        world.now = utc(opens) + minutes(5);
        world.mark(|rollout| rollout.drain.protected = Some(PodSelector::anywhere(Selector::default())));
        ["n1", "n2"].iter().for_each(|node| _ = world.add_workload(node, Workload::default()));
        world.settle();
        assert_eq!(world.out(), "n1");

        world.now = utc(closes) - minutes(1);
        world.restart();
        world.operate();
        assert_eq!(world.reason("base", "n2"), Reason::Queued(Queued::Busy(Vec::new())));
        world.wait(minutes(1));
        world.vacate("n1");
        assert_eq!(world.reason("base", "n1"), Reason::COMPLETE, "what has begun goes on");
        assert_eq!((world.reason("base", "n2"), world.cordoned()), (outside(next), 0));
    }
}

#[test]
fn a_window_in_the_hour_that_is_skipped_is_missed_and_one_in_the_hour_that_is_repeated_has_both() {
    let skipped = weekly(Weekday::Sunday, (2, 15), 3);
    assert_eq!(skipped.at(utc("03-01T09:00")), Opening::Closed { until: Some(utc("03-15T06:15")), freeze: None });
    let repeated = weekly(Weekday::Sunday, (1, 0), 2);
    for now in ["11-01T05:30", "11-01T06:30"] {
        assert_eq!(repeated.at(utc(now)), Opening::Open { until: Some(utc("11-01T07:00")) });
    }
}

#[test]
fn a_freeze_outranks_a_window_and_says_why() {
    let freeze = Freeze { from: utc("01-01T00:00"), until: utc("01-11T05:00"), reason: "launch".to_owned() };
    for windows in [saturday_night().windows, Vec::new()] {
        let mut world = at("01-04T04:00", 1, Calendar { windows, freezes: vec![freeze.clone()], ..saturday_night() });
        world.roll();
        world.settle_with_restarts();
        let reason = world.reason("base", "n0").to_string();
        assert!(
            reason.contains("(launch); work may begin at 2026-01-11T05:00:00Z") && world.log.is_empty(),
            "{reason}"
        );
        world.now = freeze.until;
        world.settle();
        assert_eq!(world.status("base"), Status::Complete);
    }
}

#[test]
fn a_repair_ignores_the_window_and_brings_no_rollout_with_it() {
    let mut world = at("01-05T12:00", 1, saturday_night());
    world.roll();
    world.suffer(fault(REBOOT));
    world.recover("n0");
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "uncordon", "Recovered"]);
}

#[test]
fn a_repair_that_is_bound_cordons_at_once_and_does_the_rest_in_the_window_unless_a_person_cancels() {
    for (cancel, story) in [(false, &["cordon", "evict", "repair", "down"][..]), (true, &["cordon", "Cancelled"])] {
        let mut world = at("01-05T12:00", 1, Calendar { binds_repairs: true, ..saturday_night() });
        world.add_workload("n0", Workload::default());
        world.suffer(fault(REBOOT));
        world.assert_incident("n0", Phase::Waiting, "2026-01-11T03:00:00Z");
        world.set_cordon("n0", !cancel);
        world.now = utc("01-11T03:00");
        world.settle_with_restarts();
        assert_eq!(world.story("n0"), story);
    }
}

#[test]
fn a_persons_request_is_bound_with_repairs_and_a_hold_never_is() {
    for binds_repairs in [false, true] {
        let mut world = at("01-05T12:00", 2, Calendar { binds_repairs, ..saturday_night() });
        world.ask("n0", RequestKind::Reboot, "by-hand");
        world.hold("n1", "cables", hold());
        world.settle();
        assert_eq!((world.count("down"), world.out().as_str()), (usize::from(!binds_repairs), "n1"));
    }
}

#[test]
fn a_rollout_that_has_yet_to_interrupt_does_not_use_a_holds_cordon_once_the_window_has_closed() {
    let mut world = at("01-04T10:59", 1, saturday_night());
    world.add_workload("n0", Workload::default());
    world.apply(base([package("sysctl"), needing("sysctl", rebooting("driver"))]));
    world.until_running("sysctl apply");
    world.wait(minutes(1));
    world.hold("n0", "cables", hold());
    assert_eq!(world.sequel(), ["cordon"]);
    assert!(matches!(world.reason("base", "n0"), Reason::Queued(Queued::OutsideWindow { .. })));
}

#[test]
fn only_the_runtime_required_taint_itself_lets_a_node_skip_the_window() {
    let mut world = at("02-28T12:00", 2, saturday_night());
    let key = RUNTIME_TAINTS[0];
    world.edit("n0", |node| {
        node.state.taints = [Taint { effect: "PreferNoSchedule".into(), ..Taint::no_schedule(key) }].into()
    });
    world.edit("n1", |node| node.state.taints = [Taint::runtime_required(key)].into());
    world.roll();
    world.operate();
    assert_eq!(world.out(), "n1");
    assert!(matches!(world.reason("base", "n0"), Reason::Queued(Queued::OutsideWindow { .. })));
}

#[test]
fn a_place_in_a_batch_that_a_freeze_took_is_filled_again_as_a_new_leader_would() {
    let mut world = World::repairing(2, |_| {});
    world.add_workload("n0", Workload::default());
    world.roll();
    world.operate();
    let freeze = Freeze { from: world.now, until: world.now + minutes(1), reason: String::new() };
    let calendar = Calendar { windows: Vec::new(), freezes: vec![freeze], ..saturday_night() };
    world.amend(|policy| (policy.calendar, policy.max_unavailable) = (Some(calendar), Allowance::Count(2)));
    world.operate();
    assert_eq!(world.out(), "n0");
    world.wait(minutes(1));
    assert_eq!(world.out(), "n0 n1");
    world.assert_restart_writes_nothing();
}

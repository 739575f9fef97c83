//! The accounts of ten nodes, in cases that are small enough to work out by hand.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::assumptions::{Assumptions, CENTRAL, Sign, hours};
use super::haulout::HauloutSettings;
use super::ledger::Ledger;
use super::peers::PeerSettings;
use super::tables::{PATIENT, PEER_DEFAULTS};
use super::trace::{Outage, parse};
use super::{Replay, Side};
use crate::assumptions::days;

/// Nine jobs of one node each, which never end.
const STEADY: Assumptions = Assumptions { largest_job: 1, mean_job: days(50_000), has_rollouts: false, ..CENTRAL };
/// The jobs have worked for 20 minutes since their checkpoint.
const STRIKE: SignedDuration = SignedDuration::from_secs(30 * 60 + 10);
/// Those 20 minutes, the job's stop and its next start.
const INTERRUPTION: f64 = 30.5;

fn haulout(has_provider: bool) -> Side {
    Side::Haulout(HauloutSettings { has_provider, ..HauloutSettings::default() })
}

fn peers(has_provider: bool) -> Side {
    Side::Peers(PeerSettings { has_provider, ..PATIENT })
}

fn outage(sign: Sign, length: SignedDuration) -> [Outage; 1] {
    [Outage { server: 0, start: Timestamp::UNIX_EPOCH + STRIKE, length, sign: Some(sign) }]
}

fn replay(side: Side, outages: &[Outage], assumed: Assumptions) -> Ledger {
    let period = Timestamp::UNIX_EPOCH..Timestamp::UNIX_EPOCH + days(3);
    let ledger = Replay { outages, nodes: 10, period, assumed }.run(side, 1);
    assert_eq!(ledger.violations, [""; 0]);
    ledger
}

/// In repair, idle and interrupted, as minutes of one node.
fn minutes(ledger: &Ledger) -> [f64; 3] {
    [ledger.repair(), ledger.idle(), ledger.interrupted()].map(|gpu_hours| (gpu_hours / 8.0 * 600.0).round() / 10.0)
}

#[test]
fn a_reboot_costs_both_sides_the_same() {
    for side in [haulout(false), peers(false)] {
        let ledger = replay(side, &outage(Sign::GpuError, hours(5)), STEADY);
        assert_eq!((minutes(&ledger), ledger.calls), ([0.0, 10.0, INTERRUPTION], 0));
    }
}

#[test]
fn a_repair_takes_as_long_as_in_the_trace_once_a_person_has_come() {
    // The peers call before the job has stopped. Haulout collects logs before it parks the machine.
    for (side, wait) in [(peers(false), 119.5), (haulout(false), 123.0)] {
        let ledger = replay(side, &outage(Sign::Degraded, hours(10)), STEADY);
        assert_eq!((minutes(&ledger), ledger.calls), ([600.0, wait + 10.0, INTERRUPTION], 1));
    }
}

#[test]
fn a_dead_node_waits_for_a_person_unless_there_is_a_provider() {
    for (side, wait) in [(haulout(false), 125.0), (peers(false), 125.0), (haulout(true), 10.0), (peers(true), 5.0)] {
        let ledger = replay(side, &outage(Sign::Dead, hours(5)), STEADY);
        assert_eq!(minutes(&ledger), [0.0, wait - 0.5 + 10.0, INTERRUPTION]);
    }
}

#[test]
fn a_fault_that_no_reboot_cures_ends_in_one_repair() {
    for side in [haulout(false), peers(false)] {
        let ledger = replay(side, &outage(Sign::GpuError, hours(30)), STEADY);
        assert_eq!((minutes(&ledger)[0], ledger.calls), (30.0 * 60.0, 1));
    }
}

#[test]
fn a_rollout_costs_its_work_and_only_the_jobs_that_it_ends() {
    let assumed = Assumptions { has_rollouts: true, mean_job: hours(3), ..STEADY };
    for side in [haulout(false), peers(false)] {
        assert_eq!(minutes(&replay(side, &[], assumed)), [0.0, 10.0 * 16.0, 0.0]);
    }
    // Each job is 49 minutes and 50 seconds past its checkpoint.
    let evicting = replay(Side::Peers(PEER_DEFAULTS), &[], Assumptions { has_rollouts: true, ..STEADY });
    assert_eq!(minutes(&evicting), [0.0, 10.0 * 16.0, 9.0 * 60.0 + 3.0]);
}

#[test]
fn a_machine_that_was_in_repair_before_the_period_is_charged_only_within_it() {
    let outages = [Outage { server: 0, start: Timestamp::UNIX_EPOCH - days(20), length: days(21), sign: None }];
    assert_eq!(minutes(&replay(peers(false), &outages, STEADY)), [24.0 * 60.0, 10.0, 0.0]);
}

#[test]
fn an_end_belongs_to_the_start_of_its_node_and_type() {
    let entry = |node: &str, day: f64, edge: &str, class: &str| {
        let fault_type = json!({"Class": class, "Desc": ""});
        json!({"node_id": node, "event_time": day, "event_type": format!("fault_{edge}"), "fault_type": fault_type})
    };
    let entries = [
        entry("a", 1.0, "start", "GPU"),
        entry("a", 2.0, "start", "Fan"),
        entry("b", 2.0, "start", "Unknown Error"),
        entry("a", 2.5, "end", "Fan"),
        entry("b", 3.0, "end", "Unknown Error"),
        entry("a", 4.0, "end", "GPU"),
    ];
    let outages = parse(&json!(entries).to_string()).unwrap();
    assert_eq!(
        Vec::from_iter(outages.iter().map(|it| (it.server, it.length, it.sign))),
        [(0, days(3), Some(Sign::GpuError)), (0, hours(12), Some(Sign::Unseen)), (1, days(1), None)]
    );
    assert_eq!(parse(&json!(entries[..5]).to_string()).err().unwrap(), "a fault of a never ends");
    assert_eq!(parse(&json!(entries[1..]).to_string()).err().unwrap(), "a fault of a ends and never began");
}

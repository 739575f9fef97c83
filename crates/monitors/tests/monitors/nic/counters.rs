//! Thresholds and latches.

use haulout_api::fleet_policy::CounterPeriod;
use haulout_health::{MonitorState, MonitorStatus};

use crate::nic::NOTHING;
use crate::nic::machine::*;

fn watched() -> Machine {
    let mut machine = Machine::new("InfiniBand", &[UP]);
    assert_eq!(machine.polls(1), NOTHING);
    machine
}

#[test]
fn a_breach_is_said_once_and_latched_until_a_reset_or_a_reboot_and_a_good_link() {
    for is_reboot in [false, true] {
        let mut machine = watched();
        // It rises while the agent is down.
        machine.count(0, "link_downed", 8);
        machine.restart("");
        assert_eq!(machine.after(30), ["mlx5_0 1 link_downed!"]);
        machine.count(0, "link_downed", 9);
        machine.restart("");
        machine.polls(3);
        machine.notes = serde_json::Value::Null;
        machine.restart("");
        assert_eq!((machine.polls(3).len(), machine.alarms().len()), (1, 1));

        machine.link(0, INIT);
        if is_reboot {
            machine.reboot()
        } else {
            machine.count(0, "link_downed", 0)
        }
        assert!(machine.polls(3).contains(&"mlx5_0 1 link_downed!".to_owned()));
        machine.link(0, UP);
        assert_eq!(machine.polls(1), NOTHING);
    }
}

#[test]
fn a_rate_is_judged_after_a_whole_period_and_must_exceed_its_limit() {
    let mut machine = watched();
    machine.count(0, "symbol_error", 10);
    assert_eq!(machine.after(1), NOTHING);
    machine.count(0, "symbol_error", 120);
    assert_eq!(machine.after(3599), NOTHING);
    machine.count(0, "symbol_error", 241);
    assert_eq!(machine.after(1800), NOTHING);
    machine.restart("");
    assert_eq!(machine.after(1800), ["mlx5_0 1 symbol_error_fatal!"]);
    machine.count(0, "symbol_error", 252);
    assert_eq!(machine.after(1)[1..], ["mlx5_0 1 symbol_error"]);
}

#[test]
fn what_rose_over_many_missed_polls_is_not_charged_to_one() {
    let mut machine = watched();
    machine.set(0, "device/net/net0/carrier_changes", 9);
    assert_eq!(machine.after(60), NOTHING);
    machine.count(0, "link_downed", 8);
    assert_eq!(machine.after(24 * 3600), NOTHING);
    machine.set(0, "device/net/net0/carrier_changes", 12);
    assert_eq!(machine.after(1), ["mlx5_0 1 carrier_changes"]);
}

#[test]
fn counters_that_move_within_their_limits_are_stored_every_ten_minutes() {
    let mut machine = watched();
    for poll in 1..=120 {
        machine.count(0, "symbol_error", poll / 4);
        assert_eq!(machine.after(10), NOTHING);
    }
    assert_eq!(machine.writes, 3);
}

#[test]
fn an_unreadable_counter_is_no_reset_and_one_that_is_turned_off_ends() {
    let mut machine = watched();
    machine.restart("counters: [{name: rx_crc_errors, threshold: 1, fatal: true}]");
    machine.count(0, "port_rcv_errors", "N/A (no PMA)");
    for value in [0, 2] {
        machine.set(0, "device/net/net0/statistics/rx_crc_errors", value);
        machine.polls(1);
    }
    assert_eq!(machine.status, MonitorStatus::WATCHING);
    machine.set(0, "device/net/net0/statistics/rx_crc_errors", "");
    assert_eq!(
        (machine.polls(2), machine.status.state),
        (vec!["mlx5_0 1 rx_crc_errors!".to_owned()], MonitorState::Blind)
    );
    machine.restart("");
    assert_eq!(machine.polls(1), NOTHING);
}

#[test]
fn a_mistake_names_its_field() {
    for (yaml, start) in [
        ("counters: [{name: Link_Downed}]", "counters[0].name: there is no counter"),
        ("counters: [{name: link_downed}, {name: link_downed}]", "counters[1].name: "),
        ("counters: [{name: link_downed, threshold: -1}]", "counters[0].threshold: "),
        ("counters: [{name: rx_errors}]", "counters[0].threshold: "),
        ("exclude: ['(']", "exclude: "),
        ("include: ['']", "include[0]: "),
        ("interval: 0s", "interval: "),
    ] {
        let error = monitor(yaml).settings().unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn the_default_limits_are_nvsentinels() {
    let Some(text) = crate::corpus("breakfix/config/nic-default.toml") else { return };
    let file: serde_json::Value = toml::from_str(&text).unwrap();
    let theirs = file["counterDetection"]["counters"].as_array().unwrap();
    let ours = monitor("").settings().unwrap().counters;
    // The other eight are EFA's.
    assert_eq!(ours.len(), theirs.len() + 8);
    for counter in theirs {
        let limit = ours.iter().find(|it| counter["name"] == it.name).unwrap();
        let unit = (limit.per != CounterPeriod::Poll).then(|| format!("{:?}", limit.per).to_lowercase());
        assert_eq!(
            (counter["threshold"].as_f64(), counter["velocityUnit"].as_str()),
            (Some(limit.threshold), unit.as_deref())
        );
    }
}

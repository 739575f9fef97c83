//! What only two looks can tell.

use serde_json::json;

use crate::gpu::machine::{A, B, Machine, NONE, faults, status, until};

#[tokio::test]
async fn a_rise_is_a_fault_until_the_reboot_and_a_standing_count_is_at_most_reported() {
    let machine = Machine::new();
    let counters = [("field-161", "3", "4"), ("field-38", "0", "900000"), ("replays", "150", "182")];
    let counters = counters.into_iter().chain([("corrected", "7", "108"), ("time-slowed", "5", "6")]);
    counters.clone().for_each(|(key, before, _)| machine.set(B, key, before));
    machine.set(A, "replays", "0");
    let mut monitor = machine.start();
    let first = machine.agent.until(|state| state.status.is_some()).await;
    assert_eq!(faults(&first), [format!("NVLINK_ERROR_THRESHOLD {B} CONTACT_SUPPORT?")]);

    // As many as PCIe allows 16 lanes of its fifth generation.
    machine.set(A, "replays", "31");
    counters.for_each(|(key, _, after)| machine.set(B, key, after));
    let mut risen = faults(&machine.agent.until(|state| faults(state).len() >= 6).await);
    risen.sort();
    let expected = [
        "NVLINK_CRC_ERROR_THRESHOLD CONTACT_SUPPORT",
        "NVLINK_ERROR_CRITICAL CONTACT_SUPPORT",
        "NVLINK_ERROR_THRESHOLD CONTACT_SUPPORT?",
        "PCI_REPLAY_RATE CONTACT_SUPPORT?",
        "THERMAL_VIOLATIONS CONTACT_SUPPORT?",
        "VOLATILE_SBE_DETECTED CONTACT_SUPPORT?",
    ];
    assert_eq!(risen, expected.map(|it| it.replace(' ', &format!(" {B} "))));
    monitor.shutdown().await;
    assert_eq!(machine.noted(A, "validations").len(), 1, "the InfoROM is not read at every probe");

    assert_eq!(machine.faults().await.len(), 6, "a drained GPU makes no errors, and is not mended");
    machine.reboot();
    ["field-161", "field-38"].iter().for_each(|key| machine.set(B, key, "0"));
    assert_eq!(machine.faults().await, NONE);
}

#[tokio::test]
async fn one_link_error_takes_no_node_out() {
    let mut machine = Machine::new();
    machine.settings["confirmAfter"] = json!("1s");
    machine.set(B, "field-214", "0");
    let _monitor = machine.start();
    machine.agent.until(|state| state.status.is_some()).await;
    machine.set(B, "field-214", "1");
    let probes = machine.noted("", "starts").len();
    until(|| machine.noted("", "starts").len() > probes + 3).await;
    assert_eq!(faults(&machine.agent.state.borrow()), [format!("NVLINK_ERROR_THRESHOLD {B} CONTACT_SUPPORT?")]);
}

#[tokio::test]
async fn a_link_is_judged_by_its_error_ratios() {
    let machine = Machine::new();
    machine.set(B, "field-206", "0");
    for (key, value, found) in [
        ("field-220", "0x10c", None),
        ("field-220", "0x20c", Some("NVLINK_EFFECTIVE_BER_THRESHOLD 0000:9a:00.0 CONTACT_SUPPORT")),
        ("field-222", "0xfee", None),
        ("field-222", "0x114", Some("NVLINK_SYMBOL_BER_THRESHOLD 0000:9a:00.0 CONTACT_SUPPORT?")),
    ] {
        machine.set(B, key, value);
        assert_eq!(machine.faults().await, Vec::from_iter(found), "{key} {value}");
        machine.unset(B, key);
    }
}

#[tokio::test]
async fn without_persistence_mode_the_lifetime_count_tells_of_an_uncorrectable_error() {
    let machine = Machine::new();
    machine.set(B, "persistent", "0");
    machine.set(B, "lifetime-ecc", "!999");
    assert_eq!(machine.faults().await, NONE);
    machine.unset(B, "lifetime-ecc");
    assert_eq!(machine.faults().await, NONE, "it came with seven");
    machine.set(B, "lifetime-ecc", "8");
    for _ in 0..2 {
        assert_eq!(machine.faults().await, [format!("VOLATILE_DBE_DETECTED {B} COMPONENT_RESET")]);
    }
    machine.pause(true);
    assert!(status(&machine.round().await).reason.contains("waits"));
    machine.pause(false);
    assert_eq!(machine.faults().await, NONE, "a reset is work on the host");
}

#[tokio::test]
async fn minor_faults_beyond_the_ledgers_room_are_not_raised_for_ever() {
    let machine = Machine::new();
    for index in 2..8 {
        machine.plug(&format!("0000:{index:02x}:00.0"), index);
    }
    for pci in (2..8).map(|index| format!("0000:{index:02x}:00.0")).chain([A, B].map(str::to_owned)) {
        let values = [("repair", "1"), ("rows", "512"), ("power", "!999"), ("field-163", "1"), ("margin", "-9")];
        values.iter().for_each(|(key, value)| machine.set(&pci, key, value));
    }
    let first = machine.round().await.ledger.health().faults.clone();
    assert_eq!((first.len(), &machine.round().await.ledger.health().faults), (32, &first));
}

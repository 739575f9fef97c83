//! What a GPU that answers can have wrong with it, and what only looks so.

use haulout_health::{Entity, HealthEvent, MonitorState, MonitorStatus};
use haulout_monitors::context::MonitorContext;
use serde_json::json;

use crate::gpu::machine::{A, B, Machine, NONE, faults, status};

const DOUBLE_BIT: &str = "VOLATILE_DBE_DETECTED 0000:9a:00.0 COMPONENT_RESET";

#[tokio::test]
async fn each_fault_opens_once_under_nvsentinels_names_and_clears_when_seen_good() {
    let machine = Machine::new();
    let healthy = machine.round().await;
    assert_eq!((faults(&healthy).len(), status(&healthy)), (0, &MonitorStatus::WATCHING));
    assert_eq!(healthy.ledger.health().checks.len(), 10);

    for (key, value, check, code, action) in [
        ("ecc", "1", "GpuMemWatch", "VOLATILE_DBE_DETECTED", "COMPONENT_RESET"),
        ("remap-pending", "1", "GpuMemWatch", "PENDING_ROW_REMAP", "COMPONENT_RESET"),
        ("remap-failed", "1", "GpuMemWatch", "ROW_REMAP_FAILURE", "CONTACT_SUPPORT"),
        ("pages-pending", "1", "GpuMemWatch", "PENDING_PAGE_RETIREMENTS", "NONE"),
        ("pages-per-cause", "30", "GpuMemWatch", "RETIRED_PAGES_LIMIT", "CONTACT_SUPPORT"),
        ("links", "3", "GpuNvlinkWatch", "NVLINK_DOWN", "RESTART_VM"),
        ("fabric-status", "!999", "GpuNvlinkWatch", "FABRIC_PROBE_STATE", "CONTACT_SUPPORT"),
        ("width", "8", "GpuPcieWatch", "PCIE_WIDTH", "CONTACT_SUPPORT"),
        ("reasons", "0x48", "GpuThermalWatch", "CLOCKS_EVENT_THERMAL", "CONTACT_SUPPORT"),
        ("reasons", "0x88", "GpuPowerWatch", "CLOCKS_EVENT_POWER", "NONE"),
        ("sram", "1", "GpuMemWatch", "SRAM_THRESHOLD", "CONTACT_SUPPORT"),
        ("unrepairable", "1", "GpuMemWatch", "FAULTY_MEMORY", "CONTACT_SUPPORT"),
        ("repair", "1", "GpuMemWatch", "GPU_REPAIR_PENDING", "COMPONENT_RESET?"),
        ("rows", "512", "GpuMemWatch", "UNCORRECTABLE_ROW_REMAP_LIMIT", "CONTACT_SUPPORT?"),
        ("pages-per-cause", "16", "GpuMemWatch", "RETIRED_PAGES_DBE_LIMIT", "CONTACT_SUPPORT?"),
        ("corrected", "20000001", "GpuMemWatch", "SBE_THRESHOLD_VIOLATION", "CONTACT_SUPPORT?"),
        ("sram-corrected", "10001", "GpuMemWatch", "SBE_THRESHOLD_VIOLATION", "CONTACT_SUPPORT?"),
        ("fabric-health", "0x1a9", "GpuNvlinkWatch", "FIELD_VIOLATION", "RESTART_VM"),
        ("fabric-health", "0x16a", "GpuNvlinkWatch", "FIELD_VIOLATION", "RESTART_VM"),
        ("fabric-health", "0x4aa", "GpuNvlinkWatch", "FABRIC_PROBE_STATE", "CONTACT_SUPPORT"),
        ("field-163", "1", "GpuNvlinkWatch", "NVLINK_ERROR_THRESHOLD", "CONTACT_SUPPORT?"),
        ("inforom", "!14", "GpuInforomWatch", "CORRUPT_INFOROM", "COMPONENT_RESET?"),
        ("power", "!999", "GpuPowerWatch", "POWER_UNREADABLE", "NONE"),
        ("reasons", "0x20", "GpuThermalWatch", "THERMAL_VIOLATIONS", "CONTACT_SUPPORT?"),
        ("margin", "-3", "GpuThermalMarginWatch", "GPU_TEMP_HW_SLOWDOWN_VIOLATION", "CONTACT_SUPPORT?"),
        ("field-230", "1", "GpuDriverWatch", "GPU_RECOVERY_RESET", "COMPONENT_RESET"),
        ("field-230", "2", "GpuDriverWatch", "GPU_RECOVERY_REBOOT", "RESTART_BM"),
        ("field-230", "3", "GpuDriverWatch", "GPU_RECOVERY_DRAIN_P2P", "CONTACT_SUPPORT?"),
        ("field-230", "4", "GpuDriverWatch", "GPU_RECOVERY_DRAIN_RESET", "COMPONENT_RESET"),
        ("field-230", "5", "GpuDriverWatch", "IMEX_UNHEALTHY", "NONE"),
        ("ecc", "!16", "GpuDriverWatch", "GPU_RECOVERY_RESET", "COMPONENT_RESET"),
        ("handle", "!16", "GpuDriverWatch", "GPU_RECOVERY_RESET", "COMPONENT_RESET"),
        ("handle", "!15", "GpuAllWatch", "FALLEN_OFF_BUS", "RESTART_BM"),
        ("width", "!15", "GpuAllWatch", "FALLEN_OFF_BUS", "RESTART_BM"),
        ("handle", "!999", "GpuAllWatch", "DEVICE_COUNT_MISMATCH", "CONTACT_SUPPORT"),
    ] {
        machine.set(B, key, value);
        let state = machine.round().await;
        assert_eq!(faults(&state), [format!("{code} {B} {action}")]);
        let event = &state.ledger.health().faults[0].event;
        assert_eq!([&event.agent, &event.component_class, &event.check_name], ["gpu-health-monitor", "GPU", check]);
        let entities = [Entity::new("GPU", "1"), Entity::new("PCI", B), Entity::new("GPU_UUID", "GPU-1")];
        assert_eq!(event.entities_impacted, entities);

        let again = machine.round().await;
        assert!(again.reports[state.reports.len()..].iter().flatten().all(|event| event.is_healthy));
        assert_eq!(again.ledger.health().faults, state.ledger.health().faults);
        machine.set(B, "field-161", "0");
        machine.unset(B, key);
        if check.starts_with("GpuThermal") {
            assert_eq!(machine.faults().await, faults(&state), "a drained GPU cools, and is not mended");
            machine.reboot();
        }
        assert_eq!(machine.faults().await, NONE, "after {code}");
    }
}

#[tokio::test]
async fn ordinary_states_are_no_fault_and_blind_nothing() {
    let machine = Machine::new();
    machine.round().await;
    for (what, values) in [
        ("a power cap", &[("reasons", "0x4")][..]),
        ("some retired pages", &[("pages-per-cause", "15")]),
        ("a driver that knows no newer struct", &[("sram", "!25"), ("repair", "!2"), ("margin", "!3")]),
        ("a value that only reports, and cannot be read", &[("replays", "!999"), ("inforom", "!999")]),
        ("links without errors", &[("field-161", "0"), ("field-220", "0xfff"), ("field-222", "0xfee")]),
        ("a narrow link at idle", &[("width", "4"), ("pstate", "8")]),
        ("MIG", &[("mig", "1"), ("links", "0"), ("remap-pending", "!3")]),
        ("sleeping links", &[("links", "0"), ("idle-link-state", "2")]),
        ("no ECC, pages or fabric", &[("ecc", "!3"), ("pages-per-cause", "!3"), ("fabric-state", "0")]),
        ("an older driver", &[("versioned-fabric", "!25")]),
        ("an excluded GPU", &[("handle", "!6"), ("excluded", "1")]),
    ] {
        values.iter().for_each(|(key, value)| machine.set(B, key, value));
        let state = machine.round().await;
        assert_eq!((faults(&state), status(&state)), (vec![], &MonitorStatus::WATCHING), "{what}");
        values.iter().for_each(|(key, _)| machine.unset(B, key));
    }
}

#[tokio::test]
async fn a_link_is_down_only_where_one_should_be_up() {
    // No NVLink, and then a card without its bridge.
    let bridged = Machine::new();
    for links in ["!3", "0"] {
        [A, B].iter().for_each(|gpu| bridged.set(gpu, "links", links));
        let state = bridged.round().await;
        assert_eq!((faults(&state), status(&state)), (vec![], &MonitorStatus::WATCHING));
    }
    // Direct links need not be alike.
    for (gpu, links) in [(A, "4"), (B, "2")] {
        bridged.set(gpu, "remote-type", "0");
        bridged.set(gpu, "links", links);
    }
    assert_eq!(bridged.faults().await, NONE);
    bridged.bind(B, Some("vfio-pci"));
    bridged.set(A, "links", "2");
    assert_eq!(bridged.faults().await, NONE, "the other end is in a virtual machine");

    let switched = Machine::new();
    switched.set(B, "links", "3");
    switched.set(B, "fabric-state", "2");
    switched.set(B, "persistent", "0");
    let starting = switched.round().await;
    assert_eq!(faults(&starting), NONE);
    assert_eq!(Vec::from_iter(&status(&starting).checks), ["GpuNvlinkWatch"]);
    switched.unset(B, "fabric-state");
    let down = [format!("NVLINK_DOWN {B} RESTART_VM")];
    assert_eq!(switched.faults().await, down, "its peer has more");

    switched.reboot();
    [A, B].iter().for_each(|gpu| switched.set(gpu, "links", "0"));
    let untrained = switched.round().await;
    assert_eq!((faults(&untrained), status(&untrained).state), (down.to_vec(), MonitorState::Blind));
}

#[tokio::test]
async fn a_fabric_that_stays_down_is_a_fault_unless_something_may_have_started_it_anew() {
    for (key, value, fault) in [
        ("fabric-state", "2", format!("FABRIC_PROBE_STATE {A} CONTACT_SUPPORT")),
        ("links", "0", format!("NVLINK_DOWN {A} RESTART_VM")),
    ] {
        for between in ["a reboot", "work", "an unload", "an upgrade", "no persistence", "nothing"] {
            let mut machine = Machine::new();
            machine.round().await;
            [A, B].iter().for_each(|gpu| machine.set(gpu, key, value));
            // A GPU that keeps waiting for its fabric runs no job, whether or not it ever had it.
            let is_fault = between == "nothing" || key == "fabric-state" && between == "a reboot";
            if is_fault || key == "fabric-state" && between != "no persistence" {
                machine.settings["confirmAfter"] = json!("100ms");
            }
            match between {
                "a reboot" => machine.reboot(),
                "work" => {
                    machine.pause(true);
                    machine.round().await;
                    machine.pause(false);
                }
                "an unload" => {
                    [A, B].iter().for_each(|gpu| machine.bind(gpu, None));
                    machine.round().await;
                    [A, B].iter().for_each(|gpu| machine.bind(gpu, Some("nvidia")));
                }
                "an upgrade" => machine.agent.state.send_modify(|it| it.notes["driverVersion"] = json!("550.54.15")),
                "no persistence" => [A, B].iter().for_each(|gpu| machine.set(gpu, "persistent", "0")),
                _ => {}
            }
            let state = machine.round().await;
            assert_eq!((faults(&state), status(&state).state), (vec![], MonitorState::Blind), "{key} after {between}");
            if is_fault {
                let _monitor = machine.start();
                machine.agent.until(|state| faults(state).contains(&fault)).await;
                [A, B].iter().for_each(|gpu| machine.unset(gpu, key));
                machine.agent.until(|state| faults(state).is_empty()).await;
            }
        }
    }

    let bridged = Machine::new();
    [A, B].iter().for_each(|gpu| bridged.set(gpu, "remote-type", "0"));
    bridged.round().await;
    bridged.bind(B, Some("vfio-pci"));
    bridged.set(A, "links", "0");
    assert_eq!(bridged.faults().await, NONE, "the other end is in a virtual machine");
}

#[tokio::test]
async fn a_pcie_link_that_was_never_wider_is_not_fatal() {
    let machine = Machine::new();
    machine.set(B, "width", "8");
    assert_eq!(machine.faults().await, [format!("PCIE_WIDTH {B} NONE")]);
    machine.write(&format!("sys/bus/pci/devices/{B}/../max_link_width"), "8\n");
    assert_eq!(machine.faults().await, NONE);

    machine.reboot();
    machine.set(B, "width", "4");
    assert_eq!(machine.faults().await, [format!("PCIE_WIDTH {B} CONTACT_SUPPORT")]);
    machine.reboot();
    machine.set(B, "uuid", "7");
    machine.set(B, "max-width", "4");
    assert_eq!(machine.faults().await, NONE, "another GPU took its place");
}

#[tokio::test]
async fn a_slowdown_must_last_and_a_memory_error_need_not() {
    let mut machine = Machine::new();
    machine.settings["confirmAfter"] = json!("1h");
    machine.set(B, "reasons", "0x48");
    machine.set(B, "ecc", "1");
    assert_eq!(machine.faults().await, [DOUBLE_BIT]);

    machine.settings["confirmAfter"] = json!("500ms");
    let _monitor = machine.start();
    let state = machine.agent.until(|state| faults(state).len() == 2).await;
    assert_eq!(faults(&state)[1], format!("CLOCKS_EVENT_THERMAL {B} CONTACT_SUPPORT"));
}

#[tokio::test]
async fn only_a_good_reading_clears_a_fault_and_one_that_outlives_a_reboot_is_new() {
    let machine = Machine::new();
    machine.set(B, "ecc", "2");
    let first = machine.round().await.ledger.health().faults[0].clone();

    machine.reboot();
    machine.set(B, "ecc", "!999");
    let unreadable = machine.round().await;
    assert_eq!(unreadable.ledger.health().faults, std::slice::from_ref(&first));
    assert_eq!(Vec::from_iter(&status(&unreadable).checks), ["GpuMemWatch"]);
    assert!(status(&unreadable).reason.contains("ECC errors of the GPU at 0000:9a:00.0: Unknown Error"));

    machine.set(B, "ecc", "1");
    machine.set(B, "index", "5");
    let again = machine.round().await;
    assert_eq!(faults(&again), [DOUBLE_BIT]);
    assert_ne!(again.ledger.health().faults[0].boot_id, first.boot_id);

    machine.set(B, "ecc", "!3");
    assert_eq!(machine.faults().await, [DOUBLE_BIT]);
    machine.reboot();
    assert_eq!(machine.faults().await, NONE, "ECC was turned off");
}

#[tokio::test]
async fn a_suppressed_code_or_a_check_that_is_off_ends_its_faults() {
    for settings in [
        json!({"suppressedCodes": ["dcgm_fr_volatile_dbe_detected"]}),
        json!({"checks": [{"name": "GpuMemWatch", "mode": "Off"}]}),
    ] {
        let mut machine = Machine::new();
        machine.set(B, "ecc", "1");
        assert_eq!(machine.faults().await, [DOUBLE_BIT]);
        machine.settings = settings;
        assert_eq!(machine.faults().await, NONE);
    }
}

#[tokio::test]
async fn a_fault_of_nvsentinels_own_monitor_is_left_to_it_until_a_reboot() {
    let machine = Machine::new();
    let theirs: HealthEvent = serde_json::from_value(json!({
        "version": 1, "agent": "gpu-health-monitor", "componentClass": "GPU", "checkName": "GpuMemWatch",
        "isFatal": true, "errorCode": ["DCGM_FR_VOLATILE_DBE_DETECTED"], "recommendedAction": "COMPONENT_RESET",
        "entitiesImpacted": [{"entityType": "PCI", "entityValue": B}],
    }))
    .unwrap();
    machine.agent.report(vec![theirs], &()).await;
    assert_eq!(machine.faults().await, [DOUBLE_BIT]);
    machine.reboot();
    assert_eq!(machine.faults().await, NONE);
}

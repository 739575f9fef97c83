//! Which GPUs a node should have.

use haulout_health::{Action, Entity, HealthEvent, MonitorState, MonitorStatus};
use serde_json::json;

use crate::gpu::machine::{A, B, DRIVER, Machine, NONE, faults, status};

#[tokio::test]
async fn a_node_without_gpus_of_its_own_has_nothing_to_watch() {
    let bare = Machine::empty();
    let state = bare.round().await;
    assert_eq!((status(&state).state, state.reports.len()), (MonitorState::Absent, 0));
    assert_eq!(bare.root().read_dir().unwrap().count(), 0);

    let machine = Machine::new();
    machine.round().await;
    machine.bind(B, Some("vfio-pci"));
    let state = machine.round().await;
    assert_eq!((faults(&state), status(&state)), (vec![], &MonitorStatus::WATCHING));
    machine.bind(A, Some("vfio-pci"));
    let state = machine.round().await;
    assert_eq!((faults(&state), status(&state).state), (vec![], MonitorState::Absent));
}

#[tokio::test]
async fn a_gpu_that_the_driver_left_out_is_missing_unless_it_is_not_for_this_driver() {
    let machine = Machine::new();
    machine.bind(B, None);
    let attribute = |name: &str, value| machine.write(&format!("sys/bus/pci/devices/{B}/{name}"), value);
    for (name, other, usual) in [
        ("device", "0x128b\n", "0x2330\n"),
        ("class", "0x040300\n", "0x030200\n"),
        ("driver_override", "vfio-pci\n", "(null)\n"),
    ] {
        attribute(name, other);
        assert_eq!(machine.faults().await, NONE, "{name}");
        attribute(name, usual);
    }
    assert_eq!(machine.faults().await, [format!("DEVICE_COUNT_MISMATCH {B} CONTACT_SUPPORT")]);
    machine.bind(B, Some("nvidia"));
    assert_eq!(machine.faults().await, NONE);
}

#[tokio::test]
async fn a_gpu_that_left_the_bus_is_missing_until_the_node_has_as_many_again() {
    let machine = Machine::new();
    machine.round().await;
    let gone = [format!("FALLEN_OFF_BUS {B} RESTART_BM")];
    machine.unplug(B);
    machine.set(DRIVER, "init", "!999");
    assert_eq!(machine.faults().await, gone, "it takes no driver to see that");

    machine.unset(DRIVER, "init");
    machine.reboot();
    let state = machine.round().await;
    assert_eq!((faults(&state), &state.ledger.health().faults[0].boot_id), (gone.to_vec(), &state.boot_id));
    machine.agent.state.send_modify(|state| state.notes = Default::default());
    assert_eq!(machine.faults().await, gone, "the state folder was lost");

    machine.reboot();
    machine.plug("0001:00:00.0", 1);
    assert_eq!(machine.faults().await, NONE);

    machine.reboot();
    machine.unplug(A);
    assert_eq!(machine.faults().await, NONE, "a healthy GPU was taken out between two boots");
}

/// As the kernel log's monitor opens and ends it.
fn xid_79(machine: &Machine, entity: &Entity, is_healthy: bool) {
    let event = HealthEvent {
        check_name: "SysLogsXIDError".into(),
        is_fatal: true,
        is_healthy,
        recommended_action: Action::RestartBm,
        error_code: vec!["79".into()],
        entities_impacted: vec![entity.clone()],
        ..HealthEvent::default()
    };
    machine.agent.state.send_modify(|it| it.ledger.record(vec![event], &it.boot_id, jiff::Timestamp::now()).unwrap());
}

#[tokio::test]
async fn a_gpu_that_another_monitor_named_is_missed_at_once_if_the_reboot_does_not_bring_it_back() {
    for (entity, is_paused) in [
        (Entity::new("PCI", "0000:9a:00"), false),
        (Entity::new("PCI", "00000000:9A:00.0"), true),
        (Entity::new("GPU_UUID", "GPU-1"), false),
    ] {
        let mut machine = Machine::new();
        machine.settings = json!({"interval": "1h", "confirmAfter": "1h"});
        let mut monitor = machine.start();
        machine.agent.until(|state| state.status.is_some()).await;
        machine.pause(is_paused);
        xid_79(&machine, &entity, false);
        machine.agent.until(|state| state.notes["slotsV1"][B]["isSuspect"] == true).await;
        monitor.shutdown().await;

        machine.reboot();
        machine.unplug(B);
        xid_79(&machine, &entity, true);
        for _ in 0..3 {
            assert_eq!(machine.faults().await, [format!("FALLEN_OFF_BUS {B} RESTART_BM")], "{entity}");
        }

        machine.pause(false);
        machine.settings["suppressedCodes"] = json!(["DCGM_FR_FALLEN_OFF_BUS"]);
        for _ in 0..2 {
            assert_eq!(machine.faults().await, NONE);
        }
        machine.settings = json!({"confirmAfter": "0"});
        assert_eq!(machine.faults().await, NONE, "it was removed for good");
    }
}

#[tokio::test]
async fn a_gpu_is_suspect_from_leaving_the_bus_and_no_longer_once_it_has_recovered() {
    let mut machine = Machine::new();
    machine.settings["confirmAfter"] = json!("1h");
    machine.round().await;
    for is_healthy in [false, true] {
        xid_79(&machine, &Entity::new("PCI", "0000:3b:00"), is_healthy);
        machine.round().await;
    }
    machine.unplug(B);
    assert_eq!(machine.faults().await, NONE);
    machine.reboot();
    machine.unplug(A);
    assert_eq!(machine.faults().await, [format!("FALLEN_OFF_BUS {B} RESTART_BM")]);
}

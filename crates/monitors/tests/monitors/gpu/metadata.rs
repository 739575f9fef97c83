//! `gpu_metadata.json`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use haulout_health::MonitorStatus;
use haulout_monitors::context::METADATA_FILE;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::gpu::machine::{A, B, Machine, PROBE, status, until};

fn read(machine: &Machine) -> Value {
    serde_json::from_slice(&fs::read(machine.path(METADATA_FILE)).unwrap()).unwrap()
}

#[tokio::test]
async fn the_file_is_written_even_while_the_monitor_is_off() {
    let machine = Machine::new();
    machine.set(A, "links", "1");
    machine.set(B, "ecc", "1");
    for (nic, folder, numa_node) in [
        ("mlx5_0", "pci0000:00/root-port/switch/nic-port/nic", "0"),
        ("mlx5_1", "pci0000:00/root-port/switch/far-port/switch/nic-port/nic", "0"),
        ("mlx5_2", "pci0000:00/other-root-port/nic", "0"),
        ("mlx5_3", "pci0000:80/root-port/nic", "1"),
    ] {
        machine.write(&format!("sys/devices/{folder}/numa_node"), numa_node);
        machine.link(&format!("sys/class/infiniband/{nic}/device"), format!("../../../devices/{folder}"));
    }
    let _monitor = JoinSet::from_iter([haulout_monitors::gpu::describe(machine.agent.clone(), PROBE.into())]);
    until(|| machine.path(METADATA_FILE).exists()).await;

    let mut file = read(&machine);
    file["timestamp"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let second = file["gpus"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!([&second["pci_address"], &second["numa_node"]], [&json!(B), &json!(1)]);
    let expected = json!({
        "version": "1.0", "timestamp": null, "node_name": "gpu-1", "driver_version": "570.86.15",
        "chassis_serial": "1820425190259", "nvswitches": ["0000:c0:00.0", "0000:c1:00.0"],
        "gpus": [{
            "gpu_id": 0, "uuid": "GPU-0", "pci_address": A, "serial_number": "165", "device_name": "H100",
            "numa_node": 0, "nvlink_link_count": 4, "nvlink_active_link_count": 1, "slowdown_tlimit_c": -2,
            "nvlinks": [{"link_id": 0, "remote_pci_address": "0000:c0:00.0", "remote_link_id": 30}],
        }],
        "nic_topology": {
            "mlx5_0": ["PIX", "SYS"], "mlx5_1": ["PXB", "SYS"], "mlx5_2": ["PHB", "SYS"], "mlx5_3": ["SYS", "NODE"],
        },
    });
    assert_eq!(file, expected);
    assert_eq!(fs::metadata(machine.path(METADATA_FILE)).unwrap().mode() & 0o777, 0o644);
    assert!(machine.agent.state.borrow().reports.concat().is_empty());
}

#[tokio::test]
async fn the_file_changes_only_with_the_gpus_and_keeps_what_stops_answering() {
    let machine = Machine::new();
    machine.write(METADATA_FILE, "{\"gpus\": [");
    machine.round().await;
    let inode = || fs::metadata(machine.path(METADATA_FILE)).unwrap().ino();
    let (first, written) = (read(&machine), inode());
    machine.set(B, "handle", "!15");
    machine.round().await;
    assert_eq!(inode(), written);

    machine.set(A, "links", "1");
    machine.unset(B, "handle");
    machine.set(B, "uuid", "7");
    machine.round().await;
    let gpus = &read(&machine)["gpus"];
    assert_eq!((&gpus[0]["nvlinks"], &gpus[0]["nvlink_active_link_count"]), (&first["gpus"][0]["nvlinks"], &json!(1)));
    assert_eq!((&gpus[1]["uuid"], &gpus[2]), (&json!("GPU-7"), &Value::Null));
}

#[tokio::test]
async fn a_file_that_cannot_be_written_stops_no_check() {
    let machine = Machine::new();
    machine.write("var", "not a folder");
    assert_eq!(status(&machine.round().await), &MonitorStatus::WATCHING);
}

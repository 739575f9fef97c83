//! Which devices are watched.

use haulout_health::MonitorState;

use crate::nic::NOTHING;
use crate::nic::machine::*;

const ROUTES: &str = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT
net0\t00000000\t0100000A\t0003\t0\t0\t900\t00000000\t0\t0\t0
net0\t00000000\t0100000A\t0003\t0\t0\t0\t00000080\t0\t0\t0
bond0\t00000000\t0101000A\t0003\t0\t0\t100\t00000000\t0\t0\t0";

/// The devices whose failure is noticed.
fn watched(machine: &mut Machine, nics: usize) -> Vec<String> {
    (0..nics).for_each(|nic| machine.link(nic, UP));
    machine.polls(1);
    (0..nics).for_each(|nic| machine.link(nic, DISABLED));
    machine.write("proc/1/net/route", "");
    machine.after(300).iter().map(|fault| fault.replace(" 1!", "")).collect()
}

#[test]
fn only_physical_mellanox_devices_of_the_fabric_are_watched_unless_some_are_named() {
    let mut machine = Machine::new("Ethernet", &[UP; 7]);
    machine.set(1, "device/vendor", "0x1d0f");
    machine.set(2, "device/physfn/vendor", "0x15b3");
    machine.set(3, "device/numa_node", 1);
    machine.set(6, "device/numa_node", -1);
    for (file, value) in [("vendor", "0x10de"), ("class", "0x030200"), ("numa_node", "0")] {
        machine.write(&format!("sys/bus/pci/devices/0000:9b:00.0/{file}"), value);
    }
    machine.write("proc/1/net/route", ROUTES);
    machine.write("sys/class/net/bond0/lower_net4/ifindex", 4);
    machine.restart("exclude: ['_5$']");
    assert_eq!(watched(&mut machine, 7), ["mlx5_0", "mlx5_6"]);

    machine.restart("exclude: ['_5$'], include: ['_[2-5]']");
    assert_eq!(machine.polls(1), NOTHING);
    assert_eq!(watched(&mut machine, 7), ["mlx5_2", "mlx5_3", "mlx5_4", "mlx5_5"]);
}

#[test]
fn the_metadata_file_tells_where_the_gpus_are() {
    let mut machine = Machine::new("InfiniBand", &[UP; 3]);
    machine.set(2, "device/numa_node", 1);
    let metadata = r#"{"gpus": [{"numa_node": 1}, {"numa_node": -1}], "nic_topology": {"mlx5_0": ["SYS", "PXB"]}}"#;
    machine.write("var/lib/nvsentinel/gpu_metadata.json", metadata);
    assert_eq!(watched(&mut machine, 3), ["mlx5_0", "mlx5_2"]);
}

#[test]
fn a_node_without_such_devices_is_absent_and_stores_nothing() {
    let mut machine = Machine::new("InfiniBand", &[]);
    machine.polls(2);
    assert_eq!(machine.status.state, MonitorState::Absent);
    machine.set(0, "node_type", "1: CA");
    machine.polls(2);
    assert_eq!((machine.status.state, machine.writes), (MonitorState::Absent, 0));
}

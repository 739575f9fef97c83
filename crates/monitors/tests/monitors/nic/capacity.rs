//! What a fabric lacks although its ports are up.

use crate::nic::machine::{INIT, Machine, POLLING, UP};

const NONE: [&str; 0] = [];

fn at_rates(layer: &str, rates: &[u32]) -> Machine {
    let machine = Machine::new(layer, &vec![UP; rates.len()]);
    rates
        .iter()
        .enumerate()
        .for_each(|(nic, rate)| machine.set(nic, "ports/1/rate", format!("{rate} Gb/sec (4X NDR)")));
    machine
}

#[test]
fn a_port_is_slow_beside_its_like_or_its_own_past() {
    let mut machine = at_rates("InfiniBand", &[400, 400, 200]);
    assert_eq!(machine.polls(1), ["mlx5_2 1 rate_low"]);
    machine.set(2, "board_id", "MT_0000000892");
    assert_eq!(machine.polls(1), NONE, "a card for storage");

    machine.reboot();
    (0..2).for_each(|nic| machine.set(nic, "ports/1/rate", "2.5 Gb/sec (1X SDR)"));
    assert_eq!(machine.polls(1), NONE, "links are still training");
    assert_eq!(machine.after(300), ["mlx5_0 1 rate_low", "mlx5_1 1 rate_low"]);
    machine.restart("expectedRate: 200");
    assert_eq!(machine.polls(3), ["mlx5_0 1 rate_below_expected!", "mlx5_1 1 rate_below_expected!"]);
}

#[test]
fn fewer_ports_than_expected_are_fatal_but_not_for_want_of_a_subnet_manager() {
    let mut machine = Machine::new("InfiniBand", &[INIT, INIT]);
    machine.restart("expectedPorts: 2");
    assert_eq!(machine.polls(3), ["mlx5_0 1", "mlx5_1 1"]);
    (0..2).for_each(|nic| machine.link(nic, UP));
    machine.restart("expectedPorts: 3");
    assert_eq!(machine.polls(3), ["ports_missing!"]);
    machine.restart("");
    assert_eq!(machine.polls(1), NONE);

    let mut bare = Machine::new("InfiniBand", &[]);
    bare.restart("expectedPorts: 1");
    assert_eq!(bare.polls(3), ["ports_missing!"]);
}

#[test]
fn a_card_that_a_boot_lacks_is_missed_until_there_are_as_many_again() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP]);
    machine.polls(1);
    machine.reboot();
    machine.remove("sys/class/infiniband/mlx5_1");
    machine.remove("sys/bus/pci/devices/0000:01:00.0");
    machine.polls(1);
    assert_eq!(machine.after(300), ["0000:01:00.0 card_missing"]);
    machine.reboot();
    machine.polls(1);
    assert_eq!(machine.after(300), ["0000:01:00.0 card_missing"]);
    machine.plug(1, "0000:77:00.0", "InfiniBand", UP);
    machine.polls(1);
    assert_eq!(machine.after(300), NONE);
}

#[test]
fn at_a_first_boot_a_card_is_missed_by_the_bus() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP, UP]);
    let add = |machine: &Machine, address: &str, vendor, class| {
        machine.write(&format!("sys/bus/pci/devices/{address}/vendor"), vendor);
        machine.write(&format!("sys/bus/pci/devices/{address}/class"), class);
    };
    (0..4).for_each(|gpu| add(&machine, &format!("0000:9{gpu}:00.0"), "0x10de", "0x030200"));
    assert_eq!(machine.polls(1), ["card_missing"]);
    add(&machine, "0000:03:00.0", "0x15b3", "0x020700");
    assert_eq!(machine.polls(1), ["0000:03:00.0 card_missing"]);
    machine.restart("expectedPorts: 3");
    machine.write("sys/bus/pci/devices/0000:03:00.0/driver_override", "vfio-pci");
    assert_eq!(machine.polls(1), NONE);
}

#[test]
fn a_gid_is_missed_where_most_ports_have_one() {
    let mut machine = at_rates("Ethernet", &[400; 3]);
    let (empty, local) = ("0000:0000:0000:0000:0000:0000:0000:0000", "fe80:0000:0000:0000:0a88:c2ff:fe11:2233");
    let set = |machine: &Machine, nic, gids: [&str; 3]| {
        gids.iter().enumerate().for_each(|(at, gid)| machine.set(nic, &format!("ports/1/gids/{at}"), gid));
    };
    (0..3).for_each(|nic| set(&machine, nic, [local, empty, empty]));
    assert_eq!(machine.polls(1), NONE);
    (0..2).for_each(|nic| set(&machine, nic, [local, empty, "0000:0000:0000:0000:0000:ffff:0a00:0001"]));
    assert_eq!(machine.polls(1), ["mlx5_2 1 gid_missing"]);
    (0..3).for_each(|nic| set(&machine, nic, ["fe80:0000:0000:0000:0000:0000:0000:0000", empty, empty]));
    assert_eq!(machine.polls(1).len(), 3);
}

#[test]
fn a_link_whose_counter_is_stuck_is_still_seen_to_fall() {
    let mut machine = Machine::new("InfiniBand", &[UP]);
    machine.count(0, "link_downed", 255);
    assert_eq!(machine.polls(2), ["mlx5_0 1 counter_stuck"]);
    machine.link(0, POLLING);
    machine.polls(1);
    machine.link(0, UP);
    assert_eq!(machine.polls(1), ["mlx5_0 1 counter_stuck", "mlx5_0 1 link_downed!"]);
}

#[test]
fn an_efa_is_watched_by_its_own_counters() {
    let mut machine = Machine::new("Unknown", &[UP]);
    machine.set(0, "device/vendor", "0x1d0f");
    machine.set(0, "device/device", "0xefa1");
    machine.remove("sys/class/infiniband/mlx5_0/device/net");
    for (count, faults) in [(0, &[][..]), (160, &[]), (321, &["mlx5_0 1 rx_drops"])] {
        machine.set(0, "ports/1/hw_counters/rx_drops", count);
        assert_eq!(machine.after(60), faults);
    }
    assert_eq!(machine.status, haulout_health::MonitorStatus::WATCHING);
}

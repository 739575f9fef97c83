//! Ports that go down, and things that go missing.

use haulout_health::{Action, MonitorState, MonitorStatus};

use crate::nic::NOTHING;
use crate::nic::machine::*;

#[test]
fn each_state_has_its_severity_and_only_an_active_link_clears_it() {
    let (recovering, training) = (["1: DOWN", "6: LinkErrorRecovery"], ["1: DOWN", "4: PortConfigurationTraining"]);
    for (link, infiniband, ethernet) in [
        (DISABLED, true, Some(true)),
        (training, true, Some(true)),
        (POLLING, false, Some(true)),
        (recovering, false, Some(true)),
        (INIT, false, None),
    ] {
        for (layer, is_fatal) in [("InfiniBand", Some(infiniband)), ("Ethernet", ethernet)] {
            let mut machine = Machine::new(layer, &[UP]);
            assert_eq!(machine.polls(1), NOTHING);
            assert_eq!((machine.ledger.health().checks.len(), &machine.status), (3, &MonitorStatus::WATCHING));
            machine.link(0, link);
            let open = machine.polls(5);
            let found = machine.alarms().into_iter().map(|it| (it.check_name.clone(), it.recommended_action));
            let action = is_fatal.map(|it| if it { Action::ReplaceVm } else { Action::None });
            let expected = action.map(|action| (format!("{layer}StateCheck"), action));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{link:?}");
            machine.link(0, INIT);
            assert_eq!(machine.polls(1), open);
            machine.link(0, UP);
            assert_eq!(machine.polls(1), NOTHING);
        }
    }
}

#[test]
fn a_port_that_was_never_up_is_a_fault_only_if_most_peers_are_up() {
    for links in [&[DISABLED][..], &[UP, DISABLED], &[UP, UP, POLLING, POLLING]] {
        assert_eq!(Machine::new("InfiniBand", links).polls(5), NOTHING, "{links:?}");
    }
    assert_eq!(Machine::new("InfiniBand", &[UP, INIT, INIT]).polls(5), ["mlx5_1 1", "mlx5_2 1"], "they have cables");
    let mut machine = Machine::new("InfiniBand", &[UP, UP, POLLING]);
    machine.plug(3, "0000:03:00.0", "Ethernet", DISABLED);
    assert_eq!(machine.polls(2), NOTHING);
    assert_eq!(machine.polls(1), ["mlx5_2 1!"]);
}

#[test]
fn an_empty_second_port_is_not_blamed_for_its_neighbour() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP, UP, POLLING]);
    (0..4).for_each(|card| machine.plug(card + 4, &format!("0000:{card:02x}:00.1"), "InfiniBand", POLLING));
    assert_eq!(machine.polls(3), ["mlx5_3 1!", "mlx5_7 1!"]);
    machine.link(3, UP);
    assert_eq!(machine.polls(1), NOTHING);
    machine.link(0, POLLING);
    assert_eq!(machine.polls(5), ["mlx5_0 1!"]);
}

#[test]
fn a_reboot_neither_raises_nor_cures() {
    let mut machine = Machine::new("Ethernet", &[UP, UP, UP]);
    machine.polls(1);
    machine.link(0, DISABLED);
    machine.polls(1);
    machine.reboot();
    machine.remove("sys/class/infiniband");
    assert_eq!(machine.after(10), ["mlx5_0 1!"]);
    // The driver is loaded late, and the ports bounce as they are set up.
    machine.after(600);
    (0..3).for_each(|nic| machine.plug(nic, &format!("0000:{nic:02x}:00.0"), "Ethernet", DISABLED));
    for (link, downs) in [(DISABLED, 0), (UP, 0), (DISABLED, 1), (UP, 1)] {
        machine.link(1, link);
        machine.count(1, "link_downed", downs);
        assert_eq!(machine.polls(4), ["mlx5_0 1!"]);
    }
    assert_eq!(machine.alarms().len(), 1);
    // Still down in the new boot: a new occurrence, which is what moves a repair up its ladder.
    machine.restart("");
    assert_eq!((machine.after(300), machine.alarms().len()), (vec!["mlx5_0 1!".to_owned()], 2));
    machine.link(0, UP);
    assert_eq!(machine.polls(1), NOTHING);
}

#[test]
fn a_missing_device_is_a_fault_but_an_unloaded_driver_is_not() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP]);
    machine.polls(1);
    machine.remove("sys/class/infiniband/mlx5_0");
    machine.remove("sys/class/infiniband/mlx5_1");
    assert_eq!((machine.polls(5), machine.status.state), (vec![], MonitorState::Blind));

    machine.plug(1, "0000:01:00.0", "InfiniBand", UP);
    assert_eq!(machine.polls(5), NOTHING);
    machine.remove("sys/bus/pci/devices/0000:00:00.0");
    machine.restart("");
    assert_eq!(machine.polls(2), NOTHING);
    assert_eq!(machine.polls(1), ["mlx5_0!"]);
    machine.reboot();
    assert_eq!(machine.after(600), ["mlx5_0!"]);
    machine.plug(0, "0000:00:00.0", "InfiniBand", POLLING);
    assert_eq!(machine.polls(5), ["mlx5_0!"]);
    machine.link(0, UP);
    assert_eq!(machine.polls(1), NOTHING);
}

#[test]
fn a_device_that_stays_on_the_bus_is_missed_after_the_grace_and_a_renamed_one_never() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP]);
    machine.polls(1);
    machine.remove("sys/class/infiniband/mlx5_0");
    machine.remove("sys/class/infiniband/mlx5_1");
    machine.plug(5, "0000:01:00.0", "InfiniBand", UP);
    machine.after(1);
    machine.after(300);
    assert_eq!(machine.polls(2), ["mlx5_0!"]);
}

#[test]
fn a_missing_character_device_is_a_fault_until_it_is_seen_again() {
    let mut machine = Machine::new("InfiniBand", &[UP]);
    machine.plug(1, "0000:01:00.0", "Ethernet", UP);
    ["mad/issm0", "mad/umad1", "verbs/uverbs1"]
        .iter()
        .for_each(|it| machine.remove(&format!("sys/class/infiniband_{it}")));
    assert_eq!(machine.polls(2), NOTHING);
    assert_eq!(machine.polls(1), ["mlx5_0 1 issm!", "mlx5_1 uverbs!"]);

    machine.remove("sys/class/infiniband_mad");
    machine.write("sys/class/infiniband_verbs/uverbs9/ibdev", "mlx5_1");
    assert_eq!(machine.polls(5), ["mlx5_0 1 issm!"]);
    assert_eq!(Vec::from_iter(&machine.status.checks), ["InfiniBandCharDeviceCheck"]);
    machine.restart("disabledChecks: [InfiniBandCharDeviceCheck]");
    assert_eq!((machine.polls(1), machine.status), (vec![], MonitorStatus::WATCHING));
}

#[test]
fn an_unreadable_state_neither_raises_nor_clears() {
    let mut machine = Machine::new("InfiniBand", &[UP, UP, UP]);
    machine.polls(1);
    machine.link(0, DISABLED);
    machine.polls(1);
    machine.link(0, ["", "5: LinkUp"]);
    machine.link(1, ["4: ACTIVE", "\u{0}?"]);
    machine.remove("sys/class/infiniband/mlx5_2/ports");
    assert_eq!(machine.polls(5), ["mlx5_0 1!"]);
    assert!(machine.status.checks.contains("InfiniBandStateCheck") && machine.status.reason.contains("mlx5_0 port 1"));
}

#[test]
fn a_platform_with_no_issm_device_at_all_has_no_fault() {
    let mut machine = Machine::new("InfiniBand", &[UP]);
    machine.remove("sys/class/infiniband_mad/issm0");
    assert_eq!(machine.polls(5), NOTHING);
}

#[test]
fn lift_14_a_roce_port_that_a_cni_has_taken_is_no_fault() {
    let takings: [fn(&Machine); 3] = [
        |machine| machine.set(0, "device/net/net0/flags", "0x1002"),
        |machine| machine.remove("sys/class/infiniband/mlx5_0/device/net/net0"),
        |machine| {
            machine.write("sys/module/ib_core/parameters/netns_mode", "N");
            machine.remove("sys/class/infiniband/mlx5_0");
        },
    ];
    for take in takings {
        let mut machine = Machine::new("Ethernet", &[UP, UP]);
        machine.set(1, "ports/1/hw_counters/rnr_nak_retry_err", 0);
        machine.polls(1);
        machine.link(0, DISABLED);
        take(&machine);
        machine.set(1, "ports/1/hw_counters/rnr_nak_retry_err", 9);
        let open = machine.polls(300);
        assert!(open.iter().all(|fault| !fault.ends_with('!')), "{open:?}");
    }
}

//! What each driver's messages mean.

use haulout_health::Action;

use crate::kernel_log::{UUID, findings, only, parts, scan, xid};

#[test]
fn xids_name_the_parts_that_the_pattern_rules_count() {
    let warp = only(&xid(13, "pid=1, name=job, Graphics SM Warp Exception on (GPC 7, TPC 6, SM 1): Out Of Range"));
    assert_eq!(parts(&warp.parts), "GPC:7 TPC:6 SM:1");

    let link = only(&xid(74, "NVLink: fatal error detected on link 11(0x10, 0x0, 0x0, 0x0, 0x0, 0x0, 0x80000000)"));
    assert_eq!(parts(&link.parts[..2]), format!("NVLINK:11 REG0:{:032b}", 0x10));
    assert_eq!(parts(&link.parts[7..]), format!("REG6:1{}", "0".repeat(31)));
}

#[test]
fn xid_154_goes_by_the_state_that_it_changed_to() {
    let cases = [
        ("0x0 (None) to 0x1 (GPU Reset Required)", Action::ComponentReset),
        ("0x0 (None) to 0x4 (Drain and Reset)", Action::ComponentReset),
        ("0x1 (GPU Reset Required) to 0x2 (Node Reboot Required)", Action::RestartBm),
        ("0x2 (Node Reboot Required) to 0x0 (None)", Action::None),
        ("0x0 (None) to 0x3 (Drain P2P)", Action::ContactSupport),
        ("0x0 (None) to 0x2 (Node Re>", Action::ContactSupport),
        ("0x0 (None) t>", Action::ContactSupport),
    ];
    for (change, action) in cases {
        assert_eq!(only(&xid(154, &format!("GPU recovery action changed from {change}"))).action, action, "{change}");
    }
}

#[test]
fn an_nvlink5_error_that_the_catalogue_lacks_goes_by_its_own_word() {
    for (word, action) in [("Fatal", Action::ComponentReset), ("Nonfatal", Action::None)] {
        let finding = only(&xid(149, &format!("pid=1, name=a Fatal b, NETIR_NEW   {word} XC0 i0 Link -1 (0x1 0x2")));
        assert_eq!((&*finding.code, finding.action), ("149.NETIR_NEW", action));
    }
}

#[test]
fn a_notice_about_power_smoothing_is_not_fatal() {
    assert!((162..=165).all(|number| !only(&xid(number, "PSHC")).is_fatal()));
}

#[test]
fn a_number_that_was_cut_short_or_overflows_is_no_xid() {
    for end in ["11>", "4294967296, x", "-79, x", ", x"] {
        assert_eq!(findings(format!("NVRM: Xid (PCI:0000:3b:00): {end}")), [], "{end}");
    }
}

#[test]
fn an_sxid_counts_once_for_its_three_lines_and_needs_no_link() {
    let line = |tail: &str| format!("nvidia-nvswitch2: SXid (PCI:0000:c3:00.0): 10003, {tail}\n");
    let lines = ["Fatal, unhandled interrupt", "Severity 1 Engine instance 00", "Data {0x0, 0x0}"].map(line);
    let fault = scan(lines.concat()).faults.remove(0);
    assert_eq!((fault.count, fault.worst.action), (1, Action::ContactSupport));
    assert_eq!(parts(&fault.worst.parts), "NVSWITCH:2");
    assert!(only(&lines[1]).is_fatal() && !only(&lines[2]).is_fatal());
}

#[test]
fn repeats_are_summed_up_under_the_worst_of_them() {
    let change = |to: &str| xid(154, &format!("GPU recovery action changed from 0x9 (Other) to {to}"));
    let identity = format!("NVRM: GPU at PCI:0000:3b:00: {UUID}");
    let log = [identity, change("0x0 (None)"), change("0x2 (Node Reboot Required)"), change("0x0 (None)")];
    let fault = scan(log.join("\n")).faults.remove(0);
    assert_eq!((fault.count, fault.first_line, fault.last_line, &fault.excerpt), (3, 2, 4, &log[2]));
    assert_eq!((fault.worst.action, fault.worst.uuid.as_deref()), (Action::RestartBm, Some(UUID)));
}

#[test]
fn nic_lines_have_nvsentinels_names() {
    let cases = [
        ("unrecoverable_err", "print_health_info:386:(pid 0): synd 0x8: unrecoverable hardware error"),
        ("health_issue", "print_health_info:386:(pid 0): synd 0x1: firmware internal error"),
        ("mlx5_rx_timeout_detected", "RX timeout on channel: 20, ICOSQ: 0x1ee0, RQ: 0x1e43, CQ: 0x6a7"),
        ("pci_power_insufficient", "mlx5_pcie_event:296:(pid 9): Detected insufficient power on the PCIe slot (27W)."),
        ("port_module_error", "Port module event[error]: module 0, Cable error, Bus stuck (I2C or data shorted)"),
        ("access_reg_failed", "mlx5_cmd_out_err:838:(pid 7): ACCESS_REG(0x805) op_mod(0x1) failed, status bad"),
    ];
    for (name, text) in cases {
        assert_eq!(only(&format!("[ 1.5] mlx5_core 0000:41:00.1: {text}")).code, name);
    }
    assert_eq!(only("NETDEV WATCHDOG: eth0 (mlx5_core): transmit queue 3 timed out").code, "netdev_watchdog");
}

#[test]
fn a_cable_is_unplugged_only_if_it_was_plugged() {
    let event =
        |port: u8, what: &str| format!("mlx5_core 0000:41:00.{port}: Port module event: module 0, Cable {what}\n");
    assert_eq!(findings(event(0, "plugged") + &event(1, "unplugged")), []);
    assert_eq!(only(&(event(1, "plugged") + &event(1, "unplugged"))).code, "module_unplugged");
}

#[test]
fn a_soft_lockup_is_the_nics_only_with_a_live_frame_of_its_driver_close_by() {
    let trace = |gap: usize, frame: &str| {
        let gap = "[ 9.1]  other+0x1/0x2\n".repeat(gap);
        format!("[ 9.0] watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [ksoftirqd/3:31]\n{gap}[ 9.2] {frame}\n")
    };
    for frame in [" mlx5e_napi_poll+0x8d/0x710 [mlx5_core]", "RIP: 0010:mlx5e_poll_ico_cq+0x8b/0x1a0 [mlx5_core]"] {
        assert_eq!(only(&trace(100, frame)).code, "mlx5_napi_soft_lockup");
        assert_eq!(findings(trace(200, frame)), []);
    }
    assert_eq!(findings(trace(1, " ? mlx5e_napi_poll+0x8d/0x710 [mlx5_core]")), []);
}

#[test]
fn lift_08_xid_74_with_only_harmless_bits_is_a_note() {
    let action = |first: &str| {
        let tail = format!("NVLink: fatal error detected on link 3({first}, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)");
        crate::kernel_log::only(&crate::kernel_log::xid(74, &tail)).action
    };
    assert_eq!(["0x1", "0x40800000"].map(action), [haulout_health::Action::None; 2]);
    assert!(!["0x0", "0x11"].map(action).contains(&haulout_health::Action::None));
}

/// A program chooses 15 bytes of its name, and all of its file's.
#[test]
fn priv_01_the_kernels_line_about_a_crashed_program_is_no_fault() {
    let messages = [
        "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "NVRM: fallen off the bus and is not responding to commands.",
        "nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 28 LTSSM Fault Up",
        "mlx5_core 0000:0d:00.0: poll_health:801:(pid 0): device's health compromised - reached miss count",
    ];
    for message in messages {
        assert_eq!(crate::kernel_log::findings(message).len(), 1, "{message}");
        for name in (1..=15).map(|length| &message[..length]).chain(["job", "NVRM: Xid ("]) {
            for file in (0..=15).map(|start| &message[start..]).chain(["): 79, GPU has fallen off the bus."]) {
                let crash = format!("{name}[4242]: segfault at 0 ip 00005d sp 00007f error 4 in {file}[5d00+1000]");
                assert_eq!(crate::kernel_log::findings(&crash), [], "{crash}");
            }
        }
    }
}

//! The errors of the mlx5 driver, for ConnectX and BlueField NICs, and an EFA that fails to start.

use haulout_health::Action::{self, None as Nothing, ReplaceVm, RestartBm};

use crate::kernel_log::{Address, Finding, Kind};

pub(crate) const UNPLUGGED: &str = "module_unplugged";

/// A name, the phrases that a line must have, an action and a meaning. The first that fits counts.
const PATTERNS: [(&str, &[&str], Action, &str); 16] = [
    ("cmd_exec_timeout", &["timeout. Will cause a leak of a command resource"], ReplaceVm, NO_ANSWER),
    ("cmd_exec_timeout", &["wait_func_handle_exec_timeout", "No done completion"], ReplaceVm, NO_ANSWER),
    (
        "health_poll_failed",
        &["health compromised", "reached miss count"],
        ReplaceVm,
        "The NIC's firmware has stopped giving signs of life",
    ),
    ("unrecoverable_err", &["unrecoverable hardware error"], ReplaceVm, "The NIC's hardware has failed"),
    (
        "health_fatal_error",
        &["Fatal error ", " detected"],
        ReplaceVm,
        "The driver has lost the NIC, whose firmware or PCIe link failed",
    ),
    ("probe_failed", &["probe ", " failed with error "], RestartBm, "The driver could not take the NIC"),
    ("health_issue", &["Health issue observed"], Nothing, FIRMWARE_ERROR),
    ("health_issue", &["print_health_info", " synd 0x"], Nothing, FIRMWARE_ERROR),
    ("netdev_watchdog", &["NETDEV WATCHDOG", "transmit queue", "timed out"], Nothing, SEND_STALLED),
    ("mlx5_tx_timeout_detected", &["TX timeout detected"], Nothing, SEND_STALLED),
    (
        "mlx5_rx_timeout_detected",
        &["RX timeout on channel"],
        Nothing,
        "A receive queue stalled. The driver restarts it",
    ),
    (
        "pci_power_insufficient",
        &["Detected insufficient power on the PCIe slot"],
        Nothing,
        "The NIC's slot offers less power than it may need",
    ),
    ("port_module_high_temp", &["Port module event", "High Temperature"], Nothing, "A transceiver is too hot"),
    (UNPLUGGED, &["Port module event", "Cable unplugged"], Nothing, "A cable was pulled out"),
    ("port_module_error", &["Port module event", "Cable error"], Nothing, "A cable or transceiver cannot be used"),
    (
        "access_reg_failed",
        &["mlx5_cmd_out_err", "ACCESS_REG", "failed"],
        Nothing,
        "The NIC's firmware refused access to a register, usually to a monitoring tool",
    ),
];
const NO_ANSWER: &str = "The NIC's firmware did not answer a command in time";
const FIRMWARE_ERROR: &str = "The NIC's firmware reported an error of its own";
const SEND_STALLED: &str = "A send queue stalled. The driver restarts it";

pub(crate) fn parse(text: &str) -> Option<Finding> {
    let is_watchdogs = text.starts_with("NETDEV WATCHDOG: ") && text.contains("(mlx5_core)");
    // Older kernels put the address later.
    let is_probes = ["mlx5_core: probe of ", "efa: probe of "].iter().any(|start| text.starts_with(start))
        || text.starts_with("efa ") && text.contains(": probe with driver efa ");
    if !(is_drivers(text) || is_watchdogs || is_probes || text.starts_with("mlx5_cmd_out_err")) {
        return None;
    }
    let &(name, _, action, meaning) =
        PATTERNS.iter().find(|(_, phrases, ..)| phrases.iter().all(|phrase| text.contains(phrase)))?;
    Some(Finding { address: Address::find(text), ..Finding::new(Kind::Nic, name, action, meaning, text) })
}

/// Each beginning is longer than the name of a process that the kernel might begin a line with.
fn is_drivers(text: &str) -> bool {
    text.strip_prefix("mlx5_core ").and_then(|rest| Address::find(rest.split(' ').next()?)).is_some()
        || text.starts_with("mlx5_core: Port module event")
}

pub(crate) fn is_plugged(text: &str) -> bool {
    is_drivers(text) && text.contains("Port module event") && text.contains("Cable plugged")
}

/// What a frame of a soft lockup's stack trace means, if it is the driver's.
pub(crate) fn parse_frame(text: &str) -> Option<Finding> {
    let meaning = "A CPU is stuck in the NIC driver's polling loop";
    let frame = text.strip_prefix("RIP: 0010:").unwrap_or(text);
    (frame.starts_with("mlx5e_poll_ico_cq+0x") || frame.starts_with("mlx5e_napi_poll+0x"))
        .then(|| Finding::new(Kind::Nic, "mlx5_napi_soft_lockup", ReplaceVm, meaning, text))
}

#[cfg(test)]
#[test]
fn a_policy_can_name_every_pattern() {
    use std::collections::BTreeSet;
    let lockup = parse_frame("mlx5e_napi_poll+0x1").unwrap().code;
    let ours: BTreeSet<_> = PATTERNS.iter().map(|(name, ..)| *name).chain([&*lockup]).collect();
    assert_eq!(ours, haulout_api::fleet_policy::KernelLogMonitor::NIC_PATTERNS.into());
}

//! `monitors.kernelLog`.

use std::collections::BTreeMap;

use haulout_health::{Action, HealthEvent, Monitor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;

const MAX_XID_ACTIONS: usize = 256;

#[serde_with::skip_serializing_none]
#[serde_with::apply(BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelLogMonitor {
    /// The default is Act. Report and Off outrank the modes of the checks and patterns.
    pub mode: Option<MonitorMode>,
    /// A mode by check: SysLogsXIDError, SysLogsSXIDError, SysLogsGPUFallenOff, SysLogsGPUDriverError and
    /// SysLogsHostError, which default to Act, and SysLogsNICDriverError, which defaults to Report.
    pub checks: BTreeMap<String, MonitorMode>,
    /// A mode by NIC pattern, such as cmd_exec_timeout. The default is the mode of SysLogsNICDriverError.
    pub nic_patterns: BTreeMap<String, MonitorMode>,
    /// An action by Xid, such as "109" or "145.RLW_REMAP", in place of the built-in one. Any but NONE is fatal.
    pub xid_actions: BTreeMap<String, Action>,
    /// Xids that end others on the same GPU. The default is that 162 ends 163.
    #[schemars(length(max = 64))]
    pub cancellations: Option<Vec<Cancellation>>,
}

/// An Xid that ends others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cancellation {
    /// The Xid that reports the recovery, such as "162".
    pub on_error_code: String,
    /// The Xids that it ends.
    #[schemars(length(min = 1, max = 32))]
    pub cancel_error_codes: Vec<String>,
}

impl KernelLogMonitor {
    pub const NIC_CHECK: &str = "SysLogsNICDriverError";
    pub const CHECKS: [&str; 6] = [
        "SysLogsXIDError",
        "SysLogsSXIDError",
        "SysLogsGPUFallenOff",
        Self::NIC_CHECK,
        "SysLogsGPUDriverError",
        "SysLogsHostError",
    ];
    /// NVSentinel's eleven, then our own.
    pub const NIC_PATTERNS: [&str; 15] = [
        "cmd_exec_timeout",
        "health_poll_failed",
        "unrecoverable_err",
        "mlx5_napi_soft_lockup",
        "netdev_watchdog",
        "mlx5_tx_timeout_detected",
        "mlx5_rx_timeout_detected",
        "pci_power_insufficient",
        "port_module_high_temp",
        "module_unplugged",
        "access_reg_failed",
        "health_fatal_error",
        "health_issue",
        "port_module_error",
        "probe_failed",
    ];

    /// The mode of a check's error code, before the monitor's own mode is applied.
    pub fn mode_of(&self, check: &str, code: &str) -> MonitorMode {
        let of_check = self.checks.get(check);
        match check {
            Self::NIC_CHECK => *self.nic_patterns.get(code).or(of_check).unwrap_or(&MonitorMode::Report),
            _ => *of_check.unwrap_or(&MonitorMode::Act),
        }
    }

    pub fn cancellations(&self) -> Vec<Cancellation> {
        let default = || Cancellation { on_error_code: "162".to_owned(), cancel_error_codes: vec!["163".to_owned()] };
        self.cancellations.clone().unwrap_or_else(|| vec![default()])
    }

    pub(super) fn may_act_on(&self, event: &HealthEvent) -> bool {
        let code = event.error_code.first().map_or("", String::as_str);
        Monitor::of(event) != Some(Monitor::KernelLog) || self.mode_of(&event.check_name, code) == MonitorMode::Act
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let maps =
            [("checks", &self.checks, &Self::CHECKS[..]), ("nicPatterns", &self.nic_patterns, &Self::NIC_PATTERNS)];
        for (field, modes, known) in maps {
            if let Some(name) = modes.keys().find(|name| !known.contains(&name.as_str())) {
                return Err(format!("{field}: there is no {name:?}; write one of {}", known.join(", ")));
            }
        }
        if self.xid_actions.len() > MAX_XID_ACTIONS {
            return Err(format!("xidActions: there may be at most {MAX_XID_ACTIONS}; leave out the defaults"));
        }
        for (code, action) in &self.xid_actions {
            check_code("xidActions", code)?;
            if matches!(action, Action::Custom | Action::Unknown) {
                return Err(format!("xidActions.{code}: {action} names no repair; write one such as RESTART_BM"));
            }
        }
        for (index, rule) in self.cancellations.iter().flatten().enumerate() {
            let field = format!("cancellations[{index}]");
            rule.cancel_error_codes.iter().chain([&rule.on_error_code]).try_for_each(|it| check_code(&field, it))?;
            if rule.cancel_error_codes.contains(&rule.on_error_code) {
                return Err(format!("{field}: {} cancels itself; give it NONE in xidActions", rule.on_error_code));
            }
        }
        Ok(())
    }
}

/// A code that no line can have would silently match nothing.
fn check_code(field: &str, code: &str) -> Result<(), String> {
    let (number, subcode) = code.split_once('.').unwrap_or((code, "_"));
    let is_number = number.parse::<u32>().is_ok_and(|it| it.to_string() == number);
    let is_subcode = (1..=48).contains(&subcode.len())
        && subcode.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    match is_number && is_subcode {
        true => Ok(()),
        false => Err(format!("{field}: {code:?} is no Xid; write one like \"109\" or \"145.RLW_REMAP\"")),
    }
}

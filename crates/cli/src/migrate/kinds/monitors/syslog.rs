//! syslog-health-monitor's flags, nic-driver.toml and cancellations.toml.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::MonitorMode::{Act, Off, Report};
use haulout_api::fleet_policy::{Cancellation, KernelLogMonitor};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "syslog-health-monitor";
pub const NIC_PATTERNS: &str = "NIC driver pattern";
pub const CANCELLATIONS: &str = "cancellation";

const NIC_CHECK: &str = KernelLogMonitor::NIC_CHECK;
/// NVSentinel's patterns come first. Nobody asked for the rest, so they keep their default, which only reports.
const SHARED_PATTERNS: usize = 11;

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.kernel_log;
    ours.mode = Some(super::mode(table)?);
    let off = super::unlisted(table, &KernelLogMonitor::CHECKS)?.unwrap_or(vec![NIC_CHECK]);
    if !off.contains(&NIC_CHECK) && !draft.sources.has(NIC_PATTERNS) {
        table.note("--checks", format!("without nic-driver.toml, {NIC_CHECK} only reports"));
    }
    ours.checks = off.into_iter().map(|check| (check.to_owned(), Off)).collect();
    table.drop("--xid-analyser-endpoint", "to change an Xid's action, set monitors.kernelLog.xidActions")?;
    if draft.sources.of_kind(PROGRAM).any(|it| it.content.get("--kata-enabled").is_some_and(|on| on == "true")) {
        draft.notes.borrow_mut().push(format!("{PROGRAM} reads the guests' logs on Kata nodes, and Haulout does not"));
    }
    Ok(())
}

pub fn nic_patterns(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.kernel_log;
    let mut detection = table.table("nicDriverDetection")?;
    let patterns = detection.tables("patterns", 256)?;
    // A pattern's mode would outrank the check's.
    if ours.checks.get(NIC_CHECK) == Some(&Off) {
        detection.note("", format!("left out, since {NIC_CHECK} is not in --checks"));
        return Ok(());
    }
    let is_known_to_run = draft.sources.has(PROGRAM);
    if !is_known_to_run {
        detection.note("", format!("these only report, since nothing says that {NIC_CHECK} is on"));
    }
    let shared = &KernelLogMonitor::NIC_PATTERNS[..SHARED_PATTERNS];
    let mut modes: BTreeMap<_, _> = shared.iter().map(|&name| (name.to_owned(), Off)).collect();
    for mut pattern in patterns {
        let name = pattern.text("name")?;
        if !pattern.or_zero::<bool>("enabled")? {
            continue;
        }
        let wanted = super::strategy(&mut pattern, "processingStrategy")?.or(ours.mode).unwrap_or(Act);
        match modes.get_mut(&name) {
            Some(mode) => *mode = if is_known_to_run { wanted } else { Report },
            None => pattern.note("", format!("{name:?} has no counterpart, and is left out")),
        }
        pattern.finish();
    }
    // Nothing acts under a monitor that only reports, so that mode moves down to the checks.
    if ours.mode == Some(Report) && modes.values().any(|mode| *mode == Act) {
        ours.mode = Some(Act);
        for check in KernelLogMonitor::CHECKS {
            ours.checks.entry(check.to_owned()).or_insert(Report);
        }
    }
    ours.nic_patterns = modes;
    detection.finish();
    Ok(())
}

pub fn cancellations(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let mut rules = Vec::new();
    for mut check in table.tables("checks", 64)? {
        let name = check.text("name")?;
        let why_not = match check.or_zero::<bool>("enabled")? {
            false => Some("enabled is not true"),
            true => (name != "SysLogsXIDError").then_some("only Xids can cancel each other"),
        };
        if let Some(reason) = why_not {
            check.note("", format!("{name:?} is left out, since {reason}"));
            continue;
        }
        for mut rule in check.tables("cancellations", 64 - rules.len())? {
            let (on_error_code, cancel_error_codes) = (rule.text("onErrorCode")?, rule.list("cancelErrorCodes", 32)?);
            if cancel_error_codes.is_empty() {
                return Err(rule.about("cancelErrorCodes", "it is missing or empty; set it"));
            }
            rules.push(Cancellation { on_error_code, cancel_error_codes });
            rule.finish();
        }
        check.finish();
    }
    draft.monitors.kernel_log.cancellations = Some(rules);
    Ok(())
}

//! NVSentinel's monitors. Each has a program, whose flags hold its processing strategy, and files for the rest.

pub mod analyzer;
pub mod csp;
pub mod gpu;
pub mod labeler;
pub mod nic;
pub mod objects;
pub mod slurm;
pub mod syslog;

use haulout_api::fleet_policy::{FaultMode, MonitorMode};
use haulout_health::{Action, Monitor, Strategy};

use crate::migrate::{Draft, Table};

/// A built-in monitor, the program that it replaces, and the kinds of that program's files.
const REPLACED: [(Monitor, &str, &[&str]); 7] = [
    (Monitor::KernelLog, syslog::PROGRAM, &[syslog::NIC_PATTERNS, syslog::CANCELLATIONS]),
    (Monitor::Gpu, gpu::PROGRAM, &[gpu::FILE]),
    (Monitor::Nic, nic::PROGRAM, &[nic::FILE]),
    (Monitor::Patterns, analyzer::PROGRAM, &[analyzer::FILE]),
    (Monitor::Objects, objects::PROGRAM, &[objects::FILE]),
    (Monitor::Slurm, slurm::PROGRAM, &[slurm::FILE]),
    (Monitor::CloudNotices, csp::PROGRAM, &[csp::FILE]),
];

/// The notes on which monitors run, and on those of which only half the settings were given.
pub fn overview(draft: &Draft) -> Vec<String> {
    let quarantines = matches!(draft.faults.mode, FaultMode::Quarantine | FaultMode::Repair);
    let (mut notes, mut pairs) = (Vec::new(), Vec::new());
    for (monitor, program, files) in REPLACED {
        let mode = draft.monitors.mode(monitor);
        let (has_flags, has_file) = (draft.sources.has(program), files.iter().any(|file| draft.sources.has(file)));
        let needs_no_settings = matches!(monitor, Monitor::KernelLog | Monitor::Gpu);
        notes.extend(match (has_flags, has_file) {
            (false, true) => Some(format!(
                "the processingStrategy of {program} is in its workload, which was not given, so \
                 monitors.{monitor}.mode is the default, {mode:?}"
            )),
            (true, false) => Some(format!("no file of {program} was given, so only its flags are carried over")),
            (false, false) if quarantines && needs_no_settings => Some(format!(
                "nothing of {program} was given, but monitors.{monitor} runs by default, and its faults quarantine"
            )),
            _ => None,
        });
        pairs.extend((has_flags || has_file).then(|| format!("{program} (monitors.{monitor})")));
    }
    if !pairs.is_empty() {
        notes.push(format!(
            "built-in monitors have the agent and check names of {}. Run one of each pair: remove NVSentinel's, or set \
             the mode of Haulout's to \"Off\"",
            pairs.join(", ")
        ));
    }
    notes
}

/// The mode for a processing strategy, if one is set.
fn strategy(table: &mut Table, key: &str) -> Result<Option<MonitorMode>, String> {
    let Some(name) = table.given::<String>(key)? else { return Ok(None) };
    match serde_json::from_value::<Strategy>(name.as_str().into()) {
        Ok(Strategy::Unspecified | Strategy::ExecuteRemediation) => Ok(Some(MonitorMode::Act)),
        Ok(Strategy::StoreOnly | Strategy::StoreAndAnalyse) => Ok(Some(MonitorMode::Report)),
        Err(_) => Err(table.about(key, format!("{name:?} is unknown; write EXECUTE_REMEDIATION or STORE_ONLY"))),
    }
}

/// Without the flag, each of NVSentinel's monitors acts.
fn mode(flags: &mut Table) -> Result<MonitorMode, String> {
    Ok(strategy(flags, "--processing-strategy")?.unwrap_or(MonitorMode::Act))
}

/// NVSentinel takes a name that it does not know for CONTACT_SUPPORT, which is the default here too.
fn action(table: &mut Table, key: &str) -> Result<Option<Action>, String> {
    let Some(name) = table.given::<String>(key)? else { return Ok(None) };
    Ok(Some(serde_json::from_value(name.as_str().into()).unwrap_or_else(|_| {
        table.note(key, format!("{name:?} is no action, and becomes CONTACT_SUPPORT"));
        Action::ContactSupport
    })))
}

/// Which of `known` are missing from `--checks`. Without that flag, it cannot be told.
fn unlisted<'a>(flags: &mut Table, known: &[&'a str]) -> Result<Option<Vec<&'a str>>, String> {
    let Some(listed) = flags.words("--checks", 64)? else { return Ok(None) };
    let foreign = listed.iter().filter(|check| !known.contains(&check.as_str()));
    foreign.for_each(|check| flags.note("--checks", format!("{check} has no counterpart, and is left out")));
    Ok(Some(known.iter().copied().filter(|check| listed.iter().all(|it| it != check)).collect()))
}

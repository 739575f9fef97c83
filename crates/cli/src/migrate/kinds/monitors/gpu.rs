//! gpu-health-monitor's flags and config.ini.

use haulout_api::GoDuration;
use haulout_api::fleet_policy::{GpuCheck, GpuCheckMode, MonitorMode};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "gpu-health-monitor";
pub const FILE: &str = "GPU monitor";

const ACTIONS: &str = "dcgmerrorsmapping.csv";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.gpu.mode = Some(super::mode(table)?);
    Ok(())
}

pub fn config(table: &mut Table, source: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.gpu;
    table.ignore(&["logging", "cli", "eventprocessors.kubernetes", "eventprocessors.platformconnector"]);

    let mut dcgm = table.table("dcgm")?;
    ours.interval = dcgm.duration("PollIntervalSeconds", Some("s"))?;
    let deadline = dcgm.take::<String>("ProbeDeadlineSeconds")?.map(|text| {
        let error = format!("{text:?} is not a number of seconds; write one such as 45");
        text.parse::<u16>().map_err(|_| dcgm.about("ProbeDeadlineSeconds", error))
    });
    let deadline = deadline.transpose()?;
    ours.timeout = deadline.filter(|&seconds| seconds > 0).map(|seconds| GoDuration(format!("{seconds}s")));
    let on_hang = match (deadline, dcgm.switch("ProbeStoreOnly")?) {
        (Some(0), _) => Some(MonitorMode::Off),
        (_, Some(false)) => Some(MonitorMode::Act),
        _ => None,
    };
    ours.checks.extend(on_hang.map(|mode| GpuCheckMode { name: GpuCheck::Hang, mode }));
    dcgm.finish();

    let mut health = table.table("dcgmhealthcheck")?;
    let codes = health.words("SuppressedErrorCodes", 256)?.unwrap_or_default();
    // DCGM 4 renamed these, and the built-in monitor has the new names.
    ours.suppressed_codes = codes.iter().map(|code| code.replace("_CLOCK_THROTTLE_", "_CLOCKS_EVENT_")).collect();
    health.drop("ConnectivityFailureEscalationThreshold", "a monitor that cannot see raises no fault")?;
    health.finish();

    table.drop("dcgmfieldsmonitoring", "the thermal margin only reports, and a hardware slowdown is fatal")?;
    table.note("", "Haulout reads NVML, and only reports what DCGM warns of. DCGM also asks NVSwitches and IMEX");
    if draft.sources.has_beside(source, ACTIONS) {
        draft.templates.insert(ACTIONS.to_owned());
        let note =
            format!("{ACTIONS} is not carried over; if you changed an action in it, write a faults.overrides entry");
        draft.notes.borrow_mut().push(note);
    }
    Ok(())
}

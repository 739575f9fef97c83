//! slurm-drain-monitor's flags and patterns.

use haulout_api::fleet_policy::{SlurmMonitor, SlurmPattern};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "slurm-drain-monitor";
pub const FILE: &str = "Slurm monitor";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.slurm.mode = Some(super::mode(table)?);
    Ok(())
}

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let mut patterns = Vec::new();
    for mut pattern in table.tables("patterns", 64)? {
        // It appears in no event.
        pattern.ignore(&["name"]);
        patterns.push(SlurmPattern {
            regex: pattern.text("regex")?,
            check_name: pattern.text("checkName")?,
            event: super::objects::event(&mut pattern)?,
        });
        pattern.finish();
    }
    if patterns.is_empty() {
        return Err(table.about("patterns", "it is missing or empty; add one"));
    }
    let converted = SlurmMonitor {
        mode: draft.monitors.slurm.mode,
        namespace: table.given("namespace")?,
        label_selector: table.take("labelSelector")?,
        reason_delimiter: table.given("reasonDelimiter")?,
        patterns: Some(patterns),
    };
    match converted.namespace {
        Some(_) => draft.monitors.slurm = converted,
        None => table.note("namespace", "the monitor is left out without it; name the slurmd pods'"),
    }
    Ok(())
}

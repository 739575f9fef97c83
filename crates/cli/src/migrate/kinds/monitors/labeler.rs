//! The labeler's flags and expected-device-counts.toml.

use haulout_api::fleet_policy::{DeviceCount, ExpectedCount, Monitors, NODE_LABEL_PREFIX, NodeLabels};

use crate::migrate::draft::{cause, check};
use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "labeler";
pub const FILE: &str = "device count";

/// The flags that say which pods to look at, and the only values that Haulout knows.
const PODS: [(&str, &[&str]); 3] = [
    ("--dcgm-app-label", &["nvidia-dcgm", "nvidia-dcgm-dra"]),
    ("--driver-app-label", &["nvidia-driver-daemonset"]),
    ("--gke-installer-app-label", &["nvidia-driver-installer"]),
];
const KEEP: &str = "not carried over; keep NVSentinel's labeler for as long as you run a monitor of NVSentinel's";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    const COUNTS: &str = "--expected-device-counts-config-file";
    let is_counting = table.given::<String>(COUNTS)?.is_some();
    if is_counting && !draft.sources.has(FILE) {
        table.note(COUNTS, "that file was not given, so the default counts apply");
    }
    draft.monitors.labels = Some(NodeLabels {
        assume_driver_installed: table.switch("--assume-driver-installed")? == Some(true),
        kata_label: table.given("--kata-label")?,
        counts: (!is_counting).then(Vec::new),
    });
    for (flag, known) in PODS {
        if table.words(flag, 64)?.unwrap_or_default().iter().any(|app| !known.contains(&app.as_str())) {
            table.note(flag, KEEP);
        }
    }
    for (flag, ours) in [("--assume-dcgm-available", false), ("--require-dcgm-ready-for-bootstrap", true)] {
        if table.switch(flag)? == Some(!ours) {
            table.note(flag, KEEP);
        }
    }
    Ok(())
}

pub fn counts(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    if !draft.sources.has(PROGRAM) {
        table.note("", "assumeDriverInstalled and kataLabel are in the labeler's Deployment, which was not given");
    }
    let (is_enabled, mut counts) = (table.or_zero::<bool>("enabled")?, Vec::new());
    for mut class in table.tables("classes", 8)? {
        let name: String = class.or_zero("name")?;
        let count = match is_enabled && class.or_zero::<bool>("enabled")? {
            true => count(&mut class)?,
            false => Err("enabled is not true".to_owned()),
        };
        match count {
            Ok(count) => {
                counts.push(count);
                class.finish();
            }
            Err(reason) => class.note("", format!("{name:?} is left out: {reason}")),
        }
    }
    draft.monitors.labels.get_or_insert_default().counts = Some(counts);
    Ok(())
}

/// The inner error is why a sound class cannot be carried over.
fn count(class: &mut Table) -> Result<Result<DeviceCount, String>, String> {
    if !class.tables("sources", 64)?.is_empty() {
        return Ok(Err("it has sources, and a count has one expression over the node".to_owned()));
    }
    let mut expected = Vec::new();
    for mut entry in class.tables("expectedCountOverrides", 64)? {
        let count = entry.or_zero::<u16>("count")?.into();
        expected.push(ExpectedCount { match_labels: entry.or_zero("matchLabels")?, count });
        entry.finish();
    }
    let mut labels = class.table("labels")?;
    let keys = [labels.text("current")?, labels.text("expected")?];
    labels.finish();
    let count = DeviceCount {
        name: keys[0].trim_start_matches(NODE_LABEL_PREFIX).trim_end_matches(".count.current").to_owned(),
        current: class.text("currentExpression")?.trim().to_owned(),
        group_by: class.list("groupingLabels", 16)?,
        expected,
    };
    if keys != [count.label("current"), count.label("expected")] {
        return Ok(Err(format!("its labels are not {NODE_LABEL_PREFIX}NAME.count.current and .expected")));
    }
    let labels = Some(NodeLabels { counts: Some(vec![count.clone()]), ..NodeLabels::default() });
    Ok(check(&Monitors { labels, ..Monitors::default() }).map(|()| count).map_err(|error| cause(&error).to_owned()))
}

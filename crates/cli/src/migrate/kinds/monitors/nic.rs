//! nic-health-monitor's flags and config.toml.

use haulout_api::fleet_policy::{CounterPeriod, NicCheck, NicCounter, NicMonitor};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "nic-health-monitor";
pub const FILE: &str = "NIC monitor";

const CHECKS: [&str; 5] = [
    "InfiniBandStateCheck",
    "EthernetStateCheck",
    "InfiniBandCharDeviceCheck",
    "InfiniBandDegradationCheck",
    "EthernetDegradationCheck",
];

/// NVSentinel knows nothing of EFA, so its file is no reason to turn these off.
const EFA_COUNTERS: [&str; 8] = [
    "rx_drops",
    "rdma_read_wr_err",
    "rdma_write_wr_err",
    "unresponsive_remote_events",
    "impaired_remote_conn_events",
    "retrans_timeout_events",
    "retrans_pkts",
    "retrans_bytes",
];

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.nic;
    ours.mode = Some(super::mode(table)?);
    let off = super::unlisted(table, &CHECKS)?.unwrap_or_default();
    ours.disabled_checks = serde_json::from_value(off.into()).map_err(|error| table.about("--checks", error))?;
    ours.interval = table.duration("--state-polling-interval", None)?.filter(|interval| interval.0 != "1s");
    if ours.interval.is_some() {
        table.note("--state-polling-interval", "counters are now polled at this interval too");
    }
    Ok(())
}

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.nic;
    table.ignore(&["sysClassNetPath", "sysClassInfinibandPath"]);
    ours.exclude = table.words("nicExclusionRegex", 64)?.unwrap_or_default();
    ours.include = table.words("nicInclusionRegexOverride", 64)?.unwrap_or_default();

    let mut detection = table.table("counterDetection")?;
    if detection.or_zero("enabled")? {
        ours.counters = counters(&mut detection)?;
        detection.finish();
    } else {
        ours.disabled_checks.extend([NicCheck::InfiniBandDegradationCheck, NicCheck::EthernetDegradationCheck]);
        detection.note("", "no counter is watched, since enabled is not true");
    }

    // Some platforms make no issm device for some ports.
    let mut devices = table.table("charDeviceCheck")?;
    if devices.take::<String>("issm")?.is_some_and(|expected| expected != "always") {
        ours.disabled_checks.push(NicCheck::InfiniBandCharDeviceCheck);
        devices.note("issm", "InfiniBandCharDeviceCheck is off, since Haulout's expects an issm if any port has one");
    }
    devices.finish();
    ours.disabled_checks.sort();
    ours.disabled_checks.dedup();
    Ok(())
}

/// Only what departs from the defaults. NVSentinel watches no counter that its file leaves out.
fn counters(detection: &mut Table) -> Result<Vec<NicCounter>, String> {
    let stock = NicMonitor::default().settings()?.counters;
    let (mut watched, mut changes) = (Vec::new(), Vec::new());
    for mut counter in detection.tables("counters", 256)? {
        let name = counter.text("name")?;
        if !counter.or_zero::<bool>("enabled")? {
            continue;
        }
        if NicMonitor::counter_names().all(|known| known != name) {
            counter.note("", format!("{name:?} has no counterpart, and is left out"));
            continue;
        }
        if watched.contains(&name) {
            return Err(counter.about("name", format!("{name} is listed twice; remove one")));
        }
        let (threshold, per) = (counter.or_zero::<f64>("threshold")?, period(&mut counter)?);
        if threshold < 0.0 {
            return Err(counter.about("threshold", "it is negative; write a number from 0 up"));
        }
        if !stock.iter().any(|it| it.name == name && it.threshold == threshold && it.per == per) {
            let (threshold, per) = (Some(threshold), Some(per));
            changes.push(NicCounter { name: name.clone(), threshold, per, ..NicCounter::default() });
        }
        watched.push(name);
        counter.finish();
    }
    let off = stock
        .iter()
        .map(|it| it.name.to_owned())
        .filter(|name| !watched.contains(name) && !EFA_COUNTERS.contains(&name.as_str()));
    changes.extend(off.map(|name| NicCounter { name, enabled: Some(false), ..NicCounter::default() }));
    Ok(changes)
}

fn period(counter: &mut Table) -> Result<CounterPeriod, String> {
    let (kind, unit) = (counter.text("thresholdType")?, counter.or_zero::<String>("velocityUnit")?);
    match (kind.as_str(), unit.as_str()) {
        ("delta", _) => Ok(CounterPeriod::Poll),
        ("velocity", "second") => Ok(CounterPeriod::Second),
        ("velocity", "minute") => Ok(CounterPeriod::Minute),
        ("velocity", "hour") => Ok(CounterPeriod::Hour),
        ("velocity", _) => {
            Err(counter.about("velocityUnit", format!("{unit:?} is unknown; write second, minute or hour")))
        }
        _ => Err(counter.about("thresholdType", format!("{kind:?} is unknown; write delta or velocity"))),
    }
}

//! The manual's tables of checks say what the catalog does.

use std::collections::BTreeSet;
use std::fmt::Write;

use haulout_api::fleet_policy::{GpuCheck, KernelLogMonitor};
use haulout_health::catalog::{self, Code};
use serde_json::Value;

use crate::corpus;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/checks.md");

fn table() -> String {
    let mut table = "| Check | Code | Cause | Action | Fatal | Source |\n|---|---|---|---|---|---|\n".to_owned();
    let mut last = "";
    for Code { check, name, is_fatal, action, source, cause, .. } in catalog::all() {
        let check = if std::mem::replace(&mut last, check) == check { String::new() } else { format!("`{check}` ") };
        let fatal = if is_fatal { "Yes" } else { "No" };
        writeln!(table, "| {check}| `{name}` | {cause} | `{action}` | {fatal} | {source} |").unwrap();
    }
    table
}

#[test]
fn the_manual_has_every_row() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let start = page.find("| Check | Code |").unwrap();
    let end = start + page[start..].find("\n\n").unwrap() + 1;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, [&page[..start], &table(), &page[end..]].concat()).unwrap();
    }
    assert!(page[start..end] == table(), "run this test with UPDATE_DOCS=1");
}

#[test]
fn each_row_has_a_name_of_its_own_and_a_check_that_a_policy_can_name() {
    assert_eq!(BTreeSet::from_iter(catalog::all().map(|code| code.name)).len(), catalog::all().count());
    assert!(catalog::gpu::ALL.iter().all(|code| GpuCheck::named(code.check).is_some()));
    assert!(catalog::kernel_log::ALL.iter().all(|code| KernelLogMonitor::CHECKS.contains(&code.check)));
}

#[test]
fn the_manual_gives_nineteen_in_twenty_of_a_real_fleets_hardware_faults_a_check() {
    let Some(statistics) = corpus("hardware/traces/fault_statistics.json") else { return };
    let (statistics, page) =
        (serde_json::from_str::<Value>(&statistics).unwrap(), std::fs::read_to_string(PAGE).unwrap());
    let classes = statistics["Hardware Failure"]
        .as_object()
        .unwrap()
        .iter()
        .filter_map(|(class, it)| Some((class, it.as_object()?)));
    let (mut all, mut checked) = (0, 0);
    for (class, types) in classes {
        for (name, count) in types.iter().filter(|(name, _)| *name != "ClassTotal") {
            let start = format!("| {class}: {name} | {count} | ");
            let check =
                page.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or_else(|| panic!("no row {start}"));
            all += count.as_u64().unwrap();
            checked += if check.starts_with("None") { 0 } else { count.as_u64().unwrap() };
        }
    }
    assert!(checked * 20 >= all * 19 && page.contains(&format!("{checked} of the {all}")), "{checked} of the {all}");
}

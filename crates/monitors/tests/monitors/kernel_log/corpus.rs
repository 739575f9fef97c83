//! Public reports and NVIDIA's catalogue, from the corpus beside the workspace.

use serde_json::{Value, json};

use crate::corpus;
use crate::kernel_log::{findings, only, xid};

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().skip(1).map(|row| row.split(',').collect())
}

#[test]
fn every_case_is_recognised_exactly() {
    let Some(cases) = corpus("kernel-logs/cases.jsonl") else { return };
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let input = case["input"].as_str().unwrap();
        for input in [input.to_owned(), format!("\u{feff}{}\r\n\r\n", input.replace('\n', "\r\n"))] {
            let found = findings(&input).into_iter().map(
                |it| json!({"kind": it.kind, "code": it.number, "pci": it.address.map(|pci| pci.slot().to_string())}),
            );
            assert_eq!(Value::from_iter(found), case["expect"], "{}", case["id"]);
        }
    }
}

#[test]
fn every_xid_that_the_catalogue_gives_an_action_has_it() {
    let Some(table) = corpus("breakfix/xid-actions.csv") else { return };
    for row in rows(&table).filter(|row| !row[2].is_empty()) {
        let finding = only(&xid(row[0].parse().unwrap(), "pid=1, name=job, no more is known"));
        assert_eq!([finding.action.to_string(), finding.is_fatal().to_string()], row[3..5], "{row:?}");
    }
}

#[test]
fn every_nvlink5_row_decides_under_both_layouts_whatever_the_line_says() {
    let Some(table) = corpus("breakfix/xid-nvlink5-decode.csv") else { return };
    for row in rows(&table) {
        let infos = [row[2], row[3]].map(|mask| u32::from_str_radix(&mask.replace('-', "1"), 2).unwrap());
        let word = if row[7] == "true" { "Nonfatal" } else { "Fatal" };
        for subcode in row[1].split('/') {
            for status in row[4].split('/').map(|status| if status.is_empty() { "0x1234" } else { status }) {
                for (info, status) in infos.into_iter().zip([status.to_owned(), status.to_lowercase()]) {
                    let tail = format!("{subcode} {word} XC0 i0 Link 03 ({info:#010x} {status} 0x0 0x0 0x0 0x0)");
                    assert_eq!(only(&xid(row[0].parse().unwrap(), &tail)).action.to_string(), row[6], "{tail}");
                }
            }
        }
    }
}

#[test]
fn every_log_gets_its_verdict() {
    let Some(cases) = corpus("kernel-logs/verdicts.jsonl") else { return };
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let found = findings(case["input"].as_str().unwrap());
        assert_eq!(found.iter().any(|it| it.is_fatal()), case["fatal"], "{}: {found:?}", case["id"]);
    }
}

//! The parser on logs, and the watcher on a file that stands in for the device.

mod beyond_xids;
mod corpus;
mod hostile;
mod messages;
mod watching;
mod wrappers;

use haulout_monitors::kernel_log::{Finding, Scan};

const GPU: &str = "0000:3b:00";
const UUID: &str = "GPU-0f3c1111-2222-3333-4444-555566667777";

fn xid(number: u32, tail: &str) -> String {
    format!("NVRM: Xid (PCI:{GPU}): {number}, {tail}")
}

fn scan(log: impl AsRef<[u8]>) -> Scan {
    haulout_monitors::kernel_log::scan(log.as_ref()).unwrap()
}

fn findings(log: impl AsRef<[u8]>) -> Vec<Finding> {
    scan(log).faults.into_iter().map(|fault| fault.worst).collect()
}

fn only(log: &str) -> Finding {
    let [finding] = findings(log).try_into().unwrap_or_else(|found| panic!("{log}\nhas {found:?}"));
    finding
}

fn parts(entities: &[haulout_health::Entity]) -> String {
    Vec::from_iter(entities.iter().map(ToString::to_string)).join(" ")
}

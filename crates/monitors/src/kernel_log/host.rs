//! The kernel's errors of PCIe, memory, CPUs and disks, by the formats of Linux 6.1 and 6.12.
//!
//! Corrected errors are left to the host monitor, which can count them.

use haulout_health::Entity;
use haulout_health::catalog::Code;
use haulout_health::catalog::kernel_log::*;

use crate::kernel_log::finding::leading_number;
use crate::kernel_log::{Address, Finding, Kind};

/// How a message begins, once its device is taken off. The first that fits counts.
type Openings = [(&'static str, Code)];

const OF_THE_MACHINE: &Openings = &[
    ("mce: Uncorrected hardware memory error", MEMORY),
    ("mce: Memory error not recovered", MEMORY),
    ("[Hardware Error]: System Fatal error", MACHINE_CHECK),
    ("[Hardware Error]: Uncorrected, software", MACHINE_CHECK),
    // Without a number in braces, it is the firmware's record of what ended the boot before.
    ("[Hardware Error]: event severity: fatal", RECOVERED),
];
const OF_THE_FIRMWARE: &Openings = &[
    ("[Hardware Error]: event severity: fatal", MACHINE_CHECK),
    ("[Hardware Error]: event severity: recoverable", RECOVERED),
];
const OF_A_DRIVE: &Openings = &[
    ("Removing after probe failure", DRIVE_LOST),
    ("Disabling device after reset failure", DRIVE_LOST),
    ("controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff", DRIVE_LOST),
    ("controller is down; will reset", DRIVE_RESET),
];

pub(crate) fn parse(text: &str) -> Option<Finding> {
    let found = |code, address| Finding::of(Kind::Host, code, address, text);
    if let Some((code, address)) = pcie(text).or_else(|| Some((DRIVE_LOST, failed_drive(text)?))) {
        return Some(found(code, Some(address)));
    }
    let (code, part) = drive(text).or_else(|| file_system(text)).or_else(|| memory_controller(text)).unzip();
    let finding = found(code.or_else(|| machine(text))?, None);
    Some(Finding { parts: part.into_iter().collect(), ..finding })
}

fn opening(words: &str, openings: &Openings) -> Option<Code> {
    openings.iter().find(|(start, _)| words.starts_with(start)).map(|(_, code)| *code)
}

/// `pcieport 0000:00:03.0: AER: Uncorrected (Fatal) error received: 0000:03:00.0`
fn pcie(text: &str) -> Option<(Code, Address)> {
    let (address, words) = text.split_once(' ')?.1.split_once(": ")?;
    let port = Address::parse(address)?;
    let words = words.trim_start_matches("AER: ");
    if ["DPC: containment event", "device recovery failed"].iter().any(|it| words.starts_with(it)) {
        return Some((PCIE_FATAL, port));
    }
    let severity = words.trim_start_matches("PCIe Bus Error: severity=").trim_start_matches("Multiple ");
    let code = match ["Uncorrected (", "Uncorrectable ("].iter().find_map(|it| severity.strip_prefix(it))? {
        rest if rest.starts_with("Fatal)") => PCIE_FATAL,
        rest if rest.starts_with("Non-Fatal)") => PCIE_NONFATAL,
        _ => return None,
    };
    // A root port names the device that sent it the error.
    Some((code, Address::find(words).unwrap_or(port)))
}

/// `nvme 0000:41:00.0: probe with driver nvme failed with error -5`, or `nvme: probe of 0000:41:00.0 failed with…`
fn failed_drive(text: &str) -> Option<Address> {
    let newer = || text.strip_prefix("nvme ")?.split_once(": probe with driver nvme failed ");
    Address::parse(newer().or_else(|| text.strip_prefix("nvme: probe of ")?.split_once(" failed "))?.0)
}

/// `nvme nvme0: Disabling device after reset failure: -19`
fn drive(text: &str) -> Option<(Code, Entity)> {
    let (number, rest) = leading_number(text.strip_prefix("nvme nvme")?)?;
    let words = rest.strip_prefix(": ")?;
    let code = match words.strip_prefix("I/O ").and_then(|rest| rest.rsplit_once(" timeout, ")) {
        Some((_, "reset controller")) => DRIVE_RESET,
        Some((_, "disable controller")) => DRIVE_LOST,
        _ => opening(words, OF_A_DRIVE)?,
    };
    Some((code, Entity::new("NVME", format!("nvme{number}"))))
}

/// `EXT4-fs (sda1): Remounting filesystem read-only`
fn file_system(text: &str) -> Option<(Code, Entity)> {
    let (device, words) = ["EXT4-fs (", "XFS ("].iter().find_map(|it| text.strip_prefix(it))?.split_once("): ")?;
    let is_device = device.len() <= 32 && device.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let has_stopped = words.contains("Shutting down filesystem")
        || ["Remounting filesystem read-only", "Filesystem has been shut down"].iter().any(|it| words.starts_with(it));
    (is_device && has_stopped).then(|| (FILE_SYSTEM, Entity::new("DISK", device)))
}

/// `EDAC MC3: 1 UE memory read error on CPU_SrcID#1_MC#1_Chan#2_DIMM#0`
fn memory_controller(text: &str) -> Option<(Code, Entity)> {
    let (number, rest) = leading_number(text.strip_prefix("EDAC MC")?)?;
    let (count, words) = leading_number(rest.strip_prefix(": ")?)?;
    // Up to `UE`, it fits in the name of a process, with which the kernel begins some lines.
    (count > 0 && words.starts_with(" UE ") && words.contains(" on "))
        .then(|| (MEMORY, Entity::new("MEMORY", format!("mc{number}"))))
}

fn machine(text: &str) -> Option<Code> {
    if let Some((_, rest)) = text.strip_prefix('{').and_then(leading_number) {
        return opening(rest.strip_prefix('}')?, OF_THE_FIRMWARE);
    }
    if let Some((_, rest)) = text.strip_prefix("mce: [Hardware Error]: CPU ").and_then(leading_number) {
        // Without that word, it was found by polling.
        return rest.starts_with(": Machine Check Exception").then_some(MACHINE_CHECK);
    }
    if let Some((page, words)) = text.strip_prefix("Memory failure: 0x").and_then(|rest| rest.split_once(": ")) {
        let is_handled =
            ["recovery action for ", "Sending SIGBUS to ", "Killing "].iter().any(|it| words.starts_with(it));
        return (is_handled && page.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(MEMORY);
    }
    opening(text, OF_THE_MACHINE)
}

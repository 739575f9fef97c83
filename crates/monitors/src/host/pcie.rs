//! The errors that PCIe devices have counted since the boot, and the width of their links.

use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::host::{NARROW, PCIE_CORRECTED, PCIE_FATAL, PCIE_UNCORRECTED};

use super::Reading;
use crate::pci::{self, Kind};
use crate::sysfs::{number, value};

const MAX_CORRECTED: u64 = 1000;
/// What is read from a device that has no link of its own, or does not answer, is 0 or above this.
const MAX_LANES: u32 = 32;

pub fn read(root: &Path) -> Reading {
    let (bus, mut reading) = (root.join(pci::DEVICES), Reading::default());
    let devices = reading.found(pci::devices(root)).unwrap_or_default();
    let vital = pci::vital(root, &devices);
    for (kind, address) in &devices {
        let folder = bus.join(address);
        let counts = ["fatal", "nonfatal", "correctable"].map(|name| value(&folder.join(format!("aer_dev_{name}"))));
        let errors = counts.map(|text| total(&reading.found(text)?));
        // Bridges and small devices are often narrow by design.
        let width = (*kind != Kind::Other && *kind != Kind::Switch).then(|| width(&folder)).flatten();
        reading.count += usize::from(errors != [None; 3] || width.is_some());

        let [fatal, nonfatal, corrected] = errors.map(Option::unwrap_or_default);
        let mut add =
            |code, what| reading.add(code, Entity::new("PCI", address), format!("the {kind} at {address} {what}"));
        if fatal > 0 && vital.contains(address) {
            add(PCIE_FATAL, format!("has had fatal PCIe errors: {fatal}"));
        } else if fatal > 0 || nonfatal > 0 {
            add(PCIE_UNCORRECTED, format!("has had uncorrected PCIe errors: {}", fatal.saturating_add(nonfatal)));
        }
        if corrected > MAX_CORRECTED {
            add(PCIE_CORRECTED, format!("has had {corrected} corrected PCIe errors"));
        }
        if let Some((current, possible)) = width.filter(|(current, possible)| current < possible) {
            add(NARROW, format!("has {current} of {possible} PCIe lanes"));
        }
    }
    reading
}

/// From the line `TOTAL_ERR_FATAL 3`.
fn total(text: &str) -> Option<u64> {
    text.lines().find(|line| line.starts_with("TOTAL_ERR_"))?.split_whitespace().nth(1)?.parse().ok()
}

/// The lanes that it has, and those that both it and the port above it could have.
fn width(folder: &Path) -> Option<(u32, u32)> {
    let lanes = |file| number(&folder.join(file)).filter(|lanes| (1..=MAX_LANES).contains(lanes));
    let own = lanes("max_link_width")?;
    Some((lanes("current_link_width")?, own.min(lanes("../max_link_width").unwrap_or(own))))
}

//! The GPUs on the PCI bus. Nothing here calls into their driver, so nothing here can hang on it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

pub const DEVICES: &str = "sys/bus/pci/devices";

const NVIDIA: &str = "0x10de";
/// A VGA controller and a 3D controller. Switches and audio functions have other classes.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];

/// By PCI address.
pub type Bus = BTreeMap<String, Card>;

#[derive(Debug)]
pub struct Card {
    pub driver: Driver,
    /// Its PCI device ID.
    pub model: String,
    /// How many lanes the port above it has.
    pub port_width: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Nvidia,
    None,
    /// Such as vfio-pci, for a virtual machine.
    Other,
}

pub fn read(root: &Path) -> io::Result<Bus> {
    let mut bus = Bus::new();
    for entry in fs_err::read_dir(root.join(DEVICES))? {
        let entry = entry?;
        match card(&entry.path()) {
            Ok(card) => bus.extend(card.map(|card| (entry.file_name().to_string_lossy().into_owned(), card))),
            // It was removed in the meantime.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bus)
}

/// The addresses that NVML can be asked about.
pub fn bound(bus: &Bus) -> Vec<String> {
    bus.iter().filter(|(_, card)| card.driver == Driver::Nvidia).map(|(pci, _)| pci.clone()).collect()
}

fn card(folder: &Path) -> io::Result<Option<Card>> {
    let read = |name: &str| attribute(&folder.join(name));
    if read("vendor")? != NVIDIA {
        return Ok(None);
    }
    let class = read("class")?;
    let is_virtual_function = folder.join("physfn").is_symlink();
    if is_virtual_function || !GPU_CLASSES.iter().any(|gpu| class.starts_with(gpu)) {
        return Ok(None);
    }
    let is_reserved = || read("driver_override").is_ok_and(|name| !["", "(null)", "nvidia"].contains(&name.as_str()));
    let driver = match folder.join("driver").read_link() {
        Ok(driver) if driver.ends_with("nvidia") => Driver::Nvidia,
        Err(_) if !is_reserved() => Driver::None,
        _ => Driver::Other,
    };
    let port_width = read("../max_link_width").ok().and_then(|width| width.parse().ok());
    Ok(Some(Card { driver, model: read("device")?, port_width }))
}

pub fn attribute(path: &Path) -> io::Result<String> {
    fs_err::read_to_string(path).map(|text| text.trim().to_ascii_lowercase())
}

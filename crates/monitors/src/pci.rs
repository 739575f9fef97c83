//! What a device on the PCI bus is.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crate::sysfs::{names, value};

pub const DEVICES: &str = "sys/bus/pci/devices";
pub const MELLANOX: &str = "0x15b3";
const NVIDIA: &str = "0x10de";
const AMAZON: &str = "0x1d0f";

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Kind {
    #[display("GPU")]
    Gpu,
    #[display("NVSwitch")]
    Switch,
    #[display("NIC")]
    Nic,
    #[display("NVMe drive")]
    Drive,
    #[display("device")]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    /// The one that is usual for it.
    Own,
    None,
    /// Such as vfio-pci, for a virtual machine.
    Other,
}

/// Each with its address.
pub fn devices(root: &Path) -> io::Result<Vec<(Kind, String)>> {
    let with_kind = |address: String| (kind(&root.join(DEVICES).join(&address)).unwrap_or(Kind::Other), address);
    Ok(names(&root.join(DEVICES))?.into_iter().map(with_kind).collect())
}

/// The addresses of the GPUs, switches and NICs, and of the ports above them, which may count errors in their place.
/// A drive is left out, since it may be pulled out on purpose.
pub fn vital(root: &Path, devices: &[(Kind, String)]) -> BTreeSet<String> {
    let vital = devices.iter().filter(|(kind, _)| matches!(kind, Kind::Gpu | Kind::Switch | Kind::Nic));
    let paths: Vec<_> = vital.flat_map(|(_, address)| root.join(DEVICES).join(address).canonicalize()).collect();
    paths.iter().flatten().map(|part| part.to_string_lossy().into_owned()).collect()
}

/// A virtual function is `Other`, whatever it is a part of.
pub fn kind(folder: &Path) -> io::Result<Kind> {
    let (vendor, class) = (id(folder, "vendor")?, id(folder, "class")?);
    Ok(match (vendor.as_str(), class.get(..6).unwrap_or_default()) {
        _ if is_virtual(folder) => Kind::Other,
        // A VGA controller and a 3D controller.
        (NVIDIA, "0x0300" | "0x0302") => Kind::Gpu,
        (NVIDIA, "0x0680") => Kind::Switch,
        (MELLANOX, "0x0200" | "0x0207") => Kind::Nic,
        (_, "0x0108") => Kind::Drive,
        _ if is_efa(folder) => Kind::Nic,
        _ => Kind::Other,
    })
}

pub fn is_efa(folder: &Path) -> bool {
    id(folder, "vendor").is_ok_and(|it| it == AMAZON) && id(folder, "device").is_ok_and(|it| it.starts_with("0xefa"))
}

pub fn is_virtual(folder: &Path) -> bool {
    folder.join("physfn").symlink_metadata().is_ok()
}

pub fn driver(folder: &Path, own: &str) -> Driver {
    let is_reserved = || id(folder, "driver_override").is_ok_and(|name| !["", "(null)", own].contains(&name.as_str()));
    match folder.join("driver").read_link() {
        Ok(driver) if driver.ends_with(own) => Driver::Own,
        Err(_) if !is_reserved() => Driver::None,
        _ => Driver::Other,
    }
}

pub fn id(folder: &Path, file: &str) -> io::Result<String> {
    value(&folder.join(file)).map(|text| text.to_ascii_lowercase())
}

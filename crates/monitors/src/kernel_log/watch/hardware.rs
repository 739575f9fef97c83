//! What the host tells about the parts that a line names.

use std::fs;
use std::time::SystemTime;

use haulout_health::Action;
use haulout_health::catalog::kernel_log::*;
use jiff::Timestamp;
use serde::Deserialize;

use crate::context::{Host, uptime};
use crate::gpu::Bus;
use crate::host::{mounts, nvme};
use crate::kernel_log::{Address, Finding, Kind};
use crate::pci;

pub(super) struct Hardware {
    host: Host,
    metadata: Metadata,
    /// Of the file that was last read.
    modified: Option<(SystemTime, u64)>,
}

/// NVSentinel's collector writes an empty list as null.
#[derive(Default, Deserialize)]
struct Metadata {
    chassis_serial: Option<String>,
    gpus: Option<Vec<Gpu>>,
}

#[derive(Deserialize)]
pub(super) struct Gpu {
    pub gpu_id: u32,
    pub uuid: String,
    pci_address: String,
    nvlinks: Option<Vec<Link>>,
}

#[derive(Deserialize)]
struct Link {
    remote_pci_address: String,
    remote_link_id: i64,
}

impl Hardware {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), metadata: Metadata::default(), modified: None }
    }

    /// Reads the metadata file if it has changed. One that is half written leaves the last in force.
    pub fn refresh(&mut self) {
        let path = self.host.metadata_file.clone();
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
        let modified = found.and_then(|it| Some((it.modified().ok()?, it.len())));
        if std::mem::replace(&mut self.modified, modified) == modified || modified.is_none() {
            return;
        }
        match self.host.read_metadata() {
            Ok(metadata) => self.metadata = metadata,
            Err(error) => tracing::warn!(path = %path.display(), %error, "cannot read the GPUs' metadata"),
        }
    }

    /// How grave some messages are depends on what the part is to this host. One that it does not know counts in full.
    pub fn weigh(&self, finding: Finding) -> Finding {
        let (root, address) = (&self.host.root, finding.address.map(|it| it.to_string()).unwrap_or_default());
        let part = finding.parts.first().map(|part| part.entity_value.as_str());
        let is_minor_device = || {
            let devices = pci::devices(root).unwrap_or_default();
            devices.iter().any(|(_, it)| *it == address) && !pci::vital(root, &devices).contains(&address)
        };
        let is_hosts = || mounts::own(root).iter().flatten().any(|mount| mount.device.as_deref() == part);
        let code = match finding.row() {
            Some(PCIE_FATAL) if is_minor_device() => PCIE_NONFATAL,
            Some(DRIVE_LOST) if nvme::may_be_volume(root, part) => DRIVE_RESET,
            Some(FILE_SYSTEM) if is_hosts() => ROOT_STOPPED,
            Some(WRONG_DRIVER) if Bus::read(root).is_ok_and(|bus| bus.is_for_console(&address)) => CONSOLE_IGNORED,
            // Virtual functions are made and unbound as pods come and go.
            None if finding.kind == Kind::Nic
                && finding.code == "probe_failed"
                && pci::is_virtual(&root.join(pci::DEVICES).join(&address)) =>
            {
                return Finding { action: Action::None, ..finding };
            }
            _ => return finding,
        };
        Finding { parts: finding.parts, ..Finding::of(finding.kind, code, finding.address, &finding.message) }
    }

    pub fn chassis_serial(&self) -> Option<&str> {
        self.metadata.chassis_serial.as_deref().filter(|serial| !serial.is_empty())
    }

    pub fn gpu_at(&self, address: Address) -> Option<&Gpu> {
        self.gpus().find(|gpu| is_at(&gpu.pci_address, address))
    }

    pub fn address_of(&self, uuid: &str) -> Option<Address> {
        self.gpus().find(|gpu| gpu.uuid == uuid).and_then(|gpu| Address::parse(&gpu.pci_address))
    }

    /// The GPU at the far end of a switch's link.
    pub fn gpu_behind(&self, switch: Address, link: i64) -> Option<&Gpu> {
        let is_it = |it: &Link| it.remote_link_id == link && is_at(&it.remote_pci_address, switch);
        self.gpus().find(|gpu| gpu.nvlinks.iter().flatten().any(is_it))
    }

    /// Such as `mlx5_0`.
    pub fn nic_at(&self, address: Address) -> Option<String> {
        let mut devices =
            fs::read_dir(self.host.root.join(format!("sys/bus/pci/devices/{address}/infiniband"))).ok()?;
        devices.next()?.ok()?.file_name().into_string().ok()
    }

    pub fn booted_at(&self) -> Option<Timestamp> {
        Timestamp::now().checked_sub(uptime(&self.host.root)?).ok()
    }

    fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.metadata.gpus.iter().flatten()
    }
}

fn is_at(text: &str, address: Address) -> bool {
    Address::parse(text).is_some_and(|it| it.slot() == address.slot())
}

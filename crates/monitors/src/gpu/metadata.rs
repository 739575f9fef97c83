//! `gpu_metadata.json`, in NVSentinel's format. Its stock monitors read it, and so do ours for the kernel log and NICs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use haulout_runner::files;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::context::Host;
use crate::gpu::prober::Probe;
use crate::gpu::reading::Gpu;
use crate::pci::DEVICES;
use crate::sysfs::number;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Metadata {
    version: String,
    timestamp: String,
    node_name: String,
    driver_version: String,
    chassis_serial: Option<String>,
    gpus: Vec<Entry>,
    nvswitches: BTreeSet<String>,
    /// For each NIC, how near it is to each of `gpus`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    nic_topology: BTreeMap<String, Vec<String>>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    gpu_id: u32,
    uuid: String,
    pci_address: String,
    serial_number: String,
    device_name: String,
    numa_node: i32,
    nvlinks: Vec<Link>,
    nvlink_link_count: Option<usize>,
    nvlink_active_link_count: Option<usize>,
    slowdown_tlimit_c: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Link {
    link_id: u32,
    remote_pci_address: String,
    remote_link_id: i32,
}

/// Leaves the file alone if it says the same, or if the probe did not get through.
pub fn update(host: &Host, probe: &Probe) -> io::Result<()> {
    if probe.cut_short.is_some() || probe.answers().next().is_none() {
        return Ok(());
    }
    let path = &host.metadata_file;
    let stored = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Metadata>(&bytes).ok());
    let mut metadata = describe(host, probe, stored.as_ref());
    if stored.as_ref() == Some(&metadata) {
        return Ok(());
    }
    metadata.timestamp = format!("{:.0}", Timestamp::now());
    let written = files::write(path, &serde_json::to_string_pretty(&metadata)?);
    written.map_err(|error| error.downcast().unwrap_or_else(io::Error::other))
}

fn describe(host: &Host, probe: &Probe, stored: Option<&Metadata>) -> Metadata {
    let place_of = |pci: &str| BusLocation::of(&host.root.join(DEVICES).join(pci));
    let mut gpus: Vec<_> = probe.answers().map(|(pci, gpu)| entry(pci, gpu, place_of(pci).numa_node)).collect();
    // The kernel log names a GPU or a link by its address just when it has stopped answering. So what is gone stays.
    for old in stored.iter().flat_map(|stored| &stored.gpus) {
        let overlaps =
            |new: &&mut Entry| new.uuid == old.uuid || new.pci_address == old.pci_address || new.gpu_id == old.gpu_id;
        match gpus.iter_mut().find(overlaps) {
            None => gpus.push(old.clone()),
            Some(new) if (&new.uuid, &new.pci_address) == (&old.uuid, &old.pci_address) => {
                new.nvlinks.extend(old.nvlinks.iter().cloned());
                new.nvlinks.sort_by_key(|link| link.link_id);
                new.nvlinks.dedup_by_key(|link| link.link_id);
            }
            Some(_) => {}
        }
    }
    gpus.sort_by_key(|gpu| gpu.gpu_id);

    let links = probe.answers().flat_map(|(_, gpu)| gpu.links_up());
    let places: Vec<_> = gpus.iter().map(|gpu| place_of(&gpu.pci_address)).collect();
    Metadata {
        version: "1.0".to_owned(),
        timestamp: stored.map(|stored| stored.timestamp.clone()).unwrap_or_default(),
        node_name: host.node.clone(),
        driver_version: probe.driver_version.clone(),
        chassis_serial: probe.answers().find_map(|(_, gpu)| gpu.chassis_serial.clone()),
        nvswitches: links.filter(|link| link.is_to_switch).filter_map(|link| link.remote_pci.clone()).collect(),
        nic_topology: nic_topology(&host.root, &places),
        gpus,
    }
}

fn entry(pci: &str, gpu: &Gpu, numa_node: i32) -> Entry {
    let links = gpu.links_up().iter().filter_map(|link| {
        Some(Link { link_id: link.id, remote_pci_address: link.remote_pci.clone()?, remote_link_id: link.remote_id? })
    });
    Entry {
        gpu_id: gpu.index,
        uuid: gpu.uuid.clone(),
        pci_address: pci.to_owned(),
        serial_number: gpu.serial.clone(),
        device_name: gpu.name.clone(),
        numa_node,
        nvlinks: links.collect(),
        nvlink_link_count: gpu.links.as_ref().ok().map(|links| links.count),
        nvlink_active_link_count: gpu.links.as_ref().ok().map(|links| links.up.len()),
        slowdown_tlimit_c: gpu.slowdown_tlimit,
    }
}

fn nic_topology(root: &Path, gpus: &[BusLocation]) -> BTreeMap<String, Vec<String>> {
    let nics = root.join("sys/class/infiniband").read_dir().into_iter().flatten().flatten();
    let row = |nic: BusLocation| gpus.iter().map(|gpu| nic.distance_to(gpu).to_owned()).collect();
    nics.map(|nic| (nic.file_name().to_string_lossy().into_owned(), row(BusLocation::of(&nic.path().join("device")))))
        .collect()
}

/// Where a device hangs.
struct BusLocation {
    /// Its host bridge, the root port, two ports for each switch on the way, and itself.
    path: Vec<PathBuf>,
    /// -1 if unknown.
    numa_node: i32,
}

impl BusLocation {
    fn of(device: &Path) -> Self {
        let real = device.canonicalize().unwrap_or_default();
        let is_host_bridge =
            |part: &&std::ffi::OsStr| part.to_str().is_some_and(|it| it.starts_with("pci") && it.contains(':'));
        let numa_node = number(&device.join("numa_node"));
        Self {
            path: real.iter().skip_while(|it| !is_host_bridge(it)).map(PathBuf::from).collect(),
            numa_node: numa_node.unwrap_or(-1),
        }
    }

    /// In the words of `nvidia-smi topo -m`.
    fn distance_to(&self, other: &Self) -> &'static str {
        let shared = self.path.iter().zip(&other.path).take_while(|(ours, theirs)| ours == theirs).count();
        match shared {
            0 if self.numa_node == other.numa_node => "NODE",
            0 => "SYS",
            1 => "PHB",
            _ if self.path.len().max(other.path.len()) - shared <= 2 => "PIX",
            _ => "PXB",
        }
    }
}

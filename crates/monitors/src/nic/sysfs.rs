//! Reading the host. Any call here may block for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use haulout_api::fleet_policy::{CounterFile, NicCheck, NicSettings};
use serde::Deserialize;

use crate::context::{Host, uptime};
use crate::nic::scope::Layout;
use crate::nic::snapshot::{Device, Identity, Layer, Link, Port, Snapshot};

const MELLANOX: &str = "0x15b3";
const NVIDIA: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";
/// The kernel gives an attribute one page.
const MAX_VALUE_BYTES: u64 = 4096;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// A VLAN on a bridge on a bond on a port.
const MAX_STACKED_INTERFACES: usize = 4;

/// Reads the watched devices below `root`. An error gives the cause and the remedy.
pub fn read(root: &Path, settings: &NicSettings, mut layout: Layout) -> Result<Snapshot, String> {
    let class = root.join("sys/class/infiniband");
    let listed = match names(&class) {
        Ok(listed) => Some(listed),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(format!("cannot list {}: {error}; check the host's mount", class.display())),
    };
    let mut snapshot = Snapshot { has_class: listed.is_some(), uptime: uptime(root), ..Snapshot::default() };
    for name in listed.into_iter().flatten() {
        let folder = class.join(&name);
        let identity = identity(&folder);
        match layout.watches(&name, &identity, settings) {
            Some(true) => {
                layout.addresses.extend(identity.address.clone().map(|address| (name.clone(), address)));
                let numbers = names(&folder.join("ports")).into_iter().flatten().filter_map(|it| it.parse().ok());
                let ports = numbers.map(|number| (number, port(&folder, number, &identity, settings))).collect();
                snapshot.devices.insert(name, Device { identity, ports });
            }
            Some(false) => drop(snapshot.left_out.insert(name)),
            None => drop(snapshot.obscure.insert(name)),
        }
    }
    if !snapshot.devices.is_empty() && !settings.disabled_checks.contains(&NicCheck::InfiniBandCharDeviceCheck) {
        for (kind, class) in [("uverbs", "infiniband_verbs"), ("umad", "infiniband_mad"), ("issm", "infiniband_mad")] {
            let owners = char_devices(&root.join("sys/class").join(class), kind);
            snapshot.char_devices.extend(owners.map(|owners| (kind, owners)));
        }
    }
    snapshot.are_devices_exclusive =
        value(&root.join("sys/module/ib_core/parameters/netns_mode")).is_ok_and(|it| it == "N");
    let bus = root.join("sys/bus/pci/devices");
    let on_bus = layout.addresses.iter().filter(|(_, address)| bus.join(address).exists());
    snapshot.on_bus = on_bus.map(|(name, _)| name.clone()).collect();
    Ok(Snapshot { layout, ..snapshot })
}

/// Adds to `known` what the host says now.
pub fn read_layout(host: &Host, mut known: Layout) -> Layout {
    #[derive(Default, Deserialize)]
    struct Metadata {
        gpus: Option<Vec<Gpu>>,
        nic_topology: Option<BTreeMap<String, Vec<String>>>,
    }
    #[derive(Deserialize)]
    struct Gpu {
        numa_node: Option<i64>,
    }

    // The file is another monitor's, which may be absent or not yet running. The bus tells the NUMA nodes too.
    let metadata: Metadata = host.read_metadata().unwrap_or_default();
    let gpus = metadata.gpus.into_iter().flatten();
    known.gpu_numa_nodes.extend(gpus.filter_map(|gpu| u32::try_from(gpu.numa_node?).ok()));
    let is_beside = |paths: &[String]| paths.iter().any(|path| path == "PIX" || path == "PXB");
    let topology = metadata.nic_topology.into_iter().flatten();
    known.beside_gpus.extend(topology.filter(|(_, paths)| is_beside(paths)).map(|(name, _)| name));

    let (root, bus) = (&host.root, host.root.join("sys/bus/pci/devices"));
    for folder in names(&bus).into_iter().flatten().map(|address| bus.join(address)) {
        let has = |file, start| value(&folder.join(file)).is_ok_and(|text| text.starts_with(start));
        if has("vendor", NVIDIA) && has("class", DISPLAY_CLASS) {
            known.gpu_numa_nodes.extend(number::<u32>(&folder.join("numa_node")));
        }
    }

    let mut interfaces = Vec::from_iter(default_route(root));
    for _ in 0..MAX_STACKED_INTERFACES {
        known.management.extend(interfaces.iter().cloned());
        let entries = interfaces.iter().flat_map(|name| names(&root.join("sys/class/net").join(name))).flatten();
        interfaces = entries.filter_map(|entry| Some(entry.strip_prefix("lower_")?.to_owned())).collect();
    }
    known
}

/// That of process 1, since the agent's own is its pod's. A fabric's port may have a default route of a worse metric.
fn default_route(root: &Path) -> Option<String> {
    let lines = open(&root.join("proc/1/net/route")).ok()?.lines().map_while(Result::ok);
    let defaults = lines.filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse::<i64>().ok()?, name.to_owned())),
        _ => None,
    });
    defaults.min().map(|(_, name)| name)
}

fn identity(folder: &Path) -> Identity {
    let device = folder.join("device");
    let is_mellanox = match value(&device.join("vendor")) {
        Ok(vendor) => Some(vendor.eq_ignore_ascii_case(MELLANOX)),
        // A software device has no vendor.
        Err(error) => (error.kind() == ErrorKind::NotFound && folder.exists()).then_some(false),
    };
    let variables = value(&device.join("uevent")).unwrap_or_default();
    Identity {
        is_mellanox,
        is_virtual: device.join("physfn").symlink_metadata().is_ok(),
        numa_node: number(&device.join("numa_node")),
        address: variables.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")).map(str::to_owned),
        model: value(&device.join("device")).ok(),
        interfaces: names(&device.join("net")).unwrap_or_default(),
    }
}

fn port(device: &Path, at: u32, identity: &Identity, settings: &NicSettings) -> Port {
    let folder = device.join(format!("ports/{at}"));
    let layer = match value(&folder.join("link_layer")).map(|text| text.to_ascii_lowercase()).as_deref() {
        Ok("infiniband") => Some(Layer::InfiniBand),
        Ok("ethernet") => Some(Layer::Ethernet),
        _ => None,
    };
    let interfaces = identity.interfaces.iter().map(|name| device.join("device/net").join(name));
    let interface = interfaces.into_iter().find(|it| number::<u32>(&it.join("dev_port")).unwrap_or(0) + 1 == at);
    let has_counters = layer.is_some_and(|it| !settings.disabled_checks.contains(&it.counter_check()));
    let counters = settings.counters.iter().filter(|_| has_counters).filter_map(|limit| {
        let path = match limit.file {
            CounterFile::Port(group, file) => folder.join(group).join(file),
            CounterFile::Interface(group, file) => interface.as_ref()?.join(group).join(file),
        };
        // Each of these is how some driver says that it has no such counter.
        match value(&path).map_err(|error| error.kind()) {
            Ok(text) if text.starts_with("N/A") => None,
            Err(ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::InvalidInput) => None,
            read => Some((limit.name, read.ok().and_then(|text| text.parse().ok()))),
        }
    });
    // The folder outlives the move of its interface to another network namespace.
    let is_taken = match &interface {
        _ if layer != Some(Layer::Ethernet) => false,
        Some(interface) => value(&interface.join("flags")).is_ok_and(|flags| is_set_down(&flags)),
        None => device.join("device/net").exists(),
    };
    Port { layer, link: link(&folder), is_taken, counters: counters.collect() }
}

/// The lowest bit of an interface's flags is `IFF_UP`.
fn is_set_down(flags: &str) -> bool {
    u32::from_str_radix(flags.trim_start_matches("0x"), 16).is_ok_and(|flags| flags & 1 == 0)
}

fn link(port: &Path) -> Option<Link> {
    let read = |file| {
        let text = value(&port.join(file)).ok()?;
        let (number, name) = text.split_once(':')?;
        Some((number.parse::<u8>().ok()?, name.trim().to_owned()))
    };
    let ((state, state_name), (physical, physical_name)) = (read("state")?, read("phys_state")?);
    Some(Link { state, physical, words: format!("state {state_name}, phys_state {physical_name}") })
}

/// The devices and ports that have one of this kind. One entry that cannot be read may be the one that seems missing.
fn char_devices(class: &Path, kind: &str) -> Option<BTreeSet<(String, Option<u32>)>> {
    let owner = |folder: &Path| {
        let port = if kind == "uverbs" { None } else { Some(number(&folder.join("port"))?) };
        Some((value(&folder.join("ibdev")).ok()?, port))
    };
    names(class).ok()?.iter().filter(|name| name.starts_with(kind)).map(|name| owner(&class.join(name))).collect()
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    Ok(entries.collect::<io::Result<BTreeSet<_>>>()?.into_iter().collect())
}

fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    Ok(BufReader::new(File::open(path)?.take(MAX_FILE_BYTES)))
}

fn value(path: &Path) -> io::Result<String> {
    Ok(io::read_to_string(File::open(path)?.take(MAX_VALUE_BYTES))?.trim().to_owned())
}

fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    value(path).ok()?.parse().ok()
}

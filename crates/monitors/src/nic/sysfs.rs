//! Reading the host. Any call here may block for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::Ipv6Addr;
use std::path::Path;

use haulout_api::fleet_policy::{CounterFile, NicCheck, NicSettings};
use serde::Deserialize;

use crate::context::{Host, uptime};
use crate::nic::scope::Layout;
use crate::nic::snapshot::{Device, Gids, Identity, Layer, Link, Port, Snapshot};
use crate::pci::{self, Driver, Kind, MELLANOX};
use crate::sysfs::{lines, names, number, value};

/// The kernel gives each new address the first free entry of a port's table, which has hundreds.
const MAX_GIDS: usize = 16;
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
    let bus = root.join(pci::DEVICES);
    let is_unbound = |address: &&String| {
        pci::driver(&bus.join(address), "mlx5_core") == Driver::None && !bus.join(address).join("infiniband").exists()
    };
    snapshot.unbound = layout.cards.iter().filter(is_unbound).cloned().collect();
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

    let (root, bus) = (&host.root, host.root.join(pci::DEVICES));
    (known.gpus, known.cards) = Default::default();
    for address in names(&bus).into_iter().flatten() {
        match pci::kind(&bus.join(&address)) {
            Ok(Kind::Gpu) => {
                known.gpus += 1;
                known.gpu_numa_nodes.extend(number::<u32>(&bus.join(address).join("numa_node")));
            }
            Ok(Kind::Nic) => drop(known.cards.insert(address)),
            _ => {}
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
    let defaults = lines(&root.join("proc/1/net/route")).ok()?.filter_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<i64>().ok()?, name.to_owned()))
            }
            _ => None,
        }
    });
    defaults.min().map(|(_, name)| name)
}

fn identity(folder: &Path) -> Identity {
    let device = folder.join("device");
    let (vendor, is_efa) = (pci::id(&device, "vendor"), pci::is_efa(&device));
    let is_known = match vendor {
        Ok(vendor) => Some(vendor == MELLANOX || is_efa),
        // A software device has no vendor. Nor has a copy of the class folder, where Mellanox's part number tells.
        Err(error) => (error.kind() == ErrorKind::NotFound && folder.exists())
            .then(|| value(&folder.join("hca_type")).is_ok_and(|part| part.starts_with("MT"))),
    };
    let variables = value(&device.join("uevent")).unwrap_or_default();
    Identity {
        is_known,
        is_efa,
        is_virtual: pci::is_virtual(&device),
        numa_node: number(&device.join("numa_node")),
        address: variables.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")).map(str::to_owned),
        model: value(&device.join("device")).ok(),
        board: value(&folder.join("board_id")).ok(),
        interfaces: names(&device.join("net")).unwrap_or_default(),
    }
}

fn port(device: &Path, at: u32, identity: &Identity, settings: &NicSettings) -> Port {
    let folder = device.join(format!("ports/{at}"));
    let layer = match value(&folder.join("link_layer")).map(|text| text.to_ascii_lowercase()).as_deref() {
        Ok("infiniband") => Some(Layer::InfiniBand),
        Ok("ethernet") => Some(Layer::Ethernet),
        // The kernel has no name for EFA's, which runs over Ethernet.
        _ => identity.is_efa.then_some(Layer::Ethernet),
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
    let interface_state = interface.as_ref().and_then(|it| value(&it.join("operstate")).ok());
    Port {
        layer,
        link: link(&folder),
        rate: value(&folder.join("rate")).ok().and_then(|text| rate(&text)),
        gids: gids(&folder, if layer == Some(Layer::Ethernet) { MAX_GIDS } else { 1 }),
        is_interface_up: interface_state.map(|state| !state.eq_ignore_ascii_case("down")),
        is_taken,
        counters: counters.collect(),
    }
}

/// From `400 Gb/sec (4X NDR)`, rounded down.
fn rate(text: &str) -> Option<u16> {
    let number: f32 = text.to_ascii_lowercase().split_once(" gb/sec")?.0.parse().ok()?;
    Some(number as u16).filter(|rate| *rate > 0)
}

fn gids(port: &Path, entries: usize) -> Option<Gids> {
    let mut best = None;
    for entry in 0..entries {
        let Some(gid) = number::<Ipv6Addr>(&port.join(format!("gids/{entry}"))) else { break };
        // An empty entry may have the subnet's prefix.
        let kind = match (gid.to_bits() as u64, gid.is_unicast_link_local()) {
            (0, _) => Gids::None,
            (_, true) => Gids::LinkLocal,
            (_, false) => return Some(Gids::Routable),
        };
        best = best.max(Some(kind));
    }
    best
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

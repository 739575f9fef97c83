//! What one poll saw. `None` is a value that could not be read.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::nic::Layout;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) uptime: Option<SignedDuration>,
    pub(crate) layout: Layout,
    /// Those that are watched.
    pub(crate) devices: BTreeMap<String, Device>,
    pub(crate) left_out: BTreeSet<String>,
    /// Listed, but not readable enough to tell whether they are watched.
    pub(crate) obscure: BTreeSet<String>,
    /// Whether the kernel has the class of RDMA devices at all.
    pub(crate) has_class: bool,
    /// The devices, listed or not, whose PCI function is still there.
    pub(crate) on_bus: BTreeSet<String>,
    /// The addresses of the cards on the bus that no driver has taken.
    pub(crate) unbound: BTreeSet<String>,
    /// A device that is given to a pod leaves the host's list.
    pub(crate) are_devices_exclusive: bool,
    /// A kind that could not be listed has no entry.
    pub(crate) char_devices: BTreeMap<&'static str, BTreeSet<(String, Option<u32>)>>,
}

/// What a device is, as far as that needs no word with its firmware.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    /// Whether it is Mellanox's or an EFA.
    pub is_known: Option<bool>,
    pub is_efa: bool,
    pub is_virtual: bool,
    pub numa_node: Option<u32>,
    /// Such as `0000:3b:00.1`.
    pub address: Option<String>,
    pub model: Option<String>,
    /// It tells apart the cards that have one chip, but other ports.
    pub board: Option<String>,
    pub interfaces: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub identity: Identity,
    pub ports: BTreeMap<u32, Port>,
}

#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub layer: Option<Layer>,
    pub link: Option<Link>,
    /// In Gb/s. It means nothing while the link is down.
    pub rate: Option<u16>,
    pub gids: Option<Gids>,
    pub is_interface_up: Option<bool>,
    /// Somebody has set its Ethernet interface down or moved it into a pod, so its link says nothing of the hardware.
    pub is_taken: bool,
    /// By the name of their limit. One that the port does not have is absent.
    pub counters: BTreeMap<&'static str, Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Layer {
    InfiniBand,
    Ethernet,
}

/// The best that a port's table of addresses holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gids {
    None,
    LinkLocal,
    Routable,
}

/// The numbers of the InfiniBand specification, which sysfs puts before their names, and the names.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub state: u8,
    pub physical: u8,
    pub words: String,
}

impl Snapshot {
    /// As udev does, soon after a device appears.
    pub(crate) fn was_renamed(&self, name: &str) -> bool {
        let address = self.layout.addresses.get(name).filter(|_| !self.devices.contains_key(name));
        address.is_some() && self.devices.values().any(|device| device.identity.address.as_ref() == address)
    }
}

impl Link {
    const DOWN: u8 = 1;
    const ACTIVE: u8 = 4;
    const POLLING: u8 = 2;
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    const ERROR_RECOVERY: u8 = 6;

    pub fn is_up(&self) -> bool {
        (self.state, self.physical) == (Self::ACTIVE, Self::LINK_UP)
    }

    /// It has trained, though the subnet manager may not have taken it in.
    pub fn has_carrier(&self) -> bool {
        self.physical == Self::LINK_UP
    }

    /// Down, and not trying to come back.
    pub fn is_dead(&self, layer: Layer) -> bool {
        let is_trying = layer == Layer::InfiniBand && matches!(self.physical, Self::POLLING | Self::ERROR_RECOVERY);
        self.physical == Self::DISABLED || self.state == Self::DOWN && !is_trying
    }
}

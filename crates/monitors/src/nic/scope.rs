//! Which devices are watched.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::fleet_policy::NicSettings;
use serde::{Deserialize, Serialize};

use crate::nic::snapshot::Identity;

/// What has been learned of the machine in this boot.
///
/// It only grows. A management port that goes down takes its route along, and a lost GPU its NUMA node, and neither may
/// change what is watched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    pub(crate) gpu_numa_nodes: BTreeSet<u32>,
    /// The devices that share a PCIe switch with a GPU.
    pub(crate) beside_gpus: BTreeSet<String>,
    /// The interfaces that have carried the default route.
    pub(crate) management: BTreeSet<String>,
    /// The PCI address of each watched device.
    pub(crate) addresses: BTreeMap<String, String>,
    /// How many the bus had at the last look. This and `cards` decide nothing about what is watched.
    #[serde(skip)]
    pub(crate) gpus: usize,
    /// The addresses of the NICs on the bus.
    #[serde(skip)]
    pub(crate) cards: BTreeSet<String>,
}

impl Layout {
    /// `None` if that cannot be told.
    pub(crate) fn watches(&self, name: &str, device: &Identity, settings: &NicSettings) -> Option<bool> {
        if let Some(is_chosen) = by_name(name, settings) {
            return Some(is_chosen);
        }
        let is_far = |node| !self.gpu_numa_nodes.is_empty() && !self.gpu_numa_nodes.contains(&node);
        let is_management = device.interfaces.iter().any(|it| self.management.contains(it))
            || device.numa_node.is_some_and(is_far) && !self.beside_gpus.contains(name);
        if device.is_virtual || is_management { Some(false) } else { device.is_known }
    }
}

/// `None` if the name alone does not decide.
pub(crate) fn by_name(name: &str, settings: &NicSettings) -> Option<bool> {
    match settings.include.is_empty() {
        true => settings.exclude.is_match(name).then_some(false),
        false => Some(settings.include.is_match(name)),
    }
}

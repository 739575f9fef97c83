//! One name for a GPU, whichever monitor speaks of it.

use std::collections::BTreeMap;

use haulout_health::HealthEvent;
use serde::{Deserialize, Serialize};

use crate::patterns::matching::entity;

const MAX_GPUS: usize = 64;
const MAX_NAME_BYTES: usize = 64;

/// A GPU that is in the node, as `gpu_metadata.json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Gpu {
    pub pci_address: String,
    pub uuid: String,
}

/// The UUID last seen at each PCI address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gpus(BTreeMap<String, String>);

impl Gpus {
    /// The GPU's address if that can be told, since a line of the kernel log may have nothing else.
    pub fn name(&self, event: &HealthEvent) -> Option<String> {
        let uuid = entity(event, "GPU_UUID");
        pci(event)
            .map(slot)
            .or_else(|| self.address_of(uuid?).cloned())
            .or_else(|| uuid.or_else(|| entity(event, "GPU")).map(str::to_owned))
    }

    /// Notes where a GPU is. Returns its name if it is new to the node, and has taken another's place.
    pub fn learn(&mut self, pci: &str, uuid: &str) -> Option<String> {
        if uuid.starts_with("MIG-") || [pci, uuid].iter().any(|it| !(1..=MAX_NAME_BYTES).contains(&it.len())) {
            return None;
        }
        let address = slot(pci);
        match self.0.get(&address) {
            Some(known) if known.eq_ignore_ascii_case(uuid) => return None,
            None if self.0.len() >= MAX_GPUS => return None,
            _ => {}
        }
        let came_from = self.address_of(uuid).cloned();
        let displaced = self.0.insert(address.clone(), uuid.to_owned())?;
        // A virtual machine may boot with its GPUs in another order. That repairs none of them.
        match came_from {
            Some(elsewhere) => self.0.insert(elsewhere, displaced).and(None),
            None => Some(address),
        }
    }

    fn address_of(&self, uuid: &str) -> Option<&String> {
        self.0.iter().find(|(_, known)| known.eq_ignore_ascii_case(uuid)).map(|(address, _)| address)
    }
}

/// An SXid's is that of the switch.
pub(crate) fn pci(event: &HealthEvent) -> Option<&str> {
    entity(event, "PCI").filter(|_| entity(event, "NVSWITCH").is_none())
}

/// As an Xid has it: `0000:3b:00`. NVML's has a longer domain, and a function.
fn slot(text: &str) -> String {
    let slot = text.split_once('.').map_or(text, |(slot, _)| slot);
    slot.strip_prefix("0000").filter(|rest| rest.find(':') == Some(4)).unwrap_or(slot).to_ascii_lowercase()
}

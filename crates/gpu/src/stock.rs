//! Which GPUs the node should have, and the best that each has shown. These are the monitor's notes.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::GpuCheck;
use haulout_health::Fault;
use serde::{Deserialize, Serialize};

use crate::bus::{Bus, Driver};
use crate::events::{is_ours, pci_of};
use crate::prober::Probe;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    /// By PCI address. The stored name has the format's version: notes of another are not read, but learned again.
    #[serde(rename = "slotsV1")]
    pub slots: BTreeMap<String, Slot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The last boot in which it was on the bus.
    boot: String,
    /// The most GPUs that the bus had in that boot.
    among: usize,
    /// From its last answer.
    pub identity: Option<Identity>,
    pub most_links: usize,
    pub most_lanes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub index: u32,
    pub uuid: String,
}

impl Stock {
    pub fn count(&mut self, bus: &Bus, boot: &str, faults: &[Fault]) {
        let present = bus.values().filter(|card| card.driver != Driver::Other).count();
        let faults: Vec<_> =
            faults.iter().filter(|it| is_ours(it)).filter_map(|it| Some((pci_of(&it.event)?, it))).collect();
        // A fault outlives the notes if the state folder is lost.
        for (pci, fault) in &faults {
            if GpuCheck::named(&fault.event.check_name) == Some(GpuCheck::Presence) && !bus.contains_key(pci) {
                let slot = Slot { boot: fault.boot_id.clone(), among: present + 1, ..Slot::default() };
                self.slots.entry(pci.clone()).or_insert(slot);
            }
        }
        self.slots.retain(|pci, slot| match bus.get(pci) {
            Some(card) => card.driver != Driver::Other,
            // Between boots, people remove GPUs and addresses change. But a faulty one is not cured by vanishing.
            None => slot.boot == boot || present < slot.among && faults.iter().any(|(faulty, _)| faulty == pci),
        });
        for (pci, card) in bus {
            // The driver may not support a GPU of another model, such as one for the console.
            let is_driven = bus.values().any(|it| it.driver == Driver::Nvidia && it.model == card.model);
            if card.driver != Driver::Other && (is_driven || self.slots.contains_key(pci)) {
                let slot = self.slots.entry(pci.clone()).or_default();
                slot.among = if slot.boot == boot { slot.among.max(present) } else { present };
                boot.clone_into(&mut slot.boot);
            }
        }
    }

    pub fn learn(&mut self, probe: &Probe) {
        for (pci, gpu) in probe.answers() {
            let Some(slot) = self.slots.get_mut(pci) else { continue };
            if slot.identity.as_ref().is_some_and(|earlier| earlier.uuid != gpu.uuid) {
                (slot.most_links, slot.most_lanes) = (0, 0);
            }
            slot.identity = Some(Identity { index: gpu.index, uuid: gpu.uuid.clone() });
            slot.most_links = slot.most_links.max(gpu.links_up().len());
            slot.most_lanes = slot.most_lanes.max(gpu.width.as_ref().map_or(0, |width| width.current));
        }
    }
}

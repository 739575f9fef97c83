//! Which GPUs the node should have, and the best that each has shown. These are the monitor's notes.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::GpuCheck;
use haulout_health::{Entity, Fault};
use serde::{Deserialize, Serialize};

use crate::gpu::bus::Bus;
use crate::gpu::events::{is_ours, pci_of};
use crate::gpu::prober::Probe;
use crate::gpu::reading::{Fabric, Failure, Gpu};
use crate::pci::Driver;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stock {
    /// By PCI address. The stored name has the format's version: notes of another are not read, but learned again.
    #[serde(rename = "slotsV1")]
    pub slots: BTreeMap<String, Slot>,
    /// The last one that answered.
    #[serde(default, rename = "driverVersion")]
    pub driver_version: String,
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
    /// A fatal fault has named it, or it has left the bus. A reboot may clear the fault, so this is stored.
    #[serde(default)]
    is_suspect: bool,
    #[serde(default)]
    pub reached: Reached,
}

/// What a GPU has shown since the last thing that may start it anew: a boot, work, or a change of driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub fabric: bool,
    pub links: bool,
    /// Its lifetime's uncorrectable errors when it was first seen without persistence mode.
    #[serde(default, rename = "lifetimeErrors", skip_serializing_if = "Option::is_none")]
    pub lifetime_errors: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub index: u32,
    pub uuid: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub serial: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chassis_serial: Option<String>,
}

impl Identity {
    /// A failing GPU may stop giving its serials, just when a vendor is about to ask for them.
    fn of(gpu: &Gpu, earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.uuid == gpu.uuid);
        let (serial, chassis_serial) = earlier.map(|it| (it.serial, it.chassis_serial)).unwrap_or_default();
        Self {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            serial: if gpu.serial.is_empty() { serial } else { gpu.serial.clone() },
            model: gpu.name.clone(),
            chassis_serial: gpu.chassis_serial.clone().or(chassis_serial),
        }
    }
}

impl Slot {
    fn is_named(&self, pci: &str, faults: &[Fault]) -> bool {
        let names = |entity: &Entity| match entity.entity_type.as_str() {
            "PCI" => device(&entity.entity_value).eq_ignore_ascii_case(device(pci)),
            "GPU_UUID" => self.identity.as_ref().is_some_and(|it| it.uuid.eq_ignore_ascii_case(&entity.entity_value)),
            _ => false,
        };
        faults.iter().any(|fault| fault.event.is_fatal && fault.event.entities_impacted.iter().any(names))
    }
}

/// An Xid leaves out the function, and NVML pads the domain to eight digits.
fn device(pci: &str) -> &str {
    pci.split_once('.').map_or(pci, |(device, _)| device).trim_start_matches('0')
}

impl Stock {
    /// Each GPU that has answered, by its address.
    pub fn fitted(&self) -> impl Iterator<Item = (&str, &Identity)> {
        self.slots.iter().filter_map(|(pci, slot)| Some((pci.as_str(), slot.identity.as_ref()?)))
    }

    /// Only [`count`](Self::count) lifts a suspicion, since that takes a look at the bus.
    pub fn suspect(&mut self, faults: &[Fault]) {
        for (pci, slot) in &mut self.slots {
            slot.is_suspect |= slot.is_named(pci, faults);
        }
    }

    pub fn forget_reached(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.reached = Reached::default());
    }

    /// The suspects that have not been on the bus in this boot, and whose place no other GPU has taken.
    pub fn not_back(&self, bus: &Bus, boot: &str) -> Vec<&str> {
        let away = self.slots.iter().filter(|(pci, slot)| slot.boot != boot && !bus.contains_key(*pci));
        away.filter(|(_, slot)| slot.is_suspect && bus.own() < slot.among).map(|(pci, _)| pci.as_str()).collect()
    }

    pub fn count(&mut self, bus: &Bus, boot: &str, faults: &[Fault]) {
        let present = bus.own();
        let own: Vec<_> =
            faults.iter().filter(|it| is_ours(it)).filter_map(|it| Some((pci_of(&it.event)?, it))).collect();
        // A fault outlives the notes if the state folder is lost.
        for (pci, fault) in &own {
            if GpuCheck::named(&fault.event.check_name) == Some(GpuCheck::Presence) && !bus.contains_key(pci) {
                let slot = Slot { boot: fault.boot_id.clone(), among: present + 1, ..Slot::default() };
                self.slots.entry(pci.clone()).or_insert(slot);
            }
        }
        self.slots.retain(|pci, slot| match bus.get(pci) {
            Some(card) => card.driver != Driver::Other,
            // Between boots, people remove GPUs and addresses change. But a faulty one is not cured by vanishing.
            None => {
                let is_faulty = slot.is_suspect || own.iter().any(|(faulty, _)| faulty == pci);
                slot.boot == boot || present < slot.among && is_faulty
            }
        });
        // One that is not back has our own fault by now, unless that is suppressed.
        for (pci, slot) in &mut self.slots {
            slot.is_suspect = slot.is_named(pci, faults) || slot.boot == boot && !bus.contains_key(pci);
            if slot.boot != boot || bus.get(pci).is_none_or(|card| card.driver != Driver::Own) {
                slot.reached = Reached::default();
            }
        }
        for (pci, card) in bus.iter() {
            // The driver may not support a GPU of another model, such as one for the console.
            let is_driven = bus.values().any(|it| it.driver == Driver::Own && it.model == card.model);
            if card.driver != Driver::Other && (is_driven || self.slots.contains_key(pci)) {
                let slot = self.slots.entry(pci.clone()).or_default();
                slot.among = if slot.boot == boot { slot.among.max(present) } else { present };
                boot.clone_into(&mut slot.boot);
            }
        }
    }

    pub fn learn(&mut self, probe: &Probe) {
        if !probe.driver_version.is_empty() && probe.driver_version != self.driver_version {
            self.driver_version.clone_from(&probe.driver_version);
            self.forget_reached();
        }
        // A GPU that has moved says nothing about what is silent at its old address.
        let has_answered = |it: &mut Identity| probe.answers().any(|(_, gpu)| gpu.uuid == it.uuid);
        for (_, slot) in self.slots.iter_mut().filter(|(pci, _)| probe.answers().all(|(other, _)| other != *pci)) {
            if slot.identity.take_if(has_answered).is_some() {
                (slot.most_links, slot.most_lanes) = (0, 0);
            }
        }
        for (pci, gpu) in probe.answers() {
            let Some(slot) = self.slots.get_mut(pci) else { continue };
            if slot.identity.as_ref().is_some_and(|earlier| earlier.uuid != gpu.uuid) {
                (slot.most_links, slot.most_lanes, slot.reached) = Default::default();
            }
            slot.identity = Some(Identity::of(gpu, slot.identity.take()));
            slot.most_links = slot.most_links.max(gpu.links_up().len());
            slot.most_lanes = slot.most_lanes.max(gpu.width.as_ref().map_or(0, |width| width.current));
            // Without persistence mode, each probe of an idle GPU starts its fabric anew. MIG does so for its links.
            let keeps_links = gpu.is_persistent && !matches!(gpu.links, Err(Failure::Unsupported));
            let lifetime_errors = gpu.uncorrectable_errors.as_ref().ok().filter(|_| !gpu.is_persistent);
            slot.reached = Reached {
                lifetime_errors: slot.reached.lifetime_errors.or(lifetime_errors.and_then(|it| it.lifetime)),
                fabric: gpu.is_persistent && (slot.reached.fabric || matches!(gpu.fabric, Ok(Fabric::Joined(_)))),
                links: keeps_links && (slot.reached.links || !gpu.links_up().is_empty()),
            };
        }
    }
}

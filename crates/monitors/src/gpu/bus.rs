//! The GPUs on the PCI bus. Nothing here calls into their driver, so nothing here can hang on it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::pci::{self, Driver, Kind};
use crate::sysfs::number;

#[derive(Debug, Default, derive_more::Deref)]
pub struct Bus {
    /// By PCI address.
    #[deref]
    cards: BTreeMap<String, Card>,
    /// The NVSwitches that have not been given to a virtual machine.
    pub switches: usize,
}

#[derive(Debug)]
pub struct Card {
    pub driver: Driver,
    /// Its PCI device ID.
    pub model: String,
    /// How many lanes the port above it has.
    pub port_width: Option<u32>,
}

impl Bus {
    pub fn read(root: &Path) -> io::Result<Self> {
        let mut bus = Self::default();
        for entry in fs_err::read_dir(root.join(pci::DEVICES))? {
            let entry = entry?;
            match bus.add(entry.file_name().to_string_lossy().into_owned(), &entry.path()) {
                // It was removed in the meantime.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                added => added.map_err(|error| io::Error::other(format!("{}: {error}", entry.path().display())))?,
            }
        }
        Ok(bus)
    }

    fn add(&mut self, address: String, folder: &Path) -> io::Result<()> {
        match pci::kind(folder)? {
            Kind::Gpu => {
                let (driver, port_width) = (pci::driver(folder, "nvidia"), number(&folder.join("../max_link_width")));
                self.cards.insert(address, Card { driver, model: pci::id(folder, "device")?, port_width });
            }
            Kind::Switch => self.switches += usize::from(pci::driver(folder, "nvidia-nvswitch") != Driver::Other),
            _ => {}
        }
        Ok(())
    }

    /// The addresses that NVML can be asked about.
    pub fn bound(&self) -> Vec<String> {
        self.iter().filter(|(_, card)| card.driver == Driver::Own).map(|(pci, _)| pci.clone()).collect()
    }

    /// Whether it is the only card of its model, which the driver leaves alone, beside GPUs of another.
    pub fn is_for_console(&self, pci: &str) -> bool {
        let alike = |card: &Card| self.values().filter(|it| it.model == card.model).count();
        self.get(pci).is_some_and(|card| card.driver == Driver::None && alike(card) == 1)
            && self.values().any(|other| other.driver == Driver::Own || alike(other) > 1)
    }

    /// How many are not another driver's.
    pub fn own(&self) -> usize {
        self.values().filter(|card| card.driver != Driver::Other).count()
    }
}

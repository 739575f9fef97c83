//! The machine's parts, for the operator to tell which have changed and for a vendor to be told of.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use haulout_api::node_health::{Gpu, Inventory};
use haulout_health::text::one_line;
use haulout_monitors::gpu::Stock;

const DMI: &str = "sys/class/dmi/id";
const MAX_GPUS: usize = 64;
const MAX_CHARACTERS: usize = 96;
const MAX_FILE_BYTES: u64 = 4096;

/// What the firmware says, which only a reboot changes. Serials need root, and what cannot be read is left out.
pub(crate) fn of_firmware(host_root: &Path) -> Inventory {
    let read = |name: &str| {
        let mut bytes = Vec::new();
        let file = File::open(host_root.join(DMI).join(name));
        let read = file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
        read.map(|_| bounded(&String::from_utf8_lossy(&bytes))).unwrap_or_default()
    };
    Inventory {
        vendor: read("sys_vendor"),
        product: read("product_name"),
        serial: read("product_serial"),
        board_serial: read("board_serial"),
        bios_version: read("bios_version"),
        ..Inventory::default()
    }
}

/// `None` if nothing is known. The stock is on disk, so a restart of the agent changes nothing.
pub(crate) fn with_gpus(firmware: &Inventory, stock: &Stock) -> Option<Inventory> {
    let gpus = stock.fitted().take(MAX_GPUS).map(|(pci, gpu)| Gpu {
        uuid: bounded(&gpu.uuid),
        serial: bounded(&gpu.serial),
        model: bounded(&gpu.model),
        pci_address: bounded(pci),
    });
    let chassis_serial = stock.fitted().find_map(|(_, gpu)| gpu.chassis_serial.as_deref());
    let inventory = Inventory {
        chassis_serial: bounded(chassis_serial.unwrap_or_default()),
        driver_version: bounded(&stock.driver_version),
        gpus: gpus.collect(),
        ..firmware.clone()
    };
    (inventory != Inventory::default()).then_some(inventory)
}

fn bounded(text: &str) -> String {
    one_line(text, MAX_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_the_firmware_does_not_tell_is_left_out() {
        let root = tempfile::tempdir().unwrap();
        let read = || json!(with_gpus(&of_firmware(root.path()), &Stock::default()));
        assert_eq!(read(), Value::Null);

        let folder = root.path().join(DMI);
        // A folder cannot be read even by root.
        fs::create_dir_all(folder.join("product_serial")).unwrap();
        fs::write(folder.join("sys_vendor"), "Dell Inc.\n").unwrap();
        fs::write(folder.join("board_serial"), b"\x1b[2J.7\xff\n").unwrap();
        fs::write(folder.join("bios_version"), " \n").unwrap();
        assert_eq!(read(), json!({"vendor": "Dell Inc.", "boardSerial": "[2J.7\u{fffd}"}));
    }

    #[test]
    fn any_stock_makes_a_small_inventory() {
        let slot = |index: usize| {
            let long = format!("{index}{}", "x".repeat(4000));
            let identity = json!({"index": index, "uuid": long, "serial": long, "model": long, "chassisSerial": long});
            (long, json!({"boot": "boot", "among": 1, "identity": identity, "mostLinks": 0, "mostLanes": 0}))
        };
        let stock = serde_json::from_value(json!({"slotsV1": Value::from_iter((0..200).map(slot))})).unwrap();
        let inventory = with_gpus(&Inventory::default(), &stock).unwrap();
        assert_eq!(inventory.gpus.len(), MAX_GPUS);
        assert!(json!(inventory).to_string().len() < 32 << 10);
    }
}

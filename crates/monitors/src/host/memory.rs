//! The errors that the memory controllers have counted since their driver was loaded.

use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::host::{CORRECTED, UNCORRECTED};

use super::Reading;
use crate::sysfs::{names, number, value};

const MAX_CORRECTED: u64 = 1000;

pub fn read(root: &Path) -> Reading {
    let (class, mut reading) = (root.join("sys/devices/system/edac/mc"), Reading::default());
    for name in reading.found(names(&class)).into_iter().flatten().filter(|name| name.starts_with("mc")) {
        let folder = class.join(&name);
        reading.count += 1;
        for (code, file, limit, adjective) in
            [(UNCORRECTED, "ue_count", 0, "uncorrected"), (CORRECTED, "ce_count", MAX_CORRECTED, "corrected")]
        {
            match number::<u64>(&folder.join(file)) {
                None => reading.failure = Some(format!("{} holds no number", folder.join(file).display())),
                Some(count) if count > limit => {
                    let module = worst_module(&folder, file).map(|it| format!(", most on {it}")).unwrap_or_default();
                    let message = format!("memory controller {name} has had {adjective} errors: {count}{module}");
                    reading.add(code, Entity::new("MEMORY", &name), message);
                }
                Some(_) => {}
            }
        }
    }
    reading
}

fn worst_module(controller: &Path, file: &str) -> Option<String> {
    let modules = names(controller).ok()?.into_iter().map(|name| controller.join(name));
    let counted = modules.filter_map(|module| Some((number::<u64>(&module.join(format!("dimm_{file}")))?, module)));
    value(&counted.filter(|(count, _)| *count > 0).max()?.1.join("dimm_label")).ok()
}

//! The alarms of fans and power supplies that hwmon shows. Many servers show them only to their BMC.

use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::host::{FAN_ALARM, POWER_ALARM};

use super::Reading;
use crate::sysfs::{names, number, value};

pub fn read(root: &Path) -> Reading {
    let (class, mut reading) = (root.join("sys/class/hwmon"), Reading::default());
    for chip in names(&class).into_iter().flatten() {
        let folder = class.join(&chip);
        let mut last = None;
        for file in names(&folder).into_iter().flatten().filter(|it| it.ends_with("_alarm") || it.ends_with("_fault")) {
            let sensor = file.split('_').next().unwrap_or_default().to_owned();
            let limit = |name| number::<i64>(&folder.join(format!("{sensor}_{name}")));
            let code = match sensor.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "fan" => FAN_ALARM,
                // A chip whose limits nobody has set finds every voltage too high. A cap on power is somebody's wish.
                "in" | "curr" | "power" if limit("max") != Some(0) && !file.contains("_cap_") => POWER_ALARM,
                _ => continue,
            };
            reading.count += 1;
            if number(&folder.join(&file)) == Some(1) && last.replace(sensor.clone()).as_ref() != Some(&sensor) {
                let text = |file: &str| value(&folder.join(file)).ok();
                let (model, label) = (text("name").unwrap_or_default(), text(&format!("{sensor}_label")));
                let message = format!("{} of {model} raises {file}", label.as_ref().unwrap_or(&sensor));
                reading.add(code, Entity::new("SENSOR", format!("{chip}/{sensor}")), message);
            }
        }
    }
    reading
}

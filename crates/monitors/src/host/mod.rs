//! Watches the machine around the GPUs: PCIe, memory, drives, fans and power supplies.
//!
//! Each part is read whole at each poll and judged by itself, with no history. The events are the difference between
//! that and the open faults, so a restart and a reboot need no handling of their own.

mod memory;
pub(crate) mod mounts;
pub mod nvme;
mod pcie;
mod sensors;

use std::io;
use std::path::Path;
use std::time::Duration;

use haulout_health::catalog::{Code, host};
use haulout_health::{Entity, Fault, HealthEvent, Monitor, MonitorStatus, is_another_boot};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::check::Coverage;
use crate::context::{MonitorContext, keep_what_fits};
use crate::sysfs::read_aside;

pub const INTERVAL: Duration = Duration::from_secs(30);
/// Longer than the kernel waits for a drive's answer.
pub const READ_TIMEOUT: Duration = Duration::from_secs(90);
const HUNG: &str = "sysfs or a drive does not answer; check the kernel log";

/// What one look at one kind of part found.
#[derive(Debug, Default)]
pub struct Reading {
    /// How many there are.
    pub count: usize,
    pub faults: Vec<HealthEvent>,
    /// Why some could not be read. Their open faults then stay.
    pub failure: Option<String>,
}

struct Part {
    name: &'static str,
    read: fn(&Path) -> Reading,
    codes: &'static [Code],
    /// What [`Reading::count`] counts.
    unit: &'static str,
    /// Why there may be none.
    absence: &'static str,
}

const PARTS: [Part; 5] = {
    use host::*;
    [
        Part {
            name: "PCIe",
            read: pcie::read,
            codes: &[PCIE_FATAL, PCIE_UNCORRECTED, PCIE_CORRECTED, NARROW],
            unit: "device",
            absence: "no device shows its errors or its link, as in most virtual machines",
        },
        Part {
            name: "Memory",
            read: memory::read,
            codes: &[UNCORRECTED, CORRECTED],
            unit: "controller",
            absence: "no EDAC driver is loaded",
        },
        Part {
            name: "NVMe drives",
            read: nvme::read,
            codes: &[DRIVE_DEAD, DRIVE_READ_ONLY, DRIVE_FAILING, DRIVE_LOG],
            unit: "drive",
            absence: "there are none",
        },
        Part {
            name: "Root file system",
            read: mounts::read,
            codes: &[READ_ONLY],
            unit: "mount",
            absence: "the host's proc/1/mountinfo is missing",
        },
        Part {
            name: "Fans and power",
            read: sensors::read,
            codes: &[FAN_ALARM, POWER_ALARM],
            unit: "alarm",
            absence: "hwmon has no such alarms, so ask the BMC",
        },
    ]
};

/// Runs until it is dropped.
pub async fn watch(context: impl MonitorContext) {
    loop {
        let readings = poll(&context).await;
        let status = match readings.iter().find_map(|it| it.failure.as_ref()) {
            Some(failure) => MonitorStatus::blind(failure, []),
            None if readings.iter().any(|it| it.count > 0) => MonitorStatus::WATCHING,
            None => MonitorStatus::absent("the host's sys and proc show nothing to watch"),
        };
        context.see(status);
        sleep(INTERVAL).await;
    }
}

pub(crate) async fn check(context: &impl MonitorContext) -> Vec<Coverage> {
    let coverage = |(part, Reading { count, failure, .. }): (&Part, Reading)| {
        let checked = (count > 0).then(|| format!("{count} {}{}", part.unit, if count == 1 { "" } else { "s" }));
        let status = match failure {
            Some(failure) => MonitorStatus::blind(&failure, []),
            None if count == 0 => MonitorStatus::absent(part.absence),
            None => MonitorStatus::WATCHING,
        };
        Coverage::of(part.name, checked, status)
    };
    PARTS.iter().zip(poll(context).await).flat_map(coverage).collect()
}

/// Reads every part, and reports what has changed.
async fn poll(context: &impl MonitorContext) -> Vec<Reading> {
    let (boot, mut readings) = (context.boot_id(), Vec::new());
    for Part { name, read, .. } in PARTS {
        // Each has a turn of its own, so that a drive which hangs hides no other part.
        let (root, turn) = (context.host().root.clone(), context.host().root.join(name));
        let reading = timeout(READ_TIMEOUT, read_aside(Monitor::Host, &turn, move || read(&root))).await;
        let reading = reading.unwrap_or_else(|_| Err(HUNG.to_owned()));
        readings.push(reading.unwrap_or_else(|failure| Reading { failure: Some(failure), ..Reading::default() }));
    }
    let open = context.open_faults();
    let mut events = Vec::from_iter(PARTS.iter().zip(&readings).flat_map(|(part, it)| changes(part, it, &open, &boot)));
    keep_what_fits(&mut events, &open);
    if !events.is_empty() {
        let now = Timestamp::now();
        events.iter_mut().for_each(|event| event.generated_timestamp = Some(now));
        context.report(events, &()).await;
    }
    readings
}

/// Nothing while a fault is open, so that a person's dismissal of it stands. A reboot that did not cure it is news.
fn changes(part: &Part, reading: &Reading, open: &[Fault], boot: &str) -> Vec<HealthEvent> {
    let open = || open.iter().filter(|fault| part.codes.iter().any(|code| code.is_in(&fault.event)));
    let is_same = |fault: &Fault, found: &HealthEvent| fault.event.recovery() == found.recovery();
    let is_over = |fault: &&Fault| reading.failure.is_none() && !reading.faults.iter().any(|it| is_same(fault, it));
    let is_news = |found: &&HealthEvent| open().all(|it| !is_same(it, found) || is_another_boot(&it.boot_id, boot));
    let ended = open().filter(is_over).map(|fault| fault.event.recovery());
    ended.chain(reading.faults.iter().filter(is_news).cloned()).collect()
}

impl Reading {
    /// What does not exist is no failure. What cannot be read is no proof of health.
    fn found<T>(&mut self, read: io::Result<T>) -> Option<T> {
        if let Some(error) = read.as_ref().err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            self.failure = Some(format!("cannot read the host's sys or proc: {error}; it is tried again"));
        }
        read.ok()
    }

    fn add(&mut self, code: Code, part: Entity, message: String) {
        let event = code.event(vec![part], message);
        self.faults.push(HealthEvent { agent: "host-health-monitor".into(), component_class: "Host".into(), ..event });
    }
}

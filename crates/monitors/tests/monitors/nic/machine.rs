//! A folder that stands for a host, and a monitor of it that is polled by hand.

use std::fs;
use std::path::PathBuf;

use haulout_api::fleet_policy::{NicMonitor, NicSettings};
use haulout_health::{Health, HealthEvent, Ledger, Monitor, MonitorStatus};
use haulout_monitors::nic::{Judge, read, read_layout};
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

pub const UP: [&str; 2] = ["4: ACTIVE", "5: LinkUp"];
pub const INIT: [&str; 2] = ["2: INIT", "5: LinkUp"];
pub const POLLING: [&str; 2] = ["1: DOWN", "2: Polling"];
pub const DISABLED: [&str; 2] = ["1: DOWN", "3: Disabled"];

pub struct Machine {
    pub root: TempDir,
    settings: NicSettings,
    judge: Judge,
    pub ledger: Ledger,
    pub notes: serde_json::Value,
    now: Timestamp,
    booted: Timestamp,
    pub events: Vec<HealthEvent>,
    pub writes: usize,
    pub status: MonitorStatus,
}

pub fn monitor(yaml: &str) -> NicMonitor {
    serde_saphyr::from_str(&format!("{{{yaml}}}")).unwrap()
}

impl Machine {
    /// It has been up for a day, with one card of one port for each of `links`.
    pub fn new(layer: &str, links: &[[&str; 2]]) -> Self {
        let (now, mut ledger) = (Timestamp::from_second(1_800_000_000).unwrap(), Ledger::default());
        ledger.adopt(Health::default(), now);
        let settings = monitor("").settings().unwrap();
        let machine = Self {
            root: TempDir::new().unwrap(),
            judge: Judge::new(settings.clone(), None),
            settings,
            ledger,
            notes: serde_json::Value::Null,
            now,
            booted: now - SignedDuration::from_hours(24),
            events: Vec::new(),
            writes: 0,
            status: MonitorStatus::OFF,
        };
        for (nic, link) in links.iter().enumerate() {
            machine.plug(nic, &format!("0000:{nic:02x}:00.0"), layer, *link);
        }
        machine
    }

    pub fn plug(&self, nic: usize, address: &str, layer: &str, link: [&str; 2]) {
        self.set(nic, "device/vendor", "0x15b3");
        self.set(nic, "device/device", "0x1021");
        self.set(nic, "device/numa_node", "0");
        self.set(nic, "device/uevent", format!("DRIVER=mlx5_core\nPCI_SLOT_NAME={address}"));
        self.set(nic, &format!("device/net/net{nic}/carrier_changes"), 1);
        self.set(nic, "ports/1/link_layer", layer);
        self.link(nic, link);
        self.count(nic, "link_downed", 7);
        self.count(nic, "symbol_error", 0);
        self.write(&format!("sys/bus/pci/devices/{address}/vendor"), "0x15b3");
        for folder in ["verbs/uverbs", "mad/umad", "mad/issm"] {
            self.write(&format!("sys/class/infiniband_{folder}{nic}/ibdev"), format!("mlx5_{nic}"));
            self.write(&format!("sys/class/infiniband_{folder}{nic}/port"), 1);
        }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, value: impl ToString) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), value.to_string() + "\n").unwrap();
    }

    pub fn remove(&self, folder: &str) {
        fs::remove_dir_all(self.path(folder)).unwrap();
    }

    pub fn set(&self, nic: usize, file: &str, value: impl ToString) {
        self.write(&format!("sys/class/infiniband/mlx5_{nic}/{file}"), value);
    }

    pub fn link(&self, nic: usize, [state, physical]: [&str; 2]) {
        self.set(nic, "ports/1/state", state);
        self.set(nic, "ports/1/phys_state", physical);
    }

    pub fn count(&self, nic: usize, counter: &str, value: impl ToString) {
        self.set(nic, &format!("ports/1/counters/{counter}"), value);
    }

    pub fn restart(&mut self, yaml: &str) {
        self.settings = monitor(yaml).settings().unwrap();
        self.judge = Judge::new(self.settings.clone(), serde_json::from_value(self.notes.clone()).ok());
    }

    pub fn reboot(&mut self) {
        self.booted = self.now;
        self.restart("");
    }

    /// Polls after so many seconds. Returns the open faults, each with a `!` if it is fatal.
    pub fn after(&mut self, seconds: i64) -> Vec<String> {
        self.now += SignedDuration::from_secs(seconds);
        self.write("proc/uptime", format!("{}.25 1.00", self.now.duration_since(self.booted).as_secs()));
        let boot_id = self.booted.to_string();
        self.judge.enter(&boot_id);
        let layout =
            read_layout(&haulout_monitors::context::Host::new("gpu-1", self.root.path()), self.judge.layout().clone());
        let snapshot = read(self.root.path(), &self.settings, layout).unwrap();
        let mut findings = self.judge.poll(&snapshot, &self.ledger.health().faults, self.now);
        if findings.must_store {
            findings.events.iter_mut().for_each(|event| Monitor::Nic.sign(event));
            self.ledger.record(findings.events.clone(), &boot_id, self.now).unwrap();
            self.events.extend(findings.events);
            self.notes = serde_json::json!(self.judge.notes());
            self.writes += 1;
        }
        self.status = findings.status;
        let describe = |event: &HealthEvent| {
            let parts = event.entities_impacted.iter().map(|it| &it.entity_value).chain(&event.error_code);
            parts.cloned().collect::<Vec<_>>().join(" ") + if event.is_fatal { "!" } else { "" }
        };
        self.ledger.health().faults.iter().map(|fault| describe(&fault.event)).collect()
    }

    /// The same after so many polls, a second apart.
    pub fn polls(&mut self, times: usize) -> Vec<String> {
        (0..times).fold(Vec::new(), |_, _| self.after(1))
    }

    pub fn alarms(&self) -> Vec<&HealthEvent> {
        self.events.iter().filter(|event| !event.is_healthy).collect()
    }
}

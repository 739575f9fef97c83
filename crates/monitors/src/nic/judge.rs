//! From snapshots to events. Nothing here does I/O or reads a clock.
//!
//! Each poll gives a verdict on every subject that it could see. An event is a verdict that differs from the subject's
//! latch, so a subject that was not seen stays as it was.

mod capacity;
mod counters;
mod latches;
mod links;

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::fleet_policy::{NicCheck, NicSettings};
use haulout_health::{Fault, HealthEvent, MonitorStatus, is_another_boot};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use self::capacity::PastBoots;
use self::counters::Baseline;
use self::latches::{Latch, Subject, Verdict, check_name};
use crate::nic::scope::{Layout, by_name};
use crate::nic::snapshot::{Layer, Snapshot};

const FORMAT: u32 = 1;
/// How long baselines may move before they are stored. A stale one gives the mean rate since, which is no false alarm.
const STORE_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
/// For how many polls in a row something must be missing.
pub(super) const PATIENCE: u32 = 3;

/// What outlives the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notes {
    format: u32,
    boot_id: String,
    layout: Layout,
    /// Those that have been watched in this boot.
    devices: BTreeMap<String, KnownDevice>,
    latches: Vec<Latch>,
    /// The checks that have reported since the boot, and so have a Node condition.
    introduced: BTreeSet<NicCheck>,
    #[serde(default, skip_serializing_if = "PastBoots::is_empty")]
    past_boots: PastBoots,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KnownDevice {
    is_present: bool,
    /// When it came or went. Its grace runs from then.
    since: Timestamp,
    ports: BTreeMap<u32, KnownPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KnownPort {
    layer: Layer,
    /// A port that has never been up may have no cable.
    was_up: bool,
    baselines: BTreeMap<String, Baseline>,
    /// How often its link was seen to go down, for when its own counter is stuck.
    #[serde(skip)]
    falls: u64,
    #[serde(skip)]
    is_up: bool,
}

pub struct Judge {
    settings: NicSettings,
    notes: Notes,
    stored: Option<(Notes, Timestamp)>,
    history: History,
    /// For how many polls each subject has looked bad.
    strikes: BTreeMap<Subject, u32>,
}

/// What came before the next poll.
#[derive(Clone, Copy, PartialEq)]
enum History {
    Nothing,
    Reboot,
    Polls,
}

pub struct Findings {
    pub events: Vec<HealthEvent>,
    /// Whether there are events, or the notes have changed in a way that a restart must not lose.
    pub must_store: bool,
    pub status: MonitorStatus,
}

/// One poll, as it is being judged.
struct Evaluation<'a> {
    snapshot: &'a Snapshot,
    settings: &'a NicSettings,
    now: Timestamp,
    latches: &'a mut Vec<Latch>,
    verdicts: BTreeMap<Subject, Verdict>,
    /// What could not be read, for the checks that needed it.
    unread: BTreeMap<NicCheck, String>,
}

impl Judge {
    pub fn new(settings: NicSettings, stored: Option<Notes>) -> Self {
        let stored = stored.filter(|notes| notes.format == FORMAT);
        let history = if stored.is_some() { History::Polls } else { History::Nothing };
        let notes = stored.unwrap_or(Notes { format: FORMAT, ..Notes::default() });
        Self { settings, notes, stored: None, history, strikes: BTreeMap::new() }
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    pub fn layout(&self) -> &Layout {
        &self.notes.layout
    }

    /// Says which boot the next poll is in, and returns whether that is a new one. Only latches and rates carry over.
    pub fn enter(&mut self, boot_id: &str) -> bool {
        let has_rebooted = is_another_boot(&self.notes.boot_id, boot_id);
        if has_rebooted {
            let latches = self.notes.latches.drain(..).map(|latch| Latch { is_stale: true, ..latch }).collect();
            let past_boots = std::mem::take(&mut self.notes.past_boots);
            self.notes = Notes { format: FORMAT, latches, past_boots, ..Notes::default() };
            (self.history, self.strikes) = (History::Reboot, BTreeMap::new());
        }
        if !boot_id.is_empty() {
            boot_id.clone_into(&mut self.notes.boot_id);
        }
        has_rebooted
    }

    /// What to say while there is no snapshot.
    pub fn blind(&self, reason: &str) -> MonitorStatus {
        let layers = self.notes.devices.values().flat_map(KnownDevice::layers);
        let checks = layers.flat_map(Layer::checks).filter(|check| !self.settings.disabled_checks.contains(check));
        MonitorStatus::blind(reason, checks.map(check_name))
    }

    /// `open` are the node's faults, of which those of our checks are latched even if the notes were lost.
    pub fn poll(&mut self, snapshot: &Snapshot, open: &[Fault], now: Timestamp) -> Findings {
        self.notes.layout.clone_from(&snapshot.layout);
        self.meet_devices(snapshot, now);
        self.adopt(open, snapshot);
        let is_unloaded = self.is_driver_unloaded(snapshot);

        let Self { settings, notes: Notes { devices, latches, past_boots, .. }, .. } = self;
        let (verdicts, unread) = Default::default();
        let mut evaluation = Evaluation { snapshot, settings, now, latches, verdicts, unread };
        if !is_unloaded {
            evaluation.links(devices);
            evaluation.char_devices(devices);
            evaluation.counters(devices);
            evaluation.capacity(devices, past_boots);
        }
        let Evaluation { verdicts, mut unread, .. } = evaluation;
        let events = self.latch(verdicts, snapshot, now);

        unread.retain(|check, _| !self.settings.disabled_checks.contains(check));
        let status = if is_unloaded {
            self.blind("the NICs' driver has let go of every device; load it again")
        } else if let Some(name) = snapshot.obscure.first() {
            self.blind(&format!("cannot read what {name} is; check the host's mount and the kernel log"))
        } else if let Some(cause) = unread.values().next() {
            MonitorStatus::blind(cause, unread.keys().copied().map(check_name))
        } else if self.notes.devices.is_empty() && snapshot.left_out.is_empty() {
            MonitorStatus::absent("there is no device in sys/class/infiniband")
        } else if self.notes.devices.is_empty() {
            MonitorStatus::absent("every RDMA device is left out; name some in monitors.nic.include to watch them")
        } else {
            MonitorStatus::WATCHING
        };
        Findings { must_store: self.must_store(!events.is_empty(), now), events, status }
    }

    fn meet_devices(&mut self, snapshot: &Snapshot, now: Timestamp) {
        // At a first look, what is there has been since the boot. With no uptime, only a new boot ID hints at its age.
        let age = match std::mem::replace(&mut self.history, History::Polls) {
            History::Polls => SignedDuration::ZERO,
            History::Reboot => snapshot.uptime.unwrap_or_default(),
            History::Nothing => snapshot.uptime.unwrap_or(self.settings.grace),
        };
        self.notes.devices.retain(|name, _| !is_left_out(name, snapshot, &self.settings));
        for (name, known) in &mut self.notes.devices {
            let is_present = snapshot.devices.contains_key(name) || snapshot.obscure.contains(name);
            // A clock that steps back must not stretch the grace.
            known.since = if is_present == known.is_present { known.since.min(now) } else { now };
            known.is_present = is_present;
        }
        for (name, device) in &snapshot.devices {
            let since = now.checked_sub(age).unwrap_or(now);
            let unknown = KnownDevice { is_present: true, since, ports: BTreeMap::new() };
            let known = self.notes.devices.entry(name.clone()).or_insert(unknown);
            for (number, port) in &device.ports {
                let Some(layer) = port.layer else { continue };
                let unknown = KnownPort { layer, was_up: false, baselines: BTreeMap::new(), falls: 0, is_up: false };
                let known = known.ports.entry(*number).or_insert(unknown);
                known.layer = layer;
                let is_up = port.link.as_ref().map_or(known.is_up, |link| link.is_up());
                known.falls += u64::from(known.is_up && !is_up);
                (known.is_up, known.was_up) = (is_up, known.was_up || is_up);
            }
        }
    }

    /// As in a driver upgrade: no device is left, yet no hardware is gone.
    fn is_driver_unloaded(&self, snapshot: &Snapshot) -> bool {
        !self.notes.devices.is_empty()
            && snapshot.devices.is_empty()
            && (!snapshot.has_class || self.notes.devices.keys().all(|name| snapshot.on_bus.contains(name)))
    }

    fn must_store(&mut self, has_events: bool, now: Timestamp) -> bool {
        let must = match &self.stored {
            _ if has_events => true,
            None => !self.notes.devices.is_empty() || !self.notes.latches.is_empty(),
            Some((stored, _)) if *stored == self.notes => false,
            Some((stored, at)) => now.duration_since(*at).abs() >= STORE_INTERVAL || stored.gist() != self.notes.gist(),
        };
        if must {
            self.stored = Some((self.notes.clone(), now));
        }
        must
    }
}

fn is_left_out(name: &str, snapshot: &Snapshot, settings: &NicSettings) -> bool {
    snapshot.left_out.contains(name) || snapshot.was_renamed(name) || by_name(name, settings) == Some(false)
}

impl Notes {
    /// Without what moves at every poll.
    fn gist(&self) -> Self {
        let mut gist = self.clone();
        let ports = gist.devices.values_mut().flat_map(|device| device.ports.values_mut());
        for port in ports {
            (port.falls, port.is_up) = Default::default();
            port.baselines.values_mut().for_each(|baseline| *baseline = Baseline::default());
        }
        gist
    }
}

impl KnownDevice {
    fn layers(&self) -> impl Iterator<Item = Layer> {
        self.ports.values().map(|port| port.layer)
    }
}

impl Evaluation<'_> {
    fn has_settled(&self, device: &KnownDevice) -> bool {
        self.now.duration_since(device.since) >= self.settings.grace
    }

    fn cannot_read(&mut self, checks: impl IntoIterator<Item = NicCheck>, what: &str) {
        for check in checks {
            self.unread.entry(check).or_insert_with(|| format!("cannot read {what}; check the kernel log"));
        }
    }
}

impl Layer {
    fn state_check(self) -> NicCheck {
        match self {
            Self::InfiniBand => NicCheck::InfiniBandStateCheck,
            Self::Ethernet => NicCheck::EthernetStateCheck,
        }
    }

    pub(crate) fn counter_check(self) -> NicCheck {
        match self {
            Self::InfiniBand => NicCheck::InfiniBandDegradationCheck,
            Self::Ethernet => NicCheck::EthernetDegradationCheck,
        }
    }

    fn checks(self) -> [NicCheck; 3] {
        [self.state_check(), self.counter_check(), NicCheck::InfiniBandCharDeviceCheck]
    }
}

//! Verdicts, and the events that their changes make.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::NicCheck;
use haulout_health::{Action, Entity, Fault, HealthEvent, Monitor, catalog, is_another_boot};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Judge, PATIENCE, is_left_out};
use crate::nic::snapshot::{Layer, Snapshot};

/// NVSentinel's names, which users' rules and alerts match.
const AGENT: &str = "nic-health-monitor";
const CLASS: &str = "NIC";

/// What one fault is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subject {
    pub check: NicCheck,
    /// Empty for the node as a whole.
    pub device: String,
    pub port: Option<u32>,
    pub code: Option<String>,
}

pub(super) enum Verdict {
    Good,
    Bad {
        is_fatal: bool,
        message: String,
    },
    /// Fatal if it lasts for some polls.
    Suspect(String),
}

/// A fault that has been reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Latch {
    pub subject: Subject,
    pub is_fatal: bool,
    /// Its evidence is from before a reboot, or a reset of its counter. So a bad verdict is news again.
    pub is_stale: bool,
    /// Its port had been up, and so has a cable, whatever the next boot finds.
    pub was_up: bool,
}

pub(super) fn check_name(check: NicCheck) -> String {
    format!("{check:?}")
}

impl Judge {
    /// Takes over faults that the notes lack: ours, and those of NVSentinel's monitor that we are in a place to end.
    pub(super) fn adopt(&mut self, open: &[Fault], snapshot: &Snapshot) {
        for Fault { event, boot_id, .. } in open {
            let Some(subject) = Subject::of(event) else { continue };
            let can_judge = snapshot.devices.contains_key(&subject.device) && self.is_watched(&subject, snapshot);
            let is_new = self.notes.latches.iter().all(|latch| latch.subject != subject);
            if is_new && (can_judge || Monitor::of(event) == Some(Monitor::Nic)) {
                let is_stale = is_another_boot(boot_id, &self.notes.boot_id);
                self.notes.latches.push(Latch { subject, is_fatal: event.is_fatal, is_stale, was_up: false });
            }
        }
    }

    pub(super) fn latch(
        &mut self,
        mut verdicts: BTreeMap<Subject, Verdict>,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Vec<HealthEvent> {
        let latches = std::mem::take(&mut self.notes.latches);
        let (kept, dropped): (Vec<_>, _) = latches.into_iter().partition(|it| self.is_watched(&it.subject, snapshot));
        let mut events: Vec<_> = dropped.iter().map(|it| it.subject.recovery("It is no longer watched", now)).collect();
        self.notes.latches = kept;
        verdicts.retain(|subject, _| self.is_watched(subject, snapshot));
        self.strikes.retain(|subject, _| matches!(verdicts.get(subject), Some(Verdict::Suspect(_))));

        for (subject, verdict) in verdicts {
            let latched = self.notes.latches.iter().position(|latch| latch.subject == subject);
            let (is_fatal, message) = match verdict {
                Verdict::Good => {
                    let was_latched = latched.map(|at| self.notes.latches.remove(at)).is_some();
                    let is_new =
                        subject.check != NicCheck::NicCapacityCheck && self.notes.introduced.insert(subject.check);
                    if is_new || was_latched {
                        events.push(subject.recovery("It is healthy", now));
                    }
                    continue;
                }
                Verdict::Bad { is_fatal, message } => (is_fatal, message),
                Verdict::Suspect(message) => {
                    let strikes = self.strikes.entry(subject.clone()).or_default();
                    *strikes = PATIENCE.min(*strikes + 1);
                    if *strikes < PATIENCE {
                        continue;
                    }
                    (true, message)
                }
            };
            let latch = latched.map(|at| &self.notes.latches[at]);
            // A milder verdict is no recovery.
            if latch.is_some_and(|it| it.is_fatal && !is_fatal || it.is_fatal == is_fatal && !it.is_stale) {
                continue;
            }
            let port = self.notes.devices.get(&subject.device).and_then(|it| it.ports.get(&subject.port?));
            let was_up = port.is_some_and(|port| port.was_up) || latch.is_some_and(|latch| latch.was_up);
            let usual = if is_fatal { Action::ReplaceVm } else { Action::None };
            let recommended_action = subject.code.as_deref().and_then(catalog::named).map_or(usual, |row| row.action);
            events.push(HealthEvent { is_fatal, recommended_action, message, ..subject.event(now) });
            self.notes.latches.retain(|latch| latch.subject != subject);
            self.notes.latches.push(Latch { subject, is_fatal, is_stale: false, was_up });
        }
        // A port's recovery would also end a fault of its device that came before it.
        events.sort_by_key(|event| !event.is_healthy);
        events
    }

    fn is_watched(&self, subject: &Subject, snapshot: &Snapshot) -> bool {
        let is_counter =
            matches!(subject.check, NicCheck::InfiniBandDegradationCheck | NicCheck::EthernetDegradationCheck);
        let has_limit = || self.settings.counters.iter().any(|limit| subject.code.as_deref() == Some(limit.name));
        // A port can be set to the other link layer, and then has other checks.
        let port = snapshot.devices.get(&subject.device).and_then(|device| device.ports.get(&subject.port?));
        let is_of_layer =
            |layer: Layer| subject.check == NicCheck::NicCapacityCheck || layer.checks().contains(&subject.check);
        // A card that is missing is known by its address, which `include` cannot be expected to name.
        let is_left_out = match subject.port {
            None if subject.check == NicCheck::NicCapacityCheck => self.settings.exclude.is_match(&subject.device),
            _ => is_left_out(&subject.device, snapshot, &self.settings),
        };
        !is_left_out
            && !self.settings.disabled_checks.contains(&subject.check)
            && port.and_then(|port| port.layer).is_none_or(is_of_layer)
            && (!is_counter || has_limit())
    }
}

impl Subject {
    pub fn new(check: NicCheck, device: &str, port: Option<u32>, code: Option<&str>) -> Self {
        Self { check, device: device.to_owned(), port, code: code.map(str::to_owned) }
    }

    /// `None` unless our recovery of that subject would end `event`.
    fn of(event: &HealthEvent) -> Option<Self> {
        let entity = |kind| event.entities_impacted.iter().find(|it| it.entity_type == kind).map(|it| &it.entity_value);
        let (device, port) =
            (entity("NIC").map_or("", String::as_str), entity("NICPort").and_then(|port| port.parse().ok()));
        let check = serde_json::from_value(event.check_name.as_str().into()).ok()?;
        let subject = Self::new(check, device, port, event.error_code.first().map(String::as_str));
        subject.recovery("", Timestamp::UNIX_EPOCH).clears(event).then_some(subject)
    }

    fn recovery(&self, message: &str, now: Timestamp) -> HealthEvent {
        HealthEvent { is_healthy: true, message: message.to_owned(), ..self.event(now) }
    }

    fn event(&self, now: Timestamp) -> HealthEvent {
        let device = Some(Entity::new("NIC", &self.device)).filter(|_| !self.device.is_empty());
        let port = self.port.map(|port| Entity::new("NICPort", port.to_string()));
        HealthEvent {
            version: 1,
            agent: AGENT.to_owned(),
            component_class: CLASS.to_owned(),
            check_name: check_name(self.check),
            error_code: self.code.iter().cloned().collect(),
            entities_impacted: device.into_iter().chain(port).collect(),
            generated_timestamp: Some(now),
            ..HealthEvent::default()
        }
    }
}

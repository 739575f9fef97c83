//! Decides which events the next report holds, and in what order.

use haulout_api::fleet_policy::{Cancellation, KernelLogMonitor, MonitorMode};
use haulout_health::catalog::kernel_log::RESET_REQUIRED;
use haulout_health::{Action, Fault, HealthEvent, Monitor, is_another_boot};
use jiff::{SignedDuration, Timestamp};

use super::events::{self, GPU_DRIVER, XID};
use super::hardware::Hardware;
use super::throttle::Throttle;
use crate::kernel_log::{Address, Detector, Finding, Kind, Seen};

/// The ledger folds events in the order of their timestamps, so each is at least this much after the one before.
const TICK: SignedDuration = SignedDuration::from_micros(1);
/// For this long, a GPU's fall off the bus is the one that its Xid 79 has told.
const SAME_FALL: SignedDuration = SignedDuration::from_mins(5);
/// How long NVSentinel's own monitor has to end its faults after a reboot. Then we take it to be gone.
const HANDOVER: SignedDuration = SignedDuration::from_mins(2);

pub(super) struct Batch<'a> {
    settings: &'a KernelLogMonitor,
    cancellations: Vec<Cancellation>,
    events: Vec<HealthEvent>,
    /// The stored faults of our checks, whoever reported them.
    open: Vec<Fault>,
    throttle: Throttle,
    /// The latest Xid 79 of each GPU.
    falls: Vec<(Option<Address>, Timestamp)>,
    /// What ends each fault that the driver has not logged again since it began to load.
    unrepeated: Vec<HealthEvent>,
}

impl<'a> Batch<'a> {
    pub fn new(settings: &'a KernelLogMonitor, open: Vec<Fault>) -> Self {
        let (cancellations, throttle) = (settings.cancellations(), Throttle::default());
        let (events, falls, unrepeated) = Default::default();
        let mut batch = Self { settings, cancellations, events, open: Vec::new(), throttle, falls, unrepeated };
        batch.set_open(open);
        batch
    }

    pub fn set_open(&mut self, mut open: Vec<Fault>) {
        open.retain(|fault| KernelLogMonitor::CHECKS.iter().any(|check| events::healthy(check).clears(&fault.event)));
        self.open = open;
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn drain(&mut self) -> Vec<HealthEvent> {
        std::mem::take(&mut self.events)
    }

    /// Forgets a boot that has ended. Its events would be stored as the new boot's.
    pub fn discard(&mut self) {
        *self = Self::new(self.settings, std::mem::take(&mut self.open));
    }

    pub fn take(&mut self, seen: Seen, at: Timestamp, hardware: &Hardware, detector: &Detector) {
        match seen {
            Seen::Fault(finding) => self.take_fault(hardware.weigh(finding), at, hardware),
            Seen::Reset { uuid, succeeded, message } => {
                let address = detector.address_of(&uuid).or_else(|| hardware.address_of(&uuid));
                let event = events::reset(address, &uuid, succeeded, message);
                if succeeded { self.take_reset(event, at) } else { _ = self.raise(event, at) }
            }
            Seen::DriverLoading => {
                let earlier = self.unended().filter(|fault| fault.check_name == GPU_DRIVER);
                self.unrepeated = earlier.map(events::recovery).collect();
            }
            Seen::DriverLoaded => {
                std::mem::take(&mut self.unrepeated).into_iter().for_each(|recovery| self.recover(recovery, at));
                self.answer_earlier_xids();
            }
            Seen::Quotation => {}
        }
    }

    /// Loading the driver starts each GPU afresh, so the unreported Xids that asked for no more are only shown.
    fn answer_earlier_xids(&mut self) {
        let asks_for_reset = |it: &&mut HealthEvent| {
            it.check_name == XID && matches!(it.recommended_action, Action::ComponentReset | Action::RestartVm)
        };
        for event in self.events.iter_mut().filter(asks_for_reset) {
            (event.is_fatal, event.recommended_action) = (false, Action::None);
            event.message.push_str(" (the driver has been loaded again since)");
        }
        self.throttle.forget();
    }

    /// Ends the faults of earlier boots that a reboot can cure, ahead of all else. `checks` are reported healthy as a
    /// whole.
    ///
    /// Stored notes prove most reboots. The faults' own boot IDs prove the rest: the notes may have been lost.
    pub fn end_earlier_boots(&mut self, boot_id: &str, checks: &[&str], watched: SignedDuration, now: Timestamp) {
        let is_over = |fault: &&Fault| {
            let is_ours = Monitor::of(&fault.event) == Some(Monitor::KernelLog) || watched >= HANDOVER;
            // Each boot loads the driver anew, so its log tells again of a GPU that cannot start.
            let is_answered = fault.event.may_end_with_a_reboot() || fault.event.check_name == GPU_DRIVER;
            is_ours && is_answered && is_another_boot(&fault.boot_id, boot_id)
        };
        let (over, others): (Vec<_>, Vec<_>) = self.open.iter().partition(is_over);
        let spares_others = |event: &HealthEvent| !others.iter().any(|fault| event.clears(&fault.event));
        let mut ends: Vec<_> = checks.iter().map(|check| events::healthy(check)).filter(spares_others).collect();
        for fault in over {
            if !ends.iter().chain(&self.events).any(|event| event.clears(&fault.event)) {
                ends.extend(Some(events::recovery(&fault.event)).filter(spares_others));
            }
        }
        let first = self.events.first().and_then(|event| event.generated_timestamp).unwrap_or(now);
        let generated_timestamp = first.checked_sub(TICK).ok();
        self.events.splice(..0, ends.into_iter().map(|event| HealthEvent { generated_timestamp, ..event }));
    }

    fn take_fault(&mut self, finding: Finding, at: Timestamp, hardware: &Hardware) {
        let (kind, number, slot) = (finding.kind, finding.number, finding.address.map(Address::slot));
        // The kernel begins some lines with a process's name, which a pod chooses. No address fits in one.
        if slot.is_none() && matches!(kind, Kind::Xid | Kind::Sxid) {
            return;
        }
        let is_all_clear = kind == Kind::Xid && number == Some(154) && finding.action == Action::None;
        self.falls.retain(|(_, fell)| at.duration_since(*fell) < SAME_FALL);
        let has_fallen = self.falls.iter().any(|(gpu, _)| *gpu == slot);
        if kind == Kind::FellOffBus && has_fallen {
            return;
        }
        let event = events::fault(finding, self.settings, hardware);
        self.unrepeated.retain(|recovery| !recovery.clears(&event));
        // The driver says so at every call until the reset that an Xid has asked for already.
        if RESET_REQUIRED.is_in(&event) && self.unended().any(|fault| fault.check_name == XID && fault.is_fatal) {
            return;
        }
        if kind != Kind::Xid {
            self.raise(event, at);
            return;
        }
        // Any other Xid may be harmless, and must not hide a fall.
        if number == Some(79) && !has_fallen && self.falls.len() < 64 && self.mode(&event) == MonitorMode::Act {
            self.falls.push((slot, at));
        }
        let rules = self.cancellations.iter().filter(|rule| event.error_code.contains(&rule.on_error_code));
        let cancelled = rules.flat_map(|rule| &rule.cancel_error_codes);
        let recoveries: Vec<_> =
            cancelled.map(|code| HealthEvent { error_code: vec![code.clone()], ..events::recovery(&event) }).collect();
        let all_clear = is_all_clear.then(|| events::recovery(&event)).filter(|it| self.would_end_something(it));
        let is_news = self.raise(event, at);
        all_clear.into_iter().for_each(|recovery| self.recover(recovery, at));
        for recovery in recoveries {
            if is_news || self.would_end_something(&recovery) {
                self.recover(recovery, at);
            }
        }
    }

    fn take_reset(&mut self, reset: HealthEvent, at: Timestamp) {
        // A fault that also names a link or a multiprocessor ends only by an event that names them too.
        let is_cured = |fault: &&HealthEvent| {
            fault.check_name == XID
                && fault.recommended_action == Action::ComponentReset
                && fault.entities_impacted.iter().any(|entity| reset.entities_impacted.contains(entity))
                && !reset.clears(fault)
                || RESET_REQUIRED.is_in(fault)
        };
        let faults = self.open.iter().map(|fault| &fault.event).chain(&self.events);
        for recovery in faults.filter(is_cured).map(events::recovery).collect::<Vec<_>>() {
            if self.would_end_something(&recovery) {
                self.recover(recovery, at);
            }
        }
        self.falls.clear();
        self.recover(reset, at);
    }

    /// False if the event is left out.
    fn raise(&mut self, event: HealthEvent, at: Timestamp) -> bool {
        let is_news = self.mode(&event) != MonitorMode::Off && self.throttle.admits(&event, at);
        if is_news {
            self.push(event, at);
        }
        is_news
    }

    fn recover(&mut self, event: HealthEvent, at: Timestamp) {
        if self.would_end_something(&event) {
            self.throttle.forget();
        }
        self.push(event, at);
    }

    fn would_end_something(&self, recovery: &HealthEvent) -> bool {
        self.faults().any(|(at, fault)| recovery.clears(fault) && !self.is_ended(at, fault))
    }

    /// The stored faults and the batch's, each with the place from which an event could end it.
    fn faults(&self) -> impl Iterator<Item = (usize, &HealthEvent)> {
        let stored = self.open.iter().map(|fault| (0, &fault.event));
        stored.chain(self.events.iter().enumerate()).filter(|(_, event)| !event.is_healthy)
    }

    fn is_ended(&self, at: usize, fault: &HealthEvent) -> bool {
        self.events[at..].iter().any(|later| later.clears(fault))
    }

    fn unended(&self) -> impl Iterator<Item = &HealthEvent> {
        self.faults().filter(|(at, fault)| !self.is_ended(*at, fault)).map(|(_, fault)| fault)
    }

    fn push(&mut self, event: HealthEvent, at: Timestamp) {
        let earliest = self.events.last().and_then(|last| last.generated_timestamp?.checked_add(TICK).ok());
        self.events.push(HealthEvent { generated_timestamp: Some(at).max(earliest), ..event });
    }

    fn mode(&self, event: &HealthEvent) -> MonitorMode {
        self.settings.mode_of(&event.check_name, event.error_code.first().map_or("", String::as_str))
    }
}

#[cfg(test)]
#[test]
fn another_monitors_fault_of_an_earlier_boot_ends_only_after_the_handover() {
    let now = Timestamp::UNIX_EPOCH;
    let event = HealthEvent { is_healthy: false, is_fatal: true, metadata: [].into(), ..events::healthy(XID) };
    let fault = Fault { id: "a".to_owned(), boot_id: "first".to_owned(), first_seen: now, event };
    let settings = KernelLogMonitor::default();
    for (boot_id, watched, ends) in [("second", TICK, false), ("second", HANDOVER, true), ("first", HANDOVER, false)] {
        let mut batch = Batch::new(&settings, vec![fault.clone()]);
        batch.end_earlier_boots(boot_id, &KernelLogMonitor::CHECKS, watched, now);
        assert_eq!(batch.drain().iter().any(|event| event.clears(&fault.event)), ends, "{boot_id} {watched}");
    }
}

//! Folding events into faults.

mod inherit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::inherit::Witness;
use crate::limits::{
    self, MAX_CHECKS, MAX_EARLY_RECOVERIES, MAX_FATAL_FAULTS, MAX_FAULTS_BYTES, MAX_HEALTHY_CHECKS,
    MAX_NON_FATAL_FAULTS, Refusal,
};
use crate::text::json_len;
use crate::{Dedup, Fault, Health, HealthEvent, is_another_boot};

/// One node's [`Health`], and the private notes needed to fold further events into it.
///
/// A new ledger does not know that the node is healthy, only that it has heard nothing. It takes events at once, but
/// must [`adopt`](Self::adopt) whatever was published before it is published itself.
///
/// An empty boot ID means that the boot is not known yet. [`learn_boot`](Self::learn_boot) fills it in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    health: Health,
    /// By fault id. Kept out of `health`, or every repeat would be an API write.
    last_seen: BTreeMap<String, Timestamp>,
    /// Occurrences so far. It keeps ids apart when the clock stands still or steps back.
    opened: u64,
    adopted: bool,
    /// Healthy events that came before adoption, and may clear faults that we have not seen yet.
    early_recoveries: Vec<HealthEvent>,
    /// Kept here so that a policy's window holds through a restart while the API server is down.
    #[serde(default)]
    dedup: Dedup,
    /// The faults that keep the node quarantined, although they may not be fatal.
    #[serde(default)]
    held: BTreeSet<String>,
    /// The entries of NVSentinel's annotation that have been taken in, whether or not they are still open.
    #[serde(default)]
    inherited: BTreeMap<String, Witness>,
    /// What others must store in the same write as their events, such as a place in the kernel log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    notes: BTreeMap<String, Arc<serde_json::Value>>,
}

impl Ledger {
    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn has_adopted(&self) -> bool {
        self.adopted
    }

    pub fn dedup(&self) -> &Dedup {
        &self.dedup
    }

    pub fn set_dedup(&mut self, dedup: Dedup) {
        self.dedup = dedup;
    }

    /// `None` if `owner` has stored nothing, or no `T`.
    pub fn notes<T: DeserializeOwned>(&self, owner: &str) -> Option<T> {
        T::deserialize(&**self.notes.get(owner)?).ok()
    }

    pub fn set_notes(&mut self, owner: &str, notes: Arc<serde_json::Value>) {
        self.notes.insert(owner.to_owned(), notes);
    }

    /// Folds in a batch in timestamp order: all of it, or on refusal none.
    pub fn record(&mut self, batch: Vec<HealthEvent>, boot_id: &str, now: Timestamp) -> Result<(), Refusal> {
        let mut events = Vec::with_capacity(batch.len());
        for (index, event) in batch.into_iter().enumerate() {
            events.extend(limits::admit(event).map_err(|cause| Refusal::Invalid { index, cause })?);
        }
        events.sort_by_key(|event| event.generated_timestamp.unwrap_or(now));

        let mut next = self.clone();
        for event in events {
            if event.is_healthy { next.recover(event)? } else { next.raise(event, boot_id, now)? }
        }
        next.forget_closed();
        *self = next;
        Ok(())
    }

    /// The same for a built-in monitor, which has nobody to refuse. What does not fit is taken out of `batch`.
    pub fn record_what_fits(&mut self, batch: &mut Vec<HealthEvent>, boot_id: &str, now: Timestamp) -> Option<Refusal> {
        let refusal = self.record(batch.clone(), boot_id, now).err()?;
        batch.sort_by_key(|event| event.generated_timestamp.unwrap_or(now));
        batch.retain(|event| self.record(vec![event.clone()], boot_id, now).is_ok());
        Some(refusal)
    }

    /// Takes over the faults that an earlier agent published, as if they had come before everything recorded here.
    ///
    /// Only the first call has any effect. Both sides were acknowledged, so the sum may exceed the limits on fatal
    /// faults and checks.
    pub fn adopt(&mut self, published: Health, now: Timestamp) {
        if std::mem::replace(&mut self.adopted, true) {
            return;
        }
        let recoveries = std::mem::take(&mut self.early_recoveries);
        let recorded = std::mem::replace(&mut self.health.faults, published.faults);
        self.health.checks.extend(published.checks);
        self.health.faults.retain(|fault| !recoveries.iter().any(|recovery| recovery.clears(&fault.event)));
        // Their silence is unknown. Presuming none keeps a fault that a person dismissed from coming back as new.
        self.last_seen.extend(self.health.faults.iter().map(|fault| (fault.id.clone(), now)));

        for fault in recorded {
            if self.repeated(&fault.event, &fault.boot_id, now).is_none() {
                self.open(fault);
            }
        }
        self.shed_non_fatal();
        self.forget_closed();
    }

    /// Assigns to `boot_id` the faults that were recorded while the boot was unknown.
    pub fn learn_boot(&mut self, boot_id: &str) {
        for fault in self.health.faults.iter_mut().filter(|fault| fault.boot_id.is_empty()) {
            boot_id.clone_into(&mut fault.boot_id);
        }
    }

    fn recover(&mut self, event: HealthEvent) -> Result<(), Refusal> {
        self.health.faults.retain(|fault| !event.clears(&fault.event));
        if self.health.checks.len() < MAX_HEALTHY_CHECKS {
            self.health.checks.insert(event.check_name.clone());
        }
        let key = event.key();
        if !self.adopted && !self.early_recoveries.iter().any(|held| held.key() == key) {
            if self.early_recoveries.len() >= MAX_EARLY_RECOVERIES {
                return Err(Refusal::TooManyRecoveries);
            }
            self.early_recoveries.push(event);
        }
        Ok(())
    }

    fn raise(&mut self, event: HealthEvent, boot_id: &str, now: Timestamp) -> Result<(), Refusal> {
        if let Some(id) = self.repeated(&event, boot_id, now).map(|fault| fault.id.clone()) {
            self.inherited.entry(id.clone()).and_modify(|witness| *witness = Witness::Monitor);
            self.last_seen.insert(id, now);
            return Ok(());
        }

        self.opened = self.opened.wrapping_add(1);
        let id = occurrence_id(&event, boot_id, now, self.opened);
        let fatal_check = event.is_fatal.then(|| event.check_name.clone());
        self.last_seen.insert(id.clone(), now);
        self.open(Fault { id, boot_id: boot_id.to_owned(), first_seen: now, event });
        self.shed_non_fatal();

        let Some(check) = fatal_check else { return Ok(()) };
        if self.health.fatal().count() > MAX_FATAL_FAULTS || self.is_oversized() {
            return Err(Refusal::TooManyFaults { check });
        }
        if self.health.checks.insert(check.clone()) && self.health.checks.len() > MAX_CHECKS {
            return Err(Refusal::TooManyChecks { check });
        }
        Ok(())
    }

    /// The open occurrence that `event` only repeats.
    fn repeated(&self, event: &HealthEvent, boot_id: &str, now: Timestamp) -> Option<&Fault> {
        let key = event.key();
        let fault = self.health.faults.iter().find(|fault| fault.event.key() == key)?;
        let same_boot = !is_another_boot(&fault.boot_id, boot_id);
        let silence = now.duration_since(*self.last_seen.get(&fault.id)?);
        let is_same = same_boot && silence < self.dedup.window && fault.event.verdict() == event.verdict();
        // Only a healthy event ends a fatal fault: a milder report must not release the node.
        (is_same || fault.event.is_fatal && !event.is_fatal).then_some(fault)
    }

    /// Adds `fault` in place of any earlier occurrence.
    fn open(&mut self, fault: Fault) {
        let key = fault.event.key();
        self.health.faults.retain(|earlier| earlier.event.key() != key);
        self.health.faults.push(fault);
    }

    fn shed_non_fatal(&mut self) {
        while let Some(oldest) = self.health.faults.iter().position(|fault| self.may_shed(fault)) {
            let non_fatal = self.health.faults.iter().filter(|fault| self.may_shed(fault)).count();
            if non_fatal <= MAX_NON_FATAL_FAULTS && !self.is_oversized() {
                break;
            }
            self.health.faults.remove(oldest);
        }
    }

    fn may_shed(&self, fault: &Fault) -> bool {
        !fault.event.is_fatal && !self.held.contains(&fault.id)
    }

    fn is_oversized(&self) -> bool {
        json_len(&self.health.faults) > MAX_FAULTS_BYTES
    }

    fn forget_closed(&mut self) {
        self.last_seen.retain(|id, _| self.health.faults.iter().any(|fault| fault.id == *id));
    }
}

fn occurrence_id(event: &HealthEvent, boot_id: &str, now: Timestamp, serial: u64) -> String {
    short_hash(&serde_json::json!([event.node_name, event.key(), boot_id, now, serial]))
}

fn short_hash(identity: &serde_json::Value) -> String {
    hex::encode(&Sha256::digest(identity.to_string())[..6])
}

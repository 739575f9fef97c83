//! Faults that something outside the ledger has a say in: a quarantine's, and those cleared from elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ledger, short_hash};
use crate::limits::{self, MAX_FATAL_FAULTS, Refusal};
use crate::{Fault, HealthEvent};

/// Who stands behind a fault that came from NVSentinel's annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Witness {
    Annotation,
    /// A monitor has reported it here as well, so it outlives the annotation.
    Monitor,
}

impl Ledger {
    /// Follows the faults of NVSentinel's quarantine: each is opened once, and dropped when it is no longer listed.
    ///
    /// Before [`adopt`](Self::adopt), the healthy events recorded so far clear them. A refusal changes nothing.
    pub fn inherit(
        &mut self,
        listed: &[HealthEvent],
        boot_of: impl Fn(&HealthEvent) -> String,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let entries = entries(listed)?;
        let mut next = self.clone();
        let is_listed = |id: &String| entries.iter().any(|(listed, _)| listed == id);
        let is_withdrawn = |id| self.inherited.get(id) == Some(&Witness::Annotation) && !is_listed(id);
        let withdrawn: Vec<_> = self.inherited.keys().filter(|id| is_withdrawn(*id)).cloned().collect();
        next.close(&withdrawn);
        next.inherited.retain(|id, _| is_listed(id));

        let mut held = BTreeSet::new();
        for (id, event) in entries {
            let is_new = !next.inherited.contains_key(&id);
            next.inherited.entry(id.clone()).or_insert(Witness::Annotation);
            let known = next.health.faults.iter().find(|fault| fault.event.key() == event.key());
            if let Some(known) = known.filter(|known| known.event.is_fatal || !event.is_fatal) {
                held.insert(known.id.clone());
                continue;
            }
            held.insert(id.clone());
            if !is_new || next.early_recoveries.iter().any(|recovery| recovery.clears(&event)) {
                continue;
            }
            next.health.checks.extend(event.is_fatal.then(|| event.check_name.clone()));
            let first_seen = event.generated_timestamp.map_or(now, |at| at.min(now));
            next.last_seen.insert(id.clone(), now);
            next.open(Fault { id, boot_id: boot_of(&event), first_seen, event });
        }
        next.held = held;
        next.shed_non_fatal();
        let kept = next.health.faults.iter().filter(|fault| !next.may_shed(fault)).count();
        if let Some(last) = listed.last().filter(|_| kept > MAX_FATAL_FAULTS || next.is_oversized()) {
            return Err(Refusal::TooManyFaults { check: last.check_name.clone() });
        }
        next.forget_closed();
        *self = next;
        Ok(())
    }

    /// Notes that an earlier agent has inherited these, so that those which it has cleared since stay cleared.
    pub fn presume_inherited(&mut self, listed: &[HealthEvent]) {
        self.inherited = entries(listed).into_iter().flatten().map(|(id, _)| (id, Witness::Annotation)).collect();
    }

    /// Names the faults that hold the node, which are never dropped for room. Whatever was inherited is now our own.
    pub fn hold(&mut self, ids: impl IntoIterator<Item = String>) {
        let is_fatal = |id: &String| self.health.fatal().any(|fault| fault.id == *id);
        self.held = ids.into_iter().filter(|id| !is_fatal(id)).take(MAX_FATAL_FAULTS).collect();
        self.inherited = BTreeMap::new();
    }

    /// Ends these occurrences. A further report of one is a new occurrence.
    pub fn close(&mut self, ids: &[String]) {
        self.health.faults.retain(|fault| !ids.contains(&fault.id));
        self.forget_closed();
    }
}

/// One entry for each fault, under an id that is the same on every reading.
fn entries(listed: &[HealthEvent]) -> Result<Vec<(String, HealthEvent)>, Refusal> {
    let mut entries: Vec<(String, HealthEvent)> = Vec::new();
    for (index, event) in listed.iter().enumerate().filter(|(_, event)| !event.is_healthy) {
        let id = short_hash(&serde_json::json!([event.key(), event.id, event.generated_timestamp]));
        let Some(event) = limits::admit(event.clone()).map_err(|cause| Refusal::Invalid { index, cause })? else {
            continue;
        };
        match entries.iter().position(|(_, earlier)| earlier.key() == event.key()) {
            Some(at) if entries[at].1.is_fatal && !event.is_fatal => {}
            Some(at) => entries[at] = (id, event),
            None if entries.len() == MAX_FATAL_FAULTS => {
                return Err(Refusal::TooManyFaults { check: event.check_name });
            }
            None => entries.push((id, event)),
        }
    }
    Ok(entries)
}

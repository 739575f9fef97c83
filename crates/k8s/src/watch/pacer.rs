//! Bounds how often one node's `NodeHealth` is taken in, and with that the writes that it can make us do.
//!
//! A report that comes too soon waits, and a later one takes its place. That is no worse than a slow watch: whatever
//! disrupts reads the report afresh.

use std::collections::BTreeMap;
use std::time::Duration;

use haulout_controller::Kind;
use tokio::time::Instant;

use crate::watch::{Content, Event, Update};

/// So many are taken at once, and after that one in each `INTERVAL`.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pacer {
    /// By node, when it will have its whole burst again.
    rested: BTreeMap<String, Instant>,
    /// By node, each with its time.
    waiting: BTreeMap<String, (Instant, Update)>,
    is_listing: bool,
}

impl Pacer {
    /// `event`, unless it has to wait.
    pub fn admit(&mut self, event: Event, now: Instant) -> Option<Event> {
        match event {
            Event::Update(update) if update.key.kind == Kind::Health && !self.is_listing => {
                return self.pace(update, now).map(Event::Update);
            }
            // A list shows all that was waiting, and what it does not show is taken to be deleted.
            Event::ListBegins(Kind::Health) => *self = Self { is_listing: true, ..Self::default() },
            Event::ListEnds(Kind::Health) => self.is_listing = false,
            _ => {}
        }
        Some(event)
    }

    fn pace(&mut self, update: Update, now: Instant) -> Option<Update> {
        let earlier = self.waiting.remove(&update.key.name);
        // An agent may not delete its report.
        if matches!(update.content, Content::Absent) {
            self.rested.remove(&update.key.name);
            return Some(update);
        }
        let due = earlier.map(|(due, _)| due).unwrap_or_else(|| {
            let rested = self.rested.entry(update.key.name.clone()).or_insert(now);
            *rested = now.max(*rested) + INTERVAL;
            now + rested.duration_since(now).saturating_sub(INTERVAL * BURST)
        });
        if due <= now {
            return Some(update);
        }
        self.waiting.insert(update.key.name.clone(), (due, update));
        None
    }

    /// The reports whose time has come.
    pub fn due(&mut self, now: Instant) -> impl Iterator<Item = Event> {
        self.waiting.extract_if(.., move |_, (due, _)| *due <= now).map(|(_, (_, update))| Event::Update(update))
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.waiting.values().map(|(due, _)| *due).min()
    }
}

use std::collections::BTreeMap;

use jiff::Timestamp;

/// What is yet to happen. Events of one moment come in the order in which they were added.
pub struct Agenda<E> {
    events: BTreeMap<(Timestamp, usize), E>,
    serial: usize,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { events: BTreeMap::new(), serial: 0 }
    }

    pub fn add(&mut self, at: Timestamp, event: E) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    pub fn next_moment(&self) -> Option<Timestamp> {
        self.events.keys().next().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<E> {
        self.events.first_entry().filter(|event| event.key().0 <= now).map(|event| event.remove())
    }
}

use std::cell::Cell;

use jiff::Timestamp;

/// The time of a plan. It remembers the first deadline that it was asked about, so that no wait lacks its timer.
pub(crate) struct Clock {
    now: Timestamp,
    next: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: Cell::new(None) }
    }

    /// Whether `time` has come. If not, the node is planned again when it does.
    pub fn reached(&self, time: Timestamp) -> bool {
        if self.now < time {
            self.next.set(Some(self.next.get().map_or(time, |earlier| earlier.min(time))));
        }
        self.now >= time
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next.get()
    }
}

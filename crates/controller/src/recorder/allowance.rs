//! How many entries a node may have for what Haulout has no part in, such as a fault that flaps.

use haulout_planner::after;
use haulout_planner::history::{ALLOWANCE_PERIOD, EntryType, News, entry};
use jiff::Timestamp;

/// In a day.
const ALLOWANCE: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub until: Timestamp,
    pub left: usize,
    pub is_exceeded: bool,
}

impl Allowance {
    pub fn new(now: Timestamp) -> Self {
        Self { until: after(now, ALLOWANCE_PERIOD), left: ALLOWANCE, is_exceeded: false }
    }

    /// The first time that it falls short, an entry says so.
    pub fn spend(mut self, news: &mut News, now: Timestamp) -> Self {
        if news.is_cut_short && !std::mem::replace(&mut self.is_exceeded, true) {
            let message = format!("the node has had so many entries that others are left out until {:.0}", self.until);
            news.entries.push(entry(EntryType::Omitted, now, &message));
        }
        Self { left: self.left - news.spent, ..self }
    }
}

//! When planned work may begin.

use std::hash::{Hash, Hasher};

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub zone: TimeZone,
    /// With none, any time will do.
    pub windows: Vec<Window>,
    pub freezes: Vec<Freeze>,
    /// Repairs and people's requests keep to it too.
    pub binds_repairs: bool,
}

/// By the wall clock, so it is an hour longer or shorter on the night when the clocks change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The days on which it opens.
    pub days: Vec<Weekday>,
    pub start: Time,
    /// On the next day, unless it is later than `start`.
    pub end: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Freeze {
    pub from: Timestamp,
    pub until: Timestamp,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening<'a> {
    Open { until: Option<Timestamp> },
    Closed { until: Option<Timestamp>, freeze: Option<&'a Freeze> },
}

impl Hash for Calendar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.zone.iana_name(), &self.windows, &self.freezes, self.binds_repairs).hash(state);
    }
}

impl Calendar {
    pub fn at(&self, now: Timestamp) -> Opening<'_> {
        let opens = self.next_opening(now);
        if opens != Some(now) {
            return Opening::Closed { until: opens, freeze: self.freeze_at(now) };
        }
        let window_ends = self.spans(now).filter(|(start, _)| *start <= now).map(|(_, end)| end).max();
        let freezes = self.freezes.iter().map(|freeze| freeze.from).filter(|from| *from > now);
        Opening::Open { until: freezes.chain(window_ends).min() }
    }

    fn freeze_at(&self, time: Timestamp) -> Option<&Freeze> {
        self.freezes.iter().find(|freeze| (freeze.from..freeze.until).contains(&time))
    }

    /// Each turn of the loop passes a freeze, so it ends.
    fn next_opening(&self, mut time: Timestamp) -> Option<Timestamp> {
        loop {
            if !self.windows.is_empty() {
                time = self.spans(time).map(|(start, _)| start.max(time)).min()?;
            }
            match self.freeze_at(time) {
                Some(freeze) => time = freeze.until,
                None => return Some(time),
            }
        }
    }

    /// The windows that have not ended by `time`. A change of the clocks can swallow one, so it looks two weeks ahead.
    fn spans(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let yesterday = self.zone.to_datetime(time).date().yesterday().ok();
        let dates = yesterday.into_iter().flat_map(|date| date.series(1.day()).take(16));
        let spans = dates.flat_map(move |date| {
            self.windows.iter().filter(move |window| window.days.contains(&date.weekday())).filter_map(move |window| {
                let last_day = if window.end > window.start { date } else { date.tomorrow().ok()? };
                let start = self.zone.to_timestamp(date.to_datetime(window.start)).ok()?;
                Some((start, self.zone.to_timestamp(last_day.to_datetime(window.end)).ok()?))
            })
        });
        spans.filter(move |(start, end)| start < end && time < *end)
    }
}

//! Reading what the world's operator has recorded.

use haulout_planner::history::{Availability, Entry, EntryType, Tally, subject};
use jiff::Timestamp;

use super::World;

impl World {
    pub fn recorded(&self, node: &str) -> Vec<Entry> {
        self.cluster.histories(node).flat_map(|history| history.entries.clone()).collect()
    }

    pub fn kinds(&self, node: &str) -> Vec<EntryType> {
        self.recorded(node).iter().map(|entry| entry.kind).collect()
    }

    pub fn all(&self, kind: EntryType) -> Vec<Entry> {
        self.recorded("n0").into_iter().filter(|entry| entry.kind == kind && !entry.continued).collect()
    }

    #[track_caller]
    pub fn only(&self, kind: EntryType) -> Entry {
        let [entry] = &self.all(kind)[..] else { panic!("not one {kind:?} in {:#?}", self.recorded("n0")) };
        entry.clone()
    }

    pub fn tally(&self, since: Timestamp, until: Timestamp) -> Tally {
        let mut tally = Tally::new(since, until);
        for name in self.names() {
            self.facts(&name).node.iter().for_each(|node| tally.add_node(&subject(node, self.cluster.config())));
            self.cluster.histories(&name).for_each(|history| tally.add_history(history));
        }
        tally
    }

    pub fn hours_out(&self) -> Availability {
        self.tally(Timestamp::UNIX_EPOCH, self.now).report()
    }
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= expected / 100.0, "{actual} is not within 1% of {expected}");
}

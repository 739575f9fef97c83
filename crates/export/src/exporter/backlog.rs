//! Which sink still lacks what. It holds names and hashes, and only for objects that are not marked as exported.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::History;
use crate::Entry;

pub struct Backlog {
    objects: HashMap<String, Tracked>,
    /// Objects' names, for each sink.
    queues: Vec<VecDeque<String>>,
}

struct Tracked {
    sinks: Vec<Progress>,
    is_listed: bool,
}

#[derive(Clone, Default)]
struct Progress {
    sent: Vec<u64>,
    is_queued: bool,
}

impl Backlog {
    pub fn new(sinks: usize) -> Self {
        Self { objects: HashMap::new(), queues: vec![VecDeque::new(); sinks] }
    }

    pub fn observe(&mut self, history: &History) {
        let sinks = self.queues.len();
        let new = || Tracked { sinks: vec![Progress::default(); sinks], is_listed: true };
        self.objects.entry(history.name.clone()).or_insert_with(new).is_listed = true;
        let lacking: Vec<_> = (0..sinks).filter(|sink| self.unsent(*sink, history).next().is_some()).collect();
        // Everything was sent, so only the mark is missing.
        if lacking.is_empty() && history.is_closed {
            self.enqueue(0, &history.name);
        }
        lacking.into_iter().for_each(|sink| self.enqueue(sink, &history.name));
    }

    pub fn enqueue(&mut self, sink: usize, name: &str) {
        if let Some(tracked) = self.objects.get_mut(name)
            && !std::mem::replace(&mut tracked.sinks[sink].is_queued, true)
        {
            self.queues[sink].push_back(name.to_owned());
        }
    }

    pub fn next(&mut self, sink: usize) -> Option<String> {
        let name = self.queues[sink].pop_front()?;
        if let Some(tracked) = self.objects.get_mut(&name) {
            tracked.sinks[sink].is_queued = false;
        }
        Some(name)
    }

    pub fn unsent<'a>(&self, sink: usize, history: &'a History) -> impl Iterator<Item = &'a Entry> {
        let sent = self.objects.get(&history.name).map_or(&[][..], |tracked| &tracked.sinks[sink].sent);
        history.entries.iter().filter(move |entry| !sent.contains(&fingerprint(entry)))
    }

    /// Says whether every sink now has all of `history`.
    pub fn record_sent(&mut self, sink: usize, history: &History) -> bool {
        if let Some(tracked) = self.objects.get_mut(&history.name) {
            tracked.sinks[sink].sent = history.entries.iter().map(fingerprint).collect();
        }
        (0..self.queues.len()).all(|sink| self.unsent(sink, history).next().is_none())
    }

    pub fn forget(&mut self, name: &str) {
        let Some(tracked) = self.objects.remove(name) else { return };
        for (queue, _) in self.queues.iter_mut().zip(tracked.sinks).filter(|(_, progress)| progress.is_queued) {
            queue.retain(|queued| queued != name);
        }
    }

    pub fn start_listing(&mut self) {
        self.objects.values_mut().for_each(|tracked| tracked.is_listed = false);
    }

    /// Forgets what was deleted while the watch was down.
    pub fn end_listing(&mut self) {
        self.objects.retain(|_, tracked| tracked.is_listed);
        self.queues.iter_mut().for_each(|queue| queue.retain(|name| self.objects.contains_key(name)));
    }
}

/// An id covers the object's UID, so nothing that was sent counts for a later object of the same name.
fn fingerprint(entry: &Entry) -> u64 {
    let mut hasher = DefaultHasher::new();
    entry.id().hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::incidents::tests::history;

    const TIME: &str = "2026-01-01T00:00:00Z";

    #[test]
    fn each_sink_is_sent_only_what_it_lacks() {
        let cordoned = history("one", "", json!({"quarantineTime": TIME}));
        let drained = history("one", "", json!({"quarantineTime": TIME, "drainTime": TIME}));
        let mut backlog = Backlog::new(2);
        backlog.observe(&cordoned);
        assert!(backlog.next(0).is_some() && !backlog.record_sent(0, &cordoned));
        backlog.observe(&cordoned);
        assert_eq!(backlog.next(0), None);

        backlog.observe(&drained);
        assert_eq!([0, 1].map(|sink| backlog.unsent(sink, &drained).count()), [1, 2]);
        assert_eq!(backlog.queues, [["gpu-1-a"], ["gpu-1-a"]]);
        assert!(!backlog.record_sent(0, &drained) && backlog.record_sent(1, &drained));
        assert_eq!(backlog.unsent(0, &history("two", "", json!({"quarantineTime": TIME}))).count(), 1);
    }

    #[test]
    fn a_deleted_incident_leaves_nothing_behind() {
        let deletions: [fn(&mut Backlog); 2] = [
            |backlog| backlog.forget("gpu-1-a"),
            |backlog| {
                backlog.start_listing();
                backlog.end_listing();
            },
        ];
        for delete in deletions {
            let mut backlog = Backlog::new(1);
            backlog.observe(&history("one", "", json!({"quarantineTime": TIME})));
            delete(&mut backlog);
            backlog.enqueue(0, "gpu-1-a");
            assert!(backlog.objects.is_empty() && backlog.next(0).is_none());
        }
    }
}

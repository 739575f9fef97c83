//! What to tell one receiver, and when. Nothing here does I/O or reads a clock.
//!
//! There is no queue. A message is the difference between what is wrong now and what the receiver has been told, so a
//! receiver that was dead for a day gets one message, and a true one.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use haulout_controller::{Problem, Problems, Subject};
use tokio::time::Instant;

use super::announced::Announced;

/// How long a problem, or its end, must last to be told of.
const SETTLE: Duration = Duration::from_secs(5);
/// How much longer it waits for others that keep coming.
const GATHER: Duration = Duration::from_secs(25);
/// A problem that is back this soon after its end was announced is flapping.
const FLAP_MEMORY: Duration = Duration::from_hours(1);
/// How long the end of such a problem must last.
const FLAP_SETTLE: Duration = Duration::from_mins(30);
/// After a burst of messages, a receiver gets one in each interval. That is also the longest wait for a retry.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// What the announced nodes may take of a ConfigMap's 1 MiB.
const MAX_ANNOUNCED_BYTES: usize = 768 * 1024;

/// One message. With nothing in it, it shows that the address works.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct News {
    pub begun: BTreeMap<Subject, Problem>,
    pub ended: BTreeSet<Subject>,
}

pub struct Tracker {
    policy: String,
    pub announced: Announced,
    /// Since when the truth about each subject has differed from what was announced.
    changes: BTreeMap<Subject, Instant>,
    /// When each recent end was announced.
    ends: BTreeMap<Subject, Instant>,
    /// When the receiver will have its whole burst again.
    rested: Instant,
    /// After a failure: the wait, and when it is over.
    retry: Option<(Duration, Instant)>,
}

fn stored_size(subject: &Subject) -> usize {
    subject.name().len() + r#"{"kind":"rollout","name":""},"#.len()
}

impl Tracker {
    pub fn new(policy: &str, announced: Announced, now: Instant) -> Self {
        let (changes, ends) = Default::default();
        Self { policy: policy.to_owned(), announced, changes, ends, rested: now, retry: None }
    }

    /// Takes note of what is wrong now, and says when the next message is due.
    pub fn observe(&mut self, problems: &Problems, now: Instant) -> Option<Instant> {
        let open = &self.announced.open;
        let ours = problems.open.iter().filter(|(_, problem)| problem.pools.contains(&self.policy));
        let mut size: usize = open.iter().map(stored_size).sum();
        let begun = ours.map(|(subject, _)| subject).filter(|subject| !open.contains(subject)).take_while(|subject| {
            size += stored_size(subject);
            size <= MAX_ANNOUNCED_BYTES || !matches!(subject, Subject::Node(_))
        });
        // A node that has only moved to another pool has not recovered.
        let ended = open.iter().filter(|it| !problems.open.contains_key(it) && !problems.unknown.contains(it));
        self.changes = begun.chain(ended).map(|it| (it.clone(), *self.changes.get(it).unwrap_or(&now))).collect();
        self.ends.retain(|subject, at| open.contains(subject) || now < *at + FLAP_MEMORY);

        let is_unproven = self.announced.messages == 0 || self.announced.failure.is_some();
        let ready = if is_unproven { now } else { self.gathered_at()? };
        let paced = self.rested.checked_sub(INTERVAL * (BURST - 1));
        [Some(ready), paced, self.retry.map(|(_, at)| at)].into_iter().flatten().max()
    }

    /// Each change, with the time at which it will have lasted long enough.
    fn settling(&self) -> impl Iterator<Item = (&Subject, Instant)> {
        self.changes.iter().map(|(subject, since)| {
            let is_flapping = self.announced.open.contains(subject) && self.ends.contains_key(subject);
            (subject, *since + if is_flapping { FLAP_SETTLE } else { SETTLE })
        })
    }

    fn gathered_at(&self) -> Option<Instant> {
        let times = || self.settling().map(|(_, at)| at);
        let first = times().min()?;
        times().filter(|at| *at <= first + GATHER).max()
    }

    /// The message to send, of the `problems` that were last observed.
    pub fn news(&self, problems: &Problems, now: Instant) -> News {
        let mut news = News::default();
        for (subject, _) in self.settling().filter(|(_, at)| *at <= now) {
            match problems.open.get(subject) {
                Some(problem) => _ = news.begun.insert(subject.clone(), problem.clone()),
                None => _ = news.ended.insert(subject.clone()),
            }
        }
        news
    }

    pub fn delivered(&mut self, News { begun, ended }: News, now: Instant) {
        self.changes.retain(|subject, _| !begun.contains_key(subject) && !ended.contains(subject));
        self.announced.open.retain(|subject| !ended.contains(subject));
        self.announced.open.extend(begun.into_keys());
        self.ends.extend(ended.into_iter().map(|subject| (subject, now)));
        (self.announced.messages, self.announced.failure) = (self.announced.messages.saturating_add(1), None);
        (self.rested, self.retry) = (self.rested.max(now) + INTERVAL, None);
    }

    pub fn failed(&mut self, cause: String, now: Instant) {
        let wait = self.retry.map_or(FIRST_RETRY, |(wait, _)| INTERVAL.min(wait * 2));
        (self.announced.failure, self.retry) = (Some(cause), Some((wait, now + wait)));
    }
}

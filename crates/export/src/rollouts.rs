//! Exports the times that a rollout had a node. No object holds them for long, so they wait in memory.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};
use tokio::task::JoinSet;

use crate::backoff::Backoff;
use crate::{Entry, RolloutEntry, Sinks};

/// More than the annotations of 5,000 nodes hold.
const QUEUE: usize = 32_768;
const BATCH: usize = 100;
/// How far back a new leader sends entries again.
const RESENT: SignedDuration = SignedDuration::from_hours(24);

/// Each sink reads the one queue at its own pace.
pub struct RolloutQueue {
    queue: Sender<Arc<Entry>>,
    has_resent: bool,
    _tasks: JoinSet<()>,
}

impl RolloutQueue {
    /// `None` if no sink takes our work.
    pub fn start(sinks: &Sinks) -> Option<Self> {
        let names = Some(sinks.names_for_work()).filter(|names| !names.is_empty())?;
        let queue = Sender::new(QUEUE);
        let tasks = names.into_iter().map(|sink| serve(sinks.clone(), sink, queue.subscribe())).collect();
        Some(Self { queue, has_resent: false, _tasks: tasks })
    }

    /// Never waits. The first call gives all that the Nodes have, and each later one what is new.
    pub fn push(&mut self, mut entries: Vec<RolloutEntry>, now: Timestamp) {
        if !std::mem::replace(&mut self.has_resent, true) {
            keep_recent(&mut entries, now);
        }
        for entry in entries {
            _ = self.queue.send(Arc::new(Entry::Rollout { id: entry.id(), entry }));
        }
    }
}

/// Counts back from the newest entry, so that it does not matter how long there was no leader.
fn keep_recent(entries: &mut Vec<RolloutEntry>, now: Timestamp) {
    let newest = entries.iter().map(|entry| entry.ended).filter(|ended| *ended <= now).max().unwrap_or(now);
    entries.retain(|entry| newest.duration_since(entry.ended) <= RESENT);
}

async fn serve(sinks: Sinks, sink: &'static str, mut queue: Receiver<Arc<Entry>>) {
    while let Some(batch) = next_batch(sink, &mut queue).await {
        let mut backoff = Backoff::default();
        while let Err(error) = sinks.send(sink, &batch).await {
            tracing::warn!(error = format!("{error:#}"), "will export rollouts again in {:?}", backoff.delay);
            backoff.wait().await;
        }
    }
}

/// `None` once the queue has been dropped.
async fn next_batch(sink: &str, queue: &mut Receiver<Arc<Entry>>) -> Option<Vec<Entry>> {
    let mut batch = Vec::new();
    while batch.is_empty() || batch.len() < BATCH && !queue.is_empty() {
        match queue.recv().await {
            Ok(entry) => batch.push(Arc::unwrap_or_clone(entry)),
            Err(RecvError::Closed) => return None,
            Err(RecvError::Lagged(count)) => {
                tracing::warn!(sink, count, "the sink fell too far behind, so it lacks some entries of rollouts");
            }
        }
    }
    Some(batch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended_at(hour: i64) -> RolloutEntry {
        RolloutEntry { ended: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour), ..RolloutEntry::default() }
    }

    #[test]
    fn a_new_leader_resends_the_last_day_of_work_however_long_ago_that_was() {
        let mut entries = [75, 76, 100, 9000].map(ended_at).to_vec();
        keep_recent(&mut entries, ended_at(500).ended);
        assert_eq!(entries, [76, 100, 9000].map(ended_at));
    }

    #[test]
    fn an_id_depends_on_the_entry_alone() {
        let entry = RolloutEntry { node_uid: "one".into(), rollout: "tuning".into(), ..ended_at(1) };
        assert_eq!(entry.id(), "db9b9997-9e3c-892e-abd2-e825e920858d");
        assert_ne!(entry.id(), RolloutEntry { node_uid: "two".into(), ..entry.clone() }.id());
    }

    #[tokio::test]
    async fn a_dead_sink_loses_only_the_oldest_beyond_the_limit() {
        let (queue, mut dead) = tokio::sync::broadcast::channel(QUEUE);
        let mut rollouts = RolloutQueue { queue, has_resent: true, _tasks: JoinSet::new() };
        rollouts.push((0..QUEUE as i64 + 7).map(ended_at).collect(), Timestamp::MAX);
        drop(rollouts);
        let mut times = Vec::new();
        while let Some(batch) = next_batch("dead", &mut dead).await {
            times.extend(batch.iter().map(Entry::time));
        }
        assert_eq!((times.len(), times[0]), (QUEUE, ended_at(7).ended));
    }
}

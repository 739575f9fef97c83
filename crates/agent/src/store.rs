//! The one writer of the ledger and the journal. Changes that arrive during a commit share the next one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use haulout_health::{HealthEvent, Ledger, Monitor, Refusal, Repeats};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::boot::Boot;
use crate::journal::{Entry, Journal, Segment};
use crate::patterns::{Facts, Patterns};
use crate::state_dir::StateDir;

const TIDY_INTERVAL: Duration = Duration::from_hours(1);
/// Changes that may wait for a commit. Further callers wait for room.
const QUEUE: usize = 256;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Disk(String),
    #[error("the agent is stopping; send the batch again when it is back")]
    Closed,
}

/// An edit of the ledger, given the boot ID and the time of its commit. It returns the events to journal. One that
/// fails must change nothing.
type Change = Box<dyn FnOnce(&mut Ledger, &str, Timestamp) -> Result<Vec<HealthEvent>, Refusal> + Send>;

/// What must be on disk for a commit to succeed.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Ledger,
    /// For a sender that can send again.
    JournalToo,
}

enum Request {
    Commit(Change, Needs, oneshot::Sender<Result<(), Error>>),
    Close,
}

/// What is on disk.
#[derive(Clone)]
pub(crate) struct Committed {
    pub ledger: Arc<Ledger>,
    /// Why the last write of the ledger failed, if it did.
    pub failure: Option<String>,
    pub journal_failure: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Store {
    requests: mpsc::Sender<Request>,
    committed: watch::Receiver<Committed>,
    segments: watch::Receiver<Vec<Segment>>,
    pub facts: watch::Sender<Facts>,
}

impl Store {
    /// Starts the writer. It ends, and unlocks the folder, when the store is closed or its last handle is dropped.
    pub fn spawn(dir: StateDir, ledger: Ledger, journal: Journal, boot: Arc<Boot>) -> (Self, JoinHandle<()>) {
        let (requests, queue) = mpsc::channel(QUEUE);
        let committed =
            watch::Sender::new(Committed { ledger: Arc::new(ledger), failure: None, journal_failure: None });
        let segments = watch::Sender::new(journal.segments().to_vec());
        let (told, facts) = watch::channel(Facts::default());
        let store = Self { requests, committed: committed.subscribe(), segments: segments.subscribe(), facts: told };
        let (repeats, patterns) = Default::default();
        let writer = Writer { dir, journal, repeats, patterns, facts, boot, committed, segments };
        (store, tokio::task::spawn_blocking(move || writer.run(queue)))
    }

    /// Folds a batch into the ledger and journals it, and returns once both are on disk.
    pub async fn record(&self, events: Vec<HealthEvent>) -> Result<(), Error> {
        let change: Change =
            Box::new(|ledger, boot_id, now| ledger.record(events.clone(), boot_id, now).map(|()| events));
        self.commit(change, Needs::JournalToo).await
    }

    /// The same for a built-in monitor, with its notes. What does not fit is left out.
    ///
    /// A failing journal costs only the export of these events. To wait for it would keep the monitor from the next fault.
    pub async fn record_own(
        &self,
        monitor: Monitor,
        mut events: Vec<HealthEvent>,
        notes: Arc<Value>,
    ) -> Result<(), Error> {
        let change: Change = Box::new(move |ledger, boot_id, now| {
            ledger.set_notes(&monitor.to_string(), notes);
            if let Some(refusal) = ledger.record_what_fits(&mut events, boot_id, now) {
                tracing::warn!(%monitor, "leaving out some events: {refusal}");
            }
            Ok(events)
        });
        self.commit(change, Needs::Ledger).await
    }

    /// Journals a batch that the hub has taken.
    ///
    /// Its recoveries on `node` apply here too: the hub cannot see a fault that we have not published yet.
    pub async fn journal(&self, events: Vec<HealthEvent>, node: String) -> Result<(), Error> {
        let change: Change = Box::new(move |ledger, _, _| {
            let recoveries: Vec<_> = events.iter().filter(|it| it.node_name == node && it.is_actionable()).collect();
            let ended =
                ledger.health().faults.iter().filter(|it| recoveries.iter().any(|event| event.clears(&it.event)));
            ledger.close(&ended.map(|fault| fault.id.clone()).collect::<Vec<_>>());
            Ok(events)
        });
        self.commit(change, Needs::JournalToo).await
    }

    /// Applies `edit`, and returns its result once the ledger is on disk.
    pub async fn edit<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Ledger, &str, Timestamp) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, result) = oneshot::channel();
        let change: Change = Box::new(|ledger, boot_id, now| {
            let _ = reply.send(edit(ledger, boot_id, now));
            Ok(Vec::new())
        });
        self.commit(change, Needs::Ledger).await?;
        result.await.map_err(|_| Error::Closed)
    }

    /// Commits whatever is queued. False once the store is closed.
    pub async fn flush(&self) -> bool {
        !matches!(self.edit(|_, _, _| ()).await, Err(Error::Closed))
    }

    /// Every commit trims the journal. This makes one now and then on a node that has nothing to report.
    pub async fn keep_tidy(&self) {
        while self.flush().await {
            tokio::time::sleep(TIDY_INTERVAL).await;
        }
    }

    pub fn committed(&self) -> Committed {
        self.committed.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Committed> {
        self.committed.clone()
    }

    /// The part of the journal that is on disk.
    pub fn segments(&self) -> watch::Receiver<Vec<Segment>> {
        self.segments.clone()
    }

    pub async fn close(&self) {
        // An error means that the writer has ended already.
        let _ = self.requests.send(Request::Close).await;
    }

    async fn commit(&self, change: Change, needs: Needs) -> Result<(), Error> {
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request::Commit(change, needs, reply)).await.map_err(|_| Error::Closed)?;
        outcome.await.map_err(|_| Error::Closed)?
    }
}

struct Writer {
    dir: StateDir,
    journal: Journal,
    repeats: Repeats,
    patterns: Patterns,
    facts: watch::Receiver<Facts>,
    boot: Arc<Boot>,
    committed: watch::Sender<Committed>,
    segments: watch::Sender<Vec<Segment>>,
}

impl Writer {
    fn run(mut self, mut queue: mpsc::Receiver<Request>) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, QUEUE) > 0 {
            let mut ledger = Ledger::clone(&self.committed.borrow().ledger);
            let (boot_id, now) = (self.boot.id(), Timestamp::now());
            let (mut replies, mut events) = (Vec::new(), Vec::new());
            for request in group.drain(..) {
                match request {
                    Request::Commit(change, needs, reply) => {
                        let outcome = change(&mut ledger, &boot_id, now);
                        let has_events = outcome.as_ref().is_ok_and(|batch| !batch.is_empty());
                        let awaits_journal = has_events && needs == Needs::JournalToo;
                        replies.push((reply, awaits_journal, outcome.map(|batch| events.extend(batch))));
                    }
                    Request::Close => queue.close(),
                }
            }
            let facts = self.facts.borrow().clone();
            let about_us = events.iter().filter(|event| event.node_name == self.dir.node());
            let found = self.patterns.step(&mut ledger, about_us, facts.at(&boot_id, now));
            events.extend(found);
            // The ledger goes first: a fault is acted on even while the journal cannot be written.
            let saved = self.save(ledger).inspect_err(|_| self.patterns.roll_back());
            let journaled = saved.clone().and_then(|()| self.append(events, now));
            self.trim();
            for (reply, awaits_journal, outcome) in replies {
                let stored = if awaits_journal { &journaled } else { &saved };
                // A caller that gave up was not acknowledged, and will send again.
                let _ = reply.send(outcome.map_err(Error::from).and(stored.clone()));
            }
        }
    }

    fn save(&self, ledger: Ledger) -> Result<(), Error> {
        let before = self.committed.borrow().clone();
        // After a failure the file may be ahead of us, so even an unchanged ledger has to be written.
        if ledger == *before.ledger && before.failure.is_none() {
            return Ok(());
        }
        if let Err(error) = self.dir.save(&ledger) {
            let failure = format!("cannot write to {}: {error}; free or fix that disk", self.dir.path().display());
            if before.failure.is_none() {
                tracing::error!("not acknowledging health events: {failure}");
            }
            self.committed.send_modify(|committed| committed.failure = Some(failure.clone()));
            return Err(Error::Disk(failure));
        }
        log_fatal_faults(&before.ledger, &ledger);
        self.committed.send_replace(Committed { ledger: Arc::new(ledger), failure: None, ..before });
        Ok(())
    }

    fn append(&mut self, events: Vec<HealthEvent>, now: Timestamp) -> Result<(), Error> {
        if events.is_empty() {
            return Ok(());
        }
        let before = self.committed.borrow().clone();
        let entry = |mut event| {
            self.repeats.mark(&mut event, before.ledger.dedup(), now);
            Entry { id: uuid::Uuid::new_v4().to_string(), received: now, event }
        };
        let entries: Vec<_> = events.into_iter().map(entry).collect();
        let failure = self.journal.append(&entries, now.into()).err().map(|error| {
            // What is sent again must not pass for a repeat of what was never kept.
            self.repeats = Repeats::default();
            format!("cannot write to {}: {error}; free or fix that disk", self.journal.folder().display())
        });
        if failure != before.journal_failure {
            failure.iter().for_each(|failure| tracing::error!("not acknowledging health events: {failure}"));
            self.committed.send_modify(|committed| committed.journal_failure.clone_from(&failure));
        }
        failure.map_or(Ok(()), |failure| Err(Error::Disk(failure)))
    }

    fn trim(&mut self) {
        if let Err(error) = self.journal.trim(SystemTime::now()) {
            tracing::warn!(%error, "cannot drop the journal's oldest segment");
        }
        if *self.segments.borrow() != self.journal.segments() {
            self.segments.send_replace(self.journal.segments().to_vec());
        }
    }
}

fn log_fatal_faults(before: &Ledger, after: &Ledger) {
    let lacks = |ledger: &Ledger, id: &str| ledger.health().fatal().all(|fault| fault.id != id);
    for fault in before.health().fatal().filter(|fault| lacks(after, &fault.id)) {
        tracing::info!(id = fault.id, fault = fault.event.summary(), "fatal fault ended");
    }
    for fault in after.health().fatal().filter(|fault| lacks(before, &fault.id)) {
        let action = fault.event.recommended_action;
        tracing::warn!(id = fault.id, fault = fault.event.summary(), %action, "fatal fault opened");
    }
}

//! The ledger's one writer. Changes that arrive during a commit share the next one.

use std::sync::Arc;

use haulout_health::{Ledger, Refusal};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::boot::Boot;
use crate::state_dir::StateDir;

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

/// An edit of the ledger, given the boot ID and the time of its commit. One that fails must change nothing.
type Change = Box<dyn FnOnce(&mut Ledger, &str, Timestamp) -> Result<(), Refusal> + Send>;

enum Request {
    Commit(Change, oneshot::Sender<Result<(), Error>>),
    Close,
}

/// What is on disk.
#[derive(Clone)]
pub(crate) struct Committed {
    pub ledger: Arc<Ledger>,
    /// Why the last commit failed, if it did.
    pub failure: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Store {
    requests: mpsc::Sender<Request>,
    committed: watch::Receiver<Committed>,
}

impl Store {
    /// Starts the writer. It ends, and unlocks the folder, when the store is closed or its last handle is dropped.
    pub fn spawn(dir: StateDir, ledger: Ledger, boot: Arc<Boot>) -> (Self, JoinHandle<()>) {
        let (requests, queue) = mpsc::channel(QUEUE);
        let (announce, committed) = watch::channel(Committed { ledger: Arc::new(ledger), failure: None });
        let writer = Writer { dir, boot, committed: announce };
        (Self { requests, committed }, tokio::task::spawn_blocking(move || writer.run(queue)))
    }

    /// Applies `change`, and returns once the result is on disk.
    pub async fn commit(
        &self,
        change: impl FnOnce(&mut Ledger, &str, Timestamp) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Error> {
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request::Commit(Box::new(change), reply)).await.map_err(|_| Error::Closed)?;
        outcome.await.map_err(|_| Error::Closed)?
    }

    pub fn committed(&self) -> Committed {
        self.committed.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Committed> {
        self.committed.clone()
    }

    pub async fn close(&self) {
        // An error means that the writer has ended already.
        let _ = self.requests.send(Request::Close).await;
    }
}

struct Writer {
    dir: StateDir,
    boot: Arc<Boot>,
    committed: watch::Sender<Committed>,
}

impl Writer {
    fn run(self, mut queue: mpsc::Receiver<Request>) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, QUEUE) > 0 {
            let mut ledger = Ledger::clone(&self.committed.borrow().ledger);
            let (boot_id, now) = (self.boot.id(), Timestamp::now());
            let mut replies = Vec::new();
            for request in group.drain(..) {
                match request {
                    Request::Commit(change, reply) => replies.push((reply, change(&mut ledger, &boot_id, now))),
                    Request::Close => queue.close(),
                }
            }
            let saved = self.save(ledger);
            for (reply, outcome) in replies {
                // A caller that gave up was not acknowledged, and will send again.
                let _ = reply.send(outcome.map_err(Error::from).and(saved.clone()));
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
            let failure = format!("cannot write to {}: {error}; free or mend that disk", self.dir.path().display());
            if before.failure.is_none() {
                tracing::error!("not acknowledging health events: {failure}");
            }
            self.committed.send_modify(|committed| committed.failure = Some(failure.clone()));
            return Err(Error::Disk(failure));
        }
        log_fatal_faults(&before.ledger, &ledger);
        self.committed.send_replace(Committed { ledger: Arc::new(ledger), failure: None });
        Ok(())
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

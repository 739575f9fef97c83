//! Sends the journal to each sink, through the hub. Each sink has its own cursor, so a dead one stalls no other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::hub::Hub;
use crate::journal::{Cursor, Position, Segment};
use crate::metrics::Metrics;
use crate::surroundings::HubState;

/// Lets a burst of events share a connection.
const LINGER: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct Exporter {
    pub hub: Hub,
    pub directory: watch::Receiver<HubState>,
    pub folder: PathBuf,
    pub segments: watch::Receiver<Vec<Segment>>,
    pub metrics: Metrics,
}

impl Exporter {
    /// Keeps one task for each sink that the hub names.
    pub async fn run(mut self) {
        let mut tasks = BTreeMap::new();
        loop {
            let sinks = self.directory.borrow_and_update().directory().map(|hub| hub.sinks.clone()).unwrap_or_default();
            for (sink, _) in tasks.extract_if(.., |sink, _| !sinks.contains(sink)) {
                self.metrics.backlog.remove(&[("sink", sink)]);
            }
            for sink in sinks {
                let start = |sink: &String| AbortOnDropHandle::new(tokio::spawn(self.clone().feed(sink.clone())));
                tasks.entry(sink).or_insert_with_key(start);
            }
            if self.directory.changed().await.is_err() {
                return;
            }
        }
    }

    async fn feed(mut self, sink: String) {
        let cursor = Cursor::new(&self.folder, &sink);
        let mut position = cursor.load();
        let mut delay = FIRST_RETRY;
        loop {
            match self.send_next(&sink, &cursor, &mut position).await {
                Ok(true) => delay = FIRST_RETRY,
                Ok(false) if self.segments.changed().await.is_ok() => sleep(LINGER).await,
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!(sink, ?delay, "cannot export, and will try again: {error:#}");
                    sleep(jittered(delay)).await;
                    delay = LAST_RETRY.min(delay * 2);
                }
            }
        }
    }

    /// Returns whether there was anything to send.
    async fn send_next(&mut self, sink: &str, cursor: &Cursor, position: &mut Position) -> anyhow::Result<bool> {
        let (segments, from) = (self.segments.borrow_and_update().clone(), *position);
        let label = [("sink", sink.to_owned())];
        self.metrics.backlog.get_or_create(&label).set(from.backlog(&segments) as i64);
        let reader = cursor.clone();
        let read = spawn_blocking(move || reader.read(from, &segments)).await?;
        let Some(batch) = read.context("reading the journal failed")? else { return Ok(false) };

        if !batch.entries.is_empty() {
            let directory = self.directory.borrow().directory().cloned().context("there is no hub")?;
            let sent = self.hub.export(&directory, sink, batch.entries).await;
            sent.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
        }
        if batch.unreadable > 0 {
            tracing::warn!(sink, count = batch.unreadable, "passed over torn or unreadable parts of the journal");
        }
        *position = batch.next;
        let (writer, next) = (cursor.clone(), batch.next);
        spawn_blocking(move || writer.save(next)).await?.context("saving the cursor failed")?;
        Ok(true)
    }
}

/// Between half of `delay` and all of it, so that a fleet does not return in step.
fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 510.0)
}

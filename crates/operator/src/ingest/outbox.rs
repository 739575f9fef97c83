//! Exports the events of the operator's own monitors, so that no cordon or release waits for a sink.
//!
//! They have no journal: what still waits here when the leader stops is not exported.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use haulout_health::HealthEvent;
use jiff::Timestamp;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::ingest::export::{Export, Record};

/// For each sink.
const MAX_WAITING: usize = 4096;
const BATCH: usize = 64;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Outbox(Arc<[(&'static str, Sender<Record>)]>);

pub(crate) struct Carrier(Vec<(&'static str, Receiver<Record>)>);

pub(crate) fn new(sinks: Vec<&'static str>) -> (Outbox, Carrier) {
    let queue = |sink| {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        ((sink, sender), (sink, receiver))
    };
    let (senders, receivers): (Vec<_>, _) = sinks.into_iter().map(queue).unzip();
    (Outbox(senders.into()), Carrier(receivers))
}

impl Outbox {
    pub fn post(&self, events: Vec<HealthEvent>) {
        for event in events {
            let record = Record { id: uuid::Uuid::new_v4(), received: Timestamp::now(), event };
            for (sink, queue) in self.0.iter() {
                if queue.try_send(record.clone()).is_err() {
                    let event = record.event.summary();
                    tracing::warn!(sink, event, "an event is not exported, because {MAX_WAITING} wait for the sink");
                }
            }
        }
    }
}

impl Carrier {
    pub async fn run(self, export: &Export) -> std::convert::Infallible {
        let carry = |(sink, mut queue): (&'static str, Receiver<Record>)| async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                while let Err(error) = export.send(sink, batch.clone()).await {
                    tracing::warn!(sink, "cannot export, and will try again: {error:#}");
                    tokio::time::sleep(RETRY).await;
                }
                batch.clear();
            }
        };
        join_all(self.0.into_iter().map(carry)).await;
        std::future::pending().await
    }
}

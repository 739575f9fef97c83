//! The configured sinks, by name.

mod cloudevents;
mod grpc;
mod oauth;
mod postgres;

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::{Entry, Options};

type Counters<const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], Counter>;

#[derive(Clone)]
pub struct Sinks {
    sinks: Arc<[(Sink, Tally)]>,
    published: Counters<2>,
    errors: Counters<1>,
}

enum Sink {
    CloudEvents(Box<cloudevents::CloudEvents>),
    Grpc(Box<grpc::Grpc>),
    Postgres(Box<postgres::Postgres>),
}

/// What became of the entries for one sink.
struct Tally {
    sink: &'static str,
    accepted: Counter,
    refused: Counter,
    errors: Counter,
}

impl Sinks {
    /// Checks the options and the files that they name. Connects lazily.
    pub fn new(options: &Options) -> Result<Self> {
        options.check_credentials()?;
        let cloudevents = cloudevents::CloudEvents::new(options).context("cannot set up the CloudEvents sink")?;
        let grpc = grpc::Grpc::new(options).context("cannot set up the gRPC sink")?;
        let postgres = postgres::Postgres::new(options).context("cannot set up the PostgreSQL sink")?;
        let configured = [
            ("cloudevents", cloudevents.map(Box::new).map(Sink::CloudEvents)),
            ("grpc", grpc.map(Box::new).map(Sink::Grpc)),
            ("postgres", postgres.map(Box::new).map(Sink::Postgres)),
        ];
        let (published, errors) = (Counters::default(), Counters::default());
        let tally = |sink| {
            // NVSentinel's dashboards select on these statuses.
            let with_status = |status| published.get_or_create(&[("sink", sink), ("status", status)]).clone();
            let errors = errors.get_or_create(&[("sink", sink)]).clone();
            Tally { sink, accepted: with_status("success"), refused: with_status("failure"), errors }
        };
        let sinks = configured.into_iter().filter_map(|(name, sink)| Some((sink?, tally(name)))).collect();
        Ok(Self { sinks, published, errors })
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.sinks.iter().map(|(_, tally)| tally.sink).collect()
    }

    /// The gRPC protocol has no message for our own work.
    pub(crate) fn names_for_work(&self) -> Vec<&'static str> {
        self.sinks.iter().filter(|(sink, _)| !matches!(sink, Sink::Grpc(_))).map(|(_, tally)| tally.sink).collect()
    }

    /// Makes one bounded try. After an error, send all of the entries again, with back-off.
    ///
    /// `Ok` means that none need be sent again: the sink has each, or has refused it for good, which is counted.
    pub async fn send(&self, sink: &str, entries: &[Entry]) -> Result<()> {
        let found = self.sinks.iter().find(|(_, tally)| tally.sink == sink);
        let (target, tally) = found.with_context(|| format!("no sink named {sink:?} is configured"))?;
        if entries.is_empty() {
            return Ok(());
        }
        let sent = match target {
            Sink::CloudEvents(target) => target.send(entries, tally).await,
            Sink::Grpc(target) => target.send(entries, tally).await,
            Sink::Postgres(target) => target.send(entries, tally).await,
        };
        if sent.is_err() {
            tally.errors.inc();
        }
        sent.with_context(|| format!("cannot export to the {sink} sink"))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("health_events_exporter");
        let help = "Entries that a sink accepted, or refused for good";
        registry.register("events_published", help, self.published.clone());
        registry.register("publish_errors", "Tries that failed, and will be repeated", self.errors.clone());
    }
}

impl Tally {
    fn accept(&self, count: usize) {
        self.accepted.inc_by(count as u64);
    }

    fn refuse(&self, id: &str, cause: impl Display) {
        self.refused.inc();
        tracing::warn!(sink = self.sink, id, %cause, "the sink refused an entry for good, so its history lacks it");
    }
}

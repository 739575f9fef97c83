//! Haulout's operator: it drives `haulout_controller::Controller` against an API server, and publishes status.
//!
//! One task owns all the state. Only watches and requests run beside it.

mod announcer;
mod calls;
mod client;
mod delegates;
mod engine;
mod ingest;
mod leader;
mod metrics;
mod monitors;
mod node_metrics;
mod notifications;
mod options;
mod pools;
mod publisher;
mod repair_metrics;
mod rollout_export;
mod rollout_metrics;
mod series;
mod state_metrics;

use std::sync::Arc;

use anyhow::Context;
use haulout_export::{Audit, RolloutQueue, Sinks};
use haulout_k8s::client::Reader;
use haulout_k8s::connection;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use self::client::Cluster;
use self::engine::Engine;
use self::leader::{Election, Watchdog};
use self::metrics::Metrics;
pub use self::options::Options;
use crate::ingest::{Hub, Reports};

/// Stands for election and, once leader, runs the fleet until `shutdown`. Losing the Lease is an error.
pub async fn run(options: Options, shutdown: CancellationToken) -> anyhow::Result<()> {
    let listener = TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    info!(address = %listener.local_addr()?, namespace = options.namespace, version = haulout_api::VERSION, "starting");
    allow_many_connections();
    let (audit, sinks) = (Audit::open(&options.history)?, Sinks::new(&options.history)?);
    let hub = Hub::bind(options.hub.clone(), &options.namespace, sinks.clone()).await?;
    let mut registry = Registry::default();
    sinks.register_metrics(&mut registry);
    hub.register_metrics(&mut registry);
    let metrics = Arc::new(Metrics::new(registry));
    let _server = AbortOnDropHandle::new(tokio::spawn(metrics::serve(listener, Arc::clone(&metrics))));

    let client = audit.client(connection::config().await?, connection::builder)?;
    let mut election = Election::new(client.clone(), &options, Arc::clone(&metrics));
    let Some(lease_guard) = shutdown.run_until_cancelled(election.win()).await else { return Ok(()) };
    let reader = Reader::new(client.clone(), &options.namespace);
    let cluster = Cluster { reader, lease_guard, metrics, pods: Arc::new(options.pod_settings()), audit };

    // Tasks of their own, so that neither they nor the engine wait for the other.
    let (watchdog, done) = (Watchdog::default(), CancellationToken::new());
    let mut election = AbortOnDropHandle::new(tokio::spawn(election.hold(watchdog.clone(), done.clone())));
    let reports = Reports::new(cluster.clone());
    let mut monitors_task = AbortOnDropHandle::new(tokio::spawn(monitors::run(reports.clone(), hub.outbox.clone())));
    let mut hub = AbortOnDropHandle::new(tokio::spawn(hub.run(reports)));
    let (rollouts, watch) = (RolloutQueue::start(&sinks), haulout_k8s::watch::untyped);
    let history = haulout_export::run(client, options.namespace.clone(), options.history.clone(), sinks, watch);
    let mut history = AbortOnDropHandle::new(tokio::spawn(history));

    tokio::select! {
        () = Engine::new(cluster, &options, rollouts).run(&shutdown) => {}
        never = watchdog.beat() => match never {},
        lost = &mut election => return lost?,
        failed = &mut hub => return Err(failed?),
        failed = &mut monitors_task => return Err(failed?),
        ended = &mut history => anyhow::bail!("the export of history stopped: {ended:?}"),
    }
    drop((monitors_task, hub, history));
    done.cancel();
    election.await??;
    info!("stopped");
    Ok(())
}

/// Each node that is being drained has a watch of its own, and some container runtimes allow 1,024 files unless asked.
fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!(%error, limit = limit.current, "cannot raise the limit on open files, which bounds the drains at once");
    }
}

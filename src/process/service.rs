//! The log and the signals of a process that runs until it is stopped.

use std::io::IsTerminal;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::runtime;

/// Runs a long-lived command, whose token is cancelled on SIGINT or SIGTERM.
pub fn serve<F: Future<Output = anyhow::Result<()>>>(
    level: LevelFilter,
    command: impl FnOnce(CancellationToken) -> F,
) -> anyhow::Result<()> {
    let runtime = runtime()?;
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let logs = match std::io::stderr().is_terminal() {
        true => logs.boxed(),
        false => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // The guard outlives the runtime, and sends the last spans.
    let (traces, guard) = haulout_export::traces();
    tracing_subscriber::registry().with(filter).with(logs).with(traces).init();
    guard.warn_of_bad_settings();

    // Moved, so that it ends before the guard does.
    { runtime }.block_on(async {
        let shutdown = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, shutdown) = (signal(kind).context("cannot handle signals")?, shutdown.clone());
            tokio::spawn(async move {
                signal.recv().await;
                shutdown.cancel();
            });
        }
        command(shutdown).await
    })
}

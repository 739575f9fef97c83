//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::io;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use haulout_health::{MonitorState, MonitorStatus};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::Handles;
use crate::surroundings::Surroundings;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub received: Counter,
    pub refused: Counter,
    pub writes: Counter,
    pub published: Gauge,
    pub violations: Family<[(&'static str, &'static str); 1], Counter>,
    pub dropped: Counter,
    pub backlog: Family<[(&'static str, String); 1], Gauge>,
}

pub(crate) async fn serve(listener: TcpListener, agent: Handles) -> io::Result<()> {
    let routes =
        Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).route("/metrics", get(scrape));
    haulout_proto::probes::serve(listener, routes.with_state(agent)).await
}

async fn alive(State(agent): State<Handles>) -> (StatusCode, String) {
    probe(agent.surroundings.hung.borrow().first().map(|monitor| format!("the {monitor} monitor has hung")))
}

/// Ready means able to acknowledge, which needs the disk and not the API server.
async fn ready(State(agent): State<Handles>) -> (StatusCode, String) {
    let committed = agent.store.committed();
    probe(committed.failure.or(committed.journal_failure))
}

fn probe(failure: Option<String>) -> (StatusCode, String) {
    match failure {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, failure + "\n"),
    }
}

async fn scrape(State(agent): State<Handles>) -> Result<impl IntoResponse, StatusCode> {
    let Handles { metrics, store, surroundings: Surroundings { statuses, policy, .. }, .. } = agent;
    let fatal = ConstGauge::new(store.committed().ledger.health().fatal().count() as i64);
    let mut registry = Registry::default();
    registry.register("platform_connector_health_events_received", "Health events received", metrics.received);
    registry.register("platform_connector_auth_violations", "Batches whose caller was in doubt", metrics.violations);
    let ours = registry.sub_registry_with_prefix("haulout_agent");
    ours.register("batches_refused", "Batches that were decoded but not acknowledged", metrics.refused);
    ours.register("fatal_faults", "Open fatal faults", fatal);
    ours.register("node_health_writes", "Writes of the NodeHealth", metrics.writes);
    ours.register("node_health_current", "1 if the NodeHealth was up to date at the last look", metrics.published);
    ours.register("journal_events_dropped", "Events that left the journal for its size or their age", metrics.dropped);
    ours.register("export_backlog_bytes", "How much of the journal a sink has yet to take", metrics.backlog);
    ours.register("monitor_state", "1 for the state that a built-in monitor is in", states(&statuses.borrow()));
    let pool = Family::<_, Gauge>::default();
    policy.borrow().iter().for_each(|name| _ = pool.get_or_create(&[("policy", name.clone())]).set(1));
    ours.register("policy", "1 for the FleetPolicy that governs the node", pool);

    let mut text = String::new();
    encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn states(statuses: &BTreeMap<String, MonitorStatus>) -> Family<[(&'static str, String); 2], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (monitor, status) in statuses {
        for state in [MonitorState::Watching, MonitorState::Blind, MonitorState::Absent, MonitorState::Off] {
            let labels = [("monitor", monitor.clone()), ("state", format!("{state:?}"))];
            family.get_or_create(&labels).set((state == status.state).into());
        }
    }
    family
}

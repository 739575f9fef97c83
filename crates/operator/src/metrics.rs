//! The health and metrics endpoints.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use haulout_controller::Decision;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::leader::LeaseGuard;
use crate::node_metrics::NodeMetrics;
use crate::repair_metrics::RepairMetrics;
use crate::rollout_metrics::RolloutMetrics;
use crate::state_metrics::StateMetrics;

/// What the health and metrics endpoints show.
pub struct Metrics {
    registry: Registry,
    ready: AtomicBool,
    pub leader: Gauge,
    /// Set once the leader has listed the cluster.
    lease_guard: OnceLock<LeaseGuard>,
    active: Gauge,
    pub idle_tests_paused: Gauge,
    pub rollouts: RolloutMetrics,
    pub repairs: RepairMetrics,
    pub states: StateMetrics,
    pub nodes: NodeMetrics,
    writes: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    /// `registry` holds the metrics of other crates.
    pub fn new(mut registry: Registry) -> Self {
        let (leader, active, writes) = (Gauge::default(), Gauge::default(), Family::default());
        registry.register("haulout_leader", "Whether this replica holds the Lease", Gauge::clone(&leader));
        registry.register("haulout_active", "Whether this replica runs the fleet now", Gauge::clone(&active));
        registry.register("haulout_api_writes", "Writes sent to the API server", Family::clone(&writes));
        let idle_tests_paused = Gauge::default();
        let help = "Whether a GPU pod waits that could not preempt an idle-time test";
        registry.register("haulout_idle_tests_paused", help, Gauge::clone(&idle_tests_paused));
        let repairs = RepairMetrics::new(&mut registry);
        let rollouts = RolloutMetrics::new(&mut registry);
        let states = StateMetrics::new(&mut registry);
        let nodes = NodeMetrics::new(&mut registry);
        let (ready, lease_guard) = (AtomicBool::new(false), OnceLock::new());
        Self {
            registry,
            rollouts,
            repairs,
            states,
            nodes,
            ready,
            leader,
            lease_guard,
            active,
            idle_tests_paused,
            writes,
        }
    }

    /// The leader has begun its work, and goes on for as long as `lease_guard` holds.
    pub fn set_active(&self, lease_guard: &LeaseGuard) {
        self.lease_guard.get_or_init(|| lease_guard.clone());
    }

    /// Takes note of a decision that was carried out.
    pub fn record(&self, decision: &Decision) {
        self.repairs.record(decision);
        self.states.record(decision);
    }

    /// Returns whether that is a change.
    pub fn set_ready(&self, ready: bool) -> bool {
        self.ready.swap(ready, Ordering::Relaxed) != ready
    }

    pub fn count_write(&self, action: &'static str, succeeded: bool) {
        self.writes.get_or_create(&[("action", action), ("result", if succeeded { "ok" } else { "error" })]).inc();
    }
}

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> std::io::Result<()> {
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape));
    haulout_proto::probes::serve(listener, routes.with_state(metrics)).await
}

async fn ready(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    if metrics.ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server, the namespace or the CRDs; see the log\n")
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    // A leader that is cut off from the API server stays the leader, and writes nothing.
    metrics.active.set(metrics.lease_guard.get().is_some_and(LeaseGuard::holds).into());
    metrics.nodes.advance(Instant::now());
    let mut text = String::new();
    encode(&mut text, &metrics.registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

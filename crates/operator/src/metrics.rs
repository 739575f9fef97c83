use std::sync::atomic::{AtomicBool, Ordering};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::repair_metrics::RepairMetrics;
use crate::rollout_metrics::RolloutMetrics;

/// What the health and metrics endpoints show.
pub struct Metrics {
    registry: Registry,
    ready: AtomicBool,
    pub leader: Gauge,
    pub rollouts: RolloutMetrics,
    pub repairs: RepairMetrics,
    writes: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    /// `registry` holds the metrics of other crates.
    pub fn new(mut registry: Registry) -> Self {
        let (leader, writes) = (Gauge::default(), Family::default());
        registry.register("haulout_leader", "Whether this replica holds the Lease", Gauge::clone(&leader));
        registry.register("haulout_api_writes", "Writes sent to the API server", Family::clone(&writes));
        let repairs = RepairMetrics::new(&mut registry);
        let rollouts = RolloutMetrics::default();
        registry.register_collector(Box::new(rollouts.clone()));
        Self { registry, rollouts, repairs, ready: AtomicBool::new(false), leader, writes }
    }

    /// Returns whether that is a change.
    pub fn set_ready(&self, ready: bool) -> bool {
        self.ready.swap(ready, Ordering::Relaxed) != ready
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn count_write(&self, action: &'static str, succeeded: bool) {
        self.writes.get_or_create(&[("action", action), ("result", if succeeded { "ok" } else { "error" })]).inc();
    }

    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

//! Gauges of how things stand now, for alerts. They come from stored state, so a new leader serves the same values.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use haulout_api::FleetPolicy;
use haulout_controller::Decision;
use haulout_health::Vision;
use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

const INCIDENT: &str = "haulout_incident_phase";
const OUT_SINCE: &str = "haulout_node_out_since_seconds";
const CONDITION: &str = "haulout_policy_condition";
const MONITOR: &str = "haulout_monitor_state";

const RIVAL: &str = "haulout_rival_running";

const GAUGES: [(&str, &str); 5] = [
    (RIVAL, "1 while Haulout stands back, because this other operator is running"),
    (INCIDENT, "1 for the phase of the node's open incident"),
    (OUT_SINCE, "The Unix time since which a kind of claim has kept the node cordoned"),
    (CONDITION, "1 if the FleetPolicy's condition is true"),
    (MONITOR, "1 for the state that a monitor in the operator is in"),
];

type Series = BTreeMap<(&'static str, Vec<(&'static str, String)>), i64>;

#[derive(Clone, Debug, Default)]
pub struct StateMetrics(Arc<Mutex<Stored>>);

#[derive(Debug, Default)]
struct Stored {
    /// Only the nodes that have a series, so a healthy fleet costs nothing.
    nodes: BTreeMap<String, Series>,
    policies: Series,
    /// Whether NodeWright and NVSentinel are running. Only a leader knows.
    rivals: Option<[bool; 2]>,
}

impl StateMetrics {
    fn lock(&self) -> MutexGuard<'_, Stored> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn record(&self, decision: &Decision) {
        let (series, nodes) = (of_node(decision), &mut self.lock().nodes);
        if series.is_empty() {
            nodes.remove(&decision.node);
        } else {
            nodes.insert(decision.node.clone(), series);
        }
    }

    pub fn set_rivals(&self, nodewright: bool, nvsentinel: bool) {
        self.lock().rivals = Some([nodewright, nvsentinel]);
    }

    pub fn set_policies<'a>(&self, policies: impl Iterator<Item = &'a FleetPolicy>) {
        self.lock().policies = policies.flat_map(of_policy).collect();
    }
}

fn of_node(Decision { node, plan, .. }: &Decision) -> Series {
    let (record, mut series) = (&plan.state.record, Series::new());
    let on_node = |label, value| vec![("node", node.clone()), (label, value)];
    if let Some(reason) = record.episode.as_ref().and_then(|episode| plan.reasons.get(&episode.claim())) {
        series.insert((INCIDENT, on_node("phase", format!("{:?}", reason.phase()))), 1);
    }
    let Some(cordon) = record.cordon else { return series };
    for (claim, hold) in record.holds.iter().filter(|(_, hold)| hold.outage) {
        let kind = claim.to_string().split('/').next().unwrap_or_default().to_owned();
        // A rollout may be admitted long before it needs the cordon.
        let since = hold.since.max(cordon.since).as_second();
        let earliest = series.entry((OUT_SINCE, on_node("kind", kind))).or_insert(since);
        *earliest = since.min(*earliest);
    }
    series
}

fn of_policy(policy: &FleetPolicy) -> Series {
    let (pool, mut series) = (("policy", policy.name_any()), Series::new());
    let Some(status) = &policy.status else { return series };
    for condition in &status.conditions {
        let labels = vec![pool.clone(), ("condition", condition.type_.clone())];
        series.insert((CONDITION, labels), (condition.status == "True").into());
    }
    for monitor in &status.monitors {
        for state in [Vision::Watching, Vision::Blind, Vision::Absent, Vision::Off] {
            let labels = vec![pool.clone(), ("monitor", monitor.name.clone()), ("state", format!("{state:?}"))];
            series.insert((MONITOR, labels), (state == monitor.state).into());
        }
    }
    series
}

impl Collector for StateMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let stored = self.lock();
        let rivals = ["NodeWright", "NVSentinel"].into_iter().zip(stored.rivals.into_iter().flatten());
        let rivals: Series =
            rivals.map(|(name, runs)| ((RIVAL, vec![("rival", name.to_owned())]), runs.into())).collect();
        for (gauge, help) in GAUGES {
            let mut family = encoder.encode_descriptor(gauge, help, None, MetricType::Gauge)?;
            let series = stored.nodes.values().chain([&stored.policies, &rivals]).flatten();
            for ((_, labels), value) in series.filter(|((name, _), _)| *name == gauge) {
                family.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

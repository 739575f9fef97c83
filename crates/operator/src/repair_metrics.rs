//! NVSentinel's metrics, read off the plans that were carried out. A node's series go when the node does.

use std::collections::BTreeMap;
use std::sync::Arc;

use haulout_controller::Decision;
use haulout_k8s::cache::NewFault;
use haulout_planner::{
    Effect, External, IncidentRecord, Obstacle, Outcome, Person, PodPhase, PoolReport, Reason, Record, RequestKind,
    RequestProgress, Task, Working,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::series::{Labels, Series, Store};

type Durations = Family<Labels, Histogram, fn() -> Histogram>;

/// The owner of the series that outlive any node.
const FLEET: &str = "";
const QUEUE_DEPTH: &str = "node_drainer_queue_depth";

#[derive(Clone, Debug)]
pub struct RepairMetrics {
    counts: Store<f64>,
    gauges: Store<f64>,
    /// Each node's action that is left to a person, so that standing still is counted once.
    unsupported: Arc<Mutex<BTreeMap<String, String>>>,
    to_quarantine: Durations,
    to_release: Durations,
    to_drain: Durations,
    to_repair: Durations,
}

fn held(record: &Record) -> Option<&IncidentRecord> {
    record.incident.as_ref().filter(|incident| incident.quarantine.is_some())
}

fn observe(durations: &Durations, labels: &[(&'static str, &str)], from: Timestamp, to: Timestamp) {
    let labels = labels.iter().map(|(label, value)| (*label, haulout_api::keys::label_value(value))).collect();
    durations.get_or_create(&labels).observe(to.duration_since(from).as_secs_f64());
}

impl RepairMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let (counts, gauges) = (Store::new(registry, []), Store::new(registry, []));
        gauges.add(FLEET, QUEUE_DEPTH, &[], 0.0);
        let mut durations = |name: &str, help: &str, usual: Vec<Labels>| {
            let family = Durations::new_with_constructor(|| Histogram::new(exponential_buckets(0.1, 3.0, 14)));
            // Prometheus sees no increase in a series that begins at 1, and would miss each leader's first repair.
            usual.iter().for_each(|labels| drop(family.get_or_create(labels)));
            registry.register(name, help, family.clone());
            family
        };
        let each = |label, values: &[&str]| values.iter().map(|value| vec![(label, (*value).to_owned())]).collect();
        Self {
            counts,
            gauges,
            unsupported: Arc::default(),
            to_quarantine: durations(
                "fault_quarantine_node_quarantine_duration_seconds",
                "From a fault to its quarantine",
                vec![Labels::new()],
            ),
            to_release: durations(
                "fault_quarantine_node_remediation_duration_seconds",
                "From a fault to the node's release",
                each("recommended_action", &["NONE", "COMPONENT_RESET", "RESTART_VM", "RESTART_BM", "REPLACE_VM"]),
            ),
            to_drain: durations(
                "node_drainer_pod_eviction_duration_seconds",
                "From a quarantine to the end of its drain",
                vec![Labels::new()],
            ),
            to_repair: durations(
                "janitor_action_mttr_seconds",
                "From a request to its success",
                each("action_type", &["reset", "reboot", "external", "terminate"]),
            ),
        }
    }

    pub fn count_fault(&self, news: &NewFault) {
        self.counts.add(FLEET, "fault_quarantine_events_received_total", &[], 1.0);
        for (rule, result) in &news.evaluations {
            let status = result.as_ref().map_or("error", |matched| if *matched { "passed" } else { "failed" });
            let labels = [("ruleset", rule.as_str()), ("status", status)];
            self.counts.add(FLEET, "fault_quarantine_ruleset_evaluations_total", &labels, 1.0);
        }
    }

    /// Each pool's report, and whether its breaker has tripped.
    pub fn set_pools(&self, pools: BTreeMap<String, (PoolReport, bool)>) {
        let mut series = Series::default();
        for (name, (report, tripped)) in &pools {
            let pool = ("policy", name.as_str());
            let share =
                report.recent_quarantines.max(report.widest_check) as f64 / report.breaker_threshold.max(1) as f64;
            series.add("haulout_pool_nodes", &[pool], report.nodes as f64);
            series.add("haulout_pool_nodes_out", &[pool], report.out as f64);
            series.add("haulout_pool_nodes_parked", &[pool], report.parked as f64);
            series.add("haulout_pool_max_unavailable", &[pool], report.allowed_out as f64);
            series.add("fault_quarantine_event_backlog_count", &[pool], report.repairs_waiting as f64);
            series.add("fault_quarantine_breaker_utilization", &[pool], share);
            series.add("fault_quarantine_breaker_state", &[pool, ("state", "TRIPPED")], f64::from(*tripped));
            series.add("fault_quarantine_breaker_state", &[pool, ("state", "CLOSED")], f64::from(!tripped));
        }
        self.gauges.replace("/pools", series);
    }

    pub fn record(&self, decision: &Decision) {
        let Decision { node: name, facts, plan, now, .. } = decision;
        self.record_requests(decision);
        let mut unsupported = self.unsupported.lock();
        let was_unsupported = unsupported.remove(name);
        let Some(node) = &facts.node else {
            self.counts.forget(name);
            return self.gauges.forget(name);
        };
        let (before, after) = (&node.state.record, &plan.state.record);
        let (on_node, by_name) = (("node", name.as_str()), ("node_name", name.as_str()));
        let count = |metric, labels: &[(&'static str, &str)]| self.counts.add(name, metric, labels, 1.0);

        let is_same = held(before).zip(held(after)).is_some_and(|(old, new)| old.name == new.name);
        if let Some(ended) = held(before).filter(|_| !is_same) {
            if node.state.released_by_hand() {
                count("fault_quarantine_nodes_manually_uncordoned_total", &[on_node]);
            } else {
                count("fault_quarantine_nodes_unquarantined_total", &[on_node]);
                let action = ended.attempts.last().map_or("NONE", |attempt| &attempt.summary.action);
                observe(&self.to_release, &[("recommended_action", action)], ended.since, *now);
            }
            if ended.drained.is_none() {
                count("node_drainer_events_processed_total", &[("drain_status", "cancelled"), on_node]);
            }
            let uncordons = node.state.unschedulable && !plan.state.unschedulable;
            self.counts.add(FLEET, "fault_quarantine_cordons_removed_total", &[], uncordons.into());
        }
        let reason = after.incident.as_ref().and_then(|incident| plan.reasons.get(&incident.claim()));
        if let Some(incident) = held(after) {
            let earlier = held(before).filter(|_| is_same);
            if earlier.is_none() {
                count("fault_quarantine_nodes_quarantined_total", &[on_node]);
                observe(&self.to_quarantine, &[], incident.since, *now);
            }
            let has_just_drained = incident.drained.is_some() && earlier.is_none_or(|it| it.drained.is_none());
            if let Some(quarantine) = incident.quarantine.as_ref().filter(|_| has_just_drained) {
                count("node_drainer_events_processed_total", &[("drain_status", "drained"), on_node]);
                observe(&self.to_drain, &[], quarantine.since, *now);
            }
            for attempt in incident.attempts.iter().map(|attempt| &attempt.summary) {
                let mut known = earlier.into_iter().flat_map(|it| &it.attempts).map(|it| &it.summary);
                let status = match &attempt.ended {
                    _ if known.any(|it| it.id == attempt.id && it.ended == attempt.ended) => continue,
                    None => "created",
                    Some((_, Outcome::Succeeded)) => "succeeded",
                    Some(_) => "failed",
                };
                count("fault_remediation_events_processed_total", &[("cr_status", status), by_name]);
            }
            let cordons = !node.state.unschedulable && plan.state.unschedulable;
            self.counts.add(FLEET, "fault_quarantine_cordons_applied_total", &[], cordons.into());
            for taint in plan.state.taints.difference(&node.state.taints) {
                let labels: [(_, &str); 2] = [("taint_key", &taint.key), ("taint_effect", &taint.effect)];
                self.counts.add(FLEET, "fault_quarantine_taints_applied_total", &labels, 1.0);
            }
            for effect in &plan.effects {
                if let Effect::RemoveWorkload { pod, evict: false, .. } = effect {
                    count("node_drainer_force_delete_pods_after_timeout", &[on_node, ("namespace", &pod.namespace)]);
                }
            }
        }
        let logs =
            before.runs.iter().filter(|(pod, run)| run.task == Task::CollectLogs && !after.runs.contains_key(*pod));
        for (pod, _) in logs {
            let succeeded = facts.work_pods.get(pod).is_some_and(|pod| pod.phase == PodPhase::Succeeded);
            let status = if succeeded { "success" } else { "failure" };
            count("fault_remediation_log_collector_jobs_total", &[by_name, ("status", status)]);
        }
        if let Some(Reason::Person(Person::ManualRemedy(action))) = reason {
            if was_unsupported.as_ref() != Some(action) {
                count("fault_remediation_unsupported_actions_total", &[("action", action), by_name]);
            }
            unsupported.insert(name.clone(), action.clone());
        }

        let mut gauges = Series::default();
        if held(after).is_some() || self.counts.has(name) {
            let mut blockers = reason.into_iter().flat_map(Reason::blockers);
            let waits = blockers.any(|it| matches!(it.obstacle, Obstacle::RunningUntil(_)));
            let drains = matches!(
                reason,
                Some(Reason::Working(Working::Draining(_)) | Reason::External(External::CustomDrain(_)))
            );
            gauges.add("fault_quarantine_current_quarantined_nodes", &[on_node], held(after).is_some().into());
            gauges.add("node_drainer_waiting_for_timeout", &[on_node], waits.into());
            gauges.add(QUEUE_DEPTH, &[], drains.into());
        }
        self.gauges.replace(name, gauges);
    }

    fn record_requests(&self, Decision { node, facts, plan, now, .. }: &Decision) {
        for effect in &plan.effects {
            let Effect::ReportRequest { id, progress } = effect else { continue };
            let Some(request) = facts.requests.get(id) else { continue };
            let action = match id.kind {
                RequestKind::Reset => "reset",
                RequestKind::Reboot => "reboot",
                RequestKind::External => "external",
                RequestKind::Terminate => "terminate",
            };
            let status = match progress {
                RequestProgress::Succeeded => "succeeded",
                _ if progress.is_final() => "failed",
                _ if request.progress.is_none() => "started",
                _ => continue,
            };
            // Without its node, a series would never be removed.
            let node = if facts.node.is_some() { node } else { FLEET };
            let labels = [("action_type", action), ("status", status), ("node", node)];
            self.counts.add(node, "janitor_actions_count", &labels, 1.0);
            if status == "succeeded" {
                observe(&self.to_repair, &[("action_type", action)], request.created, *now);
            }
        }
    }
}

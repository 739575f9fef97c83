//! Gauges of how things stand now, for alerts. They come from stored state, so a new leader serves the same values.

use std::collections::BTreeMap;

use haulout_api::FleetPolicy;
use haulout_controller::{Decision, Fleet};
use haulout_health::MonitorState;
use haulout_planner::UserRequestSpec;
use kube::ResourceExt;
use prometheus_client::registry::Registry;

use crate::series::{Series, Store};

const INCIDENT: &str = "haulout_incident_phase";
const OUT_SINCE: &str = "haulout_node_out_since_seconds";
const PARKED_SINCE: &str = "haulout_node_parked_since_seconds";
const SHARED_CAUSE: &str = "haulout_shared_cause_nodes";
const IN_SHARED_CAUSE: &str = "haulout_node_shared_cause";
const CONDITION: &str = "haulout_policy_condition";
const MONITOR: &str = "haulout_monitor_state";
const OTHER_OPERATOR: &str = "haulout_rival_running";

const GAUGES: [(&str, &str); 8] = [
    (OTHER_OPERATOR, "1 while Haulout stands back, because this other operator is running"),
    (INCIDENT, "1 for the phase of the node's open incident"),
    (OUT_SINCE, "The Unix time since which a kind of claim has kept the node cordoned"),
    (PARKED_SINCE, "The Unix time since which the machine has been parked for hardware repair"),
    (SHARED_CAUSE, "Nodes that went dark or lost links together, and have not recovered"),
    (IN_SHARED_CAUSE, "1 for each of the nodes of a shared cause"),
    (CONDITION, "1 if the FleetPolicy's condition is true"),
    (MONITOR, "1 for the state that a monitor in the operator is in"),
];

/// Its owners are nodes, and three whose names no node can have.
#[derive(Clone, Debug)]
pub struct StateMetrics(Store<u64>);

impl StateMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        Self(Store::new(registry, GAUGES.map(|(gauge, help)| (gauge.to_owned(), help))))
    }

    pub fn record(&self, decision: &Decision) {
        self.0.replace(&decision.node, of_node(decision));
    }

    pub fn set_other_operators(&self, nodewright: bool, nvsentinel: bool) {
        let mut series = Series::default();
        series.add(OTHER_OPERATOR, &[("rival", "NodeWright")], nodewright.into());
        series.add(OTHER_OPERATOR, &[("rival", "NVSentinel")], nvsentinel.into());
        self.0.replace("/rivals", series);
    }

    pub fn set_shared_causes(&self, fleet: &Fleet) {
        let mut series = Series::default();
        for (scope, event) in fleet.shared_causes() {
            series.add(SHARED_CAUSE, &[("scope", scope)], event.nodes.len() as u64);
            for node in event.nodes.iter().filter_map(|name| fleet.facts(name)?.node.as_ref()) {
                let policy = fleet.config().policy_for(&node.labels).map_or("", |policy| &policy.name);
                series.add(IN_SHARED_CAUSE, &[("node", &node.name), ("policy", policy), ("scope", scope)], 1);
            }
        }
        self.0.replace("/shared", series);
    }

    pub fn set_policies<'a>(&self, policies: impl Iterator<Item = &'a FleetPolicy>) {
        let mut series = Series::default();
        for (name, status) in policies.filter_map(|policy| Some((policy.name_any(), policy.status.as_ref()?))) {
            let pool = ("policy", name.as_str());
            for condition in &status.conditions {
                series.add(CONDITION, &[pool, ("condition", &condition.type_)], (condition.status == "True").into());
            }
            for monitor in &status.monitors {
                for state in [MonitorState::Watching, MonitorState::Blind, MonitorState::Absent, MonitorState::Off] {
                    let labels = [pool, ("monitor", &monitor.name), ("state", &format!("{state:?}"))];
                    series.add(MONITOR, &labels, (state == monitor.state).into());
                }
            }
        }
        self.0.replace("/policies", series);
    }
}

fn of_node(Decision { node, facts, plan, .. }: &Decision) -> Series<u64> {
    let (record, mut series) = (&plan.state.record, Series::default());
    if let Some(reason) = record.incident.as_ref().and_then(|incident| plan.reasons.get(&incident.claim())) {
        series.add(INCIDENT, &[("node", node), ("phase", &format!("{:?}", reason.phase()))], 1);
    }
    // It ages whether or not the machine has a Node.
    let requests = facts.user_requests.iter().filter(|(id, it)| !it.is_finished() && !facts.superseded.contains(id));
    let parked = requests.filter_map(|(_, request)| match &request.spec {
        UserRequestSpec::HardwareRepair(repair) if !repair.is_done || facts.node.is_none() => repair.parked,
        _ => None,
    });
    if let Some(since) = parked.min() {
        series.add(PARKED_SINCE, &[("node", node)], since.as_second().try_into().unwrap_or_default());
    }
    let Some(cordon) = record.cordon else { return series };
    let mut kinds = BTreeMap::new();
    for (claim, hold) in record.holds.iter().filter(|(_, hold)| hold.outage) {
        let kind = claim.to_string().split('/').next().unwrap_or_default().to_owned();
        let earliest = kinds.entry(kind).or_insert(hold.since);
        *earliest = hold.since.min(*earliest);
    }
    for (kind, since) in kinds {
        // A rollout may be admitted long before it needs the cordon.
        let since = since.max(cordon.since).as_second();
        series.add(OUT_SINCE, &[("node", node), ("kind", &kind)], since.try_into().unwrap_or_default());
    }
    series
}

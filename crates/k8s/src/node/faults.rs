//! From the reports about a node to its faults, as its policy sees them.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::fleet_policy::Rule;
use haulout_api::node_health::NodeHealthSpec;
use haulout_api::node_report::NodeReportSpec;
use haulout_health::limits::{MAX_CHECKS, validate_check};
use haulout_health::text::one_line;
use haulout_health::{Action, Clearance, Fault, Health, HealthEvent, MonitorState, Overrides};
use haulout_planner::{
    self as planner, DrainOverride, Node, OPT_OUT_LABELS, Quarantine, RankedLabel, RankedTaint, TEST_CHECK, Taint,
};
use serde_json::Value;

use super::NodeMetadata;
use crate::fleet_policy::CompiledPolicy;
use crate::keys;
use crate::keys::nvsentinel::LABEL_PREFIX;

/// The reason where a policy has no rules.
const DEFAULT_REASON: &str = "fatal-health-event";
const CLOUD_NOTICE: &str = "CSPMaintenance";

// Whoever controls a node can write its `NodeHealth` at any size, and one loop judges every node. An agent of ours stays
// below these even after it has added an earlier agent's faults to its own.
const MAX_READ_FAULTS: usize = 640;
const MAX_READ_BYTES: usize = 512 * 1024;
const MAX_READ_CHECKS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reports {
    pub agent: Option<NodeHealthSpec>,
    pub elsewhere: Option<NodeReportSpec>,
    /// By the agent's inventory.
    pub gpus: planner::GpuSet,
}

pub struct Assessment {
    /// For the planner.
    pub health: planner::Health,
    /// The same faults in full, for conditions, annotations and templates.
    pub events: Health,
    /// For each fault, how each of the policy's rules came out.
    pub evaluations: BTreeMap<String, Vec<Result<bool, String>>>,
}

impl Reports {
    pub fn set_agent(&mut self, report: Option<NodeHealthSpec>, gpus: planner::GpuSet) {
        (self.agent, self.gpus) = (report, gpus);
    }

    /// `None` while nothing has been reported about this Node.
    pub fn assess(&self, node: &Node, meta: &NodeMetadata, policy: Option<&CompiledPolicy>) -> Option<Assessment> {
        let agent = self.agent.as_ref().filter(|report| report.node_uid == node.uid);
        let elsewhere = self.elsewhere.as_ref().filter(|report| report.node_uid == node.uid);
        let tested = of_tests(node, meta);
        let sources =
            [(agent.map(|it| &*it.health), false), (elsewhere.map(|it| &it.health), true), (tested.as_ref(), true)];
        let sources: Vec<_> = sources.into_iter().filter_map(|(health, remote)| Some((health?, remote))).collect();
        sources.first()?;

        let inherited = agent.map(|report| report.inherited.clone()).unwrap_or_default();
        let health = planner::Health {
            node_uid: node.uid.clone(),
            agent_is_silent: agent.is_none(),
            blind: agent.map(blind_checks).unwrap_or_default(),
            visibilities: agent
                .map(|report| planner::Monitor::ALL.map(|it| status(report, node, it)))
                .unwrap_or_default(),
            inherited,
            gpus: agent.map(|_| self.gpus.clone()).unwrap_or_default(),
            clearance: elsewhere
                .and_then(|report| report.clearance.clone())
                .map(|clearance| Clearance { user: one_line(&clearance.user, keys::USER_LIMIT), ..clearance }.into()),
            ..Default::default()
        };
        let mut found = Assessment { health, events: Health::default(), evaluations: BTreeMap::new() };
        let mut hearing = None;
        for (reported, from_elsewhere) in sources {
            found.events.checks.extend(reported.checks.iter().take(MAX_READ_CHECKS).cloned());
            let is_open = |fault: &&Fault| elsewhere.is_none_or(|it| !it.cleared.contains(&fault.id));
            for mut fault in within_limits(&reported.faults).filter(is_open).cloned() {
                // An object can name any node, and templates trust this field.
                fault.event.node_name.clone_from(&node.name);
                let outlives_reboots = !fault.event.may_end_with_a_reboot();
                policy.inspect(|policy| policy.judge.refine(&mut fault.event, &meta.provider_id, &node.labels));
                // An override that has gone must not leave its condition true.
                if meta.conditions.get(&fault.event.check_name).is_some_and(|it| it.reason.ends_with("Healthy")) {
                    found.events.checks.insert(fault.event.check_name.clone());
                }
                let boot = agent.filter(|_| !from_elsewhere).map_or(&node.boot_id, |report| &report.boot_id);
                // The agent keeps such a line past a reboot, since it does not know that an override asks for no more.
                let is_answered = outlives_reboots
                    && fault.event.may_end_with_a_reboot()
                    && haulout_health::Monitor::of(&fault.event) == Some(haulout_health::Monitor::KernelLog)
                    && is_of_earlier_boot(&fault, boot);
                if fault.event.is_healthy || is_answered {
                    continue;
                }
                let rules = policy.and_then(|policy| Some((policy, policy.spec.faults.rules.as_ref()?)));
                let by_rules = match rules {
                    Some((policy, rules)) => {
                        let matches = hearing.get_or_insert_with(|| policy.judge.about(&meta.document(node)));
                        let results = matches(&HealthEvent { id: fault.id.clone(), ..fault.event.clone() });
                        let quarantine = apply(rules, &results);
                        found.evaluations.insert(fault.id.clone(), results);
                        quarantine
                    }
                    None => by_default(&fault.event),
                };
                let by_rules = by_rules.filter(|_| !is_opted_out(node));
                let label_prefix =
                    policy.and_then(|it| it.spec.faults.label_prefix.clone()).filter(|it| it != LABEL_PREFIX);
                let quarantine = with_overrides(by_rules, &fault.event)
                    .filter(|_| policy.is_none_or(|it| it.spec.monitors.may_act_on(&fault.event)))
                    .map(|it| Quarantine { label_prefix, ..it });
                let planned = planner::Fault { quarantine, from_elsewhere, ..to_fault(&fault, boot) };
                found.health.faults.insert(fault.id.clone(), planned);
                found.events.faults.push(fault);
            }
        }
        Some(found)
    }
}

/// The faults that tests have raised. Their one copy is in the record, which also says when they end.
fn of_tests(node: &Node, meta: &NodeMetadata) -> Option<Health> {
    let faults = node.state.record.test_faults().map(|(test, fault, cause)| Fault {
        id: fault.id(test),
        boot_id: fault.boot.clone(),
        first_seen: fault.since,
        event: HealthEvent {
            version: 1,
            agent: keys::HAULOUT.to_owned(),
            component_class: "Node".to_owned(),
            check_name: TEST_CHECK.to_owned(),
            is_fatal: true,
            recommended_action: Action::RestartBm,
            error_code: vec![one_line(test, 64)],
            message: one_line(cause, 1024),
            ..HealthEvent::default()
        },
    });
    let faults: Vec<_> = faults.collect();
    let has_failed = !faults.is_empty() || meta.conditions.get(TEST_CHECK).is_some();
    let checks = has_failed.then(|| TEST_CHECK.to_owned()).into_iter().collect();
    (has_failed || !node.state.record.results.is_empty()).then_some(Health { faults, checks })
}

fn within_limits(faults: &[Fault]) -> impl Iterator<Item = &Fault> {
    let mut room = MAX_READ_BYTES;
    faults.iter().take(MAX_READ_FAULTS).take_while(move |fault| {
        let size = serde_json::to_vec(fault).map_or(usize::MAX, |json| json.len());
        room.checked_sub(size).map(|left| room = left).is_some()
    })
}

/// An agent can write anything here, so the names are checked like those of its faults.
fn blind_checks(report: &NodeHealthSpec) -> BTreeMap<String, String> {
    let blind = report.monitors.values().filter(|status| status.state == MonitorState::Blind);
    let checks = blind.flat_map(|status| {
        let reason = one_line(&status.reason, 512);
        let valid = status.checks.iter().filter(|check| validate_check(check).is_ok());
        valid.map(move |check| (check.clone(), reason.clone()))
    });
    checks.take(MAX_CHECKS).collect()
}

impl NodeMetadata {
    /// The Node as rules see it.
    fn document(&self, node: &Node) -> Value {
        let mut document: Value = serde_json::from_str(&self.remainder).unwrap_or_default();
        document["metadata"]["labels"] = serde_json::json!(node.labels);
        document["metadata"]["annotations"] = serde_json::json!(self.other_annotations);
        for (key, value) in self.annotations.iter() {
            document["metadata"]["annotations"][key] = value.as_str().into();
        }
        document
    }
}

fn is_opted_out(node: &Node) -> bool {
    OPT_OUT_LABELS.iter().any(|key| node.labels.get(key).is_some_and(|value| value.eq_ignore_ascii_case("false")))
}

/// A report from before a reboot says nothing about what can be seen after it.
fn status(report: &NodeHealthSpec, node: &Node, monitor: planner::Monitor) -> planner::Visibility {
    let is_current = report.boot_id == node.boot_id || report.boot_id.is_empty();
    match report.monitors.get(monitor.name()).filter(|_| is_current).map(|status| (status.state, status.paused)) {
        Some((MonitorState::Watching, _)) => planner::Visibility::Watching,
        Some((MonitorState::Off, _)) => planner::Visibility::Off,
        Some((_, true)) => planner::Visibility::Paused,
        _ => planner::Visibility::Lost,
    }
}

fn by_default(event: &HealthEvent) -> Option<Quarantine> {
    let is_grave = event.is_fatal || event.metadata.contains_key(haulout_api::maintenance_request::NAME_KEY);
    is_grave.then(|| Quarantine { reason: DEFAULT_REASON.to_owned(), ..Quarantine::cordon() })
}

fn apply(rules: &[Rule], results: &[Result<bool, String>]) -> Option<Quarantine> {
    let matching = rules.iter().enumerate().filter(|(order, _)| results[*order] == Ok(true));
    let mut quarantine = Quarantine::default();
    for (order, Rule { cordon, taint, label, priority, .. }) in matching.clone() {
        let taints = taint.iter().map(|it| RankedTaint {
            taint: Taint { key: it.key.clone(), value: it.value.clone(), effect: format!("{:?}", it.effect) },
            priority: *priority,
        });
        let labels = label
            .iter()
            .map(|it| (it.key.clone(), RankedLabel { value: it.value.clone(), priority: *priority, order }));
        quarantine.absorb(&Quarantine {
            cordon: *cordon,
            taints: taints.collect(),
            labels: labels.collect(),
            ..Quarantine::default()
        });
    }
    let names: Vec<_> =
        matching.filter(|(_, rule)| rule.cordon || !quarantine.cordon).map(|(_, rule)| rule.name.as_str()).collect();
    (quarantine != Quarantine::default()).then(|| Quarantine { reason: label_text(&names.join("-")), ..quarantine })
}

fn with_overrides(by_rules: Option<Quarantine>, event: &HealthEvent) -> Option<Quarantine> {
    match event.quarantine_overrides {
        Some(Overrides { skip: true, .. }) => None,
        Some(Overrides { force: true, .. }) => {
            let marks = by_rules.unwrap_or_default();
            let creator = event.metadata.get("creator_id").map_or("", String::as_str);
            let forced_by = Some(label_text(&format!("{}-{creator}", event.agent)));
            Some(Quarantine {
                cordon: true,
                forced_by,
                reason: label_text(&format!("{}-{}", event.message, marks.reason)),
                ..marks
            })
        }
        _ => by_rules,
    }
}

/// As NVSentinel words a label's value: cut, not hashed, so that selectors on it keep matching.
pub(super) fn label_text(text: &str) -> String {
    keys::label_value(&text.chars().take(63).collect::<String>())
}

fn key(event: &HealthEvent) -> String {
    let parts = event.entities_impacted.iter().map(ToString::to_string).chain(event.error_code.iter().cloned());
    planner::digest(
        [&event.agent, &event.component_class, &event.check_name].into_iter().chain(&BTreeSet::from_iter(parts)),
    )
}

fn is_of_earlier_boot(fault: &Fault, present_boot: &str) -> bool {
    fault.boot_id != present_boot && !fault.boot_id.is_empty() && !present_boot.is_empty()
}

fn to_fault(fault @ Fault { id, boot_id, event, .. }: &Fault, present_boot: &str) -> planner::Fault {
    let gpu = event.entities_impacted.iter().find(|it| it.entity_type == "GPU_UUID" && !it.entity_value.is_empty());
    planner::Fault {
        id: id.clone(),
        key: key(event),
        check: event.check_name.clone(),
        codes: event.error_code.clone(),
        is_fatal: event.is_fatal,
        first_seen: fault.first_seen,
        requested_by: event
            .metadata
            .get(keys::REQUESTED_BY)
            .map(|it| one_line(it, keys::USER_LIMIT))
            .unwrap_or_default(),
        boot_id: boot_id.clone(),
        from_earlier_boot: is_of_earlier_boot(fault, present_boot),
        is_planned: event.metadata.contains_key(haulout_api::maintenance_request::NAME_KEY)
            || event.check_name == CLOUD_NOTICE,
        summary: event.summary(),
        action: match event.recommended_action {
            Action::Custom => one_line(&event.custom_recommended_action, 128),
            action => action.to_string(),
        },
        gpu: gpu.map(|entity| one_line(&entity.entity_value, 64)),
        drain: match event.drain_overrides {
            Some(Overrides { skip: true, .. }) => DrainOverride::Skip,
            Some(Overrides { force: true, .. }) => DrainOverride::Immediate,
            _ => DrainOverride::ByPolicy,
        },
        ..planner::Fault::default()
    }
}

#[cfg(test)]
#[test]
fn a_reboot_answers_a_line_for_which_an_override_asks_for_no_more() {
    use serde_json::{from_value, json};

    use crate::fleet_policy::FleetPolicyExt;

    let (node, meta) = super::decode(from_value(json!({"metadata": {"name": "a", "uid": "1"}})).unwrap());
    let event = json!({
        "agent": "syslog-health-monitor", "checkName": "SysLogsXIDError", "isFatal": true,
        "recommendedAction": "CONTACT_SUPPORT",
    });
    let mut fault: Fault =
        from_value(json!({"id": "1", "bootID": "first", "firstSeen": "2001-01-01T00:00:00Z", "event": event})).unwrap();
    haulout_health::Monitor::KernelLog.sign(&mut fault.event);
    let overrides = json!([{"name": "reboot", "when": "event.isFatal", "recommendedAction": "RESTART_BM"}]);
    let spec = from_value(json!({"faults": {"overrides": overrides}})).unwrap();
    let policy = haulout_api::FleetPolicy::new("default", spec).compile().unwrap();
    for (boot, policy, open) in [("first", Some(&policy), 1), ("second", Some(&policy), 0), ("second", None, 1)] {
        let agent = from_value(json!({"nodeUID": "1", "bootID": boot, "faults": [fault]})).unwrap();
        let found = Reports { agent: Some(agent), ..Reports::default() }.assess(&node, &meta, policy).unwrap();
        assert_eq!(found.health.faults.len(), open, "{boot}");
    }
}

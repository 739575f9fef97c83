//! NVSentinel's marks on a Node, as a projection of the plan and the agent's report.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::NODE_LABEL_PREFIX;
use haulout_health::{HEALTHY, Health, NOT_HEALTHY, conditions, quarantine_annotation};
use haulout_planner::{
    AppliedTaint, Cordon, External, IncidentRecord, Node, OPT_OUT_LABELS, Person, Plan, Quarantined, RankedLabel,
    Reason, Record, Taint, Working, whole_seconds,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::faults::label_text;
use super::inheritance::{ListedLabel, ListedRepair, ListedTaint, Remediation};
use super::metadata::{DesiredMetadata, NodeCondition, NodeMetadata};
use crate::keys::nvsentinel::*;

/// NVSentinel's name stays, because users' tools select by it.
const ACTOR: &str = "NVSentinel";
/// A check's condition has its name and one of these for a reason.
const UNKNOWN: &str = "IsUnknown";
const VERDICTS: [&str; 3] = [HEALTHY, NOT_HEALTHY, UNKNOWN];
const SIGNATURE: [&str; 3] = ["by", "reason", "timestamp"];
const NOTHING: Option<&str> = None;

pub(super) fn project_conditions(desired: &mut DesiredMetadata, health: &Health) {
    for check in conditions(health).into_iter().filter(|check| !super::is_kubelets(&check.check)) {
        desired.condition(check.check, check.faulty, &check.reason, &check.message, check.at);
    }
}

/// A check that cannot be made is Unknown, unless it has a fault open.
pub(super) fn project_blindness(desired: &mut DesiredMetadata, blind: &BTreeMap<String, String>, meta: &NodeMetadata) {
    let reason = |check: &str| format!("{check}{UNKNOWN}");
    for (check, _) in meta.conditions.iter().filter(|(check, stored)| stored.reason == reason(check)) {
        desired.conditions.entry(check.clone()).or_insert(None);
    }
    for (check, cause) in blind {
        let wanted = desired.conditions.entry(check.clone()).or_default();
        if wanted.as_ref().is_none_or(|(condition, _)| condition.status != "True") {
            *wanted = Some((
                NodeCondition { status: "Unknown".to_owned(), reason: reason(check), message: cause.clone() },
                None,
            ));
        }
    }
}

/// The record's incident, if it has quarantined the node.
fn quarantine(record: &Record) -> Option<(&IncidentRecord, &Quarantined)> {
    let incident = record.incident.as_ref()?;
    Some((incident, incident.quarantine.as_ref()?))
}

/// The cordon under which the record's incident has the node, if it has.
fn cordon(record: &Record) -> Option<Cordon> {
    record.cordon.filter(|_| record.incident.as_ref().is_some_and(|incident| record.keeps_out(&incident.claim())))
}

/// Sets or removes the labels `<verb>-by`, `<verb>-reason` and `<verb>-timestamp`.
fn sign(desired: &mut DesiredMetadata, quarantine: &Quarantined, verb: &str, values: Option<[String; 3]>) {
    let prefix = quarantine.marks.label_prefix.as_deref().unwrap_or(LABEL_PREFIX);
    for (index, part) in SIGNATURE.into_iter().enumerate() {
        desired.label(format!("{prefix}{verb}-{part}"), values.as_ref().map(|values| &values[index]));
    }
}

/// Touches nothing on a node for which we have no incident: the marks there may be NVSentinel's own.
pub(super) fn project(
    desired: &mut DesiredMetadata,
    node: &Node,
    health: Option<&Health>,
    plan: &Plan,
    now: Timestamp,
) {
    let (stored, planned) = (&node.state.record, &plan.state.record);
    if let Some((_, quarantined)) = quarantine(stored) {
        for key in [IS_CORDONED, CORDON_PRE_EXISTING, APPLIED_TAINTS, APPLIED_LABELS, REMEDIATION] {
            desired.annotate(key, NOTHING);
        }
        desired.label(STATE, NOTHING);
        sign(desired, quarantined, "cordon", None);
    }
    match (&planned.incident, health) {
        (Some(incident), Some(health)) => {
            let faults = health.faults.iter().filter(|fault| incident.faults.contains_key(&fault.id));
            desired.annotate(EVENTS, Some(quarantine_annotation(faults)));
        }
        (None, _) if stored.incident.is_some() => desired.annotate(EVENTS, NOTHING),
        _ => {}
    }
    match (quarantine(stored), quarantine(planned)) {
        (_, Some((incident, quarantined))) => project_quarantine(desired, incident, quarantined, plan),
        (Some(_), None) if node.state.uncordoned_by_hand() => desired.annotate(UNCORDONED_MANUALLY, Some("True")),
        (Some(_), None) if node.state.untainted_by_hand() => desired.annotate(UNTAINTED_MANUALLY, Some("True")),
        (Some((_, quarantined)), None) if cordon(stored).is_some_and(|cordon| cordon.ours) => {
            let reason = label_text(&format!("{:.55}-removed", quarantined.marks.reason));
            sign(desired, quarantined, "uncordon", Some([ACTOR.to_owned(), reason, label_time(now)]));
        }
        _ => {}
    }
}

fn project_quarantine(
    desired: &mut DesiredMetadata,
    incident: &IncidentRecord,
    quarantined: &Quarantined,
    plan: &Plan,
) {
    let (record, wanted) = (&plan.state.record, &quarantined.marks);
    desired.annotate(UNCORDONED_MANUALLY, NOTHING);
    desired.annotate(UNTAINTED_MANUALLY, NOTHING);
    if let Some(reason) = plan.reasons.get(&incident.claim()) {
        desired.label(STATE, Some(state(reason, incident)));
    }
    if let Some(cordon) = cordon(record) {
        desired.annotate(IS_CORDONED, Some("True"));
        desired.annotate(CORDON_PRE_EXISTING, (!cordon.ours).then_some("True"));
        if cordon.ours {
            let actor = wanted.forced_by.as_deref().unwrap_or(ACTOR).to_owned();
            sign(desired, quarantined, "cordon", Some([actor, wanted.reason.clone(), label_time(cordon.since)]));
            sign(desired, quarantined, "uncordon", None);
        }
    }

    let taints = record.taints.iter().filter(|applied| wanted.taints.iter().any(|it| it.taint == applied.taint));
    let taints = taints.cloned().map(|AppliedTaint { taint: Taint { key, value, effect }, pre_existing, .. }| {
        ListedTaint { key, value, effect, pre_existing }
    });
    let labels = wanted.labels.clone().into_iter().map(|(key, RankedLabel { value, priority, order })| ListedLabel {
        key,
        value,
        priority,
        order,
    });
    let repairs = incident.attempts.iter().map(|attempt| attempt.summary.clone()).map(|attempt| {
        (
            attempt.group,
            ListedRepair { name: attempt.name, created_at: whole_seconds(attempt.since), action_name: attempt.action },
        )
    });
    let unless_empty = |list: Value| (list != json!([])).then(|| list.to_string());
    desired.annotate(APPLIED_TAINTS, unless_empty(json!(taints.collect::<Vec<_>>())));
    desired.annotate(APPLIED_LABELS, unless_empty(json!(labels.collect::<Vec<_>>())));
    let remediation = Remediation { equivalence_groups: repairs.collect() };
    desired.annotate(REMEDIATION, (!incident.attempts.is_empty()).then(|| json!(remediation).to_string()));
}

fn state(reason: &Reason, incident: &IncidentRecord) -> &'static str {
    match reason {
        Reason::External(External::AwaitingRecovery)
        | Reason::Working(Working::Settling(_) | Working::Validating(_) | Working::Testing(..)) => {
            "remediation-succeeded"
        }
        Reason::Person(Person::NoGpu) if incident.drained.is_none() => "drain-failed",
        Reason::Person(Person::CustomDrainFailed { .. }) => "drain-failed",
        Reason::Person(Person::RepairsSpent(_) | Person::ManualRemedy(_) | Person::NoGpu) => "remediation-failed",
        Reason::Person(Person::ValidationFailed(_) | Person::RepeatOffender(_)) => "remediation-failed",
        Reason::Person(Person::Dead | Person::MayBeOff(_)) => "remediation-failed",
        Reason::Person(Person::DeadWithPods(_)) => "drain-failed",
        _ if incident.open_attempt().is_some() => "remediating",
        Reason::Working(Working::Draining(_)) | Reason::External(External::CustomDrain(_)) => "draining",
        Reason::Person(Person::Quarantined) | Reason::Working(Working::CollectingLogs) => "drain-succeeded",
        _ => "quarantined",
    }
}

fn label_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H-%M-%SZ").to_string()
}

/// The conditions that stand for checks.
pub(super) fn checks(meta: &NodeMetadata) -> impl Iterator<Item = (&String, &NodeCondition)> {
    meta.conditions
        .iter()
        .filter(|(check, it)| it.reason.strip_prefix(*check).is_some_and(|rest| VERDICTS.contains(&rest)))
}

/// The marks of the present quarantine, and of the last one.
pub(super) fn erase(desired: &mut DesiredMetadata, node: &Node) {
    ANNOTATIONS.into_iter().for_each(|key| desired.annotate(key, NOTHING));
    desired.label(STATE, NOTHING);
    if let Some((_, quarantined)) = quarantine(&node.state.record) {
        sign(desired, quarantined, "cordon", None);
    }
    // The prefix is the policy's, which may be gone.
    for stem in
        node.labels.iter().filter(|(_, actor)| *actor == ACTOR).filter_map(|(key, _)| key.strip_suffix("cordon-by"))
    {
        SIGNATURE.into_iter().for_each(|part| desired.label(format!("{stem}cordon-{part}"), NOTHING));
    }
}

/// What monitors have found: the checks' conditions, and the labels of a policy's `monitors.labels`.
pub(super) fn erase_findings(desired: &mut DesiredMetadata, node: &Node, meta: &NodeMetadata) {
    desired.conditions.extend(checks(meta).map(|(check, _)| (check.clone(), None)));
    let is_ours = |key: &&String| key.starts_with(NODE_LABEL_PREFIX) && !OPT_OUT_LABELS.contains(&key.as_str());
    node.labels.keys().filter(is_ours).for_each(|key| desired.label(key, NOTHING));
}

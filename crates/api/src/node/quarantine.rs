//! NVSentinel's marks on a Node, as a projection of the plan and the agent's report.

use haulout_core::{Cordon, Episode, Node, Plan, Reason, Record};
use haulout_health::{Health, conditions, quarantine_annotation};
use jiff::Timestamp;
use serde_json::json;

use super::marks::Marks;
use crate::keys::nvsentinel::*;

/// NVSentinel's name stays, because users' tools select by it.
const ACTOR: &str = "NVSentinel";
const REASON: &str = "fatal-health-event";
const NOTHING: Option<&str> = None;

pub(super) fn project_conditions(marks: &mut Marks, health: &Health) {
    for check in conditions(health).into_iter().filter(|check| !super::is_kubelets(&check.check)) {
        marks.condition(check.check, check.faulty, &check.reason, &check.message, check.at);
    }
}

/// The cordon under which the record's episode has the node, if it has.
fn quarantine(record: &Record) -> Option<Cordon> {
    record.cordon.filter(|_| record.episode.as_ref().is_some_and(|episode| record.keeps_out(&episode.claim())))
}

/// Touches nothing on a node for which we have no episode: the marks there may be NVSentinel's own.
pub(super) fn project(marks: &mut Marks, node: &Node, health: Option<&Health>, plan: &Plan, now: Timestamp) {
    let (stored, planned) = (&node.state.record, &plan.state.record);
    if stored.episode.is_some() {
        for key in [IS_CORDONED, CORDON_PRE_EXISTING, REMEDIATION] {
            marks.annotate(key, NOTHING);
        }
        for key in [STATE, CORDON_BY, CORDON_REASON, CORDON_TIMESTAMP] {
            marks.label(key, NOTHING);
        }
    }
    match (&planned.episode, health) {
        (Some(episode), Some(health)) => {
            let faults = health.faults.iter().filter(|fault| episode.faults.contains(&fault.id));
            marks.annotate(EVENTS, Some(quarantine_annotation(faults)));
        }
        (None, _) if stored.episode.is_some() => marks.annotate(EVENTS, NOTHING),
        _ => {}
    }
    match (quarantine(stored), quarantine(planned), &planned.episode) {
        (_, Some(cordon), Some(episode)) => project_quarantine(marks, episode, cordon, plan),
        (Some(_), None, _) if node.state.uncordoned_by_hand() => marks.annotate(UNCORDONED_MANUALLY, Some("True")),
        (Some(Cordon { ours: true, .. }), None, _) => {
            marks.label(UNCORDON_BY, Some(ACTOR));
            marks.label(UNCORDON_REASON, Some(format!("{REASON}-removed")));
            marks.label(UNCORDON_TIMESTAMP, Some(label_time(now)));
        }
        _ => {}
    }
}

fn project_quarantine(marks: &mut Marks, episode: &Episode, cordon: Cordon, plan: &Plan) {
    marks.annotate(IS_CORDONED, Some("True"));
    marks.annotate(CORDON_PRE_EXISTING, (!cordon.ours).then_some("True"));
    marks.annotate(UNCORDONED_MANUALLY, NOTHING);
    marks.label(STATE, plan.reasons.get(&episode.claim()).map(|reason| state(reason, episode)));
    if cordon.ours {
        marks.label(CORDON_BY, Some(ACTOR));
        marks.label(CORDON_REASON, Some(REASON));
        marks.label(CORDON_TIMESTAMP, Some(label_time(cordon.since)));
        for key in [UNCORDON_BY, UNCORDON_REASON, UNCORDON_TIMESTAMP] {
            marks.label(key, NOTHING);
        }
    }
    let remediation = episode.repair.as_ref().map(|repair| {
        let since = format!("{:.0}", repair.since);
        let restart = json!({"maintenanceCR": repair.name, "createdAt": since, "actionName": repair.action});
        json!({"equivalenceGroups": {"restart": restart}}).to_string()
    });
    marks.annotate(REMEDIATION, remediation);
}

fn state(reason: &Reason, episode: &Episode) -> &'static str {
    match reason {
        Reason::AwaitingRecovery => "remediation-succeeded",
        Reason::RepairFailed { .. } | Reason::FaultSurvived | Reason::ManualRemedy(_) => "remediation-failed",
        Reason::PolicyWithdrawn | Reason::HealthUnknown => "quarantined",
        _ if episode.repair.is_some() => "remediating",
        Reason::Draining(_) => "draining",
        Reason::Quarantined => "drain-succeeded",
        _ => "quarantined",
    }
}

fn label_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H-%M-%SZ").to_string()
}

//! `haulout report --clear`: ends faults, whoever reported them.
//!
//! A `MaintenanceRequest`'s fault ends with its request. For any other, this does to the `NodeReport` what the hub does
//! for a healthy event: the report's own faults are taken out, and the agent's are listed in `cleared` until it has
//! dropped them. Faults go by id, so a later occurrence is never cleared with them. The write is guarded by the version
//! that was read, as the hub's are, so neither can undo the other's.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use haulout_api::maintenance_request::NAME_KEY;
use haulout_api::node_report::NodeReportSpec;
use haulout_api::{MaintenanceRequest, NodeReport};
use haulout_health::{Clearance, Fault, HealthEvent, is_another_boot};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Scene, Step, Subject, Target, Write};
use crate::connection::refusal;
use crate::screen::listed;

/// A node's open faults, by who reported them.
struct Open<'a> {
    own: Vec<&'a Fault>,
    elsewhere: Vec<&'a Fault>,
}

impl<'a> Open<'a> {
    fn of(subject: &Subject<'a>) -> Self {
        let (uid, reports) = (&subject.node.uid, subject.scene.observer().reports(subject.name()));
        let elsewhere = reports.and_then(|it| it.elsewhere.as_ref()).filter(|it| it.node_uid == *uid);
        let own = reports.and_then(|it| it.agent.as_ref()).filter(|it| it.node_uid == *uid);
        let is_open = |fault: &&Fault| elsewhere.is_none_or(|report| !report.cleared.contains(&fault.id));
        Self {
            own: own.into_iter().flat_map(|it| &it.health.faults).filter(is_open).collect(),
            elsewhere: elsewhere.into_iter().flat_map(|it| &it.health.faults).collect(),
        }
    }

    fn all(&self) -> impl Iterator<Item = &'a Fault> {
        self.own.iter().chain(&self.elsewhere).copied()
    }
}

fn has_request(fault: &Fault, requests: &[MaintenanceRequest]) -> bool {
    requests.iter().any(|request| fault.event.metadata.get(NAME_KEY) == request.metadata.name.as_ref())
}

/// `requests` are the node's.
pub async fn step(scene: &Scene, name: &str, requests: &[MaintenanceRequest], check: Option<&str>) -> Result<Step> {
    let subject = scene.subject(name)?;
    let open = Open::of(&subject);
    let is_meant = |event: &HealthEvent| check.is_none_or(|check| event.check_name.eq_ignore_ascii_case(check));
    let (faults, other_faults): (Vec<_>, Vec<_>) =
        open.all().filter(|it| !has_request(it, requests)).partition(|it| is_meant(&it.event));
    let standing = requests.iter().filter(|request| request.metadata.deletion_timestamp.is_none());
    let (meant, other_requests): (Vec<_>, Vec<_>) = standing.partition(|it| is_meant(&it.spec.health_event));
    let others = other_faults.iter().map(|it| &it.event).chain(other_requests.iter().map(|it| &it.spec.health_event));
    let others = listed(others.map(|event| &event.check_name).collect::<BTreeSet<_>>());
    if faults.is_empty() && meant.is_empty() {
        // On a node that was named, this is most likely a misspelt check.
        let (check, is_misspelt) = (check.unwrap_or_default(), !others.is_empty() && !scene.is_selected);
        ensure!(!is_misspelt, "node/{name} has no fault of the check {check}; it has {others}");
        return Ok(subject.step().saying(["it has no such fault"]));
    }

    let ended: Vec<_> = open.all().filter(|fault| is_meant(&fault.event)).collect();
    let step = deleting(clearing(&subject, &open, &ended, requests).await?, meant);
    let recovers = subject.node.state.record.incident.is_some();
    Ok(step.saying(match others.is_empty() {
        true => recovers.then(|| "its incident ends as a recovery, after any repair that has begun".to_owned()),
        false => Some(format!("keeps its faults of {others}")),
    }))
}

/// Clears what a hardware repair answers: all but what the agent has seen since the machine last started.
pub async fn after_repair(subject: &Subject<'_>, requests: &[MaintenanceRequest]) -> Result<Step> {
    let (open, node) = (Open::of(subject), subject.node);
    let (earlier, present): (Vec<_>, Vec<_>) =
        open.own.iter().partition(|it| is_another_boot(&it.boot_id, &node.boot_id));
    let ended: Vec<&Fault> = earlier.into_iter().chain(open.elsewhere.iter().copied()).collect();
    let step = deleting(clearing(subject, &open, &ended, requests).await?, due(requests));
    let kept = present
        .iter()
        .map(|it: &&Fault| format!("keeps the fault {}, which is of its present boot", it.event.summary()));
    let remedy = present.iter().any(|fault| fault.event.is_fatal).then(|| {
        let clear = format!("`haulout report {} --clear`", node.name);
        format!("that fault is handled as any other. If it is cured, run this again after a boot, or use {clear}")
    });
    Ok(step.saying(kept).saying(remedy))
}

/// Without maintenance that is announced for later.
pub fn due(requests: &[MaintenanceRequest]) -> impl Iterator<Item = &MaintenanceRequest> {
    let has_begun =
        |it: &&MaintenanceRequest| it.spec.start_time.as_ref().is_none_or(|time| time.0 <= Timestamp::now());
    requests.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).filter(has_begun)
}

/// Those of `ended` that one of `requests` stands behind are left to go with it.
async fn clearing(
    subject: &Subject<'_>,
    open: &Open<'_>,
    ended: &[&Fault],
    requests: &[MaintenanceRequest],
) -> Result<Step> {
    let (scene, name) = (subject.scene, subject.name());
    let faults: Vec<_> = ended.iter().filter(|fault| !has_request(fault, requests)).collect();
    let mut step =
        subject.step().saying(faults.iter().map(|fault| format!("clears the fault {}", fault.event.summary())));
    if !faults.is_empty() {
        step = step.saying(["a monitor that still sees its fault will report it again, as a new one"]);
    }
    if ended.is_empty() {
        return Ok(step);
    }
    let ended: Vec<_> = ended.iter().map(|fault| fault.id.clone()).collect();
    let incident = subject.node.state.record.incident.as_ref();
    let incident = incident.filter(|it| it.faults.keys().all(|id| ended.contains(id))).map(|it| it.name.clone());
    let clearance = Clearance { user: scene.user.clone(), faults: ended, incident: incident.unwrap_or_default() };
    let target = Target::of::<NodeReport>(name);
    let stored = target.api(&scene.client).get_opt(name).await.map_err(refusal).with_context(|| target.to_string())?;
    let ids: Vec<_> = faults.iter().map(|fault| fault.id.as_str()).collect();
    let cleared = open.own.iter().map(|fault| &fault.id).filter(|id| ids.contains(&id.as_str())).cloned().collect();
    let node_uid = subject.node.uid.clone();
    let spec = NodeReportSpec { node_uid, cleared, clearance: Some(clearance), ..Default::default() };
    Ok(step.doing(target, edit(stored, NodeReport::for_node(name, spec), &ids), "cleared"))
}

/// It must come after the report is written, which the hub writes to as these go.
pub fn deleting<'a>(step: Step, requests: impl IntoIterator<Item = &'a MaintenanceRequest>) -> Step {
    requests.into_iter().fold(step, |step, request| {
        let target = Target::of::<MaintenanceRequest>(&request.name_any());
        let step = step.saying([format!("deletes {target}, and so its fault {}", request.spec.health_event.summary())]);
        step.doing(target, Write::Delete(request.uid().unwrap_or_default()), "deleted")
    })
}

/// `fresh` lists the agent's faults among `ids`. The stored faults pass through as JSON, so that those which stay lose
/// no field of a later release's.
fn edit(stored: Option<DynamicObject>, fresh: NodeReport, ids: &[&str]) -> Write {
    let Some(stored) = stored else { return Write::Create(json!(fresh)) };
    let (spec, version) = (&stored.data["spec"], stored.resource_version());
    if spec["nodeUID"] != fresh.spec.node_uid.as_str() {
        let metadata = json!({"resourceVersion": version, "ownerReferences": fresh.metadata.owner_references});
        return Write::Merge(json!({"metadata": metadata, "spec": fresh.spec}));
    }
    let list = |key: &str| spec[key].as_array().into_iter().flatten();
    let faults: Vec<_> = list("faults").filter(|fault| ids.iter().all(|id| fault["id"] != *id)).collect();
    let cleared = list("cleared").filter_map(Value::as_str).chain(fresh.spec.cleared.iter().map(String::as_str));
    let spec =
        json!({"faults": faults, "cleared": cleared.collect::<BTreeSet<_>>(), "clearance": fresh.spec.clearance});
    Write::Merge(json!({"metadata": {"resourceVersion": version}, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_faults_stay_whole_and_an_earlier_nodes_report_starts_afresh() {
        let edited = |uid: &str| {
            let spec = json!({"nodeUID": uid, "cleared": ["a"], "faults": [{"id": "c"}, {"id": "d", "later": 1}]});
            let stored = serde_json::from_value(json!({"metadata": {"resourceVersion": "7"}, "spec": spec})).unwrap();
            let fresh = NodeReportSpec { node_uid: "now".into(), cleared: vec!["b".into()], ..Default::default() };
            let patch = edit(Some(stored), NodeReport::for_node("n", fresh), &["b", "c"]).manifest().cloned().unwrap();
            assert_eq!(patch["metadata"]["resourceVersion"], "7");
            patch["spec"].clone()
        };
        assert_eq!(
            edited("now"),
            json!({"cleared": ["a", "b"], "faults": [{"id": "d", "later": 1}], "clearance": null})
        );
        assert_eq!(edited("earlier"), json!({"nodeUID": "now", "cleared": ["b"], "faults": [], "checks": []}));
    }
}

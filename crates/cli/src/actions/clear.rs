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
use haulout_health::{Clearance, Fault, HealthEvent};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Scene, Step, Target, Write};
use crate::connection::refusal;
use crate::screen::listed;

/// `requests` are the node's.
pub async fn step(scene: &Scene, name: &str, requests: &[MaintenanceRequest], check: Option<&str>) -> Result<Step> {
    let subject = scene.subject(name)?;
    let (uid, reports) = (&subject.node.uid, scene.observer().reports(name));
    let elsewhere = reports.and_then(|it| it.elsewhere.as_ref()).filter(|it| it.node_uid == *uid);
    let own = reports.and_then(|it| it.agent.as_ref()).filter(|it| it.node_uid == *uid);
    let is_open = |fault: &&Fault| elsewhere.is_none_or(|report| !report.cleared.contains(&fault.id));
    let has_request =
        |it: &Fault| requests.iter().any(|request| it.event.metadata.get(NAME_KEY) == request.metadata.name.as_ref());
    let own: Vec<_> = own.into_iter().flat_map(|it| &it.health.faults).filter(is_open).collect();
    let all = || own.iter().copied().chain(elsewhere.into_iter().flat_map(|it| &it.health.faults));

    let is_meant = |event: &HealthEvent| check.is_none_or(|check| event.check_name.eq_ignore_ascii_case(check));
    let (faults, other_faults): (Vec<_>, Vec<_>) =
        all().filter(|it| !has_request(it)).partition(|it| is_meant(&it.event));
    let standing = requests.iter().filter(|request| request.metadata.deletion_timestamp.is_none());
    let (requests, other_requests): (Vec<_>, Vec<_>) = standing.partition(|it| is_meant(&it.spec.health_event));
    let others = other_faults.iter().map(|it| &it.event).chain(other_requests.iter().map(|it| &it.spec.health_event));
    let others = listed(others.map(|event| &event.check_name).collect::<BTreeSet<_>>());
    if faults.is_empty() && requests.is_empty() {
        // On a node that was named, this is most likely a misspelt check.
        let (check, is_misspelt) = (check.unwrap_or_default(), !others.is_empty() && !scene.is_selected);
        ensure!(!is_misspelt, "node/{name} has no fault of the check {check}; it has {others}");
        return Ok(subject.step().saying(["it has no such fault"]));
    }

    let mut step =
        subject.step().saying(faults.iter().map(|fault| format!("clears the fault {}", fault.event.summary())));
    if !faults.is_empty() {
        step = step.saying(["a monitor that still sees its fault will report it again, as a new one"]);
    }
    let ended: Vec<_> = all().filter(|fault| is_meant(&fault.event)).map(|fault| fault.id.clone()).collect();
    if !ended.is_empty() {
        let incident = subject.node.state.record.incident.as_ref();
        let incident = incident.filter(|it| it.faults.keys().all(|id| ended.contains(id))).map(|it| it.name.clone());
        let clearance = Clearance { user: scene.user.clone(), faults: ended, incident: incident.unwrap_or_default() };
        let target = Target::of::<NodeReport>(name);
        let stored =
            target.api(&scene.client).get_opt(name).await.map_err(refusal).with_context(|| target.to_string())?;
        let ids: Vec<_> = faults.iter().map(|fault| fault.id.as_str()).collect();
        let cleared = own.iter().map(|fault| &fault.id).filter(|id| ids.contains(&id.as_str())).cloned().collect();
        let spec = NodeReportSpec { node_uid: uid.clone(), cleared, clearance: Some(clearance), ..Default::default() };
        step = step.doing(target, edit(stored, NodeReport::for_node(name, spec), &ids), "cleared");
    }
    // After the report, which the hub writes to as these go.
    for request in requests {
        let target = Target::of::<MaintenanceRequest>(&request.name_any());
        step = step.saying([format!("deletes {target}, and so its fault {}", request.spec.health_event.summary())]);
        step = step.doing(target, Write::Delete(request.uid().unwrap_or_default()), "deleted");
    }
    let recovers = subject.node.state.record.incident.is_some();
    Ok(step.saying(match others.is_empty() {
        true => recovers.then(|| "its incident ends as a recovery, after any repair that has begun".to_owned()),
        false => Some(format!("keeps its faults of {others}")),
    }))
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

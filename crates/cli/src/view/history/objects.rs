//! What a claim's own object says of its past. Of a hold or a request, nothing counts as past until it has ended.

use std::fmt::Debug;

use anyhow::Result;
use haulout_api::{HardwareRepair, Incident, NodeHold};
use haulout_k8s::request::RequestObject;
use haulout_planner::{ClaimId, Phase, RequestId, RequestProgress};
use kube::api::ListParams;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::{Moment, list};

pub fn of_incident(incident: &Incident) -> Vec<Moment> {
    let Some(status) = &incident.status else { return Vec::new() };
    let claim = ClaimId::Incident(incident.name_any());
    let opened = status.timeline.first().map(|first| first.time.0).or(incident.creation_timestamp().map(|it| it.0));
    let faults = status.faults.iter().map(|fault| Moment::new(opened.unwrap_or_default(), &claim, fault));
    let phases =
        status.timeline.iter().map(|it| Moment::new(it.time.0, &claim, &format!("{:?}: {}", it.phase, it.message)));
    let repairs = status.repairs.iter().filter_map(|repair| {
        let text = format!("{} {}: {} {}", repair.kind, repair.name, repair.outcome.as_ref()?, repair.message);
        Some(Moment::new(repair.completion_time.as_ref()?.0, &claim, &text))
    });
    // Times are whole seconds. A repair's outcome goes before the phase that it leads to, and after the one that began it.
    let (mut moments, mut repairs): (Vec<_>, Vec<_>) = (faults.collect(), repairs.collect());
    for (entry, moment) in status.timeline.iter().zip(phases) {
        let is_later = !matches!(entry.phase, Phase::Waiting | Phase::Quarantined | Phase::Draining | Phase::Repairing);
        moments.extend(repairs.extract_if(.., |repair| is_later && repair.time <= moment.time));
        moments.push(moment);
    }
    [moments, repairs].concat()
}

pub fn of_hold(hold: &NodeHold) -> Vec<Moment> {
    let (claim, asked) = (ClaimId::Hold(hold.name_any()), format!("a person asked for the node: {}", hold.spec.reason));
    let ended = hold.status.as_ref().and_then(|status| Some((status.completion_time.as_ref()?.0, &status.message)));
    let moments = hold
        .creation_timestamp()
        .zip(ended)
        .map(|(created, (ended, how))| [Moment::new(created.0, &claim, &asked), Moment::new(ended, &claim, how)]);
    moments.into_iter().flatten().collect()
}

pub fn of_hardware_repair(repair: &HardwareRepair) -> Vec<Moment> {
    let claim = ClaimId::HardwareRepair(repair.name_any());
    let asked = format!("a person handed the machine over for repair: {}", repair.spec.reason);
    let ended = repair.status.as_ref().and_then(|status| Some((status.completion_time.as_ref()?.0, &status.message)));
    let moments = repair
        .creation_timestamp()
        .zip(ended)
        .map(|(created, (ended, how))| [Moment::new(created.0, &claim, &asked), Moment::new(ended, &claim, how)]);
    moments.into_iter().flatten().collect()
}

/// People's own. A repair's request is part of its incident.
pub async fn requests<R>(client: &Client, node: &str) -> Result<Vec<Moment>>
where
    R: RequestObject + Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let objects = list::<R>(client, ListParams::default().labels(&format!("!{}", haulout_api::keys::ATTEMPT))).await?;
    let moments = objects.iter().filter(|object| object.node_name() == node).flat_map(|object| {
        let (claim, request) = (RequestId { kind: R::KIND, name: object.name_any() }, object.to_request());
        let outcome = match &request.progress {
            Some(RequestProgress::Failed(_, cause)) => format!("failed: {cause}"),
            Some(RequestProgress::TimedOut) => "timed out".to_owned(),
            _ => "succeeded".to_owned(),
        };
        let asked = Moment::new(request.created, &claim, "requested");
        request.finished.map(|at| [asked, Moment::new(at, &claim, &outcome)]).into_iter().flatten()
    });
    Ok(moments.collect())
}

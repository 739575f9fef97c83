//! What has happened to a node, and which nodes it happens to most.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use haulout_api::{ExternalRemediationRequest, GPUReset, Incident, NodeHold, RebootNode, TerminateNode};
use haulout_health::text::one_line;
use haulout_k8s::incident::IncidentExt;
use haulout_k8s::listing::list_each;
use haulout_k8s::node;
use haulout_k8s::node::history::{self, HistoryEntry};
use haulout_k8s::request::RequestObject;
use haulout_planner::{ClaimId, Phase, RequestId, RequestProgress};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub time: Timestamp,
    /// Such as `rollout/driver`. It is `node` for what concerns the Node itself.
    pub claim: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offender {
    pub node: String,
    pub incidents: usize,
    /// Those of its incidents that a person cancelled.
    pub cancelled: usize,
    pub repairs: usize,
    pub latest: Timestamp,
    pub latest_fault: String,
}

/// An object that cannot be read is left out.
pub(crate) async fn list<K>(client: &Client, params: ListParams) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, mut objects) = (Api::<DeserializeGuard<K>>::all(client.clone()), Vec::new());
    let listed = list_each(&api, params, |object| objects.extend(object.0)).await;
    listed.map(|()| objects).with_context(|| format!("cannot list {}; run `haulout doctor`", K::plural(&())))
}

fn moment(time: Timestamp, claim: &impl ToString, text: &str) -> Moment {
    Moment { time, claim: one_line(&claim.to_string(), 300), text: one_line(text, 1000) }
}

/// Oldest first. Incidents outlive their Node, so a node that has gone may have one too.
pub async fn timeline(client: &Client, name: &str) -> Result<Vec<Moment>> {
    // The name goes into a path and a field selector.
    ensure!(haulout_health::names::is_object_name(name), "{name:?} is no node's name; see `kubectl get nodes`");
    let on_node = || ListParams::default().fields(&format!("spec.nodeName={name}"));
    let nodes = Api::<Node>::all(client.clone());
    let (node, incidents, holds, reboots, resets, terminations, handovers) = tokio::try_join!(
        async { nodes.get_opt(name).await.with_context(|| format!("cannot read the node {name}")) },
        list::<Incident>(client, on_node()),
        list::<NodeHold>(client, on_node()),
        requests::<RebootNode>(client, name),
        requests::<GPUReset>(client, name),
        requests::<TerminateNode>(client, name),
        requests::<ExternalRemediationRequest>(client, name),
    )?;
    let mut moments: Vec<_> = node.into_iter().flat_map(of_node).collect();
    moments.extend(incidents.iter().flat_map(of_incident).chain(holds.iter().flat_map(of_hold)));
    moments.extend([reboots, resets, terminations, handovers].concat());
    ensure!(!moments.is_empty(), "there is no node {name}, and nothing names one; see `kubectl get nodes`");
    moments.sort_by_key(|moment| moment.time);
    Ok(moments)
}

fn of_node(node: Node) -> Vec<Moment> {
    let (node, meta) = node::decode(node);
    let mut moments = vec![moment(node.created, &"node", "joined the cluster")];
    let began = |cordoned| if cordoned { "took the node out" } else { "began" };
    for HistoryEntry { rollout, packages, began: at, ended, cordoned, failure, .. } in history::read(&meta) {
        let claim = ClaimId::Rollout(rollout);
        moments.push(moment(at, &claim, &format!("{} for {packages}", began(cordoned))));
        let outcome = failure.map_or_else(|| "complete".to_owned(), |why| format!("stopped: {why}"));
        moments.push(moment(ended, &claim, &outcome));
    }
    let holds = node.state.record.holds.iter().filter(|(claim, _)| matches!(claim, ClaimId::Rollout(_)));
    moments.extend(
        holds.map(|(claim, hold)| moment(hold.since, claim, &format!("{}, and has not finished", began(hold.outage)))),
    );
    moments
}

fn of_incident(incident: &Incident) -> Vec<Moment> {
    let Some(status) = &incident.status else { return Vec::new() };
    let claim = ClaimId::Incident(incident.name_any());
    let opened = status.timeline.first().map(|first| first.time.0).or(incident.creation_timestamp().map(|it| it.0));
    let faults = status.faults.iter().map(|fault| moment(opened.unwrap_or_default(), &claim, fault));
    let phases = status.timeline.iter().map(|it| moment(it.time.0, &claim, &format!("{:?}: {}", it.phase, it.message)));
    let repairs = status.repairs.iter().filter_map(|repair| {
        let text = format!("{} {}: {} {}", repair.kind, repair.name, repair.outcome.as_ref()?, repair.message);
        Some(moment(repair.completion_time.as_ref()?.0, &claim, &text))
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

fn of_hold(hold: &NodeHold) -> Vec<Moment> {
    let claim = ClaimId::Hold(hold.name_any());
    let asked = hold
        .creation_timestamp()
        .map(|at| moment(at.0, &claim, &format!("a person asked for the node: {}", hold.spec.reason)));
    let ended = hold.status.as_ref().and_then(|it| Some(moment(it.completion_time.as_ref()?.0, &claim, &it.message)));
    asked.into_iter().chain(ended).collect()
}

/// People's own. A repair's request is part of its incident.
async fn requests<R>(client: &Client, node: &str) -> Result<Vec<Moment>>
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
        let ended = request.finished.map(|at| moment(at, &claim, &outcome));
        std::iter::once(moment(request.created, &claim, "requested")).chain(ended)
    });
    Ok(moments.collect())
}

/// The nodes with incidents from `since` on. The one with the most that nobody cancelled comes first.
pub async fn offenders(client: &Client, since: Timestamp) -> Result<Vec<Offender>> {
    let mut nodes = BTreeMap::<String, Offender>::new();
    let incidents = list::<Incident>(client, ListParams::default()).await?;
    for past in incidents.iter().filter_map(Incident::to_past).filter(|past| past.opened >= since) {
        let node =
            nodes.entry(past.node.clone()).or_insert_with(|| Offender { node: past.node, ..Offender::default() });
        node.incidents += 1;
        node.cancelled += usize::from(past.cancelled);
        node.repairs += past.repairs.len();
        if past.opened >= node.latest {
            (node.latest, node.latest_fault) = (past.opened, past.summary);
        }
    }
    let mut ranked: Vec<_> = nodes.into_values().collect();
    ranked.sort_by_key(|it| Reverse((it.incidents - it.cancelled, it.incidents, it.latest)));
    Ok(ranked)
}

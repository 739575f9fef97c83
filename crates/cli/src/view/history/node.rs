//! One node's timeline.

use anyhow::{Context, Result, ensure};
use haulout_api::{
    ExternalRemediationRequest, GPUReset, HardwareRepair, Incident, NodeHistory, NodeHold, RebootNode, TerminateNode,
};
use haulout_k8s::node::history::{self, HistoryEntry};
use haulout_k8s::node::{self, NodeMetadata, NodeObject};
use haulout_planner::history::{Entry, EntryType};
use haulout_planner::{ClaimId, Node, after};
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{Moment, list, objects, put_in_order};

/// A Node's past rollouts have whole seconds.
const SAME_TIME: SignedDuration = SignedDuration::from_secs(2);
/// Far longer than a history takes to be created.
const RECORDING: SignedDuration = SignedDuration::from_mins(1);

/// Oldest first. Histories outlive their Node, so a node that has gone may have one too.
pub async fn timeline(client: &Client, name: &str) -> Result<Vec<Moment>> {
    // The name goes into a path and a field selector.
    ensure!(haulout_health::names::is_object_name(name), "{name:?} is no node's name; see `kubectl get nodes`");
    let on_node = || ListParams::default().fields(&format!("spec.nodeName={name}"));
    let nodes = Api::<NodeObject>::all(client.clone());
    let (node, histories, incidents, holds, repairs, reboots, resets, terminations, handovers) = tokio::try_join!(
        async { nodes.get_opt(name).await.with_context(|| format!("cannot read the node {name}")) },
        list::<NodeHistory>(client, on_node()),
        list::<Incident>(client, on_node()),
        list::<NodeHold>(client, on_node()),
        list::<HardwareRepair>(client, ListParams::default()),
        objects::requests::<RebootNode>(client, name),
        objects::requests::<GPUReset>(client, name),
        objects::requests::<TerminateNode>(client, name),
        objects::requests::<ExternalRemediationRequest>(client, name),
    )?;
    let others = incidents.iter().flat_map(objects::of_incident).chain(holds.iter().flat_map(objects::of_hold));
    let repairs = repairs.iter().filter(|it| it.spec.node_name == name || it.node_name() == name);
    let others = others.chain(repairs.flat_map(objects::of_hardware_repair));
    let others = others.chain([reboots, resets, terminations, handovers].concat()).collect();
    let moments = merge(node.map(node::decode), histories, others);
    ensure!(!moments.is_empty(), "there is no node {name}, and nothing names one; see `kubectl get nodes`");
    Ok(moments)
}

/// `others` are from the claims' own objects. They tell of what took no node out, or did so before the record began.
fn merge(node: Option<(Node, NodeMetadata)>, mut histories: Vec<NodeHistory>, mut others: Vec<Moment>) -> Vec<Moment> {
    histories.sort_by_key(|history| history.spec.entries.last().map(|last| last.time));
    let entries: Vec<_> = histories.iter().flat_map(|history| &history.spec.entries).collect();
    others.retain(|moment| {
        let naming = histories.iter().filter(|it| it.spec.entries.iter().any(|entry| entry.claim == moment.claim));
        let recorded = naming.filter_map(ResourceExt::creation_timestamp).min();
        recorded.is_none_or(|from| moment.claim.starts_with("incident/") && after(moment.time, RECORDING) < from.0)
    });
    let mut joined: Vec<_> = histories.iter().map(|history| history.spec.subject.node_creation_time).collect();
    joined.extend(node.iter().map(|(node, _)| node.created));
    joined.sort();
    joined.dedup();

    let joined = joined.into_iter().map(|time| Moment::new(time, &"node", "joined the cluster"));
    let recorded = histories.iter().flat_map(|NodeHistory { spec, .. }| {
        spec.entries.iter().filter_map(|entry| Moment::of(&spec.subject.node_name, entry))
    });
    let rollouts = node.iter().flat_map(|(node, meta)| rollouts(node, meta, &entries));
    let mut moments: Vec<_> = joined.chain(others).chain(rollouts).chain(recorded).collect();
    put_in_order(&mut moments);
    moments
}

/// What the Node itself keeps of rollouts, apart from what `entries` have.
fn rollouts(node: &Node, meta: &NodeMetadata, entries: &[&Entry]) -> Vec<Moment> {
    const BEGAN: &str = "began, with the node in service";
    let has = |kind, claim: &ClaimId, from: Timestamp, to: Timestamp| {
        let (claim, times) = (claim.to_string(), after(from, -SAME_TIME)..=after(to, SAME_TIME));
        entries.iter().any(|entry| entry.kind == kind && entry.claim == claim && times.contains(&entry.time))
    };
    let mut moments = Vec::new();
    for HistoryEntry { rollout, packages, began, ended, cordoned, failure, .. } in history::read(meta) {
        let claim = ClaimId::Rollout(rollout);
        if cordoned && !has(EntryType::ClaimStarted, &claim, began, ended) {
            moments.push(Moment::new(began, &claim, &format!("took the node out for {packages}")));
        } else if !has(EntryType::ClaimStarted, &claim, began, began) {
            moments.push(Moment::new(began, &claim, BEGAN));
        }
        if !has(EntryType::ClaimEnded, &claim, ended, ended) {
            let outcome = failure.map_or_else(|| format!("complete, with {packages}"), |why| format!("stopped: {why}"));
            moments.push(Moment::new(ended, &claim, &outcome));
        }
    }
    let holds = node.state.record.holds.iter().filter(|(claim, hold)| {
        // One that has the node out is about to be recorded, if it has not been.
        let is_recorded = has(EntryType::ClaimStarted, claim, hold.since, Timestamp::MAX);
        claim.rollout().is_some()
            && (!hold.outage || is_recorded)
            && !has(EntryType::ClaimStarted, claim, hold.since, hold.since)
    });
    moments.extend(holds.map(|(claim, hold)| Moment::new(haulout_planner::whole_seconds(hold.since), claim, BEGAN)));
    moments
}

#[cfg(test)]
mod tests {
    use serde_json::{from_str, from_value, json};

    use super::*;

    #[test]
    fn what_the_first_release_stored_still_shows() {
        let rollouts = include_str!("../../../../k8s/tests/fixtures/rollouts-v1.json");
        let incident: Incident =
            from_str(include_str!("../../../../k8s/tests/fixtures/incident-v1alpha1.json")).unwrap();
        let node = json!({"metadata": {"name": "gpu-1", "annotations": {"haulout.dev/rollouts": rollouts}}});
        let (node, meta) = node::decode(from_value(node).unwrap());
        let (past, status) = (history::read(&meta), incident.status.clone().unwrap());

        let moments = merge(Some((node, meta)), Vec::new(), objects::of_incident(&incident));
        let shows = |time, text: &str| moments.iter().any(|it| it.time == time && it.text.contains(text));
        assert!(!past.is_empty() && !status.timeline.is_empty());
        for HistoryEntry { packages, began, ended, cordoned, failure, .. } in past {
            assert!(shows(began, if cordoned { &packages } else { "began" }), "{moments:#?}");
            assert!(shows(ended, &failure.unwrap_or(packages)), "{moments:#?}");
        }
        assert!(status.timeline.iter().all(|entry| shows(entry.time.0, &entry.message)), "{moments:#?}");
    }
}

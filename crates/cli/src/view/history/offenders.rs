//! The nodes that fail most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use haulout_api::Incident;
use haulout_k8s::incident::IncidentExt;
use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;
use serde::Serialize;

use super::list;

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

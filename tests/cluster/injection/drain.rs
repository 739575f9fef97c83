//! Two mishaps of a drain, on a quiet cluster. In a random run, the next change or leader would hide a stall.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::workload;
use jiff::SignedDuration;
use serde_json::json;

use super::proxy::{Network, Party, Trouble};
use crate::harness::{self, Cluster};

const NODE: &str = "gpu-1";

#[tokio::test]
async fn a_slow_clock_does_not_cut_a_drain_short_and_a_conflict_does_not_stall_it() -> Result<()> {
    let cluster = Cluster::idle(1, false).await?;
    let network = Network::new(cluster.client(), 0, 0.0);
    let proxy = network.connect(&cluster, "operator", Party::Operator).await?;
    cluster.govern("default", &[NODE], json!({"drain": {"mode": "Immediate"}})).await?;
    let environment = [("KUBECONFIG", proxy.kubeconfig.clone())];
    let _operator = cluster.spawn_operator(&harness::binary(), "operator".to_owned(), &[], &environment)?;

    // By its node's stamp, this job has been starting for two hours.
    cluster.node(NODE).set_clock_skew(SignedDuration::from_hours(-2));
    cluster.node(NODE).set_pullable("images.invalid/job", false);
    cluster.apply(&workload("job", NODE)).await?;
    cluster.until_object(Kind::WORKLOAD, "job", "is starting", |pod| pod.condition("Ready").is_some()).await?;

    network.begin(Trouble::BusyDisruptionBudgets);
    cluster.apply_spec(Kind::REBOOT_NODE, "reboot", json!({"nodeName": NODE})).await?;
    let has_acted = async || Ok(network.strikes() != [0; 2] || cluster.history(NODE).await?.has(WorkPodCreated));
    cluster.until("the operator tries to evict the job", has_acted).await?;
    cluster.settle().await?;
    cluster.history(NODE).await?.ensure_none(&[WorkPodCreated])?;
    network.end();

    cluster.until_event(NODE, Rebooted).await?;
    cluster.history(NODE).await?.ensure_order(&[Cordoned, Evicted("job"), Gone("job"), WorkPodCreated])?;
    a_minor_fault_is_news_whatever_its_stamp(&cluster).await
}

async fn a_minor_fault_is_news_whatever_its_stamp(cluster: &Cluster) -> Result<()> {
    let node = cluster.get(Kind::NODE, NODE).await?;
    let (uid, boot) = (node.text("/metadata/uid"), node.text("/status/nodeInfo/bootID"));
    let event = json!({"agent": "monitor", "checkName": "Minor", "nodeName": NODE});
    let fault = json!({"id": "1", "bootID": boot, "firstSeen": "2001-01-01T00:00:00Z", "event": event});
    cluster.apply_spec(Kind::NODE_HEALTH, NODE, json!({"nodeUID": uid, "bootID": boot, "faults": [fault]})).await?;

    let is_told =
        async || Ok(cluster.list(Kind::EVENT).await?.iter().any(|it| it.text("/reason") == "MinorIsNotHealthy"));
    cluster.until("the fault has an Event", is_told).await
}

//! The agent between a monitor and the API server.

use anyhow::Result;
use haulout_sandbox::manifests::fault;
use haulout_sandbox::{Kind, Object};

use crate::harness::Cluster;

const NODE: &str = "gpu-1";

#[tokio::test]
async fn an_acknowledged_event_survives_kill_9_before_it_was_published() -> Result<()> {
    let cluster = Cluster::with_agents(1).await?;
    cluster.agent_socket(NODE).await?;

    // With the agent shut out of the API, the events can be nowhere but on the node's disk.
    cluster.kubectl("delete clusterrolebinding haulout-agents").await?;
    let may_write = "auth can-i patch nodehealths --as agent-gpu-1 --as-group haulout-agents";
    cluster.until("the agent may not write", async || Ok(cluster.kubectl(may_write).await.is_err())).await?;
    let checks = ["GpuMemWatch", "GpuNvlinkWatch", "GpuPcieWatch"];
    for check in checks {
        let mut event = fault(NODE);
        event["checkName"] = check.into();
        cluster.send(NODE, event).await?;
        cluster.node(NODE).kill_agent();
        cluster.node(NODE).start_agent()?;
    }
    let node = cluster.get(Kind::NODE, NODE).await?;
    assert!(!checks.iter().any(|check| node.is(check)), "an event got through, so this test would prove nothing");

    cluster
        .kubectl("create clusterrolebinding haulout-agents --clusterrole cluster-admin --group haulout-agents")
        .await?;
    let shows_all = |node: &Object| checks.iter().all(|check| node.is(check));
    cluster.until_object(Kind::NODE, NODE, "shows every acknowledged fault", shows_all).await.map(drop)
}

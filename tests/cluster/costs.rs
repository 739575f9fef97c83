//! How many writes and pods the usual work takes. `docs/reference/performance.md` has the times.

use anyhow::Result;
use haulout_sandbox::manifests::{package, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome, Write};
use serde_json::json;

use crate::harness::Cluster;

const NODES: [&str; 4] = ["gpu-1", "gpu-2", "gpu-3", "gpu-4"];

/// Writes that were accepted. A rollout's status is written by the clock, and a conflict is a matter of timing.
fn count(writes: &[Write], verb: &str, resource: &str) -> usize {
    writes.iter().filter(|it| it.code < 300 && it.verb == verb && it.resource.starts_with(resource)).count()
}

#[tokio::test]
async fn a_package_takes_one_pod_and_a_node_a_few_writes() -> Result<()> {
    let cluster = Cluster::with_agents(NODES.len()).await?;
    let packages = json!({"audit": package("audit"), "limits": package("limits"), "sysctl": package("sysctl")});
    cluster.roll_out("tuning", &NODES, json!({"packages": packages})).await?;
    cluster.until_complete("tuning").await?;
    let writes = cluster.writes()?;
    assert_eq!(count(&writes, "create", "pods"), 3 * NODES.len(), "{writes:#?}");
    assert!(count(&writes, "patch", "nodes") <= 5 * NODES.len(), "{writes:#?}");
    assert_eq!(count(&writes, "create", "nodehistories"), 0, "{writes:#?}");

    for node in NODES {
        cluster.run_replica(node, node).await?;
    }
    let packages = json!({"kernel": rebooting_package("kernel")});
    cluster.roll_out("kernel", &NODES, json!({"packages": packages})).await?;
    cluster.until_complete("kernel").await?;
    let writes = cluster.writes()?.split_off(writes.len());
    let evictions = count(&writes, "create", "pods/eviction");
    assert_eq!(evictions, NODES.len(), "{writes:#?}");
    assert_eq!(count(&writes, "create", "pods") - evictions, 3 * NODES.len(), "{writes:#?}");
    assert!(count(&writes, "patch", "nodes") <= 16 * NODES.len(), "{writes:#?}");
    assert_eq!(count(&writes, "create", "nodehistories"), NODES.len(), "{writes:#?}");
    assert!(count(&writes, "patch", "nodehistories") <= 10 * NODES.len(), "{writes:#?}");
    a_queue_of_rollouts_shows_who_is_at_work(&cluster).await?;
    a_quarantine_takes_a_few_too(cluster).await
}

/// When the first ends, nothing but these words changes for the third. They wait for a turn, and are not forgotten.
async fn a_queue_of_rollouts_shows_who_is_at_work(cluster: &Cluster) -> Result<()> {
    let node = cluster.node("gpu-1");
    for name in ["first", "second", "third"] {
        node.set_container(&format!("{name}-apply"), Outcome::Hold);
        cluster.roll_out(name, &["gpu-1"], json!({"packages": {name: package(name)}})).await?;
    }
    for name in ["first", "second"] {
        let waits = |it: &Object| it.text("/status/nodeReasons/gpu-1").contains(&format!("waiting for rollout/{name}"));
        cluster.until_object(Kind::NODE_WRIGHT, "third", &format!("waits for {name}"), waits).await?;
        cluster.settle().await?;
        node.set_container(&format!("{name}-apply"), Outcome::Succeed);
    }
    node.set_container("third-apply", Outcome::Succeed);
    cluster.until_complete("third").await.map(drop)
}

async fn a_quarantine_takes_a_few_too(mut cluster: Cluster) -> Result<()> {
    cluster.stop_operator().await?;
    cluster.govern("default", &NODES, json!({"mode": "Quarantine", "breaker": {"enabled": false}})).await?;
    for node in NODES {
        cluster.report_fault(node).await?;
        cluster.until_object(Kind::NODE_HEALTH, node, "has a fault", |it| it["spec"]["faults"][0].is_object()).await?;
    }
    let earlier = cluster.writes()?.len();
    cluster.restart_operator(&["--keep-succeeded-pods=0s"]).await?;
    for node in NODES {
        cluster.until_incident(node, "Quarantined").await?;
        let stored = cluster.get(Kind::NODE, node).await?;
        assert!(stored.is_cordoned() && stored.is(haulout_sandbox::manifests::CHECK), "{stored:?}");
    }
    cluster.until("no work pod is left", async || Ok(cluster.list(Kind::WORK_POD).await?.is_empty())).await?;
    cluster.settle().await?;
    let writes = cluster.writes()?.split_off(earlier);
    let deletions: Vec<_> = writes.iter().filter(|it| it.verb == "delete" && it.resource == "pods").collect();
    assert!(!deletions.is_empty() && deletions.iter().all(|it| it.code < 300), "none is sent twice: {deletions:#?}");
    let node = cluster.get(Kind::NODE, "gpu-1").await?;
    assert!(node.items("/metadata/managedFields").iter().any(|it| it["manager"] == "haulout"), "{node:?}");
    assert_eq!(count(&writes, "create", "incidents"), NODES.len(), "{writes:#?}");
    assert!(count(&writes, "patch", "nodes") <= 4 * NODES.len(), "{writes:#?}");
    Ok(())
}

//! Nodes that are slow to go down, that vanish, and that come back as other machines.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::rebooting_package;
use haulout_sandbox::{FOREVER, Kind, Object};
use serde_json::json;

use crate::harness::Cluster;

/// Field cases reboot-02, state-03 and state-04.
#[tokio::test]
async fn a_rebooting_node_holds_its_slot_until_it_is_deleted_and_a_namesake_starts_afresh() -> Result<()> {
    let mut cluster = Cluster::start(2).await?;
    let (first, second) = ("gpu-1", "gpu-2");
    cluster.node(first).set_shutdown_delay(FOREVER);
    let spec = json!({"interruptionBudget": {"count": 1}, "packages": {"driver": rebooting_package("driver")}});
    cluster.roll_out("driver", &[first, second], spec).await?;
    cluster.until_event(first, Started("interrupt")).await?;
    cluster.settle().await?;
    assert!(cluster.get(Kind::NODE, first).await?.is("Ready"));
    cluster.history(second).await?.ensure_none(&[Cordoned, WorkPodCreated])?;

    cluster.delete_node(first).await?;
    let rollout = cluster.until_complete("driver").await?;
    assert!(!rollout["status"].to_string().contains(first), "{rollout:?}");
    cluster.until_metric("nodewright_node_target_count", &[("nodewright_name", "driver")], 1.0).await?;

    // The finished node is replaced while its repair waits for a job.
    cluster.run_workload("training", second).await?;
    cluster.apply_spec(Kind::REBOOT_NODE, "repair", json!({"nodeName": second})).await?;
    cluster.until_node(second, "is cordoned", Object::is_cordoned).await?;
    cluster.settle().await?;
    cluster.delete_node(second).await?;
    cluster.kubectl("delete pod training --force --ignore-not-found").await?;
    let replaced = cluster.timeline().await?.revision();
    cluster.add_nodes(&[second]).await?;
    cluster.until_status("driver", second, "complete").await?;
    cluster.settle().await?;
    let history = cluster.history(second).await?.since(replaced);
    assert_eq!([Started("driver-apply"), Started("interrupt"), Uncordoned].map(|event| history.count(event)), [1; 3]);
    Ok(())
}

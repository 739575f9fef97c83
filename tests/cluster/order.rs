//! Nothing that interrupts a node starts until the node is cordoned and empty.

use std::time::Duration;

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{nodes, package, rebooting_package};
use haulout_sandbox::{FOREVER, Kind, Outcome};
use serde_json::json;

use crate::harness::Cluster;

/// Field case drain-01.
#[tokio::test]
async fn an_interrupting_package_is_applied_only_after_cordon_wait_and_drain() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node("gpu-1");
    cluster.run_workload("training", "gpu-1").await?;
    cluster.run_replica("web", "gpu-1").await?;
    node.set_termination_delay(FOREVER);
    node.set_shutdown_delay(FOREVER);
    let spec = json!({
        "podNonInterruptLabels": {"matchLabels": {"app": "training"}},
        "packages": {"driver": rebooting_package("driver")},
    });
    cluster.apply_spec(Kind::NODE_WRIGHT, "driver", spec).await?;

    // Each gate is kept shut until the operator has had its chance to go through too early.
    cluster.until_event("gpu-1", Cordoned).await?;
    cluster.settle().await?;
    let rollout = cluster.get(Kind::NODE_WRIGHT, "driver").await?;
    assert!(rollout.text("/status/nodeReasons/gpu-1").contains("training"), "the reason names the pod: {rollout:?}");
    node.set_pod("training", Outcome::Succeed);

    cluster.until_event("gpu-1", Terminating("web")).await?;
    cluster.settle().await?;
    node.set_termination_delay(Duration::ZERO);

    // A node that still reads Ready has not rebooted: only a new boot ID says so.
    cluster.until_event("gpu-1", Started("interrupt")).await?;
    cluster.settle().await?;
    node.set_shutdown_delay(Duration::ZERO);

    let rollout = cluster.until_rollout(Kind::NODE_WRIGHT, "driver", "complete").await?;
    assert_eq!(rollout.text("/status/completeNodes"), "1/1");
    cluster.until_event("gpu-1", Uncordoned).await?;
    cluster.ensure_quiet().await?;
    let history = cluster.history("gpu-1").await?;
    history.ensure_order(&[
        Cordoned,
        Succeeded("training"),
        Evicted("web"),
        Gone("web"),
        WorkPodCreated,
        Started("driver-apply"),
        Started("driver-applycheck"),
        Started("driver-config"),
        Started("driver-configcheck"),
        Started("interrupt"),
        Rebooted,
        Started("driver-post-interrupt"),
        Started("driver-post-interruptcheck"),
        Uncordoned,
    ])?;
    history.ensure_none(&[Evicted("training")])?;
    assert_eq!([Cordoned, Started("driver-apply"), Rebooted].map(|event| history.count(event)), [1, 1, 1]);
    Ok(())
}

/// Field case cordon-01.
#[tokio::test]
async fn a_rollout_cordons_only_to_interrupt_and_lifts_only_its_own_cordon() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    cluster.run_replica("web", "gpu-1").await?;
    cluster.kubectl("cordon gpu-2").await?;
    let tuning = json!({"nodeSelectors": nodes(&["gpu-1"]), "packages": {"tuning": package("tuning")}});
    let driver = json!({"nodeSelectors": nodes(&["gpu-2"]), "packages": {"driver": rebooting_package("driver")}});
    for (name, spec) in [("tuning", tuning), ("driver", driver)] {
        cluster.apply_spec(Kind::NODE_WRIGHT, name, spec).await?;
        cluster.until_rollout(Kind::NODE_WRIGHT, name, "complete").await?;
    }
    cluster.settle().await?;

    let undisturbed = cluster.history("gpu-1").await?;
    undisturbed.ensure_order(&[Started("tuning-apply"), Started("tuning-config")])?;
    undisturbed.ensure_none(&[Cordoned, Terminating("web"), Started("interrupt")])?;

    let cordoned_by_hand = cluster.history("gpu-2").await?;
    cordoned_by_hand.ensure_order(&[Started("driver-apply"), Rebooted, Started("driver-post-interrupt")])?;
    cordoned_by_hand.ensure_none(&[Uncordoned])
}

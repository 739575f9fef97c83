//! A `FleetPolicy` decides how far a fault is acted on, and how many nodes may be out.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::{CHECK, nodes, rebooting_package};
use serde_json::json;

use crate::harness::Cluster;

#[tokio::test]
async fn each_mode_goes_exactly_as_far_as_it_says() -> Result<()> {
    let cluster = Cluster::with_agents(5).await?;
    let all @ [ungoverned, observe, dry_run, quarantine, repair] = ["gpu-1", "gpu-2", "gpu-3", "gpu-4", "gpu-5"];
    for (node, mode) in [(observe, "Observe"), (dry_run, "DryRun"), (quarantine, "Quarantine"), (repair, "Repair")] {
        cluster.govern(node, &[node], json!({"mode": mode, "drain": {"mode": "Immediate"}})).await?;
    }
    crate::record::start_job(&cluster, quarantine).await?;
    // Each node's workload has the node's name.
    for node in all {
        cluster.run_workload(node, node).await?;
        cluster.report_fault(node).await?;
        cluster.until_event(node, Condition(CHECK, "True")).await?;
    }
    cluster.until_incident(dry_run, "DryRun").await?;
    cluster.until_event(quarantine, Gone(quarantine)).await?;
    cluster.until_incident(repair, "AwaitingRecovery").await?;
    cluster.ensure_quiet().await?;

    let timeline = cluster.timeline().await?;
    for node in [ungoverned, observe, dry_run] {
        timeline.on(node).ensure_none(&[Cordoned, Terminating(node), WorkPodCreated])?;
    }
    for node in [ungoverned, observe] {
        assert_eq!(cluster.about(Kind::INCIDENT, node).await?, [], "{node}");
        assert!(cluster.get(Kind::NODE, node).await?.quarantine_marks().is_empty(), "{node}");
    }
    assert_eq!(cluster.get(Kind::NODE, dry_run).await?.quarantine_marks(), ["quarantineHealthEvent"]);
    timeline.on(quarantine).ensure_order(&[Cordoned, Evicted(quarantine)])?;
    timeline.on(quarantine).ensure_none(&[WorkPodCreated, Uncordoned])?;
    timeline.on(repair).ensure_order(&[Cordoned, Gone(repair), WorkPodCreated, Rebooted])?;
    let requests = cluster.list(Kind::REBOOT_NODE).await?;
    assert_eq!(requests.iter().map(|request| request.text("/spec/nodeName")).collect::<Vec<_>>(), [repair]);
    crate::record::answers_for_pods_and_hours(&cluster, ungoverned, quarantine).await?;

    // An edit applies to a fault that is already open, with no restart.
    cluster.govern(observe, &[observe], json!({"mode": "Quarantine"})).await?;
    cluster.until_event(observe, Cordoned).await
}

#[tokio::test]
async fn max_unavailable_counts_faults_and_rollouts_together() -> Result<()> {
    let cluster = Cluster::with_agents(3).await?;
    // Of three nodes, 50% rounds down to one.
    let policy = json!({"nodeSelector": {}, "maxUnavailable": "50%", "faults": {"mode": "Repair"}});
    cluster.apply_spec(Kind::FLEET_POLICY, "default", policy).await?;
    cluster.report_fault("gpu-1").await?;
    cluster.until_incident("gpu-1", "AwaitingRecovery").await?;

    cluster.report_fault("gpu-2").await?;
    let driver = json!({"nodeSelectors": nodes(&["gpu-3"]), "packages": {"driver": rebooting_package("driver")}});
    cluster.apply_spec(Kind::NODE_WRIGHT, "driver", driver).await?;
    let incident = cluster.until_incident("gpu-2", "Waiting").await?;
    assert!(incident.text("/status/message").contains("maxUnavailable"), "the limit is named: {incident:?}");
    cluster.until_status("driver", "gpu-3", "waiting").await?;
    cluster.settle().await?;

    cluster.report_recovery("gpu-1").await?;
    cluster.until_incident("gpu-2", "AwaitingRecovery").await?;
    cluster.report_recovery("gpu-2").await?;
    cluster.until_rollout(Kind::NODE_WRIGHT, "driver", "complete").await?;
    let timeline = cluster.timeline().await?;
    assert_eq!((timeline.most_cordoned(), timeline.count(Cordoned), timeline.count(Rebooted)), (1, 3, 3));
    Ok(())
}

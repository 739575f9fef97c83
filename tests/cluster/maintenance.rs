//! Other operators' work, and Slurm's jobs, inside the budget.

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object, manifests};
use serde_json::{Value, json};

use crate::harness::{Cluster, all_hold};

const MAINTENANCE: Kind = Kind::new("maintenance.nvidia.com/v1alpha1", "NodeMaintenance").within("default");
const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const SKIP: &str = "nvidia.com/gpu-driver-upgrade.skip";
const KEEP_CORDON: &str = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable";

#[tokio::test(flavor = "multi_thread")]
async fn other_operators_take_their_turns() -> Result<()> {
    let mut cluster = Cluster::idle(8, true).await?;
    cluster.install_kind(MAINTENANCE).await?;
    cluster.restart_operator(&[]).await?;
    let it = &cluster;
    all_hold([
        ("requests", requests_become_ready_in_turn(it, ["gpu-1", "gpu-2", "gpu-3"]).boxed_local()),
        (
            "one budget",
            a_driver_upgrade_a_rollout_and_a_fault_share_a_budget(it, ["gpu-4", "gpu-5", "gpu-6"]).boxed_local(),
        ),
        ("Slurm", an_idle_slurm_node_goes_first(it, "gpu-7", "gpu-8").boxed_local()),
    ])
    .await
}

async fn ensure_one_at_a_time(cluster: &Cluster, nodes: [&str; 3]) -> Result<()> {
    let (timeline, mut out) = (cluster.timeline().await?, 0);
    for entry in timeline.entries().iter().filter(|entry| nodes.contains(&entry.node.as_str())) {
        out += i32::from(entry.event() == Cordoned) - i32::from(entry.event() == Uncordoned);
        ensure!(out <= 1, "{timeline}");
    }
    Ok(())
}

async fn requests_become_ready_in_turn(cluster: &Cluster, nodes: [&str; 3]) -> Result<()> {
    cluster.pool(&nodes, json!({"maxUnavailable": 1})).await?;
    for node in nodes {
        cluster.run_replica(node, node).await?;
        let drain = json!({"podEvictionFilters": [{"byResourceNameRegex": "nvidia.com/gpu"}]});
        let spec = json!({"requestorID": "network", "nodeName": node, "drainSpec": drain});
        cluster.apply_spec(MAINTENANCE, node, spec).await?;
    }
    for left in (1..=nodes.len()).rev() {
        let ready = cluster
            .wait_for("one is Ready", async || {
                Ok(cluster.list(MAINTENANCE).await?.into_iter().find(|it| it.is("Ready")))
            })
            .await?;
        let (node, all) = (ready.name(), cluster.list(MAINTENANCE).await?);
        ensure!((all.len(), all.iter().filter(|it| it.is("Ready")).count()) == (left, 1), "{all:?}");
        ensure!(ready.condition_text("Ready", "reason") == "Ready" && ready["status"]["drain"]["drainProgress"] == 100);
        ensure!(ready["metadata"]["finalizers"] == json!(["maintenance.nvidia.com/finalizer"]), "{ready:?}");
        cluster.history(node).await?.ensure_order(&[Cordoned, Evicted(node), Gone(node)])?;
        let why = cluster.haulout(&format!("why {node}")).await?;
        ensure!(why.contains("waiting for network to finish"), "{why}");
        cluster.kubectl(&format!("delete nodemaintenance {node}")).await?;
        cluster.until_event(node, Uncordoned).await?;
    }
    ensure_one_at_a_time(cluster, nodes).await
}

async fn a_driver_upgrade_a_rollout_and_a_fault_share_a_budget(cluster: &Cluster, nodes: [&str; 3]) -> Result<()> {
    let [upgraded, rolled, faulty] = nodes;
    let set_state =
        async |state| cluster.kubectl(&format!("label node {upgraded} --overwrite {UPGRADE_STATE}={state}")).await;
    set_state("upgrade-done").await?;
    let found = cluster.haulout_says("doctor").await?;
    ensure!(found.contains("neighbours.paceDriverUpgrades"), "{found}");
    let neighbours = json!({"paceDriverUpgrades": true});
    cluster
        .pool(&nodes, json!({"maxUnavailable": 1, "neighbours": neighbours, "faults": {"mode": "Quarantine"}}))
        .await?;
    cluster.until_node(upgraded, "is held back", |it| it.label(SKIP) == Some("true")).await?;

    cluster.report_fault(faulty).await?;
    cluster.until_event(faulty, Cordoned).await?;
    set_state("upgrade-required").await?;
    cluster.reboot_all("kernel", &[rolled]).await?;
    cluster.until_reason("kernel", rolled, "allows no more nodes out").await?;
    ensure!(cluster.get(Kind::NODE, upgraded).await?.label(SKIP) == Some("true"));
    cluster.report_recovery(faulty).await?;

    let given = cluster.until_node(upgraded, "has its turn", |it| it.label(SKIP).is_none()).await?;
    ensure!(given.is_cordoned() && given.annotation(KEEP_CORDON) == Some("true"), "{given:?}");
    set_state("upgrade-done").await?;
    let is_back = |it: &Object| !it.is_cordoned() && it.label(SKIP).is_some() && it.annotation(KEEP_CORDON).is_none();
    cluster.until_node(upgraded, "is back", is_back).await?;
    cluster.until_complete("kernel").await?;
    ensure_one_at_a_time(cluster, nodes).await
}

async fn set_slurm_state(cluster: &Cluster, pod: &str, states: &[&str]) -> Result<()> {
    let condition = |state| json!({"type": format!("SlurmNodeState{state}"), "status": if states.contains(&state) { "True" } else { "False" }});
    let patch = json!({"status": {"conditions": Value::from_iter(["Allocated", "Idle", "Drain"].map(condition))}});
    cluster.kubectl(&format!("patch pod {pod} --subresource=status -p {patch}")).await.map(drop)
}

async fn an_idle_slurm_node_goes_first(cluster: &Cluster, busy: &str, idle: &str) -> Result<()> {
    for (node, state) in [(busy, "Allocated"), (idle, "Idle")] {
        let mut pod = manifests::workload(node, node);
        pod["metadata"]["labels"]["app.kubernetes.io/name"] = "slurmd".into();
        cluster.run_pod(&pod).await?;
        set_slurm_state(cluster, node, &[state]).await?;
    }
    cluster.pool(&[busy, idle], json!({"maxUnavailable": 1})).await?;
    cluster.reboot_all("slurm", &[busy, idle]).await?;
    cluster.until_reason("slurm", idle, "Slurm has yet to drain it").await?;
    let reason = cluster.get(Kind::NODE, idle).await?;
    ensure!(reason.annotation("nodeset.slinky.slurm.net/node-cordon-reason") == Some("Haulout: rollout/slurm"));
    cluster.history(idle).await?.ensure_none(&[Terminating(idle)])?;
    set_slurm_state(cluster, idle, &["Idle", "Drain"]).await?;
    cluster.until_event(idle, Uncordoned).await?;

    set_slurm_state(cluster, busy, &["Allocated", "Drain"]).await?;
    cluster.until_reason("slurm", busy, "part of the job").await?;
    cluster.history(busy).await?.ensure_none(&[Terminating(busy), WorkPodCreated])?;
    set_slurm_state(cluster, busy, &["Idle", "Drain"]).await?;
    cluster.until_complete("slurm").await.map(drop)
}

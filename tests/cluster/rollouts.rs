//! What runs before what, and on how many nodes at once.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{nodes, package, rebooting_package};
use haulout_sandbox::{Kind, Outcome};
use serde_json::{Value, json};

use crate::harness::{Cluster, status_label};

#[tokio::test]
async fn both_kinds_obey_their_dependencies_and_their_budget() -> Result<()> {
    let cluster = Cluster::start(4).await?;
    tokio::try_join!(
        roll_out(&cluster, Kind::NODE_WRIGHT, ["gpu-1", "gpu-2"], json!({"count": 1})),
        roll_out(&cluster, Kind::SKYHOOK, ["gpu-3", "gpu-4"], json!({"percent": 50})),
    )
    .map(drop)
}

/// Rolls out to two nodes under a `budget` that allows one.
async fn roll_out(cluster: &Cluster, kind: Kind, pair: [&str; 2], budget: Value) -> Result<()> {
    let (name, prefix) = (kind.name.to_lowercase(), kind.group());
    // By name alone, `addon` would come first.
    let mut addon = package("addon");
    addon["dependsOn"] = json!({"driver": "1.0.0"});
    let packages = json!({"addon": addon, "driver": rebooting_package("driver")});
    let spec = json!({"nodeSelectors": nodes(&pair), "interruptionBudget": budget, "packages": packages});
    cluster.apply_spec(kind, &name, spec).await?;
    let rollout = cluster.until_rollout(kind, &name, "complete").await?;
    assert!(rollout.is("Ready"));
    assert_eq!(rollout.text("/status/completeNodes"), "2/2");
    assert_eq!(rollout.text("/status/packageList"), "addon:1.0.0,driver:1.0.0");
    cluster.settle().await?;

    let label = status_label(kind, &name);
    let mut turns = Vec::new();
    for node in pair {
        let history = cluster.history(node).await?;
        history.ensure_order(&[Rebooted, Started("driver-post-interruptcheck"), Started("addon-apply")])?;
        let revision = |event| history.first(event).map(|entry| entry.revision).expect("the node had its turn");
        turns.push((revision(Cordoned), revision(Labelled(&label, "complete"))));

        let stored = cluster.get(Kind::NODE, node).await?;
        assert!(!stored.is_cordoned(), "{node}");
        let state: Value = stored.annotation(&format!("{prefix}/nodeState_{name}")).unwrap_or_default().parse()?;
        for (package, stage) in [("driver|1.0.0", "post-interrupt"), ("addon|1.0.0", "config")] {
            assert_eq!((&state[package]["stage"], &state[package]["state"]), (&json!(stage), &json!("complete")));
        }
        let pods = cluster.about(Kind::WORK_POD, node).await?;
        assert!(!pods.is_empty() && pods.iter().all(|pod| pod.label(&format!("{prefix}/name")) == Some(&name)));
    }
    turns.sort();
    assert!(turns[0].1 < turns[1].0, "the second node was taken before the first was complete: {turns:?}");
    Ok(())
}

#[tokio::test]
async fn a_later_rollout_waits_for_its_node_or_for_all_nodes_as_sequencing_says() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let (quick, slow) = ("gpu-1", "gpu-2");
    cluster.node(slow).set_container("zeta-apply", Outcome::Hold);
    // The names run against the priorities, since names break ties.
    for (name, priority, sequencing) in [("zeta", 1, "node"), ("mid", 2, "all"), ("alpha", 3, "node")] {
        let spec = json!({"priority": priority, "sequencing": sequencing, "packages": {name: package(name)}});
        cluster.apply_spec(Kind::NODE_WRIGHT, name, spec).await?;
    }

    cluster.until_status("mid", quick, "complete").await?;
    cluster.until_status("mid", slow, "waiting").await?;
    cluster.until_status("alpha", quick, "waiting").await?;
    cluster.settle().await?;
    let rollout = cluster.until_rollout(Kind::NODE_WRIGHT, "alpha", "waiting").await?;
    assert!(rollout.text("/status/nodeReasons/gpu-1").contains("mid"), "the reason names the rollout: {rollout:?}");
    cluster.timeline().await?.ensure_none(&[Started("alpha-init")])?;

    cluster.node(slow).set_container("zeta-apply", Outcome::Succeed);
    cluster.until_rollout(Kind::NODE_WRIGHT, "alpha", "complete").await?;
    for node in [quick, slow] {
        let order = ["zeta-configcheck", "mid-init", "mid-configcheck", "alpha-init"].map(Started);
        cluster.history(node).await?.ensure_order(&order)?;
    }
    Ok(())
}

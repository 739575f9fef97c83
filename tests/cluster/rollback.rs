//! Going back to earlier packages: by the command, by a reverted manifest, and at a policy's wish.

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{self, object, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};

use crate::harness::{Cluster, P, all_hold};

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_version_is_undone_where_it_went() -> Result<()> {
    let cluster = &Cluster::idle(8, true).await?.with_operator(&["--stage-retries=0"]).await?;
    all_hold([
        ("the command", by_the_command(cluster, ["gpu-1", "gpu-2"]).boxed_local()),
        ("GitOps", by_a_reverted_manifest(cluster, ["gpu-3", "gpu-4"]).boxed_local()),
        ("the health gate", once_by_the_policy(cluster, ["gpu-5", "gpu-6"]).boxed_local()),
        ("drift", drift_is_found_and_put_right(cluster, ["gpu-7", "gpu-8"]).boxed_local()),
    ])
    .await
}

fn manifest(name: &str, nodes: [&str; 2], version: &str) -> Value {
    let mut package = rebooting_package("driver");
    (package["version"], package["configMap"]) = (version.into(), json!({"options": version}));
    let budget = json!({"count": 1});
    let spec = json!({"nodeSelectors": manifests::nodes(&nodes), "interruptionBudget": budget, "packages": {"driver": package}});
    object(Kind::NODE_WRIGHT, name, spec)
}

/// Completes 1.0.0, and returns the timeline's revision.
async fn install(cluster: &Cluster, name: &str, nodes: [&str; 2]) -> Result<u64> {
    cluster.apply(&manifest(name, nodes, "1.0.0")).await?;
    cluster.until_complete(name).await?;
    Ok(cluster.timeline().await?.revision())
}

async fn fail_on_the_first(cluster: &Cluster, name: &str, nodes: [&str; 2]) -> Result<()> {
    cluster.node(nodes[0]).set_container("driver-upgrade", Outcome::Fail(1));
    cluster.apply(&manifest(name, nodes, "2.0.0")).await?;
    cluster.until_rollout(Kind::NODE_WRIGHT, name, "erroring").await.map(drop)
}

async fn ensure_back(cluster: &Cluster, name: &str, nodes @ [first, second]: [&str; 2], since: u64) -> Result<()> {
    let is_back = |it: &Object| it["spec"]["packages"] == manifest(name, nodes, "1.0.0")["spec"]["packages"];
    cluster.until_object(Kind::NODE_WRIGHT, name, "has its old packages", is_back).await?;
    let rollout = cluster.until_complete(name).await?;
    ensure!(rollout.text("/status/status") == "complete");
    cluster.history(first).await?.since(since).ensure_order(&[Started("driver-apply"), Uncordoned])?;
    cluster.history(second).await?.since(since).ensure_none(&[Cordoned, WorkPodCreated])?;
    for node in nodes {
        let node = cluster.get(Kind::NODE, node).await?;
        let listed = node.annotation(&format!("{P}/nodeState_{name}")).unwrap_or_default();
        ensure!(listed.contains("1.0.0") && !listed.contains("2.0.0") && !node.is_cordoned(), "{node:?}");
    }
    Ok(())
}

async fn by_the_command(cluster: &Cluster, nodes: [&str; 2]) -> Result<()> {
    let since = install(cluster, "typed", nodes).await?;
    let said = cluster.haulout_says("rollback rollout/typed -y").await?;
    ensure!(said.contains("no earlier packages"), "{said}");
    fail_on_the_first(cluster, "typed", nodes).await?;
    cluster.kubectl(&format!("annotate nodewright typed {P}/pause=true")).await?;
    let said = cluster.haulout_says("rollback rollout/typed -y").await?;
    for words in ["works on 1 node of 2", "cannot undo driver 2.0.0", "no longer paused", "rolled back"] {
        ensure!(said.contains(words), "{said}");
    }
    ensure_back(cluster, "typed", nodes, since).await
}

async fn by_a_reverted_manifest(cluster: &Cluster, nodes: [&str; 2]) -> Result<()> {
    let since = install(cluster, "synced", nodes).await?;
    fail_on_the_first(cluster, "synced", nodes).await?;
    cluster.kubectl("label nodewright synced kustomize.toolkit.fluxcd.io/name=fleet").await?;
    let ran = cluster.command(cluster.kubeconfig(), "rollback rollout/synced -y").output().await?;
    let (printed, good) = (serde_saphyr::from_slice::<Value>(&ran.stdout)?, manifest("synced", nodes, "1.0.0"));
    ensure!(ran.status.code() == Some(3) && printed["spec"]["packages"] == good["spec"]["packages"], "{ran:?}");
    ensure!(cluster.get(Kind::NODE_WRIGHT, "synced").await?.text("/spec/packages/driver/version") == "2.0.0");
    cluster.apply(&good).await?;
    ensure_back(cluster, "synced", nodes, since).await
}

async fn once_by_the_policy(cluster: &Cluster, nodes @ [canary, _]: [&str; 2]) -> Result<()> {
    let since = install(cluster, "gated", nodes).await?;
    let template = json!({"spec": {"containers": [{"name": "diag", "image": "images.invalid/dcgm"}]}});
    let validation = json!({"after": ["Rollout"], "tests": [{"name": "dcgm", "template": template}]});
    cluster.pool(&nodes, json!({"healthGate": {"soak": "0s", "rollback": true}, "validation": validation})).await?;
    let apply_bad = async || {
        cluster.node(canary).set_container("diag", Outcome::Fail(1));
        let patch = json!({"spec": manifest("gated", nodes, "2.0.0")["spec"]});
        cluster.kubectl(&format!("patch nodewright gated --type=merge -p {patch}")).await
    };
    cluster.node(canary).set_container("driver-apply", Outcome::Hold);
    apply_bad().await?;
    cluster.until_reported("gated", "Warning", "RolledBack").await?;
    cluster.node(canary).set_container("diag", Outcome::Succeed);
    cluster.node(canary).set_container("driver-apply", Outcome::Succeed);
    ensure_back(cluster, "gated", nodes, since).await?;

    apply_bad().await?;
    // The pass that writes this status would have rolled back instead.
    cluster.until_condition("gated", "HealthGateFailed", "UnhealthyAfterUpdate").await?;
    ensure!(cluster.get(Kind::NODE_WRIGHT, "gated").await?.text("/spec/packages/driver/version") == "2.0.0");
    Ok(())
}

async fn drift_is_found_and_put_right(cluster: &Cluster, nodes @ [drifted, other]: [&str; 2]) -> Result<()> {
    let since = install(cluster, "checked", nodes).await?;
    cluster.node(drifted).set_message("driver-configcheck", "the module is not loaded");
    cluster.node(drifted).set_container("driver-configcheck", Outcome::Fail(1));
    let ran = cluster.command(cluster.kubeconfig(), "verify rollout/checked").output().await?;
    let printed = String::from_utf8_lossy(&ran.stdout);
    ensure!(
        ran.status.code() == Some(3) && printed.contains("not loaded") && printed.contains("1 of 2 nodes passed"),
        "{ran:?}"
    );
    ensure!(cluster.until_condition("checked", "Drifted", "ChecksFailed").await?.contains(drifted));
    ensure!(cluster.haulout(&format!("why {drifted}")).await?.contains("--reapply"));
    cluster.history(drifted).await?.since(since).ensure_none(&[Cordoned])?;

    cluster.node(drifted).set_container("driver-configcheck", Outcome::Succeed);
    cluster.haulout("verify rollout/checked --reapply -y").await?;
    let is_applied = async || Ok(cluster.history(drifted).await?.since(since).has(Uncordoned));
    cluster.until("it is applied again", is_applied).await?;
    cluster.until_object(Kind::NODE_WRIGHT, "checked", "is well", |it| it.is("Ready") && !it.is("Drifted")).await?;
    cluster.history(other).await?.since(since).ensure_none(&[Cordoned])
}

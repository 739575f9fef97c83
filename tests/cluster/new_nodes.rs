//! Keeping jobs off a node until the rollouts that it needs are complete there.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{package, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::json;

use crate::harness::{Cluster, P};

const OLD_TAINT: &str = "skyhook.nvidia.com";

fn has_taint(node: &Object, key: &str) -> bool {
    node.items("/spec/taints").iter().any(|taint| taint["key"] == key)
}

#[tokio::test]
async fn a_new_node_takes_jobs_only_once_its_required_rollouts_are_complete() -> Result<()> {
    let mut cluster = Cluster::with_arguments(5, &["--reapply-on-reboot"]).await?;
    cluster.kubectl(&format!("taint node gpu-2 gpu-3 gpu-4 {OLD_TAINT}=runtime-required:NoSchedule")).await?;
    tokio::try_join!(
        a_new_node_is_tainted_and_a_reboot_makes_it_new_again(&cluster, "gpu-1"),
        the_taint_waits_for_every_required_rollout(&cluster, "gpu-2"),
        the_cordon_that_follows_the_taint_outlives_the_rollout(&cluster, "gpu-3"),
        the_taint_stays_where_no_rollout_is_required(&cluster, "gpu-4"),
    )?;
    cluster.restart_operator(&["--runtime-required-taint=unready=true:NoSchedule"]).await?;
    a_custom_taint_is_set_tolerated_and_removed(&cluster, "gpu-5").await?;
    cluster.ensure_quiet().await
}

async fn a_new_node_is_tainted_and_a_reboot_makes_it_new_again(cluster: &Cluster, node: &str) -> Result<()> {
    let packages = json!({"driver": rebooting_package("driver")});
    let spec = json!({"runtimeRequired": true, "autoTaintNewNodes": true, "packages": packages});
    cluster.roll_out("driver", &[node], spec).await?;
    cluster.until_complete("driver").await?;
    let order = [Tainted(P), Started("driver-apply"), Rebooted, Started("driver-post-interruptcheck"), Untainted(P)];
    let first = cluster.history(node).await?;
    first.ensure_order(&order)?;
    assert_eq!(first.count(Started("driver-apply")), 1, "the rollout's own reboot reapplies nothing");
    let stored = cluster.get(Kind::NODE, node).await?;
    assert_eq!(stored.annotation(&format!("{P}/autoTaint_{P}")), Some("true"));
    assert_eq!(stored.label(&format!("{P}/bootstrapped")), Some("true"));
    let at = format!("{P}/bootstrappedAt");
    stored.annotation(&at).unwrap_or_default().parse::<k8s_openapi::jiff::Timestamp>()?;

    cluster.node(node).reboot();
    cluster.until("it is freed again", async || Ok(cluster.history(node).await?.count(Untainted(P)) == 2)).await?;
    let second = cluster.history(node).await?.since(first.revision());
    second.ensure_order(&[Tainted(P), Started("driver-apply"), Untainted(P)])?;
    assert_eq!(cluster.get(Kind::NODE, node).await?.annotation(&at), stored.annotation(&at));
    Ok(())
}

async fn the_taint_waits_for_every_required_rollout(cluster: &Cluster, node: &str) -> Result<()> {
    for held in ["first-apply", "second-apply", "optional-apply"] {
        cluster.node(node).set_container(held, Outcome::Hold);
    }
    for (name, priority) in [("first", 1), ("second", 2), ("optional", 3)] {
        let spec = json!({"priority": priority, "runtimeRequired": priority < 3, "packages": {name: package(name)}});
        cluster.roll_out(name, &[node], spec).await?;
    }
    cluster.until_status("optional", node, "waiting").await?;
    for (name, is_tainted) in [("first", true), ("second", true), ("optional", false)] {
        let container = format!("{name}-apply");
        cluster.until_event(node, Started(&container)).await?;
        let stored = cluster.get(Kind::NODE, node).await?;
        assert_eq!(has_taint(&stored, OLD_TAINT), is_tainted, "during {name}");
        assert_eq!(stored.label(&format!("{P}/status")), Some("in_progress"));
        assert_eq!(stored.label(&format!("{P}/bootstrapped")), None);
        cluster.node(node).set_container(&container, Outcome::Succeed);
    }
    cluster.until_event(node, Labelled(&format!("{P}/status"), "complete")).await?;
    cluster.until_event(node, Labelled(&format!("{P}/bootstrapped"), "true")).await
}

async fn the_cordon_that_follows_the_taint_outlives_the_rollout(cluster: &Cluster, node: &str) -> Result<()> {
    let mark = format!("{P}/runtimeRequiredCordon");
    let packages = json!({"driver": rebooting_package("driver")});
    let spec = json!({"runtimeRequired": true, "runtimeRequiredCordonAfter": true, "packages": packages});
    cluster.roll_out("gated", &[node], spec).await?;
    cluster.until_event(node, Untainted(OLD_TAINT)).await?;
    cluster.kubectl("delete nodewright gated --wait=false").await?;
    cluster.until_gone(Kind::NODE_WRIGHT, "gated").await?;
    let stored = cluster.get(Kind::NODE, node).await?;
    assert!(stored.is_cordoned() && stored.annotation(&mark).is_some(), "{stored:?}");
    assert_eq!(stored.label(&format!("{P}/status")), None);
    cluster.history(node).await?.ensure_none(&[Uncordoned])?;

    cluster.kubectl(&format!("uncordon {node}")).await?;
    let stored = cluster.until_node(node, "has lost the mark", |it| it.annotation(&mark).is_none()).await?;
    assert!(!stored.is_cordoned());
    Ok(())
}

async fn the_taint_stays_where_no_rollout_is_required(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.roll_out("plain", &[node], json!({"packages": {"plain": package("plain")}})).await?;
    cluster.until_complete("plain").await?;
    assert!(has_taint(&cluster.get(Kind::NODE, node).await?, OLD_TAINT));
    Ok(())
}

async fn a_custom_taint_is_set_tolerated_and_removed(cluster: &Cluster, node: &str) -> Result<()> {
    let spec = json!({"runtimeRequired": true, "autoTaintNewNodes": true, "packages": {"custom": package("custom")}});
    cluster.roll_out("custom", &[node], spec).await?;
    cluster.until_complete("custom").await?;
    cluster.history(node).await?.ensure_order(&[Tainted("unready"), WorkPodCreated, Untainted("unready")])?;
    for pod in cluster.about(Kind::WORK_POD, node).await? {
        assert!(pod.items("/spec/tolerations").iter().any(|it| it["key"] == "unready"), "{pod:?}");
    }
    Ok(())
}

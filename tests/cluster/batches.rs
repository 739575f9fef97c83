//! A `DeploymentPolicy` paces a rollout, and stops it when it fails.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{nodes, package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};

use crate::harness::Cluster;

#[tokio::test]
async fn batches_grow_as_the_policy_says_and_a_stop_holds_until_it_is_reset() -> Result<()> {
    let mut cluster = Cluster::with_arguments(20, &["--stage-retries=0"]).await?;
    exponential_defaults_give_batches_of_1_2_4_8_5(&cluster).await?;
    a_stop_outlives_the_operator_and_holds_only_its_compartment(&mut cluster).await
}

async fn exponential_defaults_give_batches_of_1_2_4_8_5(cluster: &Cluster) -> Result<()> {
    let mut waiting: Vec<_> = (1..=20).map(|number| format!("gpu-{number}")).collect();
    waiting.iter().for_each(|node| cluster.node(node).set_container("tuning-init", Outcome::Hold));
    let spec = json!({"deploymentPolicy": "ramp", "packages": {"tuning": package("tuning")}});
    cluster.apply_spec(Kind::NODE_WRIGHT, "tuning", spec).await?;
    cluster.until_condition("tuning", "DeploymentPolicyNotFound", "DeploymentPolicyNotFound").await?;
    cluster.timeline().await?.ensure_none(&[WorkPodCreated])?;
    let default = json!({"budget": {"percent": 100}, "strategy": {"exponential": {}}});
    cluster.apply_spec(Kind::DEPLOYMENT_POLICY, "ramp", json!({"default": default})).await?;

    for (number, size) in (1..).zip([1, 2, 4, 8, 5]) {
        let done = 20 - waiting.len();
        let counts = [("inProgress", size), ("completed", done), ("matched", 20), ("ceiling", 20)];
        let what = format!("has {size} nodes in batch {number}");
        let shown = |rollout: &Object| {
            let status = &rollout["status"]["compartmentStatuses"]["__default__"];
            counts.iter().all(|(field, count)| status[field].as_u64().unwrap_or_default() == *count as u64)
                && status["batchState"]["currentBatch"] == number
        };
        cluster.until_object(Kind::NODE_WRIGHT, "tuning", &what, shown).await?;
        let started = async || Ok(Some(cluster.timeline().await?).filter(|it| it.count(WorkPodCreated) >= done + size));
        let timeline = cluster.wait_for("the batch has its pods", started).await?;
        let batch: Vec<_> = waiting.extract_if(.., |node| timeline.on(node).has(WorkPodCreated)).collect();
        assert_eq!(batch.len(), size, "{batch:?}");
        batch.iter().for_each(|node| cluster.node(node).set_container("tuning-init", Outcome::Succeed));
    }
    cluster.until_complete("tuning").await?;
    let labels = [("nodewright_name", "tuning"), ("policy_name", "ramp"), ("strategy", "exponential")];
    cluster.until_metric("nodewright_rollout_progress_percent", &labels, 100.0).await
}

async fn a_stop_outlives_the_operator_and_holds_only_its_compartment(cluster: &mut Cluster) -> Result<()> {
    let canaries = ["gpu-1", "gpu-2", "gpu-3", "gpu-4"];
    canaries.iter().for_each(|node| cluster.node(node).set_container("logging-apply", Outcome::Fail(1)));
    let strategy = json!({"fixed": {"failureThreshold": 1}});
    let policy = json!({
        "default": {"budget": {"count": 1}, "strategy": {"fixed": {}}},
        "compartments": [{"name": "canary", "selector": nodes(&canaries), "budget": {"count": 1}, "strategy": strategy}],
    });
    cluster.apply_spec(Kind::DEPLOYMENT_POLICY, "careful", policy).await?;
    let spec = json!({"deploymentPolicy": "careful", "packages": {"logging": package("logging")}});
    cluster.roll_out("logging", &["gpu-1", "gpu-2", "gpu-3", "gpu-4", "gpu-5", "gpu-6"], spec).await?;
    cluster.until_is(Kind::NODE_WRIGHT, "logging", "Stopped").await?;
    for node in ["gpu-5", "gpu-6"] {
        cluster.until_status("logging", node, "complete").await?;
    }

    canaries.iter().for_each(|node| cluster.node(node).set_container("logging-apply", Outcome::Succeed));
    cluster.restart_operator(&["--stage-retries=0"]).await?;
    cluster.settle().await?;
    assert_eq!(cluster.timeline().await?.count(Started("logging-apply")), 3);
    let labels = [("skyhook_name", "logging"), ("compartment_name", "canary")];
    cluster.until_metric("skyhook_rollout_should_stop", &labels, 1.0).await?;

    // The failed node is not cordoned, so it takes no place from the others.
    cluster.patch_status("nodewright/logging", json!({"compartmentStatuses": Value::Null})).await?;
    let resumed = |it: &Object| it.text("/status/completeNodes") == "5/6" && !it.is("Stopped");
    cluster.until_object(Kind::NODE_WRIGHT, "logging", "has gone on", resumed).await.map(drop)
}

//! What kubectl, health checks and dashboards see of a rollout, and what its pods are given.

use anyhow::{Context, Result};
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{self, package, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::json;

use crate::harness::{Cluster, P};

#[tokio::test]
async fn a_rollout_says_how_it_stands_under_nodewrights_names() -> Result<()> {
    let cluster = Cluster::with_arguments(6, &["--stage-retries=1"]).await?;
    tokio::try_join!(
        a_healthy_rollout_is_ready_and_its_pods_have_their_settings(&cluster, "gpu-1"),
        a_failure_is_an_event_a_condition_and_a_metric(&cluster, "gpu-2"),
        drain_03_a_blocked_drain_names_the_node_the_pod_and_what_is_in_the_way(&cluster, ["gpu-3", "gpu-4"]),
        a_protected_pod_is_named(&cluster, "gpu-5"),
        an_image_that_cannot_be_pulled_is_named(&cluster, "gpu-6"),
    )?;
    cluster.ensure_quiet().await
}

async fn a_healthy_rollout_is_ready_and_its_pods_have_their_settings(cluster: &Cluster, node: &str) -> Result<()> {
    let digest = format!("sha256:{}", "a".repeat(64));
    let variable = json!({"name": "PROFILE", "value": "training"});
    let mut tuning = json!({
        "version": "1.0.0",
        "image": "images.invalid:5000/tuning",
        "containerSHA": digest,
        "agentImageOverride": "images.invalid/agent:7",
        "env": [variable],
        "resources": {"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "64Mi", "memoryLimit": "1Gi"},
        "gracefulShutdown": "2m",
        "configMap": {"a.conf": "1", "b.conf": "1"},
    });
    cluster.roll_out("healthy", &[node], json!({"packages": {"tuning": tuning}})).await?;
    cluster.kubectl("wait --for=condition=Ready nodewright/healthy --timeout=2m").await?;

    let pod = cluster.about(Kind::WORK_POD, node).await?.pop().context("the pod is kept")?;
    let (copy, apply) = (&pod["spec"]["initContainers"][0], &pod["spec"]["initContainers"][1]);
    assert_eq!(copy["image"], format!("images.invalid:5000/tuning@{digest}"));
    assert_eq!((&apply["name"], &apply["image"]), (&json!("tuning-apply"), &tuning["agentImageOverride"]));
    assert!(apply["env"].as_array().is_some_and(|env| env.contains(&variable)), "{apply}");
    let resources = json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    assert_eq!(apply["resources"], resources);
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 120);

    let table = cluster.kubectl("get nodewright healthy").await?;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0].join(" "), "NAME STATUS PRIORITY AGE NODES IN-PROGRESS COMPLETE NODES PACKAGES POLICY");
    assert_eq!([&rows[1][..3], &rows[1][4..]].concat(), ["healthy", "complete", "200", "0", "1/1", "tuning:1.0.0"]);
    let message = cluster.until_condition("healthy", &format!("{P}/Ready"), "NodesConverged").await?;
    assert_eq!(message, format!("1/1 nodes complete ({node})"));
    cluster.until_reported("healthy", "Normal", "StateChange").await?;
    for prefix in ["nodewright", "skyhook"] {
        let name = (&*format!("{prefix}_name"), "healthy");
        for (metric, label, value) in [
            ("status", ("status", "complete"), 1.0),
            ("status", ("status", "erroring"), 0.0),
            ("node_status_count", ("status", "waiting"), 0.0),
            ("node_target_count", name, 1.0),
            ("package_state_count", ("state", "complete"), 1.0),
            ("package_stage_count", ("stage", "config"), 1.0),
            ("rollout_completed", ("policy_name", "legacy"), 1.0),
        ] {
            cluster.until_metric(&format!("{prefix}_{metric}"), &[name, label], value).await?;
        }
    }

    tuning["configMap"]["b.conf"] = "2".into();
    cluster.roll_out("healthy", &[node], json!({"packages": {"tuning": tuning}})).await?;
    cluster.until_complete("healthy").await?;
    let names_the_key = |it: &Object| it["status"]["configUpdates"] == json!({"tuning": ["b.conf"]});
    cluster.until_object(Kind::NODE_WRIGHT, "healthy", "names the edited key", names_the_key).await.map(drop)
}

async fn a_failure_is_an_event_a_condition_and_a_metric(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.node(node).set_container("tuning-config", Outcome::Fail(1));
    cluster.roll_out("failing", &[node], json!({"packages": {"tuning": package("tuning")}})).await?;
    let rollout = cluster.until_rollout(Kind::NODE_WRIGHT, "failing", "erroring").await?;
    assert_eq!(rollout.condition("Ready").map(|ready| &ready["reason"]), Some(&json!("Erroring")));
    cluster.until_reported("failing", "Warning", "StageFailed").await?;
    cluster.until_event(node, Condition(&format!("{P}/failing/Erroring"), "True")).await?;
    cluster.until_metric("nodewright_package_restarts_count", &[("nodewright_name", "failing")], 2.0).await?;
    assert_eq!(cluster.history(node).await?.count(Started("tuning-apply")), 1, "a retry starts at the failed stage");
    Ok(())
}

async fn drain_03_a_blocked_drain_names_the_node_the_pod_and_what_is_in_the_way(
    cluster: &Cluster,
    nodes @ [guarded, unmanaged]: [&str; 2],
) -> Result<()> {
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "database"}}});
    cluster.apply_spec(Kind::DISRUPTION_BUDGET, "quorum", budget).await?;
    cluster.run_replica("database", guarded).await?;
    let mut notebook = manifests::workload("notebook", unmanaged);
    notebook["spec"]["containers"][0]["resources"] = json!({});
    cluster.run_pod(&notebook).await?;
    let spec = |drain| json!({"interruptionBudget": {"count": 2}, "drainConfig": drain, "packages": {"driver": rebooting_package("driver")}});
    cluster.roll_out("stuck", &nodes, spec(json!({"force": false}))).await?;

    let message = cluster.until_condition("stuck", "DrainBlocked", "MultipleCauses").await?;
    for word in [guarded, "database", "quorum", unmanaged, "notebook", "force"] {
        assert!(message.contains(word), "{word} is not named: {message}");
    }
    cluster.roll_out("stuck", &nodes, spec(json!({"force": false, "timeout": "1s"}))).await?;
    cluster.until_reported("stuck", "Warning", "DrainTimeout").await?;
    cluster.until_rollout(Kind::NODE_WRIGHT, "stuck", "erroring").await?;
    cluster.timeline().await?.ensure_none(&[Terminating("database"), Terminating("notebook")])?;

    cluster.roll_out("stuck", &nodes, spec(json!({"disableEviction": true}))).await?;
    assert_eq!(cluster.until_complete("stuck").await?.condition("DrainBlocked"), None);
    cluster.history(guarded).await?.ensure_order(&[Gone("database"), WorkPodCreated])
}

async fn a_protected_pod_is_named(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.run_workload("training", node).await?;
    let packages = json!({"driver": rebooting_package("driver")});
    let spec = json!({"interruptionBudget": {"count": 1}, "podNonInterruptLabels": {"matchLabels": {"app": "training"}}, "packages": packages});
    cluster.roll_out("patient", &[node], spec).await?;
    let message = cluster.until_condition("patient", "Blocked", "NonInterruptPodsRunning").await?;
    assert!(message.contains(node) && message.contains("training"), "{message}");
    Ok(())
}

async fn an_image_that_cannot_be_pulled_is_named(cluster: &Cluster, node: &str) -> Result<()> {
    let image = "images.invalid/typo:1.0.0";
    cluster.node(node).set_pullable(image, false);
    cluster.roll_out("typo", &[node], json!({"packages": {"typo": package("typo")}})).await?;
    let says_so = |it: &Object| it.is("ImagePullFailed") && it["status"]["conditions"].to_string().contains(image);
    cluster.until_object(Kind::NODE_WRIGHT, "typo", "names the image", says_so).await.map(drop)
}

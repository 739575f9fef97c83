//! Mistakes that must not pass in silence, and what a tenant must not be able to do.

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::manifests::{self, object, package};
use haulout_sandbox::{Event, Kind, Object, Outcome};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{Cluster, P, all_hold, binary};

/// Its home has no kubeconfig, so a build that got this wrong would still reach no cluster.
#[tokio::test]
async fn trust_01_an_empty_kubeconfig_is_refused() -> Result<()> {
    let home = tempfile::tempdir()?;
    for arguments in [&["operator"][..], &["agent", "--node=gpu-1"]] {
        let mut command = Command::new(binary());
        let output =
            command.args(arguments).env_clear().env("HOME", home.path()).env("KUBECONFIG", "").output().await?;
        let error = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && error.contains("KUBECONFIG is set and empty"), "{error}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_are_named_and_tenants_steer_nothing() -> Result<()> {
    let cluster = &Cluster::with_agents(7).await?;
    all_hold([
        ("lift-05", an_opt_out_holds_beside_rules(cluster, "gpu-1").boxed_local()),
        ("lift-06", a_misspelt_field_is_refused_and_releases_nothing(cluster, "gpu-2").boxed_local()),
        ("trust-04", what_matches_nothing_is_shown(cluster, "gpu-3").boxed_local()),
        ("trust-06", plan_predicts_no_work_that_will_not_happen(cluster, "gpu-3").boxed_local()),
        ("trust-05, peer-02, peer-05", a_package_is_run_as_its_author_expects(cluster, "gpu-4").boxed_local()),
        ("trust-07, priv-08", repair_pods_are_critical_and_read_secrets(cluster, "gpu-5").boxed_local()),
    ])
    .await?;
    // These two bear on every node.
    all_hold([("trust-03", a_refused_pod_is_named_and_spends_nothing(cluster, "gpu-6").boxed_local())]).await?;
    all_hold([("trust-02, priv-06", look_alikes_change_nothing(cluster, "gpu-7").boxed_local())]).await
}

async fn until_refused(cluster: &Cluster, policy: &str, cause: &str) -> Result<()> {
    let says_so = |it: &Object| !it.is("Accepted") && it["status"]["conditions"].to_string().contains(cause);
    cluster.until_object(Kind::FLEET_POLICY, policy, &format!("is refused for {cause}"), says_so).await.map(drop)
}

fn rules(event: &str) -> Value {
    json!({"mode": "Quarantine", "rules": [{"name": "fatal", "all": [{"event": event}]}]})
}

async fn an_opt_out_holds_beside_rules(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl(&format!("label node {node} k8saas.nvidia.com/ManagedByNVSentinel=false")).await?;
    cluster.govern(node, &[node], rules("event.isFatal")).await?;
    cluster.until_is(Kind::FLEET_POLICY, node, "Accepted").await?;
    cluster.report_fault(node).await?;
    cluster.until_event(node, Event::Condition(manifests::CHECK, "True")).await?;
    cluster.history(node).await?.ensure_none(&[Event::Cordoned])
}

async fn a_misspelt_field_is_refused_and_releases_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.govern(node, &[node], rules("event.isFatal")).await?;
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "Quarantined").await?;
    cluster.govern(node, &[node], rules("event.isfatal")).await?;
    until_refused(cluster, node, "isfatal").await?;
    cluster.history(node).await?.ensure_none(&[Event::Uncordoned])
}

async fn what_matches_nothing_is_shown(cluster: &Cluster, node: &str) -> Result<()> {
    let reserved = json!({"nodeSelector": manifests::nodes(&["none"]), "maxUnavailable": 1, "reservedForRepairs": 2});
    let refusal = cluster.apply_spec(Kind::FLEET_POLICY, "reserved", reserved).await.err();
    ensure!(format!("{refusal:?}").contains("reservedForRepairs"), "{refusal:?}");
    let actions = json!({"RESTART_BN": {"kind": "RebootNode"}});
    cluster.govern("slip", &["none"], json!({"repair": {"actions": actions}})).await?;
    until_refused(cluster, "slip", "write RESTART_BM").await?;

    let racks = json!({"nodeSelector": manifests::nodes(&[node]), "topology": {"key": "rak"}});
    cluster.apply_spec(Kind::FLEET_POLICY, "racks", racks).await?;
    cluster.govern("empty", &["absent"], json!({})).await?;
    cluster.apply_spec(Kind::NODE_HOLD, "typo", json!({"nodeName": "gpu-l", "reason": "cables"})).await?;
    cluster.roll_out("nowhere", &["absent"], json!({"packages": {"tuning": package("tuning")}})).await?;
    cluster.until_condition("nowhere", "NoNodesSelected", "SelectorMatchesNothing").await?;
    for policy in ["racks", "empty"] {
        cluster.until_is(Kind::FLEET_POLICY, policy, "Misconfigured").await?;
    }
    let unrelated = object(Kind::FLEET_POLICY, "new", json!({"nodeSelector": manifests::nodes(&["none"])}));
    for command in ["status", &format!("plan -f {}", cluster.file("unrelated", unrelated)?), "doctor"] {
        let said = cluster.haulout_says(command).await?;
        for mistake in ["fleetpolicy/empty", "the label rak", "no node gpu-l", "rollout/nowhere"] {
            ensure!(said.contains(mistake), "{command} does not say {mistake}:\n{said}");
        }
    }
    Ok(())
}

async fn plan_predicts_no_work_that_will_not_happen(cluster: &Cluster, node: &str) -> Result<()> {
    let spec = json!({"nodeSelectors": manifests::nodes(&[node]), "packages": {"tuning": package("tuning")}});
    let mut paused = object(Kind::NODE_WRIGHT, "paused", spec);
    paused["metadata"]["annotations"] = json!({format!("{P}/pause"): "true"});
    let excessive = object(Kind::FLEET_POLICY, "excessive", json!({"maxUnavailable": "150%"}));
    for (manifest, words) in [(paused, "rollout/paused is paused"), (excessive, "up to 100%")] {
        let said = cluster.haulout_says(&format!("plan -f {}", cluster.file("proposal", manifest)?)).await?;
        ensure!(said.contains(words), "{said}");
    }
    Ok(())
}

async fn until_pod(cluster: &Cluster, node: &str, container: &str) -> Result<Object> {
    cluster.until_event(node, Event::Started(container)).await?;
    let has_it = |pod: &Object| pod["spec"].to_string().contains(&format!("\"name\":\"{container}\""));
    cluster.until_any(Kind::WORK_POD, node, &format!("has {container}"), has_it).await
}

async fn a_package_is_run_as_its_author_expects(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.pool(&[node], json!({"faults": {"repair": {"window": "7d"}}})).await?;
    cluster.node(node).set_container("driver-apply", Outcome::Hold);
    let driver = json!({"version": "570.124.06", "image": "images.invalid/driver"});
    cluster.roll_out("driver", &[node], json!({"packages": {"driver": driver}})).await?;
    let pod = until_pod(cluster, node, "driver-apply").await?;
    let described: Value = serde_json::from_str(pod.annotation(&format!("{P}/package")).unwrap_or_default())?;
    ensure!(described["version"] == "570.124.06", "{described}");
    ensure!(pod.text("/spec/initContainers/0/imagePullPolicy") == "Always", "{pod:?}");
    ensure!(pod.text("/spec/priorityClassName").is_empty(), "it could displace a job: {pod:?}");
    cluster.node(node).set_container("driver-apply", Outcome::Succeed);
    cluster.until_complete("driver").await.map(drop)
}

async fn repair_pods_are_critical_and_read_secrets(cluster: &Cluster, node: &str) -> Result<()> {
    let uploading = |logs: Value| json!({"mode": "Repair", "repair": {"collectLogs": logs}});
    let signed = cluster.govern(node, &[node], uploading(json!({"uploadURL": "https://logs.invalid/?sig=a"}))).await;
    ensure!(format!("{signed:?}").contains("uploadURLSecret"), "{signed:?}");
    cluster.govern(node, &[node], uploading(json!({"uploadURLSecret": "logs"}))).await?;
    for container in ["collect-logs", "interrupt"] {
        cluster.node(node).set_container(container, Outcome::Hold);
    }
    cluster.report_fault(node).await?;
    let pod = until_pod(cluster, node, "collect-logs").await?;
    ensure!(pod.text("/spec/containers/0/env/0/valueFrom/secretKeyRef/name") == "logs", "{pod:?}");
    cluster.node(node).set_container("collect-logs", Outcome::Succeed);
    let pod = until_pod(cluster, node, "interrupt").await?;
    ensure!(pod.text("/spec/priorityClassName") == "system-node-critical", "{pod:?}");
    Ok(())
}

async fn a_refused_pod_is_named_and_spends_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl("create quota none -n haulout --hard=pods=0").await?;
    cluster.patch_status("-n haulout quota/none", json!({"hard": {"pods": "0"}, "used": {"pods": "0"}})).await?;
    let probe = "run probe -n haulout --image=images.invalid/probe --dry-run=server";
    cluster.until("the quota takes effect", async || Ok(cluster.kubectl(probe).await.is_err())).await?;
    cluster.govern(node, &[node], json!({"mode": "Repair"})).await?;
    cluster.report_fault(node).await?;
    let names_it = async || Ok(cluster.haulout(&format!("why {node}")).await?.contains("exceeded quota"));
    cluster.until("why names the quota", names_it).await?;
    cluster.kubectl("delete quota none -n haulout").await?;
    cluster.until_incident(node, "AwaitingRecovery").await?;
    ensure!(cluster.about(Kind::REBOOT_NODE, node).await?.len() == 1, "an attempt was spent");
    Ok(())
}

async fn look_alikes_change_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    let lease =
        json!({"holderIdentity": "tenant", "leaseDurationSeconds": 3600, "renewTime": MicroTime(Timestamp::now())});
    for name in ["3c22c1ae.nvidia.com", "haulout"] {
        cluster.apply_spec(Kind::LEASE.within("default"), name, lease.clone()).await?;
    }
    let label = "app.kubernetes.io/name=fault-quarantine";
    cluster.kubectl("create deployment fault-quarantine --image=images.invalid/any").await?;
    cluster.kubectl(&format!("label deployment fault-quarantine {label}")).await?;
    cluster.govern(node, &[node], json!({"mode": "Quarantine"})).await?;
    cluster.roll_out("tuning", &[node], json!({"packages": {"tuning": package("tuning")}})).await?;
    cluster.until_complete("tuning").await?;
    cluster.report_fault(node).await?;
    cluster.until_event(node, Event::Cordoned).await?;
    let status = cluster.haulout("status -o json").await?;
    ensure!(!status.contains("tenant"), "{status}");

    // With the right to patch Nodes it is a real one.
    cluster.kubectl("create clusterrolebinding real --clusterrole cluster-admin --serviceaccount default:real").await?;
    cluster.until_allowed("patch nodes --as system:serviceaccount:default:real", true).await?;
    cluster.kubectl("set serviceaccount deployment fault-quarantine real").await?;
    cluster.until_metric("haulout_rival_running", &[("rival", "NVSentinel")], 1.0).await
}

//! `haulout cleanup`, with each node left in another state by an operator that stops.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{self, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::actions::person::Person;
use crate::harness::{Cluster, P};

const UPDATED: &str = "gpu-1";
const FAULTY: &str = "gpu-2";
const WAITING: &str = "gpu-3";
const HALF_DONE: &str = "gpu-4";
const HELD: &str = "gpu-5";
const GARBLED: &str = "gpu-6";

const KEPT_OUT: &str = "haulout.dev/kept-out";
const DRAIN: Kind = Kind::new("example.com/v1", "DrainRequest").within("default");

/// Gives some nodes marks of other people's, under keys that Haulout will write too.
pub async fn nodes_before_haulout(cluster: &Cluster) -> Result<Vec<Value>> {
    cluster.kubectl(&format!("label node {FAULTY} tier=gold")).await?;
    cluster.kubectl(&format!("taint node {FAULTY} example.com/theirs:PreferNoSchedule")).await?;
    cluster.kubectl(&format!("annotate node {FAULTY} karpenter.sh/do-not-disrupt=true")).await?;
    nodes(cluster).await
}

/// All of each Node but its package state and the times of its conditions.
async fn nodes(cluster: &Cluster) -> Result<Vec<Value>> {
    let is_state = |key: &str| ["nodeState_", "version_"].iter().any(|stem| key.starts_with(&format!("{P}/{stem}")));
    let nodes = cluster.list(Kind::NODE).await?.into_iter().map(|node| {
        let mut annotations = node["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !is_state(key));
        let mut conditions: Vec<_> = node.items("/status/conditions").iter().map(|it| it["type"].as_str()).collect();
        conditions.sort();
        json!([node["metadata"]["labels"], annotations, node["spec"], conditions])
    });
    Ok(nodes.collect())
}

async fn ensure_as_before(cluster: &Cluster, before: &[Value], indexes: &[usize]) -> Result<()> {
    // The control plane takes a moment to remove a cordon's own taint.
    let has_settled = |node: &Object| node.is_cordoned() || !node["spec"].to_string().contains("/unschedulable");
    cluster
        .until("no cordon's taint is left", async || Ok(cluster.list(Kind::NODE).await?.iter().all(has_settled)))
        .await?;
    let now = nodes(cluster).await?;
    indexes.iter().for_each(|index| assert_eq!(now[*index], before[*index]));
    Ok(())
}

async fn ensure_kept(cluster: &Cluster, node: &str, reason: &str) -> Result<()> {
    let stored = cluster.get(Kind::NODE, node).await?;
    assert!(stored.is_cordoned() && stored.annotation(KEPT_OUT).is_some_and(|it| it.contains(reason)), "{stored:?}");
    Ok(())
}

pub async fn leaving_is_clean(cluster: &mut Cluster, before: Vec<Value>) -> Result<()> {
    tokio::try_join!(
        update_and_repair(cluster),
        quarantine(cluster),
        begin_a_drain(cluster),
        begin_a_step(cluster),
        hold(cluster)
    )?;
    let admin = Person::new(cluster, "leaver", "system:masters")?;
    admin.run("cleanup -y -n elsewhere").await?.fails("still leads in the namespace haulout");
    cluster.stop_operator().await?;
    cluster.get(Kind::CONFIG_MAP, "haulout-history").await?;
    cluster.kubectl(&format!("annotate node {GARBLED} --overwrite haulout.dev/record={{oops")).await?;
    cluster.kubectl("delete nodewright slurm --wait=false").await?;

    nothing_changes_without_consent(cluster, &admin).await?;
    what_is_safe_to_remove_goes(cluster, &admin).await?;
    ensure_as_before(cluster, &before, &[0, 2]).await?;
    a_new_operator_carries_on(cluster).await?;

    admin.run("cleanup -y").await?.shows("nodewright/kernel cleaned");
    // Nothing hangs, and with these goes all that is known of the nodes but what is on them.
    let crds = cluster.file("crds", haulout_api::crds_yaml().map_err(anyhow::Error::from_boxed)?)?;
    cluster.kubectl(&format!("delete --filename {crds} --timeout=90s")).await?;
    let kept = admin.run("cleanup -n haulout").await?;
    kept.shows("node/gpu-2 unchanged: is kept out of service, because").tells("--return-to-service NODE -n haulout`");
    ensure_kept(cluster, FAULTY, "Fans has a fatal fault").await?;
    ensure_kept(cluster, HELD, "a person holds it").await?;

    let all = format!("cleanup -y --return-to-service {FAULTY},{HELD} --return-to-service node/{GARBLED}");
    admin.run(&all).await?.shows("node/gpu-2 cleaned and uncordoned").tells("although Fans has a fatal fault");
    cluster.kubectl(&format!("uncordon {HELD}")).await?;
    ensure_as_before(cluster, &before, &[0, 1, 2, 3, 4, 5]).await?;
    admin.run("cleanup").await?.prints("There is nothing to remove.\n").tells("nodeState_*");
    Ok(())
}

async fn update_and_repair(cluster: &Cluster) -> Result<()> {
    cluster.pool(&[UPDATED], json!({"faults": {"mode": "Quarantine"}, "monitors": {"labels": {}}})).await?;
    cluster.reboot_all("kernel", &[UPDATED]).await?;
    cluster.until_complete("kernel").await?;
    cluster.haulout(&format!("report {UPDATED} --message smoke -y")).await?;
    cluster.until_incident(UPDATED, "Quarantined").await?;
    cluster.haulout(&format!("report {UPDATED} --clear -y")).await?;
    let is_back = |it: &Object| !it.is_cordoned() && it.label("nvsentinel.dgxc.nvidia.com/kata.enabled").is_some();
    cluster.until_node(UPDATED, "is back, and labelled", is_back).await.map(drop)
}

async fn quarantine(cluster: &Cluster) -> Result<()> {
    let (taint, label) =
        (json!({"key": "example.com/sick", "effect": "NoSchedule"}), json!({"key": "tier", "value": "sick"}));
    let rule = json!({"name": "all", "all": [{"event": "true"}], "cordon": true, "taint": taint, "label": label});
    let faults = json!({"mode": "Quarantine", "rules": [rule], "labelPrefix": "example.com/"});
    cluster.pool(&[FAULTY], json!({"faults": faults})).await?;
    cluster.haulout(&format!("report {FAULTY} --message stopped --check Fans -y")).await?;
    cluster.until_incident(FAULTY, "Quarantined").await.map(drop)
}

async fn begin_a_drain(cluster: &Cluster) -> Result<()> {
    cluster.install_kind(DRAIN).await?;
    let custom = json!({
        "apiVersion": DRAIN.api_version, "kind": DRAIN.name, "namespace": DRAIN.namespace,
        "condition": "DrainComplete", "template": "spec: {nodeName: {{ .HealthEvent.NodeName }} }",
    });
    cluster.pool(&[WAITING], json!({"faults": {"drain": {"custom": custom}}})).await?;
    let mut pod = cluster.replica("slurmd", WAITING).await?;
    pod["metadata"]["annotations"] =
        json!({"haulout.dev/evict-at": "2099-01-01T00:00:00Z", "dgxc.nvidia.com/devices": "{}", "theirs": "a"});
    cluster.run_pod(&pod).await?;
    cluster.reboot_all("slurm", &[WAITING]).await?;
    cluster.until_any(DRAIN, WAITING, "exists", |_| true).await.map(drop)
}

async fn begin_a_step(cluster: &Cluster) -> Result<()> {
    cluster.pool(&[HALF_DONE], json!({})).await?;
    cluster.node(HALF_DONE).set_container("firmware-apply", Outcome::Hold);
    cluster
        .roll_out("firmware", &[HALF_DONE], json!({"packages": {"firmware": rebooting_package("firmware")}}))
        .await?;
    cluster.until_event(HALF_DONE, Started("firmware-apply")).await
}

/// Under a cordon that is not ours.
async fn hold(cluster: &Cluster) -> Result<()> {
    cluster.kubectl(&format!("cordon {HELD}")).await?;
    cluster.apply(&manifests::object(Kind::NODE_HOLD, "cables", json!({"nodeName": HELD, "reason": "cables"}))).await?;
    cluster.until_in_phase(Kind::NODE_HOLD, "cables", "Held").await.map(drop)
}

async fn nothing_changes_without_consent(cluster: &Cluster, admin: &Person) -> Result<()> {
    let stopped = nodes(cluster).await?;
    // As `helm uninstall` leaves it: not released, and some seconds from running out.
    let renewed = format!("{:.6}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(30));
    let lease = json!({"spec": {"holderIdentity": "gone_1", "leaseDurationSeconds": 4, "renewTime": renewed}});
    cluster.kubectl(&format!("patch lease haulout -n haulout --type=merge -p {lease}")).await?;
    admin.run("cleanup").await?.fails("nobody answered").tells("loses finalizers");
    admin.run("cleanup -y --return-to-service gpu-88").await?.fails("there is no node gpu-88");
    for (flag, result) in [("--dry-run", "(dry run)"), ("--dry-run=server", "(server dry run)")] {
        let ran = admin.run(&format!("cleanup {flag}")).await?.fails("has not ended");
        assert!(ran.stdout.contains(&format!("node/gpu-3 cleaned and uncordoned {result}")), "{ran:#?}");
        assert_eq!(ran.stderr.matches("error: ").count(), 1, "{ran:#?}");
    }
    assert_eq!(nodes(cluster).await?, stopped);
    assert!(cluster.find(Kind::NODE_WRIGHT, "slurm").await?.is_some());
    Ok(())
}

async fn what_is_safe_to_remove_goes(cluster: &Cluster, admin: &Person) -> Result<()> {
    // One node changes while the question is on the screen. It is passed over, and the rest go on.
    let (mut stdin, asking) = admin.start("cleanup", "loses finalizers").await?;
    cluster.kubectl(&format!("annotate node {UPDATED} haulout.dev/of-a-later-release=true")).await?;
    stdin.write_all(b"y\n").await?;
    asking.await?.fails("node/gpu-1: it has changed since it was shown");
    cluster.until_gone(Kind::NODE_WRIGHT, "slurm").await?;
    ensure_kept(cluster, FAULTY, "Fans has a fatal fault").await?;
    ensure_kept(cluster, HALF_DONE, "rollout/firmware is half done").await?;
    ensure_kept(cluster, HELD, "nodehold/cables").await?;
    assert_eq!(cluster.get(Kind::NODE, GARBLED).await?.annotation("haulout.dev/record"), Some("{oops"));

    // Not even a person's word returns a node under a running step.
    admin.run(&format!("cleanup -y --return-to-service {HALF_DONE}")).await?.fails("has not ended");
    ensure_kept(cluster, HALF_DONE, "half done").await?;
    let pods = cluster.list(Kind::WORK_POD).await?;
    assert!(pods.iter().any(|pod| pod.name().contains("firmware") && pod["metadata"]["deletionTimestamp"].is_null()));

    cluster
        .until("the work pods are gone", async || Ok(cluster.about(Kind::WORK_POD, UPDATED).await?.is_empty()))
        .await?;
    assert_eq!(cluster.list(DRAIN).await?, []);
    assert_eq!(cluster.list(Kind::LEASE).await?, []);
    assert_eq!(cluster.find(Kind::CONFIG_MAP, "haulout-history").await?, None);
    assert_eq!(cluster.get(Kind::WORKLOAD, "slurmd").await?["metadata"]["annotations"], json!({"theirs": "a"}));
    cluster.kubectl("delete nodewright dropped --timeout=30s").await.map(drop)
}

async fn a_new_operator_carries_on(cluster: &mut Cluster) -> Result<()> {
    let left = cluster.timeline().await?.revision();
    cluster.node(HALF_DONE).set_container("firmware-apply", Outcome::Succeed);
    cluster.restart_operator(&[]).await?;
    cluster.until_complete("firmware").await?;
    cluster.until_status("kernel", UPDATED, "complete").await?;
    cluster.until_node(FAULTY, "is the operator's again", |it| it.annotation(KEPT_OUT).is_none()).await?;
    cluster.until_node(HALF_DONE, "is back", |it| !it.is_cordoned()).await?;
    cluster.stop_operator().await?;

    cluster.history(UPDATED).await?.since(left).ensure_none(&[Cordoned, WorkPodCreated])?;
    cluster.history(FAULTY).await?.ensure_none(&[Uncordoned])?;
    let history = cluster.history(HALF_DONE).await?;
    assert_eq!([Started("firmware-apply"), Rebooted].map(|event| history.count(event)), [1, 1]);
    Ok(())
}

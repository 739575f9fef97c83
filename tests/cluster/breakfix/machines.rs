//! A machine's whole life: it dies alone or with its rack, and it leaves for hardware repair and comes back.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::notifications::Receivers;
use crate::harness::Cluster;

const RACK: &str = "example.com/rack";

#[tokio::test(flavor = "multi_thread")]
async fn machines_die_and_are_parked() -> Result<()> {
    let (mut cluster, receivers) = (Cluster::idle(2, false).await?, Receivers::start().await?);
    add_dead_node(&cluster, "dead", json!({}), 60).await?;
    cluster.apply_spec(Kind::FLEET_POLICY, "default", json!({"faults": {"mode": "Repair"}})).await?;
    for node in rack() {
        add_dead_node(&cluster, &node, json!({RACK: "r7"}), 11).await?;
    }
    receivers.point(&cluster, "pager", "pager").await?;
    let racked = json!({
        "nodeSelector": {"matchLabels": {RACK: "r7"}},
        "maxUnavailable": "100%",
        "faults": {"mode": "Repair", "repair": {"provider": {"manual": {}}}},
        "notifications": [{"type": "Webhook", "secret": "pager"}],
    });
    cluster.apply_spec(Kind::FLEET_POLICY, "rack", racked).await?;
    cluster.restart_operator(&[]).await?;

    cluster.until_saying("dead", "NeedsPerson", "the node is dead").await?;
    tokio::try_join!(a_dark_rack_is_one_notice_and_no_reboot(&cluster, &receivers), a_rollout_passes_it_by(&cluster))?;
    it_is_followed_to_a_new_name_and_gets_the_rollout_before_any_job(&mut cluster).await?;
    cluster.ensure_quiet().await
}

fn rack() -> impl Iterator<Item = String> {
    (0..18).map(|number| format!("r7-{number}"))
}

fn ready(status: &str, minutes_ago: i64) -> Value {
    let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(minutes_ago));
    // Without a heartbeat, Kubernetes would count a node's silence from its creation, and mark it Unknown again.
    json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since, "lastHeartbeatTime": since}]})
}

async fn add_dead_node(cluster: &Cluster, name: &str, labels: Value, minutes: i64) -> Result<()> {
    let mut status = ready("Unknown", minutes);
    status["nodeInfo"] = json!({"bootID": "first"});
    let node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
    let api = kube::Api::<k8s_openapi::api::core::v1::Node>::all(cluster.client());
    Ok(api.create(&Default::default(), &serde_json::from_value(node)?).await.map(drop)?)
}

async fn a_dark_rack_is_one_notice_and_no_reboot(cluster: &Cluster, receivers: &Receivers) -> Result<()> {
    let told = receivers.until_told(cluster, "pager", "went dark together").await?;
    assert_eq!([&told["problems"][0]["kind"], &told["problems"][0]["name"]], ["sharedCause", "example.com/rack=r7"]);
    cluster.until_metric("haulout_shared_cause_nodes", &[("scope", "example.com/rack=r7")], 18.0).await?;
    for node in rack() {
        let incident = cluster.until_saying(&node, "Quarantined", "together with other nodes").await?;
        assert_eq!(incident["status"]["countsAgainstMachine"], false);
    }
    for node in rack() {
        cluster.patch_status(&format!("node/{node}"), ready("True", 0)).await?;
    }
    for node in rack() {
        cluster.until_saying(&node, "Recovered", "Ready again").await?;
    }
    assert_eq!(
        (receivers.saying("pager", r#""problems":[{"#).len(), cluster.list(Kind::REBOOT_NODE).await?),
        (1, vec![])
    );
    // They have no kubelet, and would go dark again.
    cluster.kubectl(&format!("delete nodes --wait=false --selector={RACK}")).await.map(drop)
}

async fn a_rollout_passes_it_by(cluster: &Cluster) -> Result<()> {
    cluster.enact("pair", &["gpu-1", "gpu-2", "renamed"], 1, json!({"mode": "Repair"})).await?;
    cluster.apply_spec(Kind::HARDWARE_REPAIR, "fan", json!({"nodeName": "gpu-1", "reason": "fan 3"})).await?;
    cluster.until_in_phase(Kind::HARDWARE_REPAIR, "fan", "Parked").await?;
    cluster.reboot_all("driver", &["gpu-1", "gpu-2"]).await?;
    let rollout = cluster.until_complete("driver").await?;
    assert_eq!((rollout.text("/status/completeNodes"), &rollout["status"]["parkedNodes"]), ("1/1", &json!(1)));
    cluster.history("gpu-1").await?.ensure_none(&[Rebooted, Uncordoned])
}

async fn it_is_followed_to_a_new_name_and_gets_the_rollout_before_any_job(cluster: &mut Cluster) -> Result<()> {
    cluster.delete_node("gpu-1").await?;
    cluster.apply_spec(Kind::NODE, "renamed", json!({"providerID": "sandbox://gpu-1"})).await?;
    cluster.until_node("renamed", "is cordoned", Object::is_cordoned).await?;
    let has_name = |name| move |it: &Object| it.text("/status/nodeName") == name;
    cluster.until_object(Kind::HARDWARE_REPAIR, "fan", "has its new name", has_name("renamed")).await?;

    // And once more, with a kubelet.
    cluster.kubectl("delete node renamed").await?;
    cluster.add_nodes(&["gpu-1"]).await?;
    cluster.until_object(Kind::HARDWARE_REPAIR, "fan", "has its old name", has_name("gpu-1")).await?;
    let before = cluster.timeline().await?.revision();
    cluster.kubectl(r#"patch hardwarerepair fan --type=merge -p {"spec":{"done":true}}"#).await?;
    cluster.until_in_phase(Kind::HARDWARE_REPAIR, "fan", "Succeeded").await?;
    cluster.until_node("gpu-1", "is in service", |it| !it.is_cordoned()).await?;
    let history = cluster.history("gpu-1").await?.since(before);
    history.ensure_order(&[WorkPodCreated, Rebooted, Uncordoned])?;
    history.ensure_none(&[Cordoned])?;
    let is_whole = |it: &Object| it.text("/status/completeNodes") == "2/2" && it["status"]["parkedNodes"].is_null();
    cluster.until_object(Kind::NODE_WRIGHT, "driver", "is complete on both", is_whole).await.map(drop)
}

//! One budget and one outage for all work. Each test runs its scenarios side by side, under policies of their own.

mod budgets;
mod jobs;
mod ordering;
mod people;
mod validation;

use anyhow::Result;
use haulout_sandbox::manifests::{self, object, package, rebooting_package};
use haulout_sandbox::{Event, FOREVER, Kind, Object, Outcome};
use serde_json::json;

use crate::harness::Cluster;

impl Cluster {
    /// Waits until a rollout's status gives a reason with `text` in it for `node`.
    pub async fn until_reason(&self, rollout: &str, node: &str, text: &str) -> Result<()> {
        let says = |it: &Object| it.text(&format!("/status/nodeReasons/{node}")).contains(text);
        self.until_object(Kind::NODE_WRIGHT, rollout, &format!("says {text:?} of {node}"), says).await.map(drop)
    }

    /// Cuts a node off for good, and marks it as the node controller would a minute later.
    async fn lose(&self, node: &str) -> Result<()> {
        self.node(node).set_downtime(FOREVER);
        self.node(node).reboot();
        self.until_event(node, Event::NotReady).await?;
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        self.kubectl(&format!("patch node {node} --subresource=status -p {unknown}")).await.map(drop)
    }

    async fn until_in_service(&self, node: &str) -> Result<Object> {
        self.until_node(node, "is in service", |it| !it.is_cordoned()).await
    }
}

// budget-01
#[tokio::test(flavor = "multi_thread")]
async fn two_rollouts_and_two_faults_share_a_budget_and_each_node_leaves_once() -> Result<()> {
    let cluster = Cluster::with_agents(8).await?;
    let nodes = ["gpu-1", "gpu-2", "gpu-3", "gpu-4", "gpu-5", "gpu-6", "gpu-7", "gpu-8"];
    let faulty = ["gpu-4", "gpu-8"];
    cluster.pool(&nodes, json!({"maxUnavailable": 2, "faults": {"mode": "Repair"}})).await?;
    for node in faulty {
        cluster.node(node).set_container("interrupt", Outcome::Hold);
        cluster.report_fault(node).await?;
        cluster.until_event(node, Event::Cordoned).await?;
    }
    cluster.reboot_all("left", &nodes[..4]).await?;
    // Its one place goes to a node that then waits for the pool, and must pass to the repaired one.
    let paced = json!({"packages": {"driver": rebooting_package("driver")}, "interruptionBudget": {"count": 1}});
    cluster.roll_out("right", &nodes[4..], paced).await?;
    cluster.until_reason("left", "gpu-1", "allows no more nodes out").await?;
    cluster.until_reason("right", "gpu-8", "waiting for incident/").await?;
    cluster.node("gpu-4").set_container("driver-apply", Outcome::Hold);
    for node in faulty {
        cluster.node(node).set_container("interrupt", Outcome::Succeed);
        cluster.until_event(node, Event::Rebooted).await?;
        cluster.report_recovery(node).await?;
        cluster.until_event(node, Event::Started("driver-apply")).await?;
    }
    cluster.node("gpu-4").set_container("driver-apply", Outcome::Succeed);
    cluster.until_complete("left").await?;
    cluster.until_complete("right").await?;
    cluster.ensure_quiet().await?;

    let timeline = cluster.timeline().await?;
    assert_eq!(timeline.most_cordoned(), 2);
    for node in nodes {
        let history = timeline.on(node);
        assert_eq!([Event::Cordoned, Event::Uncordoned].map(|event| history.count(event)), [1, 1], "{node}");
    }
    Ok(())
}

async fn a_reserve_is_left_for_a_fault(cluster: &Cluster, nodes: [&str; 3]) -> Result<()> {
    let spec = json!({"maxUnavailable": 2, "reservedForRepairs": 1, "faults": {"mode": "Quarantine"}});
    cluster.pool(&nodes, spec).await?;
    nodes.iter().for_each(|node| cluster.node(node).set_container("driver-apply", Outcome::Hold));
    cluster.reboot_all("reserve", &nodes).await?;
    cluster.until_reason("reserve", nodes[2], "kept for repairs").await?;
    cluster.until_event(nodes[0], Event::Started("driver-apply")).await?;
    cluster.report_fault(nodes[2]).await?;
    cluster.until_event(nodes[2], Event::Cordoned).await?;
    cluster.history(nodes[1]).await?.ensure_none(&[Event::Cordoned])
}

async fn a_cure_replaces_the_repair(cluster: &Cluster, node: &str) -> Result<()> {
    let freeze = json!({"from": "2020-01-01T00:00:00Z", "until": "2120-01-01T00:00:00Z", "reason": "release"});
    cluster.pool(&[node], json!({"windows": {"freezes": [freeze]}, "faults": {"mode": "Repair"}})).await?;
    let spec = json!({"nodeSelectors": manifests::nodes(&[node]), "packages": {"fix": package("fix")}});
    let mut cure = object(Kind::NODE_WRIGHT, "cure", spec);
    cure["metadata"]["annotations"] = json!({"haulout.dev/cures": "SysLogsXIDError:79"});
    cluster.apply(&cure).await?;
    cluster.until_reason("cure", node, "has a freeze (release)").await?;
    cluster.node(node).set_container("fix-config", Outcome::Hold);
    cluster.report_fault(node).await?;
    cluster.until_event(node, Event::Started("fix-config")).await?;
    cluster.report_recovery(node).await?;
    cluster.until_incident(node, "Recovered").await?;
    cluster.node(node).set_container("fix-config", Outcome::Succeed);
    cluster.until_complete("cure").await?;
    cluster.history(node).await?.ensure_none(&[Event::Started("interrupt")])
}

async fn a_persons_reboot_serves_a_rollout(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.node(node).set_container("driver-config", Outcome::Hold);
    cluster.reboot_all("shared", &[node]).await?;
    cluster.until_event(node, Event::Started("driver-config")).await?;
    cluster.apply_spec(Kind::REBOOT_NODE, "mine", json!({"nodeName": node})).await?;
    cluster.until_object(Kind::REBOOT_NODE, "mine", "has been seen", |it| it.condition("SignalSent").is_some()).await?;
    cluster.node(node).set_container("driver-config", Outcome::Succeed);
    cluster.until_complete("shared").await?;
    assert_eq!(cluster.history(node).await?.count(Event::Rebooted), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn repairs_and_rollouts_make_room_for_each_other() -> Result<()> {
    let cluster = Cluster::with_agents(5).await?;
    tokio::try_join!(
        a_reserve_is_left_for_a_fault(&cluster, ["gpu-1", "gpu-2", "gpu-3"]),
        a_cure_replaces_the_repair(&cluster, "gpu-4"),
        a_persons_reboot_serves_a_rollout(&cluster, "gpu-5"),
    )?;
    Ok(())
}

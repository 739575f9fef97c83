//! The agent between a monitor and the API server.

use anyhow::Result;
use haulout_sandbox::manifests::{fault, recovery};
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, with};

const NODE: &str = "gpu-1";

#[tokio::test]
async fn an_acknowledged_event_survives_kill_9_and_an_outage_and_nvsentinels_faults_are_inherited() -> Result<()> {
    let cluster = Cluster::with_agents(1).await?;
    // A monitor's first word is a write, and would be counted against the storm if it came late.
    let has_spoken = |it: &Object| {
        let state = |monitor| it.text(&format!("/spec/monitors/{monitor}/state"));
        ["gpu", "kernelLog", "nic", "patterns"].map(state).iter().all(|state| !["", "Blind"].contains(state))
    };
    cluster.until_object(Kind::NODE_HEALTH, NODE, "has heard from every monitor", has_spoken).await?;

    // With the agent shut out of the API, the events can be nowhere but on the node's disk.
    cluster.kubectl("delete clusterrolebinding haulout-agents").await?;
    cluster.until_allowed("patch nodehealths --as agent-gpu-1 --as-group haulout-agents", false).await?;
    let checks = ["GpuMemWatch", "GpuNvlinkWatch", "GpuPcieWatch"];
    for check in checks {
        cluster.report_edited(NODE, json!({"checkName": check})).await?;
        cluster.node(NODE).kill_agent();
        cluster.node(NODE).start_agent()?;
    }
    let node = cluster.get(Kind::NODE, NODE).await?;
    assert!(!checks.iter().any(|check| node.is(check)), "an event got through, so this test would prove nothing");

    let restore = "create clusterrolebinding haulout-agents --clusterrole cluster-admin --group haulout-agents";
    cluster.kubectl(restore).await?;
    let shows_all = |node: &Object| checks.iter().all(|check| node.is(check));
    cluster.until_node(NODE, "shows every acknowledged fault", shows_all).await?;

    a_restart_is_no_recovery_and_a_storm_is_no_write(&cluster).await?;
    too_much_to_say_is_stored_and_cleared(&cluster).await?;
    nvsentinels_annotation_is_followed(&cluster).await
}

/// Field cases state-02 and scale-01.
async fn a_restart_is_no_recovery_and_a_storm_is_no_write(cluster: &Cluster) -> Result<()> {
    cluster.report_fault(NODE).await?;
    let before = cluster.until_object(Kind::NODE_HEALTH, NODE, "has four faults", |it| it.faults().len() == 4).await?;
    cluster.node(NODE).kill_agent();
    cluster.node(NODE).start_agent()?;
    for _ in 0..4 {
        cluster.send_all(NODE, vec![fault(NODE); 500]).await?;
    }

    // One more fault shows that the agent has published all that came before it.
    cluster.report_edited(NODE, json!({"errorCode": ["48"]})).await?;
    let after = cluster.until_object(Kind::NODE_HEALTH, NODE, "has five faults", |it| it.faults().len() == 5).await?;
    assert_eq!(&after.faults()[..4], before.faults());
    let generation = |it: &Object| it["metadata"]["generation"].as_u64();
    assert_eq!(generation(&after), generation(&before).map(|earlier| earlier + 1));
    cluster.report_recovery(NODE).await
}

/// Field case scale-02.
async fn too_much_to_say_is_stored_and_cleared(cluster: &Cluster) -> Result<()> {
    const CHECK: &str = "Verbose";
    let about = |event: Value, gpu: usize| {
        let entities = json!([{"entityType": "GPU", "entityValue": gpu.to_string()}]);
        with(event, json!({"checkName": CHECK, "message": "é; long ".repeat(500), "entitiesImpacted": entities}))
    };
    cluster.send_all(NODE, (0..64).map(|gpu| about(fault(NODE), gpu))).await?;
    cluster.until_is(Kind::NODE, NODE, CHECK).await?;
    cluster.send_all(NODE, (0..64).map(|gpu| about(recovery(NODE), gpu))).await?;
    cluster.until_node(NODE, "is rid of them", |node| !node.is(CHECK)).await.map(drop)
}

async fn nvsentinels_annotation_is_followed(cluster: &Cluster) -> Result<()> {
    let annotate = async |text: &str| {
        cluster.kubectl(&format!("annotate node {NODE} --overwrite quarantineHealthEvent={text}")).await
    };
    let inherited = |it: &Object| it.text("/spec/inherited").to_owned();
    let entry = |check: &str| json!({"checkName": check, "isFatal": true, "recommendedAction": 24, "generatedTimestamp": {"seconds": 1000}});
    let listed = |it: &Object| -> Vec<Value> {
        let from_nvsentinel = it.faults().iter().filter(|fault| fault["event"]["agent"].is_null());
        from_nvsentinel.map(|fault| json!([fault["event"]["checkName"], fault["bootID"]])).collect()
    };
    std::fs::write(cluster.node(NODE).host_root().join("proc/stat"), "cpu 1 2\nbtime 2000\n")?;

    annotate(&json!([entry("A"), entry("B")]).to_string()).await?;
    let both = cluster.until_object(Kind::NODE_HEALTH, NODE, "has inherited", |it| !inherited(it).is_empty()).await?;
    assert_eq!(listed(&both), [json!(["A", "earlier"]), json!(["B", "earlier"])]);

    annotate(&entry("B").to_string()).await?;
    let one = cluster.until_object(Kind::NODE_HEALTH, NODE, "follows", |it| inherited(it) != inherited(&both)).await?;
    assert_eq!(listed(&one), [json!(["B", "earlier"])]);

    annotate("[oops").await?;
    let kept = cluster.until_object(Kind::NODE_HEALTH, NODE, "vouches for none", |it| inherited(it).is_empty()).await?;
    assert_eq!(kept.faults(), one.faults());
    Ok(())
}

//! `MaintenanceRequest`s.

use anyhow::Result;
use haulout_sandbox::manifests::object;
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use super::Stage;
use crate::harness::with;

const KIND: Kind = Kind::MAINTENANCE_REQUEST;
const NODE: &str = "gpu-3";
const EMITTED: &str = "HealthEventEmitted";

fn request(name: &str, edits: Value) -> Value {
    let event = json!({"version": 1, "agent": "cloud", "checkName": "HostMaintenance", "nodeName": NODE});
    object(KIND, name, json!({"healthEvent": with(event, edits), "startTime": "2999-01-01T00:00:00Z"}))
}

pub async fn each_holds_its_own_fault_until_it_is_deleted(stage: &mut Stage) -> Result<()> {
    let cluster = &stage.cluster;
    for name in ["first", "second"] {
        cluster.apply(&request(name, json!({}))).await?;
        cluster.until_is(KIND, name, EMITTED).await?;
    }
    let open = stage.report_of(NODE).await?.faults().to_vec();
    let names: Vec<_> = open.iter().map(|fault| &fault["event"]["metadata"]["maintenanceRequestName"]).collect();
    assert_eq!(names, ["first", "second"]);

    for (name, edits, cause) in [
        ("bad", json!({"isHealthy": true}), "isHealthy must be false"),
        ("bad", json!({"version": 0}), "give a version"),
        ("bad", json!({"nodeName": ""}), "give a nodeName"),
        ("bad", json!({"recommendedAction": "CUSTOM"}), "name the CUSTOM action"),
        ("first", json!({"message": "edited"}), "cannot change"),
    ] {
        let refusal = format!("{:#}", cluster.apply(&request(name, edits)).await.unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    let mut late = request("late", json!({}));
    late["spec"]["startTime"] = "2020-01-01T00:00:00Z".into();
    for (manifest, name, reason) in [
        (late, "late", "StartTimePassed"),
        (request("lost", json!({"nodeName": "gpu-9"})), "lost", "NodeNotFound"),
        (request("reserved", json!({"checkName": "Ready"})), "reserved", "EmitFailed"),
    ] {
        cluster.apply(&manifest).await?;
        let says_why = |it: &Object| it.condition_text(EMITTED, "reason") == reason;
        cluster.until_object(KIND, name, reason, says_why).await?;
        cluster.kubectl(&format!("delete maintenancerequest {name} --wait=false")).await?;
        cluster.until_gone(KIND, name).await?;
    }

    // As if the leader had died before it wrote the status, and the node had rebooted since.
    let node = cluster.get(Kind::NODE, NODE).await?;
    cluster.node(NODE).reboot();
    let has_rebooted = |it: &Object| it.text("/status/nodeInfo/bootID") != node.text("/status/nodeInfo/bootID");
    cluster.until_node(NODE, "has rebooted", has_rebooted).await?;
    stage.restart_operator().await?;
    let cluster = &stage.cluster;
    cluster.patch_status("maintenancerequest/second", json!({"conditions": null})).await?;
    cluster.until_is(KIND, "second", EMITTED).await?;
    assert_eq!(stage.report_of(NODE).await?.faults(), open);

    cluster.kubectl("delete maintenancerequest first --wait=false").await?;
    cluster.until_gone(KIND, "first").await?;
    assert_eq!(stage.report_of(NODE).await?.faults(), &open[1..]);
    let exported = stage.sink.taken(|event| event["metadata"]["maintenanceRequestName"] == "first");
    assert_eq!(exported.values().filter(|event| event["isHealthy"] == true).count(), 1);
    assert_eq!(exported.len(), 2);

    // A dead sink holds up the object, and not the end of its fault.
    stage.sink.set_down(true);
    cluster.kubectl("delete maintenancerequest second --wait=false").await?;
    cluster.until_object(Kind::NODE_REPORT, NODE, "has no fault", |it| it.faults().is_empty()).await?;
    assert!(cluster.find(KIND, "second").await?.is_some());
    Ok(())
}

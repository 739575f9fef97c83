//! The commands that raise, dismiss and clear faults.

use anyhow::Result;
use haulout_sandbox::manifests::CHECK;
use haulout_sandbox::{Event, Kind, Object};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::person::Person;

use crate::harness::Cluster;

fn has_no_fault(report: &Object) -> bool {
    report["spec"]["faults"] == json!([]) && report["spec"]["cleared"].as_array().is_none_or(Vec::is_empty)
}

pub async fn a_false_alarm_is_cancelled_and_cleared(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.govern("wary", &["gpu-2"], json!({"mode": "Quarantine"})).await?;
    cluster.report_edited("gpu-2", json!({"message": "off the bus\u{1b}[2J"})).await?;
    cluster.until_incident("gpu-2", "Quarantined").await?;
    person.run("hold gpu-2 --reason look").await?.shows("created");
    cluster.until_in_phase(Kind::NODE_HOLD, "gpu-2", "Held").await?;
    person.run("release gpu-2").await?.fails("nobody answered");
    person.run("release gpu-2 -y").await?.shows("deleted").tells("keeps it out").tells("`haulout cancel gpu-2`");

    // A fault that comes while the question is on the screen is not dismissed unseen.
    let (mut stdin, asking) = person.start("cancel gpu-2", "dismisses the fault SysLogsXIDError 79").await?;
    cluster.report_edited("gpu-2", json!({"checkName": "GpuMemWatch"})).await?;
    let shows_it =
        |node: &Object| node.annotation("quarantineHealthEvent").is_some_and(|it| it.contains("GpuMemWatch"));
    cluster.until_node("gpu-2", "shows both faults", shows_it).await?;
    stdin.write_all(b"y\n").await?;
    asking.await?.fails("something new has happened");

    let cancelled = person.run("cancel gpu-2 -y").await?.prints("node/gpu-2 uncordoned\n").tells("fault GpuMemWatch");
    assert!(!cancelled.stderr.contains('\u{1b}'), "{cancelled:?}");
    cluster.until_incident("gpu-2", "Cancelled").await?;

    person.run("report gpu-2 --clear --check Misspelt -y").await?.fails("it has GpuMemWatch, SysLogsXIDError");
    let cleared = person.run("report gpu-2 --clear --check syslogsxiderror -y").await?;
    cleared.prints("nodereport/gpu-2 cleared\n").tells("keeps its faults of GpuMemWatch");
    cluster.until_node("gpu-2", "has one fault", |it| !it.is(CHECK) && it.is("GpuMemWatch")).await?;
    cluster.until_object(Kind::NODE_REPORT, "gpu-2", "is pruned", has_no_fault).await?;
    person.run("report gpu-2 --clear -y").await?.prints("nodereport/gpu-2 cleared\n");
    cluster.until_object(Kind::NODE_HEALTH, "gpu-2", "has no fault", has_no_fault).await?;

    // The same fault again is news, and clearing it is a recovery.
    cluster.report_fault("gpu-2").await?;
    cluster.until_incident("gpu-2", "Quarantined").await?;
    cluster.until_object(Kind::NODE_REPORT, "gpu-2", "is pruned", has_no_fault).await?;
    person.run("report gpu-2 --clear -y").await?.shows("cleared").tells("its incident ends");
    // show-05
    let incident = cluster.until_incident("gpu-2", "Recovered").await?;
    assert_eq!(incident.text("/status/message"), "a person cleared its faults: responder");
    Ok(())
}

pub async fn a_taint_is_cancelled(cluster: &Cluster, person: &Person) -> Result<()> {
    let taint = json!({"key": "example.com/sick", "effect": "NoSchedule"});
    let rule = json!({"name": "mark", "all": [{"event": "true"}], "cordon": false, "taint": taint});
    cluster.govern("marking", &["gpu-3"], json!({"mode": "Quarantine", "rules": [rule]})).await?;
    cluster.kubectl("taint node gpu-3 example.com/theirs:NoSchedule").await?;
    cluster.report_fault("gpu-3").await?;
    cluster.until_incident("gpu-3", "Quarantined").await?;
    person.run("cancel gpu-3 -y").await?.prints("node/gpu-3 untainted\n").tells("loses example.com/sick:NoSchedule");
    cluster.until_incident("gpu-3", "Cancelled").await?;
    let taints = json!([{"key": "example.com/theirs", "effect": "NoSchedule"}]);
    assert_eq!(cluster.get(Kind::NODE, "gpu-3").await?["spec"]["taints"], taints);
    Ok(())
}

pub async fn a_fault_is_raised_by_hand(cluster: &Cluster, person: &Person) -> Result<()> {
    let report = "report gpu-5 --message smoke --action restart_bm";
    person.run(&format!("{report} --dry-run")).await?.tells("the node has no FleetPolicy, or one in the mode Observe");
    cluster.govern("repairing", &["gpu-5"], json!({"mode": "Repair"})).await?;
    person.run(&format!("{report} -y")).await?.shows("created").tells("repaired by a RebootNode");
    cluster.until_incident("gpu-5", "AwaitingRecovery").await?;
    cluster.until_event("gpu-5", Event::Rebooted).await?;
    person.run(report).await?.shows("unchanged");
    person.run("report gpu-5 --clear -y").await?.shows("maintenancerequest/report-gpu-5-").shows("deleted");
    cluster.until_incident("gpu-5", "Recovered").await?;
    cluster.until_told("history gpu-5", &["smoke (by responder)", "cleared by a person: ManualReport"]).await?;

    // A fault from elsewhere that no request stands behind, as a cluster-wide monitor's is.
    let created = person.run("report gpu-5 --message fans --check Fans -y -o json").await?.json()?;
    let name = created["metadata"]["name"].as_str().unwrap_or_default();
    cluster.until_incident("gpu-5", "Quarantined").await?;
    let mut stored = cluster.get(Kind::NODE_REPORT, "gpu-5").await?["spec"]["faults"].clone();
    stored[0]["event"]["metadata"] = json!({});
    stored[0]["event"]["agent"] = json!("elsewhere");
    cluster.kubectl(&format!("patch nodereport gpu-5 --type=merge -p {}", json!({"spec": {"faults": stored}}))).await?;
    let cleared = person.run("report gpu-5 --clear -y").await?;
    cleared.prints(&format!("nodereport/gpu-5 cleared\nmaintenancerequest/{name} deleted\n"));
    cluster.until_node("gpu-5", "returns", |node| !node.is_cordoned() && !node.is("Fans")).await.map(drop)
}

pub async fn a_breaker_is_reset(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.govern("fragile", &["gpu-7"], json!({"mode": "Quarantine"})).await?;
    person.run("breaker reset fragile").await?.prints("fleetpolicy/fragile unchanged: its breaker has not tripped\n");
    person.run("breaker reset nothing").await?.fails("there is no FleetPolicy nothing");
    trip(cluster).await?;
    cluster.report_fault("gpu-7").await?;
    cluster.until_incident("gpu-7", "Waiting").await?;
    person.run("cancel gpu-7").await?.shows("nothing to cancel").shows("`haulout report gpu-7 --clear`");
    let reset = person.run("breaker reset -y").await?.prints("configmap/circuit-breaker-fragile reset\n");
    reset.tells("the 1 node that it has stopped: gpu-7");
    cluster.until_event("gpu-7", Event::Cordoned).await
}

pub async fn trip(cluster: &Cluster) -> Result<()> {
    let patch = r#"-n haulout patch configmap circuit-breaker-fragile -p {"data":{"status":"TRIPPED"}}"#;
    cluster.until("the latch is set", async || Ok(cluster.kubectl(patch).await.is_ok())).await?;
    cluster.until_is(Kind::FLEET_POLICY, "fragile", "BreakerTripped").await.map(drop)
}

//! Parking a machine, the report for its vendor, and its way back.

use std::path::PathBuf;

use anyhow::{Context, Result};
use haulout_sandbox::{Event, Kind};
use serde_json::{Value, json};

use super::person::{Person, Ran};
use crate::harness::Cluster;

/// Its folder, its text and its JSON.
fn report(person: &Person, ran: &Ran) -> Result<(PathBuf, String, Value)> {
    let (_, folder) = ran.stdout.trim_end().rsplit_once("report written to ").with_context(|| format!("{ran:?}"))?;
    let folder = person.home.join(folder);
    let read = |file| std::fs::read_to_string(folder.join(file));
    Ok((folder.clone(), read("report.txt")?, serde_json::from_str(&read("report.json")?)?))
}

pub async fn a_machine_is_parked_and_brought_back(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.govern("workshop", &["gpu-9"], json!({"mode": "Quarantine"})).await?;
    cluster.kubectl("label node gpu-9 nvidia.com/gpu.product=H100").await?;
    cluster.run_workload("long", "gpu-9").await?;
    cluster.report_edited("gpu-9", json!({"checkName": "GpuMemWatch", "message": "worn\u{1b}[2J"})).await?;
    cluster.until_incident("gpu-9", "Draining").await?;
    person.run("rma gpu-9").await?.fails("`haulout rma gpu-9 --reason TEXT`");

    // Neither the job nor a folder that cannot be made holds it up.
    let first = person.run("rma gpu-9 --reason fan -y --report-dir kubectl-haulout/x").await?;
    first.prints("hardwarerepair/gpu-9 created\n").tells("without limit").tells("write the report elsewhere");
    person.run("report gpu-9 --message rattles -y").await?.shows("created");
    let parked = person.run("rma gpu-9 --reason ticket-7 --evict -y --wait --timeout 1m").await?;
    let parked = parked.shows("hardwarerepair/gpu-9 configured\n").tells("pods are evicted").tells("nodes/proxy");
    cluster.until_event("gpu-9", Event::Evicted("long")).await?;
    let (folder, text, _) = report(person, &parked)?;
    let facts = ["ticket-7", "responder", "sandbox://gpu-9", "H100", "0000:3b:00", "/var/log/skyhook/diagnostics"];
    assert!(facts.iter().all(|fact| text.contains(fact)) && !text.contains('\u{1b}'), "{text}");

    cluster.node("gpu-9").kill_agent();
    let inventory =
        json!({"spec": {"inventory": {"boardSerial": "B77", "gpus": [{"uuid": "GPU-1", "serial": "1654"}]}}});
    cluster.kubectl(&format!("patch nodehealth gpu-9 --type=merge -p {inventory}")).await?;
    let (another, text, json) = report(person, &person.run("rma gpu-9").await?)?;
    assert!(another != folder && text.contains("1654") && text.contains("B77"), "{text}");
    assert_eq!(json["inventory"]["gpus"][0]["serial"], "1654");
    assert_eq!(json["faults"][0]["event"]["errorCode"], json!(["79"]));
    assert_eq!(json["incidents"][0]["spec"]["nodeName"], "gpu-9");
    assert!(json["history"].to_string().contains("hardware repair: fan"), "{json:#}");

    cluster.apply_spec(Kind::HARDWARE_REPAIR, "shelved", json!({"nodeName": "shelved", "reason": "board"})).await?;
    cluster.until_in_phase(Kind::HARDWARE_REPAIR, "shelved", "Parked").await?;
    person.run("status").await?.shows("1 parked").shows("ticket-7").shows("parked, with no Node   board");
    let why = person.run("why gpu-9 shelved").await?.shows("gpu-9 is parked").shows("haulout rma gpu-9 --done");
    why.shows("shelved is parked (it has no Node)");
    person.run("rma shelved --done -y").await?.prints("hardwarerepair/shelved done\n").tells("has no Node");
    cluster.kubectl("delete hardwarerepair shelved").await?;

    person.run("rma gpu-9 --done --dry-run").await?.tells("keeps the fault GpuMemWatch");
    person.run("reboot gpu-9 -y --wait").await?.shows("rebooted").tells("hardwarerepair/gpu-9 does not stop this");
    let done = person.run("rma gpu-9 --done -y").await?.shows("deleted\nhardwarerepair/gpu-9 done\n");
    done.tells("clears the fault GpuMemWatch").tells("rattles").tells("returns to service");
    cluster.until_in_phase(Kind::HARDWARE_REPAIR, "gpu-9", "Succeeded").await?;
    cluster.until_node("gpu-9", "returns", |node| !node.is_cordoned()).await?;
    person.run("rma gpu-9 --done").await?.shows("hardwarerepair/gpu-9 has ended");
    person
        .run("rma gpu-9 --reason again --dry-run=server")
        .await?
        .prints("hardwarerepair/gpu-9 created (server dry run)\n");
    Ok(())
}

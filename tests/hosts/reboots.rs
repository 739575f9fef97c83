//! Reboots that no package asked for: a repair, and one that must not happen.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests;
use haulout_sandbox::{Kind, Object};
use serde_json::json;

use crate::harness::on_cluster;
use crate::images;

#[test]
#[ignore = "needs root"]
fn a_fatal_event_leads_to_a_drain_one_reboot_and_a_release_on_recovery() -> Result<()> {
    const NODE: &str = "gpu-1";
    on_cluster(async |cluster| {
        let faults = json!({"mode": "Repair", "drain": {"mode": "Immediate"}});
        cluster.apply_spec(Kind::FLEET_POLICY, "default", json!({"faults": faults})).await?;
        cluster.run_job("doomed", NODE).await?;
        cluster.run_job("bystander", "gpu-2").await?;

        cluster.send(NODE, manifests::fault(NODE)).await?;
        cluster.until_incident(NODE, "AwaitingRecovery").await?;
        cluster.until_haulout_is_ready().await?;
        cluster.settle().await?;
        let history = cluster.history().await?;
        history.on(NODE).ensure_order(&[Cordoned, Evicted("doomed"), Gone("doomed"), WorkPodCreated, Rebooted])?;
        history.ensure_none(&[Uncordoned, Terminating("bystander")])?;

        cluster.send(NODE, manifests::recovery(NODE)).await?;
        cluster.until_incident(NODE, "Recovered").await?;
        cluster.until_node(NODE, "is released", Object::is_released).await?;
        assert_eq!(cluster.reboots().await?, [1, 0]);
        Ok(())
    })
}

/// As when a pod starts late, after the reboot that it was made for.
#[test]
#[ignore = "needs root"]
fn a_reboot_pod_told_another_boot_does_not_reboot() -> Result<()> {
    on_cluster(async |cluster| {
        let container = json!({
            "name": "interrupt",
            "image": format!("{}:{}", images::HAULOUT.0, images::HAULOUT.1),
            "args": ["step", "interrupt", "/root", "--end-boot=00000000-0000-4000-8000-000000000000"],
            "securityContext": {"privileged": true, "runAsUser": 0},
            "volumeMounts": [{"name": "host", "mountPath": "/root"}],
        });
        let spec = json!({
            "nodeName": "gpu-2",
            "restartPolicy": "Never",
            "hostPID": true,
            "containers": [container],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        });
        cluster.apply_spec(Kind::WORKLOAD, "late", spec).await?;
        let ended = |pod: &Object| matches!(pod.phase(), "Succeeded" | "Failed");
        cluster.until_object(Kind::WORKLOAD, "late", "has ended", ended).await?;

        let boot = cluster.get(Kind::NODE, "gpu-2").await?.text("/status/nodeInfo/bootID").to_owned();
        let output = cluster.kubectl("logs late").await?;
        assert!(output.contains("not rebooting") && output.contains(&boot), "{output}");
        assert_eq!(cluster.reboots().await?, [0, 0]);
        Ok(())
    })
}

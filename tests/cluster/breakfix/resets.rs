//! `GPUReset`.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};

use super::{GPU_RESET, GPUS, needs_reset, repairs};
use crate::harness::{Cluster, with};

const DAEMON_SETS: Kind = Kind::new("apps/v1", "DaemonSet").within("default");
const PLUGIN: &str = "nvidia-device-plugin-daemonset";
const SWITCH: &str = "nvidia.com/gpu.deploy.device-plugin";

fn faults() -> Value {
    let actions = json!({"COMPONENT_RESET": {"kind": "GPUReset", "attempts": 1}, "RESTART_BM": {"kind": "RebootNode"}});
    json!({"mode": "Repair", "drain": {"mode": "Immediate", "partial": true}, "repair": {"actions": actions}})
}

async fn run_a_job_on_each_gpu(cluster: &Cluster, node: &str) -> Result<[String; 2]> {
    let jobs = ["faulty", "sound"].map(|gpu| format!("{gpu}-{node}"));
    for (job, gpu) in jobs.iter().zip(GPUS) {
        cluster.run_on_gpu("default", job, node, gpu).await?;
    }
    Ok(jobs)
}

/// Returns the name of its pod.
async fn run_the_device_plugin(cluster: &Cluster, node: &str) -> Result<String> {
    cluster.kubectl(&format!("label node {node} {SWITCH}=true")).await?;
    let pod = json!({"nodeSelector": {SWITCH: "true"}, "containers": [{"name": "main", "image": "images.invalid/p"}]});
    let template = json!({"metadata": {"labels": {"app": PLUGIN}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": PLUGIN}}, "template": template});
    cluster.apply_spec(DAEMON_SETS, PLUGIN, spec).await?;
    let is_it = |pod: &Object| pod.label("app") == Some(PLUGIN) && pod.is("Ready");
    Ok(cluster.until_any(Kind::WORKLOAD, node, "runs the device plug-in", is_it).await?.name().to_owned())
}

pub async fn one_gpu_is_drained_and_reset_while_its_services_are_stopped(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults()).await?;
    let plugin = run_the_device_plugin(cluster, node).await?;
    let [faulty, sound] = run_a_job_on_each_gpu(cluster, node).await?;
    cluster.report_edited(node, needs_reset()).await?;
    let incident = cluster.until_incident(node, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["GPUReset", "Succeeded"]]);

    let history = cluster.history(node).await?;
    history.ensure_order(&[Cordoned, Gone(&faulty), Labelled(SWITCH, "false"), Gone(&plugin), Started("gpu-reset")])?;
    history.ensure_none(&[Terminating(&sound), Rebooted])?;
    assert_eq!(history.label_values(SWITCH), ["true", "false", "true"]);
    let reset = cluster.until_made(GPU_RESET, node).await?;
    assert_eq!(reset["spec"]["selector"], json!({"uuids": [GPUS[0]]}));
    assert!(reset.is("ServicesRestored") && reset.is("Complete") && reset["status"]["phase"] == "Succeeded");
    let pod = cluster.get(Kind::WORK_POD, reset.text("/status/jobRef/name")).await?;
    assert_eq!(pod.text("/spec/containers/0/args/3"), format!("--gpu={}", GPUS[0]));
    cluster.recover(node).await.map(drop)
}

pub async fn a_failed_reset_escalates_to_a_full_drain_and_a_reboot(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults()).await?;
    cluster.node(node).set_container("gpu-reset", Outcome::Fail(1));
    let [faulty, sound] = run_a_job_on_each_gpu(cluster, node).await?;
    cluster.report_edited(node, needs_reset()).await?;
    let incident = cluster.until_incident(node, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["GPUReset", "Failed"], ["RebootNode", "Succeeded"]]);

    let order = [Gone(faulty.as_str()), Started("gpu-reset"), Evicted(&sound), Gone(&sound), Started("interrupt")];
    cluster.history(node).await?.ensure_order(&order)?;
    let reset = cluster.until_made(GPU_RESET, node).await?;
    assert_eq!([reset.phase(), reset.condition_text("Complete", "reason")], ["Failed", "ResetJobFailed"]);
    cluster.recover(node).await.map(drop)
}

pub async fn a_reset_that_the_api_server_refuses_escalates_too(cluster: &Cluster, node: &str) -> Result<()> {
    let entities = json!([{"entityType": "GPU_UUID", "entityValue": "unknown"}]);
    cluster.report_edited(node, with(needs_reset(), json!({"entitiesImpacted": entities}))).await?;
    let incident = cluster.until_incident(node, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["GPUReset", "Failed"], ["RebootNode", "Succeeded"]]);
    assert!(incident.text("/status/repairs/0/message").contains("spec.selector.uuids"), "{incident:?}");
    cluster.recover(node).await.map(drop)
}

pub async fn a_persons_reset_returns_the_node_when_it_ends(cluster: &Cluster, node: &str) -> Result<()> {
    for (name, target, reason) in [("mistyped", "gpu-99", "NodeNotFound"), ("every-gpu", node, "GPUResetSucceeded")] {
        cluster.apply_spec(GPU_RESET, name, json!({"nodeName": target})).await?;
        let reset = cluster.until_is(GPU_RESET, name, "Complete").await?;
        assert_eq!(reset.condition_text("Complete", "reason"), reason);
    }
    assert_eq!(cluster.until_unmarked(node).await?.label(SWITCH), Some("true"));
    // The earlier reset left it running, but this one is of its GPU too.
    assert_eq!(cluster.find(Kind::WORKLOAD, &format!("sound-{node}")).await?, None);
    Ok(())
}

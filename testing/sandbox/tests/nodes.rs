//! The simulated nodes, seen through the real API server. The cluster tests are only as true as these.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::object;
use haulout_sandbox::{FOREVER, Kind, Object, Options, Outcome, Sandbox};
use serde_json::{Value, json};

/// One control plane serves every check, since starting it is most of the cost.
#[tokio::test]
async fn simulated_nodes_report_what_a_kubelet_would() -> Result<()> {
    let mut sandbox = Sandbox::start(Options { nodes: 2, ..Options::default() }).await?;
    containers_run_in_order_and_stop_at_a_failure(&sandbox).await?;
    a_missing_image_keeps_a_pod_pending_until_its_deadline(&sandbox).await?;
    an_evicted_pod_stays_until_it_has_stopped(&sandbox).await?;
    a_reboot_changes_the_boot_id_and_kills_what_was_running(&sandbox).await?;
    a_deployment_is_scheduled_on_a_new_node(&mut sandbox).await?;

    let folder = sandbox.folder().to_owned();
    let client = sandbox.client();
    drop(sandbox);
    assert!(!folder.exists());
    assert!(client.apiserver_version().await.is_err());
    Ok(())
}

async fn containers_run_in_order_and_stop_at_a_failure(sandbox: &Sandbox) -> Result<()> {
    sandbox.apply(&work_pod("good", &["first", "second"], "last")).await?;
    sandbox.until_event("gpu-1", Succeeded("good")).await?;

    sandbox.node("gpu-1").set_container("held", Outcome::Hold);
    sandbox.apply(&work_pod("bad", &["held"], "unreached")).await?;
    sandbox.until_event("gpu-1", Started("held")).await?;
    assert_eq!(sandbox.get(Kind::WORK_POD, "bad").await?.phase(), "Pending");
    sandbox.node("gpu-1").set_container("held", Outcome::Fail(3));
    let pod = sandbox.until_in_phase(Kind::WORK_POD, "bad", "Failed").await?;
    assert_eq!(pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 3);

    let timeline = sandbox.timeline().await?;
    let order = [WorkPodCreated, Started("first"), Started("second"), Started("last"), Succeeded("good")];
    timeline.ensure_order(&order)?;
    timeline.ensure_none(&[Started("unreached")])
}

async fn a_missing_image_keeps_a_pod_pending_until_its_deadline(sandbox: &Sandbox) -> Result<()> {
    sandbox.node("gpu-1").set_pullable("images.invalid/absent", false);
    let mut pod = work_pod("stuck", &[], "absent");
    pod["spec"]["activeDeadlineSeconds"] = 1.into();
    sandbox.apply(&pod).await?;
    let pod = sandbox.until_in_phase(Kind::WORK_POD, "stuck", "Failed").await?;
    assert_eq!(pod.text("/status/reason"), "DeadlineExceeded");
    assert_eq!(pod.text("/status/containerStatuses/0/state/waiting/reason"), "ImagePullBackOff");
    Ok(())
}

async fn an_evicted_pod_stays_until_it_has_stopped(sandbox: &Sandbox) -> Result<()> {
    sandbox.run_workload("web", "gpu-2").await?;
    sandbox.node("gpu-2").set_termination_delay(FOREVER);
    let release = async {
        sandbox.until_event("gpu-2", Terminating("web")).await?;
        assert!(sandbox.get(Kind::WORKLOAD, "web").await?.is("Ready"));
        sandbox.node("gpu-2").set_termination_delay(Duration::ZERO);
        Ok(())
    };
    tokio::try_join!(sandbox.kubectl("drain gpu-2 --force"), release)?;
    sandbox.timeline().await?.on("gpu-2").ensure_order(&[Cordoned, Evicted("web"), Terminating("web"), Gone("web")])
}

async fn a_reboot_changes_the_boot_id_and_kills_what_was_running(sandbox: &Sandbox) -> Result<()> {
    let node = sandbox.node("gpu-1");
    let boot_id =
        async || anyhow::Ok(sandbox.get(Kind::NODE, "gpu-1").await?.text("/status/nodeInfo/bootID").to_owned());
    let old = boot_id().await?;
    sandbox.run_workload("job", "gpu-1").await?;
    node.set_shutdown_delay(FOREVER);
    node.set_downtime(FOREVER);

    let mut pod = work_pod("reboot", &[], "interrupt");
    pod["metadata"]["labels"]["haulout.dev/action"] = "reboot".into();
    sandbox.apply(&pod).await?;
    sandbox.until_event("gpu-1", Started("interrupt")).await?;
    assert!(sandbox.get(Kind::NODE, "gpu-1").await?.is("Ready"));
    node.set_shutdown_delay(Duration::ZERO);
    sandbox.until_node("gpu-1", "is tainted", |node| node["spec"]["taints"].is_array()).await?;
    assert_eq!(boot_id().await?, old);
    node.set_downtime(Duration::ZERO);

    let pod = sandbox.until_in_phase(Kind::WORK_POD, "reboot", "Failed").await?;
    let ended = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
    assert_eq!((&ended["exitCode"], &ended["reason"]), (&json!(255), &json!("Unknown")));
    let new = boot_id().await?;
    assert_ne!(new, old);
    assert_eq!(fs::read_to_string(node.host_root().join("proc/sys/kernel/random/boot_id"))?.trim(), new);
    sandbox.until_event("gpu-1", Failed("job")).await?;
    let timeline = sandbox.timeline().await?.on("gpu-1");
    assert_eq!(timeline.count(Rebooted), 1);
    timeline.ensure_order(&[Started("interrupt"), NotReady, Rebooted, Failed("reboot")])
}

async fn a_deployment_is_scheduled_on_a_new_node(sandbox: &mut Sandbox) -> Result<()> {
    // The other node is still cordoned.
    sandbox.delete_node("gpu-1").await?;
    sandbox.add_nodes(&["gpu-3"]).await?;
    sandbox.kubectl("create deployment server --image images.invalid/server").await?;
    let pod = sandbox.until_any(Kind::WORKLOAD, "gpu-3", "runs", |pod| pod.is("Ready")).await?;

    sandbox.node("gpu-3").reboot();
    let restarted = |pod: &Object| pod.is("Ready") && pod["status"]["containerStatuses"][0]["restartCount"] == 1;
    sandbox.until_object(Kind::WORKLOAD, pod.name(), "has restarted", restarted).await.map(drop)
}

fn work_pod(name: &str, init: &[&str], main: &str) -> Value {
    let container = |name: &&str| json!({"name": name, "image": format!("images.invalid/{name}")});
    let spec = json!({
        "nodeName": "gpu-1",
        "restartPolicy": "Never",
        "initContainers": Value::from_iter(init.iter().map(container)),
        "containers": [container(&main)],
    });
    let mut pod = object(Kind::WORK_POD, name, spec);
    pod["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "haulout"});
    pod
}

//! With default settings no job is ended, and nothing is rebooted under a pod.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{self, object, rebooting_package};
use haulout_sandbox::{FOREVER, Kind, Object, Outcome};
use serde_json::{Value, json};

use crate::harness::{Cluster, P, all_hold};

#[tokio::test(flavor = "multi_thread")]
async fn jobs_are_waited_for_and_a_drained_node_is_empty() -> Result<()> {
    let cluster = &Cluster::with_agents(14).await?;
    all_hold([
        ("job-01", a_job_is_waited_for_while_idle_nodes_go(cluster, "gpu-1", "gpu-2").boxed_local()),
        ("job-02", the_autoscalers_marks_outlast_any_deadline(cluster, "gpu-3").boxed_local()),
        ("job-03", a_pod_that_tolerates_everything_is_like_any_other(cluster, "gpu-4").boxed_local()),
        ("job-04", a_pod_that_is_not_ready_is_allowed_to_finish(cluster, "gpu-5").boxed_local()),
        ("job-05", a_pod_that_is_not_ready_is_evicted_with_the_others(cluster, "gpu-6").boxed_local()),
        ("job-06", a_pod_that_no_kubelet_can_end_holds_up_nothing(cluster, "gpu-7").boxed_local()),
        ("job-07", a_pod_whose_gpu_is_not_known_holds_the_faulty_one(cluster, "gpu-8").boxed_local()),
        ("job-08", an_idle_rack_goes_first(cluster, ["gpu-10", "gpu-11", "gpu-12", "gpu-13"]).boxed_local()),
        ("job-09", a_rollout_uses_the_custom_drain(cluster, "gpu-9").boxed_local()),
        ("job-10", a_pause_lets_a_step_end(cluster, "gpu-14").boxed_local()),
    ])
    .await
}

fn repairing(drain: Value) -> Value {
    json!({"faults": {"mode": "Repair", "drain": drain}})
}

/// The command that previews a rollout as it is stored.
async fn plan(cluster: &Cluster, rollout: &str) -> Result<String> {
    let spec = cluster.get(Kind::NODE_WRIGHT, rollout).await?["spec"].clone();
    Ok(format!("plan -f {}", cluster.file(rollout, object(Kind::NODE_WRIGHT, rollout, spec))?))
}

async fn a_job_is_waited_for_while_idle_nodes_go(cluster: &Cluster, busy: &str, idle: &str) -> Result<()> {
    let template = json!({"spec": manifests::workload("llm", busy)["spec"]});
    cluster.apply_spec(Kind::new("batch/v1", "Job").within("default"), "llm", json!({"template": template})).await?;
    let running = async || Ok(cluster.about(Kind::WORKLOAD, busy).await?.pop().filter(|pod| pod.is("Ready")));
    let pod = cluster.wait_for("the job runs", running).await?;
    cluster.pool(&[busy, idle], json!({})).await?;
    cluster.reboot_all("patient", &[busy, idle]).await?;
    cluster.until_reason("patient", busy, "part of the job default/llm").await?;
    cluster.history(idle).await?.ensure_order(&[Rebooted, Uncordoned])?;
    for command in [&format!("why {busy}"), "status", &plan(cluster, "patient").await?] {
        let shown = cluster.haulout(command).await?;
        ensure!(shown.contains("default/llm") && shown.contains("jobs.deadline"), "haulout {command}:\n{shown}");
    }

    cluster.node(busy).set_pod(pod.name(), Outcome::Succeed);
    cluster.until_complete("patient").await?;
    cluster.history(busy).await?.ensure_order(&[Cordoned, Succeeded(pod.name()), WorkPodCreated, Rebooted])
}

async fn the_autoscalers_marks_outlast_any_deadline(cluster: &Cluster, node: &str) -> Result<()> {
    let marks = [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
    for (name, (key, value)) in ["pinned", "unsafe"].into_iter().zip(marks) {
        let mut pod = cluster.replica(name, node).await?;
        pod["metadata"]["annotations"] = json!({key: value});
        cluster.run_pod(&pod).await?;
    }
    cluster.pool(&[node], json!({})).await?;
    let spec = json!({"nodeSelectors": manifests::nodes(&[node]), "packages": {"driver": rebooting_package("driver")}});
    let mut rollout = object(Kind::NODE_WRIGHT, "hasty", spec);
    rollout["metadata"]["annotations"] = json!({"haulout.dev/job-deadline": "0s"});
    cluster.apply(&rollout).await?;
    for (key, _) in marks {
        cluster.until_reason("hasty", node, &format!("protected by {key}")).await?;
    }
    cluster.settle().await?;
    cluster.history(node).await?.ensure_none(&[Terminating("pinned"), Terminating("unsafe"), WorkPodCreated])
}

async fn a_pod_that_tolerates_everything_is_like_any_other(cluster: &Cluster, node: &str) -> Result<()> {
    let mut pod = cluster.replica("tolerant", node).await?;
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    cluster.run_pod(&pod).await?;
    cluster.kubectl("create pdb tolerant --selector app=tolerant --min-available 1").await?;
    cluster.pool(&[node], json!({})).await?;
    cluster.reboot_all("thorough", &[node]).await?;
    cluster.until_reason("thorough", node, "default/tolerant (eviction refused").await?;
    let plan = cluster.haulout(&plan(cluster, "thorough").await?).await?;
    ensure!(plan.contains("default/tolerant"), "{plan}");

    cluster.kubectl("delete pdb tolerant").await?;
    cluster.until_complete("thorough").await?;
    cluster.history(node).await?.ensure_order(&[Evicted("tolerant"), Gone("tolerant"), WorkPodCreated, Rebooted])
}

async fn run_unready(cluster: &Cluster, name: &str, node: &str) -> Result<()> {
    let mut pod = manifests::workload(name, node);
    pod["spec"]["readinessGates"] = json!([{"conditionType": "example.com/loaded"}]);
    cluster.apply(&pod).await?;
    let is_unready = |it: &Object| it.is("ContainersReady") && !it.is("Ready");
    cluster.until_object(Kind::WORKLOAD, name, "runs and is not Ready", is_unready).await.map(drop)
}

async fn a_pod_that_is_not_ready_is_allowed_to_finish(cluster: &Cluster, node: &str) -> Result<()> {
    run_unready(cluster, "loading", node).await?;
    cluster.pool(&[node], repairing(json!({"notReadyTimeout": "1ms"}))).await?;
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "Draining").await?;
    cluster.settle().await?;
    cluster.node(node).set_pod("loading", Outcome::Succeed);
    cluster.until_event(node, Rebooted).await?;
    cluster.history(node).await?.ensure_order(&[Succeeded("loading"), WorkPodCreated])
}

async fn a_pod_that_is_not_ready_is_evicted_with_the_others(cluster: &Cluster, node: &str) -> Result<()> {
    run_unready(cluster, "crashing", node).await?;
    cluster.pool(&[node], repairing(json!({"mode": "Immediate", "notReadyTimeout": "1ms"}))).await?;
    cluster.report_fault(node).await?;
    cluster.until_event(node, Rebooted).await?;
    cluster.history(node).await?.ensure_order(&[Evicted("crashing"), Gone("crashing"), WorkPodCreated])
}

async fn a_pod_that_no_kubelet_can_end_holds_up_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    let mut pod = manifests::workload("stranded", node);
    pod["spec"]["terminationGracePeriodSeconds"] = Duration::from_hours(7 * 24).as_secs().into();
    cluster.run_pod(&pod).await?;
    cluster.node(node).set_termination_delay(FOREVER);
    cluster.kubectl("delete pod stranded --wait=false").await?;
    cluster.pool(&[node], repairing(json!({}))).await?;
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "Draining").await?;

    cluster.lose(node).await?;
    cluster.until("the repair begins", async || Ok(!cluster.about(Kind::REBOOT_NODE, node).await?.is_empty())).await
}

async fn a_pod_whose_gpu_is_not_known_holds_the_faulty_one(cluster: &Cluster, node: &str) -> Result<()> {
    let names = ["claim", "mig", "gke", "cpu"];
    let mut pods = names.map(|name| manifests::workload(name, node));
    pods[0]["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "gpu"}]);
    pods[0]["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "gpu"}]});
    pods[1]["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/mig-1g.10gb": "1"}});
    let devices = json!({"devices": {"nvidia.com/gpu": ["nvidia0"]}}).to_string();
    pods[2]["metadata"]["annotations"] = json!({"dgxc.nvidia.com/devices": devices});
    pods[3]["spec"]["containers"][0]["resources"] = json!({});
    for pod in &pods {
        cluster.run_pod(pod).await?;
    }
    let mut policy = repairing(json!({"mode": "Immediate", "partial": true}));
    policy["faults"]["repair"] = json!({"actions": {"COMPONENT_RESET": {"kind": "GPUReset"}}});
    cluster.pool(&[node], policy).await?;
    let entities = json!([{"entityType": "GPU_UUID", "entityValue": "GPU-0f3c1111-2222-3333-4444-555566667777"}]);
    cluster.report_edited(node, json!({"recommendedAction": "COMPONENT_RESET", "entitiesImpacted": entities})).await?;

    cluster.until_event(node, WorkPodCreated).await?;
    let history = cluster.history(node).await?;
    names[..3].iter().try_for_each(|pod| history.ensure_order(&[Evicted(pod), Gone(pod), WorkPodCreated]))?;
    history.ensure_none(&[Terminating("cpu")])
}

async fn an_idle_rack_goes_first(cluster: &Cluster, nodes @ [a1, a2, b1, b2]: [&str; 4]) -> Result<()> {
    cluster.kubectl(&format!("label node {a1} {a2} rack=a")).await?;
    cluster.kubectl(&format!("label node {b1} {b2} rack=b")).await?;
    cluster.run_workload("week-long", a2).await?;
    let topology = json!({"key": "rack", "maxDomains": 1, "wholeDomain": true});
    cluster.pool(&nodes, json!({"maxUnavailable": 2, "topology": topology})).await?;
    cluster.node(b2).set_container("driver-apply", Outcome::Hold);
    cluster.reboot_all("racks", &nodes).await?;
    cluster.until_event(b1, Uncordoned).await?;
    for node in [a1, a2] {
        cluster.history(node).await?.ensure_none(&[Cordoned])?;
    }
    cluster.node(b2).set_container("driver-apply", Outcome::Succeed);
    cluster.until_reason("racks", a2, "part of the job default/week-long").await
}

async fn a_rollout_uses_the_custom_drain(cluster: &Cluster, node: &str) -> Result<()> {
    let kind = Kind::new("example.com/v1", "DrainRequest").within("default");
    cluster.install_kind(kind).await?;
    cluster.run_replica("served", node).await?;
    let custom = json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "namespace": kind.namespace,
        "condition": "DrainComplete",
        "template": "spec: {nodeName: {{ .HealthEvent.NodeName }} }",
    });
    cluster.pool(&[node], repairing(json!({"custom": custom}))).await?;
    cluster.reboot_all("delegated", &[node]).await?;
    let request = cluster.wait_for("a drain is asked for", async || Ok(cluster.about(kind, node).await?.pop())).await?;
    cluster.settle().await?;
    cluster.history(node).await?.ensure_none(&[Terminating("served"), WorkPodCreated])?;

    cluster.kubectl("delete pod served").await?;
    let done = json!({"conditions": [{"type": "DrainComplete", "status": "True"}]});
    cluster.patch_status(&format!("drainrequest/{}", request.name()), done).await?;
    cluster.until_complete("delegated").await.map(drop)
}

async fn a_pause_lets_a_step_end(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.pool(&[node], json!({})).await?;
    cluster.node(node).set_container("driver-apply", Outcome::Hold);
    cluster.reboot_all("paused", &[node]).await?;
    cluster.until_event(node, Started("driver-apply")).await?;
    cluster.kubectl(&format!("annotate nodewright paused {P}/pause=true")).await?;
    cluster.until_reason("paused", node, "paused").await?;
    cluster.settle().await?;
    let pods = cluster.about(Kind::WORK_POD, node).await?;
    let is_running = |pod: &Object| pod["metadata"]["deletionTimestamp"].is_null();
    ensure!(matches!(&pods[..], [pod] if is_running(pod)), "the step was stopped: {pods:?}");

    cluster.node(node).set_container("driver-apply", Outcome::Succeed);
    cluster.until_event(node, Succeeded(pods[0].name())).await?;
    cluster.settle().await?;
    cluster.history(node).await?.ensure_none(&[Started("interrupt")])
}

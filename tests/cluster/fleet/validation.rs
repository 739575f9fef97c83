//! Symptoms, validation and the health gate.

use std::io::Write;

use anyhow::Result;
use haulout_sandbox::manifests::{self, package};
use haulout_sandbox::{Event, Kind, Outcome};
use serde_json::{Value, json};

use crate::harness::{Cluster, with};

const REQUEST: Kind = Kind::new("nvsentinel.nvidia.com/v1alpha1", "ValidationRequest");

fn validation(after: &[&str]) -> Value {
    let template = json!({"spec": {"containers": [{"name": "diag", "image": "images.invalid/dcgm"}]}});
    json!({"after": after, "tests": [{"name": "dcgm", "template": template}]})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_proves_itself_before_it_returns() -> Result<()> {
    let mut cluster = Cluster::idle(9, true).await?;
    cluster.restart_operator(&["--preflight"]).await?;
    tokio::try_join!(
        a_bad_package_stops_at_the_canary(&cluster, ["gpu-1", "gpu-2"]),
        a_symptom_raises_nothing_and_a_fault_elsewhere_does(&cluster, ["gpu-3", "gpu-4"]),
        a_failed_validation_gets_another_repair(&cluster, "gpu-5"),
        a_request_keeps_out_the_node_that_fails(&cluster, ["gpu-6", "gpu-7"]),
        a_new_node_is_tested_once(&cluster, "gpu-8"),
        a_monitor_that_cannot_see_after_the_reboot_keeps_the_node_out(&cluster, "gpu-9"),
    )?;
    a_slow_node_is_found_with_one_command(&cluster, ["gpu-6", "gpu-7", "gpu-8"]).await?;
    cluster.ensure_quiet().await?;
    a_stop_and_a_hold_outlive_their_node(&mut cluster, ["gpu-1", "gpu-2"], "gpu-9").await
}

// lift-16, lift-17
async fn a_stop_and_a_hold_outlive_their_node(cluster: &mut Cluster, nodes: [&str; 2], held: &str) -> Result<()> {
    let [canary, other] = nodes;
    cluster.haulout(&format!("hold {held} --reason cables --yes")).await?;
    cluster.until_in_phase(Kind::NODE_HOLD, held, "Held").await?;
    cluster.delete_node(canary).await?;
    cluster.delete_node(held).await?;
    cluster.until_condition("bad", "Stopped", "UnhealthyNodeGone").await?;
    cluster.restart_operator(&[]).await?;
    cluster.add_nodes(&[held]).await?;
    cluster.until_node(held, "is held again", |it| it.is_cordoned()).await?;
    cluster.settle().await?;
    cluster.history(other).await?.ensure_none(&[Event::WorkPodCreated])?;
    cluster.haulout("resume rollout/bad --yes").await?;
    cluster.until_event(other, Event::WorkPodCreated).await
}

async fn a_bad_package_stops_at_the_canary(cluster: &Cluster, nodes @ [canary, other]: [&str; 2]) -> Result<()> {
    let spec = json!({"maxUnavailable": 2, "healthGate": {"soak": "1h"}, "faults": {"mode": "Quarantine"}});
    cluster.pool(&nodes, spec).await?;
    let spec = json!({"packages": {"driver": package("driver")}, "interruptionBudget": {"count": 1}});
    cluster.roll_out("bad", &nodes, spec).await?;
    cluster.until_reason("bad", canary, "watched for faults").await?;
    let mut log = std::fs::File::options().append(true).open(cluster.node(canary).host_root().join("dev/kmsg"))?;
    writeln!(log, "4,1,1000,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")?;
    let message = cluster.until_condition("bad", "HealthGateFailed", "UnhealthyAfterUpdate").await?;
    assert!(message.contains("SysLogsXIDError 79"), "{message}");
    cluster.until_rollout(Kind::NODE_WRIGHT, "bad", "erroring").await?;
    cluster.history(other).await?.ensure_none(&[Event::WorkPodCreated])
}

// lift-04
async fn a_monitor_that_cannot_see_after_the_reboot_keeps_the_node_out(cluster: &Cluster, node: &str) -> Result<()> {
    let until_monitor = async |state: &str| {
        let is_so = |it: &haulout_sandbox::Object| it.text("/spec/monitors/kernelLog/state") == state;
        cluster.until_object(Kind::NODE_HEALTH, node, &format!("is {state}"), is_so).await
    };
    until_monitor("Watching").await?;
    cluster.node(node).set_agent_enabled(false)?;
    cluster.reboot_all("blinding", &[node]).await?;
    cluster.until_reason("blinding", node, "could see before the work").await?;
    let log = cluster.node(node).host_root().join("dev/kmsg");
    std::fs::remove_file(&log)?;
    cluster.node(node).set_agent_enabled(true)?;
    until_monitor("Absent").await?;
    cluster.history(node).await?.ensure_none(&[Event::Uncordoned])?;
    std::fs::write(log, "")?;
    cluster.until_complete("blinding").await.map(drop)
}

// coexist-01
async fn a_symptom_raises_nothing_and_a_fault_elsewhere_does(cluster: &Cluster, nodes: [&str; 2]) -> Result<()> {
    let [updated, faulty] = nodes;
    let faults = json!({"mode": "Quarantine", "breaker": {"percent": 1, "minNodes": 1}});
    let spec = json!({"maxUnavailable": 2, "faults": faults, "validation": validation(&["Rollout"])});
    cluster.pool(&nodes, spec).await?;
    cluster.node(updated).set_container("driver-post-interrupt", Outcome::Hold);
    cluster.reboot_all("upgrade", &[updated]).await?;
    cluster.until_event(updated, Event::Started("driver-post-interrupt")).await?;
    let of_dcgm = |event| with(event, json!({"agent": "dcgm", "checkName": "GpuDcgmConnectivityFailure"}));
    cluster.send(updated, of_dcgm(manifests::fault(updated))).await?;
    cluster.until_event(updated, Event::Condition("GpuDcgmConnectivityFailure", "True")).await?;
    cluster.report_fault(faulty).await?;
    cluster.until_incident(faulty, "Quarantined").await?;

    cluster.node(updated).set_container("driver-post-interrupt", Outcome::Succeed);
    cluster.until_reason("upgrade", updated, "waiting for this expected symptom to clear").await?;
    cluster.send(updated, of_dcgm(manifests::recovery(updated))).await?;
    cluster.until_complete("upgrade").await?;
    assert!(cluster.about(Kind::INCIDENT, updated).await?.is_empty());
    cluster.history(updated).await?.ensure_order(&[Event::Rebooted, Event::Started("diag"), Event::Uncordoned])
}

async fn a_failed_validation_gets_another_repair(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.pool(&[node], json!({"faults": {"mode": "Repair"}, "validation": validation(&["Repair"])})).await?;
    cluster.node(node).set_container("diag", Outcome::Fail(1));
    cluster.report_fault(node).await?;
    cluster.until_event(node, Event::Rebooted).await?;
    cluster.report_recovery(node).await?;
    let incident = cluster.until_incident(node, "NeedsPerson").await?;
    assert!(incident.text("/status/faults/0").starts_with("the validation dcgm failed"), "{incident:?}");
    let history = cluster.history(node).await?;
    assert_eq!([Event::Rebooted, Event::Started("diag"), Event::Uncordoned].map(|it| history.count(it)), [2, 2, 0]);

    cluster.node(node).set_container("diag", Outcome::Succeed);
    cluster.kubectl(&format!("annotate node {node} haulout.dev/resume=true")).await?;
    cluster.until_incident(node, "Recovered").await.map(drop)
}

async fn a_request_keeps_out_the_node_that_fails(cluster: &Cluster, nodes @ [good, bad]: [&str; 2]) -> Result<()> {
    cluster.pool(&nodes, json!({"maxUnavailable": 2, "validation": validation(&[])})).await?;
    cluster.node(bad).set_container("diag", Outcome::Fail(1));
    cluster.apply_spec(REQUEST, "all", json!({"nodes": [{"name": good}, {"name": bad}, {"name": "absent"}]})).await?;
    let request = cluster.until_in_phase(REQUEST, "all", "Failed").await?;
    let states = [0, 1, 2].map(|group| request.text(&format!("/status/testGroups/{group}/state")));
    assert_eq!((states, request.text("/status/skipped/nodes/0")), (["NodeGone", "Succeeded", "Failed"], "absent"));
    cluster.until_in_service(good).await?;
    cluster.history(bad).await?.ensure_none(&[Event::Uncordoned])?;
    cluster.kubectl("delete validationrequest all").await?;
    cluster.until_in_service(bad).await.map(drop)
}

async fn a_slow_node_is_found_with_one_command(cluster: &Cluster, nodes @ [good, _, slow]: [&str; 3]) -> Result<()> {
    cluster.kubectl(&format!("delete fleetpolicy {slow}")).await?;
    let template = json!({"spec": {"containers": [{"name": "bench", "image": "images.invalid/bench"}]}});
    let tests = json!([{"name": "bench", "output": "Figures", "template": template}]);
    let spec = json!({"maxUnavailable": 3, "faults": {"mode": "Quarantine"}, "validation": {"tests": tests}});
    cluster.pool(&nodes, spec).await?;
    let measure = |node, speed| {
        cluster.node(node).set_message("bench", &format!("haulout: figure speed {speed} GB/s\nhaulout: done"));
    };
    nodes.into_iter().zip([100, 101, 70]).for_each(|(node, speed)| measure(node, speed));

    // A tenant's word only brings Haulout's own test forward, and that goes through the scheduler.
    let container = |name| json!([{"name": name, "image": "images.invalid/job"}]);
    let spec = json!({"nodeName": good, "restartPolicy": "Never", "initContainers": container("preflight-a"), "containers": container("main")});
    let mut tenant = manifests::object(Kind::WORKLOAD, "tenant", spec);
    tenant["metadata"]["labels"] = json!({"haulout.dev/preflight": "true"});
    let idle = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "haulout-idle-test"}, "value": -1000});
    cluster.node(good).set_container("preflight-a", Outcome::Fail(1));
    let before = cluster.history(good).await?.count(Event::Cordoned);
    cluster.apply(&idle).await?;
    cluster.apply(&tenant).await?;
    cluster.until_metric("haulout_node_test_figure", &[("node", good), ("figure", "speed")], 100.0).await?;
    assert_eq!(cluster.history(good).await?.count(Event::Cordoned), before);

    let output = cluster.command(cluster.kubeconfig(), &format!("test {} -y", nodes.join(" "))).output().await?;
    let text = String::from_utf8(output.stdout)?;
    let worst = text.lines().nth(2).map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(worst, Some(format!("{slow} bench slow speed 70 GB/s -30.0% outlier")), "{text}");
    assert!(output.status.code() == Some(3) && text.contains(&format!("Kept out of service: {slow}")), "{text}");
    let incident = cluster.until_incident(slow, "Quarantined").await?;
    assert!(incident.text("/status/faults/0").starts_with("LoadTest bench"), "{incident:?}");
    let request = cluster.list(REQUEST).await?.remove(0);
    let attempts = request.items("/status/testGroups/2/attempts");
    let attempts = Vec::from_iter(attempts.iter().map(|it| json!([it["failureReason"], it["failedNodes"]])));
    assert_eq!(attempts, [json!(["TestSlow", null]), json!(["TestSlow", [slow]])]);
    assert!(cluster.haulout(&format!("why {slow}")).await?.contains("ago: speed 70 GB/s"));

    measure(slow, 99);
    cluster.haulout(&format!("resume {slow} -y")).await?;
    cluster.until_in_service(slow).await?;
    cluster.until_incident(slow, "Recovered").await.map(drop)
}

async fn a_new_node_is_tested_once(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl(&format!("taint node {node} haulout.dev/unvalidated:NoSchedule")).await?;
    cluster.pool(&[node], json!({"validation": validation(&["NewNode"])})).await?;
    cluster.until_event(node, Event::Uncordoned).await?;
    let history = cluster.history(node).await?;
    history.ensure_order(&[Event::Condition("haulout.dev/unvalidated", "True"), Event::Uncordoned])?;
    history.ensure_order(&[Event::Cordoned, Event::Started("diag"), Event::Uncordoned])?;
    history.ensure_order(&[Event::Untainted("haulout.dev/unvalidated"), Event::Uncordoned])
}

//! The requests that Haulout carries out itself, and the limit on attempts.

use anyhow::Result;
use haulout_agent::client::report_as;
use haulout_proto::auth::{AGENT_AUDIENCE, MONITOR_AUDIENCE};
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests;
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};

use super::{repairs, resets, taints};
use crate::harness::Cluster;

const EXTERNAL: Kind = Kind::new("nvsentinel.dgxc.nvidia.com/v1", "ExternalRemediationRequest");
const MANAGED: &str = "nvsentinel.dgxc.nvidia.com/managed";
const WITH_HUB: &[&str] = &[
    "--hub-listen=127.0.0.1:0",
    "--hub-advertise=127.0.0.1",
    "--cross-node-service-account=system:serviceaccount:haulout:monitor",
];

#[tokio::test]
async fn each_kind_of_request_is_carried_out_and_attempts_are_limited() -> Result<()> {
    let mut cluster = Cluster::with_agents(6).await?;
    let incurable = "gpu-6";
    cluster.enact_for(incurable, json!({"mode": "Repair", "repeatOffenders": {"enabled": false}})).await?;
    tokio::try_join!(
        resets::one_gpu_is_drained_and_reset_while_its_services_are_stopped(&cluster, "gpu-1"),
        resets::a_failed_reset_escalates_to_a_full_drain_and_a_reboot(&cluster, "gpu-2"),
        a_custom_action_hands_the_node_to_another_system(&cluster, "gpu-3"),
        a_maintenance_request_quarantines_until_it_is_deleted(&cluster, "gpu-4"),
        logs_are_collected_first_and_their_failure_stops_nothing(&cluster, "gpu-5"),
        a_reboot_seems_to_cure(&cluster, incurable),
    )?;
    cluster.restart_operator(WITH_HUB).await?;
    tokio::try_join!(
        resets::a_persons_reset_returns_the_node_when_it_ends(&cluster, "gpu-1"),
        resets::a_reset_that_the_api_server_refuses_escalates_too(&cluster, "gpu-2"),
        a_person_hands_a_node_over(&cluster, "gpu-3"),
        a_monitor_elsewhere_has_a_node_repaired_and_released(&cluster, "gpu-4", "gpu-5"),
        a_reboot_seems_to_cure(&cluster, incurable),
    )?;
    spent_attempts_outlive_the_operator_and_the_node(&mut cluster, incurable).await?;
    cluster.ensure_quiet().await
}

async fn a_reboot_seems_to_cure(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "AwaitingRecovery").await?;
    cluster.recover(node).await.map(drop)
}

/// Field case reboot-03.
async fn spent_attempts_outlive_the_operator_and_the_node(cluster: &mut Cluster, node: &str) -> Result<()> {
    cluster.report_fault(node).await?;
    let earlier = cluster.until_saying(node, "NeedsPerson", "2 of 2 attempts").await?;
    cluster.delete_node(node).await?;
    cluster.until_phase(&earlier, "NodeGone").await?;
    cluster.restart_operator(&[]).await?;
    cluster.add_nodes(&[node]).await?;

    cluster.report_fault(node).await?;
    let incident = cluster.until_saying(node, "NeedsPerson", "2 of 2 attempts").await?;
    assert!(cluster.until_state(node, "remediation-failed").await?.is_cordoned());
    assert_eq!(cluster.history(node).await?.count(Started("interrupt")), 2);

    cluster.kubectl(&format!("annotate node {node} haulout.dev/resume=true")).await?;
    assert_eq!(repairs(&cluster.until_phase(&incident, "AwaitingRecovery").await?), [["RebootNode", "Succeeded"]]);
    Ok(())
}

async fn until_handed_over(cluster: &Cluster, node: &str, request: &str, job: &str) -> Result<Object> {
    let stored = cluster.until_is(EXTERNAL, request, "NVSentinelOwnershipReleased");
    let (stored, marked) = (stored.await?, cluster.get(Kind::NODE, node).await?);
    assert_eq!(taints(&marked), [format!("nvsentinel.dgxc.nvidia.com/external-remediation={request}:NoSchedule")]);
    assert!(marked.is_cordoned() && marked.label(MANAGED) == Some("false"), "{marked:?}");
    assert_eq!(cluster.find(Kind::WORKLOAD, job).await?, None);
    Ok(stored)
}

async fn a_custom_action_hands_the_node_to_another_system(cluster: &Cluster, node: &str) -> Result<()> {
    let repair = json!({"actions": {"swap-board": {"kind": "ExternalRemediationRequest"}}});
    cluster.enact_for(node, json!({"mode": "Repair", "drain": {"mode": "Immediate"}, "repair": repair})).await?;
    cluster.run_workload("ours", node).await?;
    let custom = json!({"recommendedAction": "CUSTOM", "customRecommendedAction": "swap-board"});
    cluster.report_edited(node, custom).await?;
    let incident = cluster.until_saying(node, "Repairing", "handed to another system").await?;
    let request = until_handed_over(cluster, node, incident.text("/status/repairs/0/name"), "ours").await?;
    assert_eq!(request["spec"]["healthEvent"]["message"], manifests::fault(node)["message"]);

    cluster.set_condition(&request, "ExternalRemediationComplete", "False").await?;
    cluster.until_saying(node, "NeedsPerson", "as the other system says").await?;
    until_handed_over(cluster, node, request.name(), "ours").await?;
    cluster.set_condition(&request, "ExternalRemediationComplete", "True").await?;
    cluster.until_phase(&incident, "AwaitingRecovery").await?;
    let back = cluster.get(Kind::NODE, node).await?;
    assert!(back.is_cordoned() && taints(&back).is_empty() && back.label(MANAGED).is_none(), "{back:?}");
    cluster.recover(node).await.map(drop)
}

async fn a_person_hands_a_node_over(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.run_workload("theirs", node).await?;
    cluster.apply_spec(EXTERNAL, "by-hand", json!({"healthEvent": {"nodeName": node}})).await?;
    until_handed_over(cluster, node, "by-hand", "theirs").await?;
    cluster.kubectl("delete extrr by-hand").await?;
    assert_eq!(cluster.until_unmarked(node).await?.label(MANAGED), None);
    Ok(())
}

async fn a_maintenance_request_quarantines_until_it_is_deleted(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, json!({"mode": "Repair", "drain": {"mode": "Immediate"}})).await?;
    cluster.run_workload("tenant", node).await?;
    let event =
        json!({"version": 1, "agent": "cloud", "checkName": "HostMaintenance", "nodeName": node, "isFatal": true});
    let spec = json!({"healthEvent": event, "startTime": "2999-01-01T00:00:00Z"});
    cluster.apply_spec(Kind::MAINTENANCE_REQUEST, "host", spec).await?;
    assert!(cluster.until_state(node, "drain-succeeded").await?.is("HostMaintenance"));
    assert_eq!(cluster.get(Kind::NODE_REPORT, node).await?.text("/spec/faults/0/event/checkName"), "HostMaintenance");

    cluster.kubectl("delete maintenancerequest host --wait=false").await?;
    cluster.until_incident(node, "Recovered").await?;
    assert!(!cluster.until_unmarked(node).await?.is("HostMaintenance"));
    let history = cluster.history(node).await?;
    history.ensure_order(&[Cordoned, Evicted("tenant"), Uncordoned])?;
    history.ensure_none(&[WorkPodCreated])
}

/// The token of a new pod on `node`, under a new ServiceAccount in the operator's namespace.
async fn token(cluster: &Cluster, account: &str, node: &str, audience: &str) -> Result<String> {
    cluster.kubectl(&format!("-n haulout create serviceaccount {account}")).await?;
    crate::hub::token(cluster, &format!("haulout/{account}"), Some(node), audience).await
}

async fn a_monitor_elsewhere_has_a_node_repaired_and_released(cluster: &Cluster, node: &str, home: &str) -> Result<()> {
    std::fs::write(cluster.node(home).hub_token_file(), token(cluster, "haulout-agent", home, AGENT_AUDIENCE).await?)?;
    let bearer = format!("Bearer {}", token(cluster, "monitor", home, MONITOR_AUDIENCE).await?);
    let socket = cluster.agent_socket(home).await?;
    let report = async |event: Value| {
        let taken =
            async || Ok(report_as(&socket, &[&bearer], vec![serde_json::from_value(event.clone())?]).await.is_ok());
        cluster.until("the agent has found the hub", taken).await
    };
    report(manifests::fault(node)).await?;
    let incident = cluster.until_incident(node, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["RebootNode", "Succeeded"]]);
    assert_eq!(cluster.get(Kind::NODE_REPORT, node).await?.text("/spec/faults/0/event/checkName"), manifests::CHECK);
    report(manifests::recovery(node)).await?;
    cluster.until_phase(&incident, "Recovered").await?;
    cluster.until_unmarked(node).await.map(drop)
}

async fn logs_are_collected_first_and_their_failure_stops_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    let repair = json!({"collectLogs": {"uploadURL": "http://logs.invalid/upload"}});
    cluster.enact_for(node, json!({"mode": "Repair", "repair": repair})).await?;
    for (outcome, status) in [(Outcome::Succeed, "success"), (Outcome::Fail(1), "failure")] {
        let requests = cluster.about(Kind::REBOOT_NODE, node).await?;
        cluster.node(node).set_container("collect-logs", Outcome::Hold);
        cluster.report_fault(node).await?;
        cluster.until_saying(node, "Repairing", "collecting logs").await?;
        let pod = cluster.until_any(Kind::WORK_POD, node, "collects logs", |pod| pod.phase() == "Running").await?;
        assert!(pod["spec"]["containers"][0]["args"].to_string().contains("--upload-url=http://logs.invalid/upload"));
        assert_eq!(cluster.about(Kind::REBOOT_NODE, node).await?, requests);

        cluster.node(node).set_container("collect-logs", outcome);
        cluster.until_incident(node, "AwaitingRecovery").await?;
        cluster.until_metric("fault_remediation_log_collector_jobs_total", &[("status", status)], 1.0).await?;
        cluster.recover(node).await?;
    }
    Ok(())
}

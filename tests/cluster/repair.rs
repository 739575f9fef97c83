//! One fault, from the monitor's report to the node's return.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::CHECK;
use haulout_sandbox::{Kind, OPERATORS, Object};
use serde_json::json;

use crate::harness::{Cluster, STATE_LABEL};

const NODE: &str = "gpu-1";

#[tokio::test]
async fn a_faulty_node_is_drained_rebooted_once_and_released_only_by_a_healthy_event() -> Result<()> {
    let cluster = Cluster::with_agents(1).await?;
    cluster.govern("default", &[NODE], json!({"mode": "Repair", "drain": {"mode": "Immediate"}})).await?;
    a_disruption_budget_holds_the_drain(&cluster).await?;
    a_missing_right_only_delays_the_reboot(&cluster).await?;
    the_rebooted_node_stays_out_and_says_why(&cluster).await?;
    crate::page::the_page_serves_the_fleet(&cluster).await?;
    a_healthy_event_releases_it(&cluster).await
}

async fn a_disruption_budget_holds_the_drain(cluster: &Cluster) -> Result<()> {
    cluster.run_workload("web", NODE).await?;
    cluster.run_workload("database", NODE).await?;

    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "database"}}});
    cluster.apply_spec(Kind::DISRUPTION_BUDGET, "quorum", spec).await?;
    let has_counted = |budget: &Object| budget["status"]["currentHealthy"] == 1;
    cluster.until_object(Kind::DISRUPTION_BUDGET, "quorum", "counts its pod", has_counted).await?;

    cluster.report_fault(NODE).await?;
    cluster.until_event(NODE, Gone("web")).await?;
    let refused = async || Ok(cluster.writes()?.iter().any(|write| write.name == "database" && write.code == 429));
    cluster.until("an eviction is refused", refused).await?;
    let name = cluster.until_incident(NODE, "Draining").await?.name().to_owned();
    let explains = |incident: &Object| incident.text("/status/message").contains("database");
    cluster.until_object(Kind::INCIDENT, &name, "names the pod in the way", explains).await?;
    cluster.writes_across(2).await?;
    cluster.history(NODE).await?.ensure_none(&[Terminating("database"), WorkPodCreated])?;
    assert_eq!(cluster.list(Kind::REBOOT_NODE).await?, []);
    Ok(())
}

/// An API server that has just started refuses in the same way, so this must not count as an attempt.
async fn a_missing_right_only_delays_the_reboot(cluster: &Cluster) -> Result<()> {
    let allow = async |groups: &[&str]| {
        let rules = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "update", "patch", "delete"]},
            {"apiGroups": groups, "resources": ["*"], "verbs": ["create"]},
        ]);
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "limited"}));
        let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
        cluster.apply(&role).await
    };
    allow(&["", "haulout.dev"]).await?;
    cluster.kubectl(&format!("create clusterrolebinding limited --clusterrole=limited --group={OPERATORS}")).await?;
    cluster.kubectl(&format!("delete clusterrolebinding {OPERATORS}")).await?;
    cluster.until_allowed(&format!("create rebootnodes --as=somebody --as-group={OPERATORS}"), false).await?;

    cluster.kubectl("delete poddisruptionbudget quorum").await?;
    let refusals = || Ok(cluster.writes()?.iter().filter(|it| it.resource == "rebootnodes" && it.code == 403).count());
    cluster.until("the reboot is refused thrice", async || refusals().map(|count| count >= 3)).await?;
    allow(&["*"]).await
}

async fn the_rebooted_node_stays_out_and_says_why(cluster: &Cluster) -> Result<()> {
    let incident = cluster.until_incident(NODE, "AwaitingRecovery").await?;
    let message = incident.text("/status/message");
    assert!(message.contains("uncordon"), "it says what a person can do: {message}");
    assert_eq!(incident["status"]["repairs"].as_array().map(Vec::len), Some(1));
    cluster.ensure_quiet().await?;

    let history = cluster.history(NODE).await?;
    history.ensure_order(&[Cordoned, Evicted("database"), Gone("database"), WorkPodCreated, Rebooted])?;
    history.ensure_none(&[Uncordoned])?;
    let node = cluster.get(Kind::NODE, NODE).await?;
    assert!(node.is(CHECK));
    assert_eq!(node.label(STATE_LABEL), Some("remediation-succeeded"));
    assert_eq!(node.annotation("quarantineHealthEventIsCordoned"), Some("True"));
    let requests = cluster.about(Kind::REBOOT_NODE, NODE).await?;
    assert_eq!(requests.len(), 1);
    assert!(requests[0].is("SignalSent") && requests[0].is("NodeReady"), "{requests:?}");
    assert_ne!(requests[0].text("/status/completionTime"), "");
    Ok(())
}

async fn a_healthy_event_releases_it(cluster: &Cluster) -> Result<()> {
    cluster.report_recovery(NODE).await?;
    cluster.until_incident(NODE, "Recovered").await?;
    cluster.settle().await?;

    let node = cluster.get(Kind::NODE, NODE).await?;
    assert!(!node.is_cordoned() && !node.is(CHECK) && node.quarantine_marks().is_empty(), "{node:?}");
    assert_eq!(node.annotation("quarantinedNodeUncordonedManually"), None);
    assert_eq!(cluster.history(NODE).await?.count(Rebooted), 1);

    let incidents = cluster.about(Kind::INCIDENT, NODE).await?;
    assert_eq!(incidents.len(), 1);
    let steps = incidents[0].items("/status/timeline").iter();
    let mut phases: Vec<_> = steps.filter_map(|step| step["phase"].as_str()).collect();
    phases.dedup();
    assert!(phases.ends_with(&["Draining", "Repairing", "AwaitingRecovery", "Recovered"]), "{phases:?}");
    Ok(())
}

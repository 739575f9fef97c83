//! Rules, overrides, and what a monitor may ask for.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::Object;
use haulout_sandbox::manifests::CHECK;
use serde_json::{Value, json};

use super::taints;
use crate::harness::Cluster;

fn annotation(node: &Object, key: &str) -> Result<Value> {
    Ok(serde_json::from_str(node.annotation(key).unwrap_or("null"))?)
}

pub async fn the_highest_priority_decides_and_the_marks_are_nvsentinels(cluster: &Cluster, name: &str) -> Result<()> {
    let taint = |key, effect| json!({"key": key, "value": "bad", "effect": effect});
    let label = |value| json!({"key": "example.com/severity", "value": value});
    let rules = json!([
        {"name": "xid79", "priority": 9, "all": [{"event": "'79' in event.errorCode"}],
         "taint": taint("example.com/gpu", "NoSchedule"), "label": label("high")},
        {"name": "any \"fatal\" fault", "any": [{"event": "event.recommendedAction in [15, 24]"}],
         "taint": taint("example.com/gpu", "PreferNoSchedule"), "label": label("low")},
        {"name": "theirs", "cordon": false, "all": [{"node": "node.spec.providerID.startsWith('sandbox')"}],
         "taint": taint("example.com/theirs", "NoSchedule")},
        {"name": "unmatched", "priority": 99, "all": [{"event": "event.metadata != null"}], "label": label("none")},
    ]);
    cluster.enact_for(name, json!({"mode": "Quarantine", "labelPrefix": "example.com/", "rules": rules})).await?;
    cluster.kubectl(&format!("taint node {name} example.com/theirs=bad:NoSchedule")).await?;
    cluster.report_fault(name).await?;
    cluster.until_event(name, Condition(CHECK, "True")).await?;

    let node = cluster.until_state(name, "drain-succeeded").await?;
    assert_eq!(taints(&node), ["example.com/gpu=bad:NoSchedule", "example.com/theirs=bad:NoSchedule"]);
    let labels = ["severity", "cordon-by", "cordon-reason"].map(|key| node.label(&format!("example.com/{key}")));
    assert_eq!(labels, ["high", "NVSentinel", "xid79-any--fatal--fault"].map(Some));
    let time = node.label("example.com/cordon-timestamp").unwrap_or_default();
    assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00-00-00Z");
    assert_eq!(node.annotation("quarantineHealthEventIsCordoned"), Some("True"));
    assert_eq!(node.annotation("quarantineHealthEventCordonPreExisting"), None);
    let applied = |key, was| json!({"key": key, "value": "bad", "effect": "NoSchedule", "preExisting": was});
    let expected = json!([applied("example.com/gpu", false), applied("example.com/theirs", true)]);
    assert_eq!(annotation(&node, "quarantineHealthEventAppliedTaints")?, expected);
    let expected = json!([{"key": "example.com/severity", "value": "high", "priority": 9, "order": 0}]);
    assert_eq!(annotation(&node, "quarantineHealthEventAppliedLabels")?, expected);
    let event = &annotation(&node, "quarantineHealthEvent")?[0];
    assert_eq!([&event["recommendedAction"], &event["isHealthy"]], [&json!(24), &Value::Null]);
    assert_eq!(node.condition_text(CHECK, "reason"), "SysLogsXIDErrorIsNotHealthy");
    let entry = "ErrorCode:79 PCI:0000:3b:00 GPU has fallen off the bus Recommended Action=RESTART_BM;";
    assert_eq!(node.condition_text(CHECK, "message"), entry);

    cluster.report_recovery(name).await?;
    let node = cluster.until_node(name, "is released", |it| !it.is_cordoned() && !it.is(CHECK)).await?;
    assert_eq!(taints(&node), ["example.com/theirs=bad:NoSchedule"]);
    assert_eq!(node.quarantine_marks(), [""; 0]);
    let labels = ["severity", "cordon-by", "uncordon-by", "uncordon-reason"];
    let expected = [None, None, Some("NVSentinel"), Some("xid79-any--fatal--fault-removed")];
    assert_eq!(labels.map(|key| node.label(&format!("example.com/{key}"))), expected);
    assert_eq!(node.condition_text(CHECK, "message"), "No Health Failures");
    cluster.kubectl(&format!("taint node {name} example.com/theirs-")).await.map(drop)
}

pub async fn opting_out_and_skip_spare_a_node_and_force_does_not(cluster: &Cluster, name: &str) -> Result<()> {
    // The pass that shows a fault is the one that would cordon for it.
    let ensure_spared = async |code: &str, overrides: Value| {
        cluster.report_edited(name, json!({"errorCode": [code], "quarantineOverrides": overrides})).await?;
        let shows = |node: &Object| node.condition_text(CHECK, "message").contains(code);
        let node = cluster.until_node(name, "shows the fault", shows).await?;
        assert!(node.is_released(), "{node:?}");
        anyhow::Ok(())
    };
    cluster.enact_for(name, json!({"mode": "Quarantine"})).await?;
    ensure_spared("skipped", json!({"skip": true})).await?;
    cluster.kubectl(&format!("label node {name} k8saas.nvidia.com/ManagedByNVSentinel=false")).await?;
    ensure_spared("opted-out", Value::Null).await?;

    let forced = json!({
        "isFatal": false,
        "message": "by hand",
        "metadata": {"creator_id": "ada"},
        "quarantineOverrides": {"force": true},
    });
    cluster.report_edited(name, forced).await?;
    let node = cluster.until_state(name, "drain-succeeded").await?;
    assert_eq!(node.label("k8saas.nvidia.com/cordon-by"), Some("syslog-health-monitor-ada"));
    assert_eq!(node.label("k8saas.nvidia.com/cordon-reason"), Some("by-hand"));
    cluster.kubectl(&format!("uncordon {name}")).await?;
    cluster.until_incident(name, "Cancelled").await?;
    cluster.report_recovery(name).await?;
    cluster.until_event(name, Condition(CHECK, "False")).await?;
    cluster.kubectl(&format!("label node {name} k8saas.nvidia.com/ManagedByNVSentinel-")).await.map(drop)
}

pub async fn a_monitor_may_force_or_skip_the_drain(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, json!({"mode": "Repair"})).await?;
    for (job, overrides, evictions) in
        [("forced", json!({"force": true}), 1), ("skipped", json!({"force": true, "skip": true}), 0)]
    {
        cluster.run_workload(job, node).await?;
        cluster.report_edited(node, json!({"drainOverrides": overrides})).await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;
        assert_eq!(cluster.history(node).await?.count(Evicted(job)), evictions, "{job}");
        cluster.recover(node).await?;
    }
    Ok(())
}

pub async fn overrides_rewrite_the_enriched_event(cluster: &Cluster, name: &str) -> Result<()> {
    let overrides = json!([
        {"name": "hidden", "when": "'13' in event.errorCode", "isHealthy": true},
        {"name": "graver", "when": format!("event.metadata['kubernetes.io/hostname'] == '{name}'"),
         "isFatal": true, "recommendedAction": "CONTACT_SUPPORT"},
    ]);
    let enrichment = json!({"nodeLabels": ["kubernetes.io/hostname"]});
    cluster.enact_for(name, json!({"mode": "Repair", "enrichment": enrichment, "overrides": overrides})).await?;
    cluster.report_edited(name, json!({"errorCode": ["13"]})).await?;
    cluster.report_edited(name, json!({"isFatal": false})).await?;
    cluster.until_saying(name, "NeedsPerson", "CONTACT_SUPPORT").await?;

    let node = cluster.until_state(name, "remediation-failed").await?;
    let events = annotation(&node, "quarantineHealthEvent")?;
    let metadata = json!({"providerID": format!("sandbox://{name}"), "kubernetes.io/hostname": name});
    assert_eq!(events[0]["metadata"], metadata);
    assert!(events[1].is_null(), "{events}");
    let entry = "ErrorCode:79 PCI:0000:3b:00 GPU has fallen off the bus Recommended Action=CONTACT_SUPPORT;";
    assert_eq!(node.condition_text(CHECK, "message"), entry);
    cluster.until_metric("fault_remediation_unsupported_actions_total", &[("action", "CONTACT_SUPPORT")], 1.0).await?;
    cluster.recover(name).await.map(drop)
}

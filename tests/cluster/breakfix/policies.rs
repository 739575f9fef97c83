//! What a policy decides and reports, before and after a restart of the operator.

use std::collections::BTreeSet;

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{CHECK, nodes, object};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::{Value, json};

use super::notifications::Receivers;
use super::{breaker, noise, rules};
use crate::harness::Cluster;

#[tokio::test]
async fn policies_decide_brake_and_report_and_a_restart_changes_nothing() -> Result<()> {
    let mut cluster = Cluster::with_agents(10).await?;
    let receivers = Receivers::start().await?;
    tokio::try_join!(
        rules::the_highest_priority_decides_and_the_marks_are_nvsentinels(&cluster, "gpu-1"),
        rules::opting_out_and_skip_spare_a_node_and_force_does_not(&cluster, "gpu-2"),
        noise::is_reported_at_a_bounded_cost(&cluster, "gpu-3"),
        a_bad_expression_is_reported(&cluster, "gpu-4"),
        two_faults_and_a_restarted_agent_cost_one_reboot(&cluster, "gpu-5"),
        breaker::cordons_stop_at_the_budget_and_then_at_the_breaker(&cluster),
        receivers.a_node_is_told_of_though_other_receivers_fail(&cluster, "gpu-10"),
    )?;
    cluster.settle().await?;
    metrics_are_served_and_well_formed(&cluster).await?;

    // Field case state-01.
    let before = cluster.writes()?.len();
    cluster.restart_operator(&["--cluster-name=prod-1"]).await?;
    cluster.writes_across(2).await?;
    assert_eq!(cluster.writes()?[before..], [], "a restart finds nothing to do");

    tokio::try_join!(
        rules::overrides_rewrite_the_enriched_event(&cluster, "gpu-1"),
        rules::a_monitor_may_force_or_skip_the_drain(&cluster, "gpu-2"),
        noise::more_faults_than_a_condition_holds_all_clear(&cluster, "gpu-3"),
        the_last_good_policy_is_still_in_force(&cluster, "gpu-4"),
        a_setting_that_is_synced_takes_effect_and_stays_in_sync(&cluster, "gpu-5"),
        breaker::stays_tripped_until_a_person_resets_it(&cluster),
        receivers.a_new_leader_tells_of_the_end_and_repeats_nothing(&cluster, "gpu-10"),
    )?;
    noise::a_hostile_node_holds_up_no_other(&cluster, "gpu-3", "gpu-4").await?;
    cluster.ensure_quiet().await
}

fn quarantine_if(expression: &str) -> Value {
    let rules = json!([{"name": "only-48", "all": [{"event": expression}]}]);
    json!({"mode": "Quarantine", "rules": rules, "repeatOffenders": {"enabled": false}})
}

async fn a_bad_expression_is_reported(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.govern(node, &[node], quarantine_if("event.isFatal &&")).await?;
    let message = cluster.until_policy(node, "Accepted", "False").await?;
    assert!(message.starts_with("faults.rules[0].all[0].event") && message.contains("only observed"), "{message}");

    cluster.enact_for(node, quarantine_if("'48' in event.errorCode")).await?;
    cluster.govern(node, &[node], quarantine_if("event.isFatal &&")).await?;
    the_last_good_policy_is_still_in_force(cluster, node).await
}

async fn the_last_good_policy_is_still_in_force(cluster: &Cluster, node: &str) -> Result<()> {
    let message = cluster.until_policy(node, "Accepted", "False").await?;
    assert!(message.contains("last good spec stays in force"), "{message}");
    cluster.report_fault(node).await?;
    cluster.report_edited(node, json!({"errorCode": ["48"]})).await?;
    let incident = cluster.until_incident(node, "Quarantined").await?;
    assert!(incident.text("/status/faults/0").contains("48") && incident["status"]["faults"][1].is_null());
    cluster.recover(node).await.map(drop)
}

/// Field case state-02, and the setup of state-01.
async fn two_faults_and_a_restarted_agent_cost_one_reboot(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, json!({"mode": "Repair"})).await?;
    cluster.run_workload("before", node).await?;
    cluster.report_fault(node).await?;
    let incident = cluster.until_saying(node, "Draining", "before").await?;
    let first = cluster.get(Kind::NODE_HEALTH, node).await?["spec"]["faults"][0].clone();

    cluster.node(node).kill_agent();
    cluster.node(node).start_agent()?;
    cluster.report_fault(node).await?;
    cluster.report_edited(node, json!({"errorCode": ["48"]})).await?;
    let has_both = |it: &Object| it["status"]["faults"][1].is_string();
    cluster.until_object(Kind::INCIDENT, incident.name(), "has both faults", has_both).await?;
    let health = cluster.get(Kind::NODE_HEALTH, node).await?;
    assert!(health["spec"]["faults"][0] == first && health["spec"]["faults"][2].is_null(), "{health:?}");
    cluster.history(node).await?.ensure_none(&[Condition(CHECK, "False"), Uncordoned])?;

    cluster.node(node).set_pod("before", Outcome::Succeed);
    cluster.until_phase(&incident, "AwaitingRecovery").await?;
    cluster.recover(node).await?;
    assert_eq!(cluster.history(node).await?.count(Rebooted), 1);
    cluster.run_workload("after", node).await
}

/// Field case coexist-04.
async fn a_setting_that_is_synced_takes_effect_and_stays_in_sync(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl(&format!("delete fleetpolicy {node}")).await?;
    for (generation, mode, phase) in [(1, "DryRun", "DryRun"), (2, "Quarantine", "Draining")] {
        let spec = json!({"nodeSelector": nodes(&[node]), "faults": {"mode": mode}});
        let file = cluster.file("synced", object(Kind::FLEET_POLICY, "synced", spec))?;
        cluster.kubectl(&format!("apply --server-side --field-manager=gitops -f {file}")).await?;
        cluster.until_accepted("synced").await?;
        cluster.report_fault(node).await?;
        cluster.until_incident(node, phase).await?;
        assert_eq!(cluster.kubectl(&format!("diff --server-side --field-manager=gitops -f {file}")).await?, "");
        assert_eq!(cluster.get(Kind::FLEET_POLICY, "synced").await?["metadata"]["generation"], generation);
    }
    assert!(cluster.writes()?.iter().all(|write| write.resource != "fleetpolicies"), "only the status is written");
    Ok(())
}

async fn metrics_are_served_and_well_formed(cluster: &Cluster) -> Result<()> {
    let text = cluster.metrics().await?;
    let families: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(BTreeSet::from_iter(&families).len(), families.len(), "a family is declared twice:\n{text}");
    let mut series = BTreeSet::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (key, value) = line.rsplit_once(' ').unwrap_or_default();
        assert!(value.parse::<f64>().is_ok() && series.insert(key), "{line}");
        assert!(families.iter().any(|family| key.starts_with(family)), "{line} has no TYPE");
    }
    for expected in [
        "fault_quarantine_events_received_total",
        "fault_quarantine_event_backlog_count{",
        r#"fault_quarantine_nodes_quarantined_total{node="gpu-5"} 1"#,
        r#"fault_quarantine_nodes_unquarantined_total{node="gpu-5"} 1"#,
        r#"fault_quarantine_nodes_manually_uncordoned_total{node="gpu-2"} 1"#,
        r#"fault_quarantine_current_quarantined_nodes{node="gpu-5"} 0"#,
        r#"fault_quarantine_current_quarantined_nodes{node="gpu-6"} 1"#,
        "fault_quarantine_cordons_applied_total",
        "fault_quarantine_cordons_removed_total",
        r#"fault_quarantine_taints_applied_total{taint_key="example.com/gpu",taint_effect="NoSchedule"} 1"#,
        r#"fault_quarantine_ruleset_evaluations_total{ruleset="any \"fatal\" fault",status="passed"} 1"#,
        r#"fault_quarantine_breaker_state{policy="default",state="TRIPPED"} 1"#,
        r#"fault_quarantine_breaker_utilization{policy="default"} 1"#,
        "fault_quarantine_node_quarantine_duration_seconds_count",
        r#"fault_quarantine_node_remediation_duration_seconds_count{recommended_action="RESTART_BM"} 1"#,
        r#"node_drainer_events_processed_total{drain_status="drained",node="gpu-5"} 1"#,
        "node_drainer_queue_depth",
        "node_drainer_pod_eviction_duration_seconds_count",
        r#"node_drainer_waiting_for_timeout{node="gpu-5"} 0"#,
        r#"fault_remediation_events_processed_total{cr_status="created",node_name="gpu-5"} 1"#,
        r#"janitor_actions_count{action_type="reboot",status="succeeded",node="gpu-5"} 1"#,
        r#"janitor_action_mttr_seconds_count{action_type="reboot"} 1"#,
    ] {
        assert!(text.lines().any(|line| line.starts_with(expected)), "there is no {expected}:\n{text}");
    }
    Ok(())
}

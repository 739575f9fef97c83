//! With default settings no fleet is rebooted at once, and a budget means what it says.

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{CHECK, package, rebooting_package};
use haulout_sandbox::{Event, Kind, Outcome};
use serde_json::json;

use crate::harness::{Cluster, all_hold};

#[tokio::test(flavor = "multi_thread")]
async fn budgets_and_the_breaker_hold_by_default() -> Result<()> {
    let mut cluster = Cluster::idle(20, true).await?;
    cluster.restart_operator(&["--stage-retries=0"]).await?;
    let names: Vec<_> = (1..=20).map(|number| format!("gpu-{number}")).collect();
    let (cluster, nodes) = (&cluster, Vec::from_iter(names.iter().map(String::as_str)));
    all_hold([
        ("cap-01", a_rollout_with_no_budget_takes_a_tenth(cluster, &nodes[..2]).boxed_local()),
        ("cap-02", nodes_that_a_person_has_cordoned_keep_to_the_budget(cluster, &nodes[2..5]).boxed_local()),
        ("cap-03", zero_stops_everything(cluster, [nodes[5], nodes[6], nodes[7]]).boxed_local()),
        ("cap-04", a_check_that_fires_everywhere_trips_the_breaker(cluster, &nodes[8..14]).boxed_local()),
        ("cap-05", control_plane_nodes_go_one_at_a_time(cluster, &nodes[14..17]).boxed_local()),
        ("cap-06", dead_nodes_keep_no_faulty_one_in_service(cluster, &nodes[17..]).boxed_local()),
    ])
    .await
}

/// Nodes that have no policy share one budget, so these cases need a cluster to themselves.
#[tokio::test(flavor = "multi_thread")]
async fn requests_and_failing_packages_are_held_back_by_default() -> Result<()> {
    let cluster = Cluster::with_arguments(7, &["--stage-retries=0"]).await?;
    let failing = ["gpu-1", "gpu-2", "gpu-3", "gpu-4", "gpu-5"];
    all_hold([
        ("cap-07", requests_go_a_tenth_at_a_time(&cluster, &["gpu-6", "gpu-7"]).boxed_local()),
        ("cap-08", three_failed_batches_stop_a_rollout(&cluster, &failing).boxed_local()),
    ])
    .await
}

fn hold_reboots(cluster: &Cluster, nodes: &[&str]) {
    nodes.iter().for_each(|node| cluster.node(node).set_container("interrupt", Outcome::Hold));
}

/// Checks that `event` comes to happen on `count` of the nodes, and on no more once the operator has settled.
async fn happens_on(cluster: &Cluster, event: Event<&str>, count: usize, nodes: &[&str]) -> Result<()> {
    let seen = async || {
        let timeline = cluster.timeline().await?;
        anyhow::Ok(Vec::from_iter(nodes.iter().filter(|node| timeline.on(node).has(event))))
    };
    cluster.until(&format!("{count} of {nodes:?}: {event}"), async || Ok(seen().await?.len() >= count)).await?;
    cluster.settle().await?;
    let seen = seen().await?;
    ensure!(seen.len() == count, "{event} on {seen:?}, and not on {count} nodes");
    Ok(())
}

async fn a_rollout_with_no_budget_takes_a_tenth(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    hold_reboots(cluster, nodes);
    cluster.reboot_all("unbudgeted", nodes).await?;
    happens_on(cluster, Cordoned, 1, nodes).await
}

async fn nodes_that_a_person_has_cordoned_keep_to_the_budget(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    hold_reboots(cluster, nodes);
    cluster.kubectl(&format!("cordon {}", nodes.join(" "))).await?;
    cluster.pool(nodes, json!({"maxUnavailable": 2})).await?;
    cluster.reboot_all("cordoned", nodes).await?;
    happens_on(cluster, WorkPodCreated, 2, nodes).await
}

async fn zero_stops_everything(cluster: &Cluster, nodes @ [count, percent, own]: [&str; 3]) -> Result<()> {
    cluster.pool(&[count], json!({"maxUnavailable": 0})).await?;
    cluster.pool(&[percent], json!({"maxUnavailable": "0%"})).await?;
    cluster.pool(&[own], json!({})).await?;
    cluster.reboot_all("frozen", &[count, percent]).await?;
    let spec = json!({"interruptionBudget": {"count": 0}, "packages": {"driver": rebooting_package("driver")}});
    cluster.roll_out("none", &[own], spec).await?;
    cluster.until_reason("frozen", count, "allows no more nodes out").await?;
    cluster.until_reason("none", own, "is zero").await?;
    happens_on(cluster, Cordoned, 0, &nodes).await
}

async fn a_check_that_fires_everywhere_trips_the_breaker(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    hold_reboots(cluster, nodes);
    cluster.pool(nodes, json!({"faults": {"mode": "Repair"}})).await?;
    for node in nodes {
        cluster.report_fault(node).await?;
        cluster.until_event(nodes[0], Cordoned).await?;
    }
    let policy = cluster.until_is(Kind::FLEET_POLICY, nodes[0], "BreakerTripped").await?;
    let message = policy.condition_text("BreakerTripped", "message");
    ensure!(message.contains(CHECK), "the check is not named: {message}");

    // The first node's slot is free again, and no other takes it.
    cluster.node(nodes[0]).set_container("interrupt", Outcome::Succeed);
    cluster.report_recovery(nodes[0]).await?;
    cluster.until_event(nodes[0], Uncordoned).await?;
    happens_on(cluster, Cordoned, 1, nodes).await
}

async fn control_plane_nodes_go_one_at_a_time(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    hold_reboots(cluster, nodes);
    cluster.kubectl(&format!("label node {} node-role.kubernetes.io/control-plane=", nodes.join(" "))).await?;
    cluster.pool(nodes, json!({"maxUnavailable": 3, "faults": {"mode": "Repair"}})).await?;
    cluster.report_fault(nodes[0]).await?;
    cluster.report_fault(nodes[1]).await?;
    cluster.reboot_all("quorum", nodes).await?;
    happens_on(cluster, WorkPodCreated, 1, nodes).await
}

async fn dead_nodes_keep_no_faulty_one_in_service(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    cluster.pool(nodes, json!({"maxUnavailable": 2, "faults": {"mode": "Quarantine"}})).await?;
    tokio::try_join!(cluster.lose(nodes[0]), cluster.lose(nodes[1]))?;
    cluster.report_fault(nodes[2]).await?;
    cluster.until_event(nodes[2], Cordoned).await
}

async fn requests_go_a_tenth_at_a_time(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    hold_reboots(cluster, nodes);
    for node in nodes {
        cluster.apply_spec(Kind::REBOOT_NODE, node, json!({"nodeName": node})).await?;
    }
    happens_on(cluster, Cordoned, 1, nodes).await
}

async fn three_failed_batches_stop_a_rollout(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    nodes.iter().for_each(|node| cluster.node(node).set_container("broken-apply", Outcome::Fail(1)));
    let default = json!({"budget": {"percent": 100}, "strategy": {"fixed": {}}});
    cluster.apply_spec(Kind::DEPLOYMENT_POLICY, "plain", json!({"default": default})).await?;
    let spec = json!({"deploymentPolicy": "plain", "packages": {"broken": package("broken")}});
    cluster.roll_out("broken", nodes, spec).await?;
    cluster.until_is(Kind::NODE_WRIGHT, "broken", "Stopped").await?;
    happens_on(cluster, WorkPodCreated, 3, nodes).await
}

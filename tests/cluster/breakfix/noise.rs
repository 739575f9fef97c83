//! Kubernetes Events, and monitors that say too much.

use std::time::Instant;

use anyhow::Result;
use haulout_api::NodeHealth;
use haulout_sandbox::manifests::{CHECK, fault, recovery};
use haulout_sandbox::{Kind, Object, Write};
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::harness::{Cluster, with};

async fn until_announced(cluster: &Cluster, node: &str, reason: &str, count: usize) -> Result<Object> {
    let is_it = |it: &Object| it.text("/involvedObject/name") == node && it["reason"] == reason && it["count"] == count;
    let probe = async || Ok(cluster.list(Kind::EVENT).await?.into_iter().find(is_it));
    cluster.wait_for(&format!("{node} has {count} of the Event {reason}"), probe).await
}

/// The API server's counts of requests to list Events.
async fn event_lists(cluster: &Cluster) -> Result<Vec<String>> {
    let wanted = ["apiserver_request_total{", r#"resource="events""#, r#"verb="LIST""#];
    let metrics = cluster.kubectl("get --raw /metrics").await?;
    Ok(metrics.lines().filter(|line| wanted.iter().all(|part| line.contains(part))).map(str::to_owned).collect())
}

/// No other scenario may list Events meanwhile.
pub async fn is_reported_at_a_bounded_cost(cluster: &Cluster, node: &str) -> Result<()> {
    a_waiting_drain_is_an_event(cluster, node).await?;
    let mild = with(fault(node), json!({"isFatal": false, "errorCode": ["13"], "recommendedAction": "NONE"}));
    cluster.send(node, mild.clone()).await?;
    let event = until_announced(cluster, node, "SysLogsXIDErrorIsNotHealthy", 1).await?;
    let fields = ["/type", "/source/component", "/source/host", "/involvedObject/uid", "/reportingInstance"];
    assert_eq!(fields.map(|at| event.text(at)), [CHECK, "syslog-health-monitor", node, node, node]);
    assert_eq!(event["message"], "ErrorCode:13 PCI:0000:3b:00 GPU has fallen off the bus Recommended Action=NONE;");

    // Field case scale-01. The recovery and the new occurrence show that everything before them has been dealt with.
    let writes = || {
        let all = [cluster.writes()?, cluster.agent_writes()?].concat();
        anyhow::Ok(all.into_iter().filter(|write| write.name.starts_with(node)).collect::<Vec<Write>>())
    };
    let (lists, before) = (event_lists(cluster).await?, writes()?.len());
    for _ in 0..30 {
        cluster.send_all(node, vec![mild.clone(); 100]).await?;
    }
    cluster.send_all(node, [recovery(node), mild]).await?;
    cluster.until_object(Kind::EVENT, event.name(), "counts the new occurrence", |it| it["count"] == 2).await?;
    let after = writes()?;
    assert!(after.len() - before <= 6, "{before} writes became {after:#?}");
    assert!(!lists.is_empty());
    assert_eq!(event_lists(cluster).await?, lists);
    Ok(())
}

async fn a_waiting_drain_is_an_event(cluster: &Cluster, node: &str) -> Result<()> {
    let drain = |mode, after| json!({"mode": "Quarantine", "drain": {"mode": mode, "deleteAfter": after}});
    cluster.run_workload("slow", node).await?;
    cluster.report_fault(node).await?;
    for (mode, reason) in
        [("AllowCompletion", "AwaitingPodCompletion"), ("DeleteAfterTimeout", "WaitingBeforeForceDelete")]
    {
        cluster.enact_for(node, drain(mode, "1h")).await?;
        let event = until_announced(cluster, node, reason, 1).await?;
        assert_eq!(event["type"], "NodeDraining");
        assert_eq!(event["source"]["component"], "nvsentinel-node-drainer");
        assert!(event.text("/message").contains("default/slow"), "{event:?}");
    }
    cluster.until_metric("node_drainer_waiting_for_timeout", &[("node", node)], 1.0).await?;
    cluster.enact_for(node, drain("DeleteAfterTimeout", "1s")).await?;
    cluster.until_state(node, "drain-succeeded").await?;
    cluster.until_metric("node_drainer_force_delete_pods_after_timeout", &[("namespace", "default")], 1.0).await?;
    cluster.recover(node).await.map(drop)
}

/// Field case scale-02.
pub async fn more_faults_than_a_condition_holds_all_clear(cluster: &Cluster, node: &str) -> Result<()> {
    let about = |event: Value, number: usize| {
        let entities = json!([{"entityType": "PCI", "entityValue": format!("0000:{number:02}:00")}]);
        with(event, json!({"entitiesImpacted": entities, "message": "ü;".repeat(300)}))
    };
    cluster.send_all(node, (0..40).map(|number| about(fault(node), number))).await?;
    let is_cut = |it: &Object| it.is_cordoned() && it.condition_text(CHECK, "message").ends_with(";...");
    let shown = cluster.until_node(node, "shows some of its faults", is_cut).await?;
    assert!(shown.condition_text(CHECK, "message").len() <= 1024);

    cluster.send_all(node, (0..39).map(|number| about(recovery(node), number))).await?;
    let has_last = |it: &Object| it.condition_text(CHECK, "message").starts_with("ErrorCode:79 PCI:0000:39:00");
    assert!(cluster.until_node(node, "shows the fault that was cut", has_last).await?.is_cordoned());
    cluster.send(node, about(recovery(node), 39)).await?;
    cluster.until_unmarked(node).await?;
    cluster.until_node(node, "is healthy", |it| !it.is(CHECK)).await?;
    let mut writes = [cluster.writes()?, cluster.agent_writes()?].concat();
    writes.retain(|write| write.name.starts_with(node) && write.code >= 400 && write.code != 409);
    assert_eq!(writes, []);
    Ok(())
}

/// Whoever controls `node` writes its `NodeHealth` as they please: far too large, and then far too often.
pub async fn a_hostile_node_holds_up_no_other(cluster: &Cluster, node: &str, other: &str) -> Result<()> {
    const BURST: u64 = 20;
    cluster.node(node).kill_agent();
    let reports = Api::<NodeHealth>::all(cluster.client());
    let forge = async |faults: Vec<Value>, reason: &str| {
        let monitors = json!({"gpu": {"state": "Blind", "checks": ["Forged"], "reason": reason}});
        let patch = Patch::Merge(json!({"spec": {"faults": faults, "monitors": monitors}}));
        anyhow::Ok(reports.patch_metadata(node, &PatchParams::default(), &patch).await.map(drop)?)
    };
    let until_shown = async |reason: &str| {
        let shows = |it: &Object| it.condition_text("Forged", "message") == reason;
        cluster.until_node(node, &format!("shows the report {reason}"), shows).await
    };
    let fault =
        |id: usize| json!({"id": id.to_string(), "bootID": "", "firstSeen": "2020-01-01T00:00:00Z", "event": {}});
    forge((0..10_000).map(fault).collect(), "large").await?;
    until_shown("large").await?;

    // Not Events, which the large report may still have in the queue.
    let writes = || anyhow::Ok(cluster.writes()?.iter().filter(|write| write.name == node).count() as u64);
    let (began, before) = (Instant::now(), writes()?);
    let (flood, mut sent) = (CancellationToken::new(), 0);
    let flooding = async {
        while sent < 10 * BURST || !flood.is_cancelled() {
            sent += 1;
            forge(Vec::new(), &sent.to_string()).await?;
        }
        anyhow::Ok(())
    };
    let quarantine = async {
        let _ends = flood.clone().drop_guard();
        // It may have had incidents before, and a repeat offender is Quarantined only for a moment.
        cluster.enact_for(other, json!({"mode": "Quarantine", "repeatOffenders": {"enabled": false}})).await?;
        cluster.report_fault(other).await?;
        cluster.until_incident(other, "Quarantined").await
    };
    tokio::try_join!(flooding, quarantine)?;
    until_shown(&sent.to_string()).await?;
    let caused = writes()? - before;
    assert!(caused <= BURST + began.elapsed().as_secs() + 3, "{sent} reports caused {caused} writes");
    Ok(())
}

//! A person's uncordon cancels everything, whether or not the operator is there to see it.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{nodes, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome};
use serde_json::json;

use crate::harness::{Cluster, OperatorIs};

const CASES: [(&str, OperatorIs); 2] = [("gpu-1", OperatorIs::Up), ("gpu-2", OperatorIs::Down)];
const RELEASED_BY_HAND: &str = "quarantinedNodeUncordonedManually";

#[tokio::test]
async fn an_uncordon_ends_the_wait_for_a_job_and_no_repair_follows() -> Result<()> {
    let mut cluster = Cluster::with_agents(2).await?;
    let faults = json!({"mode": "Repair", "drain": {"mode": "AllowCompletion"}});
    cluster.govern("default", &["gpu-1", "gpu-2"], faults).await?;

    for (node, operator) in CASES {
        let job = format!("job-on-{node}");
        cluster.run_workload(&job, node).await?;
        cluster.report_fault(node).await?;
        let names_it = |incident: &Object| incident.text("/status/message").contains(&job);
        cluster.until_any(Kind::INCIDENT, node, "names the job that it waits for", names_it).await?;
        cluster.until_incident(node, "Draining").await?;

        cluster.uncordon(node, operator).await?;
        cluster.until_incident(node, "Cancelled").await?;
        until_released(&cluster, node).await?;
        cluster.node(node).set_pod(&job, Outcome::Succeed);
        cluster.until_event(node, Succeeded(&job)).await?;
    }
    cluster.ensure_quiet().await?;

    assert_eq!(cluster.list(Kind::REBOOT_NODE).await?, []);
    for (node, _) in CASES {
        let history = cluster.history(node).await?;
        history.ensure_none(&[Terminating(&format!("job-on-{node}")), WorkPodCreated, Rebooted])?;
        assert_eq!(history.count(Cordoned), 1, "{node}");
        assert_eq!(phases(&cluster, node).await?, ["Cancelled"], "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn an_uncordon_after_a_reboot_leaves_nothing_that_hides_the_next_fault() -> Result<()> {
    let mut cluster = Cluster::with_agents(2).await?;
    cluster.govern("default", &["gpu-1", "gpu-2"], json!({"mode": "Repair", "drain": {"mode": "Immediate"}})).await?;

    for (node, operator) in CASES {
        cluster.report_fault(node).await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;
        let marked = |node: &Object| {
            let marks = node.quarantine_marks();
            marks.contains(&"latestFaultRemediationState") && marks.contains(&"quarantineHealthEvent")
        };
        cluster.until_node(node, "is marked as repaired", marked).await?;

        cluster.uncordon(node, operator).await?;
        cluster.until_incident(node, "Cancelled").await?;
        until_released(&cluster, node).await?;
        // The old fault is still open, and must not take the node out again by itself.
        cluster.settle().await?;
        assert_eq!(cluster.history(node).await?.count(Cordoned), 1, "{node}");

        let web = format!("web-on-{node}");
        cluster.run_workload(&web, node).await?;
        let released = cluster.timeline().await?.revision();
        cluster.report_fault(node).await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;

        let again = cluster.history(node).await?.since(released);
        again.ensure_order(&[Cordoned, Evicted(&web), Gone(&web), WorkPodCreated, Rebooted])?;
        assert_eq!(cluster.about(Kind::REBOOT_NODE, node).await?.len(), 2, "{node}");
        assert_eq!(phases(&cluster, node).await?, ["AwaitingRecovery", "Cancelled"], "{node}");
        assert_eq!(cluster.get(Kind::NODE, node).await?.annotation(RELEASED_BY_HAND), None, "{node}");
    }
    Ok(())
}

#[tokio::test]
async fn an_uncordon_blocks_a_rollout_on_that_node_until_it_is_resumed() -> Result<()> {
    let mut cluster = Cluster::start(2).await?;
    for (node, _) in CASES {
        cluster.run_workload(&format!("job-on-{node}"), node).await?;
    }
    let spec = json!({
        "nodeSelectors": nodes(&["gpu-1", "gpu-2"]),
        "interruptionBudget": {"count": 2},
        "packages": {"driver": rebooting_package("driver")},
    });
    cluster.apply_spec(Kind::NODE_WRIGHT, "driver", spec).await?;

    for (node, operator) in CASES {
        cluster.until_event(node, Cordoned).await?;
        cluster.uncordon(node, operator).await?;
        cluster.until_status("driver", node, "blocked").await?;
        let job = format!("job-on-{node}");
        cluster.node(node).set_pod(&job, Outcome::Succeed);
        cluster.until_event(node, Succeeded(&job)).await?;
    }
    cluster.settle().await?;
    let rollout = cluster.get(Kind::NODE_WRIGHT, "driver").await?;
    for (node, _) in CASES {
        let history = cluster.history(node).await?;
        history.ensure_none(&[WorkPodCreated])?;
        assert_eq!(history.count(Cordoned), 1, "{node}");
        let reason = rollout.text(&format!("/status/nodeReasons/{node}"));
        assert!(reason.contains("resume"), "the reason says how to go on: {reason}");
    }

    let resumed = cluster.timeline().await?.revision();
    cluster.kubectl("annotate node gpu-1 haulout.dev/resume=true").await?;
    cluster.until_status("driver", "gpu-1", "complete").await?;
    cluster.settle().await?;
    let timeline = cluster.timeline().await?.since(resumed);
    timeline.on("gpu-1").ensure_order(&[Cordoned, Started("driver-apply"), Rebooted, Uncordoned])?;
    timeline.on("gpu-2").ensure_none(&[Cordoned, WorkPodCreated])
}

async fn until_released(cluster: &Cluster, node: &str) -> Result<()> {
    let released = |node: &Object| node.is_released() && node.annotation(RELEASED_BY_HAND) == Some("True");
    cluster.until_node(node, "is marked only as released by hand", released).await.map(drop)
}

/// The phases of a node's incidents, sorted.
async fn phases(cluster: &Cluster, node: &str) -> Result<Vec<String>> {
    let incidents = cluster.about(Kind::INCIDENT, node).await?;
    let mut phases: Vec<_> = incidents.iter().map(|incident| incident.phase().to_owned()).collect();
    phases.sort();
    Ok(phases)
}

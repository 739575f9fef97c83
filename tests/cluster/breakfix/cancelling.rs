//! An uncordon, or the removal of a rule's taint, cancels a repair at every phase. Field cases cordon-03 and drain-04.

use std::time::Duration;

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::{FOREVER, Kind, Object, Outcome, Timeline};
use serde_json::{Value, json};

use super::taints;
use crate::harness::{Cluster, with};

const IMAGE: &str = concat!("haulout:", env!("CARGO_PKG_VERSION"));
const RELEASES: [Release; 2] = [Release::Uncordon, Release::Untaint];
const MANUALLY: [&str; 2] = ["quarantinedNodeUncordonedManually", "quarantinedNodeUntaintedManually"];

#[derive(Clone, Copy)]
enum Release {
    Uncordon,
    Untaint,
}

#[tokio::test]
async fn a_person_cancels_at_any_phase_and_the_next_fault_is_repaired() -> Result<()> {
    let cluster = Cluster::with_agents(8).await?;
    tokio::try_join!(
        waiting_for_the_budget(&cluster, "gpu-1", "gpu-2"),
        draining(&cluster, "gpu-3"),
        drained(&cluster, "gpu-4"),
        repair_created(&cluster, "gpu-5"),
        reboot_issued(&cluster, "gpu-6"),
        awaiting_recovery(&cluster, "gpu-7"),
        a_recovery_in_mid_drain_drops_the_reboot(&cluster, "gpu-8"),
    )?;
    cluster.ensure_quiet().await
}

fn faults(edits: Value) -> Value {
    let rule = json!({
        "name": "fatal",
        "all": [{"event": "event.isFatal"}],
        "taint": {"key": "example.com/faulty", "effect": "NoSchedule"},
        "label": {"key": "example.com/faulty", "value": "yes"},
    });
    let repair = json!({"actions": {"RESTART_BM": {"kind": "RebootNode", "attempts": 4}}});
    with(json!({"mode": "Repair", "rules": [rule], "repair": repair}), edits)
}

/// One fault on one node, and its cancellation.
struct Case<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    release: Release,
    start: u64,
}

impl<'a> Case<'a> {
    async fn new(cluster: &'a Cluster, node: &'a str, release: Release) -> Result<Self> {
        Ok(Self { cluster, node, release, start: cluster.timeline().await?.revision() })
    }

    async fn history(&self) -> Result<Timeline> {
        Ok(self.cluster.history(self.node).await?.since(self.start))
    }

    async fn run_job(&self) -> Result<String> {
        let job = format!("job-{}-{}", self.node, self.release as usize);
        self.cluster.run_workload(&job, self.node).await?;
        Ok(job)
    }

    async fn end_job(&self, job: &str) -> Result<()> {
        self.cluster.node(self.node).set_pod(job, Outcome::Succeed);
        self.cluster.until_event(self.node, Succeeded(job)).await?;
        self.history().await?.ensure_none(&[Terminating(job)])
    }

    async fn cancel(&self, incident: &Object) -> Result<()> {
        let command = match self.release {
            Release::Uncordon => format!("uncordon {}", self.node),
            Release::Untaint => format!("taint node {} example.com/faulty-", self.node),
        };
        self.cluster.kubectl(&command).await?;
        self.cluster.until_phase(incident, "Cancelled").await.map(drop)
    }

    /// Checks what the cancellation left, after this many reboots, and that the next fault gets one more.
    async fn leaves_nothing(&self, reboots: usize) -> Result<()> {
        let Self { cluster, node, .. } = *self;
        let released = cluster.until_unmarked(node).await?;
        let mut expected = [None; 2];
        expected[self.release as usize] = Some("True");
        assert_eq!(MANUALLY.map(|key| released.annotation(key)), expected, "{node}");
        assert_eq!(released.label("example.com/faulty"), None, "{node}");
        let history = self.history().await?;
        assert_eq!([Cordoned, Rebooted].map(|event| history.count(event)), [1, reboots], "{history}");

        cluster.report_edited(node, json!({"errorCode": ["48"]})).await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;
        let recovered = cluster.recover(node).await?;
        assert_eq!(MANUALLY.map(|key| recovered.annotation(key)), [None; 2], "{node}");
        let history = self.history().await?;
        assert_eq!([Cordoned, Rebooted].map(|event| history.count(event)), [2, reboots + 1], "{history}");
        Ok(())
    }
}

/// A node that waits for its first slot has no marks to remove. One that has marks waits if the budget is lowered.
async fn waiting_for_the_budget(cluster: &Cluster, node: &str, other: &str) -> Result<()> {
    let draining = |mode| faults(json!({"drain": {"mode": mode}}));
    let enact = async |limit, drain| cluster.enact(node, &[node, other], limit, draining(drain)).await;
    enact(1, "AllowCompletion").await?;
    cluster.report_edited(other, json!({"recommendedAction": "CONTACT_SUPPORT"})).await?;
    cluster.until_incident(other, "NeedsPerson").await?;
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        enact(1, "AllowCompletion").await?;
        let job = case.run_job().await?;
        cluster.report_fault(node).await?;
        let incident = cluster.until_saying(node, "Waiting", "maxUnavailable").await?;
        assert!(cluster.kubectl(&format!("uncordon {node}")).await?.contains("already uncordoned"));
        assert_eq!(taints(&cluster.get(Kind::NODE, node).await?), [""; 0]);

        enact(2, "AllowCompletion").await?;
        cluster.until_phase(&incident, "Draining").await?;
        enact(1, "Immediate").await?;
        cluster.until_phase(&incident, "Waiting").await?;
        case.cancel(&incident).await?;
        enact(2, "Immediate").await?;
        case.end_job(&job).await?;
        case.leaves_nothing(0).await?;
    }
    Ok(())
}

async fn draining(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults(json!({}))).await?;
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        let job = case.run_job().await?;
        cluster.report_fault(node).await?;
        case.cancel(&cluster.until_saying(node, "Draining", &job).await?).await?;
        case.end_job(&job).await?;
        case.leaves_nothing(0).await?;
    }
    Ok(())
}

async fn drained(cluster: &Cluster, node: &str) -> Result<()> {
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        cluster.enact_for(node, faults(json!({"mode": "Quarantine"}))).await?;
        cluster.report_fault(node).await?;
        cluster.until_state(node, "drain-succeeded").await?;
        case.cancel(&cluster.until_incident(node, "Quarantined").await?).await?;
        cluster.enact_for(node, faults(json!({}))).await?;
        case.leaves_nothing(0).await?;
    }
    Ok(())
}

async fn repair_created(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults(json!({}))).await?;
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        cluster.node(node).set_pullable(IMAGE, false);
        cluster.report_fault(node).await?;
        let incident = cluster.until_saying(node, "Repairing", "cannot start").await?;
        case.cancel(&incident).await?;
        let has_failed = |it: &Object| it.condition_text("NodeReady", "status") == "False";
        let request = incident.text("/status/repairs/0/name");
        let request = cluster.until_object(Kind::REBOOT_NODE, request, "has failed", has_failed).await?;
        assert!(request.condition_text("NodeReady", "message").contains("withdrawn"), "{request:?}");
        let history = case.history().await?;
        let pod = history.first(WorkPodCreated).and_then(|entry| entry.work_pod.as_deref());
        cluster.until_gone(Kind::WORK_POD, pod.expect("a pod was created")).await?;
        cluster.node(node).set_pullable(IMAGE, true);
        case.leaves_nothing(0).await?;
    }
    Ok(())
}

async fn reboot_issued(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults(json!({}))).await?;
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        cluster.node(node).set_shutdown_delay(FOREVER);
        cluster.report_fault(node).await?;
        case.cancel(&cluster.until_saying(node, "Repairing", "rebooting").await?).await?;
        // Something keeps pods away until the reboot is over.
        let stored = cluster.get(Kind::NODE, node).await?;
        match release {
            Release::Uncordon => assert_eq!(taints(&stored), ["haulout.dev/finishing=:NoSchedule"]),
            Release::Untaint => assert!(stored.is_cordoned() && taints(&stored).is_empty(), "{stored:?}"),
        }
        cluster.node(node).set_shutdown_delay(Duration::ZERO);
        case.leaves_nothing(1).await?;
    }
    Ok(())
}

async fn awaiting_recovery(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults(json!({}))).await?;
    for release in RELEASES {
        let case = Case::new(cluster, node, release).await?;
        cluster.report_fault(node).await?;
        case.cancel(&cluster.until_incident(node, "AwaitingRecovery").await?).await?;
        case.leaves_nothing(1).await?;
    }
    Ok(())
}

/// Field case drain-04.
async fn a_recovery_in_mid_drain_drops_the_reboot(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, faults(json!({}))).await?;
    cluster.run_workload("long-job", node).await?;
    cluster.report_fault(node).await?;
    cluster.until_saying(node, "Draining", "long-job").await?;
    cluster.recover(node).await?;
    cluster.node(node).set_pod("long-job", Outcome::Succeed);
    cluster.until_event(node, Succeeded("long-job")).await?;
    cluster.writes_across(2).await?;
    assert_eq!(cluster.about(Kind::REBOOT_NODE, node).await?, []);
    cluster.history(node).await?.ensure_none(&[Terminating("long-job"), WorkPodCreated])
}

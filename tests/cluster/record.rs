//! What `history` and `availability` say from the record, as a part of other tests.

use anyhow::{Result, ensure};
use haulout_sandbox::{Event, Kind, Object};
use serde_json::{Value, json};

use crate::harness::Cluster;

impl Cluster {
    /// Waits until a command's output has all of `words`, since the record is written after what it tells of.
    pub async fn until_told(&self, command: &str, words: &[&str]) -> Result<String> {
        let told =
            async || Ok(Some(self.haulout(command).await?).filter(|it| words.iter().all(|word| it.contains(word))));
        match self.wait_for(&format!("`haulout {command}` has {words:?}"), told).await {
            Err(error) => Err(error.context(self.haulout_says(command).await?)),
            told => told,
        }
    }

    /// The entries of a node, or with no name of all nodes, once none of its histories is open.
    pub async fn ended_entries(&self, node: Option<&str>) -> Result<Vec<Object>> {
        let ended = async || {
            let mut all = self.list(Kind::NODE_HISTORY).await?;
            all.retain(|history| node.is_none_or(|node| history.text("/spec/nodeName") == node));
            let entries = all.iter().flat_map(|history| history.items("/spec/entries")).cloned().map(Object::from);
            Ok(all.iter().all(|history| history.label("haulout.dev/ended").is_some()).then(|| entries.collect()))
        };
        self.wait_for("every history has ended", ended).await
    }
}

/// On a node that is yet to be quarantined, a Job's pod runs.
pub async fn start_job(cluster: &Cluster, node: &str) -> Result<()> {
    let pod = haulout_sandbox::manifests::workload("sweep", node);
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod["spec"]}});
    cluster.apply_spec(Kind::new("batch/v1", "Job").within("default"), "sweep", spec).await?;
    let is_running = |pod: &Object| pod.name().starts_with("sweep-") && pod.is("Ready");
    cluster.until("the Job runs", async || Ok(cluster.list(Kind::WORKLOAD).await?.iter().any(is_running))).await
}

/// Each node has had a fault while a pod of its own name ran there. That on `drained` was evicted, with the Job's.
pub async fn answers_for_pods_and_hours(cluster: &Cluster, observed: &str, drained: &str) -> Result<()> {
    const FAULT: &str = "GPU has fallen off the bus";
    let incident = format!("incident/{}", cluster.until_incident(drained, "Quarantined").await?.name());
    let evicted = format!("Haulout evicted pod default/{drained} from node {drained}");
    cluster.until_told(&format!("history pod/default/{drained}"), &[&evicted, &incident, FAULT]).await?;
    cluster.until_told("history job/default/sweep", &["Haulout evicted pod default/sweep-", &incident]).await?;

    // show-08
    let has_event = async |kind: &str, name: &str| {
        let is_it = |event: &Object| {
            let about = ["/involvedObject/kind", "/involvedObject/name", "/reason"].map(|at| event.text(at));
            about == [kind, name, "EvictedByHaulout"] && event.text("/message").contains(FAULT)
        };
        Ok(cluster.list(Kind::EVENT).await?.iter().any(is_it))
    };
    cluster.until("the pod has an Event", async || has_event("Pod", drained).await).await?;
    cluster.until("the Job has an Event", async || has_event("Job", "sweep").await).await?;
    ensure!(cluster.kubectl("describe job sweep").await?.contains("EvictedByHaulout"));

    cluster.kubectl(&format!("delete pod {observed} --wait=false")).await?;
    cluster.until_event(observed, Event::Gone(observed)).await?;
    let words = ["Haulout did nothing to", &format!("Node {observed} had a fault"), FAULT];
    cluster.until_told(&format!("history pod/default/{observed}"), &words).await?;
    let words = ["did nothing", "None of its nodes had a fatal fault", "The record is whole since"];
    cluster.until_told("history job/default/bystander", &words).await?;

    let report: Value = serde_json::from_str(&cluster.haulout("availability -o json").await?)?;
    let figure = |name: &str| report[name].as_f64().unwrap_or_default();
    ensure!(0.0 < figure("availability") && figure("availability") < 1.0, "{report:#}");
    ensure!((figure("gpuHoursLost") / figure("nodeHoursOut") - 8.0).abs() < 1e-6, "{report:#}");
    ensure!(report["causes"][0]["cause"] == "fault" && report["timeToCordon"]["count"] == 2, "{report:#}");
    ensure!(report["warnings"][0].as_str().is_some_and(|it| it.contains("longer than the record")), "{report:#}");
    let table = cluster.haulout(&format!("availability -o csv -l kubernetes.io/hostname={drained}")).await?;
    ensure!(table.lines().count() == 5 && table.contains(FAULT), "{table}");
    Ok(())
}

//! Which nodes go when: by rack, by job and by the clock.

use anyhow::Result;
use haulout_sandbox::{Event, Kind, Object, Outcome, manifests};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::Cluster;

#[tokio::test(flavor = "multi_thread")]
async fn rollouts_keep_to_racks_jobs_and_windows() -> Result<()> {
    let cluster = Cluster::start(9).await?;
    tokio::try_join!(
        one_whole_rack_goes_at_a_time(&cluster, ["gpu-1", "gpu-2", "gpu-3", "gpu-4"]),
        the_idle_go_first_and_a_job_goes_once_after_notice(&cluster, ["gpu-5", "gpu-6", "gpu-7", "gpu-8"]),
        work_waits_for_its_window_and_the_end_of_a_freeze(&cluster, "gpu-9"),
    )?;
    cluster.ensure_quiet().await
}

async fn one_whole_rack_goes_at_a_time(cluster: &Cluster, nodes @ [a1, b1, a2, b2]: [&str; 4]) -> Result<()> {
    cluster.kubectl(&format!("label node {a1} {a2} rack=a")).await?;
    cluster.kubectl(&format!("label node {b1} {b2} rack=b")).await?;
    let topology = json!({"key": "rack", "maxDomains": 1, "wholeDomain": true});
    cluster.pool(&nodes, json!({"maxUnavailable": 4, "topology": topology})).await?;
    cluster.node(a2).set_container("driver-apply", Outcome::Hold);
    cluster.reboot_all("racks", &nodes).await?;
    cluster.until_event(a1, Event::Uncordoned).await?;
    cluster.until_reason("racks", b1, "the turn of rack=b").await?;
    cluster.history(a2).await?.ensure_order(&[Event::Cordoned])?;
    cluster.history(b1).await?.ensure_none(&[Event::Cordoned])?;
    cluster.node(a2).set_container("driver-apply", Outcome::Succeed);
    cluster.until_complete("racks").await.map(drop)
}

async fn the_idle_go_first_and_a_job_goes_once_after_notice(cluster: &Cluster, nodes: [&str; 4]) -> Result<()> {
    let (busy, idle) = ([nodes[0], nodes[2]], [nodes[1], nodes[3]]);
    for node in busy {
        let mut pod = manifests::workload(&format!("llm-{node}"), node);
        pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = "llm".into();
        cluster.apply(&pod).await?;
    }
    cluster.pool(&nodes, json!({"maxUnavailable": 2, "jobs": {"deadline": "0s", "notice": "1h"}})).await?;
    cluster.node(idle[1]).set_container("driver-apply", Outcome::Hold);
    cluster.reboot_all("jobs", &nodes).await?;

    // One free slot is not enough for the job.
    cluster.until_event(idle[0], Event::Uncordoned).await?;
    cluster.until_reason("jobs", busy[0], "the job default/llm").await?;
    cluster.history(busy[0]).await?.ensure_none(&[Event::Cordoned])?;
    cluster.node(idle[1]).set_container("driver-apply", Outcome::Succeed);

    for node in busy {
        let has_notice = |pod: &Object| pod.annotation("haulout.dev/evict-at").is_some();
        cluster.until_object(Kind::WORKLOAD, &format!("llm-{node}"), "has notice", has_notice).await?;
        cluster.until_reason("jobs", node, "to checkpoint").await?;
    }
    let pod = format!("llm-{}", busy[0]);
    cluster.until_reported(&pod, "Warning", "EvictionNotice").await?;
    cluster.history(busy[0]).await?.ensure_none(&[Event::Evicted(&pod)])?;
    cluster.pool(&nodes, json!({"maxUnavailable": 2, "jobs": {"deadline": "0s", "notice": "1s"}})).await?;
    cluster.until_complete("jobs").await?;
    cluster.history(busy[0]).await?.ensure_order(&[Event::Cordoned, Event::Evicted(&pod), Event::Rebooted])
}

async fn work_waits_for_its_window_and_the_end_of_a_freeze(cluster: &Cluster, node: &str) -> Result<()> {
    // Tokyo is always nine hours ahead.
    let clock = |hours: i64| (Timestamp::now() + SignedDuration::from_hours(9 + hours)).strftime("%H:%M").to_string();
    let windows = |from, to| json!({"timeZone": "Asia/Tokyo", "open": [{"start": clock(from), "end": clock(to)}]});
    cluster.pool(&[node], json!({"windows": windows(2, 3)})).await?;
    cluster.reboot_all("nightly", &[node]).await?;
    cluster.until_reason("nightly", node, "waiting for a window").await?;
    cluster.until_node(node, "has maintenance planned", |it| it.is("MaintenancePlanned") && !it.is_cordoned()).await?;

    let (mut open, thaw) = (windows(-1, 1), format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(4)));
    open["freezes"] = json!([{"from": "2020-01-01T00:00:00Z", "until": thaw, "reason": "release"}]);
    cluster.pool(&[node], json!({"windows": open})).await?;
    cluster.until_event(node, Event::Cordoned).await?;
    assert!(Timestamp::now() >= thaw.parse()?);
    cluster.until_complete("nightly").await.map(drop)
}

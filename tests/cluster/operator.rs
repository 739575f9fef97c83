//! The operator as a process: its endpoints, and handing over to another replica.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use haulout_sandbox::Event::*;
use haulout_sandbox::{FOREVER, Kind, Operator};
use serde_json::json;

use crate::harness::Cluster;

const SHORT_LEASE: &[&str] = &["--lease-duration", "5s"];

#[tokio::test]
async fn a_standby_takes_over_in_mid_reboot_and_mid_drain_and_repeats_nothing() -> Result<()> {
    let cluster = Cluster::idle(2, false).await?;
    let first = cluster.start_operator(SHORT_LEASE).await?;
    until_leading(&cluster, &first).await?;
    let second = cluster.start_operator(SHORT_LEASE).await?;
    for replica in [&first, &second] {
        // A standby must be ready too, or a rolling update would wait for it for ever.
        cluster.until("/readyz succeeds", async || Ok(replica.get("/readyz").await.is_ok())).await?;
        assert!(replica.get("/metrics").await?.contains("# TYPE"));
    }

    // The worst moment: the reboot has been issued, and the Node shows no sign of it yet.
    let node = cluster.node("gpu-1");
    node.set_shutdown_delay(FOREVER);
    cluster.reboot_all("driver", &["gpu-1"]).await?;
    cluster.until_event("gpu-1", Started("interrupt")).await?;
    // And on the other node, the first of several waves of evictions is on its way.
    let pods: Vec<_> = (10..22).map(|number| format!("web-{number}")).collect();
    try_join_all(pods.iter().map(|pod| cluster.run_workload(pod, "gpu-2"))).await?;
    cluster.pool(&["gpu-2"], json!({})).await?;
    cluster
        .apply_spec(Kind::NODE_HOLD, "fans", json!({"nodeName": "gpu-2", "reason": "fans", "drain": "Evict"}))
        .await?;
    cluster.until_event("gpu-2", Evicted(&pods[0])).await?;
    assert!(cluster.writes()?.iter().all(|write| write.user == first.user()), "only the leader writes");
    first.kill();
    until_leading(&cluster, &second).await?;
    cluster.settle().await?;
    node.set_shutdown_delay(Duration::ZERO);

    cluster.until_rollout(Kind::NODE_WRIGHT, "driver", "complete").await?;
    cluster.settle().await?;
    let history = cluster.history("gpu-1").await?;
    let once = [Cordoned, Started("driver-apply"), Started("interrupt"), Rebooted, Uncordoned];
    assert_eq!(once.map(|event| history.count(event)), [1; 5]);

    cluster.until_in_phase(Kind::NODE_HOLD, "fans", "Held").await?;
    cluster.kubectl("delete nodehold fans").await?;
    let entries = cluster.ended_entries(None).await?;
    let of = |kind: &'static str| entries.iter().filter(move |entry| entry.text("/type") == kind);
    let evicted = of("PodEvicted").chain(of("PodPresumedEvicted"));
    let mut evicted: Vec<_> = evicted.map(|entry| entry.text("/pod").trim_start_matches("default/")).collect();
    evicted.sort();
    assert_eq!(evicted, pods, "{entries:#?}");
    let kinds = ["Cordoned", "ClaimStarted", "Drained", "StepStarted", "StepSucceeded", "Rebooted", "ClaimEnded"];
    assert_eq!(kinds.map(|kind| of(kind).count()), [2, 2, 2, 3, 3, 1, 2], "{entries:#?}");

    second.stop().await?;
    let leases = cluster.list(Kind::LEASE).await?;
    let holders: Vec<_> = leases.iter().map(|lease| lease.text("/spec/holderIdentity")).collect();
    assert_eq!(holders, [""], "SIGTERM releases the Lease");

    // A restart finds nothing to do.
    let before = cluster.writes()?;
    let _third = cluster.start_operator(&[]).await?;
    cluster.writes_across(3).await?;
    assert_eq!(cluster.writes()?[before.len()..], []);
    Ok(())
}

#[tokio::test]
async fn a_standby_lets_a_deleted_lease_run_out() -> Result<()> {
    let cluster = Cluster::idle(1, false).await?;
    let held = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600});
    cluster.apply_spec(Kind::LEASE, "haulout", held).await?;
    let standby = cluster.start_operator(SHORT_LEASE).await?;
    cluster.until("it stands by", async || Ok(standby.get("/readyz").await.is_ok())).await?;

    let deleted = Instant::now();
    cluster.kubectl("delete lease haulout --namespace haulout --wait=false").await?;
    until_leading(&cluster, &standby).await?;
    assert!(deleted.elapsed() >= Duration::from_secs(5), "it led while the holder could still write");
    Ok(())
}

async fn until_leading(cluster: &Cluster, replica: &Operator) -> Result<()> {
    let leads = async || Ok(cluster.leader()?.as_deref() == Some(replica.user()));
    cluster.until(&format!("{} leads", replica.user()), leads).await
}

//! The budget and the circuit breaker, in a pool of four.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::CHECK;
use serde_json::json;

use crate::harness::Cluster;

const POLICY: &str = "default";
const POOL: [&str; 4] = ["gpu-6", "gpu-7", "gpu-8", "gpu-9"];

/// Field case budget-02.
pub async fn cordons_stop_at_the_budget_and_then_at_the_breaker(cluster: &Cluster) -> Result<()> {
    let faults = json!({"mode": "Quarantine", "breaker": {"percent": 50, "minNodes": 1, "window": "1h"}});
    cluster.enact(POLICY, &POOL, 1, faults.clone()).await?;
    for (node, phase) in POOL.into_iter().zip(["Quarantined", "Waiting"]) {
        cluster.report_fault(node).await?;
        cluster.until_incident(node, phase).await?;
        let stored = cluster.get(Kind::NODE, node).await?;
        assert_eq!((stored.is(CHECK), stored.is_cordoned()), (true, phase == "Quarantined"), "{node}");
    }
    cluster.until_policy(POLICY, "RepairsWaiting", "True").await?;
    cluster.until_metric("fault_quarantine_event_backlog_count", &[("policy", POLICY)], 1.0).await?;

    cluster.enact(POLICY, &POOL, 4, faults).await?;
    cluster.until_incident(POOL[1], "Quarantined").await?;
    cluster.report_fault(POOL[2]).await?;
    until_tripped_by(cluster, POOL[2]).await
}

async fn until_tripped_by(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.until_saying(node, "Waiting", "circuit breaker").await?;
    let advice = cluster.until_policy(POLICY, "BreakerTripped", "True").await?;
    assert!(advice.contains("kubectl -n haulout patch configmap circuit-breaker "), "{advice}");
    assert_eq!(cluster.get(Kind::CONFIG_MAP, "circuit-breaker").await?["data"]["status"], "TRIPPED");
    assert!(!cluster.get(Kind::NODE, node).await?.is_cordoned());
    Ok(())
}

/// Field case budget-03.
pub async fn stays_tripped_until_a_person_resets_it(cluster: &Cluster) -> Result<()> {
    let [first, second, held, passing] = POOL;
    cluster.recover(first).await?;
    cluster.recover(second).await?;
    cluster.report_fault(passing).await?;
    until_tripped_by(cluster, passing).await?;
    cluster.recover(passing).await?;
    until_tripped_by(cluster, held).await?;

    cluster.kubectl(r#"-n haulout patch configmap circuit-breaker -p {"data":{"status":"CLOSED"}}"#).await?;
    cluster.until_incident(held, "Quarantined").await?;
    cluster.until_policy(POLICY, "BreakerTripped", "False").await?;
    cluster.history(passing).await?.ensure_none(&[Cordoned])?;

    for node in [first, second] {
        cluster.report_fault(node).await?;
        cluster.until_incident(node, "Quarantined").await?;
    }
    cluster.report_fault(passing).await?;
    until_tripped_by(cluster, passing).await?;
    cluster.kubectl("-n haulout delete configmap circuit-breaker --wait=false").await?;
    cluster.until_incident(passing, "Quarantined").await?;
    cluster.until_policy(POLICY, "BreakerTripped", "False").await?;
    an_empty_policy_does_little(cluster).await
}

/// Field case budget-04.
async fn an_empty_policy_does_little(cluster: &Cluster) -> Result<()> {
    for node in POOL {
        cluster.recover(node).await?;
    }
    let start = cluster.timeline().await?.revision();
    cluster.kubectl(&format!("delete fleetpolicy {POLICY}")).await?;
    cluster.apply_spec(Kind::FLEET_POLICY, POLICY, json!({})).await?;
    cluster.until_accepted(POLICY).await?;
    for node in POOL {
        cluster.report_fault(node).await?;
        cluster.until_is(Kind::NODE, node, CHECK).await?;
        cluster.history(node).await?.since(start).ensure_none(&[Cordoned])?;
    }

    cluster.apply_spec(Kind::FLEET_POLICY, POLICY, json!({"faults": {"mode": "Quarantine"}})).await?;
    cluster.until_metric("fault_quarantine_event_backlog_count", &[("policy", POLICY)], 3.0).await?;
    cluster.settle().await?;
    let timeline = cluster.timeline().await?.since(start);
    assert_eq!(POOL.iter().map(|node| timeline.on(node).count(Cordoned)).sum::<usize>(), 1);
    Ok(())
}

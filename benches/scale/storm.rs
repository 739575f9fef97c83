//! Monitors that repeat a few faults as fast as one agent acknowledges them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::fault;
use serde_json::json;

use crate::rig::{self, Monitor};

const LENGTH: Duration = Duration::from_secs(10);
const MONITORS: usize = 4;
const BATCH: usize = 100;

pub async fn run() -> Result<()> {
    let sandbox = rig::start(3).await?;
    let _operator = rig::operate(&sandbox).await?;
    for (node, distinct) in [("gpu-1", 1), ("gpu-2", 8), ("gpu-3", 64)] {
        let event = |number: usize| {
            let mut event = fault(node);
            event["entitiesImpacted"] = json!([{"entityType": "GPU", "entityValue": (number % distinct).to_string()}]);
            event
        };
        let batch = rig::batch((0..BATCH).map(event).collect())?;
        sandbox.until_object(Kind::NODE_HEALTH, node, "exists", |_| true).await?;
        let earlier = (sandbox.agent_writes()?.len(), sandbox.writes()?.len());
        let start = Instant::now();
        let flood = async |_| {
            let (mut monitor, mut sent) = (Monitor::on(&sandbox, node).await?, 0);
            while start.elapsed() < LENGTH {
                monitor.send(batch.clone()).await?;
                sent += BATCH;
            }
            anyhow::Ok(sent)
        };
        let events: usize = try_join_all((0..MONITORS).map(flood)).await?.iter().sum();
        let rate = events as f64 / start.elapsed().as_secs_f64();
        sandbox.until_incident(node, "Quarantined").await?;
        ensure!(sandbox.get(Kind::NODE_HEALTH, node).await?.faults().len() == distinct, "faults were lost");
        let (by_agent, by_operator) = (sandbox.agent_writes()?.len() - earlier.0, sandbox.writes()?.len() - earlier.1);
        println!(
            "{distinct} distinct: {rate:.0} events a second; the agent wrote {by_agent} times, the operator {by_operator}"
        );
    }
    Ok(())
}

//! One fault at a time, through a real agent, each on a node with one pod that exits at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::Method;
use haulout_sandbox::{FOREVER, manifests};
use serde_json::json;

use crate::api::{self, NODES};
use crate::rig::{self, CORDONED, Monitor};
use crate::usage::percentile;

const SAMPLES: usize = 41;
const WORKLOADS: &str = "/api/v1/namespaces/default/pods";
/// Before each fault and each bare patch, so that both meet a cluster at rest.
const REST: Duration = Duration::from_millis(200);

pub async fn run() -> Result<()> {
    let sandbox = rig::start(SAMPLES).await?;
    let (client, _operator) = (sandbox.client(), rig::operate(&sandbox).await?);
    let [mut patches, mut cordons, mut drains] = [const { Vec::new() }; 3];
    for number in 1..=SAMPLES {
        let node = format!("gpu-{number}");
        // A simulated kubelet looks only every 50 ms, so the pod's exit is reported from here.
        sandbox.node(&node).set_termination_delay(FOREVER);
        sandbox.run_workload(&node, &node).await?;
        let (mut monitor, fault) = (Monitor::on(&sandbox, &node).await?, rig::batch(vec![manifests::fault(&node)])?);
        let (mut nodes, mut pods) = (api::watch(&client, NODES).await?, api::watch(&client, WORKLOADS).await?);

        // Each watch has taken a connection, and the patch must not pay for a new one.
        tokio::try_join!(api::get(&client, "/version"), api::get(&client, "/version"))?;
        tokio::time::sleep(REST).await;
        let start = Instant::now();
        api::bare_patch(&client, &node, number).await?;
        patches.push(start.elapsed());

        tokio::time::sleep(REST).await;
        let name = format!(r#""name":"{node}""#);
        let exit = async {
            api::next_with(&mut pods, &[&name, "deletionTimestamp"]).await?;
            api::send(&client, Method::DELETE, &format!("{WORKLOADS}/{node}"), &json!({"gracePeriodSeconds": 0})).await
        };
        let stored = async {
            let cordoned = api::next_with(&mut nodes, &[&name, CORDONED]).await?;
            Ok((cordoned, api::next_with(&mut nodes, &[&name, "drain-succeeded"]).await?))
        };
        let start = Instant::now();
        let ((), _, (cordoned, drained)) = tokio::try_join!(monitor.send(fault), exit, stored)?;
        cordons.push(cordoned - start);
        drains.push(drained - start);
    }
    let patch = percentile(&mut patches, 50);
    for (what, mut times) in [("bare patch", patches), ("call to cordon", cordons), ("call to drained", drains)] {
        let (median, slow) = (percentile(&mut times, 50), percentile(&mut times, 90));
        println!("{what}: median {median:.1?}, or {:.1} patches; p90 {slow:.1?}", median.div_duration_f64(patch));
    }
    println!("writes for {SAMPLES} faults: {}", rig::tally(&sandbox.writes()?));
    Ok(())
}

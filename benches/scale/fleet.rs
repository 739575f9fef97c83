//! A fleet at rest, under a rollout, and through a relist.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::Method;
use haulout_sandbox::{Kind, Object, Operator, Sandbox, Write, manifests};
use serde_json::json;

use crate::api::{self, NODES, WORK_PODS};
use crate::rig::{self, CORDONED, Monitor, Pattern, REAL_NODE, ROLLOUT};
use crate::usage::Usage;

const ROLLOUTS: &str = "/apis/nodewright.nvidia.com/v1alpha1/nodewrights";

pub async fn run(count: usize) -> Result<()> {
    let mut sandbox = rig::start(1).await?;
    let (client, pattern) = (sandbox.client(), Pattern::take(&mut sandbox).await?);
    let nodes = pattern.multiply(&client, count).await?;
    let start = Instant::now();
    let operator = rig::operate(&sandbox).await?;
    let ready = start.elapsed();
    // The agents' reports become conditions, once.
    let started = Usage::at_rest(&operator).await?;
    println!("started: ready after {ready:.1?}; {started}");
    println!("idle: {} writes", sandbox.writes_across(2).await?.len());
    let relisted = relist(&sandbox, &operator).await?;
    println!("relisted: {}", relisted.since(&started));

    let (seconds, writes) = roll_out(&sandbox, count).await?;
    println!("rollout: {seconds:.1} s; {}", Usage::at_rest(&operator).await?.since(&relisted));
    println!("its writes: {}", rig::tally(&writes));
    operator.stop().await?;

    let pod = api::get(&client, &format!("{WORK_PODS}?limit=1")).await?["items"][0].clone();
    let run_pod = async |turn| {
        let (name, metadata) = (format!("copy-{turn}"), &pod["metadata"]);
        let metadata = json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
        api::send(&client, Method::POST, WORK_PODS, &json!({"metadata": metadata, "spec": pod["spec"]})).await?;
        rig::succeed(&client, &name).await
    };
    let patch = api::ceiling(async |turn| api::bare_patch(&client, &nodes[turn % count].name, turn).await).await?;
    let pod = api::ceiling(run_pod).await?;
    let is_pod = |write: &&Write| write.verb == "create" && write.resource == "pods";
    let pods = writes.iter().filter(is_pod).count();
    let cost = pods as f64 * pod + (writes.len() - pods) as f64 * patch;
    println!("ceiling: {:.0} Node patches a second, or {:.0} pods made and finished", 1.0 / patch, 1.0 / pod);
    println!("the rollout took {:.2} times the cost of its writes", seconds / cost);
    Ok(())
}

/// A new API server has no history, so every watch is told to list again.
async fn relist(sandbox: &Sandbox, operator: &Operator) -> Result<Usage> {
    sandbox.restart_api_server().await?;
    let log = sandbox.folder().join(format!("logs/{}.log", operator.user()));
    for plural in ["nodes", "nodehealths"] {
        let says = |line: &str| line.contains(&format!("the watch on {plural} has expired"));
        sandbox
            .until(&format!("the watch on {plural} expires"), async || Ok(fs::read_to_string(&log)?.lines().any(says)))
            .await?;
    }
    // The real node is the last of each list, so what is done about it shows that both have been read.
    sandbox.kubectl(&format!("annotate node {REAL_NODE} haulout.dev/resume=true")).await?;
    let mut passed = manifests::recovery(REAL_NODE);
    passed["checkName"] = "Relisted".into();
    Monitor::on(sandbox, REAL_NODE).await?.send(rig::batch(vec![passed])?).await?;
    let is_seen =
        |node: &Object| node.condition("Relisted").is_some() && node.annotation("haulout.dev/resume").is_none();
    sandbox.until_node(REAL_NODE, "is seen again", is_seen).await?;
    Usage::at_rest(operator).await
}

/// How many seconds it took, and what was written. Meanwhile the real node fails.
async fn roll_out(sandbox: &Sandbox, count: usize) -> Result<(f64, Vec<Write>)> {
    let (client, earlier) = (sandbox.client(), sandbox.writes()?.len());
    let _kubelets = rig::finish_work_pods(client.clone()).await?;
    let mut changes = api::watch(&client, ROLLOUTS).await?;
    let start = Instant::now();
    sandbox.apply(&rig::rollout()).await?;
    let all = format!(r#""completeNodes":"{count}/{count}""#);
    let words = [all.as_str(), r#""status":"complete""#];
    let (end, ()) = tokio::try_join!(api::next_with(&mut changes, &words), fail_meanwhile(sandbox, count))?;
    let writes = sandbox.writes()?.split_off(earlier);

    let rollout = sandbox.get(Kind::NODE_WRIGHT, ROLLOUT).await?;
    ensure!(rollout.is("Ready"), "the rollout is not Ready: {}", rollout["status"]["conditions"]);
    let label = format!("nodewright.nvidia.com%2Fstatus_{ROLLOUT}");
    let others = api::get(&client, &format!("{NODES}?labelSelector={label}!%3Dcomplete")).await?.items("/items").len();
    ensure!(others == 1, "{others} Nodes do not say that they are complete");
    Ok(((end - start).as_secs_f64(), writes))
}

async fn fail_meanwhile(sandbox: &Sandbox, count: usize) -> Result<()> {
    let mut monitor = Monitor::on(sandbox, REAL_NODE).await?;
    let own = format!("{NODES}?watch=true&fieldSelector=metadata.name%3D{REAL_NODE}");
    let mut changes = api::lines(&sandbox.client(), &own).await?;
    // By then nearly every node has a write waiting.
    tokio::time::sleep(Duration::from_millis(2 * count as u64)).await;
    let start = Instant::now();
    monitor.send(rig::batch(vec![manifests::fault(REAL_NODE)])?).await?;
    println!("a fault in mid-rollout: cordoned after {:.0?}", api::next_with(&mut changes, &[CORDONED]).await? - start);
    Ok(())
}

//! A fleet at rest, under a rollout, and through a relist.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use haulout_sandbox::{Kind, Object, Operator, Sandbox, Write, manifests};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::api::{self, NODES, ROLLOUTS, WORK_PODS};
use crate::rig::{self, CORDONED, Monitor, Pattern, REAL_NODE, ROLLOUT};
use crate::usage::{Usage, percentile};

pub async fn run(count: usize) -> Result<()> {
    // Each of these fails once in mid-rollout. A small rollout is too short for many.
    let faulty = (count / 250).clamp(1, 20);
    let mut sandbox = rig::start(faulty).await?;
    let (client, pattern) = (sandbox.client(), Pattern::take(&mut sandbox).await?);
    let nodes = pattern.multiply(&client, count).await?;
    let start = Instant::now();
    let operator = rig::operate(&sandbox).await?;
    let ready = start.elapsed();
    // The agents' reports become conditions, once.
    let started = Usage::at_rest(&operator).await?;
    println!("started: ready after {ready:.1?}; {started}");
    println!("idle: {} writes", sandbox.writes_across(2).await?.len());

    let (seconds, writes) = roll_out(&sandbox, count, faulty).await?;
    let rolled_out = Usage::at_rest(&operator).await?;
    println!("rollout: {seconds:.1} s; {}", rolled_out.since(&started));
    println!("its writes: {}", rig::tally(&writes));
    look(&sandbox, &nodes[0].name).await?;
    // Last, because the watches come back one by one, and nothing else should be timed meanwhile.
    println!("relisted: {}", relist(&sandbox, &operator).await?.since(&rolled_out));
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

/// How many seconds it took, and what was written. Meanwhile the real nodes fail.
async fn roll_out(sandbox: &Sandbox, count: usize, faulty: usize) -> Result<(f64, Vec<Write>)> {
    let (client, earlier) = (sandbox.client(), sandbox.writes()?.len());
    let _kubelets = rig::finish_work_pods(client.clone());
    let mut changes = api::watch(&client, ROLLOUTS).await?;
    let start = Instant::now();
    sandbox.apply(&rig::rollout()).await?;
    let all = format!(r#""completeNodes":"{count}/{count}""#);
    let words = [all.as_str(), r#""status":"complete""#];
    let statuses = async {
        println!("first status: after {:.1?}", api::next_with(&mut changes, &["completeNodes"]).await? - start);
        api::next_with(&mut changes, &words).await
    };
    let (end, ()) = tokio::try_join!(statuses, fail_meanwhile(sandbox, count, faulty))?;
    let writes = sandbox.writes()?.split_off(earlier);

    let rollout = sandbox.get(Kind::NODE_WRIGHT, ROLLOUT).await?;
    ensure!(rollout.is("Ready"), "the rollout is not Ready: {}", rollout["status"]["conditions"]);
    let label = format!("nodewright.nvidia.com%2Fstatus_{ROLLOUT}");
    let others = api::get(&client, &format!("{NODES}?labelSelector={label}!%3Dcomplete")).await?.items("/items").len();
    ensure!(others == faulty, "{others} Nodes do not say that they are complete");
    Ok(((end - start).as_secs_f64(), writes))
}

async fn fail_meanwhile(sandbox: &Sandbox, count: usize, faulty: usize) -> Result<()> {
    let (client, mut patches, mut cordons) = (sandbox.client(), Vec::new(), Vec::new());
    // By then nearly every node has a write waiting.
    tokio::time::sleep(Duration::from_millis(2 * count as u64)).await;
    for number in 1..=faulty {
        let node = format!("gpu-{number}");
        let mut monitor = Monitor::on(sandbox, &node).await?;
        let own = format!("{NODES}?watch=true&fieldSelector=metadata.name%3D{node}");
        let mut changes = api::lines(&client, &own).await?;
        // The watch has taken a connection, and the patch must not pay for a new one.
        api::get(&client, "/version").await?;
        let start = Instant::now();
        api::bare_patch(&client, &node, number).await?;
        patches.push(start.elapsed());

        let start = Instant::now();
        monitor.send(rig::batch(vec![manifests::fault(&node)])?).await?;
        cordons.push(api::next_with(&mut changes, &[CORDONED]).await? - start);
    }
    let (patch, cordon) = (percentile(&mut patches, 50), percentile(&mut cordons, 50));
    let ratio = cordon.div_duration_f64(patch);
    println!("{faulty} faults in mid-rollout: cordoned after {cordon:.0?} at the median, or {ratio:.1} patches");
    Ok(())
}

/// Times the commands that only read.
async fn look(sandbox: &Sandbox, node: &str) -> Result<()> {
    let start = Instant::now();
    api::send(&sandbox.client(), Method::GET, NODES, &json!({})).await?;
    let list = start.elapsed();
    println!("a bare list of the Nodes: {list:.2?}");
    for arguments in [&["status"][..], &["why", node], &["history", node]] {
        let mut command = Command::new(rig::binary());
        command.args(arguments).env("KUBECONFIG", sandbox.kubeconfig());
        let (start, output) = (Instant::now(), command.output().await?);
        let (name, time) = (arguments[0], start.elapsed());
        ensure!(output.status.success(), "haulout {name}: {}", String::from_utf8_lossy(&output.stderr));
        println!("haulout {name}: {time:.2?}, or {:.1} lists", time.div_duration_f64(list));
    }

    let (start, mut command) = (Instant::now(), Command::new(rig::binary()));
    command.args(["ui", "--no-open"]).env("KUBECONFIG", sandbox.kubeconfig()).stdout(Stdio::piped());
    let mut server = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let url = BufReader::new(server.stdout.take().context("no output")?).lines().next_line().await?;
    let browser = reqwest::Client::builder().no_proxy().build()?;
    let mut updates = browser.get(url.context("haulout ui printed no address")? + "updates").send().await?;
    while !updates.chunk().await?.context("the page was sent no view")?.ends_with(b"\n\n") {}
    let time = start.elapsed();
    println!("the page has its first view: after {time:.2?}, or {:.1} lists", time.div_duration_f64(list));
    Ok(())
}

//! Teams that each keep a rollout of their own, over the same nodes.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use haulout_sandbox::manifests::package;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde_json::json;

use crate::api::{self, ROLLOUTS};
use crate::rig::{self, Pattern};
use crate::usage::Usage;

const NODES: usize = 100;

pub async fn run(count: usize) -> Result<()> {
    let mut sandbox = rig::start(1).await?;
    let client = sandbox.client();
    let nodes = Pattern::take(&mut sandbox).await?.multiply(&client, NODES).await?;
    let (operator, _kubelets) = (rig::operate(&sandbox).await?, rig::finish_work_pods(client.clone()));
    let (idle, earlier) = (Usage::at_rest(&operator).await?, sandbox.writes()?.len());
    let api_server = || Usage::of_process(sandbox.api_server_process_id());
    let api_server_before = api_server()?;

    let (mut changes, start) = (api::watch(&client, ROLLOUTS).await?, Instant::now());
    for team in 0..count {
        let rollout = rig::rollout_of(&format!("team-{team:02}"), json!({"tuning": package("tuning")}));
        api::create(&client, ROLLOUTS, &rollout).await?;
    }
    let mut complete = BTreeSet::new();
    while complete.len() < count {
        let line = changes.try_next().await?.context("the watch ended")?;
        if line.contains(&format!(r#""completeNodes":"{NODES}/{NODES}""#)) {
            complete.insert(api::object_of(&line)?.name().to_owned());
        }
    }
    println!("complete: after {:.1?}; {}", start.elapsed(), Usage::at_rest(&operator).await?.since(&idle));
    let node = api::get(&client, &format!("{}/{}", api::NODES, nodes[0].name)).await?;
    let (seconds, size) = (api_server()?.since(&api_server_before).cpu_seconds, node.to_string().len() / 1024);
    println!("the API server: {seconds:.1} CPU s, with Nodes of {size} KiB");

    let writes = sandbox.writes()?.split_off(earlier);
    let to = |resource: &str| writes.iter().filter(|write| write.resource == resource).count() as f64;
    println!("its writes: {}", rig::tally(&writes));
    println!("{:.2} status writes for each work pod", to("nodewrights/status") / to("pods"));

    // Each pod's result takes one such write, so this is what keeping the marks costs with no operator and no pods.
    operator.stop().await?;
    let (all, params) = (Request::new(api::NODES), PatchParams::default());
    let write = async |turn: usize| {
        let patch = Patch::Strategic(json!({"metadata": {"annotations": {"example.com/turn": turn.to_string()}}}));
        let request = all.patch_subresource("status", &nodes[turn % NODES].name, &params, &patch)?;
        Ok(client.request_text(request).await.map(drop)?)
    };
    println!("one write of such a Node for each pod, alone: {:.1} s", api::ceiling(write).await? * to("pods"));
    Ok(())
}

//! Nodes are replaced, fail and recover, and rollouts come and go, for as long as it takes a leak to show.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Method;
use haulout_sandbox::manifests::package;
use haulout_sandbox::{Kind, Object, Sandbox};
use serde_json::json;

use crate::api::{self, NODES, ROLLOUTS};
use crate::rig::{self, BareNode, Pattern};
use crate::usage::Usage;

/// These are never replaced, so that what piles up on a node shows too.
const LASTING: usize = 20;
const PASSING: usize = 20;
/// In each round.
const REPLACED: usize = 5;
const ROUNDS_PER_REPORT: usize = 20;
/// A rollout's package state outlives it on each node, so the names come round again.
const ROLLOUT_NAMES: usize = 4;

const STEADY: [Kind; 6] =
    [Kind::NODE, Kind::NODE_HEALTH, Kind::NODE_REPORT, Kind::WORK_POD, Kind::CONFIG_MAP, Kind::NODE_WRIGHT];
/// These are kept for longer than any run.
const RECORD: [Kind; 3] = [Kind::INCIDENT, Kind::NODE_HISTORY, Kind::EVENT];

struct Churn {
    sandbox: Sandbox,
    pattern: Pattern,
    /// Oldest first.
    passing: VecDeque<BareNode>,
}

pub async fn run(rounds: usize, round: Duration) -> Result<()> {
    let mut sandbox = rig::start(1).await?;
    let (client, pattern) = (sandbox.client(), Pattern::take(&mut sandbox).await?);
    sandbox.only_collect_garbage().await?;
    // One check fails on more nodes than the pool has, which would trip any breaker.
    let faults = json!({"mode": "Quarantine", "breaker": {"enabled": false}});
    sandbox.apply_spec(Kind::FLEET_POLICY, "default", json!({"maxUnavailable": "100%", "faults": faults})).await?;
    let passing = pattern.multiply(&client, LASTING + PASSING).await?.split_off(LASTING).into();
    // Pods are kept for four rounds and a half, so that none is about to be deleted when they are counted.
    let operator = sandbox.start_operator(&[&format!("--keep-succeeded-pods={}s", (round * 9 / 2).as_secs())]).await?;
    let (_kubelets, mut churn) = (rig::finish_work_pods(client), Churn { sandbox, pattern, passing });

    let (mut ticks, mut first) = (tokio::time::interval(round), None);
    ticks.tick().await;
    for number in 1..=rounds {
        churn.round(number).await?;
        ticks.tick().await;
        if number % ROUNDS_PER_REPORT == 0 {
            let (steady, record) = (churn.count(&STEADY).await?, churn.count(&RECORD).await?);
            let files = fs::read_dir(format!("/proc/{}/fd", operator.process_id()))?.count();
            let series = operator.get("/metrics").await?.lines().filter(|line| !line.starts_with('#')).count();
            println!("round {number}: {}; {files} open files; {series} series", Usage::of(&operator)?);
            println!("  objects: {steady:?}\n  the record: {record:?}");
            first.get_or_insert(steady);
        }
    }
    let last = churn.count(&STEADY).await?;
    let has_grown = first.iter().flatten().any(|(kind, count)| last[kind] > count + count / 4);
    ensure!(!has_grown, "objects have piled up, from {first:?} to {last:?}");
    Ok(())
}

impl Churn {
    async fn round(&mut self, number: usize) -> Result<()> {
        let (client, Self { sandbox, pattern, passing }) = (self.sandbox.client(), self);
        let name = format!("churn-{}", number % ROLLOUT_NAMES);
        let mut tuning = package("tuning");
        tuning["version"] = format!("1.0.{number}").into();
        api::create(&client, ROLLOUTS, &rig::rollout_of(&name, json!({"tuning": tuning}))).await?;
        sandbox.until_rollout(Kind::NODE_WRIGHT, &name, "complete").await?;
        api::send(&client, Method::DELETE, &format!("{ROLLOUTS}/{name}"), &json!({})).await?;

        // Of the nodes that go, two are quarantined, two have recovered, and one was always well.
        let going: Vec<_> = passing.drain(..REPLACED).collect();
        let is_cordoned = |node: &Object| node["spec"]["unschedulable"] == true;
        for (index, node) in going.iter().enumerate().take(4) {
            pattern.fail(&client, node).await?;
            sandbox.until_node(&node.name, "is cordoned", is_cordoned).await?;
            if index % 2 == 0 {
                pattern.recover(&client, node).await?;
                sandbox.until_node(&node.name, "is back", |node| !is_cordoned(node)).await?;
            }
        }
        for (index, node) in going.iter().enumerate() {
            api::send(&client, Method::DELETE, &format!("{NODES}/{}", node.name), &json!({})).await?;
            passing.push_back(pattern.add(&client, LASTING + PASSING + number * REPLACED + index).await?);
        }
        Ok(())
    }

    async fn count(&self, kinds: &[Kind]) -> Result<BTreeMap<String, usize>> {
        let mut counts = BTreeMap::new();
        for kind in kinds {
            counts.insert(kind.to_string(), self.sandbox.list(*kind).await?.len());
        }
        Ok(counts)
    }
}

//! What users and monitors do meanwhile. Each story waits for its outcome, so a lost event or a stuck claim fails it.

use anyhow::{Result, ensure};
use fastrand::Rng;
use haulout_sandbox::manifests::{self, CHECK, object, rebooting_package, workload};
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use super::verdict::{Intent, is_closed};
use super::{BUDGET, Host, Trial, linger};

pub const ROLLOUTS: [&str; 2] = ["driver", "firmware"];
/// The check of the events that only show whether events get lost.
const CANARY: &str = "Canary";

/// Rolls out one version after another. Every second wave has two rollouts, which share outages.
pub async fn roll_out(trial: &Trial) -> Result<()> {
    for wave in (1..).take_while(|_| !trial.is_calm.get()) {
        let names = &ROLLOUTS[..1 + wave % 2];
        for name in names {
            let mut package = rebooting_package(name);
            package["version"] = format!("1.0.{wave}").into();
            let spec = json!({"interruptionBudget": {"count": BUDGET}, "packages": {*name: package}});
            apply(trial, &object(Kind::NODE_WRIGHT, name, spec)).await?;
        }
        for name in names {
            until_complete(trial, name).await?;
            trial.count("rollouts completed", 1);
        }
    }
    Ok(())
}

/// Each namesake starts the rollout afresh. So while mishaps go on, it need only keep moving.
async fn until_complete(trial: &Trial, name: &str) -> Result<()> {
    let is_complete = |it: &Object| it.is("Ready") && it.is_observed();
    let mut last = Value::Null;
    loop {
        let was_calm = trial.is_calm.get();
        let has_moved = |it: &Object| is_complete(it) || !was_calm && it["status"]["nodeStatus"] != last;
        let rollout = trial.until_object(Kind::NODE_WRIGHT, name, "has moved on", has_moved).await?;
        if is_complete(&rollout) {
            return Ok(());
        }
        last = rollout["status"]["nodeStatus"].clone();
    }
}

/// Gives each node in service a pod to drain. Some never become Ready, as if they were slow to start.
pub async fn run_workloads(trial: &Trial, mut rng: Rng) -> Result<()> {
    const SLOW: &str = "images.invalid/slow";
    trial.hosts.iter().for_each(|host| trial.cluster.node(&host.name).set_pullable(SLOW, false));
    while !trial.is_calm.get() {
        let both =
            async || Ok(Some((trial.cluster.list(Kind::WORKLOAD).await?, trial.cluster.list(Kind::NODE).await?)));
        let (pods, nodes) = trial.insist("pods and nodes are listed", both).await?;
        let is_busy = |node: &Object| pods.iter().any(|pod| pod.text("/spec/nodeName") == node.name());
        for node in nodes.iter().filter(|node| !node.is_cordoned() && !is_busy(node)) {
            let mut pod = workload(&format!("job-{:08x}", rng.u32(..)), node.name());
            if rng.bool() {
                pod["spec"]["containers"][0]["image"] = SLOW.into();
            }
            // Not tried again: the node may be out by then.
            trial.cluster.apply(&pod).await.ok();
        }
        linger(&mut rng, 1.0).await;
    }
    Ok(())
}

/// All that is reported about one node, and about each machine that takes its name.
pub async fn monitor(trial: &Trial, host: &Host, mut rng: Rng) -> Result<()> {
    loop {
        let (canaries, repairs) = (send_canaries(trial, host, rng.fork()), need_repairs(trial, host, rng.fork()));
        tokio::select! {
            done = async { tokio::try_join!(canaries, repairs) } => done.map(drop)?,
            () = host.lost.notified() => {
                trial.until("the lost node is replaced", async || Ok(!host.is_absent.get())).await?;
                continue;
            }
        }
        return Ok(());
    }
}

/// P7: opens minor faults and clears them again, and often kills the agent the moment that it has acknowledged one.
async fn send_canaries(trial: &Trial, host: &Host, mut rng: Rng) -> Result<()> {
    while !trial.is_calm.get() {
        let tags: Vec<_> = (0..rng.usize(2..=4)).map(|_| format!("{:08x}", rng.u32(..))).collect();
        for is_open in [true, false] {
            let _unpublished = host.unpublished.read().await;
            for tag in &tags {
                send(trial, host, canary(host, tag, is_open)).await?;
                if rng.u8(..16) == 0 && trial.cluster.node(&host.name).restart_agent()? {
                    trial.count("kill -9 of an agent, as it acknowledged", 1);
                }
            }
            // The agent publishes its whole state, so what shows the last event must show them all.
            let health = until_published(trial, host, &tags[tags.len() - 1], is_open).await?;
            let lost: Vec<_> = tags.iter().filter(|tag| shows(&health, tag) != is_open).collect();
            ensure!(lost.is_empty(), "P7: {} acknowledged events about {lost:?}, and has {health:?}", host.name);
        }
        linger(&mut rng, 2.0).await;
    }
    Ok(())
}

/// One fault or request at a time, so that any repair's reboot can be laid to exactly one of them.
async fn need_repairs(trial: &Trial, host: &Host, mut rng: Rng) -> Result<()> {
    let node = host.name.as_str();
    while !trial.is_calm.get() {
        let from = trial.insist("the timeline is read", async || trial.cluster.timeline().await.map(Some)).await?;
        let name = format!("repair-{:08x}", rng.u32(..));
        trial.intents.borrow_mut().push(Intent::new(node, &name, from.revision()));
        match rng.u8(..4) {
            0 => request_reboot(trial, node, &name).await?,
            1 => have_fault(trial, host, &name, Some(&mut rng)).await?,
            _ => have_fault(trial, host, &name, None).await?,
        }
        // Repairs come first, so rollouts need these gaps.
        for _ in (0..10).take_while(|_| !trial.is_calm.get()) {
            linger(&mut rng, 2.0 + trial.plan.pause * 1.5).await;
        }
    }
    Ok(())
}

async fn request_reboot(trial: &Trial, node: &str, name: &str) -> Result<()> {
    trial.note(&format!("{node}: RebootNode {name}"));
    apply(trial, &object(Kind::REBOOT_NODE, name, json!({"nodeName": node}))).await?;
    let has_ended = |request: &Object| !request.text("/status/completionTime").is_empty();
    let request = trial.until_object(Kind::REBOOT_NODE, name, "has ended", has_ended).await?;
    trial.count(if request.is("NodeReady") { "RebootNodes that succeeded" } else { "RebootNodes that failed" }, 1);
    Ok(())
}

/// The fault ends after its repair, or by itself at a moment that `fleeting` picks.
async fn have_fault(trial: &Trial, host: &Host, intent: &str, fleeting: Option<&mut Rng>) -> Result<()> {
    let (node, machine) = (host.name.as_str(), trial.cluster.node(&host.name));

    trial.note(&format!("{node}: fault {intent}"));
    let unpublished = host.unpublished.read().await;
    let first_boot = machine.boot_id()?;
    send(trial, host, manifests::fault(node)).await?;
    if machine.boot_id()? != first_boot {
        // It may have been taken in both boots, and a fault that outlives a reboot is rightly repaired again.
        trial.intents.borrow_mut().iter_mut().filter(|it| it.name == intent).for_each(|it| it.may_recur = true);
    }
    let has_fault = |health: &Object| health.faults().iter().any(|fault| fault["event"]["checkName"] == CHECK);
    trial.until_object(Kind::NODE_HEALTH, node, "shows the acknowledged fault (P7)", has_fault).await?;
    drop(unpublished);

    match fleeting {
        Some(rng) => linger(rng, 3.0).await,
        None => {
            // Until then, the monitor's silence is the operator's chance to reboot again.
            let awaits_us = |it: &Object| ["AwaitingRecovery", "NeedsPerson"].contains(&it.phase());
            let is_repaired = async || Ok(trial.cluster.about(Kind::INCIDENT, node).await?.iter().any(awaits_us));
            trial.until(&format!("the incident on {node} awaits a recovery"), is_repaired).await?;
        }
    }

    trial.note(&format!("{node}: recovery from {intent}"));
    let unpublished = host.unpublished.read().await;
    send(trial, host, manifests::recovery(node)).await?;
    trial.until_object(Kind::NODE_HEALTH, node, "shows the acknowledged recovery (P7)", |it| !has_fault(it)).await?;
    drop(unpublished);
    // The condition shows that the operator has heard of the recovery, and so will open no incident late.
    let has_heard = |it: &Object| it.condition(CHECK).is_some() && !it.is(CHECK);
    trial.until_object(Kind::NODE, node, "has lost the fault's condition", has_heard).await?;
    until_incidents_close(trial, node).await?;
    trial.count("fatal faults", 1);
    Ok(())
}

pub async fn until_incidents_close(trial: &Trial, node: &str) -> Result<()> {
    let are_closed = async || Ok(trial.cluster.about(Kind::INCIDENT, node).await?.iter().all(is_closed));
    trial.until(&format!("the incidents on {node} are closed"), are_closed).await
}

pub async fn apply(trial: &Trial, manifest: &Value) -> Result<()> {
    let what = format!("{} {} is applied", manifest["kind"], manifest["metadata"]["name"]);
    trial.insist(&what, async || trial.cluster.apply(manifest).await.map(Some)).await
}

/// A minor fault that `tag` tells from all others, or the event that clears it.
pub fn canary(host: &Host, tag: &str, is_open: bool) -> Value {
    json!({
        "version": 1,
        "agent": "injection",
        "componentClass": "GPU",
        "checkName": CANARY,
        "nodeName": host.name,
        "isHealthy": !is_open,
        "entitiesImpacted": [{"entityType": "TAG", "entityValue": tag}],
    })
}

/// Sends an event, stamped by the node's clock, once.
pub async fn offer(trial: &Trial, host: &Host, mut event: Value) -> Result<()> {
    event["generatedTimestamp"] = json!(trial.clocks.now(&host.name)?);
    let socket = trial.cluster.node(&host.name).socket();
    Ok(haulout_agent::client::report(&socket, vec![serde_json::from_value(event)?]).await?)
}

/// Sends an event until it is acknowledged, as a monitor must.
pub async fn send(trial: &Trial, host: &Host, event: Value) -> Result<()> {
    let what = format!("the agent on {} acknowledges", host.name);
    trial.insist(&what, async || offer(trial, host, event.clone()).await.map(Some)).await?;
    trial.count("events acknowledged", 1);
    Ok(())
}

pub async fn until_published(trial: &Trial, host: &Host, tag: &str, is_open: bool) -> Result<Object> {
    let what = format!("shows the acknowledged {} of {tag} (P7)", if is_open { "fault" } else { "end" });
    trial.until_object(Kind::NODE_HEALTH, &host.name, &what, |health| shows(health, tag) == is_open).await
}

pub fn tagged<'a>(health: &'a Object, tag: &str) -> Option<&'a Value> {
    health.faults().iter().find(|fault| fault["event"]["entitiesImpacted"][0]["entityValue"] == tag)
}

fn shows(health: &Object, tag: &str) -> bool {
    tagged(health, tag).is_some()
}

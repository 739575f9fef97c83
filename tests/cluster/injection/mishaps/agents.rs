//! Mishaps of a node, its disk, its clock and its agent.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use haulout_sandbox::{FOREVER, Kind, Object};
use jiff::{SignedDuration, Timestamp};

use crate::injection::work::{self, canary, offer, send, tagged, until_published};
use crate::injection::{Host, PATIENCE, Trial, linger};

pub async fn kill(trial: &Trial, rng: &mut Rng) -> Result<()> {
    let any = async || trial.cluster.node(&trial.hosts[rng.usize(..trial.hosts.len())].name).restart_agent();
    trial.until("an agent is killed", any).await
}

/// Steps one node's clock by hours, for its kubelet, its agent and its monitors. The others' are put right.
pub async fn skew_clock(trial: &Trial, host: &Host, rng: &mut Rng) -> Result<()> {
    // More often behind, which is the direction in which things seem to have timed out.
    let skew = SignedDuration::from_mins(rng.i64(60..=180) * if rng.u8(..3) == 0 { 1 } else { -1 });
    for other in &trial.hosts {
        let skew = if other.name == host.name { skew } else { SignedDuration::ZERO };
        trial.clocks.set(&other.name, skew)?;
        trial.cluster.node(&other.name).set_clock_skew(skew);
    }
    trial.note(&format!("the clock of {} is off by {skew:#}", host.name));

    let observe = async {
        let _unpublished = host.unpublished.read().await;
        let (before, health) = (Timestamp::now(), round_trip(trial, host, "clock").await?);
        let stamp = tagged(&health, "clock").and_then(|fault| fault["firstSeen"].as_str()).context("no firstSeen")?;
        let is_skewed = (before..=Timestamp::now()).contains(&(stamp.parse::<Timestamp>()? - skew));
        ensure!(is_skewed, "the agent's clock reads {stamp}, so it has not been set");
        Ok(())
    };
    tokio::select! {
        observed = observe => observed,
        () = host.lost.notified() => Ok(()),
    }
}

/// The ledger's next version goes to `/dev/full`, so the error is the kernel's own ENOSPC.
pub async fn fill_disk(trial: &Trial, host: &Host, rng: &mut Rng) -> Result<()> {
    let next = trial.cluster.node(&host.name).state_dir().join("state.json.new");
    trial.until("the agent is between two writes", async || Ok(symlink("/dev/full", &next).is_ok())).await?;
    let answer = async || match offer(trial, host, canary(host, "full", true)).await {
        Err(error) if !error.to_string().contains("No space left") => Err(error),
        answer => Ok(Some(answer)),
    };
    let answer = trial.insist("the agent says that its disk is full", answer).await?;
    ensure!(answer.is_err(), "P7: {} acknowledged an event that it could not store", host.name);
    linger(rng, trial.plan.pause).await;
    Ok(fs::remove_file(next)?)
}

/// The agent must refuse a torn state file, and once a person has moved it away, go on from what it had published.
pub async fn corrupt_state(trial: &Trial, host: &Host) -> Result<()> {
    let node = trial.cluster.node(&host.name);
    // What is only on the disk is lost with it, as documented.
    let _all_published = host.unpublished.write().await;
    send(trial, host, canary(host, "survivor", true)).await?;
    let before = until_published(trial, host, "survivor", true).await?;

    node.set_agent_enabled(false)?;
    let file = node.state_dir().join("state.json");
    let mut torn = fs::read(&file)?;
    torn.truncate(torn.len() / 2);
    fs::write(&file, &torn)?;
    for segment in fs::read_dir(node.state_dir().join("journal"))? {
        fs::write(segment?.path(), &torn)?;
    }
    let outcome = tokio::time::timeout(PATIENCE, node.run_agent()).await.ok();
    let last_words = outcome.and_then(Result::err).context("the agent accepts a corrupt state file")?;
    ensure!(last_words.to_string().contains("corrupt"), "the agent does not say what is wrong: {last_words:#}");
    ensure!(fs::read(&file)? == torn, "the agent has overwritten a corrupt state file");
    fs::remove_file(&file)?;
    node.set_agent_enabled(true)?;

    let after = round_trip(trial, host, "afresh").await?;
    let is_kept = before.faults().iter().all(|old| after.faults().contains(old));
    ensure!(is_kept, "P7: published faults went with the state file: {before:?} became {after:?}");
    send(trial, host, canary(host, "survivor", false)).await?;
    until_published(trial, host, "survivor", false).await.map(drop)
}

/// The next node that the operator reboots never returns. In the end a person deletes it, and a namesake joins.
pub async fn lose_node(trial: &Trial, rng: &mut Rng) -> Result<()> {
    let machine = |host: &Host| trial.cluster.node(&host.name);
    let set_downtimes = |except: &str, downtime| {
        trial.hosts.iter().filter(|host| host.name != except).for_each(|host| machine(host).set_downtime(downtime));
    };
    // One that is down already may be past the point of return.
    trial.until("every node is up", async || Ok(!trial.hosts.iter().any(|host| machine(host).is_down()))).await?;
    set_downtimes("", FOREVER);
    let fallen = async || Ok(trial.hosts.iter().find(|host| machine(host).is_down()));
    let host = trial.insist("a node goes down", fallen).await?;
    let name = host.name.as_str();
    set_downtimes(name, Duration::from_secs(1));
    host.is_absent.set(true);
    host.lost.notify_waiters();
    trial.note(&format!("{name} will not return"));
    // Mostly brief, and now and then for longer than the operator waits for a reboot.
    tokio::time::sleep(Duration::from_secs_f64(rng.f64().powi(2) * trial.plan.absence)).await;

    let node = trial.until_object(Kind::NODE, name, "exists", |_| true).await?;
    trial.note(&format!("{name} is deleted; its record was {:?}", node.annotation("haulout.dev/record")));
    for command in [
        format!("delete node {name} --ignore-not-found"),
        // The garbage collector would, but only after 40 s.
        format!("delete pods --all-namespaces --field-selector=spec.nodeName={name} --force --wait=false"),
    ] {
        trial.insist(&command, async || trial.cluster.kubectl(&command).await.map(Some)).await?;
    }
    work::until_incidents_close(trial, name).await?;
    let has_ended = |request: &Object| !request.text("/status/completionTime").is_empty();
    let have_ended = async || Ok(trial.cluster.about(Kind::REBOOT_NODE, name).await?.iter().all(has_ended));
    trial.until(&format!("the RebootNodes of {name} have ended"), have_ended).await?;

    fs::remove_dir_all(machine(host).state_dir())?;
    machine(host).set_downtime(Duration::from_secs(1));
    let is_new = |health: &Object| health["spec"]["nodeUID"] != node["metadata"]["uid"];
    trial.until_object(Kind::NODE_HEALTH, name, "is the namesake's", is_new).await?;
    host.is_absent.set(false);
    Ok(())
}

/// Opens a fault and clears it again. Returns the `NodeHealth` that showed it.
async fn round_trip(trial: &Trial, host: &Host, tag: &str) -> Result<Object> {
    send(trial, host, canary(host, tag, true)).await?;
    let health = until_published(trial, host, tag, true).await?;
    send(trial, host, canary(host, tag, false)).await?;
    until_published(trial, host, tag, false).await?;
    Ok(health)
}

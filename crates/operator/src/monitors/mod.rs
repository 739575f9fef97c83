//! The monitors that run in the operator: Kubernetes objects, Slurm's drains, clouds' notices and BMCs. Also the node
//! labels that NVSentinel's own monitors select on.
//!
//! ```text
//! objects, slurm, cloud ─┐          ┌─► decide ─► post ─► hub ─► NodeReport
//!                        ├─► board ─┼─► status ─► FleetPolicy
//! roster ────────────────┘          └─► labels ─► Node
//! ```
//!
//! Sources only say what they see now. What to send is the difference between that and the `NodeReport`s, which are the
//! one memory of what is open. So a source may start afresh at any time, as all do when a setting or the leader changes.

mod bmc;
mod board;
mod cloud;
mod decide;
mod follow;
mod labels;
mod objects;
mod post;
mod roster;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use haulout_api::fleet_policy::{MonitorMode, WatchedResource};
use haulout_health::Monitor;
use haulout_providers::{Environment, Sensors};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::board::{Board, BoardWriter, Roster, Source, SourceReport};
use self::objects::{Inspector, Policy, Slurm};
use crate::ingest::{Outbox, Prepared, Reports};

/// Runs for as long as this replica leads. It ends only by failing.
///
/// They share the hub's watches of `FleetPolicy` and `NodeReport`, so that monitors which are not set cost nothing.
pub async fn run(reports: Reports, outbox: Outbox) -> anyhow::Error {
    let board = watch::Sender::default();
    tokio::select! {
        failed = supervise(&reports, &board) => failed,
        () = post::run(&reports, &outbox, board.subscribe()) => anyhow!("the cluster monitors lost their view of NodeReports"),
        () = status::run(&reports, board.subscribe()) => anyhow!("the cluster monitors lost their view of FleetPolicies"),
    }
}

/// Keeps running the sources that the policies ask for, and no others.
async fn supervise(reports: &Reports, board: &watch::Sender<Board>) -> anyhow::Error {
    let (mut policies, mut tasks, mut in_force) = (reports.policies.subscribe(), JoinSet::new(), None);
    loop {
        let pools: Option<Vec<_>> = {
            let policies = policies.borrow_and_update();
            policies.is_complete().then(|| policies.all().cloned().collect())
        };
        let settings = pools.as_deref().map(settings);
        if settings != in_force {
            tasks.shutdown().await;
            tasks = start(reports, board, &pools.unwrap_or_default());
            in_force = settings;
        }
        tokio::select! {
            changed = policies.changed() => if let Err(error) = changed { return error.into() },
            Some(Err(panicked)) = tasks.join_next() => return anyhow!(panicked).context("a monitor failed"),
        }
    }
}

/// All that the sources depend on. The agents' monitors are no part of it.
fn settings(pools: &[Arc<Prepared>]) -> Vec<impl PartialEq + use<>> {
    let of = |pool: &Arc<Prepared>| {
        let monitors = pool.monitors.clone();
        let ours = (monitors.objects, monitors.slurm, monitors.cloud_notices, monitors.bmc, monitors.labels);
        (pool.name.clone(), pool.selector.clone(), pool.redfish.clone(), ours)
    };
    pools.iter().map(of).collect()
}

fn start(reports: &Reports, board: &watch::Sender<Board>, pools: &[Arc<Prepared>]) -> JoinSet<()> {
    let mut fresh = Board::default();
    // Policies that look at the same objects share one watch.
    let mut watches = BTreeMap::<WatchedResource, Vec<(BoardWriter, Inspector)>>::new();
    let (mut clouds, mut bmcs, mut labelled) = (Vec::new(), Vec::new(), BTreeMap::new());
    for pool in pools {
        let monitors = &pool.monitors;
        let is_on = |monitor| monitors.mode(monitor) != MonitorMode::Off;
        let outlooks = fresh.pools.entry(pool.name.clone()).or_default();
        let mut place = |source: Source| {
            outlooks.insert(source.clone(), SourceReport::default());
            BoardWriter { board: board.clone(), pool: pool.name.clone(), source }
        };
        // Only a policy that compiles is ever in force.
        for policy in monitors.objects.policies.iter().filter(|it| it.mode != Some(MonitorMode::Off)) {
            if is_on(Monitor::Objects)
                && let Ok(inspector) = Policy::new(policy).map(Box::new).map(Inspector::Policy)
            {
                let place = place(Source::Objects(policy.name.clone()));
                watches.entry(policy.resource.clone()).or_default().push((place, inspector));
            }
        }
        if is_on(Monitor::Slurm)
            && let (Some(pods), Ok(slurm)) = (monitors.slurm.pods(), Slurm::new(&monitors.slurm))
        {
            watches.entry(pods).or_default().push((place(Source::Slurm), Inspector::Slurm(slurm)));
        }
        let notices = &monitors.cloud_notices;
        if is_on(Monitor::CloudNotices) && (notices.aws.is_some() || notices.gcp.is_some()) {
            clouds.push((place(Source::CloudNotices), notices.clone()));
        }
        if let Some(redfish) = pool.redfish.clone().filter(|_| is_on(Monitor::Bmc)) {
            bmcs.push((place(Source::Bmc), redfish));
        }
        if let Some(Ok(rules)) = monitors.labels.as_ref().map(labels::Rules::new) {
            place(Source::Labels);
            labelled.insert(pool.name.clone(), rules);
        }
    }

    let is_idle = fresh.pools.values().all(BTreeMap::is_empty);
    fresh.roster = if is_idle { Roster::Unneeded } else { Roster::Pending };
    board.send_replace(fresh);
    let (mut tasks, labelled) = (JoinSet::new(), Arc::new(labelled));
    if !is_idle {
        tasks.spawn(roster::run(reports.clone(), board.clone(), labelled.clone()));
    }
    if !labelled.is_empty() {
        tasks.spawn(labels::run(reports.cluster.clone(), board.clone(), labelled));
    }
    for (resource, inspectors) in watches {
        tasks.spawn(objects::run(reports.cluster.client.clone(), resource, inspectors));
    }
    for (place, settings) in clouds {
        tasks.spawn(cloud::run(place, settings, Environment::of_process()));
    }
    for (place, settings) in bmcs {
        tasks.spawn(bmc::run(place, Sensors::new(settings, reports.cluster.own(), Environment::of_process())));
    }
    tasks
}

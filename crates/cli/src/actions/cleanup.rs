//! `haulout cleanup`: removes what an operator that has gone for good has left behind.
//!
//! It keeps no state of its own. Whatever an interrupted run has not removed is found again by the next.

mod inventory;
mod removal;
mod steps;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use haulout_k8s::keys;
use haulout_k8s::leadership::Leadership;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use self::inventory::Inventory;
pub use self::removal::Removal;
use super::step::{ActionOptions, say, tell};
use crate::connection::{Connection, node_name, refusal};
use crate::output::Output;
use crate::screen::{counted, listed, some_of};

const ADVICE: &str = "run `helm uninstall` first, or stop it by other means";
const LEASE_PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Options {
    /// Return this node to service even if it is faulty, half updated or held. Repeat it, or use commas
    #[arg(long, value_name = "NODE", value_parser = node_name, value_delimiter = ',')]
    return_to_service: Vec<String>,
    #[command(flatten)]
    manner: ActionOptions,
}

pub async fn run(Options { return_to_service, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let (client, mut warnings) = (connection.client().await?, Vec::new());
    match ensure_no_operator(&client).await {
        // A person may well want to look before they uninstall.
        Err(error) if manner.is_dry_run() => warnings.push(format!("{error:#}")),
        checked => checked?,
    }
    let named = BTreeSet::from_iter(return_to_service);
    let inventory = Inventory::take(&client, connection.namespace.as_deref(), &named).await?;
    let unknown: Vec<_> = named.iter().filter(|name| !inventory.nodes.contains_key(*name)).collect();
    ensure!(unknown.is_empty(), "there is no node {}; see `kubectl get nodes`", listed(unknown));

    let peers = [("NodeWright", &inventory.others.nodewright), ("NVSentinel", &inventory.others.nvsentinel)];
    warnings.extend(peers.into_iter().filter_map(|(peer, namespace)| {
        Some(format!("{peer} is running in the namespace {}, so its marks and finalizers stay", namespace.as_ref()?))
    }));
    tell(|screen| screen.warnings(&warnings));

    let mut notes = notes(&inventory);
    notes.iter_mut().for_each(|note| connection.flags().add_to(note));
    let steps = steps::all(inventory);
    if steps.is_empty() {
        say(Output::default(), |screen| screen.line("There is nothing to remove."));
    }
    let is_complete = manner.perform_each("Clean up", &client, steps, ensure_no_operator(&client)).await?;
    tell(|screen| notes.into_iter().for_each(|note| screen.line(note)));
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// An operator would put its marks back, and take our uncordon for a person's. Every namespace counts, because a wrong
/// `-n` must not hide one.
async fn ensure_no_operator(client: &Client) -> Result<()> {
    // Nobody leads during a restart.
    let ours = ListParams::default().labels(&format!("{}={}", keys::APP_NAME, keys::HAULOUT));
    let deployments = Api::<Deployment>::all(client.clone()).list(&ours).await;
    let deployments = deployments.map_err(refusal).context("cannot list deployments")?;
    if let Some(it) = deployments.iter().find(|it| it.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0))) {
        let (name, namespace) = (it.name_any(), it.namespace().unwrap_or_default());
        bail!("deployment/{name} in the namespace {namespace} runs the operator; {ADVICE}");
    }

    // Helm takes the operator's rights away before it can release its Lease. So one that nobody renews is waited out.
    let (first, began) = (held_leases(client).await?, Instant::now());
    let mut held = first.clone();
    if !held.is_empty() {
        tell(|screen| screen.line("Waiting up to a minute for the operator's Lease to run out."));
    }
    while let Some((namespace, leader, _)) = held.first() {
        ensure!(
            held.is_subset(&first) && began.elapsed() < LEASE_PATIENCE,
            "the operator {leader} still leads in the namespace {namespace}; {ADVICE}"
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
        held = held_leases(client).await?;
    }
    Ok(())
}

/// The namespace, the leader and the version of each.
async fn held_leases(client: &Client) -> Result<BTreeSet<(String, String, Option<String>)>> {
    let held = inventory::leases(client).await?.into_iter().filter_map(|lease| {
        let Leadership { namespace, leader, .. } = Leadership::read(&lease, jiff::Timestamp::now());
        Some((namespace, leader?, lease.resource_version()))
    });
    Ok(held.collect())
}

/// What stays on purpose.
fn notes(inventory: &Inventory) -> Vec<String> {
    let mut notes = Vec::new();
    let with_state = inventory.nodes.values().filter(|node| node.has_package_state).count();
    if with_state > 0 {
        notes.push(format!(
            "The package state (nodeState_*) stays on {}, so that a later install or NodeWright runs no step again.",
            counted(with_state, "node")
        ));
    }
    if !inventory.counts.is_empty() {
        let counts = listed(inventory.counts.iter().map(|(kind, count)| format!("{count} {kind}")));
        notes.push(format!(
            "Custom resources stay until you delete their CRDs, and so do their ConfigMaps. Found: {counts}."
        ));
    }
    let kept: Vec<_> = inventory.nodes.iter().filter(|(_, it)| it.cleanup.is_kept).map(|(name, _)| name).collect();
    if !kept.is_empty() {
        notes.push(format!(
            "These nodes keep all their marks: {}. When one is fit for work, run \
             `haulout cleanup --return-to-service NODE`.",
            some_of(kept.iter(), 20)
        ));
    }
    notes
}

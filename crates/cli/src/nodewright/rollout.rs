//! The commands that change a rollout's own object.

use std::time::Duration;

use anyhow::{Context, Result};
use haulout_api::{NodeWright, Skyhook};
use haulout_k8s::keys;
use haulout_k8s::rollout::{RolloutObject, RolloutStatusExt, Surroundings, resource};
use haulout_planner::{Group, Rollout, RolloutKey};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{Session, object_name, say, warn};
use crate::connection::refusal;
use crate::output::Consent;

/// How long the operator gets to show that it has seen a reset of the batches.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

pub(super) fn kind(group: Group) -> String {
    resource(group).kind
}

/// As in `NodeWright "base"`.
pub(super) fn title(key: &RolloutKey) -> String {
    format!("{} {:?}", kind(key.group), key.name)
}

/// The rollout that the operator acts on under `name`.
pub(super) async fn find(client: &Client, name: &str) -> Result<Option<RolloutObject>> {
    let found = match Api::<NodeWright>::all(client.clone()).get_opt(name).await {
        Ok(None) => Api::<Skyhook>::all(client.clone()).get_opt(name).await.map(|it| it.map(RolloutObject::from)),
        found => found.map(|it| it.map(RolloutObject::from)),
    };
    found.map_err(refusal).with_context(|| format!("cannot read the rollout {name}"))
}

pub(super) async fn get(client: &Client, name: &str) -> Result<RolloutObject> {
    let missing = || format!("there is no NodeWright or Skyhook named {name}; see `kubectl get nodewrights,skyhooks`");
    find(client, name).await?.with_context(missing)
}

/// The rollout as the planner reads it, after a word on whatever keeps it from running.
pub(super) fn introduce(object: &RolloutObject) -> Result<Rollout> {
    let rollout = object.to_rollout(&Surroundings::default());
    say(&format!("{}: {}", kind(object.group), object.name()))?;
    let hindrances = [
        (rollout.paused, "paused, so nothing runs until you resume it"),
        (rollout.disabled, "disabled, so nothing runs until you enable it"),
        (object.is_superseded(), "superseded, so nothing runs until you edit its spec"),
    ];
    hindrances.iter().filter(|(holds, _)| *holds).for_each(|(_, what)| warn(&format!("{} is {what}", object.name())));
    Ok(rollout)
}

fn api(client: &Client, object: &RolloutObject) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &resource(object.group))
}

pub(super) struct Switch {
    verb: &'static str,
    annotation: &'static str,
    value: Option<&'static str>,
}

impl Switch {
    pub const PAUSE: Self = Self { verb: "pause", annotation: "pause", value: Some("true") };
    pub const RESUME: Self = Self { verb: "resume", annotation: "pause", value: None };
    pub const DISABLE: Self = Self { verb: "disable", annotation: "disable", value: Some("true") };
    pub const ENABLE: Self = Self { verb: "enable", annotation: "disable", value: None };
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The NodeWright or Skyhook
    #[arg(value_parser = object_name)]
    pub rollout: String,
    #[command(flatten)]
    pub consent: Consent,
}

impl Target {
    pub async fn flip(self, Switch { verb, annotation, value }: Switch, session: &Session) -> Result<()> {
        let object = get(&session.client, &self.rollout).await?;
        let title = title(&object.key());
        if session.dry_run {
            return say(&format!("[dry-run] Would {verb} {title}"));
        }
        self.consent.ask(&format!("This will {verb} {title}. Continue?"))?;
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {keys::prefixed(object.group, annotation): value}}}));
        let patched = api(&session.client, &object).patch(object.name(), &PatchParams::default(), &patch).await;
        patched.map_err(refusal).with_context(|| format!("cannot {verb} {title}"))?;
        say(&format!("{title} {verb}d"))
    }
}

#[derive(clap::Args)]
pub(super) struct BatchReset {
    #[command(flatten)]
    target: Target,
    /// Accepted for NodeWright's sake. Haulout works each node's status out afresh, so none is stale
    #[arg(long)]
    clear_stale_erroring: bool,
}

impl BatchReset {
    pub async fn run(self, session: &Session) -> Result<()> {
        let object = get(&session.client, &self.target.rollout).await?;
        introduce(&object)?;
        for (name, compartment) in &object.status.compartment_statuses {
            let state = &compartment.batch_state;
            let (batch, completed, failed) = (state.current_batch, state.completed_nodes, state.failed_nodes);
            let stopped = if state.should_stop { ", stopped" } else { "" };
            say(&format!("  - {name}: batch {batch}, {completed} completed, {failed} failed{stopped}"))?;
        }
        if self.clear_stale_erroring {
            say("No node's status is stale. To retry one that is erroring, use `package rerun`")?;
        }
        if session.may_write(self.target.consent, "Every compartment will go on from its first batch. Continue?")? {
            reset_status(&session.client, &object, json!({"compartmentStatuses": null})).await?;
        }
        Ok(())
    }
}

/// Restarts the batches and the count behind `SKYHOOK_NODE_ORDER`, and waits for the operator to take that in. If it
/// saw reset nodes first, it would admit as many as the last batch had grown to.
pub(super) async fn restart(Session { client, flags, .. }: &Session, object: &RolloutObject) -> Result<()> {
    let status = json!({"compartmentStatuses": null, "nodePriority": null, "nodeOrderOffset": 0});
    reset_status(client, object, status).await?;
    // With no operator, or with nothing to forget, there is no answer to wait for.
    if object.status.batches().is_empty() || object.status.admitted() == 0 {
        return Ok(());
    }
    let answered = async {
        while find(client, object.name()).await?.is_some_and(|it| it.status.compartment_statuses.is_empty()) {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, answered).await.unwrap_or_else(|_| {
        warn(&format!("the operator has not answered; if nothing runs, see `{}`", flags.on_command("haulout doctor")));
        Ok(())
    })
}

async fn reset_status(client: &Client, object: &RolloutObject, status: Value) -> Result<()> {
    let (title, patch) = (title(&object.key()), Patch::Merge(json!({"status": status})));
    let patched = api(client, object).patch_status(object.name(), &PatchParams::default(), &patch).await;
    patched.map_err(refusal).with_context(|| format!("cannot reset the batches of {title}"))?;
    say(&format!("Successfully reset batch state for {title}"))
}

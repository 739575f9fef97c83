//! `haulout resume`: the annotation that lets a node's work go on, or the end of a rollout's pause.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use haulout_k8s::{keys, rollout};
use haulout_planner::{ClaimId, Person, Reason, Status};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::{ActionOptions, Nodes, Scene, Step, Subject, Target, Write};
use crate::connection::{Connection, Selection, node_name};
use crate::output::Output;
use crate::screen::{counted, some_of};

const NAMED: usize = 20;

#[derive(Clone)]
enum Resumable {
    Node(String),
    Rollout(String),
}

#[derive(clap::Args)]
pub struct Options {
    /// Nodes, or paused or stopped rollouts as rollout/NAME
    #[arg(value_name = "NODE", value_parser = resumable, required_unless_present = "selector", conflicts_with = "selector")]
    names: Vec<Resumable>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    manner: ActionOptions,
}

fn resumable(text: &str) -> Result<Resumable, String> {
    let text = text.trim().to_ascii_lowercase();
    let is_rollout = |kind: &str| matches!(kind.split('.').next(), Some("rollout" | "nodewright" | "skyhook"));
    match text.split_once('/') {
        Some((kind, name)) if is_rollout(kind) => Ok(Resumable::Rollout(name.to_owned())),
        _ => node_name(&text).map(Resumable::Node).map_err(|advice| format!("{advice}, or rollout/NAME")),
    }
}

pub async fn run(Options { names: all, selection, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let (mut names, mut rollouts) = (Vec::new(), BTreeSet::new());
    for one in all {
        match one {
            Resumable::Node(name) => names.push(name),
            Resumable::Rollout(name) => _ = rollouts.insert(name),
        }
    }
    let scene = Scene::of(Nodes { names, selection }, connection).await?;
    let mut steps = scene.steps(|subject| Ok(for_node(subject)));
    steps.extend(rollouts.iter().map(|name| for_rollout(&scene, name)));
    Ok(manner.perform("Resume", &scene, steps, Output::default()).await?.exit_code())
}

/// The planner says what the annotation would change.
fn for_node(subject: &Subject) -> Step {
    let now = Timestamp::now();
    let [without, with] = [false, true].map(|resume| {
        let mut facts = subject.facts.clone();
        facts.node.iter_mut().for_each(|node| node.state.resume = resume);
        haulout_planner::plan(&facts, now)
    });
    let (before, after) = (&without.state.record, &with.state.record);
    if before == after {
        let claims = subject.view.claims.iter().map(|claim| format!("{}: {}", claim.claim, claim.message));
        return subject.step().saying(["nothing on it waits to be resumed"]).saying(claims);
    }
    let is_freed = |(claim, reason): &(&ClaimId, &Reason)| {
        with.reasons.get(*claim) != Some(*reason) || before.cancelled.get(*claim) != after.cancelled.get(*claim)
    };
    let freed =
        without.reasons.iter().filter(is_freed).map(|(claim, reason)| format!("{claim} goes on (now: {reason})"));
    let patch = json!({"metadata": {"uid": subject.node.uid, "annotations": {keys::RESUME: "true"}}});
    let step = subject.step().saying(freed).saying(["may be cordoned, drained and rebooted for that"]);
    step.doing(Target::of::<Node>(subject.name()), Write::Merge(patch), "resumed")
}

fn for_rollout(scene: &Scene, name: &str) -> Result<Step> {
    let (fleet, id) = (scene.observer().fleet(), ClaimId::Rollout(name.to_owned()));
    let found = scene.observer().rollout(name).zip(fleet.config().rollouts.get(name));
    let (object, rollout) = found.with_context(|| format!("there is no rollout {name}; see `haulout status`"))?;
    let nodes_where = |holds: fn(&Reason) -> bool| scene.nodes_where(|claim, reason| *claim == id && holds(reason));
    let target = Target { resource: rollout::resource(object.group), namespace: None, name: name.to_owned() };
    let cancelled = nodes_where(|reason| *reason == Reason::Person(Person::Cancelled));
    let remains = [
        rollout.halted.as_ref().map(ToString::to_string),
        rollout.disabled.then(|| {
            format!("it is disabled, until `kubectl annotate {target} {}`", keys::prefixed(object.group, "disable-"))
        }),
        (!cancelled.is_empty())
            .then(|| format!("it is cancelled on {}, until `haulout resume NODE`", some_of(cancelled.iter(), NAMED))),
    ];
    let (step, remains) = (Step::on(id.to_string()), remains.into_iter().flatten());
    let is_stopped = object.status.compartment_statuses.values().any(|it| it.batch_state.should_stop);
    if !rollout.paused && is_stopped {
        let step =
            step.saying([format!("is stopped, and goes on with {} from its first batch", object.package_list())]);
        let patch = json!({"status": {"compartmentStatuses": null}});
        return Ok(step.saying(remains).doing(target, Write::MergeStatus(patch), "resumed"));
    }
    if !rollout.paused {
        return Ok(step.saying(["it is not paused"]).saying(remains));
    }
    let left =
        nodes_where(|reason| reason.status() != Status::Complete && *reason != Reason::Person(Person::Cancelled));
    let (packages, count) = (object.package_list(), counted(left.len(), "node"));
    let named = if left.is_empty() { String::new() } else { format!(": {}", some_of(left.iter(), NAMED)) };
    let patch =
        json!({"metadata": {"uid": object.uid(), "annotations": {keys::prefixed(object.group, "pause"): null}}});
    let step = step.saying([format!("goes on with {packages}, on {count}{named}")]).saying(remains);
    Ok(step.doing(target, Write::Merge(patch), "resumed"))
}

//! `haulout resume`: the annotation that lets a node's work go on, or the end of a rollout's pause.

use std::process::ExitCode;

use anyhow::Result;
use haulout_k8s::{keys, rollout};
use haulout_planner::{ClaimId, Person, Reason, Status};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::{ActionOptions, Scene, Step, Subject, Target, Targets, Write};
use crate::connection::Connection;
use crate::output::Output;
use crate::screen::{counted, some_of};

const NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    manner: ActionOptions,
}

pub async fn run(Options { targets, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let (nodes, rollouts) = targets.split();
    let scene = Scene::of(nodes, connection).await?;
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
    let ((object, rollout), id) = (scene.rollout(name)?, ClaimId::Rollout(name.to_owned()));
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

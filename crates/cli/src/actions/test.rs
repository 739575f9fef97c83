//! `haulout test`: a `ValidationRequest`, followed to its end.

mod results;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use futures::StreamExt;
use haulout_api::ValidationRequest;
use haulout_api::user_request::{TestGroup, ValidationPhase};
use haulout_k8s::watch::guarded;
use haulout_planner::{DrainOverride, Test, Validation, digest};
use jiff::{SignedDuration, Timestamp};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use serde_json::json;

use super::step::tell;
use super::{ActionOptions, Nodes, Scene, Step, Target, Write, foresight};
use crate::connection::Connection;
use crate::history::period;
use crate::output::Output;
use crate::screen::{DIM, counted, duration, listed, span};

/// What one request may name.
const MAX_NODES: usize = 512;

#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if a node failed or is slow, and with 1 if a test had no result.\n\n\
    Examples:\n  haulout test gpu-1 gpu-2\n  haulout test -l nvidia.com/gpu.present=true --test nccl")]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// A test of the nodes' FleetPolicy, or built-in. The default is the policy's default tests, or else built-in
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Stop waiting after this long, such as 2h. The tests go on
    #[arg(long, value_name = "DURATION", value_parser = period)]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    manner: ActionOptions,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Options { nodes, tests, timeout, manner, output }: Options,
    connection: &Connection,
) -> Result<ExitCode> {
    let scene = Scene::of(nodes, connection).await?;
    let count = scene.names.len();
    ensure!(count <= MAX_NODES, "{count} nodes are selected, and one request takes {MAX_NODES}; select fewer");
    let name = format!("test-{}", digest([Timestamp::now().to_string(), scene.user.clone()]));
    let tests = choose(&scene, tests)?;
    let step = step(&scene, &name, &tests)?;
    let outcome = manner.take_all("Test", &scene, vec![Ok(step)], output).await?;
    let Some(request) = outcome.objects.first().filter(|_| !manner.is_dry_run()) else {
        return Ok(outcome.exit_code());
    };
    let created = serde_json::from_value(request["metadata"]["creationTimestamp"].clone())?;

    let limit = timeout.unwrap_or(SignedDuration::MAX);
    let Ok(groups) = tokio::time::timeout(limit.unsigned_abs(), follow(&scene.client, &name, count)).await else {
        bail!("after {}, the tests go on; `kubectl delete validationrequest {name}` ends them", duration(limit));
    };
    let finished = Scene::open(scene.client.clone(), scene.names.clone(), connection).await?;
    results::show(&finished, &results::Request { name, created, tests, groups: groups? }, output)
}

/// None stands for each node's default tests.
fn choose(scene: &Scene, named: Vec<String>) -> Result<Vec<String>> {
    let mut has_defaults = false;
    for name in &scene.names {
        has_defaults |= scene.subject(name)?.policy().is_some_and(|it| !it.validation.default_tests().is_empty());
    }
    Ok(if named.is_empty() && !has_defaults { vec![Test::BUILT_IN.to_owned()] } else { named })
}

fn step(scene: &Scene, name: &str, tests: &[String]) -> Result<Step> {
    let (none, mut pools) = (Validation::default(), BTreeMap::new());
    for node in &scene.names {
        let subject = scene.subject(node)?;
        let validation = subject.policy().map_or(&none, |policy| &policy.validation);
        let tests = validation.requested(tests).map_err(|cause| anyhow!("node/{node}: {cause}"))?;
        let runs = format!("runs {}", listed(tests.iter().map(|test| &test.name)));
        let effects = [foresight::cordon(&subject, true)].into_iter();
        let effects = effects.chain(foresight::drain(&subject, DrainOverride::ByPolicy, false)).chain([runs]);
        pools.entry(subject.view.pool.clone()).or_insert_with(|| Vec::from_iter(effects));
    }
    let subject = match Vec::from_iter(&scene.names)[..] {
        [] => bail!("no node is selected; see `kubectl get nodes --show-labels`"),
        [one] => format!("node/{one}"),
        _ => format!("each of {}", counted(scene.names.len(), "node")),
    };
    let (target, nodes) = (Target::of::<ValidationRequest>(name), scene.names.iter().map(|name| json!({"name": name})));
    let manifest = scene.signed(target.manifest(json!({"nodes": Vec::from_iter(nodes), "tests": tests})));
    let step = Step::on(subject).saying(pools.into_values().flatten());
    Ok(step.saying(["returns to service, unless it is at fault; its policy may then reboot a slow one"]).doing(
        target,
        Write::Create(manifest),
        "created",
    ))
}

/// Shows each node's news until the request has ended. It outlasts an API server that goes away.
async fn follow(client: &Client, name: &str, count: usize) -> Result<Vec<TestGroup>> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut events = guarded(Api::<ValidationRequest>::all(client.clone()), config);
    let (mut shown, mut is_listed) = (BTreeMap::new(), false);
    while let Some(event) = events.next().await {
        let status = match event {
            Ok(Event::Apply(request) | Event::InitApply(request)) => request.0.ok().and_then(|it| it.status),
            Ok(Event::Delete(_)) => break,
            Ok(Event::InitDone) if !is_listed => break,
            Ok(Event::Init) => {
                is_listed = false;
                continue;
            }
            _ => continue,
        };
        is_listed = true;
        let Some(status) = status else { continue };
        let is_done = |group: &&TestGroup| matches!(group.phase, ValidationPhase::Succeeded | ValidationPhase::Failed);
        let done = status.test_groups.iter().filter(is_done).count();
        for TestGroup { name: node, message, phase, .. } in &status.test_groups {
            if shown.insert(node.clone(), message.clone()).as_ref() != Some(message) {
                let message = if *phase == ValidationPhase::Succeeded { "done" } else { message };
                tell(|screen| screen.line(span(DIM, format!("[{done}/{count}] node/{node}: {message}"))));
            }
        }
        if status.completion_time.is_some() {
            return Ok(status.test_groups);
        }
    }
    bail!("validationrequest/{name} was deleted; `haulout why NODE` shows the results so far")
}

//! `haulout reboot`: a `RebootNode`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use haulout_api::RebootNode;
use haulout_planner::{
    Done, DrainOverride, Means, Person, Reason, Request, RequestId, RequestKind, digest, object_name,
};
use jiff::SignedDuration;
use serde_json::json;

use super::{ActionOptions, Nodes, Scene, Step, Subject, Target, Write, foresight, wait};
use crate::connection::Connection;
use crate::history::period;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// Follow each reboot to its end, and fail if one does
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 45m. The reboots go on
    #[arg(long, value_name = "DURATION", value_parser = period, requires = "wait")]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    manner: ActionOptions,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { nodes, wait, timeout, manner, output } = options;
    let scene = Scene::of(nodes, connection).await?;
    let mut outcome = manner.perform("Reboot", &scene, scene.steps(step), output).await?;
    if wait && !manner.is_dry_run() {
        let names = outcome.objects.iter().filter_map(|object| object["metadata"]["name"].as_str());
        outcome.has_failed |= !wait::for_reboots(&scene.client, names, timeout, output).await?;
    }
    Ok(outcome.exit_code())
}

fn step(subject: &Subject) -> Result<Step> {
    let (node, name) = (subject.node, subject.name());
    let reboots = || subject.facts.requests.iter().filter(|(id, _)| id.kind == RequestKind::Reboot);
    if let Some((id, _)) = reboots().find(|(_, request)| !request.is_finished()) {
        let step = subject.step().saying([format!("it asks for a reboot of {name} already")]);
        return Ok(step.doing(Target::of::<RebootNode>(&id.name), Write::Keep, "unchanged"));
    }
    // Two people who ask at once choose the same name, so one of them is refused and there is one reboot.
    let suffix = digest([&node.uid, &node.boot_id].into_iter().chain(reboots().map(|(_, request)| &request.uid)));
    let id = RequestId { kind: RequestKind::Reboot, name: object_name(&format!("reboot-{name}"), &suffix) };
    let request = Request { uid: suffix, created: foresight::creation_time(subject), ..Request::default() };
    let plan = foresight::rehearse(subject, |facts| _ = facts.requests.insert(id.clone(), request));
    match plan.reasons.get(&id.claim()) {
        Some(Reason::Done(Done::RequestFailed(cause))) => {
            bail!("node/{name}: a reboot would be {cause}; edit its FleetPolicy")
        }
        Some(Reason::Person(Person::NvSentinelRunning(it))) => {
            bail!(
                "node/{name}: NVSentinel's Deployment {it} is running, and may reboot it undrained; scale that to zero"
            )
        }
        _ => {}
    }

    let repair = subject.policy().map(|policy| &policy.repair).filter(|repair| !(repair.prefer_pod && node.ready));
    let reboot = match repair.map(|repair| repair.means).unwrap_or_default() {
        Means::Pod => "is then rebooted, by a pod",
        Means::Manual => "then waits for somebody to reboot it, because its policy's provider is manual",
        Means::Provider { .. } => "is then rebooted, by its policy's provider",
    };
    let holds = subject
        .reasons()
        .filter(|(_, reason)| matches!(reason, Reason::Person(Person::Held { .. } | Person::Parked(_))));
    let target = Target::of::<RebootNode>(&id.name);
    let manifest = subject.scene.signed(target.manifest(json!({"nodeName": name})));
    let step = subject.step().saying([foresight::cordon(subject, true)]);
    let step = step
        .saying(foresight::drain(subject, DrainOverride::ByPolicy, false))
        .saying([reboot])
        .saying(foresight::riders(subject));
    let step = step.saying(holds.map(|(hold, reason)| format!("{hold} does not stop this, though it is {reason}")));
    Ok(step.saying(foresight::obstacle(&plan, &id.claim())).doing(target, Write::Create(manifest), "created"))
}

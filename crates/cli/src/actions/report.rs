//! `haulout report`: a fault raised by hand, as a `MaintenanceRequest`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use haulout_api::maintenance_request::{MaintenanceRequestSpec, NAME_KEY};
use haulout_api::node_report::NodeReportSpec;
use haulout_api::{FleetPolicy, MaintenanceRequest};
use haulout_health::limits::{MAX_MESSAGE_BYTES, validate_check};
use haulout_health::{Action, Fault, HealthEvent};
use haulout_k8s::fleet_policy::FleetPolicyExt;
use haulout_k8s::maintenance_request::MaintenanceRequestExt;
use haulout_planner::{ClaimId, Done, DrainOverride, Mode, Person, Reason, Status, Working, digest, object_name};
use jiff::Timestamp;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{ActionOptions, Nodes, Scene, Step, Subject, Target, Write, clear, foresight};
use crate::connection::{Connection, refusal};
use crate::output::Output;
use crate::screen::listed;

const AGENT: &str = "haulout-report";
const CHECK: &str = "ManualReport";
const ACTIONS: [Action; 8] = {
    use Action::*;
    [None, ComponentReset, RestartVm, RestartBm, ReplaceVm, ContactSupport, RunFielddiag, RunDcgmeud]
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// What is wrong
    #[arg(long, value_name = "TEXT", value_parser = message, required_unless_present = "clear")]
    message: Option<String>,
    /// The repair to ask for, such as RESTART_BM or a custom action of the node's policy
    #[arg(long, default_value = "NONE")]
    action: String,
    /// The check that fails, ManualReport by default. With --clear, the only one to clear
    #[arg(long, value_name = "NAME", value_parser = check)]
    check: Option<String>,
    /// Clear the node's faults, whoever reported them
    #[arg(long, conflicts_with_all = ["message", "action", "format"])]
    clear: bool,
    #[command(flatten)]
    manner: ActionOptions,
    #[command(flatten)]
    output: Output,
}

fn message(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_MESSAGE_BYTES).contains(&text.trim().len());
    fits.then(|| text.trim().to_owned()).ok_or_else(|| format!("say what is wrong, in 1 to {MAX_MESSAGE_BYTES} bytes"))
}

fn check(text: &str) -> Result<String, String> {
    validate_check(text.trim()).map(|()| text.trim().to_owned()).map_err(|error| error.to_string())
}

pub async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { nodes, message, action, check, clear: _, manner, output } = options;
    let scene = Scene::of(nodes, connection).await?;
    let requests = requests(&scene).await?;
    let of = |node: &str| requests.get(node).map_or(&[][..], Vec::as_slice);
    let Some(message) = message else {
        let mut steps = Vec::new();
        for name in &scene.names {
            steps.push(clear::step(&scene, name, of(name), check.as_deref()).await);
        }
        return Ok(manner.perform("Clear the faults of", &scene, steps, output).await?.exit_code());
    };
    let steps = scene.steps(|subject| {
        let (recommended_action, custom_recommended_action) = named_action(subject, action.trim())?;
        let event = HealthEvent {
            version: 1,
            agent: AGENT.to_owned(),
            component_class: "Node".to_owned(),
            check_name: check.clone().unwrap_or_else(|| CHECK.to_owned()),
            node_name: subject.name().to_owned(),
            is_fatal: true,
            message: message.clone(),
            recommended_action,
            custom_recommended_action,
            ..HealthEvent::default()
        };
        raise(subject, event, of(subject.name()))
    });
    Ok(manner.perform("Report this fault on", &scene, steps, output).await?.exit_code())
}

/// By node.
pub async fn requests(scene: &Scene) -> Result<BTreeMap<String, Vec<MaintenanceRequest>>> {
    let api = Api::<DeserializeGuard<MaintenanceRequest>>::all(scene.client.clone());
    let all = api.list(&ListParams::default()).await;
    let all = all.map_err(refusal).context("cannot list the MaintenanceRequests; see `haulout doctor`")?;
    let mut requests = BTreeMap::<_, Vec<_>>::new();
    for request in all.into_iter().filter_map(|request| request.0.ok()) {
        requests.entry(request.node().to_owned()).or_default().push(request);
    }
    Ok(requests)
}

/// A custom action must be one that the policy knows, so that a misspelt one is not taken for it.
fn named_action(subject: &Subject, name: &str) -> Result<(Action, String)> {
    if let Some(action) = ACTIONS.into_iter().find(|action| action.to_string().eq_ignore_ascii_case(name)) {
        return Ok((action, String::new()));
    }
    let known = ACTIONS.map(|action| action.to_string());
    let custom =
        || subject.policy().into_iter().flat_map(|it| it.repair.actions.keys()).filter(|it| !known.contains(it));
    let found =
        custom().find(|custom| custom.eq_ignore_ascii_case(name)).map(|custom| (Action::Custom, custom.clone()));
    let all = listed(known.iter().chain(custom()));
    found.with_context(|| format!("node/{}: there is no action {name:?}; choose one of {all}", subject.name()))
}

fn raise(subject: &Subject, event: HealthEvent, requests: &[MaintenanceRequest]) -> Result<Step> {
    let open = subject.scene.observer().health(subject.name()).into_iter().flat_map(|health| &health.faults);
    let open: Vec<_> = open.filter(|fault| !subject.node.state.record.dismissed.contains(&fault.id)).collect();
    let is_in_force = |request: &&MaintenanceRequest| {
        let is_open = open.iter().any(|fault| fault.event.metadata.get(NAME_KEY) == request.metadata.name.as_ref());
        request.metadata.deletion_timestamp.is_none() && (is_open || !request.is_emitted())
    };
    if let Some(same) = requests.iter().filter(is_in_force).find(|request| request.spec.health_event == event) {
        let step = subject.step().saying(["it reports that fault already"]);
        return Ok(step.doing(Target::of::<MaintenanceRequest>(&same.name_any()), Write::Keep, "unchanged"));
    }
    let suffix = digest([json!(event).to_string()].into_iter().chain(requests.iter().filter_map(ResourceExt::uid)));
    let name = object_name(&format!("report-{}", subject.name()), &suffix);
    let request = MaintenanceRequest::new(&name, MaintenanceRequestSpec { health_event: event, start_time: None });
    let step = subject.step().saying(consequences(subject, &request)?);
    let step = step.saying(["keeps the fault until `haulout report --clear`, even after a repair"]);
    Ok(step.doing(
        Target::of::<MaintenanceRequest>(&name),
        Write::Create(subject.scene.signed(json!(request))),
        "created",
    ))
}

/// The fault goes through the policy's own overrides and rules, and then through the planner.
fn consequences(subject: &Subject, request: &MaintenanceRequest) -> Result<Vec<String>> {
    let (observer, node, id) = (subject.scene.observer(), subject.node, request.name_any());
    let only = |why: String| Ok(vec![format!("gets the fault, which is {why}")]);
    let Some(policy) = subject.policy().filter(|policy| policy.mode > Mode::Observe) else {
        return only(Reason::Done(Done::Observed).to_string());
    };
    if let Some(other_operator) = subject.facts.config.nvsentinel.clone() {
        return only(Reason::Person(Person::NvSentinelRunning(other_operator)).to_string());
    }
    ensure!(node.unreadable_record.is_none(), "node/{0} is frozen; see `haulout why {0}`", node.name);
    let compile = |it: &FleetPolicy| it.compile().ok().or_else(|| it.as_accepted()?.compile().ok());
    let compiled = observer.policies().find(|(it, _)| it.name_any() == policy.name).and_then(|(it, _)| compile(it));

    let mut reports = observer.reports(&node.name).cloned().unwrap_or_default();
    let report = reports.elsewhere.take().filter(|report| report.node_uid == node.uid).unwrap_or_default();
    let fault =
        Fault { id: id.clone(), boot_id: node.boot_id.clone(), first_seen: Timestamp::now(), event: request.opening() };
    reports.elsewhere.insert(NodeReportSpec { node_uid: node.uid.clone(), ..report }).health.faults.push(fault);
    let assessed = observer.meta(&node.name).and_then(|meta| reports.assess(node, meta, compiled.as_ref()));
    let health = assessed.map(|assessment| assessment.health).unwrap_or_default();
    let Some(fault) = health.faults.get(&id).filter(|fault| fault.quarantine.is_some()).cloned() else {
        let name = &policy.name;
        return only(format!("only reported: no rule of FleetPolicy {name} matches, or the node has opted out"));
    };

    let plan = foresight::rehearse(subject, |facts| facts.health = Some(health));
    let Some((_, reason)) = plan.reasons.iter().find(|(claim, _)| matches!(claim, ClaimId::Incident(_))) else {
        return only("not acted on for now, because work on the node is expected to cause it".to_owned());
    };
    let mut effects = Vec::new();
    if policy.mode >= Mode::Quarantine && *reason != Reason::Person(Person::Marked) {
        effects.push(foresight::cordon(subject, true));
        let waits = !subject.node.state.unschedulable;
        effects.extend(waits.then(|| "does not wait for nodes that are NotReady or that others cordoned".to_owned()));
        effects.extend(foresight::drain(subject, DrainOverride::ByPolicy, true));
    }
    let is_on_its_way =
        !matches!(reason, Reason::Working(Working::Repairing { .. })) && reason.status() != Status::Erroring;
    let remedy = policy.repair.actions.get(&fault.action).filter(|_| policy.mode == Mode::Repair && is_on_its_way);
    effects.push(match reason {
        Reason::Working(Working::Repairing { kind, .. }) => {
            format!("is then repaired by a {kind}, as FleetPolicy {} says", policy.name)
        }
        reason => format!("under FleetPolicy {}, comes to: {reason}", policy.name),
    });
    effects.extend(remedy.map(|remedy| format!("the policy answers {} with a {}", fault.action, remedy.kind())));
    Ok(effects)
}

//! `haulout release`: deletes every hold on a node.

use std::process::ExitCode;

use anyhow::Result;
use haulout_api::NodeHold;
use haulout_planner::{ClaimId, Person, Reason, UserRequest, UserRequestSpec};

use super::scene::{Nodes, Scene, Subject};
use super::step::{ActionOptions, Step};
use super::write::{Target, Write};
use crate::connection::Connection;
use crate::output::Output;
use crate::view::Cordon;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    manner: ActionOptions,
}

pub async fn run(Options { nodes, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let scene = Scene::of(nodes, connection).await?;
    Ok(manner.perform("Release", &scene, scene.steps(step), Output::default()).await?.exit_code())
}

fn step(subject: &Subject) -> Result<Step> {
    let holds: Vec<_> = subject.facts.user_requests.iter().filter(|(id, _)| matches!(id, ClaimId::Hold(_))).collect();
    let is_hold = |claim: &str| holds.iter().any(|(id, _)| id.to_string() == claim);
    let others: Vec<_> = subject.view.claims.iter().filter(|claim| !is_hold(&claim.claim)).collect();
    let is_paused = |claim: &str| {
        subject.reasons().any(|it| matches!(it.1, Reason::Person(Person::PausedBy(_))) && it.0.to_string() == claim)
    };

    let mut remains = Vec::new();
    for claim in &others {
        let now = if is_paused(&claim.claim) { "its work goes on, and may reboot the node" } else { &claim.message };
        let verb = if claim.holds_node { "keeps it out" } else { "wants it" };
        remains.push(format!("{} {verb}: {now}", claim.claim));
    }
    if subject.view.cordon == Some(Cordon::SomebodyElses) {
        remains.push("somebody else cordoned it, and that stays until `kubectl uncordon`".to_owned());
    } else if others.iter().any(|claim| claim.holds_node) {
        remains.push(format!("to return it to service in spite of that, use `haulout cancel {}`", subject.name()));
    }
    if holds.is_empty() {
        return Ok(subject.step().saying(["it has no hold"]).saying(remains));
    }

    // With no other claim, nothing is waiting to pounce on the node.
    let mut step = subject.step().harmless_if(others.is_empty());
    for (id, UserRequest { uid, spec, .. }) in &holds {
        if let (ClaimId::Hold(name), UserRequestSpec::Hold(spec)) = (id, spec) {
            step = step.saying([format!("loses {id} ({})", spec.reason)]);
            step = step.doing(Target::of::<NodeHold>(name), Write::Delete(uid.clone()), "deleted");
        }
    }
    let returns = (remains.is_empty() && subject.view.cordon.is_some()).then_some("returns to service");
    Ok(step.saying(returns).saying(remains))
}

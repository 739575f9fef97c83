//! `haulout verify`: the annotation that has a node's checks run again, followed to their results.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use haulout_k8s::keys;
use haulout_planner::{ClaimId, FindingKind, Node, Reason, Rollout, Verification};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1 as k8s;
use serde_json::json;

use super::step::{say, tell};
use super::{ActionOptions, Scene, Step, Subject, Target, Targets, Write};
use crate::connection::Connection;
use crate::history::period;
use crate::output::Output;
use crate::screen::{BAD, DIM, GOOD, Screen, WARNING, counted, duration, listed, some_of, span};
use crate::view::Viewer;

/// The exit code when a node has drifted.
const DRIFTED: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if a node has drifted, and with 1 if some checks could not run.\n\n\
    Examples:\n  haulout verify gpu-1\n  haulout verify rollout/tuning\n  haulout verify gpu-1 --reapply")]
pub struct Options {
    #[command(flatten)]
    targets: Targets,
    /// Apply the packages that were found to have drifted again, as planned work that may drain and reboot
    #[arg(long)]
    reapply: bool,
    /// Stop waiting after this long. The checks go on
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "30m")]
    timeout: SignedDuration,
    #[command(flatten)]
    manner: ActionOptions,
}

/// The rollouts that were asked about, by node.
type Asked = BTreeMap<String, BTreeSet<String>>;

pub async fn run(Options { targets, reapply, timeout, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let (nodes, named) = targets.split();
    let mut scene = Scene::of(nodes, connection).await?;
    named.iter().try_for_each(|name| scene.rollout(name).map(drop))?;
    let is_named = |rollout: &str| named.is_empty() || named.contains(rollout);
    if scene.names.is_empty() {
        let selected = scene.nodes_where(|claim, _| claim.rollout().is_some_and(|it| named.contains(it)));
        ensure!(!selected.is_empty(), "no node is selected; see `haulout status`");
        scene =
            Scene::open(scene.client.clone(), selected.into_iter().map(str::to_owned).collect(), connection).await?;
    }
    let choose = |subject: &Subject| -> BTreeSet<String> {
        let is_due = |it: &Rollout| if reapply { has_drifted(subject.node, it) } else { can_verify(subject, it) };
        let rollouts = subject.facts.config.rollouts.iter().filter(|(name, it)| is_named(name) && is_due(it));
        rollouts.map(|(name, _)| name.clone()).collect()
    };
    let steps = scene.steps(|subject| Ok(step(subject, choose(subject), reapply)));
    let verb = if reapply { "Apply the packages again on" } else { "Verify" };
    let outcome = manner.take_all(verb, &scene, steps, Output::default()).await?;
    if reapply || manner.is_dry_run() || outcome.has_failed {
        return Ok(outcome.exit_code());
    }

    let asked = scene.names.iter().filter_map(|name| Some((name.clone(), choose(&scene.subject(name).ok()?))));
    let asked: Asked = asked.filter(|(_, rollouts)| !rollouts.is_empty()).collect();
    ensure!(!asked.is_empty(), "there is nothing to verify");
    // It lists after the writes, so a request that it does not show has been taken up.
    let mut viewer = connection.viewer(&scene.client, Some(BTreeSet::new())).await?;
    tell(|screen| screen.line(span(DIM, format!("Waiting for the checks on {}.", counted(asked.len(), "node")))));
    let ended = async {
        while !unfinished(&viewer, &asked).is_empty() {
            viewer.changed().await;
        }
    };
    if tokio::time::timeout(timeout.unsigned_abs(), ended).await.is_err() {
        say(Output::default(), |screen| _ = draw(screen, &viewer, &asked));
        let (limit, nodes) = (duration(timeout), some_of(unfinished(&viewer, &asked).iter(), 5));
        bail!("after {limit}, the checks have yet to end on {nodes}; `haulout why NODE` says what they wait for");
    }
    let mut code = ExitCode::SUCCESS;
    say(Output::default(), |screen| code = draw(screen, &viewer, &asked));
    Ok(code)
}

fn verification<'a>(node: &'a Node, rollout: &str) -> Option<&'a Verification> {
    node.state.record.verifications.get(rollout).map(AsRef::as_ref)
}

fn has_drifted(node: &Node, rollout: &Rollout) -> bool {
    verification(node, rollout.name()).is_some_and(|it| it.with(FindingKind::Drifted).next().is_some())
}

fn can_verify(subject: &Subject, rollout: &Rollout) -> bool {
    let is_complete = |(claim, reason): (&ClaimId, &Reason)| *claim == rollout.claim() && *reason == Reason::COMPLETE;
    subject.reasons().any(is_complete) && rollout.packages.iter().any(|package| !package.has_own_agent)
}

fn step(subject: &Subject, mut rollouts: BTreeSet<String>, reapply: bool) -> Step {
    let (names, state) = (listed(&rollouts), &subject.node.state);
    let (key, earlier, effect) = match reapply {
        true if rollouts.is_empty() => return subject.step().saying(["no package is known to have drifted on it"]),
        false if rollouts.is_empty() => {
            return subject.step().saying(["no rollout is complete on it, or another agent runs all their packages"]);
        }
        true => (
            keys::REAPPLY,
            &state.to_reapply,
            format!("gets the drifted packages of {names} again, with their interrupts"),
        ),
        false => (keys::VERIFY, &state.to_verify, format!("runs the checks of {names}, and stays in service")),
    };
    // A rollout may ask for what has drifted to be applied again.
    let reapplies = |name: &String| subject.facts.config.rollouts.get(name).is_some_and(|rollout| rollout.reapplies);
    let follows = !reapply && rollouts.iter().any(reapplies);
    let step = subject.step().saying([effect]).saying(follows.then_some("gets a package again if that has drifted"));
    rollouts.extend(earlier.iter().cloned());
    let patch =
        json!({"metadata": {"uid": subject.node.uid, "annotations": {key: Vec::from_iter(rollouts).join(",")}}});
    step.doing(Target::of::<k8s::Node>(subject.name()), Write::Merge(patch), "annotated")
        .harmless_if(!reapply && !follows)
}

fn nodes<'a>(viewer: &'a Viewer, asked: &'a Asked) -> impl Iterator<Item = (&'a Node, &'a BTreeSet<String>)> {
    asked.iter().filter_map(|(name, rollouts)| Some((viewer.observer().fleet().facts(name)?.node.as_ref()?, rollouts)))
}

fn is_unfinished(node: &Node, rollout: &String) -> bool {
    node.state.to_verify.contains(rollout) || verification(node, rollout).is_some_and(|it| !it.pending.is_empty())
}

fn unfinished<'a>(viewer: &'a Viewer, asked: &'a Asked) -> Vec<&'a String> {
    let waiting = nodes(viewer, asked).filter(|(node, rollouts)| rollouts.iter().any(|it| is_unfinished(node, it)));
    waiting.map(|(node, _)| &node.name).collect()
}

fn draw(screen: &mut Screen, viewer: &Viewer, asked: &Asked) -> ExitCode {
    let (mut rows, mut passed, mut code) = (Vec::new(), 0, 0);
    for (node, rollouts) in nodes(viewer, asked) {
        let before = rows.len();
        for rollout in rollouts {
            for (package, finding) in verification(node, rollout).into_iter().flat_map(|it| &it.findings) {
                let (result, exit) = match finding.kind {
                    FindingKind::Unverified => (span(WARNING, "not verified"), 1),
                    FindingKind::Drifted | FindingKind::Reapplying => (span(BAD, "drifted"), DRIFTED),
                };
                let package = format!("{rollout}/{package} {}", finding.version);
                rows.push(vec![node.name.as_str().into(), package.into(), result, finding.cause.as_str().into()]);
                code = code.max(exit);
            }
        }
        passed += usize::from(rows.len() == before && !rollouts.iter().any(|it| is_unfinished(node, it)));
    }
    if !rows.is_empty() {
        screen.table(&["NODE", "PACKAGE", "RESULT", "OUTPUT"], rows);
    }
    let style = if passed == asked.len() { GOOD } else { WARNING };
    screen.line(span(style, format!("{passed} of {} passed.", counted(asked.len(), "node"))));
    ExitCode::from(code)
}

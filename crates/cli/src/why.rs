//! `haulout why`: what holds a node, what that waits for, and what a person can do.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result};
use haulout_planner::ClaimId;
use jiff::Timestamp;
use serde::Serialize;

use crate::connection::{Connection, Selection, node_name};
use crate::output::Output;
use crate::screen::{self, BAD, BOLD, DIM, PLAIN, Screen, Span, WARNING, age, some_of, span};
use crate::view::{
    Cause, ClaimView, Command, Cordon, FigureView, Flags, FleetView, NodeView, ParkedView, PoolView, Queue, Remark,
    RolloutView, State, Viewer,
};

/// How many pods, or other nodes, a list names, unless it is wide.
const NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// The nodes to ask about
    #[arg(value_name = "NODE", value_parser = node_name, required_unless_present = "selector")]
    nodes: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

/// A node, with the pool and the rollouts that it is in.
#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    node: &'a NodeView,
    budget: Option<&'a PoolView>,
    rollouts: Vec<&'a RolloutView>,
    /// Its hardware repair, once it is parked.
    parked: Option<&'a ParkedView>,
    warnings: &'a [String],
}

pub async fn run(Options { nodes, selection, output }: Options, connection: &Connection) -> Result<ExitCode> {
    let client = connection.client().await?;
    let is_one = nodes.len() == 1 && selection.selector.is_none();
    let names: BTreeSet<_> = nodes.into_iter().chain(selection.nodes(&client).await?.into_iter().flatten()).collect();
    let scope = connection.scope(Some(names.clone()));
    // JSON and YAML always count the pool's and the rollouts' nodes.
    let mut view = match output.is_for_people() {
        true => Viewer::glance(client, scope).await?,
        false => Viewer::connect(client, scope).await?.view(),
    };
    let away = view.parked.iter().filter(|it| !it.has_node).flat_map(|it| [(&it.node, it), (&it.name, it)]);
    let away: BTreeMap<_, _> = away.filter(|(name, _)| view.node(name).is_none()).collect();
    let away: Vec<_> = away.into_iter().map(|(name, it)| without_node(name, it, &connection.flags())).collect();
    view.nodes.extend(away);
    view.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let answers = names.iter().map(|name| answer(&view, name)).collect::<Result<Vec<_>>>()?;
    let draw = |screen: &mut Screen| {
        screen.warnings(&view.warnings);
        let limit = if output.is_wide() { usize::MAX } else { NAMED };
        answers.iter().for_each(|answer| draw(screen, answer, limit, Timestamp::now()));
    };
    match &answers[..] {
        [one] if is_one => output.show(one, draw)?,
        all => output.show(&all, draw)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A parked machine is asked about like a node, though it has none.
fn without_node(name: &str, parked: &ParkedView, flags: &Flags) -> NodeView {
    let (claim, state) = (ClaimId::HardwareRepair(parked.name.clone()), State::Parked);
    let done = Command {
        line: flags.on_command(&format!("haulout rma {name} --done")),
        effect: "brings the machine back from repair, once it registers".to_owned(),
    };
    NodeView {
        name: name.to_owned(),
        state,
        out: true,
        cause: Some(Cause::HardwareRepair),
        summary: format!("{claim}: {}", parked.message),
        claims: vec![ClaimView {
            claim,
            state,
            holds_node: true,
            since: Some(parked.since),
            about: Vec::new(),
            message: parked.message.clone(),
            pods: Vec::new(),
            draining_since: None,
            queue: None,
        }],
        commands: (parked.phase != "Returning").then_some(done).into_iter().collect(),
        ..NodeView::default()
    }
}

fn answer<'a>(view: &'a FleetView, name: &str) -> Result<Answer<'a>> {
    let node = view.node(name).with_context(|| match view.parked.iter().find(|it| it.name == name) {
        Some(ParkedView { node, .. }) => format!("the machine of {name} is now {node}; see `haulout why {node}`"),
        None => format!(
            "there is no node {name}; see `kubectl get nodes`, or `haulout history {name}` for one that has gone"
        ),
    })?;
    let is_its =
        |it: &&ParkedView| node.claims.iter().any(|claim| claim.claim == ClaimId::HardwareRepair(it.name.clone()));
    let has_claim =
        |it: &&RolloutView| node.claims.iter().any(|claim| claim.claim == ClaimId::Rollout(it.name.clone()));
    Ok(Answer {
        node,
        budget: view.pools.iter().find(|pool| Some(&pool.name) == node.pool.as_ref()),
        rollouts: view.rollouts.iter().filter(has_claim).collect(),
        parked: view.parked.iter().find(is_its),
        warnings: &view.warnings,
    })
}

fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn since(time: Timestamp, now: Timestamp) -> String {
    format!("since {time:.0} ({})", age(time, now))
}

fn draw(screen: &mut Screen, answer: &Answer, limit: usize, now: Timestamp) {
    let node = answer.node;
    let cordon = match node.cordon {
        Some(Cordon::Ours) => "cordoned by Haulout, ",
        Some(Cordon::SomebodyElses) => "cordoned by somebody else, ",
        None if node.out && node.ready => "tainted by Haulout, ",
        None if node.state == State::NeedsPerson => "not cordoned, ",
        None if node.state == State::Faulty && !node.out => "still in service, ",
        None => "",
    };
    let pool = node.pool.as_ref().map_or_else(|| "under no FleetPolicy".to_owned(), |it| format!("in the pool {it}"));
    let facts = match answer.parked {
        Some(ParkedView { has_node: false, .. }) => "it has no Node".to_owned(),
        _ => format!("{cordon}{}{pool}", if node.ready { "" } else { "NotReady, " }),
    };
    screen.spans([span(BOLD, &node.name), " is ".into(), screen::state(node.state), format!(" ({facts}).").into()]);
    node.notes.iter().for_each(|note| screen.line(sentence(note)));
    if node.claims.is_empty() {
        screen.line("Haulout has no claim on it.");
    }
    for claim in &node.claims {
        screen.gap();
        draw_claim(screen, answer, claim, limit, now);
    }
    screen.gap();

    // An incident has named its own.
    let is_told = |summary: &String| node.claims.iter().any(|claim| claim.about.contains(summary));
    let faults = node.faults.iter().filter(|fault| !is_told(&fault.summary)).map(|fault| {
        let kind = match (fault.dismissed, fault.fatal) {
            (true, _) => span(PLAIN, "Dismissed fault"),
            (_, true) => span(BAD, "Fatal fault"),
            _ => span(PLAIN, "Minor fault"),
        };
        let advice =
            if fault.reported { format!(" (only reported; it asks for {})", fault.action) } else { String::new() };
        vec![kind, format!("{}: {}{advice}", since(fault.since, now), fault.summary).into()]
    });
    let blind =
        node.blind.iter().map(|(name, why)| vec![span(WARNING, "Blind monitor"), format!("{name}: {why}").into()]);
    let done = (!node.up_to_date.is_empty()).then(|| vec!["Up to date with".into(), node.up_to_date.join(", ").into()]);
    let tests = node.tests.iter().map(|it| {
        let details =
            it.figures.iter().map(FigureView::words).chain(Some(it.cause.clone()).filter(|it| !it.is_empty()));
        let (details, group) = (Vec::from_iter(details).join("; "), format!(" on {} nodes", it.nodes));
        let text = format!("{}{} {} ago", it.result, if it.nodes > 1 { &group } else { "" }, age(it.at, now));
        vec![
            format!("Test {}", it.test).into(),
            if details.is_empty() { text } else { format!("{text}: {details}") }.into(),
        ]
    });
    screen.table(&[], faults.chain(blind).chain(tests).chain(done));
    screen.gap();

    if !node.commands.is_empty() {
        screen.line(span(BOLD, "What you can do"));
        for command in &node.commands {
            screen.spans([format!("  {}", command.line).into(), span(DIM, format!("  # {}", command.effect))]);
        }
        screen.gap();
    }
}

fn draw_claim(screen: &mut Screen, answer: &Answer, claim: &ClaimView, limit: usize, now: Timestamp) {
    let verb = if claim.holds_node { " has held it" } else { " has wanted it" };
    let time = claim.since.map(|time| format!("{verb} {}", since(time, now))).unwrap_or_default();
    screen.spans([span(BOLD, claim.claim.to_string()), time.into()]);

    let row = |label: &str, text: String| vec![span(DIM, format!("  {label}")), Span::from(text)];
    let label = if matches!(claim.claim, ClaimId::Incident(_)) { "Fault" } else { "Package" };
    let mut rows: Vec<_> = claim.about.iter().map(|about| row(label, about.clone())).collect();
    let parked = answer
        .parked
        .filter(|it| matches!(claim.claim, ClaimId::HardwareRepair(_)) && !claim.message.contains(&it.reason));
    rows.extend(parked.map(|it| row("Reason", it.reason.clone())));
    rows.push(row("Now", sentence(&claim.message)));
    rows.extend(claim.draining_since.map(|time| row("Draining", since(time, now))));
    // The message may be the leader's stored one, so only its text tells which pods it names.
    if claim.pods.iter().any(|pod| !claim.message.contains(pod)) {
        rows.push(row("Pods", some_of(claim.pods.iter(), limit)));
    }
    let others = |label: &str, all: &[Remark]| {
        let others = all.iter().filter(|it| it.node != answer.node.name);
        let more = others.clone().count().checked_sub(limit).filter(|more| *more > 0);
        let named = others.take(limit).map(|it| row(label, format!("{}: {}", it.node, it.message)));
        named.chain(more.map(|more| row(label, format!("and {more} more; -o wide shows them")))).collect::<Vec<_>>()
    };
    if let Some(Queue::Rollout(name)) = &claim.queue
        && let Some(rollout) = answer.rollouts.iter().find(|rollout| rollout.name == *name)
    {
        rows.extend(rollout.problem.as_ref().map(|problem| row("Rollout", sentence(problem))));
        rows.extend(others("Behind", &rollout.ahead));
    }
    if let Some(PoolView { name, out, allowed_out, reserved_for_repairs: kept, .. }) = answer.budget
        && claim.queue.is_some()
        && out.len() + kept >= *allowed_out
    {
        let kept = if *kept > 0 { format!(", {kept} of them for repairs") } else { String::new() };
        rows.push(row("Budget", format!("FleetPolicy {name} has {} out, and allows {allowed_out}{kept}.", out.len())));
        if matches!(claim.queue, Some(Queue::Pool(_))) {
            rows.extend(others("Out", out));
        }
    }
    screen.table(&[], rows);
}

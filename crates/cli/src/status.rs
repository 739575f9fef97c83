//! `haulout status`: the fleet on one screen.

use std::cmp::Reverse;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use haulout_planner::ClaimId;
use jiff::{SignedDuration, Timestamp};
use strum::VariantArray;

use crate::connection::{Connection, Selection};
use crate::output::{Format, Output, print};
use crate::screen::{self, BAD, BOLD, BUSY, DIM, GOOD, PLAIN, Screen, Span, WARNING, age, counted, span};
use crate::view::{FleetView, IncidentView, NodeView, ParkedView, PoolView, ReportedView, RolloutView, State};

/// How many rows a list has, unless it is wide.
const ROWS: usize = 8;
const NODES_AHEAD: usize = 3;
const BAR: usize = 20;
const CLEAR: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Options {
    /// Keep it up to date, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Options { watch, selection, output }: Options, connection: &Connection) -> Result<ExitCode> {
    let client = connection.client().await?;
    let viewer = connection.viewer(&client, selection.nodes(&client).await?).await?;
    let frame = |view: &FleetView| {
        output.render(view, |screen| draw(screen, view, &connection.flags(), output.is_wide(), Timestamp::now()))
    };
    if !watch {
        return print(&frame(&viewer.view())?).map(|_| ExitCode::SUCCESS);
    }
    let (mut views, redraws) = (viewer.follow(), output.is_for_people() && std::io::stdout().is_terminal());
    loop {
        let text = frame(&views.borrow_and_update().clone())?;
        let text = match output.format {
            _ if redraws => std::io::stdout().write_all(CLEAR).map(|()| text)?,
            Format::Json => text,
            Format::Yaml => format!("---\n{text}"),
            Format::Table | Format::Wide => format!("--- {:.0}\n{text}", Timestamp::now()),
        };
        if !print(&text)? {
            return Ok(ExitCode::SUCCESS);
        }
        tokio::select! {
            changed = views.changed() => changed?,
            // Ages go on while nothing changes.
            () = tokio::time::sleep(Duration::from_secs(1)), if redraws => {}
        }
    }
}

fn draw(screen: &mut Screen, view: &FleetView, flags: &crate::view::Flags, is_wide: bool, now: Timestamp) {
    let limit = if is_wide { usize::MAX } else { ROWS };
    screen.warnings(&view.warnings);
    let states =
        State::VARIANTS.iter().copied().map(|state| (state, view.nodes.iter().filter(|it| it.state == state).count()));
    let states = states.filter(|(_, count)| *count > 0).enumerate().flat_map(|(index, (state, count))| {
        [format!("{} {count} ", if index == 0 { ":" } else { "," }).into(), screen::state(state)]
    });
    let out = view.nodes.iter().filter(|node| node.out).count();
    let out = (out > 0).then(|| format!(" ({out} out of service)").into());
    screen.spans(std::iter::once(span(BOLD, counted(view.nodes.len(), "node"))).chain(states).chain(out));
    screen.gap();

    let is_urgent = |node: &NodeView| node.needs_person || matches!(node.state, State::Faulty | State::NeedsPerson);
    let mut urgent: Vec<_> = view.nodes.iter().filter(|node| is_urgent(node)).collect();
    urgent.sort_by_key(|node| (node.state != State::Faulty, Reverse(node.state)));
    draw_nodes(screen, "NEEDS A PERSON", &urgent, limit);
    if urgent.is_empty() {
        screen.line("No node needs a person.");
        screen.gap();
    }

    if view.pools.is_empty() {
        screen.line("There is no FleetPolicy: faults are only reported, and work with no budget takes 10% at a time.");
    } else {
        screen.table(&["POOL", "FAULTS", "NODES", "OUT OF SERVICE", ""], view.pools.iter().map(pool));
    }
    view.shared_causes.iter().for_each(|cause| screen.line(span(BAD, format!("{}.", cause.message))));
    screen.gap();
    draw_rollouts(screen, &view.rollouts, is_wide);

    if view.incidents.is_empty() {
        screen.line("No incident is open.");
    } else {
        let headings = ["INCIDENT ON", "PHASE", "AGE", "FAULT", "NAME", "MESSAGE"];
        let columns = if is_wide { 6 } else { 4 };
        let rows = view.incidents.iter().take(limit).map(|it| incident(it, now).into_iter().take(columns).collect());
        screen.table(&headings[..columns], rows);
        screen.more("", view.incidents.len(), limit);
    }
    screen.gap();

    if !view.parked.is_empty() {
        screen.table(
            &["PARKED", "SINCE", "AGE", "NOW", "REASON"],
            view.parked.iter().take(limit).map(|it| parked(it, now)),
        );
        screen.more("", view.parked.len(), limit);
        screen.gap();
    }

    if !view.reported.is_empty() {
        screen
            .table(&["ONLY REPORTED", "WOULD TAKE OUT", "AND ASK FOR"], view.reported.iter().take(limit).map(reported));
        screen.more("", view.reported.len(), limit);
        screen.gap();
    }

    let is_told = |node: &NodeView| {
        let first = node.claims.first().filter(|claim| claim.state == node.state);
        first.is_some_and(|claim| match &claim.claim {
            ClaimId::Incident(name) => view.incidents.iter().any(|incident| incident.name == *name),
            // A rollout counts the nodes that wait, are at work or are stuck.
            ClaimId::Rollout(_) => claim.state != State::Held,
            ClaimId::HardwareRepair(_) => claim.state == State::Parked,
            _ => false,
        })
    };
    let others = view.nodes.iter().filter(|it| it.state != State::InService && !is_urgent(it));
    draw_nodes(screen, "NODE", &Vec::from_iter(others.filter(|it| is_wide || !is_told(it))), limit);
    let worst = view
        .nodes
        .iter()
        .rev()
        .filter(|it| it.state != State::InService)
        .max_by_key(|it| (it.state != State::Parked, it.state));
    if let Some(worst) = urgent.first().copied().or(worst) {
        screen.line(span(
            DIM,
            format!("For more on a node: {}", flags.on_command(&format!("haulout why {}", worst.name))),
        ));
    }
}

fn draw_nodes(screen: &mut Screen, heading: &str, nodes: &[&NodeView], limit: usize) {
    if nodes.is_empty() {
        return;
    }
    let row = |it: &&NodeView| vec![it.name.as_str().into(), screen::state(it.state), it.summary.as_str().into()];
    screen.table(&[heading, "STATE", "WHY"], nodes.iter().take(limit).map(row));
    screen.more("", nodes.len(), limit);
    screen.gap();
}

/// It is full only once all is done, and empty only while nothing is.
fn bar(done: usize, total: usize, width: usize) -> String {
    let filled = match done {
        0 => 0,
        _ if done >= total => width,
        _ => (done * width / total).max(1),
    };
    format!("[{}{}] {done}/{total}", "#".repeat(filled), "-".repeat(width - filled))
}

fn pool(pool: &PoolView) -> Vec<Span> {
    let remarks = [
        (pool.parked > 0).then(|| format!("{} parked", pool.parked)),
        pool.breaker_tripped.then(|| "the breaker has tripped".to_owned()),
        (!pool.suspected_checks.is_empty())
            .then(|| format!("it suspects {}", screen::some_of(pool.suspected_checks.iter(), 3))),
        (pool.repairs_waiting > 0).then(|| format!("{} waiting for room", counted(pool.repairs_waiting, "repair"))),
        (pool.reserved_for_repairs > 0).then(|| format!("{} kept for repairs", pool.reserved_for_repairs)),
    ];
    let is_full = pool.out.len() >= pool.allowed_out && pool.nodes > 0;
    vec![
        pool.name.as_str().into(),
        pool.mode.as_str().into(),
        pool.nodes.to_string().into(),
        span(if is_full { WARNING } else { PLAIN }, bar(pool.out.len(), pool.allowed_out, BAR / 2) + " allowed"),
        span(
            if pool.breaker_tripped || pool.repairs_waiting > 0 { BAD } else { PLAIN },
            remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ),
    ]
}

fn draw_rollouts(screen: &mut Screen, rollouts: &[RolloutView], is_wide: bool) {
    if rollouts.is_empty() {
        return;
    }
    let headings = ["ROLLOUT", "STATUS", "COMPLETE", "AT WORK", "STUCK", "TIME LEFT", "KIND", "PACKAGES"];
    let columns = if is_wide { 8 } else { 6 };
    screen.table(&headings[..columns], rollouts.iter().map(|it| rollout(it).into_iter().take(columns).collect()));
    let remarks = rollouts.iter().flat_map(|rollout| {
        let whole = rollout.problem.iter().chain(&rollout.outdated).map(|problem| ("", problem));
        let ahead = rollout.ahead.iter().take(if is_wide { usize::MAX } else { NODES_AHEAD });
        let all = whole.chain(ahead.map(|it| (it.node.as_str(), &it.message)));
        all.map(|(node, message)| vec![span(DIM, format!("  {}", rollout.name)), node.into(), message.into()])
    });
    screen.table(&[], remarks);
    screen.gap();
}

fn rollout(rollout: &RolloutView) -> Vec<Span> {
    let style = match rollout.status.as_str() {
        "complete" => GOOD,
        "in_progress" => BUSY,
        "erroring" | "blocked" => BAD,
        _ => PLAIN,
    };
    let left =
        rollout.seconds_left.map(|seconds| format!("about {}", screen::duration(SignedDuration::from_secs(seconds))));
    let parked = if rollout.parked > 0 { format!(", {} parked", rollout.parked) } else { String::new() };
    vec![
        rollout.name.as_str().into(),
        span(style, &rollout.status),
        (bar(rollout.complete, rollout.nodes, BAR) + &parked).into(),
        rollout.in_progress.to_string().into(),
        span(if rollout.stuck > 0 { BAD } else { PLAIN }, rollout.stuck.to_string()),
        left.unwrap_or_else(|| "-".to_owned()).into(),
        rollout.kind.as_str().into(),
        rollout.packages.as_str().into(),
    ]
}

fn parked(ParkedView { node, has_node, phase, since, reason, .. }: &ParkedView, now: Timestamp) -> Vec<Span> {
    let state = format!("{}{}", phase.to_lowercase(), if *has_node { "" } else { ", with no Node" });
    vec![node.into(), format!("{since:.0}").into(), age(*since, now).into(), state.into(), reason.into()]
}

fn reported(ReportedView { check, code, action, nodes }: &ReportedView) -> Vec<Span> {
    vec![format!("{check} {code}").into(), screen::some_of(nodes.iter(), NODES_AHEAD).into(), action.into()]
}

fn incident(incident: &IncidentView, now: Timestamp) -> Vec<Span> {
    vec![
        incident.node.as_str().into(),
        span(if incident.phase == "NeedsPerson" { BAD } else { PLAIN }, &incident.phase),
        incident.since.map(|since| age(since, now)).unwrap_or_default().into(),
        screen::some_of(incident.faults.iter(), 1).into(),
        incident.name.as_str().into(),
        incident.message.as_str().into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_that_need_a_person_come_first_however_many_others_are_out() {
        let node = |name: &str, state, needs_person| NodeView {
            name: name.into(),
            state,
            needs_person,
            ..NodeView::default()
        };
        let mut nodes = vec![node("cordoned", State::Unavailable, false); 2 * ROWS];
        nodes.push(node("quarantined", State::Held, true));
        nodes.push(node("failed", State::NeedsPerson, true));
        nodes.push(node("observed", State::Faulty, false));
        let view = FleetView { nodes, ..FleetView::default() };
        let text = Screen::drawn(|screen| draw(screen, &view, &Default::default(), false, Timestamp::UNIX_EPOCH));
        let text = anstream::adapter::strip_str(&text).to_string();
        let first: Vec<_> = text.lines().skip(2).take(4).filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(first, ["NEEDS", "observed", "failed", "quarantined"], "{text}");
    }
}

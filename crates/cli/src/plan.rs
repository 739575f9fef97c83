//! `haulout plan`: what applying a rollout or a policy would do.

mod manifests;
mod merge;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use haulout_planner::JOB_DEADLINE_ADVICE;

use self::manifests::Manifests;
use crate::connection::Connection;
use crate::output::Output;
use crate::screen::{BAD, BOLD, DIM, Screen, WARNING, counted, some_of, span};
use crate::view::{Batch, Preview, PreviewedNode, Work};

/// The exit code when the work would not finish by itself.
const BLOCKED: u8 = 3;
/// How many rows a list has and how many nodes a row names, unless it is wide.
const ROWS: usize = 12;
const NAMED: usize = 6;
pub const ASSUMPTIONS: &str = "This assumes that every step succeeds, every awaited pod ends and every repair cures.";

#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if the work would not finish by itself.")]
pub struct Options {
    /// A manifest with NodeWrights, Skyhooks, DeploymentPolicies or FleetPolicies. - is standard input
    #[arg(short, long = "filename", required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Options { files, output }: Options, connection: &Connection) -> Result<ExitCode> {
    let mut manifests = Manifests::default();
    files.iter().try_for_each(|file| manifests.read(file))?;
    let Manifests { planned, skipped } = manifests;
    let others = if skipped.is_empty() { String::new() } else { format!(" in {}", some_of(skipped.iter(), 3)) };
    ensure!(
        !planned.is_empty(),
        "there is nothing to plan{others}; give a NodeWright, Skyhook, DeploymentPolicy or FleetPolicy"
    );
    let client = connection.client().await?;
    let viewer = connection.viewer(&client, Some(Default::default())).await?;
    let mut proposals = Vec::new();
    for manifest in planned {
        proposals.push(manifest.resolve(&client).await?);
    }
    let mut preview = viewer.preview(proposals).await?;
    let left_out = |object| format!("{object} is left out, since only rollouts and policies are planned");
    preview.warnings.extend(skipped.iter().map(left_out));
    output.show(&preview, |screen| {
        draw(screen, &preview, output.is_wide());
        screen.line(span(DIM, format!("Nothing was written. {ASSUMPTIONS}")));
    })?;
    let is_blocked = preview.work.iter().any(|work| work.proposed && !work.blocked.is_empty());
    Ok(if is_blocked { ExitCode::from(BLOCKED) } else { ExitCode::SUCCESS })
}

pub fn draw(screen: &mut Screen, preview: &Preview, is_wide: bool) {
    screen.warnings(&preview.warnings);
    for pool in &preview.pools {
        let (nodes, allowed, out, mode) = (counted(pool.nodes, "node"), pool.allowed_out, pool.out, &pool.mode);
        let text = format!(" governs {nodes} in {mode} mode. It allows {allowed} out at once; out now: {out}.");
        screen.spans([span(BOLD, format!("fleetpolicy/{}", pool.name)), text.into()]);
    }
    if preview.work.is_empty() {
        screen.line("No node would be worked on.");
    }
    screen.gap();
    for work in &preview.work {
        let name = if work.proposed { work.name.clone() } else { format!("Meanwhile, {}", work.name) };
        screen.spans([span(BOLD, name), format!(": {}.", totals(work)).into()]);
        if work.proposed || is_wide {
            draw_work(screen, work, is_wide);
        }
        screen.gap();
    }
}

fn nodes(work: &Work) -> impl Iterator<Item = &PreviewedNode> {
    work.batches.iter().flat_map(|batch| &batch.nodes)
}

fn totals(work: &Work) -> String {
    let blocked: usize = work.blocked.iter().map(|blocked| blocked.nodes.len()).sum();
    let worked = counted(nodes(work).count(), "node");
    let parts = [
        Some(match work.selected {
            Some(0) => "it selects no node; check its nodeSelectors".to_owned(),
            Some(selected) if work.batches.is_empty() && blocked == 0 => {
                format!("nothing to do on its {}", counted(selected, "node"))
            }
            Some(selected) => format!("works on {worked} of {selected}"),
            None => format!("works on {worked}"),
        }),
        (!work.batches.is_empty()).then(|| {
            let sum = |count: fn(&PreviewedNode) -> usize, noun| counted(nodes(work).map(count).sum(), noun);
            let (cordons, pods) = (sum(|it| it.cordoned.into(), "cordon"), sum(|it| it.evicted.len(), "pod"));
            let (batches, reboots) = (counted(work.batches.len(), "batch"), sum(|it| it.reboots, "reboot"));
            format!(" in {batches}, with {cordons}, {pods} evicted and {reboots}")
        }),
        (blocked > 0).then(|| format!("; it would not finish on {}", counted(blocked, "node"))),
    ];
    parts.into_iter().flatten().collect()
}

fn draw_work(screen: &mut Screen, work: &Work, is_wide: bool) {
    let (rows, named) = if is_wide { (usize::MAX, usize::MAX) } else { (ROWS, NAMED) };

    let row = |(batch, number): (&Batch, usize)| {
        let sum = |count: fn(&PreviewedNode) -> usize| batch.nodes.iter().map(count).sum::<usize>().to_string();
        let name = |it: &PreviewedNode| {
            if it.repairs.is_empty() { it.name.clone() } else { format!("{} ({})", it.name, it.repairs.join(", ")) }
        };
        let when = match &batch.after {
            _ if batch.under_way => " (under way)".to_owned(),
            Some(after) => format!(" (after this wait: {after})"),
            None => String::new(),
        };
        let names = some_of(batch.nodes.iter().map(name), named) + &when;
        let cells = [format!("  {number}"), sum(|_| 1), sum(|it| it.evicted.len()), sum(|it| it.reboots), names];
        cells.map(Into::into).into()
    };
    if !work.batches.is_empty() {
        screen.gap();
        let headings = ["  BATCH", "SIZE", "EVICTED", "REBOOTS", "NODES"];
        screen.table(&headings, work.batches.iter().zip(1..).take(rows).map(row));
        screen.more("  ", work.batches.len(), rows);
    }
    let mut list = |heading, lines: Vec<(String, String)>| {
        if !lines.is_empty() {
            screen.gap();
            screen.line(heading);
            let row = |(nodes, text): &(String, String)| vec![format!("  {nodes}").into(), text.into()];
            screen.table(&[], lines.iter().take(rows).map(row));
            screen.more("  ", lines.len(), rows);
        }
    };
    let evicted = nodes(work).filter(|node| !node.evicted.is_empty());
    list(span(BOLD, "Pods evicted"), evicted.map(|it| (it.name.clone(), some_of(it.evicted.iter(), named))).collect());
    let waits = nodes(work).flat_map(|node| node.waits_for.iter().map(|pod| (node.name.clone(), pod.clone())));
    list(span(WARNING, "Drains that would wait for a pod"), waits.collect());
    let blocked = work.blocked.iter().map(|it| (some_of(it.nodes.iter(), named / 2), it.message.clone()));
    list(span(BAD, "Blocked"), blocked.collect());
    if !work.awaited_jobs.is_empty() {
        let (count, jobs) = (counted(work.awaited_jobs.len(), "job"), some_of(work.awaited_jobs.iter(), named));
        screen.gap();
        screen.line(format!("It would wait for {count} to end: {jobs}. {JOB_DEADLINE_ADVICE}."));
    }
}

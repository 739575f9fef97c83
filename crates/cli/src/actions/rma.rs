//! `haulout rma`: a `HardwareRepair` with the node's name, and a report for the vendor.

mod logs;
mod report;
mod steps;
mod wait;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use haulout_api::HardwareRepair;
use jiff::SignedDuration;
use kube::ResourceExt;
use kube::api::ListParams;

use self::steps::Repairs;
use super::step::{complain, say, tell};
use super::{ActionOptions, Nodes, Scene};
use crate::connection::Connection;
use crate::history::period;
use crate::output::Output;

/// For fetching a machine's logs in passing, and for when they are what the person waits for.
const BRIEFLY: Duration = Duration::from_secs(20);
const PATIENTLY: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// What is wrong, or the vendor's ticket. Without this or --done, only the report is written again
    #[arg(long, value_name = "TEXT", value_parser = super::hold::reason)]
    reason: Option<String>,
    /// Evict its pods without waiting for jobs
    #[arg(long, requires = "reason")]
    evict: bool,
    /// The machine is back: give it the rollouts that it missed, test it, and return it to service
    #[arg(long, conflicts_with_all = ["reason", "evict", "wait", "report_dir"])]
    done: bool,
    /// Where to make the report's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    report_dir: PathBuf,
    /// Write the report only once the machine is parked and its logs are collected
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 45m. The drain goes on, and the report is written
    #[arg(long, value_name = "DURATION", value_parser = period, requires = "wait")]
    timeout: Option<SignedDuration>,
    #[command(flatten)]
    manner: ActionOptions,
    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { mut nodes, reason, evict, done, report_dir, wait, timeout, manner, output } = options;
    let client = connection.client().await?;
    let repairs = Repairs(crate::view::list(&client, ListParams::default()).await?);
    let named = BTreeSet::from_iter(nodes.names.clone());
    nodes.names.extend(named.iter().flat_map(|name| repairs.named(name)).map(|it| it.node_name().to_owned()));
    let scene = Scene::with_client(client, nodes, connection).await?;
    let names = repairs.one_name_each(&scene, if scene.is_selected { &scene.names } else { &named });

    if done {
        let (requests, mut steps) = (super::report::requests(&scene).await?, Vec::new());
        for name in names {
            steps.push(repairs.bring_back(&scene, name, &requests).await);
        }
        return Ok(manner.perform("Bring back", &scene, steps, output).await?.exit_code());
    }
    let (mut parked, mut has_failed) = (Vec::new(), false);
    if let Some(reason) = &reason {
        let steps = names.iter().map(|name| repairs.park(&scene, name, reason, evict)).collect();
        let outcome = manner.perform("Park", &scene, steps, output).await?;
        parked.extend(outcome.objects.into_iter().filter_map(|it| serde_json::from_value::<HardwareRepair>(it).ok()));
        // One that ended while the person was being asked stays ended, whatever its spec says now.
        for ended in parked.extract_if(.., |it| steps::has_ended(it)) {
            let name = ended.name_any();
            complain(&anyhow!("hardwarerepair/{name} had just ended, so the machine is not parked; run this again"));
            has_failed = true;
        }
        has_failed |= outcome.has_failed;
    } else {
        for name in names {
            let missing = || format!("{name} is not out for repair; park it with `haulout rma {name} --reason TEXT`");
            parked.push((*repairs.of(&scene, name).first().with_context(missing)?).clone());
        }
    }

    if !manner.is_dry_run() {
        if wait && let Err(error) = wait::until_parked(&scene, &mut parked, timeout).await {
            complain(&anyhow!(scene.flags.on_error(&error)));
            has_failed = true;
        }
        // A script that parks a machine must not take a missing report for a failure to park it.
        let is_aim = wait || reason.is_none();
        for repair in &parked {
            has_failed |= !write_report(&scene, repair, &report_dir, is_aim, output).await && is_aim;
        }
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Whether it was written. With `is_aim`, it is what the person asked for.
async fn write_report(scene: &Scene, repair: &HardwareRepair, parent: &Path, is_aim: bool, output: Output) -> bool {
    match report::write(scene, repair, parent, if is_aim { PATIENTLY } else { BRIEFLY }).await {
        Ok((folder, gaps)) => {
            say(output, |screen| screen.line(format!("report written to {}", folder.display())));
            tell(|screen| gaps.iter().for_each(|gap| screen.line(format!("  - {gap}"))));
            true
        }
        Err(error) => {
            let again = format!("haulout rma {} --report-dir DIR", repair.node_name());
            let text = format!("{error:#}; write the report elsewhere with `{}`", scene.flags.on_command(&again));
            if is_aim {
                complain(&anyhow!(text));
            } else {
                tell(|screen| screen.warnings(&[text]));
            }
            false
        }
    }
}

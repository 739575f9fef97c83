//! `haulout check`: this machine's faults, for a person or a script.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use haulout_api::fleet_policy::NicMonitor;
use haulout_cli::{clean, counted};
use haulout_health::{Action, Entity, HealthEvent, catalog};
use haulout_monitors::check::{Coverage, Expected, Outcome};
use serde::Serialize;

use crate::print;
use crate::process::runtime;
use crate::scan::Output;

/// 1 is for an error of the command itself, and 2 for its arguments.
const UNFIT: u8 = 3;
const NO_HISTORY: (&str, &str) = ("Error rates", "they need a history, which the agent keeps");

#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if a fault is fatal, and with 0 if none is.\n\n\
    Examples:\n  sudo haulout check\n  sudo haulout check --gpus 8 --ports 8 --port-rate 400 -o json")]
pub struct Options {
    /// Where the host's file system is mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// How many GPUs should answer
    #[arg(long, value_name = "COUNT")]
    gpus: Option<u8>,
    /// How many InfiniBand, RoCE or EFA ports should have a link
    #[arg(long, value_name = "COUNT")]
    ports: Option<u8>,
    /// The rate that each of those ports should have, in Gb/s
    #[arg(long, value_name = "RATE")]
    port_rate: Option<u16>,
    /// Leave out the NICs whose names match this regular expression
    #[arg(long, value_name = "REGEX")]
    exclude_nic: Vec<String>,
    /// Also test the GPUs' memory, arithmetic and bandwidth, and compute for this long. They should be idle
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = crate::load::DEFAULT_DURATION)]
    load: Option<jiff::SignedDuration>,
    #[arg(short, long, value_enum, ignore_case = true, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    faults: Vec<Fault<'a>>,
    checked: Vec<Part<'a>>,
    not_checked: Vec<Part<'a>>,
}

#[derive(Serialize)]
struct Fault<'a> {
    check: &'a str,
    code: &'a str,
    fatal: bool,
    action: Action,
    message: &'a str,
    remedy: &'a str,
    entities: &'a [Entity],
}

#[derive(Serialize)]
struct Part<'a> {
    part: &'a str,
    detail: &'a str,
}

pub fn run(Options { host_root, gpus, ports, port_rate, exclude_nic, load, output }: Options) -> Result<ExitCode> {
    // A root that is not there would have no faults.
    host_root
        .read_dir()
        .with_context(|| format!("cannot read {host_root:?}; give --host-root the host's root folder"))?;
    let nics =
        NicMonitor { expected_ports: ports, expected_rate: port_rate, exclude: exclude_nic, ..Default::default() };
    nics.settings().map_err(anyhow::Error::msg).context("cannot use --exclude-nic")?;
    let expected = Expected { gpus, nics };
    let runtime = runtime()?;
    let mut outcome = runtime.block_on(haulout_monitors::check::run(&host_root, &expected, std::env::current_exe()?));
    // A read may still hang in a device.
    runtime.shutdown_background();
    load.into_iter().for_each(|duration| crate::load::check(&host_root, duration, &mut outcome));

    let report = report(&outcome);
    match output {
        Output::Text => print(&text(&report)?)?,
        Output::Json => print(&(serde_json::to_string_pretty(&report)? + "\n"))?,
    }
    Ok(if report.faults.iter().any(|fault| fault.fatal) { UNFIT.into() } else { ExitCode::SUCCESS })
}

fn report(Outcome { coverage, faults }: &Outcome) -> Report<'_> {
    let parts = |wanted: bool| {
        let parts = coverage.iter().filter(move |it| it.was_checked == wanted);
        parts.map(|Coverage { part, detail, .. }| Part { part, detail })
    };
    let rates = Part { part: NO_HISTORY.0, detail: NO_HISTORY.1 };
    let faults = faults.iter().map(fault).collect();
    Report { faults, checked: parts(true).collect(), not_checked: parts(false).chain([rates]).collect() }
}

fn fault(event: &HealthEvent) -> Fault<'_> {
    let code = event.error_code.first().map_or("", String::as_str);
    Fault {
        check: &event.check_name,
        code,
        fatal: event.is_fatal,
        action: event.recommended_action,
        message: &event.message,
        remedy: catalog::remedy(code, event.is_fatal, event.recommended_action),
        entities: &event.entities_impacted,
    }
}

fn text(Report { faults, checked, not_checked }: &Report) -> Result<String> {
    let mut text = String::new();
    for (heading, parts) in [("Checked", checked), ("Not checked", not_checked)] {
        if !parts.is_empty() {
            writeln!(text, "{heading}:")?;
            parts.iter().try_for_each(|it| writeln!(text, "  {:<17} {}", it.part, clean(it.detail)))?;
            writeln!(text)?;
        }
    }
    // Like faults of several parts share their heading and their remedy.
    let mut groups: Vec<Vec<&Fault>> = Vec::new();
    for fault in faults {
        let is_like = |it: &Fault| (it.check, it.code, it.remedy) == (fault.check, fault.code, fault.remedy);
        match groups.iter_mut().find(|group| is_like(group[0])) {
            Some(group) => group.push(fault),
            None => groups.push(vec![fault]),
        }
    }
    for group in groups {
        let Fault { check, code, fatal, remedy, .. } = group[0];
        writeln!(text, "{} {}", if *fatal { "FATAL" } else { "note " }, format!("{check} {code}").trim_end())?;
        group.iter().try_for_each(|fault| writeln!(text, "      > {}", clean(fault.message)))?;
        writeln!(text, "      {remedy}.\n")?;
    }
    match (faults.len(), faults.iter().filter(|fault| fault.fatal).count()) {
        (0, _) if checked.is_empty() => writeln!(text, "Nothing could be checked.")?,
        (0, _) => writeln!(text, "No faults in what was checked.")?,
        (all, fatal) => writeln!(text, "{}, {fatal} fatal.", counted(all, "fault"))?,
    }
    Ok(text)
}

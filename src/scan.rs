//! `haulout scan`: the faults in a kernel log, for a person or a script.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use haulout_cli::counted;
use haulout_health::{Action, catalog};
use haulout_monitors::kernel_log::{Finding, Kind, Occurrences, Scan};
use serde::Serialize;

use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo dmesg | haulout scan\n  haulout scan /var/log/syslog -o json")]
pub struct Options {
    /// Output of dmesg or journalctl, a syslog file, or records of /dev/kmsg. - is standard input.
    #[arg(default_value = "-")]
    file: PathBuf,
    #[arg(short, long, value_enum, ignore_case = true, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    kind: Kind,
    code: Option<u32>,
    pci: Option<String>,
    fatal: bool,
    action: Action,
    error_code: &'a str,
    uuid: Option<&'a str>,
    meaning: &'a str,
    advice: &'a str,
    count: u64,
    first_line: u64,
    last_line: u64,
    message: &'a str,
}

pub fn run(Options { file, output }: Options) -> Result<()> {
    let scan = match file == Path::new("-") {
        true => read_input().context("cannot scan standard input")?,
        false => read_file(&file).with_context(|| format!("cannot scan {file:?}"))?,
    };
    match output {
        Output::Text => print(&text(&scan.faults)?)?,
        Output::Json => print(&(serde_json::to_string_pretty(&Vec::from_iter(scan.faults.iter().map(row)))? + "\n"))?,
    }
    if scan.is_empty {
        eprintln!("note: the log is empty; dmesg and journalctl may need root");
    }
    if let Some(line) = scan.first_quotation {
        let lines = counted(scan.quotations as usize, "line");
        eprintln!("note: left out {lines} in which a program only quotes a fault, from line {line} on");
    }
    Ok(())
}

fn read_input() -> Result<Scan> {
    ensure!(!io::stdin().is_terminal(), "it is a terminal; name a file, or run `sudo dmesg | haulout scan`");
    Ok(haulout_monitors::kernel_log::scan(io::stdin().lock())?)
}

fn read_file(path: &Path) -> Result<Scan> {
    let file = File::open(path)?;
    let never_ends = file.metadata()?.file_type().is_char_device() && path.ends_with("kmsg");
    ensure!(!never_ends, "it never ends; run `sudo dmesg | haulout scan`");
    Ok(haulout_monitors::kernel_log::scan(file)?)
}

fn row(fault: &Occurrences) -> Row<'_> {
    let Occurrences { worst, count, first_line, last_line, .. } = fault;
    Row {
        kind: worst.kind,
        code: worst.number,
        pci: worst.address.map(|address| address.slot().to_string()),
        fatal: worst.is_fatal(),
        action: worst.action,
        error_code: &worst.code,
        uuid: worst.uuid.as_deref(),
        meaning: worst.meaning,
        advice: advice(worst),
        count: *count,
        first_line: *first_line,
        last_line: *last_line,
        message: &worst.message,
    }
}

fn text(faults: &[Occurrences]) -> Result<String> {
    if faults.is_empty() {
        return Ok("No hardware faults.\n".to_owned());
    }
    let mut text = String::new();
    for Occurrences { worst, count, first_line, last_line, excerpt } in faults {
        let (name, part) = match worst.kind {
            Kind::Xid => (format!("Xid {}", worst.code), "GPU"),
            Kind::Sxid => (format!("SXid {}", worst.code), "NVSwitch"),
            Kind::FellOffBus => ("Fallen off the bus".to_owned(), "GPU"),
            Kind::Nic => (worst.code.clone(), "NIC"),
            Kind::GpuDriver => (worst.code.clone(), "GPU"),
            Kind::Host => (worst.code.clone(), "device"),
        };
        let place = worst.address.map(|address| format!(" on {part} {}", address.slot())).unwrap_or_default();
        let uuid = worst.uuid.as_ref().map(|uuid| format!(" ({uuid})")).unwrap_or_default();
        let lines = match count {
            1 => format!("line {first_line}"),
            _ => format!("{count} times in lines {first_line} to {last_line}"),
        };
        writeln!(text, "{} {name}{place}{uuid}, {lines}", if worst.is_fatal() { "FATAL" } else { "note " })?;
        writeln!(text, "      {}.\n      {}.\n      > {excerpt}\n", worst.meaning, advice(worst))?;
    }
    let fatal = faults.iter().filter(|fault| fault.worst.is_fatal()).count();
    writeln!(text, "{}, {fatal} fatal.", counted(faults.len(), "fault"))?;
    Ok(text)
}

fn advice(finding: &Finding) -> &'static str {
    match (finding.action, finding.kind) {
        (Action::None, Kind::Xid) => "Leave the node in service. If a job failed, run it again",
        _ => catalog::remedy(&finding.code, finding.is_fatal(), finding.action),
    }
}

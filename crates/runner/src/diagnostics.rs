//! Gathers a host's diagnostics before a repair destroys them.

mod folder;
mod parts;
mod upload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use self::parts::Collector;
use self::upload::Destination;
use crate::host::{Host, Stop};
use crate::{Stopped, say};

/// A status shows 500 characters, in which each part may have a failure to tell.
const FAILURE_CHARS: usize = 360;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// Where the host's root is mounted.
    host_root: PathBuf,
    /// The node's name, for the names of the files.
    #[arg(long, value_name = "NAME")]
    node: String,
    /// PUT each file to URL/NODE/YYYYMMDD-HHMMSS/FILE.
    #[arg(long, env = "HAULOUT_UPLOAD_URL", hide_env_values = true, value_name = "URL")]
    upload_url: Option<String>,
    /// Also make a sos report, if the host has sos.
    #[arg(long)]
    sos_report: bool,
    /// A folder on the host, in whose `diagnostics` the files are kept.
    #[arg(long, value_name = "DIR")]
    log_dir: PathBuf,
}

pub fn run(options: &Options, stop: &Stop) -> Result<()> {
    let Options { node, .. } = options;
    ensure!(is_node_name(node), "--node is not a node's name; use at most 253 lower-case letters, digits, - and .");
    let time = Timestamp::now().strftime(folder::TIME).to_string();
    let destination = options.upload_url.as_ref().map(|url| Destination::new(url.trim(), node, &time)).transpose()?;
    let host = Host::enter(&options.host_root)?;
    let folder = folder::make(&options.log_dir.join("diagnostics"), &time)?;
    // A file's name has room for 255 bytes.
    let label = format!("{node:.200}-{time}");
    let collector = Collector { host: &host, stop, folder: &folder, label };

    // The quickest comes first, and each is sent at once, in case the pod's time runs out.
    let mut parts: Vec<parts::Part> = vec![parts::kernel_log, parts::bug_report];
    parts.extend(options.sos_report.then_some(parts::sos_report as parts::Part));
    let mut failures = Vec::new();
    for part in parts {
        let mut files = Vec::new();
        failures.extend(part(&collector, &mut files).err());
        ensure!(!stop.is_requested(), Stopped("while collecting logs".to_owned()));
        for file in files {
            // The next thing to happen to the host may be a power cycle.
            failures.extend(fs_err::File::open(&file).and_then(|file| file.sync_all()).err().map(Into::into));
            say(format_args!("kept {}", file.display()));
            failures.extend(destination.as_ref().and_then(|destination| destination.put(&host, &file).err()));
        }
    }

    failures.iter().for_each(|failure| say(format_args!("warning: {failure:#}")));
    let brief = |failure| String::from_iter(format!("{failure:#}").chars().take(FAILURE_CHARS / failures.len()));
    ensure!(failures.is_empty(), "logs are incomplete: {}", Vec::from_iter(failures.iter().map(brief)).join("; "));
    Ok(())
}

fn is_node_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

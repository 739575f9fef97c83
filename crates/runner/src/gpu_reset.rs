//! Resets GPUs with `nvidia-smi`, checks that they answer, and tells the kernel-log monitor.
//!
//! A failure is told only by the exit code. NVSentinel also logs it, as a new fault that asks for a reboot; here the
//! operator decides what follows.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::host::{Host, Stop};
use crate::process::{self, Ended};
use crate::tool::{DRIVER_ROOT, Tool};
use crate::{Stopped, gpu_lock, say};

/// Facility `daemon`, level `err`, and the identifier that NVSentinel's syslog monitor listens for.
const LOG_PREFIX: &str = "<27>nvsentinel-gpu-reset: ";

#[derive(clap::Args, Debug)]
pub struct Options {
    /// Where the host's root is mounted.
    host_root: PathBuf,
    /// A GPU's UUID or PCI address. May be repeated. With none, all are reset.
    #[arg(long, value_name = "UUID_OR_PCI")]
    gpu: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Gpu {
    uuid: String,
    is_persistent: bool,
}

pub fn run(options: &Options, stop: &Stop) -> Result<()> {
    if let Some(bad) = options.gpu.iter().find(|target| !is_uuid(target) && !is_pci_address(target)) {
        let bad: String = bad.chars().take(64).collect();
        bail!("{bad:?} names no GPU; write GPU- and its UUID, or a PCI address like 0000:3b:00.0");
    }
    let host = Host::enter(&options.host_root)?;
    let _work = gpu_lock::keep_probes_away();
    let smi = Tool::of_driver(&host, "nvidia-smi").with_context(|| {
        format!("found no nvidia-smi on the host or under {DRIVER_ROOT}; see that the GPU driver is installed")
    })?;
    let gpus = find(&smi, &options.gpu)?;
    let uuids = Vec::from_iter(gpus.iter().map(|gpu| gpu.uuid.as_str())).join(",");
    ensure!(!stop.is_requested(), Stopped("before the reset".to_owned()));

    // The persistence daemon counts as a client, and a GPU with a client cannot be reset.
    set_persistence(&smi, &gpus, "0");
    let reset = smi.run(&["--gpu-reset", "-i", &uuids], |command| process::run(command, None));
    set_persistence(&smi, &gpus, "1");
    let reset = reset?;
    ensure!(reset.status.success(), "`nvidia-smi --gpu-reset` {reset}; stop whatever uses the GPU, or reboot the node");

    capture(&smi, &["-q", "-i", &uuids]).context("a GPU does not answer after its reset, so reboot the node")?;
    gpus.iter().try_for_each(announce)
}

fn find(smi: &Tool, targets: &[String]) -> Result<Vec<Gpu>> {
    let query = |selection: &[&str]| {
        parse(&capture(smi, &[&["--query-gpu=uuid,persistence_mode", "--format=csv,noheader"], selection].concat())?)
    };
    let mut gpus = Vec::new();
    if targets.is_empty() {
        gpus = query(&[]).context("cannot list the GPUs")?;
    }
    for target in targets {
        match query(&["-i", target]) {
            Ok(found) => gpus.extend(found),
            // A GPU that needs a reset may answer no query, and its UUID is all that the rest needs.
            Err(error) if is_uuid(target) => {
                say(format_args!("warning: {error:#}"));
                gpus.push(Gpu { uuid: target.clone(), is_persistent: false });
            }
            Err(error) => return Err(error.context(format!("cannot find the GPU at {target}"))),
        }
    }
    gpus.sort();
    gpus.dedup_by(|later, earlier| later.uuid == earlier.uuid);
    Ok(gpus)
}

/// One line that is no GPU spoils the list, since resetting the rest would pass for resetting all.
fn parse(listing: &str) -> Result<Vec<Gpu>> {
    let gpu = |line: &str| match line.split_once(',') {
        Some((uuid, mode)) if is_uuid(uuid.trim()) => {
            Ok(Gpu { uuid: uuid.trim().to_owned(), is_persistent: mode.trim() == "Enabled" })
        }
        _ => bail!("`nvidia-smi` listed {:?} in place of a GPU", String::from_iter(line.chars().take(120))),
    };
    let gpus: Vec<_> = listing.lines().filter(|line| !line.trim().is_empty()).map(gpu).collect::<Result<_>>()?;
    ensure!(!gpus.is_empty(), "`nvidia-smi` listed none");
    Ok(gpus)
}

fn capture(smi: &Tool, arguments: &[&str]) -> Result<String> {
    let output = smi.run(arguments, |mut command| command.output())?;
    let printed = [&output.stdout[..], &output.stderr[..]].join(&b'\n');
    ensure!(output.status.success(), "`nvidia-smi` {}", Ended::new(output.status, &printed));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Only a warning on failure: newer drivers see to this themselves, and the reset is the judge.
fn set_persistence(smi: &Tool, gpus: &[Gpu], mode: &str) {
    for Gpu { uuid, .. } in gpus.iter().filter(|gpu| gpu.is_persistent) {
        if let Err(error) = capture(smi, &["-pm", mode, "-i", uuid]) {
            say(format_args!("warning: cannot set the persistence mode of {uuid} to {mode}: {error:#}"));
        }
    }
}

/// The journal copies the kernel log, so a line there reaches the readers of both. One in syslog would miss ours.
fn announce(gpu: &Gpu) -> Result<()> {
    let line = format!("{LOG_PREFIX}GPU reset executed: {}, success: true\n", gpu.uuid);
    // Opened anew for each line: the kernel drops all but ten in a burst from one descriptor.
    let logged = OpenOptions::new().append(true).open("/dev/kmsg").and_then(|mut log| log.write_all(line.as_bytes()));
    logged
        .with_context(|| format!("{} was reset, but no monitor will know: cannot write the host's /dev/kmsg", gpu.uuid))
}

fn is_uuid(text: &str) -> bool {
    fits(text, "GPU-########-####-####-####-############")
}

/// `nvidia-smi` itself prints a domain of eight digits.
fn is_pci_address(text: &str) -> bool {
    fits(text, "####:##:##.#") || fits(text, "########:##:##.#")
}

/// Each `#` of the shape stands for a hexadecimal digit.
fn fits(text: &str, shape: &str) -> bool {
    let matches = |(byte, wanted): (u8, u8)| if wanted == b'#' { byte.is_ascii_hexdigit() } else { byte == wanted };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(matches)
}

//! The built-in GPU test: `haulout load-test`, which test pods run, and `haulout check --load`.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use haulout_health::{Entity, catalog};
use haulout_load::{Figures, GpuReport, Outcome, Report};
use haulout_monitors::check::{self, Coverage};
use jiff::SignedDuration;

pub const DEFAULT_DURATION: &str = "60s";
/// For all but the computation. A driver that takes longer has hung.
const PATIENCE: Duration = Duration::from_mins(5);
const PART: &str = "GPUs under load";

#[derive(clap::Args)]
pub struct Options {
    /// Where the host's file system is mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    host_root: PathBuf,
    /// How long the GPUs compute
    #[arg(long, default_value = DEFAULT_DURATION)]
    duration: SignedDuration,
    /// Test only a little memory, since a job may start on the same GPUs
    #[arg(long)]
    shared: bool,
    /// Also write the failures to /dev/termination-log
    #[arg(long)]
    termination_log: bool,
}

/// It succeeds whatever it finds, so that as a preflight check it stops no job.
pub fn run(Options { host_root, duration, shared, termination_log }: Options) -> Result<()> {
    let lines = match test(&host_root, duration, shared) {
        Ok(report) => report.lines(),
        Err(error) => format!("haulout: skip {}\n", haulout_cli::clean(&error.to_string())),
    };
    let failures = String::from_iter(lines.split_inclusive('\n').filter(|line| line.starts_with("haulout: fail")));
    if termination_log && !failures.is_empty() {
        _ = std::fs::write("/dev/termination-log", failures)
            .inspect_err(|error| eprintln!("cannot pass that on: {error}"));
    }
    crate::print(&lines)
}

fn test(root: &Path, duration: SignedDuration, is_shared: bool) -> Result<Report> {
    let found = haulout_monitors::gpu::find_library(root, "libcuda.so");
    // In a container, the runtime may have put it where only the loader looks.
    let library = if root == Path::new("/") {
        found.unwrap_or("libcuda.so.1".into())
    } else {
        found.map_err(|it| anyhow!(it))?
    };
    let options = haulout_load::Options { duration: duration.unsigned_abs(), is_shared, libraries: vec![library] };
    let ((sender, receiver), limit) = (mpsc::channel(), options.duration.saturating_add(PATIENCE));
    // Nothing can cancel a call that hangs in the driver, so the process ends without this thread.
    std::thread::Builder::new().spawn(move || sender.send(haulout_load::run(&options)))?;
    Ok(receiver.recv_timeout(limit).context("the GPU driver does not answer; read the kernel log")??)
}

pub fn check(root: &Path, duration: SignedDuration, outcome: &mut check::Outcome) {
    let mut cover = |was_checked, detail| outcome.coverage.push(Coverage { part: PART, was_checked, detail });
    let gpus = match test(root, duration, false) {
        Ok(report) => report.gpus,
        Err(error) => return cover(false, error.to_string()),
    };
    for GpuReport { pci, outcome: result, .. } in gpus {
        match result {
            Outcome::Measured(Figures { gflops, memory, host_to_device: up, device_to_host: down }) => cover(
                true,
                format!(
                    "{pci}: {gflops:.0} Gflop/s, memory {memory:.0} GB/s, from the host {up:.1} and to it {down:.1} GB/s"
                ),
            ),
            Outcome::NotTested(why) => cover(false, format!("{pci}: {why}")),
            Outcome::Failed(why) => {
                cover(true, format!("{pci}: failed"));
                outcome
                    .faults
                    .push(catalog::load::FAILED.event(vec![Entity::new("PCI", &pci)], format!("GPU {pci}: {why}")));
            }
        }
    }
}

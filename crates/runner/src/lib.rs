//! The program inside a work pod: it runs one mode of a package, an interrupt or a part of a repair, on the host.
//!
//! The operator reads its exit code: 0 is done, 1 is failed, and 143 is stopped with work left. The runner changes
//! its process's root, so nothing else may share that process.

pub mod author;
pub mod config;
mod diagnostics;
mod directories;
pub mod files;
mod flags;
pub mod gpu_lock;
mod gpu_reset;
mod history;
mod host;
mod interrupt;
mod log;
mod mode;
mod overlay;
mod package;
mod process;
mod reboot_marker;
mod stage;
mod tool;

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::ExitCode;

pub use mode::Mode;

/// What a shell reports for a process that SIGTERM ended.
const STOPPED: u8 = 143;
/// The kubelet makes this file, and puts what we write there in the pod's status.
const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(clap::Args, Debug)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Options {
    #[command(flatten)]
    stage: Option<stage::Options>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand, Debug)]
enum Command {
    /// Run an installed package's checks again, and change nothing.
    Verify(stage::Verification),
    /// Reboot the host, restart its services or reload its sysctls.
    Interrupt(interrupt::Options),
    /// Reset GPUs, check them, and report their recovery in the host's kernel log.
    GpuReset(gpu_reset::Options),
    /// Gather the host's diagnostics, keep them there and upload them.
    CollectLogs(diagnostics::Options),
}

/// The runner was told to stop while it had work left.
#[derive(Debug, thiserror::Error)]
#[error("stopped by a signal {0}")]
struct Stopped(String);

pub fn run(options: Options) -> ExitCode {
    // Opened first: the host's root has no such file.
    let termination_log = OpenOptions::new().write(true).truncate(true).open(TERMINATION_LOG);
    let result = host::Stop::on_signal().and_then(|stop| match (&options.command, &options.stage) {
        (Some(Command::Interrupt(interrupt)), _) => interrupt::run(interrupt, &stop),
        (Some(Command::Verify(verification)), _) => stage::verify(verification, &stop),
        (Some(Command::GpuReset(reset)), _) => gpu_reset::run(reset, &stop),
        (Some(Command::CollectLogs(collection)), _) => diagnostics::run(collection, &stop),
        (None, Some(stage)) => stage::run(stage, &stop),
        (None, None) => anyhow::bail!("name a mode, or verify, interrupt, gpu-reset or collect-logs"),
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    say(format_args!("{error:#}"));
    if let Ok(mut file) = termination_log {
        let _ = write!(file, "{error:#}");
    }
    if error.is::<Stopped>() { STOPPED.into() } else { ExitCode::FAILURE }
}

/// Writes to the container log. Losing the log must not end a step, so this cannot panic as `eprintln!` does.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("haulout: {message}\n").as_bytes());
}

//! The commands that run only on Linux: those of nodes and pods, and the demo, which starts them.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Context;
use tracing_subscriber::filter::LevelFilter;

#[cfg(feature = "demo")]
use crate::demo;
use crate::process::service::serve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check this machine's GPUs, NICs, kernel log and host once. Needs no cluster, and changes nothing.
    Check(crate::check::Options),
    /// Update and repair a fleet of simulated nodes on a real, local control plane.
    #[cfg(feature = "demo")]
    Demo(demo::Options),
    /// Run the operator, in a cluster or on $KUBECONFIG.
    Operator(Box<haulout_operator::Options>),
    /// Run the node agent, which takes health events from monitors.
    Agent(haulout_agent::Options),
    /// Run one mode of a package, or an interrupt, on a host. Work pods run this.
    Step(haulout_runner::Options),
    /// Run the built-in GPU test. Test pods and preflight checks run this.
    #[command(hide = true)]
    LoadTest(crate::load::Options),
    /// Read the GPUs once. The agent runs this.
    #[command(hide = true)]
    GpuProbe(haulout_monitors::gpu::probe::Options),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let result = match command {
        Command::Check(options) => return crate::check::run(options),
        #[cfg(feature = "demo")]
        Command::Demo(options) => serve(LevelFilter::OFF, |shutdown| demo::run(options, shutdown)),
        Command::Operator(options) => serve(LevelFilter::INFO, |shutdown| haulout_operator::run(*options, shutdown)),
        Command::Agent(options) => run_agent(options),
        Command::LoadTest(options) => crate::load::run(options),
        Command::GpuProbe(options) => return Ok(haulout_monitors::gpu::probe::run(&options)),
        Command::Step(options) => return Ok(haulout_runner::run(options)),
    };
    result.map(|()| ExitCode::SUCCESS)
}

/// Becomes `haulout-agent`, if that is installed beside this program. It is the same agent in far less memory.
fn run_agent(options: haulout_agent::Options) -> anyhow::Result<()> {
    match std::env::current_exe().map(|own| own.with_file_name("haulout-agent")) {
        Ok(program) if program.is_file() => {
            let error = std::process::Command::new(&program).args(std::env::args_os().skip(1)).exec();
            Err(error).with_context(|| format!("cannot run {}; install it again, or remove it", program.display()))
        }
        _ => serve(LevelFilter::INFO, |shutdown| haulout_agent::run(options, shutdown)),
    }
}

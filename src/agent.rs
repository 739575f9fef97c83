//! `haulout-agent`: the node agent with nothing else linked in, since every node keeps its pages resident.
//!
//! `haulout agent` hands over to it, with the same arguments, where it is installed beside `haulout`.

mod process;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

/// Haulout's node agent. Run it as `haulout agent`.
#[derive(Parser)]
#[command(name = "haulout-agent", version)]
enum Command {
    /// Run the node agent, which takes health events from monitors.
    Agent(Box<haulout_agent::Options>),
    /// Read the GPUs once. The agent runs this.
    #[command(hide = true)]
    GpuProbe(haulout_monitors::gpu::probe::Options),
}

fn main() -> ExitCode {
    let options = match Command::parse() {
        Command::Agent(options) => *options,
        Command::GpuProbe(options) => return haulout_monitors::gpu::probe::run(&options),
    };
    let served = process::serve(LevelFilter::INFO, |shutdown| haulout_agent::run(options, shutdown));
    served.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

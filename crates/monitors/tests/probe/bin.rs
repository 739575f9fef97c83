//! `haulout gpu-probe` alone.

use clap::Parser;

#[derive(Parser)]
enum Command {
    GpuProbe(haulout_monitors::gpu::probe::Options),
}

fn main() -> std::process::ExitCode {
    let Command::GpuProbe(options) = Command::parse();
    haulout_monitors::gpu::probe::run(&options)
}

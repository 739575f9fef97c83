//! `haulout gpu-probe` alone.

use clap::Parser;

#[derive(Parser)]
enum Command {
    GpuProbe(haulout_gpu::probe::Options),
}

fn main() -> std::process::ExitCode {
    let Command::GpuProbe(options) = Command::parse();
    haulout_gpu::probe::run(&options)
}

//! The child that reads the GPUs once. Its end lets go of every handle, and its hang or crash is not the agent's.

mod device;
mod links;
mod memory;
mod nvml;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use self::nvml::Nvml;
use crate::gpu::reading::Line;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The driver's libnvidia-ml
    library: PathBuf,
    /// The GPUs' PCI addresses
    gpus: Vec<String>,
    /// Also validate each InfoROM, which reads flash memory
    #[arg(long)]
    inforom: bool,
}

/// Fails only if nobody listens.
pub fn run(options: &Options) -> ExitCode {
    read(options).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn read(options: &Options) -> io::Result<()> {
    let (version, nvml) = match Nvml::start(&options.library).and_then(|nvml| Ok((nvml.driver_version()?, nvml))) {
        Ok(started) => started,
        Err(failure) => return tell(&Line::Started(Err(failure))),
    };
    tell(&Line::Started(Ok(version)))?;
    let read = |pci: &String| nvml.device(pci)?.read(options.inforom).map(Box::new);
    options.gpus.iter().try_for_each(|pci| tell(&Line::Gpu(read(pci))))
}

/// On a line of its own, since the library prints warnings here too.
fn tell(line: &Line) -> io::Result<()> {
    io::stdout().write_all(format!("\n{}\n", serde_json::to_string(line)?).as_bytes())
}

//! Haulout's built-in GPU test, which needs only the NVIDIA driver's own libraries.
//!
//! [`run`] tests every visible GPU and gives a [`Report`]. A call into the driver can hang for good, and the driver
//! cannot be unloaded, so call it in a process of its own that may be killed.

mod checks;
mod driver;
mod expected;
mod failure;
mod report;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use driver::{Driver, Gpu};
pub use failure::Error;
use failure::Stop;
pub use report::{Figures, GpuReport, Outcome, Report};

#[derive(Clone, Debug)]
pub struct Options {
    /// How long the computation runs. The other checks add to it.
    pub duration: Duration,
    /// A job may start on the same GPUs at any moment, so only a little of their memory is tested.
    pub is_shared: bool,
    /// Tried in order; a bare name uses the loader's search.
    /// The PTX compiler library beside a full path is loaded first.
    pub libraries: Vec<PathBuf>,
}

/// Tests every visible GPU. One GPU's trouble ends only its own test.
pub fn run(options: &Options) -> Result<Report, Error> {
    let driver = Driver::load(&options.libraries)?;
    let ordinals = 0..driver.start()?;
    LazyLock::force(&expected::ANSWERS);

    // Asked first, as a GPU that fails may stop answering.
    let names = Vec::from_iter(ordinals.clone().map(|ordinal| driver.identify(ordinal)));
    let checked = together(ordinals.map(Ok), |ordinal| {
        let gpu = Gpu::open(&driver, ordinal)?;
        let memory = checks::memory(&gpu, options.is_shared)?;
        Ok((gpu, memory))
    });
    // A step of its own, so that every GPU draws power and makes heat for the same period.
    let computed = together(checked, |(gpu, memory)| {
        let gflops = checks::computation(&gpu, options.duration)?;
        Ok((gpu, memory, gflops))
    });
    // One at a time, because GPUs share their links to the host.
    let finished = computed.into_iter().map(|so_far| {
        let (gpu, memory, gflops) = so_far?;
        let (host_to_device, device_to_host) = checks::host_copies(&gpu)?;
        Ok(Figures { gflops, memory, host_to_device, device_to_host })
    });

    let gpus = names.into_iter().zip(finished).map(|(name, result)| GpuReport {
        pci: name.pci,
        model: name.model,
        outcome: result.map_or_else(Stop::into_outcome, Outcome::Measured),
    });
    Ok(Report { gpus: gpus.collect() })
}

/// Takes one step on a thread for each GPU that has not stopped, and waits for them all.
fn together<In: Send, Out: Send>(
    gpus: impl IntoIterator<Item = Result<In, Stop>>,
    step: impl Fn(In) -> Result<Out, Stop> + Sync,
) -> Vec<Result<Out, Stop>> {
    thread::scope(|scope| {
        let start = |gpu| thread::Builder::new().spawn_scoped(scope, || step(gpu)).map_err(Stop::NoThread);
        let threads = Vec::from_iter(gpus.into_iter().map(|gpu| gpu.and_then(start)));
        threads.into_iter().map(|thread| thread?.join().unwrap_or(Err(Stop::Panicked))).collect()
    })
}

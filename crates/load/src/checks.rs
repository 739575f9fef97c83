//! The checks of one GPU. Each may run on any thread.

use std::time::{Duration, Instant};

use crate::driver::{Buffer, Gpu};
use crate::expected::{ANSWERS, FLOPS, PATTERNS, WORD, copied_word};
use crate::failure::Stop;

/// Keeps a launch short, and still far outgrows any GPU's cache.
const LARGEST_CHUNK: usize = 1 << 30;
const PAGE: usize = 4096;
/// Pinned memory counts against the container's limit, so this is only enough to hide a copy's fixed cost.
const HOST_COPY_BYTES: usize = 64 << 20;
const TIMED_COPIES: u32 = 16;
/// With more in use, another process has the GPU. On an H100 our own context takes 529 MiB, and so does any other.
const MOST_IN_USE: usize = 1 << 30;
/// The part of a shared GPU's memory that is tested. It still outgrows the cache.
const SHARED_DIVISOR: usize = 64;

/// How the memory under test is divided.
struct Chunks {
    count: usize,
    bytes: usize,
}

fn chunks(free: usize, total: usize, is_shared: bool) -> Result<Chunks, Stop> {
    // The driver needs some for itself as it goes.
    let budget = if is_shared { free / SHARED_DIVISOR } else { free / 10 * 9 };
    let count = budget.div_ceil(LARGEST_CHUNK).max(4);
    let bytes = budget / count / PAGE * PAGE;
    // A workload would spoil the figures, and the test would starve it.
    let is_busy = total.saturating_sub(free) > MOST_IN_USE.min(total / 2);
    if is_busy || bytes == 0 { Err(Stop::Busy { free, total }) } else { Ok(Chunks { count, bytes }) }
}

/// In units of 10⁹ a second.
fn rate(amount: f64, seconds: f64) -> Result<f64, Stop> {
    Some(amount / seconds / 1e9).filter(|rate| rate.is_finite() && *rate > 0.0).ok_or(Stop::NoTime)
}

/// In GB/s. The first copy only warms up.
fn copy_rate(gpu: &Gpu, bytes: usize, mut copy: impl FnMut() -> Result<(), Stop>) -> Result<f64, Stop> {
    copy()?;
    let seconds = gpu.time(|| (0..TIMED_COPIES).try_for_each(|_| copy()))?;
    rate(bytes as f64 * f64::from(TIMED_COPIES), seconds)
}

/// Checks the patterns, and gives the memory's bandwidth.
pub(crate) fn memory(gpu: &Gpu, is_shared: bool) -> Result<f64, Stop> {
    gpu.enter()?;
    let (free, total) = gpu.free_and_total()?;
    let Chunks { count, bytes } = chunks(free, total, is_shared)?;
    let tally = gpu.tally()?;
    let (first, second) = (gpu.allocate(bytes)?, gpu.allocate(bytes)?);
    let rest: Vec<Buffer> = (2..count).map(|_| gpu.allocate(bytes)).collect::<Result<_, _>>()?;
    let all = || [&first, &second].into_iter().chain(&rest);

    let words = (count * bytes / WORD) as u64;
    for pattern in PATTERNS {
        // All is written before any is read, so that reads come from memory and not from the cache.
        all().try_for_each(|chunk| gpu.fill(chunk, pattern))?;
        all().try_for_each(|chunk| gpu.verify(chunk, pattern, &tally))?;
        let wrong = words.abs_diff(tally.take()?);
        if wrong > 0 {
            return Err(Stop::WrongMemory { wrong, words, pattern: pattern.name });
        }
    }
    // Each byte is read and written.
    copy_rate(gpu, 2 * bytes, || second.copy_from(&first))
}

/// Checks every result for this long, and gives Gflop/s.
pub(crate) fn computation(gpu: &Gpu, duration: Duration) -> Result<f64, Stop> {
    gpu.enter()?;
    let (tally, answers) = (gpu.tally()?, gpu.answers(&ANSWERS)?);
    let results = gpu.threads();
    let launch = || {
        let seconds = gpu.time(|| gpu.compute(&answers, &tally))?;
        match results.abs_diff(tally.take()?) {
            0 => Ok(seconds),
            wrong => Err(Stop::WrongResults { wrong, results }),
        }
    };

    let start = Instant::now();
    // The first launch only warms up.
    launch()?;
    let (mut flops, mut seconds) = (0.0, 0.0);
    loop {
        seconds += launch()?;
        flops += results as f64 * FLOPS;
        if start.elapsed() >= duration {
            return rate(flops, seconds);
        }
    }
}

/// Checks that data survives the way there and back, and gives the bandwidth to the device and from it.
pub(crate) fn host_copies(gpu: &Gpu) -> Result<(f64, f64), Stop> {
    gpu.enter()?;
    let (free, total) = gpu.free_and_total()?;
    let bytes = chunks(free, total, false)?.bytes.min(HOST_COPY_BYTES);
    let (device, mut pinned) = (gpu.allocate(bytes)?, gpu.pin(bytes / WORD)?);
    let host = pinned.words();

    host.iter_mut().enumerate().for_each(|(index, word)| *word = copied_word(index));
    let to_device = copy_rate(gpu, bytes, || device.write(host))?;
    host.fill(0);
    let to_host = copy_rate(gpu, bytes, || device.read(host))?;
    match host.iter().enumerate().filter(|(index, word)| **word != copied_word(*index)).count() {
        0 => Ok((to_device, to_host)),
        wrong => Err(Stop::WrongCopy { wrong, words: host.len() }),
    }
}

/// What a real H100 had in use with the test alone, and beside PyTorch jobs that held nothing, 1 GiB and 20 GiB.
#[cfg(test)]
#[test]
fn a_gpu_that_any_job_has_opened_is_left_alone() {
    let is_busy = |used: usize| matches!(chunks((81_079 - used) << 20, 81_079 << 20, false), Err(Stop::Busy { .. }));
    assert_eq!([0, 546, 1550, 21_006].map(|job| is_busy(529 + job)), [false, true, true, true]);
}

//! What a process has used, from `/proc`, and how long things took.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use haulout_sandbox::Operator;

/// `USER_HZ`, which is fixed on Linux.
const TICKS: f64 = 100.0;

#[derive(derive_more::Display)]
#[display("{cpu_seconds:.2} CPU s, peak {peak_mib:.1} MiB, heap now {heap_mib:.1} MiB")]
pub struct Usage {
    pub cpu_seconds: f64,
    peak_mib: f64,
    heap_mib: f64,
}

impl Usage {
    pub fn of(operator: &Operator) -> Result<Self> {
        Self::of_process(operator.process_id())
    }

    pub fn of_process(id: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}"));
        let (stat, status) = (read("stat")?, read("status")?);
        let times = stat.rsplit(')').next().into_iter().flat_map(str::split_whitespace).skip(11).take(2);
        let mib = |field| -> Result<f64> {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).context(field)?;
            Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        let cpu_seconds = times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS;
        Ok(Self { cpu_seconds, peak_mib: mib("VmHWM:")?, heap_mib: mib("RssAnon:")? })
    }

    /// The same once the operator has spent a second doing next to nothing.
    pub async fn at_rest(operator: &Operator) -> Result<Self> {
        loop {
            let before = Self::of(operator)?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            let after = Self::of(operator)?;
            if after.cpu_seconds - before.cpu_seconds < 0.03 {
                return Ok(after);
            }
        }
    }

    /// Counts only the CPU time since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self { cpu_seconds: self.cpu_seconds - earlier.cpu_seconds, ..*self }
    }
}

pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[times.len() * percent / 100]
}

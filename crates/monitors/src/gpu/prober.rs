//! Runs one probe at a time, and none while the driver is being worked on.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use haulout_runner::gpu_lock::{self, Taken};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::context::MonitorContext;
use crate::gpu::library;
use crate::gpu::reading::{Gpu, Line, Value};

/// Starting NVML may bring up every GPU in turn, so it gets this many times as long as one GPU.
const START_ALLOWANCE: u32 = 4;
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How soon work on the host gets the GPUs from a probe that is under way.
const WORK_POLL: Duration = Duration::from_millis(200);
const TURN_POLL: Duration = Duration::from_millis(100);
const INFOROM_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub struct Probe {
    pub driver_version: String,
    /// By PCI address, as far as it came.
    pub gpus: BTreeMap<String, Value<Box<Gpu>>>,
    pub cut_short: Option<Cause>,
}

#[derive(Debug)]
pub enum Cause {
    Failed(String),
    Hung(String),
}

impl Probe {
    pub fn failed(cause: impl Into<String>) -> Self {
        Self { cut_short: Some(Cause::Failed(cause.into())), ..Self::default() }
    }

    pub fn answers(&self) -> impl Iterator<Item = (&str, &Gpu)> {
        self.gpus.iter().filter_map(|(pci, gpu)| Some((pci.as_str(), gpu.as_deref().ok()?)))
    }
}

/// Why the GPUs are to be left alone.
pub struct Paused(pub String);

pub fn pause(context: &impl MonitorContext) -> Option<Paused> {
    if gpu_lock::is_work_under_way(&context.host().root) {
        return Some(Paused("it waits for a package step, an interrupt or a GPU reset to end".to_owned()));
    }
    let (key, value) = context.labels()?.into_iter().find(|(key, value)| match key.as_str() {
        // Before these states the node is only being drained, which can take days.
        "nvidia.com/gpu-driver-upgrade-state" => ["pod-restart-required", "validation-required"].contains(&&**value),
        // How the driver manager and the MIG manager send the GPUs' clients away.
        key => key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-"),
    })?;
    Some(Paused(format!("it waits for the GPU Operator, while the node has the label {key}={value}")))
}

pub struct Prober {
    program: PathBuf,
    /// For each step of a probe.
    timeout: Duration,
    /// The last probe, until it is gone. One that is stuck in the driver cannot be killed.
    child: Option<Child>,
    blocked_since: Option<Instant>,
    /// The GPUs at which a probe has hung or died, the latest last. They are read last, so that they hide no other.
    troublesome: Vec<String>,
    inforom_due: Instant,
}

impl Prober {
    pub fn new(program: PathBuf, timeout: Duration) -> Self {
        Self {
            program,
            timeout,
            child: None,
            blocked_since: None,
            troublesome: Vec::new(),
            inforom_due: Instant::now(),
        }
    }

    pub async fn probe(&mut self, context: &impl MonitorContext, gpus: &[String]) -> Result<Probe, Paused> {
        let work_begins = async {
            loop {
                sleep(WORK_POLL).await;
                if let Some(paused) = pause(context) {
                    return paused;
                }
            }
        };
        let probe =
            tokio::select! { probe = self.try_probe(context, gpus) => probe, paused = work_begins => Err(paused) };
        if let Some(child) = &mut self.child {
            // It has usually ended by itself.
            let _ = child.start_kill();
        }
        // Work that began in the meantime may have caused what was seen.
        pause(context).map_or(probe, Err)
    }

    async fn try_probe(&mut self, context: &impl MonitorContext, gpus: &[String]) -> Result<Probe, Paused> {
        let root = &context.host().root;
        let Ok(turn) = self.wait_for_turn(root).await else {
            let cause = "an earlier probe is stuck in the driver; if that lasts, reboot the node".to_owned();
            return Ok(Probe { cut_short: Some(Cause::Hung(cause)), ..Probe::default() });
        };
        if let Some(paused) = pause(context) {
            return Err(paused);
        }
        if gpus.is_empty() {
            // NVML would try to load the driver.
            return Ok(Probe::failed("no GPU is bound to NVIDIA's driver; wait for it to start, or install it"));
        }
        let library = match library::find(root, library::NVML) {
            Ok(library) => library,
            Err(cause) => return Ok(Probe::failed(cause)),
        };
        let mut gpus = gpus.to_vec();
        gpus.sort_by_key(|pci| self.troublesome.iter().position(|it| it == pci));
        let with_inforom = self.inforom_due <= Instant::now();
        // The child keeps the turn, so that one that is stuck also holds back the next agent.
        let spawned = Command::new(&self.program)
            .arg("gpu-probe")
            .arg(library)
            .args(&gpus)
            .args(with_inforom.then_some("--inforom"))
            .stdin(turn.map_or_else(Stdio::null, Stdio::from))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        let child = match spawned {
            Ok(child) => self.child.insert(child),
            Err(error) => return Ok(Probe::failed(format!("cannot start {}: {error}", self.program.display()))),
        };
        let mut probe = Probe::default();
        probe.cut_short = listen(child, &gpus, self.timeout, &mut probe).await.err();
        // Also after a hang, which that reading may have caused.
        if with_inforom && !probe.driver_version.is_empty() {
            self.inforom_due = Instant::now() + INFOROM_INTERVAL;
        }
        if let Some(unread) = gpus.get(probe.gpus.len()).filter(|_| !probe.driver_version.is_empty()) {
            self.troublesome.retain(|pci| pci != unread);
            self.troublesome.push(unread.clone());
        }
        Ok(probe)
    }

    /// A killed probe takes a while to end, so it counts as stuck only after the timeout.
    async fn wait_for_turn(&mut self, root: &Path) -> Result<Option<File>, Taken> {
        let since = *self.blocked_since.get_or_insert_with(Instant::now);
        loop {
            let is_alive = self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
            if !is_alive && let Ok(turn) = gpu_lock::take_turn(root) {
                self.blocked_since = None;
                return Ok(turn);
            }
            if since.elapsed() >= self.timeout {
                return Err(Taken);
            }
            sleep(TURN_POLL).await;
        }
    }
}

async fn listen(child: &mut Child, gpus: &[String], limit: Duration, probe: &mut Probe) -> Result<(), Cause> {
    let hung = |limit: Duration, step: &str| {
        Cause::Hung(format!("the driver gave no answer for {limit:?} while {step}; if that lasts, reboot the node"))
    };
    let died = |step: &str| Cause::Failed(format!("the probe died while {step}; see whether nvidia-smi works"));
    let stdout = child.stdout.take().ok_or_else(|| died("starting"))?;
    let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).split(b'\n');

    let (step, start_limit) = ("starting NVML", limit * START_ALLOWANCE);
    probe.driver_version = match timeout(start_limit, next(&mut lines)).await.map_err(|_| hung(start_limit, step))? {
        Some(Line::Started(version)) => version.map_err(|failure| {
            Cause::Failed(format!(
                "NVML does not start: {failure}; wait for the driver, or see whether nvidia-smi works"
            ))
        })?,
        _ => return Err(died(step)),
    };
    for pci in gpus {
        let step = format!("reading the GPU at {pci}");
        match timeout(limit, next(&mut lines)).await.map_err(|_| hung(limit, &step))? {
            Some(Line::Gpu(gpu)) => probe.gpus.insert(pci.clone(), gpu),
            _ => return Err(died(&step)),
        };
    }
    // Without persistence mode, this takes the GPUs down again.
    timeout(start_limit, child.wait()).await.map(drop).map_err(|_| hung(start_limit, "letting go of the GPUs"))
}

/// Passes over what the library itself prints.
async fn next(lines: &mut tokio::io::Split<impl AsyncBufReadExt + Unpin>) -> Option<Line> {
    loop {
        if let Ok(line) = serde_json::from_slice(&lines.next_segment().await.ok()??) {
            return Some(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;
    use crate::context::{FakeAgent, Host};

    #[tokio::test]
    async fn a_probe_that_is_slow_to_end_is_not_called_stuck() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join(gpu_lock::FOLDER)).unwrap();
        let context = FakeAgent::new(Host::new("gpu-1", root.path()));
        let mut prober = Prober::new(PathBuf::new(), Duration::from_secs(60));

        let ending = gpu_lock::take_turn(root.path()).unwrap().unwrap();
        let mut probe = pin!(prober.probe(&context, &[]));
        assert!(timeout(Duration::ZERO, &mut probe).await.is_err(), "it waits for its turn");
        ending.unlock().unwrap();
        let cause = probe.await.ok().and_then(|probe| probe.cut_short);
        assert!(matches!(&cause, Some(Cause::Failed(cause)) if cause.contains("no GPU is bound")), "{cause:?}");
    }
}

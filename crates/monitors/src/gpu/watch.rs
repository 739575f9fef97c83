//! The monitor's loop.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::{GpuMonitor, GpuTimes};
use haulout_health::{HealthEvent, MonitorStatus};
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::context::MonitorContext;
use crate::gpu::bus::{self, Bus, Driver};
use crate::gpu::events::{Reporter, Round};
use crate::gpu::judge::{judge, not_back};
use crate::gpu::metadata;
use crate::gpu::prober::{Paused, Probe, Prober, pause};
use crate::gpu::stock::Stock;

/// The Node's labels may forbid a probe. But an API server that is away must not keep the monitor blind.
const LABELS_WAIT: Duration = Duration::from_secs(5);
/// Without persistence mode, each probe brings the GPUs up and down, and a job that starts meanwhile has to wait.
/// The rest after such a probe is this many times as long as it took.
const COLD_REST: u32 = 10;
pub const LONGEST_COLD_REST: Duration = Duration::from_secs(300);
/// A node may reboot, or work may come and go, within one rest or one hung probe.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the metadata is read again while the monitor is off.
const DESCRIBE_INTERVAL: Duration = Duration::from_secs(600);

/// `program` calls [`probe::run`](super::probe::run) for its subcommand `gpu-probe`.
pub async fn watch(context: impl MonitorContext, settings: GpuMonitor, program: PathBuf) {
    let times = match settings.times() {
        Ok(times) => times,
        Err(error) => return context.see(MonitorStatus::blind(&format!("monitors.gpu.{error}"), [])),
    };
    let mut reporter = Reporter::new(settings, times.confirm_after);
    let mut looker = Looker::new(context.clone(), program, times);
    let mut stock: Stock = context.notes().unwrap_or_default();
    loop {
        let began = Instant::now();
        let mut rest = times.interval;
        let (boot, expects_gpus) = (context.boot_id(), !stock.slots.is_empty());
        let look = match noting(&context, &mut stock, &mut reporter, looker.bus(expects_gpus)).await {
            Err(reason) => Err(reporter.blind(&reason)),
            Ok(bus) => {
                // Ahead of the probe: the new boot clears the kernel log's faults, and the node is about to go back.
                let (findings, faults) = (not_back(&stock, &bus, &boot), context.open_faults());
                let round = Round { findings, stock: &stock, faults: &faults, boot: &boot, now: began };
                store(&context, reporter.raise_at_once(&round), &stock, false).await;
                let look = noting(&context, &mut stock, &mut reporter, looker.look(bus, expects_gpus)).await;
                look.map_err(|paused| reporter.paused(&paused))
            }
        };
        match look {
            Err(status) => context.see(status),
            Ok(Look { bus, probe }) => {
                let (faults, stored) = (context.open_faults(), stock.clone());
                stock.count(&bus, &boot, &faults);
                let probe = probe.filter(|_| !stock.slots.is_empty() || has_own_gpu(&bus));
                probe.iter().for_each(|probe| stock.learn(probe));
                let findings = probe.as_ref().map(|probe| judge(&stock, &bus, probe)).unwrap_or_default();
                let round = Round { findings, stock: &stock, faults: &faults, boot: &boot, now: began };
                let (events, status) = reporter.report(round);
                store(&context, events, &stock, stock != stored).await;
                let status = probe.as_ref().map_or_else(|| absent(&bus), |_| status);
                reporter.could_see = status == MonitorStatus::WATCHING;
                context.see(status);
                if probe.is_some_and(|probe| probe.answers().any(|(_, gpu)| !gpu.is_persistent)) {
                    rest = rest.max(LONGEST_COLD_REST.min(began.elapsed() * COLD_REST));
                }
            }
        }
        noting(&context, &mut stock, &mut reporter, sleep(rest)).await;
    }
}

/// Waits for `task`, and meanwhile stores what the next round might come too late to see.
async fn noting<T>(
    context: &impl MonitorContext,
    stock: &mut Stock,
    reporter: &mut Reporter,
    task: impl Future<Output = T>,
) -> T {
    if stock.slots.is_empty() {
        return task.await;
    }
    let mut task = pin!(task);
    loop {
        let stored = stock.clone();
        stock.suspect(&context.open_faults());
        if let Some(paused) = pause(context) {
            stock.forget_reached();
            // What was seen before the work says nothing about the GPUs after it.
            if reporter.could_see {
                context.see(reporter.paused(&paused));
            }
        }
        store(context, Vec::new(), stock, *stock != stored).await;
        if let Ok(outcome) = timeout(NOTE_INTERVAL, &mut task).await {
            return outcome;
        }
    }
}

async fn store(context: &impl MonitorContext, mut events: Vec<HealthEvent>, stock: &Stock, has_changed: bool) {
    if has_changed || !events.is_empty() {
        let now = Timestamp::now();
        events.iter_mut().for_each(|event| event.generated_timestamp = Some(now));
        context.report(events, stock).await;
    }
}

/// Only keeps the metadata file and the stock, for those who turn the monitor off and run NVSentinel's in its place.
pub async fn describe(context: impl MonitorContext, program: PathBuf) {
    let Ok(times) = GpuMonitor::default().times() else { return };
    let mut looker = Looker::new(context.clone(), program, times);
    let mut stock: Stock = context.notes().unwrap_or_default();
    loop {
        let bus = looker.bus(false).await.unwrap_or_default();
        let rest = match looker.look(bus, false).await {
            Ok(Look { bus, probe: Some(probe) }) if !probe.driver_version.is_empty() => {
                let stored = stock.clone();
                stock.count(&bus, &context.boot_id(), &context.open_faults());
                stock.learn(&probe);
                // Nothing here sees the work that would start a fabric anew.
                stock.forget_reached();
                store(&context, Vec::new(), &stock, stock != stored).await;
                DESCRIBE_INTERVAL
            }
            _ => times.interval,
        };
        sleep(rest).await;
    }
}

fn has_own_gpu(bus: &Bus) -> bool {
    bus.values().any(|card| card.driver != Driver::Other)
}

fn absent(bus: &Bus) -> MonitorStatus {
    MonitorStatus::absent(match bus.is_empty() {
        true => "the host's sys/bus/pci/devices shows no NVIDIA GPU",
        false => "every NVIDIA GPU belongs to another driver, such as vfio-pci",
    })
}

struct Look {
    bus: Bus,
    /// `None` if there is nothing to probe.
    probe: Option<Arc<Probe>>,
}

struct Looker<D> {
    context: D,
    prober: Prober,
    began: Instant,
    /// So that a lasting failure to write the metadata is logged once.
    complaint: Option<String>,
}

impl<D: MonitorContext> Looker<D> {
    fn new(context: D, program: PathBuf, times: GpuTimes) -> Self {
        Self { context, prober: Prober::new(program, times.timeout), began: Instant::now(), complaint: None }
    }

    async fn bus(&self, expects_gpus: bool) -> Result<Bus, String> {
        let root = self.context.host().root.clone();
        match blocking(move || bus::read(&root)).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !expects_gpus => Ok(Bus::new()),
            read => read.map_err(|error| format!("{error}; see that the agent has the host's /sys")),
        }
    }

    async fn look(&mut self, bus: Bus, expects_gpus: bool) -> Result<Look, Paused> {
        if !expects_gpus && !has_own_gpu(&bus) {
            return Ok(Look { bus, probe: None });
        }
        while self.context.labels().is_none() && self.began.elapsed() < LABELS_WAIT {
            sleep(Duration::from_millis(100)).await;
        }
        let probe = Arc::new(self.prober.probe(&self.context, &bus::bound(&bus)).await?);
        self.keep_metadata(probe.clone()).await;
        Ok(Look { bus, probe: Some(probe) })
    }

    async fn keep_metadata(&mut self, probe: Arc<Probe>) {
        let host = self.context.host().clone();
        let complaint = blocking(move || metadata::update(&host, &probe)).await.err().map(|it| it.kind().to_string());
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            let path = self.context.host().metadata_file.display();
            tracing::warn!("cannot write {path}: {cause}; make its folder writable, or change --metadata-file");
        }
        self.complaint = complaint;
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    spawn_blocking(work).await?
}

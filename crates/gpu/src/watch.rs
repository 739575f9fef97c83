//! The monitor's loop.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::{GpuMonitor, GpuTimes};
use haulout_health::Sight;
use haulout_monitor::Desk;
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::bus::{self, Bus, Driver};
use crate::events::{Reporter, Round};
use crate::judge::judge;
use crate::prober::{Paused, Probe, Prober};
use crate::stock::Stock;
use crate::{Setup, metadata};

/// The Node's labels may forbid a probe. But an API server that is away must not keep the monitor blind.
const LABELS_WAIT: Duration = Duration::from_secs(5);
/// Without persistence mode, each probe brings the GPUs up and down, and a job that starts meanwhile has to wait.
/// The rest after such a probe is this many times as long as it took.
const COLD_REST: u32 = 10;
const LONGEST_COLD_REST: Duration = Duration::from_secs(300);
/// How often the metadata is read again while the monitor is off.
const DESCRIBE_INTERVAL: Duration = Duration::from_secs(600);

pub async fn watch(desk: impl Desk, settings: GpuMonitor, setup: Setup) {
    let times = match settings.times() {
        Ok(times) => times,
        Err(error) => return desk.see(Sight::blind(&format!("monitors.gpu.{error}"), [])),
    };
    let mut reporter = Reporter::new(settings, times.confirm_after);
    let mut looker = Looker::new(desk.clone(), setup, times);
    let mut stock: Stock = desk.notes().unwrap_or_default();
    loop {
        let began = Instant::now();
        let mut rest = times.interval;
        match looker.look(!stock.slots.is_empty()).await {
            Err(reason) => desk.see(reporter.blind(&reason)),
            Ok(Look { bus, probe }) => {
                let (faults, boot, stored) = (desk.open_faults(), desk.boot_id(), stock.clone());
                stock.count(&bus, &boot, &faults);
                let probe = probe.filter(|_| !stock.slots.is_empty() || has_own_gpu(&bus));
                probe.iter().for_each(|probe| stock.learn(probe));
                let findings = probe.as_ref().map(|probe| judge(&stock, &bus, probe)).unwrap_or_default();
                let round = Round { findings, stock: &stock, faults: &faults, boot: &boot, now: began };
                let (mut events, sight) = reporter.report(round);
                if !events.is_empty() || stock != stored {
                    let now = Timestamp::now();
                    events.iter_mut().for_each(|event| event.generated_timestamp = Some(now));
                    desk.report(events, &stock).await;
                }
                desk.see(probe.as_ref().map_or_else(|| absent(&bus), |_| sight));
                if probe.is_some_and(|probe| probe.answers().any(|(_, gpu)| !gpu.is_persistent)) {
                    rest = rest.max(LONGEST_COLD_REST.min(began.elapsed() * COLD_REST));
                }
            }
        }
        sleep(rest).await;
    }
}

/// Only keeps the metadata file, for those who turn the monitor off and run NVSentinel's in its place.
pub async fn describe(desk: impl Desk, setup: Setup) {
    let Ok(times) = GpuMonitor::default().times() else { return };
    let mut looker = Looker::new(desk, setup, times);
    loop {
        let probe = looker.look(false).await.ok().and_then(|look| look.probe);
        let has_run = probe.is_some_and(|probe| !probe.driver_version.is_empty());
        sleep(if has_run { DESCRIBE_INTERVAL } else { times.interval }).await;
    }
}

fn has_own_gpu(bus: &Bus) -> bool {
    bus.values().any(|card| card.driver != Driver::Other)
}

fn absent(bus: &Bus) -> Sight {
    Sight::absent(match bus.is_empty() {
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
    desk: D,
    setup: Setup,
    prober: Prober,
    began: Instant,
    /// So that a lasting failure to write the metadata is logged once.
    complaint: Option<String>,
}

impl<D: Desk> Looker<D> {
    fn new(desk: D, setup: Setup, times: GpuTimes) -> Self {
        let prober = Prober::new(setup.program.clone(), times.timeout);
        Self { desk, setup, prober, began: Instant::now(), complaint: None }
    }

    /// An error says why nothing can be told now.
    async fn look(&mut self, expects_gpus: bool) -> Result<Look, String> {
        let root = self.desk.host().root.clone();
        let bus = match blocking(move || bus::read(&root)).await {
            Ok(bus) => bus,
            Err(error) if error.kind() == ErrorKind::NotFound && !expects_gpus => Bus::new(),
            Err(error) => return Err(format!("{error}; see that the agent has the host's /sys")),
        };
        if !expects_gpus && !has_own_gpu(&bus) {
            return Ok(Look { bus, probe: None });
        }
        while self.desk.labels().is_none() && self.began.elapsed() < LABELS_WAIT {
            sleep(Duration::from_millis(100)).await;
        }
        let probe = self.prober.probe(&self.desk, &bus::bound(&bus)).await.map_err(|Paused(reason)| reason)?;
        let probe = Arc::new(probe);
        self.keep_metadata(probe.clone()).await;
        Ok(Look { bus, probe: Some(probe) })
    }

    async fn keep_metadata(&mut self, probe: Arc<Probe>) {
        let (path, host) = (self.setup.metadata_file.clone(), self.desk.host().clone());
        let complaint =
            blocking(move || metadata::update(&path, &host, &probe)).await.err().map(|it| it.kind().to_string());
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            let path = self.setup.metadata_file.display();
            tracing::warn!("cannot write {path}: {cause}; make its folder writable, or change --metadata-file");
        }
        self.complaint = complaint;
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    spawn_blocking(work).await?
}

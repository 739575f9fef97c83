//! The monitor's loop.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use haulout_api::fleet_policy::GpuMonitor;
use haulout_health::catalog::FAILED_STARTS;
use haulout_health::{Fault, HealthEvent, MonitorStatus};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::check::Coverage;
use crate::context::MonitorContext;
use crate::gpu::bus::Bus;
use crate::gpu::code;
use crate::gpu::events::{Moment, Reporter, Round, is_ours, signed};
use crate::gpu::judge::{judge, not_back};
use crate::gpu::looker::{Look, Looker};
use crate::gpu::prober::pause;
use crate::gpu::rises::Rises;
use crate::gpu::stock::Stock;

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
    let mut rises = Rises::default();
    loop {
        let (boot, expects_gpus) = (context.boot_id(), !stock.slots.is_empty() || reporter.expected_gpus().is_some());
        let began = Moment { boot: &boot, now: Instant::now(), clock: Timestamp::now() };
        let mut rest = times.interval;
        let look = match noting(&context, &mut stock, &mut reporter, looker.bus(expects_gpus)).await {
            Err(reason) => Err(reporter.blind(&reason)),
            Ok(bus) => {
                // Ahead of the probe: the new boot clears the kernel log's faults, and the node is about to go back.
                let (findings, faults) = (not_back(&stock, &bus, &boot), context.open_faults());
                let round = Round { findings, stock: &stock, faults: &faults, began };
                store(&context, reporter.raise_at_once(&round), &stock, false).await;
                let look = noting(&context, &mut stock, &mut reporter, looker.look(bus, expects_gpus)).await;
                look.map_err(|paused| reporter.paused(&paused))
            }
        };
        match look {
            Err(status) => context.see(status),
            Ok(look) => {
                looker.keep_metadata(&look).await;
                look.probe.iter().for_each(|probe| rises.add(probe, began.now));
                let status = conclude(&context, &look, &rises, &mut stock, &mut reporter, began).await;
                reporter.could_see = status == MonitorStatus::WATCHING;
                context.see(status);
                if look.probe.is_some_and(|probe| probe.answers().any(|(_, gpu)| !gpu.is_persistent)) {
                    rest = rest.max(LONGEST_COLD_REST.min(began.now.elapsed() * COLD_REST));
                }
            }
        }
        noting(&context, &mut stock, &mut reporter, sleep(rest)).await;
    }
}

/// Judges a look, and reports what has changed.
async fn conclude(
    context: &impl MonitorContext,
    look: &Look,
    rises: &Rises,
    stock: &mut Stock,
    reporter: &mut Reporter,
    began: Moment<'_>,
) -> MonitorStatus {
    let (faults, stored, expected) = (context.open_faults(), stock.clone(), reporter.expected_gpus());
    stock.count(&look.bus, began.boot, &faults);
    let probe = look.probe.as_ref().filter(|_| !stock.slots.is_empty() || look.bus.own() > 0 || expected.is_some());
    probe.iter().for_each(|probe| stock.learn(probe));
    let findings = probe.map(|probe| judge(stock, look, probe, rises, expected)).unwrap_or_default();
    let (events, status) = reporter.report(Round { findings, stock, faults: &faults, began });
    store(context, events, stock, *stock != stored).await;
    probe.map_or_else(|| absent(&look.bus), |_| status)
}

/// One round that waits for nothing to last, and writes no file.
pub(crate) async fn check(context: &impl MonitorContext, expected_gpus: Option<u8>, program: PathBuf) -> Vec<Coverage> {
    let settings = GpuMonitor { expected_gpus, ..GpuMonitor::default() };
    let Ok(times) = settings.times() else { return Vec::new() };
    let (mut looker, boot) = (Looker::new(context.clone(), program, times), context.boot_id());
    let began = Moment { boot: &boot, now: Instant::now(), clock: Timestamp::now() };
    let look = async { looker.look(looker.bus(false).await?, expected_gpus.is_some()).await.map_err(|it| it.0) };
    let look = match look.await {
        Ok(look) => look,
        Err(reason) => return vec![Coverage::skipped("GPUs", reason)],
    };
    let (mut stock, mut reporter) = (Stock::default(), Reporter::new(settings, Duration::ZERO));
    let status = conclude(context, &look, &Rises::default(), &mut stock, &mut reporter, began).await;

    let (found, wanted) = (stock.fitted().count(), expected_gpus.map_or(0, usize::from));
    // The agent would wait for a driver that is not there yet. Whoever checks now is asking about now.
    if found < wanted && !context.open_faults().iter().any(|fault| is_ours(fault) && fault.event.is_fatal) {
        let message = format!("{found} of the {wanted} GPUs that were expected answer");
        context.report(vec![signed(code::MISSING.event(Vec::new(), message))], &stock).await;
    }
    let model = stock.fitted().next().map(|(_, gpu)| gpu.model.as_str());
    let checked = model.map(|model| format!("{found} of model {model}, with driver {}", stock.driver_version));
    Coverage::of("GPUs", checked, status)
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
            Ok(ref look @ Look { probe: Some(ref probe), .. }) if !probe.driver_version.is_empty() => {
                looker.keep_metadata(look).await;
                let stored = stock.clone();
                stock.count(&look.bus, &context.boot_id(), &context.open_faults());
                stock.learn(probe);
                // Nothing here sees the work that would start a fabric anew.
                stock.forget_reached();
                let have_started = !stock.slots.is_empty() && probe.answers().count() >= stock.slots.len();
                let is_over = |it: &&Fault| have_started && FAILED_STARTS.iter().any(|code| code.is_in(&it.event));
                let ended = context.open_faults().iter().filter(is_over).map(|it| it.event.recovery()).collect();
                store(&context, ended, &stock, stock != stored).await;
                DESCRIBE_INTERVAL
            }
            _ => times.interval,
        };
        sleep(rest).await;
    }
}

fn absent(bus: &Bus) -> MonitorStatus {
    MonitorStatus::absent(match bus.is_empty() {
        true => "the host's sys/bus/pci/devices shows no NVIDIA GPU",
        false => "every NVIDIA GPU belongs to another driver, such as vfio-pci",
    })
}

//! Follows the node's kernel log, and reports what it finds.
//!
//! The place in the log is stored in the same write as the events up to it. So after a crash no line is lost, and none
//! counts twice.

mod batch;
mod events;
mod hardware;
mod source;
mod throttle;

use std::io;
use std::time::Duration;

use haulout_api::fleet_policy::{KernelLogMonitor, MonitorMode};
use haulout_health::MonitorStatus;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use self::batch::Batch;
use self::hardware::Hardware;
use self::source::{Line, LogPosition, Source};
use crate::check::Coverage;
use crate::context::MonitorContext;
use crate::kernel_log::Detector;

const LOG: &str = "dev/kmsg";
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);
/// Each report is an fsync. The first after a quiet spell goes at once.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How often a silent log is looked up from, to see what others have done to the node's faults.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
/// Only a simulated node reboots under a running agent. It changes its boot ID and its log one after the other.
const REBOOT_SETTLING: Duration = Duration::from_millis(250);
/// A batch of this many events is reported without waiting.
const MAX_BATCH_EVENTS: usize = 256;

/// What outlives the agent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    v: Version,
    boot_id: String,
    place: LogPosition,
    detector: Detector,
}

/// Notes of another version do not parse, and the boot's log is then read again.
#[derive(Default, Serialize, Deserialize)]
enum Version {
    #[default]
    #[serde(rename = "1")]
    One,
}

pub async fn watch(context: impl MonitorContext, settings: KernelLogMonitor) {
    let path = context.host().root.join(LOG);
    let is_on = |check: &&str| match *check {
        KernelLogMonitor::NIC_CHECK => {
            KernelLogMonitor::NIC_PATTERNS.iter().any(|pattern| settings.mode_of(check, pattern) != MonitorMode::Off)
        }
        _ => settings.mode_of(check, "") != MonitorMode::Off,
    };
    let checks: Vec<_> = KernelLogMonitor::CHECKS.into_iter().filter(is_on).collect();
    let mut has_seen = false;
    loop {
        let error = match Source::open(&path) {
            Ok(source) => {
                has_seen = true;
                Watcher::new(&context, &settings, &checks, source).follow().await
            }
            Err(error) => error,
        };
        let path = path.display();
        let blind = |remedy: &str| {
            MonitorStatus::blind(
                &format!("cannot read {path}: {error}; {remedy}"),
                checks.iter().map(|it| it.to_string()),
            )
        };
        context.see(match error.kind() {
            io::ErrorKind::NotFound if !has_seen => MonitorStatus::absent(&format!("there is no {path}")),
            io::ErrorKind::PermissionDenied => blind("run the agent as a privileged container"),
            _ => blind("it is tried every second"),
        });
        sleep(REOPEN_INTERVAL).await;
    }
}

/// Reads what the log holds now, once.
pub(crate) async fn check(context: &impl MonitorContext) -> Coverage {
    let (path, settings) = (context.host().root.join(LOG), KernelLogMonitor::default());
    let read = async { Watcher::new(context, &settings, &[], Source::open(&path)?).read_to_end().await };
    match read.await {
        Ok(lines) => Coverage::checked("Kernel log", format!("{lines} lines")),
        Err(error) => {
            let remedy = if error.kind() == io::ErrorKind::PermissionDenied { "; run as root" } else { "" };
            Coverage::skipped("Kernel log", format!("cannot read {}: {error}{remedy}", path.display()))
        }
    }
}

/// Everything here is made anew from the stored notes when the log is reopened.
struct Watcher<'a, D> {
    context: &'a D,
    checks: &'a [&'static str],
    source: Source,
    notes: Notes,
    hardware: Hardware,
    batch: Batch<'a>,
    lines_read: u64,
    /// When the host booted, while the lines that were there before we came are being read.
    backlog_since: Option<Timestamp>,
    /// A reboot is proven, and the checks' healthy events are yet to be sent.
    has_rebooted: bool,
    /// The stored notes do not name this boot.
    is_boot_unstored: bool,
    watching_since: Instant,
    next_report: Instant,
    next_review: Instant,
}

impl<'a, D: MonitorContext> Watcher<'a, D> {
    fn new(context: &'a D, settings: &'a KernelLogMonitor, checks: &'a [&'static str], source: Source) -> Self {
        let hardware = Hardware::new(context.host());
        Self {
            context,
            checks,
            source,
            notes: context.notes().unwrap_or_default(),
            backlog_since: hardware.booted_at(),
            hardware,
            batch: Batch::new(settings, context.open_faults()),
            lines_read: 0,
            has_rebooted: false,
            is_boot_unstored: false,
            watching_since: Instant::now(),
            next_report: Instant::now(),
            next_review: Instant::now(),
        }
    }

    async fn follow(mut self) -> io::Error {
        loop {
            if let Err(error) = self.step().await {
                // The log may never give these lines again.
                if !self.batch.is_empty() {
                    self.report().await;
                }
                return error;
            }
        }
    }

    async fn read_to_end(mut self) -> io::Result<u64> {
        loop {
            let mut read = self.source.read(self.notes.place)?;
            self.notes.place = read.place;
            if read.is_at_end {
                read.lines.extend(self.source.unfinished_line(read.place)?);
            }
            self.take(&read.lines);
            if read.is_at_end || self.batch.len() >= MAX_BATCH_EVENTS {
                self.report().await;
            }
            if read.is_at_end {
                return Ok(self.lines_read);
            }
        }
    }

    async fn step(&mut self) -> io::Result<()> {
        let boot_id = self.context.boot_id();
        if !boot_id.is_empty() && boot_id != self.notes.boot_id {
            return self.enter_boot(boot_id).await;
        }
        let read = self.source.read(self.notes.place)?;
        // Lines belong to a boot only if it was the same before and after they were read.
        if self.source.outlives_boots() && self.context.boot_id() != boot_id {
            return Ok(());
        }
        self.context.see(MonitorStatus::WATCHING);
        self.notes.place = read.place;
        self.take(&read.lines);

        if read.is_at_end {
            self.backlog_since = None;
            self.review();
        }
        // A backlog goes in one report if it can, so that a fault and the reset that ended it are never seen apart.
        let is_due = read.is_at_end && Instant::now() >= self.next_report || self.batch.len() >= MAX_BATCH_EVENTS;
        if is_due && (self.is_boot_unstored || !self.batch.is_empty()) {
            self.report().await;
        }
        if !read.is_at_end {
            tokio::task::yield_now().await;
            return Ok(());
        }
        self.source.wait(if self.batch.is_empty() { self.next_review } else { self.next_report }).await
    }

    async fn enter_boot(&mut self, boot_id: String) -> io::Result<()> {
        // Only two known IDs prove a reboot.
        if !self.notes.boot_id.is_empty() {
            if self.source.outlives_boots() {
                sleep(REBOOT_SETTLING).await;
            }
            self.notes = Notes { place: self.source.restart(self.notes.place)?, ..Notes::default() };
            self.batch.discard();
            (self.has_rebooted, self.backlog_since) = (true, self.hardware.booted_at());
        }
        self.notes.boot_id = boot_id;
        self.is_boot_unstored = true;
        [self.watching_since, self.next_report, self.next_review] = [Instant::now(); 3];
        Ok(())
    }

    fn take(&mut self, lines: &[Line]) {
        let now = Timestamp::now();
        let mut is_hardware_fresh = false;
        for line in lines {
            self.lines_read += 1;
            let Some(seen) = self.notes.detector.read(self.lines_read, &line.bytes) else { continue };
            if !std::mem::replace(&mut is_hardware_fresh, true) {
                self.hardware.refresh();
            }
            // The kernel's clock drifts from the wall's, so it dates only what we did not see arrive.
            let logged = self.backlog_since.zip(line.stamp).and_then(|(booted, stamp)| {
                booted.checked_add(SignedDuration::from_micros(stamp.micros_since_boot.try_into().ok()?)).ok()
            });
            self.batch.take(seen, logged.map_or(now, |at| at.min(now)), &self.hardware, &self.notes.detector);
        }
    }

    /// Ends the faults of earlier boots. It runs only at the end of the log, so a fault that is back is in the batch.
    fn review(&mut self) {
        if Instant::now() >= self.next_review {
            let checks = if std::mem::take(&mut self.has_rebooted) { self.checks } else { &[] };
            let watched = self.watching_since.elapsed().try_into().unwrap_or_default();
            self.batch.set_open(self.context.open_faults());
            self.batch.end_earlier_boots(&self.notes.boot_id, checks, watched, Timestamp::now());
            self.next_review = Instant::now() + REVIEW_INTERVAL;
        }
    }

    async fn report(&mut self) {
        self.context.report(self.batch.drain(), &self.notes).await;
        self.batch.set_open(self.context.open_faults());
        self.is_boot_unstored = false;
        self.next_report = Instant::now() + REPORT_INTERVAL;
    }
}

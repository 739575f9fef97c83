//! Watches InfiniBand, RoCE and EFA ports through sysfs.
//!
//! Each poll reads a [`Snapshot`] on a thread of its own, and a pure [`Judge`] turns that into events.

mod judge;
mod scope;
mod snapshot;
mod sysfs;

use std::pin::pin;

use haulout_api::fleet_policy::{NicMonitor, NicSettings};
use haulout_health::{Monitor, MonitorStatus};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{MissedTickBehavior, timeout};

use self::judge::PATIENCE;
pub use self::judge::{Findings, Judge, Notes};
pub use self::scope::Layout;
pub use self::snapshot::Snapshot;
pub use self::sysfs::{read, read_layout};
use crate::check::Coverage;
use crate::context::{Host, MonitorContext};

/// The routes and the GPUs' places rarely change, and finding them reads every PCI device.
const POLLS_PER_LAYOUT: u64 = 30;

/// Runs until it is dropped.
pub async fn watch(context: impl MonitorContext, settings: NicMonitor) {
    let settings = match settings.settings() {
        Ok(settings) => settings,
        Err(error) => return context.see(MonitorStatus::blind(&format!("the FleetPolicy's monitors.nic.{error}"), [])),
    };
    let mut judge = Judge::new(settings.clone(), context.notes());
    let mut ticks = tokio::time::interval(settings.interval.unsigned_abs());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for poll in 0.. {
        ticks.tick().await;
        let boot_id = context.boot_id();
        let is_new_boot = judge.enter(&boot_id);
        let (known, is_due) = (judge.layout().clone(), is_new_boot || poll % POLLS_PER_LAYOUT == 0);
        let mut reading = pin!(read_aside(context.host(), settings.clone(), known, is_due));
        let snapshot = match timeout(settings.read_timeout.unsigned_abs(), &mut reading).await {
            Ok(Ok(snapshot)) => snapshot,
            Ok(Err(cause)) => {
                context.see(judge.blind(&cause));
                continue;
            }
            Err(_) => {
                context.see(judge.blind(&hung(&settings)));
                // What it finds is part old and part new.
                drop(reading.await);
                continue;
            }
        };
        let findings = judge.poll(&snapshot, &context.open_faults(), Timestamp::now());
        if findings.must_store {
            context.report(findings.events, judge.notes()).await;
        }
        context.see(findings.status);
    }
}

/// One look, with no grace for a link that is still coming up.
pub(crate) async fn check(context: &impl MonitorContext, settings: &NicMonitor) -> Vec<Coverage> {
    let look = async {
        let settings = NicSettings { grace: SignedDuration::ZERO, ..settings.settings()? };
        let reading = read_aside(context.host(), settings.clone(), Layout::default(), true);
        let snapshot = timeout(settings.read_timeout.unsigned_abs(), reading).await.map_err(|_| hung(&settings))??;
        Ok::<_, String>((Judge::new(settings, None), snapshot))
    };
    let (mut judge, snapshot) = match look.await {
        Ok(look) => look,
        Err(reason) => return vec![Coverage::skipped("NICs", reason)],
    };
    let mut status = MonitorStatus::WATCHING;
    for _ in 0..PATIENCE {
        let findings = judge.poll(&snapshot, &[], Timestamp::now());
        context.report(findings.events, &()).await;
        status = findings.status;
    }
    let names = Vec::from_iter(snapshot.devices.keys().map(String::as_str));
    Coverage::of("NICs", (!names.is_empty()).then(|| names.join(", ")), status)
}

fn hung(settings: &NicSettings) -> String {
    format!("sysfs has not answered for {:#}; check the NICs' firmware", settings.read_timeout)
}

async fn read_aside(host: &Host, settings: NicSettings, known: Layout, refresh: bool) -> Result<Snapshot, String> {
    let own = host.clone();
    let work = move || read(&own.root, &settings, if refresh { read_layout(&own, known) } else { known });
    crate::sysfs::read_aside(Monitor::Nic, &host.root, work).await?
}

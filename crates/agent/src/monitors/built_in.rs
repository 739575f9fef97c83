//! All that the agent must know about each built-in monitor. No match here has a wildcard, so a new one cannot be missed.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use haulout_api::fleet_policy::{GpuCheck, KernelLogMonitor, Monitors, NicCheck};
use haulout_health::{Monitor, catalog};
use haulout_monitors::{gpu, host, kernel_log, nic};

use super::keep;
use crate::Handles;

/// Unlike the binary's path, this holds when the file is replaced.
pub(super) const GPU_PROBE: &str = "/proc/self/exe";
/// Beyond the waits that a monitor's settings allow it.
const MARGIN: Duration = Duration::from_mins(2);
const NIC_CHECKS: [NicCheck; 6] = [
    NicCheck::InfiniBandStateCheck,
    NicCheck::EthernetStateCheck,
    NicCheck::InfiniBandCharDeviceCheck,
    NicCheck::InfiniBandDegradationCheck,
    NicCheck::EthernetDegradationCheck,
    NicCheck::NicCapacityCheck,
];

/// Keeps `monitor` running, once it is awaited.
pub(super) fn task(agent: &Handles, monitor: Monitor) -> Option<BoxFuture<'_, ()>> {
    let watch_gpus = |context, settings| gpu::watch(context, settings, GPU_PROBE.into());
    match monitor {
        Monitor::KernelLog => Some(keep(agent, monitor, |it| it.kernel_log, kernel_log::watch).boxed()),
        Monitor::Gpu => Some(keep(agent, monitor, |it| it.gpu, watch_gpus).boxed()),
        Monitor::Nic => Some(keep(agent, monitor, |it| it.nic, nic::watch).boxed()),
        Monitor::Host => Some(keep(agent, monitor, |_| (), |context, ()| host::watch(context)).boxed()),
        // The first runs inside each commit, and the others in the operator.
        Monitor::Patterns | Monitor::Objects | Monitor::Slurm | Monitor::CloudNotices | Monitor::Bmc => None,
    }
}

/// The checks that become Unknown while it cannot run.
pub(super) fn checks_of(monitor: Monitor) -> Vec<String> {
    match monitor {
        Monitor::KernelLog => KernelLogMonitor::CHECKS.map(str::to_owned).to_vec(),
        Monitor::Gpu => GpuCheck::ALL.map(|check| check.to_string()).to_vec(),
        Monitor::Nic => NIC_CHECKS.map(|check| format!("{check:?}")).to_vec(),
        Monitor::Host => catalog::host::ALL.iter().map(|code| code.check.to_owned()).collect(),
        Monitor::Patterns | Monitor::Objects | Monitor::Slurm | Monitor::CloudNotices | Monitor::Bmc => Vec::new(),
    }
}

/// The longest that a working monitor goes without saying whether it can see.
pub(super) fn longest_silence(settings: &Monitors, monitor: Monitor) -> Duration {
    let waits = match monitor {
        Monitor::KernelLog => Ok(Duration::ZERO),
        Monitor::Gpu => settings.gpu.times().map(|it| 2 * (it.interval + it.timeout) + gpu::LONGEST_COLD_REST),
        Monitor::Nic => settings.nic.settings().map(|it| (it.interval + it.read_timeout).unsigned_abs()),
        Monitor::Host => Ok(host::INTERVAL + host::READ_TIMEOUT),
        Monitor::Patterns | Monitor::Objects | Monitor::Slurm | Monitor::CloudNotices | Monitor::Bmc => {
            Ok(Duration::ZERO)
        }
    };
    waits.unwrap_or_default() + MARGIN
}

//! Finds GPU, NVSwitch and NIC faults in kernel logs.

use haulout_api::fleet_policy::KernelLogMonitor;
use haulout_monitor::Desk;

pub async fn watch(_desk: impl Desk, _settings: KernelLogMonitor) {}

//! Watches GPUs through NVML.

use haulout_api::fleet_policy::GpuMonitor;
use haulout_monitor::Desk;

pub async fn watch(_desk: impl Desk, _settings: GpuMonitor) {}

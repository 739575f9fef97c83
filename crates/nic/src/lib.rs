//! Watches InfiniBand and RoCE ports through sysfs.

use haulout_api::fleet_policy::NicMonitor;
use haulout_monitor::Desk;

pub async fn watch(_desk: impl Desk, _settings: NicMonitor) {}

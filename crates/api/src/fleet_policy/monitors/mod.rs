//! The settings of the built-in monitors.

mod cloud_notices;
mod gpu;
mod kernel_log;
mod labels;
mod nic;
mod objects;
mod patterns;
mod slurm;

use haulout_health::{HealthEvent, Monitor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cloud_notices::*;
pub use self::gpu::*;
pub use self::kernel_log::*;
pub use self::labels::*;
pub use self::nic::*;
pub use self::objects::*;
pub use self::patterns::*;
pub use self::slurm::*;
use crate::schema::is_default;

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Monitors {
    /// Errors of GPUs, NICs and the host in the kernel log.
    pub kernel_log: KernelLogMonitor,
    /// The state of the GPUs, through NVML.
    pub gpu: GpuMonitor,
    /// The link state and counters of InfiniBand, RoCE and EFA ports.
    pub nic: NicMonitor,
    /// PCIe, memory, drives, fans and power supplies, as the host's kernel sees them.
    pub host: PlainMonitor,
    /// Fans and power supplies, as the BMC sees them. It runs only where the repair provider is Redfish.
    pub bmc: PlainMonitor,
    /// Faults that recur.
    pub patterns: PatternMonitor,
    /// Kubernetes objects that a CEL expression finds unhealthy.
    pub objects: ObjectMonitor,
    /// The reasons for which Slurm drains a node.
    pub slurm: SlurmMonitor,
    /// A cloud's notices of maintenance.
    pub cloud_notices: CloudNoticeMonitor,
    /// Keep the node labels that NVSentinel's own monitors select on. `{}` turns it on.
    pub labels: Option<NodeLabels>,
}

/// A monitor that has no other settings.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlainMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
}

/// Act lets a monitor's faults quarantine the node. Report only shows and exports them. Off stops the monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MonitorMode {
    Act,
    Report,
    Off,
}

impl Monitors {
    pub fn mode(&self, monitor: Monitor) -> MonitorMode {
        use MonitorMode::{Act, Report};
        match monitor {
            Monitor::KernelLog => self.kernel_log.mode.unwrap_or(Act),
            Monitor::Gpu => self.gpu.mode.unwrap_or(Act),
            Monitor::Nic => self.nic.mode.unwrap_or(Report),
            Monitor::Host => self.host.mode.unwrap_or(Act),
            Monitor::Bmc => self.bmc.mode.unwrap_or(Act),
            Monitor::Patterns => self.patterns.mode.unwrap_or(Report),
            Monitor::Objects => self.objects.mode.unwrap_or(Act),
            Monitor::Slurm => self.slurm.mode.unwrap_or(Act),
            Monitor::CloudNotices => self.cloud_notices.mode.unwrap_or(Act),
        }
    }

    /// False for the events of a built-in monitor that may not quarantine.
    pub fn may_act_on(&self, event: &HealthEvent) -> bool {
        Monitor::of(event).is_none_or(|monitor| {
            self.mode(monitor) == MonitorMode::Act
                && (monitor != Monitor::Gpu || self.gpu.may_act_on(&event.check_name))
        }) && self.kernel_log.may_act_on(event)
            && self.still_asks_for(event)
    }

    /// A fault outlives the removal of its setting by a moment. One that could only report must not act then.
    fn still_asks_for(&self, event: &HealthEvent) -> bool {
        match Monitor::of(event) {
            Some(Monitor::Objects) => self.objects.may_act_on(&event.check_name),
            Some(Monitor::Slurm) => self.slurm.namespace.is_some(),
            Some(Monitor::CloudNotices) => self.cloud_notices.aws.is_some() || self.cloud_notices.gcp.is_some(),
            _ => true,
        }
    }

    /// Only those that run in the agent, which thereby needs no CEL. An error names the field, the cause and the remedy.
    pub fn check_agents(&self) -> Result<(), String> {
        first_problem([
            (Monitor::KernelLog, self.kernel_log.check()),
            (Monitor::Gpu, self.gpu.check()),
            (Monitor::Nic, self.nic.check()),
            (Monitor::Patterns, self.patterns.check()),
        ])
    }
}

pub fn first_problem(checks: impl IntoIterator<Item = (Monitor, Result<(), String>)>) -> Result<(), String> {
    checks.into_iter().try_for_each(|(name, check)| check.map_err(|error| format!("monitors.{name}.{error}")))
}

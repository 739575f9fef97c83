//! `monitors.gpu`.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MonitorMode;
use crate::GoDuration;
use crate::duration::parse_optional;

#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
    /// The rest between two probes, from 1s to 1h. The default is 15s.
    pub interval: Option<GoDuration>,
    /// How long the driver may take over one GPU before it counts as hung, from 1s to 1h. The default is 45s.
    pub timeout: Option<GoDuration>,
    /// How long a missing GPU, a bad link or a slowdown must last to be a fault, up to 1h. The default is 1m.
    pub confirm_after: Option<GoDuration>,
    /// How many GPUs each node has. Fewer is a fault, even at the node's first boot.
    pub expected_gpus: Option<u8>,
    /// Codes that are never reported, such as DCGM_FR_NVLINK_DOWN. One that the monitor does not have is ignored.
    #[schemars(length(max = 256), inner(length(max = 128)))]
    pub suppressed_codes: Vec<String>,
    /// Modes for single checks. None can do more than the monitor's mode allows.
    #[schemars(length(max = 16))]
    pub checks: Vec<GpuCheckMode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuCheckMode {
    pub name: GpuCheck,
    /// The default is Report for GpuDcgmUnresponsive, and Act for the others.
    pub mode: MonitorMode,
}

/// A check of the GPU monitor, by NVSentinel's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum GpuCheck {
    #[serde(rename = "GpuAllWatch")]
    Presence,
    #[serde(rename = "GpuDriverWatch")]
    Driver,
    #[serde(rename = "GpuMemWatch")]
    Memory,
    #[serde(rename = "GpuNvlinkWatch")]
    Nvlink,
    #[serde(rename = "GpuPcieWatch")]
    Pcie,
    #[serde(rename = "GpuThermalWatch")]
    Thermal,
    #[serde(rename = "GpuThermalMarginWatch")]
    ThermalMargin,
    #[serde(rename = "GpuPowerWatch")]
    Power,
    #[serde(rename = "GpuInforomWatch")]
    Inforom,
    #[serde(rename = "GpuDcgmUnresponsive")]
    Hang,
}

impl GpuCheck {
    pub const ALL: [Self; 10] = {
        use GpuCheck::*;
        [Presence, Driver, Memory, Nvlink, Pcie, Thermal, ThermalMargin, Power, Inforom, Hang]
    };

    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }
}

impl fmt::Display for GpuCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuTimes {
    pub interval: Duration,
    pub timeout: Duration,
    pub confirm_after: Duration,
}

impl GpuMonitor {
    pub fn mode_of(&self, check: GpuCheck) -> MonitorMode {
        // A busy driver can stall too, and nothing tells the two apart.
        let default = if check == GpuCheck::Hang { MonitorMode::Report } else { MonitorMode::Act };
        self.checks.iter().find(|it| it.name == check).map_or(default, |it| it.mode)
    }

    pub fn suppresses(&self, code: &str) -> bool {
        self.suppressed_codes.iter().any(|it| it.trim().eq_ignore_ascii_case(code))
    }

    pub fn times(&self) -> Result<GpuTimes, String> {
        let read = |field: &str, given: &Option<GoDuration>, least: u64, default: u64| {
            let time = parse_optional(field, given.as_ref())?;
            let time = time.map_or(Duration::from_secs(default), |it| it.unsigned_abs());
            match (Duration::from_secs(least)..=Duration::from_secs(3600)).contains(&time) {
                true => Ok(time),
                false => Err(format!("{field}: {time:?} is out of range; choose from {least}s to 1h")),
            }
        };
        Ok(GpuTimes {
            interval: read("interval", &self.interval, 1, 15)?,
            timeout: read("timeout", &self.timeout, 1, 45)?,
            confirm_after: read("confirmAfter", &self.confirm_after, 0, 60)?,
        })
    }

    pub(super) fn may_act_on(&self, check: &str) -> bool {
        GpuCheck::named(check).is_none_or(|check| self.mode_of(check) == MonitorMode::Act)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let count = |check| self.checks.iter().filter(|it| it.name == check).count();
        match GpuCheck::ALL.into_iter().find(|check| count(*check) > 1) {
            Some(check) => Err(format!("checks: {check} is listed twice; keep one")),
            None => self.times().map(drop),
        }
    }
}

//! What can be found, and what to do about it. The names are those of DCGM and NVSentinel.

use haulout_api::fleet_policy::GpuCheck;
use haulout_health::Action;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    pub check: GpuCheck,
    pub name: &'static str,
    /// It is fatal unless this is `None`.
    pub action: Action,
}

const fn code(check: GpuCheck, name: &'static str, action: Action) -> Code {
    Code { check, name, action }
}

pub const GONE: Code = code(GpuCheck::Presence, "DCGM_FR_FALLEN_OFF_BUS", Action::RestartBm);
pub const UNLISTED: Code = code(GpuCheck::Presence, "DCGM_FR_DEVICE_COUNT_MISMATCH", Action::ContactSupport);
pub const NEEDS_RESET: Code = code(GpuCheck::Driver, "DCGM_FR_GPU_RECOVERY_RESET", Action::ComponentReset);
pub const UNCORRECTABLE: Code = code(GpuCheck::Memory, "DCGM_FR_VOLATILE_DBE_DETECTED", Action::ComponentReset);
pub const REMAP_PENDING: Code = code(GpuCheck::Memory, "DCGM_FR_PENDING_ROW_REMAP", Action::ComponentReset);
pub const REMAP_FAILED: Code = code(GpuCheck::Memory, "DCGM_FR_ROW_REMAP_FAILURE", Action::ContactSupport);
pub const PAGES_PENDING: Code = code(GpuCheck::Memory, "DCGM_FR_PENDING_PAGE_RETIREMENTS", Action::None);
pub const PAGES_SPENT: Code = code(GpuCheck::Memory, "DCGM_FR_RETIRED_PAGES_LIMIT", Action::ContactSupport);
pub const LINK_DOWN: Code = code(GpuCheck::Nvlink, "DCGM_FR_NVLINK_DOWN", Action::RestartVm);
pub const FABRIC: Code = code(GpuCheck::Nvlink, "DCGM_FR_FABRIC_PROBE_STATE", Action::ContactSupport);
pub const NARROW: Code = code(GpuCheck::Pcie, "DCGM_FR_PCIE_WIDTH", Action::ContactSupport);
pub const HOT: Code = code(GpuCheck::Thermal, "DCGM_FR_CLOCKS_EVENT_THERMAL", Action::ContactSupport);
pub const BRAKED: Code = code(GpuCheck::Power, "DCGM_FR_CLOCKS_EVENT_POWER", Action::None);
pub const HANG: Code = code(GpuCheck::Hang, "DCGM_PROBE_HANG", Action::RestartBm);

/// Those that are about one GPU.
pub const OF_A_GPU: [Code; 13] = [
    GONE,
    UNLISTED,
    NEEDS_RESET,
    UNCORRECTABLE,
    REMAP_PENDING,
    REMAP_FAILED,
    PAGES_PENDING,
    PAGES_SPENT,
    LINK_DOWN,
    FABRIC,
    NARROW,
    HOT,
    BRAKED,
];

impl Code {
    /// A drained GPU cools, so a good reading does not show that it could take another job.
    pub fn lasts_until_reboot(self) -> bool {
        self == HOT
    }

    /// A memory error is on record, and a hang has been waited for. All else may be a passing state.
    pub fn must_last(self) -> bool {
        !matches!(self.check, GpuCheck::Memory | GpuCheck::Hang)
    }
}

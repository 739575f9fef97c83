//! The hardware faults that the built-in monitors know by name, and what is done about each.
//!
//! A fault is fatal only where its source calls it certain. Any other carries the action that it would ask for, so that
//! `status` can show that, and a policy's override can make it fatal. Xids and the NICs' counters and driver errors have
//! tables of their own, which a policy can edit.

use crate::{Action, Entity, HealthEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Code {
    pub check: &'static str,
    pub name: &'static str,
    pub is_fatal: bool,
    pub action: Action,
    pub source: Source,
    pub cause: &'static str,
    /// Where its action's usual advice would mislead.
    remedy: Option<&'static str>,
}

/// Who says that it is a fault, and how grave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Source {
    #[strum(to_string = "DCGM")]
    Dcgm,
    #[strum(to_string = "NVIDIA")]
    Nvidia,
    #[strum(to_string = "NVSentinel")]
    Nvsentinel,
    #[strum(to_string = "gpud")]
    Gpud,
    #[strum(to_string = "GCM")]
    Gcm,
    Azure,
    Linux,
    Redfish,
    /// What the user has said to expect.
    You,
    Haulout,
}

macro_rules! table {
    (@is_fatal acts) => { true };
    (@is_fatal reports) => { false };
    (@remedy) => { None };
    (@remedy $remedy:expr) => { Some($remedy) };
    ($($module:ident { $($check:literal { $(
        $id:ident = $name:literal $verb:ident $action:ident, $source:ident, $cause:literal $(, $remedy:expr)?;
    )* })* })*) => {
        $(pub mod $module {
            use super::*;
            $($(pub const $id: Code = Code {
                check: $check,
                name: $name,
                is_fatal: table!(@is_fatal $verb),
                action: Action::$action,
                source: Source::$source,
                cause: $cause,
                remedy: table!(@remedy $($remedy)?),
            };)*)*
            pub const ALL: &[Code] = &[$($($id),*),*];
        })*
        const PARTS: &[&[Code]] = &[$($module::ALL),*];
    };
}

const COOLING: &str = "Check the node's fans, airflow and coolant";
const RESEAT: &str = "Have the card and its riser reseated";
const CABLE: &str = "Check the cable, the transceivers and the switch's port";
const DRIVE: &str = "Have the drive replaced";
const MODULE: &str = "Have the memory module replaced";
const FAN: &str = "Have the fan checked, and replaced if it has failed";
const POWER: &str = "Have the power supply and its feed checked";

table! {
    gpu {
        "GpuAllWatch" {
            GONE = "DCGM_FR_FALLEN_OFF_BUS" acts RestartBm, Dcgm,
                "The GPU left the bus, or was faulty and is missing after a reboot";
            UNLISTED = "DCGM_FR_DEVICE_COUNT_MISMATCH" acts ContactSupport, Dcgm,
                "The GPU is on the bus, but the driver does not offer it";
            MISSING = "GPU_MISSING" acts ContactSupport, Haulout,
                "There are fewer GPUs than you expect, or than an NVSwitch board has",
                "Turn the node off and on. If the GPU stays away, have it serviced";
        }
        "GpuDriverWatch" {
            NEEDS_RESET = "DCGM_FR_GPU_RECOVERY_RESET" acts ComponentReset, Dcgm, "The driver asks for a reset";
            NEEDS_REBOOT = "DCGM_FR_GPU_RECOVERY_REBOOT" acts RestartBm, Dcgm, "The driver asks for a reboot";
            NEEDS_DRAIN = "DCGM_FR_GPU_RECOVERY_DRAIN_RESET" acts ComponentReset, Dcgm,
                "The driver asks for a drain and a reset";
            NEEDS_QUIET = "DCGM_FR_GPU_RECOVERY_DRAIN_P2P" reports ContactSupport, Dcgm,
                "The driver asks that traffic between GPUs stop";
            NEEDS_IMEX = "DCGM_FR_IMEX_UNHEALTHY" reports None, Nvidia, "The driver asks that the IMEX domain be recovered",
                "Restart the IMEX daemons of the node's NVLink domain";
        }
        "GpuMemWatch" {
            UNCORRECTABLE = "DCGM_FR_VOLATILE_DBE_DETECTED" acts ComponentReset, Dcgm, "An uncorrectable ECC error";
            REMAP_PENDING = "DCGM_FR_PENDING_ROW_REMAP" acts ComponentReset, Dcgm, "A row awaits remapping";
            REMAP_FAILED = "DCGM_FR_ROW_REMAP_FAILURE" acts ContactSupport, Dcgm, "A remapping failed";
            PAGES_SPENT = "DCGM_FR_RETIRED_PAGES_LIMIT" acts ContactSupport, Dcgm, "60 pages are retired";
            SRAM = "DCGM_FR_SRAM_THRESHOLD" acts ContactSupport, Dcgm, "SRAM errors have passed NVIDIA's threshold";
            UNREPAIRABLE = "DCGM_FR_FAULTY_MEMORY" acts ContactSupport, Dcgm, "The memory cannot be repaired";
            PAGES_PENDING = "DCGM_FR_PENDING_PAGE_RETIREMENTS" reports None, Dcgm, "A page awaits retirement";
            PAGES_FAILING = "DCGM_FR_RETIRED_PAGES_DBE_LIMIT" reports ContactSupport, Dcgm,
                "Over 15 pages are retired for uncorrectable errors";
            ROWS_SPENT = "DCGM_FR_UNCORRECTABLE_ROW_REMAP_LIMIT" reports ContactSupport, Dcgm,
                "512 rows are remapped for uncorrectable errors";
            REPAIR_PENDING = "GPU_REPAIR_PENDING" reports ComponentReset, Nvidia,
                "A memory channel or a compute unit awaits repair";
            CORRECTED_TOTAL = "DCGM_FR_SBE_THRESHOLD_VIOLATION" reports ContactSupport, Azure,
                "Over 20 million corrected errors, or 10,000 in SRAM";
            CORRECTED_RATE = "DCGM_FR_VOLATILE_SBE_DETECTED" reports ContactSupport, Haulout,
                "Over 100 corrected errors in a minute";
        }
        "GpuNvlinkWatch" {
            LINK_DOWN = "DCGM_FR_NVLINK_DOWN" acts RestartVm, Dcgm,
                "Fewer links are up than before, or than GPUs of its model have to an NVSwitch";
            FABRIC = "DCGM_FR_FABRIC_PROBE_STATE" acts ContactSupport, Dcgm,
                "The GPU cannot join the fabric, or the fabric is misconfigured",
                "See that the Fabric Manager runs and has the driver's version, and read its log";
            FABRIC_HEALTH = "DCGM_FR_FIELD_VIOLATION" acts RestartVm, Dcgm,
                "The fabric is degraded, unhealthy or recovering";
            LINK_ERRORS = "DCGM_FR_NVLINK_ERROR_CRITICAL" acts ContactSupport, Dcgm,
                "Replays, recoveries or bad packets keep rising";
            LINK_CRC = "DCGM_FR_NVLINK_CRC_ERROR_THRESHOLD" acts ContactSupport, Dcgm, "100 CRC errors a second";
            LINK_BIT_ERRORS = "DCGM_FR_NVLINK_EFFECTIVE_BER_THRESHOLD" acts ContactSupport, Dcgm,
                "A link's bit error ratio is above 1e-12";
            LINK_SYMBOL_ERRORS = "DCGM_FR_NVLINK_SYMBOL_BER_THRESHOLD" reports ContactSupport, Dcgm,
                "A link has had symbol errors";
            LINK_HISTORY = "DCGM_FR_NVLINK_ERROR_THRESHOLD" reports ContactSupport, Dcgm,
                "A link has counted any error";
            NO_FABRIC_MANAGER = "FABRIC_MANAGER_DOWN" reports RestartBm, Nvsentinel,
                "The host has NVSwitches, or had a Fabric Manager, and none runs",
                "Start nvidia-fabricmanager, and read its log if it stops again";
        }
        "GpuPcieWatch" {
            NARROW = "DCGM_FR_PCIE_WIDTH" acts ContactSupport, Dcgm,
                "Too few lanes. It only reports if the GPU never had more", RESEAT;
            REPLAYS = "DCGM_FR_PCI_REPLAY_RATE" reports ContactSupport, Dcgm,
                "More replays in a minute than one for 1e12 bits", RESEAT;
        }
        "GpuThermalWatch" {
            HOT = "DCGM_FR_CLOCKS_EVENT_THERMAL" acts ContactSupport, Nvsentinel, "A hardware slowdown for heat", COOLING;
            WARM = "DCGM_FR_THERMAL_VIOLATIONS" reports ContactSupport, Dcgm, "The driver slows the GPU for heat", COOLING;
        }
        "GpuThermalMarginWatch" {
            MARGIN = "GPU_TEMP_HW_SLOWDOWN_VIOLATION" reports ContactSupport, Nvsentinel,
                "The GPU is past its slowdown temperature", COOLING;
        }
        "GpuPowerWatch" {
            BRAKED = "DCGM_FR_CLOCKS_EVENT_POWER" reports None, Dcgm, "A hardware slowdown for power", POWER;
            NO_POWER_READING = "DCGM_FR_POWER_UNREADABLE" reports None, Dcgm, "The power draw cannot be read";
        }
        "GpuInforomWatch" {
            INFOROM = "DCGM_FR_CORRUPT_INFOROM" reports ComponentReset, Dcgm, "The InfoROM is corrupt";
        }
        "GpuDcgmUnresponsive" {
            HANG = "DCGM_PROBE_HANG" acts RestartBm, Nvsentinel,
                "The driver does not answer in time. Its check is in the mode `Report` by default";
        }
    }
    kernel_log {
        "SysLogsGPUDriverError" {
            INIT_FAILED = "GPU_INIT_FAILED" acts RestartBm, Nvidia, "The driver could not start a GPU";
            PROBE_FAILED = "GPU_PROBE_FAILED" acts ContactSupport, Nvidia, "The driver could not take a GPU";
            WRONG_DRIVER = "GPU_DRIVER_UNSUITABLE" acts ContactSupport, Nvidia,
                "The driver does not support a GPU, or lacks its firmware",
                "Install a driver that supports it; a reboot will not help. If others of its model work, have it serviced";
            RESET_REQUIRED = "GPU_RESET_REQUIRED" acts RestartVm, Nvidia, "A GPU refuses work until it is reset";
            NO_LINKS = "NVLINK_DISCOVERY_FAILED" acts RestartBm, Gpud, "The driver could not discover the NVLinks";
            CONSOLE_IGNORED = "GPU_CONSOLE_UNSUPPORTED" reports None, Haulout,
                "The driver does not support the one card of another model", "Nothing, if that card is for the console";
            MISMATCH = "GPU_DRIVER_MISMATCH" reports None, Nvidia, "A program's NVIDIA library is not the driver's version",
                "If it is the host's library, load the matching driver. Otherwise fix the job's image";
        }
        "SysLogsHostError" {
            PCIE_FATAL = "PCIE_FATAL_ERROR" acts RestartBm, Linux, "A fatal PCIe error on the way to a GPU or a NIC";
            MEMORY = "MEMORY_UNCORRECTED_ERROR" acts RestartBm, Linux, "The host's memory had an uncorrected error";
            MACHINE_CHECK = "MACHINE_CHECK" acts RestartBm, Linux, "The CPU or the firmware reported a fatal error";
            DRIVE_LOST = "NVME_LOST" acts RestartBm, Linux, "A local NVMe drive left the bus, or does not start";
            ROOT_STOPPED = "ROOT_FILESYSTEM_ERROR" acts RestartBm, Linux,
                "The root or the kubelet's file system stopped taking writes";
            PCIE_NONFATAL = "PCIE_UNCORRECTED_ERROR" reports RestartBm, Linux, "Any other uncorrected PCIe error";
            RECOVERED = "HARDWARE_ERROR" reports ContactSupport, Linux,
                "The firmware reported a recoverable error, or one from before this boot", "Read the BMC's event log";
            DRIVE_RESET = "NVME_RESET" reports None, Linux, "An NVMe drive is being reset, or a volume was lost";
            FILE_SYSTEM = "FILESYSTEM_ERROR" reports None, Linux, "Another file system stopped taking writes",
                "Check that file system and its disk";
        }
    }
    nic {
        "NicCapacityCheck" {
            PORTS_MISSING = "ports_missing" acts ContactSupport, You, "Fewer ports have a link than you expect", CABLE;
            RATE_UNEXPECTED = "rate_below_expected" acts ContactSupport, You, "A port is slower than you expect", CABLE;
            RATE_LOW = "rate_low" reports ContactSupport, Gcm, "A port is slower than it was, or than most of its like", CABLE;
            CARD_MISSING = "card_missing" reports RestartBm, Haulout,
                "A card has no driver or is gone since the last boot, or most GPUs have a card but not all";
            GID_MISSING = "gid_missing" reports ContactSupport, Haulout,
                "A port has no GID, or none with an IP address while most of its like do",
                "Give the port's interface its IP address again";
            INTERFACE_DOWN = "interface_down" reports None, Gcm,
                "An active port's IPoIB interface is down, while most others are up", "Bring the interface up";
            COUNTER_STUCK = "counter_stuck" reports None, Linux, "An error counter is at its top, and counts no more",
                "Reset the port's counters, and see whether they rise again";
        }
    }
    host {
        "HostPcieCheck" {
            PCIE_FATAL = "AER_FATAL" acts RestartBm, Linux, "A fatal error on the way to a GPU or a NIC";
            PCIE_UNCORRECTED = "AER_UNCORRECTED" reports RestartBm, Linux, "Any other uncorrected error";
            PCIE_CORRECTED = "AER_CORRECTED" reports ContactSupport, Haulout, "Over 1,000 corrected errors", RESEAT;
            NARROW = "LINK_NARROW" reports ContactSupport, Gcm,
                "A GPU, NIC or NVMe drive has fewer lanes than it and its slot offer", RESEAT;
        }
        "HostMemoryCheck" {
            UNCORRECTED = "EDAC_UNCORRECTED" acts RestartBm, Linux, "An uncorrected error";
            CORRECTED = "EDAC_CORRECTED" reports ContactSupport, Haulout, "Over 1,000 corrected errors", MODULE;
        }
        "HostDiskCheck" {
            READ_ONLY = "ROOT_READ_ONLY" acts RestartBm, Linux, "The root or the kubelet's file system has become read-only";
            DRIVE_DEAD = "NVME_DEAD" acts RestartBm, Linux, "The kernel has given a drive up";
            DRIVE_READ_ONLY = "NVME_READ_ONLY" acts ContactSupport, Linux, "A drive has made itself read-only", DRIVE;
            DRIVE_FAILING = "NVME_FAILING" reports ContactSupport, Gcm,
                "A drive warns, is short of spare blocks, or is worn out", "Check its cooling, or have the drive replaced";
            DRIVE_LOG = "NVME_LOG_INVALID" reports ContactSupport, Gcm,
                "A drive fails to give its health log, or gives an impossible one", DRIVE;
        }
        "HostSensorCheck" {
            FAN_ALARM = "FAN_ALARM" reports ContactSupport, Linux, "A fan's sensor raises an alarm", FAN;
            POWER_ALARM = "POWER_ALARM" reports ContactSupport, Linux,
                "A sensor of power, current or voltage raises an alarm", POWER;
        }
    }
    load {
        "LoadTest" {
            FAILED = "LOAD_TEST_FAILED" reports ContactSupport, Haulout,
                "Under `check --load`, a GPU gave wrong data or an error", "Confirm it with `dcgmi diag`, and have it serviced";
        }
    }
    bmc {
        "BmcSensorCheck" {
            FAN_CRITICAL = "FAN_CRITICAL" reports ContactSupport, Redfish, "A fan's health is `Critical`", FAN;
            FAN_WARNING = "FAN_WARNING" reports None, Redfish, "A fan's health is `Warning`", FAN;
            SUPPLY_CRITICAL = "POWER_SUPPLY_CRITICAL" reports ContactSupport, Redfish, "A supply's health is `Critical`", POWER;
            SUPPLY_WARNING = "POWER_SUPPLY_WARNING" reports None, Redfish, "A supply's health is `Warning`", POWER;
            REDUNDANCY = "REDUNDANCY_LOST" reports None, Redfish, "The fans or the supplies have no spare";
        }
    }
}

/// The kernel logs a GPU that fails to start, but not one that starts at the next try.
pub const FAILED_STARTS: [Code; 3] = [kernel_log::INIT_FAILED, kernel_log::PROBE_FAILED, kernel_log::WRONG_DRIVER];

pub fn all() -> impl Iterator<Item = Code> {
    PARTS.iter().copied().flatten().copied()
}

/// No two rows have the same name.
pub fn named(name: &str) -> Option<Code> {
    all().find(|code| code.name == name)
}

impl Code {
    pub fn is_in(self, event: &HealthEvent) -> bool {
        event.check_name == self.check && event.error_code == [self.name]
    }

    /// The monitor adds its own name and class.
    pub fn event(self, entities_impacted: Vec<Entity>, message: String) -> HealthEvent {
        HealthEvent {
            version: 1,
            check_name: self.check.to_owned(),
            is_fatal: self.is_fatal,
            recommended_action: self.action,
            error_code: vec![self.name.to_owned()],
            entities_impacted,
            message,
            ..HealthEvent::default()
        }
    }
}

/// What a person can do about a fault, which need not be in the table. It has no full stop.
pub fn remedy(code: &str, is_fatal: bool, action: Action) -> &'static str {
    named(code).and_then(|code| code.remedy).unwrap_or(match action {
        _ if !is_fatal => "Leave the node in service. If it keeps coming back, have the part checked",
        Action::ComponentReset => "Stop the GPU's jobs and run `nvidia-smi --gpu-reset`, or reboot the node",
        Action::RestartVm | Action::RestartBm => "Drain and reboot the node. If it comes back, have it serviced",
        Action::ReplaceVm => "Drain the node and replace it, or have the NIC serviced",
        _ => "Drain the node, run `nvidia-bug-report.sh`, and send the report to your vendor",
    })
}

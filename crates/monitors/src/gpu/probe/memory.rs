//! Reading the state of a GPU's memory.

#![expect(unsafe_code, reason = "NVML is a C library")]

use nvml_wrapper_sys::bindings as sys;

use super::device::Device;
use super::nvml::{blank, get, status, version};
use crate::gpu::reading::{Errors, Failure, Pages, Rows, Sram, Value};

impl Device<'_> {
    pub fn errors(&self, kind: sys::nvmlMemoryErrorType_t) -> Value<Errors> {
        let count = |since| get!(self.nvml, nvmlDeviceGetTotalEccErrors(self.handle, kind, since));
        let volatile = count(sys::nvmlEccCounterType_enum_NVML_VOLATILE_ECC)?;
        // They are kept in the InfoROM, whose corruption must not hide the others.
        Ok(Errors { volatile, lifetime: count(sys::nvmlEccCounterType_enum_NVML_AGGREGATE_ECC).ok() })
    }

    pub fn sram(&self) -> Value<Sram> {
        let mut info =
            sys::nvmlEccSramErrorStatus_t { version: version::<sys::nvmlEccSramErrorStatus_t>(1), ..blank() };
        self.nvml.offered(status!(self.nvml, nvmlDeviceGetSramEccErrorStatus(self.handle, &raw mut info)))?;
        Ok(Sram { corrected: info.aggregateCor.max(info.volatileCor), is_over_threshold: info.bThresholdExceeded != 0 })
    }

    pub fn is_unrepairable(&self) -> Value<bool> {
        let function = self.nvml.unrepairable_memory_flag.ok_or(Failure::Unsupported)?;
        let mut flag = 0;
        // SAFETY: the signature is that of `nvml.h`, whose struct is this one flag.
        self.nvml.offered(unsafe { function(self.handle, &raw mut flag) }).map(|()| flag != 0)
    }

    pub fn is_repair_pending(&self) -> Value<bool> {
        let mut info = sys::nvmlRepairStatus_t { version: version::<sys::nvmlRepairStatus_t>(1), ..blank() };
        self.nvml.offered(status!(self.nvml, nvmlDeviceGetRepairStatus(self.handle, &raw mut info)))?;
        Ok(info.bChannelRepairPending != 0 || info.bTpcRepairPending != 0)
    }

    pub fn rows(&self) -> Value<Rows> {
        let (mut corrected, mut uncorrected, mut pending) = (0, 0, 0);
        let failed: u32 = get!(
            self.nvml,
            nvmlDeviceGetRemappedRows(self.handle, &raw mut corrected, &raw mut uncorrected, &raw mut pending)
        )?;
        Ok(Rows { uncorrectable: uncorrected, is_pending: pending != 0, has_failed: failed != 0 })
    }

    pub fn pages(&self) -> Value<Pages> {
        let Self { nvml, handle } = *self;
        let count = |cause| {
            // With a count of 0 no address is written, but the pointer may not be null.
            let (mut count, mut address) = (0u32, 0);
            match status!(nvml, nvmlDeviceGetRetiredPages(handle, cause, &raw mut count, &raw mut address)) {
                sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE => Ok(count),
                status => nvml.outcome(status).map(|()| count),
            }
        };
        let single =
            count(sys::nvmlPageRetirementCause_enum_NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS)?;
        let double = count(sys::nvmlPageRetirementCause_enum_NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR)?;
        let pending: u32 = get!(nvml, nvmlDeviceGetRetiredPagesPendingStatus(handle))?;
        Ok(Pages { retired: single.saturating_add(double), uncorrectable: double, is_pending: pending != 0 })
    }
}

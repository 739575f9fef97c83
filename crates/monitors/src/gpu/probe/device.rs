//! Reading one GPU.

#![expect(unsafe_code, reason = "NVML is a C library")]

use nvml_wrapper_sys::bindings::{self as sys, field_id};

use super::nvml::{Nvml, blank, get, pci_address, status, text};
use crate::gpu::reading::{Fabric, Failure, Gpu, Link, Links, Pages, Rows, Slowdown, Value, Width};

/// `NVML_NVLINK_MAX_LINKS` in CUDA 13.5's header, which is later than the bindings'.
const MAX_LINKS: u32 = 36;
/// A GPU under load is in P0, or in P2 on some boards.
const LAST_BUSY_STATE: sys::nvmlPstates_t = sys::nvmlPStates_enum_NVML_PSTATE_2;

/// `NVML_STRUCT_VERSION`.
const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

pub(super) struct Device<'a> {
    pub nvml: &'a Nvml,
    pub handle: sys::nvmlDevice_t,
}

impl Device<'_> {
    pub fn read(&self) -> Value<Gpu> {
        let Self { nvml, handle } = *self;
        let uncorrected = sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED;
        let volatile = sys::nvmlEccCounterType_enum_NVML_VOLATILE_ECC;
        let serial = nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetSerial(handle, buffer, length)));
        Ok(Gpu {
            index: get!(nvml, nvmlDeviceGetIndex(handle))?,
            uuid: nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetUUID(handle, buffer, length)))?,
            name: nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetName(handle, buffer, length)))?,
            serial: serial.unwrap_or_default(),
            chassis_serial: self.chassis_serial(),
            slowdown_tlimit: self.field(field_id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT, 0),
            is_persistent: get!(nvml, nvmlDeviceGetPersistenceMode(handle)).is_ok_and(|mode: u32| mode != 0),
            uncorrectable_errors: get!(nvml, nvmlDeviceGetTotalEccErrors(handle, uncorrected, volatile)),
            rows: self.rows(),
            pages: self.pages(),
            links: self.links(),
            fabric: self.fabric(),
            width: self.width(),
            slowdown: self.slowdown(),
        })
    }

    fn chassis_serial(&self) -> Option<String> {
        let mut info = sys::nvmlPlatformInfo_v2_t { version: version::<sys::nvmlPlatformInfo_v2_t>(2), ..blank() };
        self.nvml.outcome(status!(self.nvml, nvmlDeviceGetPlatformInfo(self.handle, &raw mut info))).ok()?;
        Some(text(info.chassisSerialNumber)).filter(|serial| !["", "N/A"].contains(&serial.as_str()))
    }

    /// A small whole number. `scope` is a link's id, for the fields of a link.
    fn field(&self, id: u32, scope: u32) -> Option<i32> {
        let mut field = sys::nvmlFieldValue_t { fieldId: id, scopeId: scope, ..blank() };
        self.nvml.outcome(status!(self.nvml, nvmlDeviceGetFieldValues(self.handle, 1, &raw mut field))).ok()?;
        self.nvml.outcome(field.nvmlReturn).ok()?;
        // SAFETY: every member is a number, and all the bytes were set.
        unsafe {
            match field.valueType {
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => Some(field.value.siVal),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => field.value.uiVal.try_into().ok(),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => field.value.ullVal.try_into().ok(),
                _ => None,
            }
        }
    }

    fn rows(&self) -> Value<Rows> {
        let (mut corrected, mut uncorrected, mut pending) = (0, 0, 0);
        let failed: u32 = get!(
            self.nvml,
            nvmlDeviceGetRemappedRows(self.handle, &raw mut corrected, &raw mut uncorrected, &raw mut pending)
        )?;
        Ok(Rows { is_pending: pending != 0, has_failed: failed != 0 })
    }

    fn pages(&self) -> Value<Pages> {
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
        Ok(Pages { retired: single.saturating_add(double), is_pending: pending != 0 })
    }

    fn links(&self) -> Value<Links> {
        let Self { nvml, handle } = *self;
        let mut mig = 0;
        match get!(nvml, nvmlDeviceGetMigMode(handle, &raw mut mig)) {
            Ok(_) if mig == sys::NVML_DEVICE_MIG_ENABLE => return Err(Failure::Unsupported),
            Ok(_) | Err(Failure::Unsupported) => {}
            Err(failure) => return Err(failure),
        }
        let mut links = Links::default();
        for id in 0..MAX_LINKS {
            let mut is_active = 0;
            match status!(nvml, nvmlDeviceGetNvLinkState(handle, id, &raw mut is_active)) {
                sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT | sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED => {
                    continue;
                }
                status => nvml.outcome(status)?,
            }
            links.count += 1;
            let sleeps =
                || self.field(field_id::NVML_FI_DEV_NVLINK_GET_STATE, id) == Some(sys::NVML_NVLINK_STATE_SLEEP as i32);
            if is_active != 0 || sleeps() {
                links.up.push(self.link(id));
            }
        }
        Ok(links)
    }

    fn link(&self, id: u32) -> Link {
        let Self { nvml, handle } = *self;
        let switch = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH;
        let remote = get!(nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, id)).ok();
        Link {
            id,
            // A switch that is not on this host's bus has all bits set.
            remote_pci: remote.filter(|it: &sys::nvmlPciInfo_t| it.device < 32).as_ref().map(pci_address),
            remote_id: self.field(field_id::NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID, id),
            is_to_switch: get!(nvml, nvmlDeviceGetNvLinkRemoteDeviceType(handle, id)) == Ok(switch),
        }
    }

    fn fabric(&self) -> Value<Fabric> {
        let Self { nvml, handle } = *self;
        // Room for the binding's later version, of which the second is a prefix.
        let mut info = sys::nvmlGpuFabricInfoV_t { version: version::<sys::nvmlGpuFabricInfo_v2_t>(2), ..blank() };
        let (state, status) = match status!(nvml, nvmlDeviceGetGpuFabricInfoV(handle, &raw mut info)) {
            sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED
            | sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH => {
                let info: sys::nvmlGpuFabricInfo_t = get!(nvml, nvmlDeviceGetGpuFabricInfo(handle))?;
                (info.state, info.status)
            }
            status => nvml.outcome(status).map(|()| (info.state, info.status))?,
        };
        match (u32::from(state), status) {
            (sys::NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, _)
            | (sys::NVML_GPU_FABRIC_STATE_COMPLETED, sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED) => {
                Err(Failure::Unsupported)
            }
            (sys::NVML_GPU_FABRIC_STATE_COMPLETED, sys::nvmlReturn_enum_NVML_SUCCESS) => Ok(Fabric::Joined),
            (sys::NVML_GPU_FABRIC_STATE_COMPLETED, status) => Ok(Fabric::Refused(nvml.explain(status))),
            _ => Ok(Fabric::Starting),
        }
    }

    fn width(&self) -> Value<Width> {
        let Self { nvml, handle } = *self;
        let is_busy = || get!(nvml, nvmlDeviceGetPerformanceState(handle)).is_ok_and(|it: u32| it <= LAST_BUSY_STATE);
        // Asked on both sides, since the state may change in between.
        let was_busy = is_busy();
        let current = get!(nvml, nvmlDeviceGetCurrPcieLinkWidth(handle))?;
        let is_saving_power = !(was_busy && is_busy());
        Ok(Width { current, max: get!(nvml, nvmlDeviceGetMaxPcieLinkWidth(handle))?, is_saving_power })
    }

    fn slowdown(&self) -> Value<Slowdown> {
        let Self { nvml, handle } = *self;
        let reasons: u64 = match get!(nvml, nvmlDeviceGetCurrentClocksEventReasons(handle)) {
            // Its name in older drivers.
            Err(Failure::Unsupported) => get!(nvml, nvmlDeviceGetCurrentClocksThrottleReasons(handle)),
            reasons => reasons,
        }?;
        let has = |reason: u32| reasons & u64::from(reason) != 0;
        let for_heat = has(sys::nvmlClocksThrottleReasonHwThermalSlowdown);
        // The general reason goes with either cause. Alone, it is the protection against a surge.
        let for_surge = has(sys::nvmlClocksThrottleReasonHwSlowdown) && !for_heat;
        Ok(Slowdown { for_heat, for_power: for_surge || has(sys::nvmlClocksThrottleReasonHwPowerBrakeSlowdown) })
    }
}

//! Reading one GPU.

#![expect(unsafe_code, reason = "NVML is a C library")]

use nvml_wrapper_sys::bindings::{self as sys, field_id};

use super::nvml::{Nvml, blank, get, status, text, version};
use crate::gpu::reading::{Failure, Gpu, Recovery, Replays, Slowdown, Value, Width};

/// A GPU under load is in P0, or in P2 on some boards.
const LAST_BUSY_STATE: sys::nvmlPstates_t = sys::nvmlPStates_enum_NVML_PSTATE_2;

pub(super) struct Device<'a> {
    pub nvml: &'a Nvml,
    pub handle: sys::nvmlDevice_t,
}

impl Device<'_> {
    pub fn read(&self, with_inforom: bool) -> Value<Gpu> {
        let Self { nvml, handle } = *self;
        let slowdown_tlimit = self.field(field_id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT, 0);
        let for_heat = sys::nvmlPerfPolicyType_enum_NVML_PERF_POLICY_THERMAL;
        let slowed: Value<sys::nvmlViolationTime_t> = get!(nvml, nvmlDeviceGetViolationStatus(handle, for_heat));
        let serial = nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetSerial(handle, buffer, length)));
        Ok(Gpu {
            index: get!(nvml, nvmlDeviceGetIndex(handle))?,
            uuid: nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetUUID(handle, buffer, length)))?,
            name: nvml.text(|buffer, length| status!(nvml, nvmlDeviceGetName(handle, buffer, length)))?,
            serial: serial.unwrap_or_default(),
            chassis_serial: self.chassis_serial(),
            slowdown_tlimit,
            is_persistent: get!(nvml, nvmlDeviceGetPersistenceMode(handle)).is_ok_and(|mode: u32| mode != 0),
            recovery: self.recovery(),
            uncorrectable_errors: self.errors(sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            corrected_errors: self.errors(sys::nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED),
            sram: self.sram(),
            is_unrepairable: self.is_unrepairable(),
            is_repair_pending: self.is_repair_pending(),
            rows: self.rows(),
            pages: self.pages(),
            links: self.links(),
            fabric: self.fabric(),
            width: self.width(),
            replays: self.replays(),
            slowdown: self.slowdown(),
            time_slowed: slowed.map(|it| it.violationTime),
            margin: self.margin(slowdown_tlimit),
            milliwatts: get!(nvml, nvmlDeviceGetPowerUsage(handle)),
            is_inforom_corrupt: with_inforom.then(|| self.is_inforom_corrupt()),
        })
    }

    fn chassis_serial(&self) -> Option<String> {
        let mut info = sys::nvmlPlatformInfo_v2_t { version: version::<sys::nvmlPlatformInfo_v2_t>(2), ..blank() };
        self.nvml.outcome(status!(self.nvml, nvmlDeviceGetPlatformInfo(self.handle, &raw mut info))).ok()?;
        Some(text(info.chassisSerialNumber)).filter(|serial| !["", "N/A"].contains(&serial.as_str()))
    }

    /// Asks for many at once, each by its id and, for a link's, the link. One that the GPU lacks is `None`.
    pub fn fields(&self, asked: impl IntoIterator<Item = (u32, u32)>) -> Value<Vec<Option<i64>>> {
        let blank_field = |(id, scope)| sys::nvmlFieldValue_t { fieldId: id, scopeId: scope, ..blank() };
        let mut fields: Vec<_> = asked.into_iter().map(blank_field).collect();
        let count = fields.len() as i32;
        self.nvml.offered(status!(self.nvml, nvmlDeviceGetFieldValues(self.handle, count, fields.as_mut_ptr())))?;
        // SAFETY: every member is a number, and all the bytes were set.
        let number = |field: &sys::nvmlFieldValue_t| unsafe {
            self.nvml.outcome(field.nvmlReturn).ok()?;
            match field.valueType {
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => Some(field.value.siVal.into()),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Some(field.value.uiVal.into()),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => Some(field.value.sllVal),
                sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
                | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => field.value.ullVal.try_into().ok(),
                _ => None,
            }
        };
        Ok(fields.iter().map(number).collect())
    }

    /// A small whole number.
    pub fn field(&self, id: u32, scope: u32) -> Option<i32> {
        self.fields([(id, scope)]).ok()?.pop()??.try_into().ok()
    }

    fn recovery(&self) -> Value<Recovery> {
        use Recovery::{DrainAndReset, DrainPeers, Imex, Reboot, Reset};
        let number = self.fields([(field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0)])?.pop().flatten();
        let known = [Recovery::None, Reset, Reboot, DrainPeers, DrainAndReset, Imex];
        number.and_then(|number| known.get(usize::try_from(number).ok()?).copied()).ok_or(Failure::Unsupported)
    }

    fn replays(&self) -> Value<Replays> {
        let Self { nvml, handle } = *self;
        let count: u32 = get!(nvml, nvmlDeviceGetPcieReplayCounter(handle))?;
        Ok(Replays { count: count.into(), generation: get!(nvml, nvmlDeviceGetMaxPcieLinkGeneration(handle))? })
    }

    /// Newer GPUs count down to their limits, and older ones count up.
    fn margin(&self, slowdown_tlimit: Option<i32>) -> Value<i64> {
        let Self { nvml, handle } = *self;
        let mut info = sys::nvmlMarginTemperature_t { version: version::<sys::nvmlMarginTemperature_t>(1), ..blank() };
        match (nvml.offered(status!(nvml, nvmlDeviceGetMarginTemperature(handle, &raw mut info))), slowdown_tlimit) {
            (Ok(()), Some(limit)) => Ok(i64::from(info.marginTemperature) - i64::from(limit)),
            _ => {
                let slowdown = sys::nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_SLOWDOWN;
                let limit: u32 = get!(nvml, nvmlDeviceGetTemperatureThreshold(handle, slowdown))?;
                let sensor = sys::nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU;
                let now: u32 = get!(nvml, nvmlDeviceGetTemperature(handle, sensor))?;
                if limit == 0 { Err(Failure::Unsupported) } else { Ok(i64::from(limit) - i64::from(now)) }
            }
        }
    }

    fn is_inforom_corrupt(&self) -> Value<bool> {
        match status!(self.nvml, nvmlDeviceValidateInforom(self.handle)) {
            sys::nvmlReturn_enum_NVML_ERROR_CORRUPTED_INFOROM => Ok(true),
            status => self.nvml.outcome(status).map(|()| false),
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
        let for_power = for_surge || has(sys::nvmlClocksThrottleReasonHwPowerBrakeSlowdown);
        Ok(Slowdown { for_heat, for_power, mildly_for_heat: has(sys::nvmlClocksEventReasonSwThermalSlowdown) })
    }
}

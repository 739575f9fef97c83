//! Reading a GPU's NVLinks, and its place in the fabric.

#![expect(unsafe_code, reason = "NVML is a C library")]

use nvml_wrapper_sys::bindings as sys;
use nvml_wrapper_sys::bindings::field_id::*;

use super::device::Device;
use super::nvml::{blank, get, pci_address, status, version};
use crate::gpu::reading::{Fabric, Failure, Link, LinkErrors, Links, Value};

/// `NVML_NVLINK_MAX_LINKS` in CUDA 13.5's header, which is later than the bindings'.
const MAX_LINKS: u32 = 36;

/// The first two are from before Blackwell.
const CRITICAL: [u32; 10] = [
    NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
];
const CRITICAL_TOTALS: [u32; 3] = [
    NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_ECC_DATA_ERROR_COUNT_TOTAL,
];
const CRC: [u32; 1] = [NVML_FI_DEV_NVLINK_ERROR_DL_CRC];
const CRC_TOTALS: [u32; 2] =
    [NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL];
/// Links within the allowed bit error ratio still count an effective error every few seconds.
const MINOR: [u32; 2] =
    [NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS, NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS];

/// The low eight bits are a negative exponent, and the next four the mantissa.
fn ratio(packed: u64) -> f64 {
    format!("{}e-{}", packed >> 8 & 0xf, packed & 0xff).parse().unwrap_or_default()
}

impl Device<'_> {
    pub fn links(&self) -> Value<Links> {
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
            let sleeps = || self.field(NVML_FI_DEV_NVLINK_GET_STATE, id) == Some(sys::NVML_NVLINK_STATE_SLEEP as i32);
            if is_active != 0 || sleeps() {
                links.up.push(self.link(id));
            }
        }
        links.errors = self.link_errors(&links.up);
        Ok(links)
    }

    /// Each generation has only its own fields.
    fn link_errors(&self, links: &[Link]) -> Option<LinkErrors> {
        let read = |ids: &[u32], scopes: &[u32]| -> Vec<u64> {
            let asked = ids.iter().flat_map(|id| scopes.iter().map(move |scope| (*id, *scope)));
            self.fields(asked).into_iter().flatten().flatten().flat_map(u64::try_from).collect()
        };
        let links: Vec<_> = links.first().map(|_| links.iter().map(|link| link.id).collect())?;
        let sum = |counts: Vec<u64>| counts.into_iter().reduce(u64::saturating_add);
        // Some drivers give the same errors both by link and in total.
        let count = |by_link, totals| sum(read(by_link, &links)).max(sum(read(totals, &[0])));
        let worst = |id| read(&[id], &links).into_iter().map(ratio).fold(0.0, f64::max);
        let (critical, crc) = (count(&CRITICAL, &CRITICAL_TOTALS), count(&CRC, &CRC_TOTALS));
        critical.or(crc).map(|_| LinkErrors {
            critical: critical.unwrap_or(0),
            crc: crc.unwrap_or(0),
            minor: sum(read(&MINOR, &links)).unwrap_or(0),
            bit_error_ratio: worst(NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER),
            symbol_error_ratio: worst(NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER),
        })
    }

    fn link(&self, id: u32) -> Link {
        let Self { nvml, handle } = *self;
        let switch = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH;
        let remote = get!(nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, id)).ok();
        Link {
            id,
            // A switch that is not on this host's bus has all bits set.
            remote_pci: remote.filter(|it: &sys::nvmlPciInfo_t| it.device < 32).as_ref().map(pci_address),
            remote_id: self.field(NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID, id),
            is_to_switch: get!(nvml, nvmlDeviceGetNvLinkRemoteDeviceType(handle, id)) == Ok(switch),
        }
    }

    pub fn fabric(&self) -> Value<Fabric> {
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
            (sys::NVML_GPU_FABRIC_STATE_COMPLETED, sys::nvmlReturn_enum_NVML_SUCCESS) => {
                Ok(Fabric::Joined(info.healthMask))
            }
            (sys::NVML_GPU_FABRIC_STATE_COMPLETED, status) => Ok(Fabric::Refused(nvml.explain(status))),
            _ => Ok(Fabric::Starting),
        }
    }
}

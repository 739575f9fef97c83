//! The library, and its way of calling.

#![expect(unsafe_code, reason = "NVML is a C library")]

use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::path::Path;

use nvml_wrapper_sys::bindings as sys;

use super::device::Device;
use crate::gpu::reading::{Failure, Value};

/// The longest text that is asked for, by `nvml.h`'s buffer sizes.
const TEXT_BYTES: u32 = 96;

/// Calls a function, and gives its status. One that the driver is too old for is not supported.
///
/// Every pointer given must be to a live value of the type that the binding names, or to a buffer of the length given.
macro_rules! status {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        match $nvml.library.$function.as_ref() {
            // SAFETY: the signature is generated from `nvml.h`, and the caller vouches for the pointers.
            Ok(function) => unsafe { function($($argument),*) },
            Err(_) => sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        }
    };
}

/// Calls a function whose last parameter points to its result.
macro_rules! get {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {{
        let mut result = $crate::gpu::probe::nvml::blank();
        $nvml.outcome(status!($nvml, $function($($argument,)* &raw mut result))).map(|()| result)
    }};
}

pub(super) use get;
pub(super) use status;

/// All zeros. Only for NVML's own types.
pub(super) fn blank<T: Copy>() -> T {
    // SAFETY: those are numbers, raw pointers, and arrays, structs and unions of them.
    unsafe { std::mem::zeroed() }
}

/// `NVML_STRUCT_VERSION`.
pub(super) const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

pub(super) fn text(bytes: impl IntoIterator<Item = u8>) -> String {
    String::from_utf8_lossy(&Vec::from_iter(bytes.into_iter().take_while(|byte| *byte != 0))).into_owned()
}

/// As sysfs writes it. NVML has capitals, and eight digits for the domain.
pub(super) fn pci_address(info: &sys::nvmlPciInfo_t) -> String {
    format!("{:04x}:{:02x}:{:02x}.0", info.domain, info.bus, info.device)
}

type FlagGetter = unsafe extern "C" fn(sys::nvmlDevice_t, *mut u32) -> sys::nvmlReturn_t;

pub(super) struct Nvml {
    pub library: sys::NvmlLib,
    /// It is later than the bindings.
    pub unrepairable_memory_flag: Option<FlagGetter>,
}

impl Nvml {
    pub fn start(path: &Path) -> Value<Self> {
        // SAFETY: this runs the initialisers of the host's own driver, in a process that does nothing else.
        // The function's pointer is kept beside the library, and so never outlives it.
        let loaded = unsafe {
            libloading::Library::new(path).and_then(|library| {
                let flag = library.get::<FlagGetter>(b"nvmlDeviceGetUnrepairableMemoryFlag_v1\0").ok().map(|it| *it);
                Ok(Self { library: sys::NvmlLib::from_library(library)?, unrepairable_memory_flag: flag })
            })
        };
        let nvml = loaded.map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Failure::Other(format!("cannot load it: {cause}"))
        })?;
        nvml.outcome(status!(nvml, nvmlInit_v2())).map(|()| nvml)
    }

    pub fn driver_version(&self) -> Value<String> {
        self.text(|buffer, length| status!(self, nvmlSystemGetDriverVersion(buffer, length)))
    }

    pub fn device(&self, pci: &str) -> Value<Device<'_>> {
        let address = CString::new(pci).map_err(|error| Failure::Other(error.to_string()))?;
        match get!(self, nvmlDeviceGetHandleByPciBusId_v2(address.as_ptr())) {
            Ok(handle) => Ok(Device { nvml: self, handle }),
            Err(_) if self.excludes(pci) => Err(Failure::Excluded),
            Err(failure) => Err(failure),
        }
    }

    fn excludes(&self, pci: &str) -> bool {
        let count = get!(self, nvmlGetExcludedDeviceCount()).unwrap_or(0);
        let mut excluded = (0..count).flat_map(|index| get!(self, nvmlGetExcludedDeviceInfoByIndex(index)));
        excluded.any(|it: sys::nvmlExcludedDeviceInfo_t| pci_address(&it.pciInfo) == pci)
    }

    /// Hands `fill` a buffer and its length.
    pub fn text(&self, fill: impl FnOnce(*mut c_char, u32) -> sys::nvmlReturn_t) -> Value<String> {
        let mut buffer = [0u8; TEXT_BYTES as usize];
        self.outcome(fill(buffer.as_mut_ptr().cast(), TEXT_BYTES)).map(|()| text(buffer))
    }

    pub fn outcome(&self, status: sys::nvmlReturn_t) -> Value<()> {
        Err(match status {
            sys::nvmlReturn_enum_NVML_SUCCESS => return Ok(()),
            sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED
            | sys::nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND
            | sys::nvmlReturn_enum_NVML_ERROR_VGPU_ECC_NOT_SUPPORTED => Failure::Unsupported,
            sys::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION | sys::nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM => {
                Failure::Denied
            }
            sys::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST => Failure::Lost,
            sys::nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED => Failure::NeedsReset,
            _ => Failure::Other(self.explain(status)),
        })
    }

    /// The same for a call that names a field or a struct's version, which an older driver may not know.
    pub fn offered(&self, status: sys::nvmlReturn_t) -> Value<()> {
        match status {
            sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT
            | sys::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH => Err(Failure::Unsupported),
            status => self.outcome(status),
        }
    }

    pub fn explain(&self, status: sys::nvmlReturn_t) -> String {
        // SAFETY: the function takes any status, and returns static text.
        let words = self.library.nvmlErrorString.as_ref().ok().and_then(|function| unsafe {
            Some(function(status)).filter(|start| !start.is_null()).map(|start| CStr::from_ptr(start).to_string_lossy())
        });
        format!("{} (NVML error {status})", words.as_deref().unwrap_or("no explanation"))
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        status!(self, nvmlShutdown());
    }
}

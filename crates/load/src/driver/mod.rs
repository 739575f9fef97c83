//! The CUDA driver's library, behind safe types.

#![expect(unsafe_code, reason = "the CUDA driver is a C library")]

mod api;
mod gpu;
mod memory;

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use api::{Api, call, get};
pub(crate) use gpu::Gpu;
use libloading::Library;
pub(crate) use memory::Buffer;

use crate::failure::{CudaError, Error};

const TEXT_BYTES: usize = 256;

pub(crate) struct Driver {
    api: Api,
}

pub(crate) struct Identity {
    pub pci: String,
    pub model: String,
}

impl Driver {
    pub fn load(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut causes = Vec::new();
        for path in paths {
            match Self::load_one(path) {
                Ok(driver) => return Ok(driver),
                Err(error) => causes.push(error.source().map_or_else(|| error.to_string(), ToString::to_string)),
            }
        }
        Err(Error::NoLibrary { tried: if causes.is_empty() { "no path given".to_owned() } else { causes.join("; ") } })
    }

    fn load_one(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: this runs the initialisers of the host's own driver, in a process that does nothing else.
        let open = |path: &Path| unsafe { Library::new(path) };
        // The driver asks for its compiler by name, which finds one outside the loader's search only if it is loaded.
        let compiler = compilers_beside(path).iter().find_map(|path| open(path).ok());
        let library = open(path)?;
        // SAFETY: the library is never unloaded once this succeeds.
        let api = unsafe { Api::find(&library) }?;
        // The driver starts threads of its own, and has no call that stops them.
        mem::forget((library, compiler));
        Ok(Self { api })
    }

    /// Gives the number of GPUs.
    pub fn start(&self) -> Result<c_int, Error> {
        call!(self, cuInit(0))?;
        Some(get!(self, cuDeviceGetCount(_))?).filter(|count| *count > 0).ok_or(Error::NoDevice)
    }

    pub fn identify(&self, ordinal: c_int) -> Identity {
        let device = get!(self, cuDeviceGet(_, ordinal)).ok();
        let pci = device.and_then(|it| text(|start, length| call!(self, cuDeviceGetPCIBusId(start, length, it))));
        let model = device.and_then(|it| text(|start, length| call!(self, cuDeviceGetName(start, length, it))));
        let unknown = || "unknown".to_owned();
        Identity { pci: pci.map_or_else(unknown, |pci| sysfs_address(&pci)), model: model.unwrap_or_else(unknown) }
    }

    fn outcome(&self, function: &'static str, code: c_int) -> Result<(), CudaError> {
        if code == 0 {
            return Ok(());
        }
        let mut start = ptr::null();
        // SAFETY: the function takes any code, and points to static text or, for one that it does not know, to null.
        let name = unsafe {
            (self.api.cuGetErrorName)(code, &raw mut start);
            (!start.is_null()).then(|| CStr::from_ptr(start).to_string_lossy())
        };
        Err(CudaError { function, code, name: name.as_deref().unwrap_or("an error").to_owned() })
    }
}

/// The one of the library's own version comes first: a driver's folder may lack the links that end in `.1`.
fn compilers_beside(library: &Path) -> Vec<PathBuf> {
    if library.parent().is_none_or(|folder| folder.as_os_str().is_empty()) || !library.exists() {
        return Vec::new();
    }
    let version = library.file_name().and_then(|name| name.to_str()?.strip_prefix("libcuda.so."));
    let path = |version| library.with_file_name(format!("libnvidia-ptxjitcompiler.so.{version}"));
    version.into_iter().chain(["1"]).map(path).collect()
}

/// Hands `fill` a buffer and its length.
fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), CudaError>) -> Option<String> {
    let mut buffer = [0u8; TEXT_BYTES];
    // One byte is held back, so that the text always ends.
    fill(buffer.as_mut_ptr().cast(), TEXT_BYTES as c_int - 1).ok()?;
    Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy().into_owned())
}

/// `cuda.h` promises neither the case nor the width of the domain.
fn sysfs_address(address: &str) -> String {
    let address = address.to_ascii_lowercase();
    match address.split_once(':') {
        Some((domain, rest)) => format!("{:0>4}:{rest}", domain.trim_start_matches('0')),
        None => address,
    }
}

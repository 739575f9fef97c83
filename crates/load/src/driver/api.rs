//! The functions of `cuda.h` that are used, and the way of calling them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;

/// A context, module, function, event or stream. The null stream is the context's default one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: only the driver follows the pointer, and it allows that from any thread.
unsafe impl Send for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

impl Default for Handle {
    fn default() -> Self {
        Self::NULL
    }
}

/// `CUdevice`.
type Device = c_int;
/// `CUdeviceptr`.
pub(super) type Address = u64;

/// A thread may spin while it waits for a copy. Waking it would be timed as part of the copy.
pub(super) const CU_CTX_SCHED_AUTO: c_uint = 0;
/// A thread sleeps while it waits for the computation, so that a CPU limit does not throttle it.
pub(super) const CU_EVENT_BLOCKING_SYNC: c_uint = 1;
pub(super) const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;

macro_rules! api {
    ($($function:ident($($parameter:ty),*);)*) => {
        #[expect(non_snake_case, reason = "the names are the library's")]
        pub(super) struct Api {
            $(pub $function: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl Api {
            /// # Safety
            ///
            /// The library must stay loaded for as long as the result is used.
            pub unsafe fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of `cuda.h`.
                unsafe { Ok(Self { $($function: *library.get(stringify!($function).as_bytes())?,)* }) }
            }
        }
    };
}

// Where there is a `_v2`, the name without it is an older call that may take 32-bit sizes.
api! {
    cuInit(c_uint);
    cuGetErrorName(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut Device, c_int);
    cuDeviceGetName(*mut c_char, c_int, Device);
    cuDeviceGetPCIBusId(*mut c_char, c_int, Device);
    cuDeviceGetAttribute(*mut c_int, c_int, Device);
    cuCtxCreate_v2(*mut Handle, c_uint, Device);
    cuCtxSetCurrent(Handle);
    cuCtxDestroy_v2(Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Address, usize);
    cuMemFree_v2(Address);
    cuMemAllocHost_v2(*mut *mut c_void, usize);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoD_v2(Address, *const c_void, usize);
    cuMemcpyDtoH_v2(*mut c_void, Address, usize);
    cuMemcpyDtoD_v2(Address, Address, usize);
    // The function, the grid's three sizes, the block's three, shared bytes, the stream, arguments and extras.
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void
    );
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
}

/// Calls a function.
///
/// Every pointer given must be to a live value of the type that `api!` names, or to a buffer of the length given.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the signature is that of `cuda.h`, and the caller vouches for the pointers.
        $driver.outcome(stringify!($function), unsafe { ($driver.api.$function)($($argument),*) })
    };
}

/// Calls a function whose first parameter, written `_`, points to its result.
macro_rules! get {
    ($driver:expr, $function:ident(_ $(, $argument:expr)*)) => {{
        let mut result = Default::default();
        call!($driver, $function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub(super) use call;
pub(super) use get;

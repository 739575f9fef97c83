//! Why a test ends early, whether the hardware is to blame, and the remedy if it is not.

use std::ffi::c_int;
use std::io;

use crate::report::Outcome;

/// No GPU could be tested.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load the NVIDIA driver's CUDA library ({tried}): install the driver's libcuda.so.1, or give its path"
    )]
    NoLibrary { tried: String },
    #[error(
        "the driver sees no GPU: give the container access to /dev/nvidia*, check CUDA_VISIBLE_DEVICES, and create \
         an instance on any GPU in MIG mode"
    )]
    NoDevice,
    #[error("cannot start CUDA: {cause}: {remedy}")]
    Init { cause: String, remedy: &'static str },
}

/// The values of `CUresult` in `cuda.h` that matter here.
mod code {
    use std::ffi::c_int;

    pub const OUT_OF_MEMORY: c_int = 2;
    pub const STUB_LIBRARY: c_int = 34;
    pub const DEVICE_UNAVAILABLE: c_int = 46;
    pub const NO_DEVICE: c_int = 100;
    pub const DEVICE_NOT_LICENSED: c_int = 102;
    pub const NO_BINARY_FOR_GPU: c_int = 209;
    pub const ECC_UNCORRECTABLE: c_int = 214;
    pub const CONTEXT_ALREADY_IN_USE: c_int = 216;
    pub const INVALID_PTX: c_int = 218;
    pub const NVLINK_UNCORRECTABLE: c_int = 220;
    pub const JIT_COMPILER_NOT_FOUND: c_int = 221;
    pub const UNSUPPORTED_PTX_VERSION: c_int = 222;
    pub const JIT_COMPILATION_DISABLED: c_int = 223;
    pub const CONTAINED: c_int = 226;
    pub const ILLEGAL_ADDRESS: c_int = 700;
    pub const HARDWARE_STACK_ERROR: c_int = 714;
    pub const ILLEGAL_INSTRUCTION: c_int = 715;
    pub const MISALIGNED_ADDRESS: c_int = 716;
    pub const INVALID_ADDRESS_SPACE: c_int = 717;
    pub const INVALID_PC: c_int = 718;
    pub const LAUNCH_FAILED: c_int = 719;
    pub const SYSTEM_NOT_READY: c_int = 802;
    pub const SYSTEM_DRIVER_MISMATCH: c_int = 803;
    pub const COMPAT_NOT_SUPPORTED_ON_DEVICE: c_int = 804;
}

#[derive(Debug, thiserror::Error)]
#[error("{function} returned {name} ({code})")]
pub(crate) struct CudaError {
    pub function: &'static str,
    pub code: c_int,
    pub name: String,
}

impl CudaError {
    fn blames_hardware(&self) -> bool {
        use code::*;
        match self.code {
            ECC_UNCORRECTABLE | NVLINK_UNCORRECTABLE | CONTAINED => true,
            // These usually mean a bug in a kernel, but ours are fixed and stay within their buffers.
            ILLEGAL_ADDRESS
            | HARDWARE_STACK_ERROR
            | ILLEGAL_INSTRUCTION
            | MISALIGNED_ADDRESS
            | INVALID_ADDRESS_SPACE
            | INVALID_PC
            | LAUNCH_FAILED => true,
            _ => false,
        }
    }

    fn remedy(&self) -> &'static str {
        use code::*;
        match self.code {
            _ if self.blames_hardware() => "reset the GPUs or reboot the node",
            OUT_OF_MEMORY => "stop whatever else uses the GPU, and check the container's memory limit",
            DEVICE_UNAVAILABLE | CONTEXT_ALREADY_IN_USE => {
                "stop whatever else uses the GPU, and check its compute mode with nvidia-smi"
            }
            DEVICE_NOT_LICENSED => "license the vGPU",
            JIT_COMPILER_NOT_FOUND => "install the driver's libnvidia-ptxjitcompiler.so.1 beside libcuda.so.1",
            JIT_COMPILATION_DISABLED => "unset CUDA_DISABLE_PTX_JIT",
            NO_BINARY_FOR_GPU | INVALID_PTX | UNSUPPORTED_PTX_VERSION => {
                "use a Volta or later GPU, and a PTX compiler library of the driver's own version"
            }
            SYSTEM_NOT_READY => "start Fabric Manager, or wait until it is ready",
            STUB_LIBRARY | SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED_ON_DEVICE => {
                "use the libcuda.so.1 of the driver that is running, or reboot if the driver was just upgraded"
            }
            _ => "check that the container can open /dev/nvidia-uvm, and look for an Xid in the kernel log",
        }
    }
}

impl From<CudaError> for Error {
    fn from(error: CudaError) -> Self {
        match error.code {
            code::NO_DEVICE => Self::NoDevice,
            _ => Self::Init { cause: error.to_string(), remedy: error.remedy() },
        }
    }
}

/// What ended one GPU's test.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    #[error("{wrong} of {words} words of memory were wrong with the {pattern} pattern")]
    WrongMemory { wrong: u64, words: u64, pattern: &'static str },
    #[error("{wrong} of {results} results of a computation were wrong")]
    WrongResults { wrong: u64, results: u64 },
    #[error("{wrong} of {words} words were wrong after a copy to the GPU and back")]
    WrongCopy { wrong: usize, words: usize },
    #[error(transparent)]
    Cuda(#[from] CudaError),
    #[error("only {} of {} MiB are free: stop whatever else uses the GPU", free >> 20, total >> 20)]
    Busy { free: usize, total: usize },
    #[error("the driver's timer gave no usable time: run the test again")]
    NoTime,
    #[error("cannot start a thread: {0}: raise the container's limit on processes")]
    NoThread(io::Error),
    #[error("the test panicked: report this as a bug in Haulout")]
    Panicked,
}

impl Stop {
    pub fn into_outcome(self) -> Outcome {
        let text = self.to_string();
        match self {
            Self::WrongMemory { .. } | Self::WrongResults { .. } | Self::WrongCopy { .. } => Outcome::Failed(text),
            Self::Cuda(error) if error.blames_hardware() => Outcome::Failed(text),
            Self::Cuda(error) => Outcome::NotTested(format!("{text}: {}", error.remedy())),
            Self::Busy { .. } | Self::NoTime | Self::NoThread(_) | Self::Panicked => Outcome::NotTested(text),
        }
    }
}

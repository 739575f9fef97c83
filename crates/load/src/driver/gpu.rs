//! A context on one GPU, with its kernels and its timer.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;

use super::Driver;
use super::api::{
    CU_CTX_SCHED_AUTO, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CU_EVENT_BLOCKING_SYNC, Handle, call, get,
};
use super::memory::{AnswerTable, Buffer, Tally};
use crate::expected::{Pattern, STEPS};
use crate::failure::Stop;

const PTX: &str = concat!(include_str!("../kernels.ptx"), "\0");
const THREADS_PER_BLOCK: c_uint = 256;
/// A multiprocessor holds four, six or eight such blocks at once, by model. This makes whole rounds for each.
const BLOCKS_PER_MULTIPROCESSOR: c_uint = 24;

/// Destroying a context also frees its module and its events.
struct Context<'a> {
    driver: &'a Driver,
    handle: Handle,
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        let _ = call!(self.driver, cuCtxDestroy_v2(self.handle));
    }
}

/// The driver acts on the calling thread's context, so a thread must [`enter`](Self::enter) before anything else.
pub(crate) struct Gpu<'a> {
    context: Context<'a>,
    blocks: c_uint,
    fill: Handle,
    verify: Handle,
    compute: Handle,
    started: Handle,
    ended: Handle,
}

impl<'a> Gpu<'a> {
    pub fn open(driver: &'a Driver, ordinal: c_int) -> Result<Self, Stop> {
        let device = get!(driver, cuDeviceGet(_, ordinal))?;
        let multiprocessors = get!(driver, cuDeviceGetAttribute(_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device))?;
        let context = Context { driver, handle: get!(driver, cuCtxCreate_v2(_, CU_CTX_SCHED_AUTO, device))? };
        let module = get!(driver, cuModuleLoadData(_, PTX.as_ptr().cast()))?;
        let kernel = |name: &CStr| get!(driver, cuModuleGetFunction(_, module, name.as_ptr()));
        let event = || get!(driver, cuEventCreate(_, CU_EVENT_BLOCKING_SYNC));
        Ok(Self {
            context,
            blocks: multiprocessors.unsigned_abs().saturating_mul(BLOCKS_PER_MULTIPROCESSOR),
            fill: kernel(c"fill")?,
            verify: kernel(c"verify")?,
            compute: kernel(c"compute")?,
            started: event()?,
            ended: event()?,
        })
    }

    pub(super) fn driver(&self) -> &Driver {
        self.context.driver
    }

    pub fn enter(&self) -> Result<(), Stop> {
        Ok(call!(self.driver(), cuCtxSetCurrent(self.context.handle))?)
    }

    /// In each launch.
    pub fn threads(&self) -> u64 {
        u64::from(self.blocks) * u64::from(THREADS_PER_BLOCK)
    }

    /// Waits for what `work` starts, and gives its seconds by the GPU's own clock.
    pub fn time(&self, work: impl FnOnce() -> Result<(), Stop>) -> Result<f64, Stop> {
        let driver = self.driver();
        call!(driver, cuEventRecord(self.started, Handle::NULL))?;
        work()?;
        call!(driver, cuEventRecord(self.ended, Handle::NULL))?;
        call!(driver, cuEventSynchronize(self.ended))?;
        Ok(f64::from(get!(driver, cuEventElapsedTime(_, self.started, self.ended))?) / 1e3)
    }

    pub fn fill(&self, chunk: &Buffer, pattern: Pattern) -> Result<(), Stop> {
        self.launch(self.fill, [chunk.address, chunk.bytes as u64, pattern.factor, pattern.mask])
    }

    /// Adds the words that are right to the tally.
    pub fn verify(&self, chunk: &Buffer, pattern: Pattern, tally: &Tally) -> Result<(), Stop> {
        self.launch(self.verify, [chunk.address, chunk.bytes as u64, pattern.factor, pattern.mask, tally.0.address])
    }

    /// Adds the threads whose result is right to the tally.
    pub fn compute(&self, answers: &AnswerTable, tally: &Tally) -> Result<(), Stop> {
        self.launch(self.compute, [STEPS.into(), answers.0.address, tally.0.address])
    }

    /// Every parameter of every kernel has 64 bits. The driver copies them before it returns.
    fn launch<const N: usize>(&self, kernel: Handle, mut arguments: [u64; N]) -> Result<(), Stop> {
        let mut pointers = arguments.each_mut().map(|argument| ptr::from_mut(argument).cast::<c_void>());
        let (arguments, extras) = (pointers.as_mut_ptr(), ptr::null_mut());
        Ok(call!(
            self.driver(),
            cuLaunchKernel(kernel, self.blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, Handle::NULL, arguments, extras)
        )?)
    }
}

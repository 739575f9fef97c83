//! Memory from the driver, which is freed when it is dropped.
//!
//! A failure to free is ignored: destroying the context frees what is left.

use std::ffi::c_void;
use std::slice;

use super::Gpu;
use super::api::{Address, call, get};
use crate::expected::{Answers, WORD};
use crate::failure::Stop;

/// On the GPU. A copy stops at the end of its shorter side.
pub(crate) struct Buffer<'a> {
    gpu: &'a Gpu<'a>,
    pub(super) address: Address,
    pub(super) bytes: usize,
}

/// A count that kernels add to.
pub(crate) struct Tally<'a>(pub(super) Buffer<'a>);

/// The host's answers, on the GPU.
pub(crate) struct AnswerTable<'a>(pub(super) Buffer<'a>);

/// On the host, where the GPU can reach it without a staging copy.
pub(crate) struct Pinned<'a> {
    gpu: &'a Gpu<'a>,
    start: *mut c_void,
    words: usize,
}

impl Gpu<'_> {
    /// In bytes.
    pub fn free_and_total(&self) -> Result<(usize, usize), Stop> {
        let (mut free, mut total) = (0, 0);
        call!(self.driver(), cuMemGetInfo_v2(&raw mut free, &raw mut total))?;
        Ok((free, total))
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer<'_>, Stop> {
        Ok(Buffer { gpu: self, address: get!(self.driver(), cuMemAlloc_v2(_, bytes))?, bytes })
    }

    pub fn tally(&self) -> Result<Tally<'_>, Stop> {
        let buffer = self.allocate(WORD)?;
        buffer.write(&[0])?;
        Ok(Tally(buffer))
    }

    pub fn answers(&self, answers: &Answers) -> Result<AnswerTable<'_>, Stop> {
        let buffer = self.allocate(size_of::<Answers>())?;
        call!(self.driver(), cuMemcpyHtoD_v2(buffer.address, answers.as_ptr().cast(), buffer.bytes))?;
        Ok(AnswerTable(buffer))
    }

    pub fn pin(&self, words: usize) -> Result<Pinned<'_>, Stop> {
        let start = get!(self.driver(), cuMemAllocHost_v2(_, words.saturating_mul(WORD)))?;
        // SAFETY: the driver has just given this many words, aligned for any type.
        unsafe { start.cast::<u64>().write_bytes(0, words) };
        Ok(Pinned { gpu: self, start, words })
    }
}

impl Buffer<'_> {
    pub fn write(&self, words: &[u64]) -> Result<(), Stop> {
        let bytes = self.bytes.min(size_of_val(words));
        Ok(call!(self.gpu.driver(), cuMemcpyHtoD_v2(self.address, words.as_ptr().cast(), bytes))?)
    }

    /// Waits for every earlier launch, and reports its error.
    pub fn read(&self, words: &mut [u64]) -> Result<(), Stop> {
        let bytes = self.bytes.min(size_of_val(words));
        Ok(call!(self.gpu.driver(), cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), self.address, bytes))?)
    }

    pub fn copy_from(&self, source: &Self) -> Result<(), Stop> {
        Ok(call!(self.gpu.driver(), cuMemcpyDtoD_v2(self.address, source.address, self.bytes.min(source.bytes)))?)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let _ = call!(self.gpu.driver(), cuMemFree_v2(self.address));
    }
}

impl Tally<'_> {
    /// Gives the count, and starts again from zero.
    pub fn take(&self) -> Result<u64, Stop> {
        let mut count = 0;
        self.0.read(slice::from_mut(&mut count))?;
        self.0.write(&[0])?;
        Ok(count)
    }
}

impl Pinned<'_> {
    pub fn words(&mut self) -> &mut [u64] {
        // SAFETY: `pin` initialised them, and they last until `self` is dropped. Copies of pinned memory are over when
        // their call returns, so the GPU does not touch them behind this borrow.
        unsafe { slice::from_raw_parts_mut(self.start.cast(), self.words) }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        let _ = call!(self.gpu.driver(), cuMemFreeHost(self.start));
    }
}

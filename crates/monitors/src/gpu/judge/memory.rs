//! A GPU's memory.

use super::{Case, Verdict};
use crate::gpu::code::{self, Code};
use crate::gpu::reading::{Errors, Gpu};
use crate::gpu::rises::Counter;

/// A GPU can retire 64 pages in all.
const RETIRED_PAGES_LIMIT: u32 = 60;
const MAX_UNCORRECTABLE_PAGES: u32 = 15;
const UNCORRECTABLE_ROWS_LIMIT: u32 = 512;
const MAX_CORRECTED: u64 = 20_000_000;
const MAX_CORRECTED_IN_SRAM: u64 = 10_000;
const MAX_CORRECTED_IN_A_MINUTE: f64 = 100.0;

impl Case<'_> {
    pub(super) fn memory(&self, gpu: &Gpu) -> Vec<(Code, Verdict)> {
        let uncorrectable = |errors: &Errors| {
            let counts = errors.lifetime.zip(self.slot.reached.lifetime_errors);
            let count = errors.volatile.max(counts.map_or(0, |(now, before)| now.saturating_sub(before)));
            self.bad_if(count > 0, &format!("has had uncorrectable memory errors: {count}"))
        };
        let total = |errors: &Errors| {
            let (all, sram) =
                (errors.volatile.max(errors.lifetime.unwrap_or(0)), gpu.sram.as_ref().map_or(0, |it| it.corrected));
            let predicate = format!("has corrected {all} memory errors, and {sram} in its SRAM");
            self.bad_if(all > MAX_CORRECTED || sram > MAX_CORRECTED_IN_SRAM, &predicate)
        };
        let rate = |_: &Errors| {
            let rate = self.rises.in_a_minute(gpu, Counter::CorrectedErrors);
            self.bad_if(rate > MAX_CORRECTED_IN_A_MINUTE, &format!("has corrected {rate:.0} memory errors in a minute"))
        };
        let flag = |what, flag, predicate| self.read(what, flag, |is_set| self.bad_if(*is_set, predicate));
        let is_over_threshold = gpu.sram.clone().map(|it| it.is_over_threshold);
        let (remap_pending, remap_failed) =
            (gpu.rows.clone().map(|it| it.is_pending), gpu.rows.clone().map(|it| it.has_failed));
        let page_pending = gpu.pages.clone().map(|it| it.is_pending);
        let rows = self.read("remapped rows", &gpu.rows, |it| {
            let predicate = format!("has remapped {} rows for uncorrectable errors", it.uncorrectable);
            self.bad_if(it.uncorrectable >= UNCORRECTABLE_ROWS_LIMIT, &predicate)
        });
        let pages = self.read("retired pages", &gpu.pages, |it| {
            self.bad_if(it.retired >= RETIRED_PAGES_LIMIT, &format!("has retired {} pages", it.retired))
        });
        let failing_pages = self.read("retired pages", &gpu.pages, |it| {
            let predicate = format!("has retired {} pages for uncorrectable errors", it.uncorrectable);
            self.bad_if(it.uncorrectable > MAX_UNCORRECTABLE_PAGES && it.retired < RETIRED_PAGES_LIMIT, &predicate)
        });
        vec![
            (code::UNCORRECTABLE, self.read("ECC errors", &gpu.uncorrectable_errors, uncorrectable)),
            (code::CORRECTED_TOTAL, self.read("ECC errors", &gpu.corrected_errors, total)),
            (code::CORRECTED_RATE, self.read("ECC errors", &gpu.corrected_errors, rate)),
            (code::SRAM, flag("SRAM errors", &is_over_threshold, "has had more SRAM errors than NVIDIA allows")),
            (code::UNREPAIRABLE, flag("repairs", &gpu.is_unrepairable, "has memory that cannot be repaired")),
            (code::REPAIR_PENDING, flag("repairs", &gpu.is_repair_pending, "has a repair pending")),
            (code::REMAP_PENDING, flag("remapped rows", &remap_pending, "needs a reset to remap a row")),
            (code::REMAP_FAILED, flag("remapped rows", &remap_failed, "has failed to remap a row")),
            (code::ROWS_SPENT, rows),
            (code::PAGES_PENDING, flag("retired pages", &page_pending, "has a page to retire")),
            (code::PAGES_SPENT, pages),
            (code::PAGES_FAILING, failing_pages),
        ]
    }
}

//! How the GPU monitor treats the rows of the catalog.

use haulout_api::fleet_policy::GpuCheck;
pub use haulout_health::catalog::Code;
pub use haulout_health::catalog::gpu::*;

/// Those that are about one GPU.
pub fn of_a_gpu() -> impl Iterator<Item = Code> {
    ALL.iter().copied().filter(|code| ![HANG, MISSING, NO_FABRIC_MANAGER].contains(code))
}

#[easy_ext::ext(CodeExt)]
pub impl Code {
    fn is_of(&self, check: GpuCheck) -> bool {
        GpuCheck::named(self.check) == Some(check)
    }

    /// A drained GPU cools and makes no errors, so a good reading does not show that it could take another job.
    fn lasts_until_reboot(self) -> bool {
        [HOT, WARM, MARGIN, LINK_ERRORS, LINK_CRC, REPLAYS, CORRECTED_RATE].contains(&self)
    }

    /// What is on record or was counted need not last, and a hang has been waited for. All else may be a passing state.
    fn must_last(self) -> bool {
        !self.is_of(GpuCheck::Memory) && ![HANG, INFOROM, REPLAYS, WARM, LINK_HISTORY].contains(&self)
    }
}

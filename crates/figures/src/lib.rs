//! Reads measurements and verdicts from the log of a GPU test.
//!
//! [`read`] gives an [`Output`] only for a test that reached its end, and each figure is that of the worst device, pair
//! or run. Anything else is [`Unreadable`], which is neither a pass nor a hardware fault.

mod dcgmi;
mod gpu_burn;
mod json;
mod nccl_tests;
mod nvbandwidth;
mod output;
mod own_test;
mod perftest;
mod text;
mod value;

pub use output::{Figure, MAX_FIGURES, Output, Unreadable};
pub use value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Format {
    /// Also rccl-tests.
    #[strum(to_string = "nccl-tests")]
    NcclTests,
    #[strum(to_string = "nvbandwidth")]
    Nvbandwidth,
    #[strum(to_string = "gpu-burn")]
    GpuBurn,
    #[strum(to_string = "ib_write_bw")]
    IbWriteBw,
    #[strum(to_string = "dcgmi diag")]
    DcgmiDiag,
    /// The `haulout:` lines of a user's own test.
    #[strum(to_string = "figures")]
    Figures,
}

/// Reads a log of mixed stdout and stderr. An output with a `failure` may lack its figures.
pub fn read(format: Format, text: &str) -> Result<Output, Unreadable> {
    let log = text::clean(text);
    match format {
        Format::NcclTests => nccl_tests::read(&log),
        Format::Nvbandwidth => nvbandwidth::read(&log),
        Format::GpuBurn => gpu_burn::read(&log),
        Format::IbWriteBw => perftest::read(&log),
        Format::DcgmiDiag => dcgmi::read(&log),
        Format::Figures => own_test::read(&log),
    }
}

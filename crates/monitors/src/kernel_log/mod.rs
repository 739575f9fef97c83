//! Finds the faults of GPUs, NVSwitches, NICs and the host in kernel logs.
//!
//! A [`Detector`] takes lines in any usual wrapper and does no I/O. [`scan`] sums up a whole log with one, and `watch`
//! follows a node's log with one, so the two cannot disagree about what a line means.

mod address;
mod detector;
mod finding;
mod gpu_driver;
mod host;
mod nic;
mod nvlink5;
mod scan;
mod sxid;
mod watch;
mod wrapper;
mod xid;

pub use address::Address;
pub use detector::{Detector, Seen};
pub use finding::{Finding, Kind};
pub use scan::{Occurrences, Scan, ScanError, scan};
pub(crate) use watch::check;
pub use watch::{Notes, watch};

//! The agent's built-in monitors. Each reads the host and reports through a [`context`], and knows of no planner.

pub mod check;
pub mod context;
pub mod gpu;
pub mod host;
pub mod kernel_log;
pub mod nic;
pub mod patterns;
mod pci;
mod sysfs;

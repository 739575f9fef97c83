//! Watches GPUs through NVML, which never enters the agent's own process.
//!
//! ```text
//! bus ─► stock ─► prober ⇄ probe (a child, with NVML) ─► judge ─► events ─► context
//!                    └─► metadata file                   └── pure ──┘
//! ```
//!
//! Each round's findings are compared with the node's open faults, and not with the round before. So a restart, a
//! reboot and a change of settings need no handling of their own.

mod bus;
mod code;
mod events;
mod judge;
mod library;
mod metadata;
pub mod probe;
mod prober;
mod reading;
mod stock;
mod watch;

pub use self::stock::Stock;
pub use self::watch::{LONGEST_COLD_REST, describe, watch};

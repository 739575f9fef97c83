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
mod fabric_manager;
mod judge;
mod library;
mod looker;
mod metadata;
pub mod probe;
mod prober;
mod reading;
mod rises;
mod stock;
mod watch;

pub(crate) use self::bus::Bus;
pub use self::library::find as find_library;
pub use self::stock::Stock;
pub(crate) use self::watch::check;
pub use self::watch::{LONGEST_COLD_REST, describe, watch};

//! The monitor and its real child process, on a scratch host whose NVML is the stand-in in `nvml.c`.

mod captures;
mod checks;
mod counters;
mod inventory;
pub mod machine;
mod metadata;
mod presence;
mod probing;
mod whole;

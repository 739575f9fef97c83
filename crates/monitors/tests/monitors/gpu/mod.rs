//! The monitor and its real child process, on a scratch host whose NVML is the stand-in in `nvml.c`.

mod checks;
mod inventory;
mod machine;
mod metadata;
mod presence;
mod probing;

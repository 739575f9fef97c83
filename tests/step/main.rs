//! The package contract, on the real binary. Steps run only in scratch roots, and nothing here reboots.

#![cfg(target_os = "linux")]

/// A scratch pod, or an early return where this machine cannot make one.
macro_rules! pod {
    () => {
        match $crate::harness::Pod::new() {
            Some(pod) => pod,
            None => return,
        }
    };
}

mod authors;
mod check;
mod diagnostics;
mod examples;
mod gpu_resets;
mod harness;
mod host_files;
mod interrupts;
mod scan;
mod state;
mod steps;

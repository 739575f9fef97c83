//! The chart, the image and the example packages, on two real hosts. They need root: see `docs/dev/sandbox.md`.
//!
//! The tests take turns on one cluster, in any order. Each may also be run alone.

#![cfg(target_os = "linux")]

mod chart;
mod dead_host;
mod detection;
mod hardware_repair;
mod harness;
mod images;
mod package_errors;
mod packages;
mod reboots;
mod validation;

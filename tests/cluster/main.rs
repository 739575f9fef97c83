//! The real operator and agents, on a real control plane with simulated nodes. See `docs/sandbox.md`.
//!
//! A sandbox costs seconds to start, so a test may check several related promises, each on a node of its own.

mod agent;
mod chart;
mod flapping;
mod harness;
mod operator;
mod order;
mod policy;
mod repair;
mod rollouts;
mod uncordon;
mod validation;

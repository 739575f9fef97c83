//! The real operator and agents, on a real control plane with simulated nodes. See `docs/dev/sandbox.md`.
//!
//! A sandbox costs seconds to start, so a test may check several related promises, each on a node of its own.

mod actions;
mod agent;
mod batches;
mod breakfix;
mod chart;
mod cluster_monitors;
mod costs;
mod deletion;
mod detection;
mod flapping;
mod fleet;
mod gitops;
mod gpu;
mod harness;
mod hub;
mod injection;
mod maintenance;
mod manual;
mod monitoring;
mod neighbours;
mod new_nodes;
mod on_call;
mod operator;
mod order;
mod page;
mod plugin;
mod policy;
mod record;
mod repair;
mod replacement;
mod reporting;
mod rollback;
mod rollouts;
mod takeover;
mod trust;
mod uncordon;
mod upgrade;
mod validation;

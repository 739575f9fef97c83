//! The planner and admission, driven through a small model of a cluster.

mod budgets;
mod cancelling;
mod properties;
mod reboots;
mod repairs;
mod specs;
mod world;

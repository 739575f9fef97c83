//! The planner and admission, driven through a small model of a cluster.

mod batches;
mod budgets;
mod cancelling;
mod config_edits;
mod drains;
mod holding_back;
mod lifecycles;
mod mid_flight;
mod moves;
mod properties;
mod reboots;
mod repairs;
mod retries;
mod scheduling;
mod specs;
mod takeover;
mod world;

//! The planner and admission, driven through a small model of a cluster.

mod adoption;
mod batches;
mod breaker;
mod budgets;
mod cancelling;
mod cancelling_repairs;
mod config_edits;
mod drains;
mod fault_drains;
mod holding_back;
mod ladder;
mod lifecycles;
mod marks;
mod mid_flight;
mod moves;
mod properties;
mod reboots;
mod repairs;
mod requests;
mod resets;
mod retries;
mod scheduling;
mod signals;
mod specs;
mod takeover;
mod world;

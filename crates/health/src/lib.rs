//! Health events, and the faults that they fold into.
//!
//! Monitors send [`HealthEvent`]s. A [`Ledger`] folds them into the node's [`Health`], which changes only when a fault
//! opens or clears, or a check first reports. Node conditions and the quarantine annotation are both views of that one
//! value, so they cannot disagree.
//!
//! The wire types and the planner do not know each other, so the little that both need is here too: [`phase`],
//! [`history`], [`digest()`] and [`Shared`].
//!
//! Nothing here does I/O or reads a clock.

mod annotation;
pub mod catalog;
mod condition;
mod dedup;
mod digest;
mod event;
mod fault;
pub mod history;
mod ledger;
pub mod limits;
mod monitor;
pub mod names;
pub mod phase;
mod shared;
pub mod text;

pub use annotation::{quarantine_annotation, read_quarantine_annotation};
pub use condition::{CheckCondition, HEALTHY, NOT_HEALTHY, condition_entry, conditions};
pub use dedup::{DEDUP_WINDOW, Dedup, Repeats};
pub use digest::{digest, object_name};
pub use event::{Action, Entity, HealthEvent, Overrides, Strategy};
pub use fault::{Clearance, Fault, Health, is_another_boot};
pub use ledger::Ledger;
pub use limits::{Invalid, Refusal};
pub use monitor::{Monitor, MonitorState, MonitorStatus};
pub use shared::{Shareable, Shared};

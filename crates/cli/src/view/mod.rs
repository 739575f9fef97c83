//! What people are shown of a fleet. The command line and the web page print these values, and work nothing out.
//!
//! A [`Viewer`] runs the operator's own index and planner on the user's credentials, and never writes. Where the
//! leader has stored its words for a claim, those are shown: only it has seen an eviction refused or a write fail.

mod claims;
mod commands;
mod flags;
mod fleet;
mod heartbeat;
mod history;
mod model;
mod nodes;
mod parked;
mod preview;
mod viewer;

pub use self::flags::Flags;
pub use self::heartbeat::Stale;
pub(crate) use self::history::list;
pub use self::history::{
    FailedJobs, Moment, Offender, Outages, Workload, WorkloadHistory, offenders, outages, timeline, workload_history,
};
pub use self::model::*;
pub use self::nodes::test as test_view;
pub use self::preview::{Batch, Blocked, Preview, PreviewedNode, PreviewedPool, Work};
pub use self::viewer::{Scope, Viewer, locate};

//! Haulout's decisions. Nothing here does I/O or reads a clock: values go in and values come out.
//!
//! [`plan`] decides everything about one node from its [`Facts`]. [`Ledger`] shares out the budgets among
//! the nodes. The controller stores a [`Plan`]'s state first, and only then carries out its effects.

mod admission;
mod arbitrate;
mod claims;
mod drain;
mod effect;
pub mod history;
mod model;
mod needs;
mod neighbours;
mod observe;
mod plan;
mod reason;
mod status;
mod summary;
mod test_results;
mod testing;
mod usage;
mod view;
mod wind_down;

pub use admission::{
    BatchState, ControlPlaneNode, Grant, Grants, Ledger, Origin, Peers, PoolReport, PoolState, Priority, RolloutState,
    SortKey, Steering, Urgency, Usage,
};
pub use drain::{
    Blocker, CustomDrain, DrainMode, DrainRule, Eviction, FaultDrain, MaintenanceDrain, NameRegex, Obstacle,
    RolloutDrain,
};
pub use effect::{Effect, RepairOrder};
pub use haulout_health::history::Cause;
pub use haulout_health::{Clearance, digest, object_name};
pub use model::*;
pub use plan::{Plan, plan};
pub use reason::*;
pub use status::{Circumstance, ClaimStatus, Inaction, NodeStatus, ServiceState};
pub use summary::{CompartmentProgress, NodeProgress, Stop, Summary};
pub use testing::{TestGrants, TestScheduler, TestStatus};
pub use view::Dropout;

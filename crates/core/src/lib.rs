//! Haulout's decisions. Nothing here does I/O or reads a clock: values go in and values come out.
//!
//! [`plan`] decides everything about one node from its [`Facts`]. [`Fleet`] keeps the facts of every node, shares
//! out the budgets and says which node to act on next. The caller stores a [`Plan`]'s state first, guarded by the
//! version of the Node that it was planned from, and only then carries out its effects.

mod admission;
mod claims;
mod digest;
mod drain;
mod fleet;
mod history;
pub mod invariants;
mod model;
mod planner;
mod reason;
mod summary;

pub use admission::{
    BatchState, ControlPlaneNode, Grants, Origin, Peers, Place, PoolReport, Priority, Seat, Standing, Turn, Urgency,
};
pub use digest::{digest, object_name};
pub use drain::{Blocker, CustomDrain, DrainMode, DrainRule, FaultDrain, Namespaces, Obstacle, RolloutDrain};
pub use fleet::{Decision, Fleet, Forecast, Mistake, NO_NODE_SELECTED, Outing, Standstill};
pub use model::*;
pub use planner::{Effect, Order, Plan, plan};
pub use reason::{JOB_DEADLINE_ADVICE, Phase, Reason, Status};
pub use summary::{CompartmentProgress, NodeProgress, Summary};

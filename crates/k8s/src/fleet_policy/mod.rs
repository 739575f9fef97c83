//! Between a `FleetPolicy` and the planner's view of it.

mod compile;
mod convert;
mod judge;
mod monitors;
mod proof;
mod sharing;
mod status;
mod windows;

pub use self::compile::{CompiledPolicy, FleetPolicyExt};
pub use self::judge::Judge;
pub use self::monitors::{NodeLabelsExt, ObjectPolicyExt};
pub(crate) use self::proof::{ValidationTestExt, patterns};
pub use self::status::{PolicyStatusExt, PoolNews, StoredBreaker};

//! Between a `FleetPolicy` and the planner's view of it.

mod compile;
mod convert;
mod judge;
mod monitors;
mod status;
mod validation;
mod windows;

pub use self::compile::{CompiledPolicy, FleetPolicyExt};
pub use self::judge::Judge;
pub use self::monitors::{NodeLabelsExt, ObjectPolicyExt};
pub use self::status::{Delivery, PolicyStatusExt, PoolNews, StoredBreaker};
pub(crate) use self::validation::{patterns, test_template};

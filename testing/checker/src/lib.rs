//! What the model checker, the planner's tests and the cluster tests share: the promises as checks, and short specs.

pub mod invariants;
pub mod specs;

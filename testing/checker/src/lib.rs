//! The promises as checks, for the model checker, the planner's tests and the tests against a real cluster alike.

pub mod invariants;

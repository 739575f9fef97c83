//! What a claim asks for, and the steps that claims are built from: cordon, drain, run a pod, validate.
//!
//! A step succeeds once it is done, and otherwise fails with the [`Reason`](crate::Reason) to wait for. So a claim
//! reads as a list of steps, each followed by `?`.

mod builder;
mod cordon;
mod delegation;
mod drain;
mod notice;
mod runs;
mod validation;
mod value;

pub(crate) use self::builder::Builder;
pub(crate) use self::runs::Job;
pub(crate) use self::value::{ClaimState, Needs, Packages};

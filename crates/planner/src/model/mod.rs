//! The small types that the planner reads and writes. `haulout-k8s` converts Kubernetes objects to and from them.

mod deployment;
mod facts;
mod fault;
mod incident;
mod node;
mod package;
mod pairs;
mod pod;
mod policy;
mod record;
mod repair;
mod request;
mod rollout;
mod selector;
mod sharing;
mod taint;
mod time;
mod user_request;
mod validation;
mod window;

pub use deployment::*;
pub use facts::*;
pub use fault::*;
pub use haulout_health::{Shareable, Shared};
pub use incident::*;
pub use node::*;
pub use package::*;
pub use pairs::Pairs;
pub use pod::*;
pub use policy::*;
pub use record::*;
pub use repair::*;
pub use request::*;
pub use rollout::*;
pub use selector::*;
pub use sharing::*;
pub use taint::*;
pub use time::*;
pub use user_request::*;
pub use validation::*;
pub use window::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

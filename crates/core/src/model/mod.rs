//! The small types that the planner reads and writes. `haulout-api` converts Kubernetes objects to and from them.

mod deployment;
mod episode;
mod facts;
mod fault;
mod node;
mod package;
mod pod;
mod policy;
mod record;
mod repair;
mod request;
mod rollout;
mod selector;
mod taint;

pub use deployment::*;
pub use episode::*;
pub use facts::*;
pub use fault::*;
pub use node::*;
pub use package::*;
pub use pod::*;
pub use policy::*;
pub use record::*;
pub use repair::*;
pub use request::*;
pub use rollout::*;
pub use selector::*;
pub use taint::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

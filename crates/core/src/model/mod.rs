//! The small types that the planner reads and writes. `haulout-api` converts Kubernetes objects to and from them.

mod deployment;
mod facts;
mod node;
mod package;
mod pod;
mod policy;
mod record;
mod repair;
mod rollout;
mod selector;
mod taint;

pub use deployment::*;
pub use facts::*;
pub use node::*;
pub use package::*;
pub use pod::*;
pub use policy::*;
pub use record::*;
pub use repair::*;
pub use rollout::*;
pub use selector::*;
pub use taint::*;

//! The small types that the planner reads and writes. `haulout-k8s` converts Kubernetes objects to and from them.

mod facts;
mod fault;
mod incident;
mod machine;
mod maintenance;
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
mod test_run;
mod user_request;
mod validation;
mod verification;
mod window;

pub use facts::*;
pub use fault::*;
pub use haulout_health::{Shareable, Shared};
pub use incident::*;
use jiff::{SignedDuration, Timestamp};
pub use machine::*;
pub use maintenance::*;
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
pub use test_run::*;
pub use user_request::*;
pub use validation::*;
pub use verification::*;
pub use window::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Durations come from users, so the sum may be out of range.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// `time` without its fraction.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

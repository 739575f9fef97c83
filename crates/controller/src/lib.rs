//! Haulout's controller, as a state machine that does no I/O and reads no clock.
//!
//! A driver gives the [`Controller`] watch events, replies and the time, and takes [`Output`]s and a deadline from it.
//! Whatever the driver, a node's state is stored before any effect, guarded by the version that it was planned from,
//! and whatever disrupts a node is first planned again from consistent reads.
//!
//! The operator drives it against an API server. Tests, the model checker and [`forecast`] drive it against
//! [`memory::Cluster`].

mod api;
mod controller;
mod execution;
mod fleet;
mod forecast;
mod index;
pub mod memory;
mod recorder;
mod throttle;

use std::collections::BTreeMap;

pub use api::{ApiRequest, Call, Error, ErrorKind, Query, Reply, Response, Workloads};
pub use controller::{Controller, Output};
pub use execution::Ending;
pub use fleet::{Decision, Fleet, Mistake, Problem, Problems, SharedEvent, Subject};
pub use forecast::{Forecast, ForecastStep, Stall, forecast};
pub use index::{Cache, Content, Event, Index, Key, Kind, Object, Owner, Update, Version};
pub use recorder::{Append, Recorder, StoredHistory};

/// Inserts or removes, and returns what was there.
pub fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

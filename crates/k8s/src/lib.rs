//! Haulout's edge: the conversions between Kubernetes objects and the planner's types, and the way to the API server.
//!
//! Only [`connection`], [`listing`] and [`watching`] do I/O. The wire types are in `haulout-api`, so the methods that
//! are added to them here are in traits named `…Ext`.

pub mod ask;
mod condition;
pub mod connection;
pub mod deployment_policy;
pub mod events;
pub mod fleet_policy;
pub mod governing;
pub mod incident;
pub mod keys;
pub mod listing;
pub mod maintenance_request;
pub mod node;
pub mod pod;
mod quarantine_view;
pub mod request;
pub mod rollout;
mod selector;
pub mod tenant;
pub mod watching;
pub mod work_pod;

pub use quarantine_view::QuarantineView;

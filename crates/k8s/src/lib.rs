//! Haulout's edge: the conversions between Kubernetes objects and the planner's types, and the way to the API server.
//!
//! [`watch`] decodes each object as it arrives, and [`cache`] keeps it for the controller. An [`observer`] does the
//! same for those who only look. The wire types are in `haulout-api`, so the methods that are added to them here are in
//! traits whose names end in `Ext`.

pub mod cache;
pub mod client;
mod condition;
pub mod connection;
pub mod deployment_policy;
pub mod events;
pub mod fleet_policy;
pub mod governing;
pub mod history;
pub mod incident;
pub mod keys;
pub mod leadership;
pub mod listing;
pub mod maintenance_request;
pub mod node;
pub mod node_maintenance;
pub mod observer;
pub mod occupant;
pub mod pod;
mod quarantine_view;
pub mod request;
pub mod requester;
pub mod rollout;
pub mod selector;
pub mod user_request;
pub mod watch;
pub mod work_pod;

pub use quarantine_view::QuarantineView;

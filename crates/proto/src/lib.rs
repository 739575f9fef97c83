//! The gRPC protocols between monitors, Haulout's agent and its operator, and who may speak them.

pub mod auth;
mod batch;
mod codec;
pub mod connections;
mod convert;
pub mod directory;
pub mod probes;
pub mod shares;

pub use batch::{MAX_REQUEST_BYTES, read_batch, refusal_status};
pub use convert::UnknownStrategy;

/// NVSentinel's health event protocol, generated from `proto/health_event.proto`.
pub mod proto {
    include!("../generated/datamodels.rs");
}

/// What agents ask of the operator, generated from `proto/hub.proto`.
pub mod hub {
    include!("../generated/haulout.rs");
}

/// What agents ask of their kubelet, generated from `proto/pod_resources.proto`.
pub mod kubelet {
    include!("../generated/v1.rs");
}

// The generated code of one package looks for the other by its name.
use proto as datamodels;

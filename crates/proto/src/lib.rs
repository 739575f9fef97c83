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
    tonic::include_proto!("datamodels");
}

/// What agents ask of the operator, generated from `proto/hub.proto`.
pub mod hub {
    tonic::include_proto!("haulout");
}

/// What agents ask of their kubelet, generated from `proto/pod_resources.proto`.
pub mod kubelet {
    tonic::include_proto!("v1");
}

// The generated code of one package looks for the other by its name.
use proto as datamodels;

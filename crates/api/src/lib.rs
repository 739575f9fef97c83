//! Haulout's edge: its custom resources, the keys and formats that it shares with NodeWright and NVSentinel, and the
//! conversions between Kubernetes objects and the planner's types. Nothing here does I/O.

pub mod ask;
mod condition;
pub mod connection;
pub mod deployment_policy;
mod duration;
pub mod events;
pub mod fleet_policy;
pub mod governing;
pub mod incident;
pub mod keys;
pub mod maintenance_request;
pub mod node;
pub mod node_health;
pub mod node_report;
pub mod pod;
mod quarantine_view;
pub mod request;
pub mod rollout;
mod selector;
pub mod tenant;
pub mod watching;
pub mod work_pod;

use haulout_planner::Group;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use ask::{NodeHold, ValidationRequest};
pub use deployment_policy::{NodeWrightPolicy, SkyhookPolicy};
pub use duration::GoDuration;
pub use fleet_policy::FleetPolicy;
pub use incident::Incident;
pub use maintenance_request::MaintenanceRequest;
pub use node_health::NodeHealth;
pub use node_report::NodeReport;
pub use quarantine_view::QuarantineView;
pub use request::{ExternalRemediationRequest, GPUReset, RebootNode, TerminateNode};
pub use rollout::{NodeWright, Skyhook};

/// Written where NodeWright writes its operator's version.
pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        FleetPolicy::crd(),
        Incident::definition(),
        MaintenanceRequest::crd(),
        NodeHealth::crd(),
        NodeHold::crd(),
        NodeReport::crd(),
        rollout::schema::definition(Group::NodeWright),
        NodeWrightPolicy::crd(),
        rollout::schema::definition(Group::Skyhook),
        SkyhookPolicy::crd(),
        RebootNode::crd(),
        TerminateNode::crd(),
        GPUReset::crd(),
        ExternalRemediationRequest::crd(),
        ValidationRequest::crd(),
    ]
}

/// Every CRD, as one stream of YAML documents.
pub fn crds_yaml() -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
    crds().iter().map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?))).collect()
}

//! Haulout's wire types: its custom resources with their schemas and defaults, and the keys that it shares with
//! NodeWright and NVSentinel. `haulout-k8s` converts them to and from the planner's types.

pub mod deployment_policy;
pub mod duration;
pub mod fleet_policy;
pub mod gitops;
pub mod hardware_repair;
pub mod incident;
pub mod keys;
pub mod maintenance_request;
pub mod node_health;
pub mod node_history;
pub mod node_maintenance;
pub mod node_report;
pub mod request;
pub mod rollout;
mod schema;
pub mod user_request;

pub use deployment_policy::{NodeWrightPolicy, SkyhookPolicy};
pub use duration::GoDuration;
pub use fleet_policy::FleetPolicy;
pub use hardware_repair::HardwareRepair;
pub use incident::Incident;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use maintenance_request::MaintenanceRequest;
pub use node_health::NodeHealth;
pub use node_history::NodeHistory;
pub use node_maintenance::NodeMaintenance;
pub use node_report::NodeReport;
pub use request::{ExternalRemediationRequest, GPUReset, RebootNode, TerminateNode};
pub use rollout::{NodeWright, Skyhook};
pub use user_request::{NodeHold, ValidationRequest};

/// Written where NodeWright writes its operator's version.
pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        FleetPolicy::crd(),
        HardwareRepair::crd(),
        Incident::definition(),
        MaintenanceRequest::crd(),
        NodeHealth::crd(),
        NodeHistory::crd(),
        NodeHold::crd(),
        NodeReport::crd(),
        rollout::schema::with_rules(NodeWright::crd()),
        NodeWrightPolicy::crd(),
        rollout::schema::with_rules(Skyhook::crd()),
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

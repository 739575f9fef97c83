//! `NodeWright` and `Skyhook`: two kinds with NodeWright's one schema.

pub(crate) mod schema;
mod spec;
mod status;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::spec::*;
pub use self::status::*;

macro_rules! rollout_kind {
    ($spec:ident, $group:literal, $kind:literal) => {
        #[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[kube(
            group = $group,
            version = "v1alpha1",
            kind = $kind,
            category = "haulout",
            status = "RolloutStatus",
            doc = "Packages to roll out to the hosts of the selected nodes",
            printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#,
            printcolumn = r#"{"name": "Priority", "type": "integer", "jsonPath": ".spec.priority"}"#,
            printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
            printcolumn = r#"{"name": "Nodes In-Progress", "type": "integer", "jsonPath": ".status.nodesInProgress"}"#,
            printcolumn = r#"{"name": "Complete Nodes", "type": "string", "jsonPath": ".status.completeNodes"}"#,
            printcolumn = r#"{"name": "Packages", "type": "string", "jsonPath": ".status.packageList"}"#,
            printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.deploymentPolicy"}"#
        )]
        #[serde(transparent)]
        pub struct $spec(pub RolloutSpec);
    };
}

rollout_kind!(NodeWrightSpec, "nodewright.nvidia.com", "NodeWright");
rollout_kind!(SkyhookSpec, "skyhook.nvidia.com", "Skyhook");

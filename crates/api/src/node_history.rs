//! `NodeHistory`: what happened to a node from when it left service, or had a fault, until all of that was over.

use haulout_health::digest;
use haulout_health::history::{Entry, Subject};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A label: the Unix time of the last entry. Without it, the history is still being added to.
pub const ENDED: &str = "haulout.dev/ended";
/// A label on one that says that entries are missing.
pub const INCOMPLETE: &str = "haulout.dev/incomplete";
/// An annotation: about how many bytes it takes to store.
pub const SIZE: &str = "haulout.dev/size";
/// The ConfigMap, in the operator's namespace, whose key [`WHOLE_SINCE`] has the RFC 3339 time since which no history
/// is missing.
pub const EXTENT: &str = "haulout-history";
pub const WHOLE_SINCE: &str = "wholeSince";
/// The key of that ConfigMap's version, and the version that this release knows.
pub const EXTENT_FORMAT: (&str, &str) = ("format", "1");

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "NodeHistory",
    plural = "nodehistories",
    selectable = ".spec.nodeName",
    doc = "What happened to a node during one outage or fault. Entries are added, and never changed",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "First Entry", "type": "string", "jsonPath": ".spec.entries[0].message"}"#
)]
pub struct NodeHistorySpec {
    #[serde(flatten)]
    pub subject: Subject,
    /// In the order in which they were written.
    pub entries: Vec<Entry>,
}

/// The label of the histories that name a pod, a job or a controller, given as `namespace/name`. A label's key is too
/// short for the name itself.
pub fn workload_label(name: &str) -> String {
    format!("workload.haulout.dev/{}", digest([name]))
}

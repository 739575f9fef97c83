//! Work that another operator does on a node, once we have taken the node out for it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ClaimId, Update, is_default};
use crate::MaintenanceDrain;

/// How far the GPU Operator's upgrade controller has come with a node, and the label that has it pass a node over.
pub const UPGRADE_STATE_LABEL: &str = "nvidia.com/gpu-driver-upgrade-state";
pub const SKIP_UPGRADE_LABEL: &str = "nvidia.com/gpu-driver-upgrade.skip";

/// A `NodeMaintenance`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Maintenance {
    pub requestor: String,
    pub drain: MaintenanceDrain,
    /// Why it cannot be acted on.
    pub problem: Option<String>,
    pub is_deleted: bool,
    /// Further requestors have joined it, and are not done.
    pub is_shared: bool,
    /// Its requestor says that the work has failed.
    pub has_failed: bool,
}

/// The latest time that the node was given to another operator.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceRecord {
    pub claim: ClaimId,
    /// Of the claim's object, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
    pub requestor: String,
    pub since: Timestamp,
    /// The requestor has yet to give the node back.
    #[serde(default, rename = "open", skip_serializing_if = "is_default")]
    pub is_open: bool,
    /// How it stands with the health gate.
    pub update: Update,
}

/// Why a requestor gets no further node for now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClosedGate {
    /// With the node.
    Unhealthy(String),
    Soaking,
}

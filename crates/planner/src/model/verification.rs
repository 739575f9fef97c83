//! Running a package's checks again, on a node that has it, to find what somebody has changed since.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::is_default;

/// How the checks of one rollout stand on a node.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Verification {
    /// When the rollout's schedule has them run next.
    pub next: Option<Timestamp>,
    /// The packages whose checks have yet to run.
    pub pending: BTreeSet<String>,
    /// By package. One that passed has none.
    pub findings: BTreeMap<String, Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub version: String,
    pub kind: FindingKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    Drifted,
    /// It had drifted, and is being applied again.
    Reapplying,
    /// Its checks could not run.
    Unverified,
}

impl Verification {
    pub fn with(&self, kind: FindingKind) -> impl Iterator<Item = (&String, &Finding)> {
        self.findings.iter().filter(move |(_, finding)| finding.kind == kind)
    }
}

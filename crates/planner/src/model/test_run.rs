//! A test's runs and results. These are stored in the node record.

use std::collections::BTreeMap;

pub use haulout_figures::{Figure, Format, Output, Value};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::digest;

pub type Figures = BTreeMap<String, Figure>;

/// The check of the fault that a test raises.
pub const TEST_CHECK: &str = "LoadTest";

/// A node's place in a test that spans nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupMember {
    pub group: String,
    pub rank: usize,
    pub size: usize,
    /// Of the node with rank 0.
    pub address: String,
    pub since: Timestamp,
    /// The borrowed node, if this is the group's only suspect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TestOutcome {
    Passed,
    Failed(String),
    TimedOut(String),
    Slow(String),
    /// It succeeded, and its log has no result. In a group, another member's may.
    Unreadable(String),
    NotRun(String),
    /// It failed, and the test or the network may be to blame.
    Inconclusive(String),
    /// Its pod was taken away, or its group broke up. It counts for nothing.
    Interrupted,
}

impl TestOutcome {
    /// Whether it counts against the nodes that ran it.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::TimedOut(_) | Self::Slow(_))
    }

    pub fn cause(&self) -> &str {
        use TestOutcome::*;
        match self {
            Passed | Interrupted => "",
            Failed(cause) | TimedOut(cause) | Slow(cause) | Unreadable(cause) | NotRun(cause) | Inconclusive(cause) => {
                cause
            }
        }
    }

    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed(_) | Self::TimedOut(_) => "failed",
            Self::Slow(_) => "slow",
            Self::Unreadable(_) | Self::NotRun(_) | Self::Interrupted => "not run",
            Self::Inconclusive(_) => "inconclusive",
        }
    }
}

/// A run that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestAttempt {
    pub test: String,
    pub pod: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<GroupMember>,
    pub ended: Timestamp,
    /// That of the node's own pod until it is judged, and then that of the whole run.
    pub outcome: TestOutcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub figures: Figures,
    #[serde(default, rename = "judged")]
    pub is_judged: bool,
}

impl TestAttempt {
    /// The same for all nodes of the run.
    pub fn id(&self) -> &str {
        self.member.as_ref().map_or(&self.pod, |member| &member.group)
    }

    pub fn nodes(&self) -> usize {
        self.member.as_ref().map_or(1, |member| member.size)
    }
}

/// How a test last came out for the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestResult {
    pub at: Timestamp,
    pub outcome: TestOutcome,
    /// Those of the whole run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub figures: Figures,
    /// The [id](TestAttempt::id) of the run, and how many nodes it had.
    pub run: String,
    pub nodes: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: String,
    /// It stays until the test passes, so that a repair is followed by the test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<TestFault>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestFault {
    pub since: Timestamp,
    pub boot: String,
    /// False once a reboot or a person has answered it.
    #[serde(rename = "open")]
    pub is_open: bool,
}

impl TestFault {
    pub fn id(&self, test: &str) -> String {
        digest([TEST_CHECK, test, &self.since.to_string()])
    }
}

/// The upper of two in the middle, so that one slow node of two stands out.
pub fn median(values: impl IntoIterator<Item = Value>) -> Option<Value> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values.get(values.len() / 2).copied()
}

/// By how many percent `value` is below `usual`. It is negative if it is above.
pub fn shortfall(value: Value, usual: Value) -> f64 {
    if usual == Value::default() { 0.0 } else { 100.0 * (1.0 - value.as_f64() / usual.as_f64()) }
}

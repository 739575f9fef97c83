//! Telling whether work has left a node fit: its expected symptoms, its validation and its soak.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use haulout_figures::{Format, Value};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Fault, TestAttempt, is_default};

/// Keeps pods off a new node while it waits for its validation to begin.
pub const UNVALIDATED_TAINT: &str = "haulout.dev/unvalidated";

/// `Check`, `Check:code` or `*:code`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FaultPattern {
    check: Option<String>,
    code: Option<String>,
}

impl FaultPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (check, code) = text.split_once(':').map_or((text, None), |(check, code)| (check, Some(code.trim())));
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        match (check.trim(), code) {
            ("*", Some(code)) if is_word(code) => Ok(Self { check: None, code: Some(code.to_owned()) }),
            (check, code) if is_word(check) && code.is_none_or(is_word) => {
                Ok(Self { check: Some(check.to_owned()), code: code.map(str::to_owned) })
            }
            _ => Err(format!("{text:.80?} names no fault; write Check, Check:code or *:code")),
        }
    }

    pub fn matches(&self, fault: &Fault) -> bool {
        self.check.as_ref().is_none_or(|check| check.eq_ignore_ascii_case(&fault.check))
            && self.code.as_ref().is_none_or(|code| fault.codes.iter().any(|it| it.eq_ignore_ascii_case(code)))
    }
}

/// What any work on a host may cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symptoms {
    pub faults: Vec<FaultPattern>,
    /// How long they may outlast the work.
    pub settle: SignedDuration,
}

impl Default for Symptoms {
    fn default() -> Self {
        let faults = [
            "*:NODE_NOT_READY",
            "GpuDcgmConnectivityFailure",
            "GpuDcgmUnresponsive",
            "InfiniBandStateCheck",
            "InfiniBandCharDeviceCheck",
            "EthernetStateCheck",
        ];
        Self {
            faults: faults.into_iter().flat_map(FaultPattern::parse).collect(),
            settle: SignedDuration::from_mins(10),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Validation {
    pub after: BTreeSet<Trigger>,
    /// In the order in which they run.
    pub tests: Vec<Test>,
    pub idle: Option<IdleTests>,
}

/// How a pool's idle nodes are tested.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IdleTests {
    pub every: SignedDuration,
    pub at_once: usize,
    /// None means the default tests that run on one node.
    pub tests: Vec<String>,
}

impl IdleTests {
    pub const DEFAULT_AT_ONCE: usize = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trigger {
    Repair,
    Rollout,
    NewNode,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Test {
    pub name: String,
    pub timeout: SignedDuration,
    /// It runs only for a request that names it.
    pub on_request: bool,
    /// The most nodes that it runs on together.
    pub nodes: usize,
    /// How its log is read. Without one, only how it exits counts.
    pub output: Option<Format>,
    pub floors: BTreeMap<String, Value>,
    /// By how many percent a figure may be below the median of like nodes.
    pub tolerance: u8,
    /// A digest of what it runs. Figures of different revisions are never compared.
    pub revision: String,
    /// Its failure keeps no node out.
    pub only_reports: bool,
}

impl Test {
    pub const BUILT_IN: &str = "built-in";

    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            timeout: SignedDuration::from_mins(30),
            on_request: false,
            nodes: 1,
            output: None,
            floors: BTreeMap::new(),
            tolerance: 10,
            revision: String::new(),
            only_reports: false,
        }
    }

    /// It has never met a faulty GPU, so it only reports.
    pub fn built_in() -> &'static Self {
        static TEST: LazyLock<Test> =
            LazyLock::new(|| Test { output: Some(Format::Figures), only_reports: true, ..Test::new(Test::BUILT_IN) });
        &TEST
    }

    pub fn spans_nodes(&self) -> bool {
        self.nodes > 1
    }

    /// Whether other nodes' runs bear on its result.
    pub fn is_compared(&self) -> bool {
        self.spans_nodes() || self.output.is_some()
    }
}

impl Validation {
    /// Every pool has the built-in test.
    pub fn test(&self, name: &str) -> Option<&Test> {
        self.tests.iter().chain([Test::built_in()]).find(|test| test.name == name)
    }

    /// The tests that a request names, or the default ones if it names none.
    pub fn requested(&self, names: &[String]) -> Result<Vec<&Test>, String> {
        let unknown = |name| format!("the node's FleetPolicy has no test {name:?}; add it to validation.tests");
        match self.default_tests() {
            _ if !names.is_empty() => names.iter().map(|name| self.test(name).ok_or_else(|| unknown(name))).collect(),
            tests if tests.is_empty() => {
                Err("the node's FleetPolicy has no default test; add one to validation.tests".to_owned())
            }
            tests => Ok(tests),
        }
    }

    pub fn idle_tests(&self) -> Vec<&Test> {
        let mut tests = self.requested(self.idle.as_ref().map_or(&[], |idle| &idle.tests)).unwrap_or_default();
        tests.retain(|test| !test.spans_nodes());
        if tests.is_empty() { self.test(Test::BUILT_IN).into_iter().collect() } else { tests }
    }

    pub fn default_tests(&self) -> Vec<&Test> {
        self.tests.iter().filter(|test| !test.on_request).collect()
    }

    pub fn tests_after(&self, trigger: Trigger) -> Vec<&Test> {
        if self.after.contains(&trigger) { self.default_tests() } else { Vec::new() }
    }
}

/// How far a claim's validation has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ValidationState {
    #[serde(skip_serializing_if = "is_default")]
    pub passed: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<FailedTest>,
    /// The latest runs that have ended, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: Vec<TestAttempt>,
    /// Since when it has waited for other nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_since: Option<Timestamp>,
}

impl ValidationState {
    /// The run that has ended, and whose outcome waits for other nodes.
    pub fn unjudged(&self) -> Option<&TestAttempt> {
        self.attempts.last().filter(|attempt| !attempt.is_judged)
    }

    /// The last run, unless its test has passed or failed.
    pub fn unconcluded(&self) -> Option<&TestAttempt> {
        self.attempts.last().filter(|last| self.failure.is_none() && !self.passed.contains(&last.test))
    }

    pub fn failures<'a>(&'a self, test: &'a str) -> impl Iterator<Item = &'a TestAttempt> {
        self.attempts.iter().filter(move |it| it.test == test && it.is_judged && it.outcome.is_failure())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FailedTest {
    pub test: String,
    pub cause: String,
    /// One that never started says nothing about the machine.
    pub started: bool,
    /// It ran, and says nothing about the machine all the same. `started` is then false.
    #[serde(default, rename = "inconclusive", skip_serializing_if = "is_default")]
    pub is_inconclusive: bool,
}

/// What a rollout has done to a node's health.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Update {
    pub revision: String,
    /// A digest of the packages that are to blame for `failure`.
    #[serde(skip_serializing_if = "is_default")]
    pub packages: String,
    /// The keys of the faults that it is not to blame for.
    #[serde(skip_serializing_if = "is_default")]
    pub known: BTreeSet<String>,
    /// When its latest pod ended, or its first began.
    pub worked: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// It takes back packages that the node had got.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// Set once the node has been let go.
    pub soak_until: Option<Timestamp>,
    pub failure: Option<String>,
}

/// The validation of a new node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NewNodeValidation {
    Pending,
    Done,
}

/// How many incidents in how long keep a machine out for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffenderRule {
    pub incidents: usize,
    pub window: SignedDuration,
}

impl Default for OffenderRule {
    fn default() -> Self {
        Self { incidents: 3, window: SignedDuration::from_hours(7 * 24) }
    }
}

impl Update {
    /// Whether later rollouts must wait, though the packages are on.
    pub fn is_unproven(&self) -> bool {
        self.soak_until.is_none() || self.failure.is_some()
    }
}

//! What every group of reasons must say, and the phrases that they share.

use std::fmt::Display;

use super::{Phase, Status};
use crate::{ClaimId, PodId, Taint};

/// How many pods or jobs a message names.
const NAMED: usize = 3;

pub const JOB_DEADLINE_ADVICE: &str = "To evict jobs after a time, set jobs.deadline in a FleetPolicy, or the annotation \
    haulout.dev/job-deadline on the rollout";

pub(super) trait Explain {
    /// A rollout's word for it, and an incident's.
    fn progress(&self) -> (Status, Phase);
    fn words(&self) -> String;
    fn advice(&self, claim: &ClaimId, node: &str) -> Advice;
}

/// What a person can do about a reason. It is empty if there is nothing to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// A sentence for the claim's status, unless the reason's own words say it all.
    pub words: Option<String>,
    /// The same as something to run, for `haulout why` and the web page.
    pub fix: Option<Fix>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    ResumeNode,
    ResumeRollout,
    EnableRollout,
    EditRollout,
    EditPolicy(String),
    ResetBreaker(String),
    DeleteClaim,
    EndHold,
    EndHardwareRepair,
    DeletePods(Vec<PodId>),
    RetryPod(String),
    DescribePod(String),
    Reboot,
    Unignore,
    RemoveTaint(Taint),
    Doctor,
}

impl Advice {
    pub(super) fn says(words: impl Into<String>) -> Self {
        Self { words: Some(words.into()), fix: None }
    }

    pub(super) fn by(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub(super) fn cancel(node: &str) -> Self {
        Self::says(format!("Cancel with {}", uncordon(node)))
    }

    pub(super) fn await_health(node: &str) -> Self {
        Self::says(format!("A healthy event releases the node, and so does {}", uncordon(node)))
    }

    pub(super) fn remove_pods(node: &str) -> Self {
        Self::says(format!("Remove the pods to go on, or cancel with {}", uncordon(node)))
    }
}

impl From<Fix> for Advice {
    fn from(fix: Fix) -> Self {
        Self::default().by(fix)
    }
}

pub(super) fn uncordon(node: &str) -> String {
    format!("`kubectl uncordon {node}`")
}

pub(super) fn resume(node: &str) -> String {
    format!("`kubectl annotate node {node} haulout.dev/resume=true`")
}

/// A noun, and the first few of the things that it stands for.
pub(super) fn named(noun: &str, all: &[impl Display]) -> String {
    let named: Vec<String> = all.iter().take(NAMED).map(ToString::to_string).collect();
    let more = if all.len() > NAMED { format!(" and {} more", all.len() - NAMED) } else { String::new() };
    format!("{noun}{} {}{more}", if named.len() == 1 { "" } else { "s" }, named.join(", "))
}

/// What `words` makes of the value, if there is one.
pub(super) fn clause<T>(value: &Option<T>, words: impl FnOnce(&T) -> String) -> String {
    value.as_ref().map(words).unwrap_or_default()
}

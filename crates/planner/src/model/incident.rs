//! The parts of the node record that concern faults and repairs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Actions, ClaimId, FailedTest, Fault, NOT_READY_ID, Quarantine, Resource, is_default, whole_seconds};

/// The stretch from a node's first grave fault to its recovery. It is published as an `Incident`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IncidentRecord {
    #[serde(rename = "incident")]
    #[serde_with(skip_apply)]
    pub name: String,
    #[serde_with(skip_apply)]
    pub since: Timestamp,
    /// The occurrences that were open when last we knew.
    #[serde_with(skip_apply)]
    pub faults: BTreeMap<String, ObservedFault>,
    pub quarantine: Option<Quarantined>,
    pub drained: Option<Timestamp>,
    /// Oldest first. Only the last can be unfinished.
    #[serde(rename = "trials")]
    pub attempts: Vec<Attempt>,
    /// How many attempts there had been when logs were last collected.
    pub logs_after: Option<usize>,
    /// A person has asked for another try, so earlier ones no longer count.
    pub forgiven: Option<Timestamp>,
    /// The node recovered and then failed its validation. This stands for a fault until a repair has answered it.
    pub relapse: Option<Relapse>,
    /// The earlier incidents that make the node a repeat offender.
    pub offences: Vec<String>,
    /// How many incidents of the same check had ended shortly before it.
    pub recurrences: usize,
    /// Since when a recurring fault has been clear.
    pub clear_since: Option<Timestamp>,
    /// NVSentinel began it.
    pub adopted: bool,
    /// It opened because the node was dead.
    pub opened_dead: bool,
    /// All its faults so far have been announced maintenance.
    pub planned: bool,
    pub shared_cause: Option<SharedCause>,
    /// The shared cause explains all its faults so far.
    pub blameless: bool,
    /// The GPUs that its faults have named.
    pub gpus: BTreeSet<String>,
    pub failed_tests: u32,
}

/// Several nodes went dark or lost links together, so the cause is likely outside them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharedCause {
    /// What they have in common, such as `rack=r7`.
    pub scope: String,
    /// Since when too few of them have been left to call it one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservedFault {
    /// The node's boot when the operator learned of the fault.
    pub boot: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_elsewhere: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Relapse {
    pub id: String,
    pub action: String,
    pub failure: FailedTest,
}

impl ObservedFault {
    pub fn of(fault: &Fault, boot: &str) -> Self {
        Self { boot: boot.to_owned(), from_elsewhere: fault.from_elsewhere, key: fault.key.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quarantined {
    pub since: Timestamp,
    #[serde(flatten)]
    pub marks: Quarantine,
}

/// One try at a repair, as its incident shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptSummary {
    /// The resource that asks for the repair is found by this, since a template may name it as it likes.
    pub id: String,
    pub kind: String,
    pub name: String,
    pub action: String,
    pub group: String,
    pub since: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<(Timestamp, Outcome)>,
}

/// An attempt, with what the planner must remember about it. It is stored before its resource is created.
#[serde_with::apply(bool => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub summary: AttemptSummary,
    pub boot: String,
    /// The occurrences that its success answers.
    pub covers: BTreeSet<String>,
    /// Its resource has been seen, so it is never created again.
    pub seen: bool,
    /// It went to the provider or a person, and not to a pod.
    pub signalled: bool,
    /// It is no longer wanted, but its pod may start all the same. It counts if that happens.
    pub withdrawn: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed(String),
    /// It may yet take effect, so it is not tried again.
    TimedOut,
    /// Somebody deleted its resource.
    Deleted,
}

/// A resource of ours for another controller to act on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delegation {
    pub resource: Resource,
    /// Once it has finished, it is left for people to read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
}

/// A drain by another controller. Once done, it serves until the cordon is lifted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DelegatedDrain {
    pub id: String,
    pub since: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: bool,
}

/// A GPU reset under way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reset {
    pub claim: ClaimId,
    pub stage: ResetStage,
    /// When the stage began.
    pub since: Timestamp,
    /// The GPU Operator's services that are stopped for it, and whether each had a pod that must come back.
    pub services: BTreeMap<String, bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<(FailureKind, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResetStage {
    Stopping,
    Resetting,
    Restoring,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    Refused,
    Withdrawn,
    NodeGone,
    Work,
    Stopping,
    Restoring,
}

impl IncidentRecord {
    pub fn claim(&self) -> ClaimId {
        ClaimId::Incident(self.name.clone())
    }

    pub fn open_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.summary.ended.is_none())
    }

    /// Whether what happened at `time` still counts against the node.
    pub fn counts(&self, time: Timestamp) -> bool {
        self.forgiven.is_none_or(|forgiven| time >= forgiven)
    }

    /// The id of its fault for a dead node, while it has one.
    pub fn not_ready_fault(&self) -> Option<&String> {
        self.faults.keys().find(|id| id.starts_with(NOT_READY_ID))
    }

    /// Whether the breaker leaves its quarantine out of the count. Dead nodes must not trip it, or they would keep live
    /// ones with fatal faults schedulable.
    pub fn is_exempt(&self) -> bool {
        self.opened_dead || self.is_imposed()
    }

    /// Whether it says something about the machine.
    pub fn is_evidence(&self) -> bool {
        !self.is_imposed() && !self.planned && !self.blameless
    }

    fn is_imposed(&self) -> bool {
        self.adopted || self.quarantine.as_ref().is_some_and(|quarantine| quarantine.marks.forced_by.is_some())
    }

    pub fn actions(&self) -> Actions {
        let attempts = self.attempts.iter().map(|Attempt { summary: attempt, .. }| AttemptSummary {
            since: whole_seconds(attempt.since),
            ended: attempt.ended.clone().map(|(time, outcome)| (whole_seconds(time), outcome)),
            ..attempt.clone()
        });
        Actions {
            quarantined: self.quarantine.as_ref().map(|quarantine| whole_seconds(quarantine.since)),
            exempt: self.is_exempt(),
            is_offence: self.quarantine.is_some() && self.is_evidence(),
            shared_cause: self
                .shared_cause
                .as_ref()
                .filter(|_| self.blameless)
                .map(|it| it.scope.clone())
                .unwrap_or_default(),
            gpus: self.gpus.clone(),
            failed_tests: self.failed_tests,
            drained: self.drained.map(whole_seconds),
            attempts: attempts.collect(),
        }
    }
}

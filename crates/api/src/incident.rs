//! `Incident`: one episode of a node, from its first grave fault to its return. It outlives the Node.

use haulout_health::HealthEvent;
use haulout_planner::{Attempt, Deeds, OpenIncident, Outcome, PastIncident, Phase, RequestKind};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition, keys};

/// When the timeline is full, the oldest entry after the first goes.
const TIMELINE_LIMIT: usize = 64;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "haulout.dev",
    version = "v1alpha1",
    kind = "Incident",
    category = "haulout",
    status = "IncidentStatus",
    selectable = ".spec.nodeName",
    doc = "One episode of a faulty node: what was wrong, what was done, and what it waits for",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#,
    printcolumn = r#"{"name": "Fault", "type": "string", "priority": 1, "jsonPath": ".status.faults[0]"}"#
)]
pub struct IncidentSpec {
    #[serde(rename = "nodeName")]
    pub node_name: String,
    /// Which Node of that name it was.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// The node's provider ID, or else its system UUID. Repairs are counted by it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IncidentStatus {
    /// Observed, DryRun, Waiting, Quarantined, Draining, Repairing, AwaitingRecovery, Validating or NeedsPerson while
    /// it is open. Recovered, Cancelled or NodeGone once it is closed.
    #[schemars(with = "String")]
    pub phase: Phase,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The faults that are open, or that were when it closed.
    #[serde(default)]
    pub faults: Vec<String>,
    /// Each change of phase and each repair, oldest first.
    #[serde(default)]
    pub timeline: Vec<TimelineEntry>,
    /// When the node was cordoned, tainted or labelled for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine_time: Option<Time>,
    /// The quarantine was forced or taken over, so the circuit breaker does not count it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exempt_from_breaker: bool,
    /// When the node was first drained for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_time: Option<Time>,
    /// The repairs that were tried, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<RepairEntry>,
    /// When it closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairEntry {
    /// Unique to this attempt.
    pub id: String,
    /// The kind of the resource that asked for it.
    pub kind: String,
    /// That resource's name.
    pub name: String,
    /// The action in the policy.
    pub action: String,
    /// The group that it counts against.
    pub group: String,
    /// When it was asked for.
    pub start_time: Time,
    /// Succeeded, Failed, TimedOut or Deleted, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When its outcome was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    /// Counts up from 0, and is never used twice in an incident.
    #[serde(default)]
    pub seq: i64,
    pub time: Time,
    #[schemars(with = "String")]
    pub phase: Phase,
    pub message: String,
}

impl Incident {
    /// Without a status subresource: only the operator writes an incident, and it opens one in a single write.
    pub(crate) fn definition() -> CustomResourceDefinition {
        let mut crd = Self::crd();
        crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
        crd
    }

    pub fn open(name: &str, node: &str, node_uid: &str, machine: &str) -> Self {
        let spec =
            IncidentSpec { node_name: node.to_owned(), node_uid: node_uid.to_owned(), machine: machine.to_owned() };
        let mut incident = Self::new(name, spec);
        incident.labels_mut().insert(keys::NODE.to_owned(), keys::label_value(node));
        incident
    }

    /// `None` once it is closed.
    pub fn to_open(&self) -> Option<OpenIncident> {
        let status = self.status.clone().filter(|status| !status.phase.is_closed())?;
        let deeds = Deeds {
            quarantined: status.quarantine_time.map(|time| time.0),
            exempt: status.exempt_from_breaker,
            drained: status.drain_time.map(|time| time.0),
            attempts: status.repairs.into_iter().map(Attempt::from).collect(),
        };
        let IncidentStatus { phase, message, faults, .. } = status;
        Some(OpenIncident { node_uid: self.spec.node_uid.clone(), phase, message, faults, deeds })
    }

    pub fn to_past(&self) -> Option<PastIncident> {
        let status = self.status.as_ref()?;
        let checks = status.faults.iter().filter(|_| !status.exempt_from_breaker);
        Some(PastIncident {
            node: self.spec.node_name.clone(),
            machine: self.spec.machine.to_lowercase(),
            closed: status.completion_time.as_ref().map(|time| time.0),
            opened: self.creation_timestamp()?.0,
            quarantined: status.quarantine_time.as_ref().filter(|_| !status.exempt_from_breaker).map(|time| time.0),
            summary: status.faults.first().cloned().unwrap_or_default(),
            checks: checks.map(|summary| HealthEvent::check_in(summary).to_owned()).collect(),
            cancelled: status.phase == Phase::Cancelled,
            repairs: status.repairs.iter().map(|repair| (repair.start_time.0, repair.group.clone())).collect(),
        })
    }

    pub fn record(&mut self, OpenIncident { phase, message, faults, mut deeds, .. }: OpenIncident, now: Timestamp) {
        let time = condition::time(now);
        // A termination succeeds when its Node goes, which takes along the record that would have said so.
        let is_termination = |attempt: &&mut Attempt| attempt.kind == RequestKind::Terminate.as_str();
        if let Some(attempt) = deeds.attempts.last_mut().filter(is_termination).filter(|_| phase == Phase::NodeGone) {
            attempt.ended.get_or_insert((time.0, Outcome::Succeeded));
        }
        let (mut timeline, repairs) =
            self.status.take().map(|status| (status.timeline, status.repairs)).unwrap_or_default();
        let has_new_repair = deeds.attempts.last().is_some_and(|new| repairs.iter().all(|known| known.id != new.id));
        if timeline.last().is_none_or(|last| last.phase != phase) || has_new_repair {
            let seq = timeline.last().map_or(0, |last| last.seq.saturating_add(1));
            timeline.push(TimelineEntry { seq, time: time.clone(), phase, message: message.clone() });
        }
        if timeline.len() > TIMELINE_LIMIT {
            timeline.remove(1);
        }
        self.status = Some(IncidentStatus {
            phase,
            message,
            faults,
            timeline,
            quarantine_time: deeds.quarantined.map(Time),
            exempt_from_breaker: deeds.exempt,
            drain_time: deeds.drained.map(Time),
            repairs: deeds.attempts.into_iter().map(RepairEntry::from).collect(),
            completion_time: phase.is_closed().then_some(time),
        });
    }
}

impl From<Attempt> for RepairEntry {
    fn from(Attempt { id, kind, name, action, group, since, ended }: Attempt) -> Self {
        let (completion_time, outcome) = ended.map(|(time, outcome)| (Time(time), outcome)).unzip();
        let (outcome, message) = match outcome {
            None => (None, String::new()),
            Some(Outcome::Succeeded) => (Some("Succeeded"), String::new()),
            Some(Outcome::TimedOut) => (Some("TimedOut"), String::new()),
            Some(Outcome::Deleted) => (Some("Deleted"), String::new()),
            Some(Outcome::Failed(cause)) => (Some("Failed"), cause),
        };
        Self {
            id,
            kind,
            name,
            action,
            group,
            start_time: Time(since),
            outcome: outcome.map(str::to_owned),
            message,
            completion_time,
        }
    }
}

impl From<RepairEntry> for Attempt {
    fn from(
        RepairEntry { id, kind, name, action, group, start_time, outcome, message, completion_time }: RepairEntry,
    ) -> Self {
        let outcome = outcome.map(|outcome| match outcome.as_str() {
            "Succeeded" => Outcome::Succeeded,
            "TimedOut" => Outcome::TimedOut,
            "Deleted" => Outcome::Deleted,
            _ => Outcome::Failed(message),
        });
        Self {
            id,
            kind,
            name,
            action,
            group,
            since: start_time.0,
            ended: completion_time.map(|time| time.0).zip(outcome),
        }
    }
}

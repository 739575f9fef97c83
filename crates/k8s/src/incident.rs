//! Between an `Incident` and the planner's view of it.

use easy_ext::ext;
use haulout_api::incident::{Incident, IncidentStatus, RepairEntry, TimelineEntry};
use haulout_health::HealthEvent;
use haulout_planner::{Actions, AttemptSummary, MachineId, OpenIncident, Outcome, PastIncident, Phase, RequestKind};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::condition;

/// When the timeline is full, the oldest entry after the first goes.
const TIMELINE_LIMIT: usize = 64;

#[ext(IncidentExt)]
impl Incident {
    /// `None` once it is closed.
    pub fn to_open(&self) -> Option<OpenIncident> {
        let status = self.status.clone().filter(|status| !status.phase.is_closed())?;
        let actions = Actions {
            quarantined: status.quarantine_time.as_ref().map(|time| time.0),
            exempt: status.exempt_from_breaker,
            is_offence: is_offence(&status),
            shared_cause: status.shared_cause,
            gpus: status.gpus.into_iter().collect(),
            failed_tests: status.failed_tests,
            drained: status.drain_time.map(|time| time.0),
            attempts: status.repairs.into_iter().map(to_attempt).collect(),
        };
        let IncidentStatus { phase, message, faults, .. } = status;
        Some(OpenIncident { node_uid: self.spec.node_uid.clone(), phase, message, faults, actions })
    }

    pub fn to_past(&self) -> Option<PastIncident> {
        let status = self.status.as_ref()?;
        Some(PastIncident {
            node: self.spec.node_name.clone(),
            machine: MachineId { id: self.spec.machine.to_lowercase(), system_uuid: self.spec.system_uuid.clone() },
            closed: status.completion_time.as_ref().map(|time| time.0),
            opened: self.creation_timestamp()?.0,
            quarantined: status.quarantine_time.as_ref().map(|time| time.0),
            is_exempt: status.exempt_from_breaker,
            is_offence: is_offence(status),
            gpus: status.gpus.iter().cloned().collect(),
            summary: status.faults.first().cloned().unwrap_or_default(),
            checks: status.faults.iter().map(|summary| HealthEvent::check_in(summary).to_owned()).collect(),
            cancelled: status.phase == Phase::Cancelled,
            repairs: status.repairs.iter().map(|repair| (repair.start_time.0, repair.group.clone())).collect(),
        })
    }

    pub fn record(&mut self, OpenIncident { phase, message, faults, mut actions, .. }: OpenIncident, now: Timestamp) {
        let time = condition::time(now);
        // A termination succeeds when its Node goes, which takes along the record that would have said so.
        let is_termination = |attempt: &&mut AttemptSummary| attempt.kind == RequestKind::Terminate.as_str();
        if let Some(attempt) = actions.attempts.last_mut().filter(is_termination).filter(|_| phase == Phase::NodeGone) {
            attempt.ended.get_or_insert((time.0, Outcome::Succeeded));
        }
        let (mut timeline, repairs) =
            self.status.take().map(|status| (status.timeline, status.repairs)).unwrap_or_default();
        let has_new_repair = actions.attempts.last().is_some_and(|new| repairs.iter().all(|known| known.id != new.id));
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
            quarantine_time: actions.quarantined.map(Time),
            exempt_from_breaker: actions.exempt,
            counts_against_machine: Some(actions.is_offence),
            shared_cause: actions.shared_cause,
            gpus: actions.gpus.into_iter().collect(),
            failed_tests: actions.failed_tests,
            drain_time: actions.drained.map(Time),
            repairs: actions.attempts.into_iter().map(to_entry).collect(),
            completion_time: phase.is_closed().then_some(time),
        });
    }
}

/// Where the status does not say, every quarantine counts that the breaker does.
fn is_offence(status: &IncidentStatus) -> bool {
    status.counts_against_machine.unwrap_or(status.quarantine_time.is_some() && !status.exempt_from_breaker)
}

pub fn to_entry(AttemptSummary { id, kind, name, action, group, since, ended }: AttemptSummary) -> RepairEntry {
    let (completion_time, outcome) = ended.map(|(time, outcome)| (Time(time), outcome)).unzip();
    let (outcome, message) = match outcome {
        None => (None, String::new()),
        Some(Outcome::Succeeded) => (Some("Succeeded"), String::new()),
        Some(Outcome::TimedOut) => (Some("TimedOut"), String::new()),
        Some(Outcome::Deleted) => (Some("Deleted"), String::new()),
        Some(Outcome::Failed(cause)) => (Some("Failed"), cause),
    };
    RepairEntry {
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

pub fn to_attempt(
    RepairEntry { id, kind, name, action, group, start_time, outcome, message, completion_time }: RepairEntry,
) -> AttemptSummary {
    let outcome = outcome.map(|outcome| match outcome.as_str() {
        "Succeeded" => Outcome::Succeeded,
        "TimedOut" => Outcome::TimedOut,
        "Deleted" => Outcome::Deleted,
        _ => Outcome::Failed(message),
    });
    AttemptSummary {
        id,
        kind,
        name,
        action,
        group,
        since: start_time.0,
        ended: completion_time.map(|time| time.0).zip(outcome),
    }
}

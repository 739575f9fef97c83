//! Between what people ask of nodes and the planner's view of it.

use haulout_api::hardware_repair::{HardwareRepair, HardwareRepairStatus};
use haulout_api::user_request::{
    HoldDrain, NodeHold, NodeHoldStatus, Skipped, TestAttempt, TestGroup, ValidationPhase, ValidationRequest,
};
use haulout_controller::Decision;
use haulout_health::text::one_line;
use haulout_planner::{
    self as planner, ClaimId, DrainOverride, HoldSpec, MachineId, Record, TestOutcome, UserRequest, UserRequestPhase,
    UserRequestSpec,
};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::condition::{self, Conditions, truth};
use crate::{keys, requester};

pub trait UserRequestObject {
    fn claim(&self) -> ClaimId;

    /// By node.
    fn to_user_requests(&self) -> Vec<(String, UserRequest)>;

    /// Makes the status show how it stands on `node`.
    fn record(&mut self, node: &str, phase: UserRequestPhase, message: String, now: Timestamp);

    /// Adds what only this kind shows: what the machine is known by, or the runs of its tests.
    fn bind(&mut self, _decision: &Decision) {}
}

fn request(metadata: &ObjectMeta, spec: UserRequestSpec, shown: Option<(UserRequestPhase, String)>) -> UserRequest {
    let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
    // Deleting one ends it, even while a finalizer keeps the object.
    let deleted =
        metadata.deletion_timestamp.as_ref().map(|_| (UserRequestPhase::Cancelled, "it was deleted".to_owned()));
    UserRequest {
        requested_by: requester::of(metadata),
        released_by: requester::signed(metadata, keys::RELEASED_BY),
        shown: deleted.or(shown),
        ..UserRequest::new(metadata.uid.clone().unwrap_or_default(), created, spec)
    }
}

impl UserRequestObject for NodeHold {
    fn claim(&self) -> ClaimId {
        ClaimId::Hold(self.name_any())
    }

    fn to_user_requests(&self) -> Vec<(String, UserRequest)> {
        let spec = HoldSpec {
            reason: one_line(&self.spec.reason, 500),
            until: self.spec.until.as_ref().map(|time| time.0),
            drain: match self.spec.drain {
                HoldDrain::None => DrainOverride::Skip,
                HoldDrain::Policy => DrainOverride::ByPolicy,
                HoldDrain::Evict => DrainOverride::Immediate,
            },
            pauses_work: !self.spec.allow_work,
            machine: self.status.as_ref().map(|status| MachineId::from_names(&status.machine)).unwrap_or_default(),
        };
        let shown = self.status.clone().map(|status| (status.phase, status.message));
        vec![(self.spec.node_name.clone(), request(&self.metadata, UserRequestSpec::Hold(spec), shown))]
    }

    fn record(&mut self, _: &str, phase: UserRequestPhase, message: String, now: Timestamp) {
        let machine = self.status.take().map(|status| status.machine).unwrap_or_default();
        let completion_time = phase.is_final().then(|| condition::time(now));
        self.status = Some(NodeHoldStatus { phase, message, machine, completion_time });
    }

    fn bind(&mut self, Decision { facts, .. }: &Decision) {
        let holding =
            self.status.as_mut().filter(|it| matches!(it.phase, UserRequestPhase::Draining | UserRequestPhase::Held));
        if let Some((status, node)) = holding.zip(facts.node.as_ref()) {
            status.machine = node.machine_id().names();
        }
    }
}

impl UserRequestObject for HardwareRepair {
    fn claim(&self) -> ClaimId {
        ClaimId::HardwareRepair(self.name_any())
    }

    fn to_user_requests(&self) -> Vec<(String, UserRequest)> {
        let status = self.status.as_ref();
        let spec = UserRequestSpec::HardwareRepair(planner::HardwareRepair {
            reason: one_line(&self.spec.reason, 500),
            drain: if self.spec.evict { DrainOverride::Immediate } else { DrainOverride::ByPolicy },
            is_done: self.spec.done,
            machine: status.map(|status| MachineId::from_names(&status.machine)).unwrap_or_default(),
            parked: status.and_then(|status| Some(status.park_time.as_ref()?.0)),
        });
        let shown = status.map(|status| (status.phase, status.message.clone()));
        vec![(self.node_name().to_owned(), request(&self.metadata, spec, shown))]
    }

    fn record(&mut self, _: &str, phase: UserRequestPhase, message: String, now: Timestamp) {
        let (node_name, machine, park_time) =
            self.status.take().map(|it| (it.node_name, it.machine, it.park_time)).unwrap_or_default();
        let park_time = park_time.or_else(|| (phase == UserRequestPhase::Parked).then(|| condition::time(now)));
        let completion_time = phase.is_final().then(|| condition::time(now));
        self.status = Some(HardwareRepairStatus { phase, message, node_name, machine, park_time, completion_time });
    }

    fn bind(&mut self, Decision { facts, .. }: &Decision) {
        let machine = facts.machine_of(&self.claim());
        if let Some(((status, machine), node)) = self.status.as_mut().zip(machine).zip(facts.node.as_ref()) {
            (status.node_name, status.machine) = (node.name.clone(), machine.names());
        }
    }
}

impl UserRequestObject for ValidationRequest {
    fn claim(&self) -> ClaimId {
        ClaimId::Validation(self.name_any())
    }

    fn to_user_requests(&self) -> Vec<(String, UserRequest)> {
        let shown = |node: &String| {
            let status = self.status.as_ref()?;
            let group = status.test_groups.iter().find(|group| group.name == *node);
            // One that NVSentinel has finished is not run again.
            let finished = status.completion_time.as_ref().map(|_| (UserRequestPhase::Cancelled, String::new()));
            group.and_then(|group| Some((group.state?, group.message.clone()))).or(finished)
        };
        let spec = || UserRequestSpec::Validate(self.spec.tests.clone());
        self.nodes().into_iter().map(|node| (node.clone(), request(&self.metadata, spec(), shown(node)))).collect()
    }

    fn record(&mut self, node: &str, state: UserRequestPhase, message: String, now: Timestamp) {
        use ValidationPhase::*;
        let phase = match state {
            UserRequestPhase::Succeeded => Succeeded,
            UserRequestPhase::Waiting => Pending,
            state if state.is_final() => Failed,
            _ => Running,
        };
        let (count, generation) = (self.nodes().len(), self.metadata.generation);
        let status = self.status.get_or_insert_default();
        let groups = &mut status.test_groups;
        let attempts = groups.iter().find(|group| group.name == node).map(|group| group.attempts.clone());
        groups.retain(|group| group.name != node && group.state.is_some());
        groups.push(TestGroup {
            name: node.to_owned(),
            phase,
            nodes: vec![node.to_owned()],
            state: Some(state),
            message,
            attempts: attempts.unwrap_or_default(),
        });
        groups.sort_by(|a, b| a.name.cmp(&b.name));

        let named = |applies: fn(&TestGroup) -> bool| {
            groups.iter().filter(|it| applies(it)).map(|it| it.name.clone()).collect::<Vec<_>>()
        };
        let (gone, passed) =
            (named(|it| it.state == Some(UserRequestPhase::NodeGone)), named(|it| it.phase == Succeeded).len());
        let is_finished = named(|it| matches!(it.phase, Succeeded | Failed)).len() >= count;
        status.phase = match is_finished {
            true if passed > 0 && passed + gone.len() >= count => Succeeded,
            true => Failed,
            false if groups.iter().all(|group| group.phase == Pending) => Pending,
            false => Running,
        };
        let verdict = if is_finished { truth(status.phase == Succeeded) } else { "Unknown" };
        let conditions = Conditions { earlier: &status.conditions, generation, now };
        let message = format!("{passed} of {count} nodes have passed");
        status.conditions = vec![conditions.make("Succeeded", verdict, &format!("{:?}", status.phase), message)];
        status.skipped = (!gone.is_empty()).then_some(Skipped { nodes: gone });
        status.start_time.get_or_insert(condition::time(now));
        status.completion_time = is_finished.then(|| condition::time(now));
    }

    fn bind(&mut self, Decision { node, plan, now, .. }: &Decision) {
        let claim = self.claim();
        let mut groups = self.status.iter_mut().flat_map(|status| &mut status.test_groups);
        if let Some(group) = groups.find(|group| group.name == *node) {
            note_attempts(group, &plan.state.record, &claim, *now);
        }
    }
}

/// With 512 nodes, more would not fit in the object.
const SHOWN_ATTEMPTS: usize = 8;

fn note_attempts(
    TestGroup { name, attempts: shown, .. }: &mut TestGroup,
    record: &Record,
    claim: &ClaimId,
    now: Timestamp,
) {
    let validation = record.holds.get(claim).map(|hold| hold.validation.clone()).unwrap_or_default();
    let running = record.runs.iter().filter(|(_, run)| run.claim == *claim && run.failure.is_none());
    let ended = validation.attempts.iter().map(|attempt| (&attempt.pod, Some(attempt).filter(|it| it.is_judged)));
    let all: Vec<_> = ended.chain(running.map(|(pod, _)| (pod, None))).collect();
    if all.is_empty() {
        // The request was cancelled, and its runs with it.
        return shown.retain(|attempt| attempt.end_time.is_some());
    }
    let show = |(pod, attempt): &(&String, Option<&planner::TestAttempt>)| {
        let (phase, reason) = match attempt.map(|attempt| &attempt.outcome) {
            None => (ValidationPhase::Running, None),
            Some(TestOutcome::Passed) => (ValidationPhase::Succeeded, None),
            Some(TestOutcome::Failed(_) | TestOutcome::Inconclusive(_)) => {
                (ValidationPhase::Failed, Some("TestFailed"))
            }
            Some(TestOutcome::TimedOut(_)) => (ValidationPhase::Failed, Some("TestTimeout")),
            Some(TestOutcome::Slow(_)) => (ValidationPhase::Failed, Some("TestSlow")),
            Some(TestOutcome::NotRun(_) | TestOutcome::Unreadable(_)) => (ValidationPhase::Failed, Some("TestNotRun")),
            Some(TestOutcome::Interrupted) => (ValidationPhase::Failed, Some("Interrupted")),
        };
        let earlier = shown.iter().find(|it| it.object_name == **pod).and_then(|it| it.start_time.clone());
        let is_blamed =
            validation.failure.as_ref().is_some_and(|it| it.started) && attempt == &validation.attempts.last();
        TestAttempt {
            object_name: (*pod).clone(),
            phase,
            failure_reason: reason.map(str::to_owned),
            failed_nodes: is_blamed.then(|| name.clone()).into_iter().collect(),
            start_time: earlier.or(Some(condition::time(attempt.map_or(now, |attempt| attempt.ended)))),
            end_time: attempt.map(|attempt| condition::time(attempt.ended)),
        }
    };
    *shown = all[all.len().saturating_sub(SHOWN_ATTEMPTS)..].iter().map(show).collect();
}

//! What a finished plan tells the scheduler about its node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::needs::Needs;
use crate::view::View;
use crate::{
    ClaimId, GroupMember, Status, Test, TestAttempt, TestOutcome, TestResult, Trigger, UserRequestSpec, after,
};

/// How long a node that is out waits for others, before it makes do without them.
pub(super) const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// How long one that is back in service waits for figures to be compared with.
const PATIENCE_IN_SERVICE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TestStatus {
    pub(super) pool: String,
    pub(super) model: String,
    pub(super) domain: Option<String>,
    pub(super) address: Box<str>,
    pub(super) results: BTreeMap<String, Box<TestResult>>,
    /// The tests that work under way has yet to pass, and the requests that wait for the budget, by test.
    pub(super) pending: BTreeSet<String>,
    pub(super) queued: BTreeMap<String, ClaimId>,
    pub(super) current: Option<Current>,
    /// We have it cordoned.
    pub(super) is_out: bool,
    /// Its slot of the budget is about to be free, and not just for as long as another node asks for it.
    pub(super) is_returning: bool,
    pub(super) is_spare: bool,
    /// Its place in the queue for idle-time tests, while it is idle and has one due.
    pub(super) due: Option<Option<Timestamp>>,
    pub(crate) wants_pod_index: bool,
}

/// The test that one of the node's claims has come to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Current {
    pub claim: ClaimId,
    pub test: String,
    pub stage: TestStage,
    pub failures: Vec<TestAttempt>,
    /// The pod of its last run.
    pub last_pod: String,
    pub has_waited: bool,
    /// It is back in service, and its figures wait for others'.
    pub has_given_way: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TestStage {
    /// For a slot of the budget.
    Queued,
    Preparing,
    /// For a group, or for a verdict.
    Ready,
    Running {
        member: Option<GroupMember>,
        has_started: bool,
    },
    Finished(TestAttempt),
}

impl Current {
    pub fn member(&self) -> Option<&GroupMember> {
        match &self.stage {
            TestStage::Running { member, .. } | TestStage::Finished(TestAttempt { member, .. }) => member.as_ref(),
            _ => None,
        }
    }

    pub fn finished(&self) -> Option<&TestAttempt> {
        if let TestStage::Finished(attempt) = &self.stage { Some(attempt) } else { None }
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.stage, TestStage::Running { .. } | TestStage::Finished(_))
    }

    pub fn is_moving(&self) -> bool {
        self.is_under_way() && !self.has_given_way
    }

    /// When its first run that failed began, as far as that is known.
    pub fn suspect_since(&self) -> Option<Timestamp> {
        self.failures.first().map(|first| first.member.as_ref().map_or(first.ended, |member| member.since))
    }
}

impl TestStatus {
    /// `None` for a node that no other's test can concern.
    pub(crate) fn of(view: &View, all: &[(ClaimId, Needs)]) -> Option<Self> {
        let (policy, node, record, due) = (view.rules(), view.node, view.record(), view.due_tests());
        let (mut pending, mut queued) = (BTreeSet::new(), BTreeMap::new());
        for (claim, reason) in view.reasons.iter().filter(|(_, reason)| reason.status() != Status::Complete) {
            let mut tests = tests_of(view, claim);
            let is_request = matches!(claim, ClaimId::Validation(_));
            tests.retain(|test| (is_request || test.is_compared()) && !record.is_proven(claim, &[test]));
            let names = tests.into_iter().map(|test| test.name.clone());
            match (record.keeps_out(claim), claim) {
                (true, _) if reason.status() == Status::InProgress => pending.extend(names),
                (false, ClaimId::Validation(_)) if reason.status() == Status::Waiting => {
                    queued.extend(names.map(|name| (name, claim.clone())));
                }
                _ => {}
            }
        }
        let (current, spans_nodes) = (current(view, all), policy.validation.tests.iter().any(Test::spans_nodes));
        if current.is_none() && !spans_nodes && due.is_empty() && record.results.is_empty() && pending.is_empty() {
            queued.first_key_value()?;
        }
        let is_known_idle =
            node.state.record.drained || record.keeps_out(&ClaimId::Partner) || view.facts.config.has_pod_index;
        let is_idle = view.facts.config.has_pod_index && !view.state.bars_pods() && !node.state.unschedulable;
        // A turn lapses unless it is taken at once, so what the node did before must be over, and stored as such.
        let is_idle = is_idle && view.state == node.state && !record.holds.contains_key(&ClaimId::IdleTest);
        let is_out = node.state.record.taken_since().is_some();
        let is_ending = |claim| view.reasons.get(claim).is_none_or(|reason| reason.status() == Status::Complete);
        let test = current.as_ref().and_then(|current| policy.validation.test(&current.test));
        Some(Self {
            pool: policy.name.clone(),
            model: node.model(),
            domain: policy.topology.as_ref().and_then(|topology| node.labels.get(&topology.key)).cloned(),
            address: node.address.clone(),
            results: record.results.clone(),
            is_out,
            is_returning: is_out && view.displaced.is_empty() && record.holds.keys().all(is_ending),
            is_spare: spans_nodes && is_known_idle && queued.is_empty() && view.is_spare(),
            due: due.iter().map(|(_, place)| *place).min().filter(|_| is_idle && view.is_free_for(&ClaimId::IdleTest)),
            wants_pod_index: !due.is_empty() || test.is_some_and(Test::spans_nodes),
            pending,
            queued,
            current,
        })
    }

    /// When it last passed this revision of `test`.
    pub(super) fn passed(&self, test: &Test) -> Option<&TestResult> {
        self.result(test).filter(|result| result.outcome == TestOutcome::Passed)
    }

    pub(super) fn result(&self, test: &Test) -> Option<&TestResult> {
        self.results.get(&test.name).map(Box::as_ref).filter(|result| result.revision == test.revision)
    }

    pub(super) fn at(&self, test: &Test) -> Option<&Current> {
        self.current.as_ref().filter(|current| current.test == test.name)
    }

    /// Whether it is out, and will be ready for its first run of `test` once its drain or its work has ended.
    pub(super) fn is_coming(&self, test: &Test) -> bool {
        let is_before = |current: &Current| current.stage == TestStage::Preparing && current.failures.is_empty();
        self.pending.contains(&test.name) && self.at(test).is_none_or(is_before)
    }
}

/// The tests that `claim` ends with.
fn tests_of<'a>(view: &View<'a>, claim: &ClaimId) -> Vec<&'a Test> {
    let validation = &view.rules().validation;
    match (claim, view.facts.user_requests.get(claim).map(|request| &request.spec)) {
        (_, Some(UserRequestSpec::Validate(names))) => validation.requested(names).unwrap_or_default(),
        (ClaimId::Rollout(_), _) => validation.tests_after(Trigger::Rollout),
        (ClaimId::Incident(_), _) => validation.tests_after(Trigger::Repair),
        (ClaimId::NewNode, _) => validation.tests_after(Trigger::NewNode),
        _ => Vec::new(),
    }
}

/// Of several claims, the one that others wait for counts, and otherwise the first.
fn current(view: &View, all: &[(ClaimId, Needs)]) -> Option<Current> {
    let testing = all.iter().filter_map(|(claim, needs)| Some((claim, needs.demand.test.clone()?)));
    let has_given_way = |claim: &ClaimId, stage: &TestStage| {
        matches!((claim, stage), (ClaimId::Validation(_), TestStage::Finished(_))) && !view.record().keeps_out(claim)
    };
    let (claim, (test, stage)) = testing.min_by_key(|(claim, (_, stage))| match stage {
        _ if has_given_way(claim, stage) => 4,
        TestStage::Running { member: Some(_), .. } | TestStage::Finished(TestAttempt { member: Some(_), .. }) => 0,
        TestStage::Finished(_) => 1,
        TestStage::Ready => 2,
        TestStage::Running { .. } => 3,
        _ => 5,
    })?;
    let validation = view.record().holds.get(claim).map(|hold| hold.validation.clone()).unwrap_or_default();
    let last = validation.attempts.last();
    let since = validation.ready_since.or(last.map(|attempt| attempt.ended));
    let is_waiting = !matches!(stage, TestStage::Running { .. });
    let has_given_way = has_given_way(claim, &stage);
    let patience = if has_given_way { PATIENCE_IN_SERVICE } else { PATIENCE };
    Some(Current {
        claim: claim.clone(),
        failures: validation.failures(&test).cloned().collect(),
        last_pod: last.map(|attempt| attempt.pod.clone()).unwrap_or_default(),
        has_waited: is_waiting && since.is_some_and(|since| view.reached(after(since, patience))),
        has_given_way,
        test,
        stage,
    })
}

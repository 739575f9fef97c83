//! Which tests the node is due for, and whether it is free to run one that nobody has asked of it.

use jiff::{SignedDuration, Timestamp};

use super::View;
use crate::{ClaimId, Gpus, Queued, Status, Test, TestGrants, Urgency, Workload, after};

/// A tenant can make its preflight check fail at will, so that brings a test forward only so often.
const PREFLIGHT_GAP: SignedDuration = SignedDuration::from_hours(1);

impl<'a> View<'a> {
    pub fn test_grants(&self) -> &'a TestGrants {
        static NONE: TestGrants = TestGrants::NONE;
        self.facts.grants.tests.as_deref().unwrap_or(&NONE)
    }

    /// The tests to run once the node is idle, each with its place in the pool's queue. Lower goes first.
    pub fn due_tests(&self) -> Vec<(&'a Test, Option<Timestamp>)> {
        let (validation, preflight) = (&self.rules().validation, self.facts.preflight_failed);
        if validation.idle.is_none() && preflight.is_none() {
            return Vec::new();
        }
        let due = |test: &'a Test| {
            let last = self.record().results.get(&test.name).filter(|it| it.revision == test.revision).map(|it| it.at);
            let is_older = |age| last.is_none_or(|last| self.reached(after(last, age)));
            if preflight > last && is_older(PREFLIGHT_GAP) {
                return Some((test, None));
            }
            validation.idle.as_ref().filter(|idle| is_older(idle.every)).map(|_| (test, last.or(Some(Timestamp::MIN))))
        };
        validation.idle_tests().into_iter().filter_map(due).collect()
    }

    /// Whether `claim` may run a test without being in the way of a job, a person or another claim.
    pub fn is_free_for(&self, claim: &ClaimId) -> bool {
        let (node, record) = (self.node, self.record());
        let is_unfinished = |other: &ClaimId| match self.reasons.get(other) {
            Some(reason) => reason.status() != Status::Complete,
            None => *other == ClaimId::Return,
        };
        let is_wanted = record.holds.keys().any(|other| other != claim && is_unfinished(other))
            || self.reasons.values().any(|reason| *reason == Queued::Behind(claim.clone()).into());
        let is_off_limits = node.is_control_plane() || node.is_leaving || self.is_opted_out() || self.awaits_runtime();
        let is_taken = self.has_others_cordon() || self.is_released() || self.facts.is_outside_budget();
        let is_up = node.ready && self.await_gpu_operator().is_ok() && self.await_monitors().is_ok();
        is_up && !(is_wanted || is_off_limits || is_taken || node.state.is_finishing() || self.is_busy())
    }

    /// Whether the node may be borrowed for a test that spans nodes.
    pub fn is_spare(&self) -> bool {
        let is_well = self.record().incident.is_none() && self.grave_faults().next().is_none();
        is_well && self.is_free_for(&ClaimId::Partner) && self.await_window(Urgency::Requested).is_ok()
    }

    /// Under our cordon, the node's own pods are the better evidence. The pod index may not even be running.
    pub fn is_busy(&self) -> bool {
        let is_at_work = |pod: &Workload| !pod.is_daemon() && (pod.gpus != Gpus::None || pod.job.is_some());
        let stored = &self.node.state.record;
        match self.facts.workloads.as_ref().filter(|_| stored.cordon.is_some()) {
            Some(pods) => pods.values().any(is_at_work),
            None => !stored.drained && (self.facts.occupancy.is_busy || self.facts.occupancy.has_slurm_worker),
        }
    }
}

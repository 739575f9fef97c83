use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Plan;
use crate::{ClaimId, Episode, Facts, Fault, Node, Policy, Priority, Record, Settings, Taint, Urgency};

/// A plan in the making, and what claims use to shape it.
pub(crate) struct Pass<'a> {
    pub facts: &'a Facts,
    pub node: &'a Node,
    pub policy: Option<&'a Policy>,
    pub now: Timestamp,
    pub plan: Plan,
    /// The episode that has ended in this pass.
    pub ended: Option<Episode>,
    /// The request that has told somebody else to work on the node.
    pub lent: Option<ClaimId>,
    /// The open faults that our own work explains, for now.
    pub excused: Vec<&'a Fault>,
    /// What a live claim has asked for in this pass.
    pub(super) wanted_holds: BTreeSet<ClaimId>,
    pub(super) wanted_runs: BTreeSet<String>,
    pub(super) wanted_delegations: BTreeSet<String>,
    pub(super) wanted_taints: Vec<Taint>,
    pub(super) wanted_labels: BTreeMap<String, String>,
    /// The most urgent claim that the pool's budget has kept waiting.
    pub(super) queued: Option<Priority>,
    /// The claims that only waited for jobs, and have given up the node in this pass.
    pub(super) displaced: BTreeSet<ClaimId>,
    /// The claims whose drain, by the survey, would wait for jobs.
    pub(super) expected_waits: BTreeMap<ClaimId, Urgency>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(facts: &'a Facts, node: &'a Node, now: Timestamp) -> Self {
        Self {
            facts,
            node,
            policy: facts.config.policy_for(&node.labels),
            now,
            plan: Plan { state: node.state.clone(), ..Plan::default() },
            wanted_holds: BTreeSet::new(),
            wanted_runs: BTreeSet::new(),
            wanted_delegations: BTreeSet::new(),
            wanted_taints: Vec::new(),
            wanted_labels: BTreeMap::new(),
            ended: None,
            lent: None,
            excused: Vec::new(),
            queued: None,
            displaced: BTreeSet::new(),
            expected_waits: BTreeMap::new(),
        }
    }

    pub fn settings(&self) -> &'a Settings {
        &self.facts.config.settings
    }

    /// The node's policy, or the defaults if it has none.
    pub fn rules(&self) -> &'a Policy {
        self.policy.unwrap_or(Policy::implicit())
    }

    pub fn record(&self) -> &Record {
        &self.plan.state.record
    }

    pub fn record_mut(&mut self) -> &mut Record {
        &mut self.plan.state.record
    }

    /// Whether `time` has come. If not, the node is planned again when it does.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.now >= time
    }

    /// Notes that a person cancelled `claim` while its source was at `revision`.
    pub fn mark_cancelled(&mut self, claim: ClaimId, revision: &str) {
        self.record_mut().cancelled.insert(claim, revision.to_owned());
    }

    pub fn is_cancelled(&self, claim: &ClaimId) -> bool {
        self.record().cancelled.contains_key(claim)
    }
}

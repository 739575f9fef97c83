//! One node as planning has left it so far. Claims only read it.

mod budget;
mod dead;
mod faults;
mod health_gate;
mod monitors;
mod runs;
mod validation;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use self::dead::Dropout;
pub(crate) use self::dead::{is_held, not_ready_fault, not_ready_id};
pub(crate) use self::runs::Progress;
use crate::{
    ClaimId, Effect, Facts, Fault, IncidentRecord, Node, NodeState, OPT_OUT_LABELS, Policy, Reason, Record, Rollout,
    Settings,
};

pub(crate) struct View<'a> {
    pub facts: &'a Facts,
    /// As it is stored.
    pub node: &'a Node,
    pub policy: Option<&'a Policy>,
    /// Those that select the node, in their order.
    pub rollouts: Vec<&'a Rollout>,
    /// See [`not_ready_fault`].
    pub not_ready: Option<&'a Fault>,
    pub dropout: Option<Dropout>,
    /// See [`Node::gpu_operator_work`]. Every rollout asks for it.
    gpu_operator_work: Option<&'a str>,
    pub now: Timestamp,
    pub clock: Clock,
    /// What is to be stored, what is to be done afterwards, and where each claim stands that has had its turn.
    pub state: NodeState,
    pub effects: Vec<Effect>,
    pub reasons: BTreeMap<ClaimId, Reason>,
    /// The incident that has just ended.
    pub ended: Option<IncidentRecord>,
    /// The request that has told somebody else to work on the node.
    pub lent: Option<ClaimId>,
    /// The open faults that our own work explains, for now.
    pub excused: Vec<&'a Fault>,
    /// The claims that only waited for jobs, and have just given up the node.
    pub displaced: BTreeSet<ClaimId>,
}

impl<'a> View<'a> {
    pub fn new(facts: &'a Facts, node: &'a Node, now: Timestamp) -> Self {
        let mut rollouts = facts.config.rollouts_in_order();
        rollouts.retain(|rollout| rollout.selector.matches(&node.labels));
        Self {
            rollouts,
            facts,
            node,
            policy: facts.config.policy_for(&node.labels),
            not_ready: None,
            dropout: None,
            gpu_operator_work: node.gpu_operator_work(),
            now,
            clock: Clock::new(now),
            state: node.state.clone(),
            effects: Vec::new(),
            reasons: BTreeMap::new(),
            ended: None,
            lent: None,
            excused: Vec::new(),
            displaced: BTreeSet::new(),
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
        &self.state.record
    }

    pub fn reached(&self, time: Timestamp) -> bool {
        self.clock.reached(time)
    }

    pub fn is_cancelled(&self, claim: &ClaimId) -> bool {
        self.record().cancelled.contains_key(claim)
    }

    /// Whether a person has just uncordoned or untainted the node, which cancels every claim on it.
    pub fn is_released(&self) -> bool {
        self.node.state.released_by_hand()
    }

    pub fn has_others_cordon(&self) -> bool {
        self.node.state.unschedulable && self.record().taken_since().is_none()
    }

    pub fn is_opted_out(&self) -> bool {
        OPT_OUT_LABELS.iter().any(|key| self.own_label(key).is_some_and(|value| value.eq_ignore_ascii_case("false")))
    }

    /// Whether the node is kept from workloads until a rollout has run.
    pub fn awaits_runtime(&self) -> bool {
        self.node.state.taints.iter().any(|taint| self.settings().is_runtime_taint(taint))
    }

    /// A label as it would be without us.
    pub fn own_label(&self, key: &str) -> Option<&str> {
        match self.node.state.record.labels.get(key) {
            Some(applied) => applied.previous.as_deref(),
            None => self.node.labels.get(key).map(String::as_str),
        }
    }
}

/// The time of a plan. It remembers the first deadline that it was asked about, so that no wait lacks its timer.
pub(crate) struct Clock {
    now: Timestamp,
    next: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: Cell::new(None) }
    }

    /// Whether `time` has come. If not, the node is planned again when it does.
    pub fn reached(&self, time: Timestamp) -> bool {
        if self.now < time {
            self.next.set(Some(self.next.get().map_or(time, |earlier| earlier.min(time))));
        }
        self.now >= time
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.next.get()
    }
}

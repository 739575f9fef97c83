//! The facts of every node, the ledger, and which node to act on next.

mod breaker;
mod history;
mod machines;
mod mistakes;
mod problems;
mod queue;
mod reflection;
mod rollouts;
mod shared_causes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_planner::history::subject;
use haulout_planner::{
    ClaimId, Config, Effect, Facts, Grant, Ledger, Node, PastIncident, Plan, Policy, Reason, RolloutState, Settings,
    Shared, Status, Task, TestScheduler, Urgency, Usage, Working, plan,
};
use jiff::{SignedDuration, Timestamp};

use self::breaker::Firings;
use self::history::History;
use self::machines::Followed;
pub use self::mistakes::Mistake;
pub use self::problems::{Problem, Problems, Subject};
use self::queue::{Queue, Ticket};
use self::shared_causes::SharedCauses;
pub use self::shared_causes::SharedEvent;
use crate::put;

/// Longer than any answer waits to be stored.
const ANSWER_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// Far more rounds of admission than it takes to settle.
const ROUNDS_PER_NODE: usize = 64;

/// Keeps every node's plan up to date, shares out the budgets, and says which node to act on next.
///
/// Feed it with [`observe`](Self::observe) and the setters, and take [`next_decision`](Self::next_decision)s from
/// it. Answer each decision exactly once. Until then, its node gets no other.
#[derive(Clone, Debug, Default, Hash)]
pub struct Fleet {
    config: Arc<Config>,
    /// Boxed, because a map leaves about half of its room unused.
    nodes: BTreeMap<String, Box<Slot>>,
    ledger: Ledger,
    ledger_changed: bool,
    tests: TestScheduler,
    history: History,
    firings: Firings,
    shared_causes: SharedCauses,
    hardware_repairs: BTreeMap<ClaimId, Followed>,
    /// Nodes whose usage is out of date.
    dirty: BTreeSet<String>,
    queue: Queue,
    timers: BTreeSet<(Timestamp, String)>,
    /// Counts the changes of any rollout, so that a report can be told to predate one.
    epoch: u64,
    rollout_epochs: BTreeMap<String, u64>,
    changed_summaries: BTreeSet<String>,
    reworded_summaries: BTreeSet<String>,
    /// The Nodes that have gone, until their histories have been told.
    deleted: Vec<haulout_planner::history::Subject>,
}

#[derive(Clone, Debug, Default, Hash)]
struct Slot {
    facts: Facts,
    usage: Usage,
    ticket: Option<Ticket>,
    timer: Option<Timestamp>,
    activity: Activity,
    /// A request has failed, and no consistent read has shown since whether it took effect.
    is_unsure: bool,
    /// The reasons of the latest plan that was stored, and the epoch in which it was made.
    reasons: Shared<BTreeMap<ClaimId, Reason>>,
    reported_epoch: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Activity {
    #[default]
    Idle,
    /// `again` once something has changed that the decision did not know of.
    Acting { again: bool },
    /// A write failed and may yet land, so what it would take stays counted.
    InDoubt { until: Timestamp },
}

/// A plan to act on, and what it was made from.
#[derive(Clone, Debug, Hash)]
pub struct Decision {
    pub node: String,
    pub facts: Facts,
    pub now: Timestamp,
    pub plan: Plan,
    epoch: u64,
    follows_failure: bool,
}

impl Decision {
    /// Whether the plan must be made again from consistent reads, even if it calls for no write: it could harm a
    /// workload, or it rests on something not having happened, which a cache cannot show.
    pub fn needs_confirming(&self) -> bool {
        let Some(node) = &self.facts.node else { return false };
        let forgets_unseen_pod = node.state.record.runs.iter().any(|(name, run)| {
            let has_pod = run.outage && !matches!(run.task, Task::Signal(_));
            has_pod && !self.plan.state.record.runs.contains_key(name) && !self.facts.work_pods.contains_key(name)
        });
        let trusts_monitors =
            !node.state.record.watched.is_empty() && node.state.unschedulable && !self.plan.state.unschedulable;
        self.plan.effects.iter().any(Effect::is_disruptive)
            || self.begins_maintenance()
            || self.follows_failure
            || forgets_unseen_pod
            || trusts_monitors
    }

    /// Whether it gives the node to another operator, which the write of the Node alone may tell to begin.
    pub fn begins_maintenance(&self) -> bool {
        let stored = self.facts.node.as_ref().and_then(|node| node.state.record.open_maintenance());
        self.plan.state.record.open_maintenance().is_some_and(|planned| stored != Some(planned))
    }

    /// Whether it cordons a node. The Node then changes, so another plan is sure to follow.
    pub fn cordons(&self) -> bool {
        self.plan.state.unschedulable && self.facts.node.as_ref().is_some_and(|node| !node.state.unschedulable)
    }
}

impl Fleet {
    pub fn new(settings: Settings) -> Self {
        Self { config: Arc::new(Config { settings, ..Config::default() }), ..Self::default() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn facts(&self, node: &str) -> Option<&Facts> {
        self.nodes.get(node).map(|slot| &slot.facts)
    }

    fn known_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter_map(|slot| slot.facts.node.as_ref())
    }

    /// Whether the quarantine of a node, or a person's cancel, waits for its decision.
    pub fn is_pressed(&self) -> bool {
        self.queue.has_pressing()
    }

    /// Changes what is known about one node.
    pub fn observe(&mut self, node: &str, change: impl FnOnce(&mut Facts)) {
        let facts = || Facts { config: Arc::clone(&self.config), ..Facts::default() };
        let slot =
            self.nodes.entry(node.to_owned()).or_insert_with(|| Slot { facts: facts(), ..Slot::default() }.into());
        let is_cancelled = |facts: &Facts| facts.node.as_ref().is_some_and(|node| node.state.released_by_hand());
        let was_cancelled = is_cancelled(&slot.facts);
        change(&mut slot.facts);
        // A cancel does not wait out a back-off. The Node has changed, so the write in doubt can no longer land.
        if matches!(slot.activity, Activity::InDoubt { .. }) && is_cancelled(&slot.facts) && !was_cancelled {
            slot.activity = Activity::Idle;
        }
        self.dirty.insert(node.to_owned());
    }

    pub fn set_node(&mut self, name: &str, node: Option<Node>) {
        let earlier = self.facts(name).and_then(|facts| facts.node.as_ref());
        let deleted = earlier.filter(|earlier| node.as_ref().is_none_or(|node| node.uid != earlier.uid));
        fn identity(node: &Node) -> (&str, &str, &str, bool) {
            (&node.uid, &node.machine, &node.system_uuid, node.ready)
        }
        let is_news = earlier.map(identity) != node.as_ref().map(identity);
        self.deleted.extend(deleted.map(|deleted| subject(deleted, &self.config)));
        self.note_shown(name, node.as_ref());
        self.observe(name, |facts| {
            facts.preflight_failed.take_if(|_| node.is_none());
            facts.node = node;
        });
        if is_news {
            self.shared_causes.note_readiness();
            self.follow_machines(name);
        }
    }

    pub(crate) fn take_deleted(&mut self) -> Vec<haulout_planner::history::Subject> {
        std::mem::take(&mut self.deleted)
    }

    pub fn set_policy(&mut self, name: &str, policy: Option<Policy>) {
        if self.config.policies.get(name) != policy.as_ref() {
            put(&mut self.reconfigure().policies, name.to_owned(), policy);
        }
    }

    pub fn set_nvsentinel(&mut self, other_operator: Option<String>) {
        if self.config.nvsentinel != other_operator {
            self.reconfigure().nvsentinel = other_operator;
        }
    }

    pub fn set_maintenance_operator(&mut self, other_operator: Option<String>) {
        if self.config.maintenance_operator != other_operator {
            self.reconfigure().maintenance_operator = other_operator;
        }
    }

    /// Whether some node's turn depends on what runs where.
    pub fn wants_pod_index(&self) -> bool {
        self.ledger.pod_index_users > 0
    }

    /// Says that every node's occupancy has been observed, or that it no longer is.
    pub fn set_has_pod_index(&mut self, has_pod_index: bool) {
        if self.config.has_pod_index != has_pod_index {
            self.reconfigure().has_pod_index = has_pod_index;
        }
    }

    pub fn note_failed_preflight(&mut self, node: &str, at: Timestamp) {
        if self.facts(node).is_some_and(|facts| facts.node.is_some() && facts.preflight_failed < Some(at)) {
            self.observe(node, |facts| facts.preflight_failed = Some(at));
        }
    }

    /// Says whether a job waits for GPUs that it could not take from an idle-time test.
    pub fn set_jobs_waiting(&mut self, are_waiting: bool) {
        self.tests.set_jobs_waiting(are_waiting);
        self.ledger_changed = true;
    }

    /// Takes note of an `Incident`, open or closed.
    pub fn set_past(&mut self, name: &str, incident: Option<PastIncident>) {
        self.dirty.extend(incident.iter().map(|it| it.node.clone()).filter(|node| self.nodes.contains_key(node)));
        incident.iter().for_each(|incident| self.firings.note_past(incident));
        self.history.set(name, incident);
    }

    /// The config, for a change that every node must be planned against.
    fn reconfigure(&mut self) -> &mut Config {
        self.replan_all();
        self.changed_summaries.extend(self.config.rollouts.keys().cloned());
        Arc::make_mut(&mut self.config)
    }

    pub(crate) fn replan_all(&mut self) {
        self.dirty.extend(self.nodes.keys().cloned());
    }

    /// When [`next_decision`](Self::next_decision) may have more to say, though nothing is observed.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Each node that time alone will have planned again, soonest first.
    pub(crate) fn timers(&self) -> impl Iterator<Item = &(Timestamp, String)> {
        self.timers.iter()
    }

    /// The next plan to act on, among those at least as urgent as `floor`.
    pub fn next_decision(&mut self, now: Timestamp, floor: Urgency) -> Option<Decision> {
        loop {
            self.think(now);
            let node = self.queue.pop(floor)?;
            let Some(slot) = self.nodes.get_mut(&node) else { continue };
            slot.ticket = None;
            if slot.activity != Activity::Idle {
                continue;
            }
            let is_out = slot.facts.node.as_ref().is_some_and(Node::is_out);
            let is_over = |urgency| self.ledger.is_over_budget(&slot.usage, urgency, is_out, &self.config);
            // Another node may have dropped out since a grant that has not been used yet.
            let grants = &mut slot.facts.grants;
            let is_overtaken = |rollout: &String, _: &mut u64| self.ledger.overdraws(&node, rollout, &self.config);
            if grants.batches.extract_if(.., is_overtaken).count() > 0
                || grants.outage.take_if(|it| is_over(*it)).is_some()
            {
                self.dirty.insert(node);
            } else {
                let plan = self.replan(&node, now);
                if self.trips_breaker(&node, &plan, now) {
                    continue;
                }
                let slot = self.nodes.get_mut(&node)?;
                slot.activity = Activity::Acting { again: false };
                let (facts, follows_failure) = (slot.facts.clone(), slot.is_unsure);
                if plan.state.record.has_begun_drain() && !slot.facts.grants.overdrawn {
                    let usage = Usage { has_begun: true, ..slot.usage.clone() };
                    self.file(&node, usage);
                }
                return Some(Decision { facts, node, now, plan, epoch: self.epoch, follows_failure });
            }
        }
    }

    /// The decision's state is stored and its effects are done. Whatever that changed has been observed.
    pub fn applied(&mut self, decision: &Decision) {
        if let Some(slot) = self.nodes.get_mut(&decision.node).filter(|slot| slot.is_unsure) {
            slot.is_unsure = false;
            self.dirty.insert(decision.node.clone());
        }
        self.publish(&decision.node, &decision.plan.reasons, decision.epoch);
        self.end_decision(&decision.node, Activity::Idle);
    }

    /// The decision rested on facts that were out of date, and nothing was written.
    pub fn abandoned(&mut self, decision: &Decision) {
        self.end_decision(&decision.node, Activity::Idle);
    }

    /// A request failed. The node is left alone until `retry_at`.
    pub fn failed(&mut self, decision: &Decision, error: &str, retry_at: Timestamp) {
        let Decision { node, plan, facts, epoch, .. } = decision;
        let mut reasons = plan.reasons.clone();
        for (claim, reason) in &mut reasons {
            let was_held = facts.node.as_ref().is_some_and(|node| node.state.record.holds.contains_key(claim));
            // A deleted rollout must not be let go before its marks are.
            let is_leaving =
                matches!(claim, ClaimId::Rollout(name) if facts.config.rollouts.get(name).is_some_and(|r| r.deleting));
            if was_held || is_leaving || reason.status() == Status::InProgress {
                *reason = Reason::Working(Working::WriteRefused(error.to_owned()));
            }
        }
        self.publish(node, &reasons, *epoch);
        self.nodes.entry(node.clone()).and_modify(|slot| slot.is_unsure = true);
        self.end_decision(node, Activity::InDoubt { until: retry_at });
        self.dirty.insert(node.clone());
    }

    /// Brings every usage up to date and hands out what the budgets allow.
    fn think(&mut self, now: Timestamp) {
        self.expire_timers(now);
        // Grants that kept undoing each other would be a bug, and must not keep the fleet's other work from going on.
        let mut rounds = 0..ROUNDS_PER_NODE * (self.nodes.len() + 1);
        while self.ledger_changed || !self.dirty.is_empty() {
            if rounds.next().is_none() {
                debug_assert!(self.dirty.is_empty(), "admission does not settle for {:?}", self.dirty);
                return;
            }
            for node in std::mem::take(&mut self.dirty) {
                let plan = self.replan(&node, now);
                self.enqueue(&node, &plan);
            }
            if !self.dirty.is_empty()
                || self.update_barriers()
                || self.update_shared_causes(now)
                || self.judge_checks(now)
            {
                continue;
            }
            self.ledger_changed = false;
            for (node, grant) in self.ledger.admit(&self.config) {
                let Some(grants) = self.nodes.get_mut(&node).map(|slot| &mut slot.facts.grants) else { continue };
                match grant {
                    Grant::Outage(urgency) => grants.outage = Some(urgency),
                    Grant::Batch { rollout, order } => _ = grants.batches.insert(rollout, order),
                    Grant::Yield { rollout, heir } => {
                        if let Some((order, heir)) = grants.batches.remove(&rollout).zip(heir) {
                            self.observe(&heir, |facts| _ = facts.grants.batches.insert(rollout, order));
                        }
                    }
                    Grant::Wait { rollout, is_granted: true } => _ = grants.waits.insert(rollout),
                    Grant::Wait { rollout, .. } if grants.waits.remove(&rollout) => {}
                    // It has used the grant already, and is told in every round until it has given the node up.
                    Grant::Wait { .. } => continue,
                    Grant::Overdrawn(overdrawn) => grants.overdrawn = overdrawn,
                    Grant::Displaced(displaced) => grants.displaced = displaced,
                }
                self.dirty.insert(node);
            }
            // Only now is it known which nodes are on their way to a test.
            if self.dirty.is_empty() {
                self.dirty.extend(self.tests.schedule(&self.config, now));
            }
        }
    }

    fn expire_timers(&mut self, now: Timestamp) {
        let expired = self.timers.iter().take_while(|(time, _)| *time <= now);
        self.dirty.extend(expired.map(|(_, node)| node.clone()));
    }

    fn replan(&mut self, node: &str, now: Timestamp) -> Plan {
        let slot = self.nodes.entry(node.to_owned()).or_default();
        if matches!(slot.activity, Activity::InDoubt { until } if until <= now) {
            slot.activity = Activity::Idle;
        }
        slot.facts.config = Arc::clone(&self.config);
        let facts = &mut slot.facts;
        self.history.note_stored_quarantine(facts);
        let faulty = facts.node.as_ref().filter(|_| facts.faults().is_some_and(|faults| !faults.is_empty()));
        let faulty = faulty.or(facts.node.as_ref().filter(|node| node.state.record.incident.is_some() || !node.ready));
        let past = faulty.map(|node| (self.history.repairs_of(node), self.history.offences_of(node, facts, now)));
        (facts.past_repairs, facts.offences) = past.unwrap_or_default();
        facts.answers.retain(|_, (at, _)| facts.node.is_some() && now.duration_since(*at) < ANSWER_LIFETIME);
        facts.grants.peers = self.ledger.peers(node, &slot.usage);
        facts.grants.tests = self.tests.grants(node);
        let plan = plan(&slot.facts, now);
        self.ledger_changed |= self.tests.note(node, &slot.facts, &plan, now);
        self.firings.note(node, &slot.facts, &plan);
        self.shared_causes.note(node, plan.usage.dropout);
        slot.facts.shared_cause.take_if(|cause| cause.ended.is_some() && plan.usage.dropout.is_none());

        let mut usage = plan.usage.clone();
        if slot.activity != Activity::Idle || slot.is_unsure {
            usage.retain(&slot.usage);
        }
        // A grant lasts from the decision until the record shows it, and lapses if the plan does not use it.
        let (stored, planned) = (slot.facts.node.as_ref().map(|node| &node.state.record), &plan.state.record);
        let grants = &mut slot.facts.grants;
        grants.outage.take_if(|_| !plan.takes_slot);
        grants.waits.retain(|rollout| {
            let claim = ClaimId::Rollout(rollout.clone());
            plan.usage.rollouts.get(rollout) == Some(&RolloutState::Waiting)
                && !stored.is_some_and(|it| it.is_waiting(&claim))
        });
        grants.batches.retain(|rollout, _| {
            let claim = ClaimId::Rollout(rollout.clone());
            plan.usage.rollouts.get(rollout) == Some(&RolloutState::Reserved)
                || planned.has_admitted(&claim) && stored.is_some_and(|record| !record.has_admitted(&claim))
        });
        slot.facts.shrink();

        let timer = if let Activity::InDoubt { until } = slot.activity { Some(until) } else { plan.wake_at };
        if let Some(old) = std::mem::replace(&mut slot.timer, timer) {
            self.timers.remove(&(old, node.to_owned()));
        }
        self.timers.extend(timer.map(|time| (time, node.to_owned())));
        self.file(node, usage);
        plan
    }

    /// Puts a node's usage in the ledger, and has those planned again whose turn depends on it.
    fn file(&mut self, node: &str, usage: Usage) {
        let Some(slot) = self.nodes.get_mut(node).filter(|slot| slot.usage != usage) else { return };
        self.changed_summaries.extend(rollouts::with_other_place(&slot.usage, &usage).cloned());
        let affected = self.ledger.replace(node, &slot.usage, &usage);
        (slot.usage, self.ledger_changed) = (usage, true);
        let is_stale = |node: &String| {
            self.nodes.get(node).is_some_and(|slot| slot.facts.grants.peers != self.ledger.peers(node, &slot.usage))
        };
        self.dirty.extend(affected.into_iter().filter(is_stale));
    }

    fn enqueue(&mut self, node: &str, plan: &Plan) {
        let Some(slot) = self.nodes.get_mut(node) else { return };
        match &mut slot.activity {
            Activity::Acting { again } => *again = true,
            _ => self.queue.join(node, &slot.facts, plan, &mut slot.ticket),
        }
    }

    fn publish(&mut self, node: &str, reasons: &BTreeMap<ClaimId, Reason>, epoch: u64) {
        self.note_report(node, reasons);
        let Some(slot) = self.nodes.get_mut(node) else { return };
        if *slot.reasons != *reasons {
            slot.reasons = reasons.clone().into();
            slot.reasons.share();
        }
        slot.reported_epoch = epoch;
    }

    fn end_decision(&mut self, node: &str, activity: Activity) {
        let Some(slot) = self.nodes.get_mut(node) else { return };
        if std::mem::replace(&mut slot.activity, activity) == (Activity::Acting { again: true }) {
            self.dirty.insert(node.to_owned());
        }
        let nothing = Facts { config: Arc::clone(&slot.facts.config), ..Facts::default() };
        if slot.facts.node.is_none() && slot.facts == nothing && slot.usage == Usage::default() {
            self.nodes.remove(node);
        }
    }
}

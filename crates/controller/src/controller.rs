//! The state machine: which node is acted on next, how many at once, and what is watched for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use haulout_planner::{Delegate, Resource, after};
use jiff::{SignedDuration, Timestamp};

use crate::execution::{Execution, node_version};
use crate::throttle::Throttle;
use crate::{ApiRequest, Cache, Call, Decision, Ending, Error, ErrorKind, Index, Reply, Workloads};

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// What the driver must do, or may want to know.
#[derive(Clone, Debug)]
pub enum Output<S> {
    /// Send it, and give the answer to [`Controller::handle_reply`].
    Call(Call<S>),
    /// List the node's pods afresh, and tell [`Controller::handle_workloads`] of them from then on.
    WatchWorkloads(String),
    UnwatchWorkloads(String),
    /// The same for one of another controller's resources, and [`Controller::handle_delegate`].
    WatchDelegate {
        node: String,
        id: String,
        resource: Resource,
    },
    UnwatchDelegate {
        node: String,
        id: String,
    },
    Ended(Arc<Decision>, Ending),
}

/// Give watch events to its [`index`](Self::index), and [`poll`](Self::poll) it after every input and at its
/// [`deadline`](Self::deadline). It must not be polled before every kind that a decision reads has been listed.
#[derive(Clone)]
pub struct Controller<C: Cache> {
    pub index: Index<C>,
    /// By node.
    executions: BTreeMap<String, Execution<C::Snapshot>>,
    /// The latest wait of each node whose requests are failing.
    backoff: BTreeMap<String, SignedDuration>,
    throttle: Throttle,
    watched_workloads: BTreeSet<String>,
    /// The ids, by node.
    watched_delegates: BTreeMap<String, BTreeSet<String>>,
    outputs: VecDeque<Output<C::Snapshot>>,
    is_stopped: bool,
}

/// Of a controller that has been polled until it had no more to say.
impl<C: Cache<Snapshot: Hash> + Hash> Hash for Controller<C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { index, executions, backoff, throttle, watched_workloads, watched_delegates, .. } = self;
        (index, executions, backoff, throttle, watched_workloads, watched_delegates).hash(state);
    }
}

impl<C: Cache> Controller<C> {
    pub fn new(index: Index<C>) -> Self {
        Self {
            index,
            executions: BTreeMap::new(),
            backoff: BTreeMap::new(),
            throttle: Throttle::default(),
            watched_workloads: BTreeSet::new(),
            watched_delegates: BTreeMap::new(),
            outputs: VecDeque::new(),
            is_stopped: false,
        }
    }

    /// The next output. What follows from a reply comes before any new decision.
    pub fn poll(&mut self, now: Timestamp) -> Option<Output<C::Snapshot>> {
        while self.outputs.is_empty() && !self.is_stopped {
            self.index.flush(now);
            self.index.recorder.due(now).iter().for_each(|node| self.index.fleet.observe(node, |_| {}));
            let floor = self.throttle.floor(self.executions.len(), now)?;
            let decision = self.index.fleet.next_decision(now, floor)?;
            self.begin(decision, now);
        }
        self.outputs.pop_front()
    }

    /// The decisions that have begun are finished, and no other begins.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// When time alone may bring an output.
    pub fn deadline(&self) -> Option<Timestamp> {
        let planned = self.index.fleet.wake_at().filter(|_| self.throttle.has_room(self.executions.len()));
        planned.into_iter().chain(self.throttle.wake_at()).chain(self.index.recorder.wake_at()).min()
    }

    /// Looks for the pods that have since been placed on faulty nodes, for their histories. Call it every few seconds.
    pub fn refresh_histories(&mut self, now: Timestamp) {
        self.index.recorder.refresh(now).iter().for_each(|node| self.index.fleet.observe(node, |_| {}));
    }

    pub fn handle_reply(&mut self, node: &str, reply: Reply<C::Object>, now: Timestamp) {
        let Some(mut execution) = self.executions.remove(node) else { return };
        // A refused eviction or write of a history fails no decision, and its 429 counts all the same.
        if let Err(Error { kind: ErrorKind::Overloaded(wait), .. }) = reply.result
            && !execution.call.request.is_for_provider()
        {
            self.throttle.refused(after(now, wait));
        }
        let ending = execution.handle_reply(reply, &mut self.index, now);
        if matches!(ending, Some(Ending::Applied | Ending::Overtaken)) {
            self.throttle.succeeded();
        }
        self.go_on(execution, ending, now);
    }

    pub fn handle_workloads(&mut self, node: &str, workloads: Workloads) {
        if self.watches_workloads(node) {
            self.index.set_workloads(node, Some(workloads));
        }
    }

    pub fn handle_delegate(&mut self, node: &str, id: String, delegate: Delegate) {
        if self.watches_delegate(node, &id) {
            self.index.fleet.observe(node, |facts| _ = facts.delegates.insert(id, delegate));
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.executions.is_empty() && self.backoff.is_empty()
    }

    pub(crate) fn watches_workloads(&self, node: &str) -> bool {
        self.watched_workloads.contains(node)
    }

    pub(crate) fn watches_delegate(&self, node: &str, id: &str) -> bool {
        self.watched_delegates.get(node).is_some_and(|ids| ids.contains(id))
    }

    fn begin(&mut self, decision: Decision, now: Timestamp) {
        let node = &decision.node;
        let was_followed = self.index.recorder.is_following(node);
        let is_followed = self.index.recorder.follows_pods(&decision);
        // A drain relies on a list from after the cordon, so it does not take over the history's watch.
        if was_followed && !is_followed {
            self.unwatch_workloads(node);
        }
        if (decision.plan.blind || is_followed) && self.watched_workloads.insert(node.clone()) {
            self.outputs.push_back(Output::WatchWorkloads(node.clone()));
        }
        if decision.plan.blind {
            return self.index.fleet.abandoned(&decision);
        }
        if !decision.plan.watches_workloads && !is_followed {
            self.unwatch_workloads(node);
        }
        self.watch_delegates(&decision);
        let (execution, ending) = Execution::begin(decision, &mut self.index);
        self.go_on(execution, ending, now);
    }

    fn unwatch_workloads(&mut self, node: &str) {
        if self.watched_workloads.remove(node) {
            self.index.set_workloads(node, None);
            self.outputs.push_back(Output::UnwatchWorkloads(node.to_owned()));
        }
    }

    /// Watches what the node's record names, as stored or as planned, and nothing else.
    fn watch_delegates(&mut self, Decision { node, facts, plan, .. }: &Decision) {
        let stored = facts.node.iter().flat_map(|node| &node.state.record.delegated);
        let wanted: BTreeMap<_, _> = stored.chain(&plan.state.record.delegated).collect();
        let watched = self.watched_delegates.remove(node).unwrap_or_default();
        for id in watched.iter().filter(|id| !wanted.contains_key(id)) {
            self.index.fleet.observe(node, |facts| _ = facts.delegates.remove(id));
            self.outputs.push_back(Output::UnwatchDelegate { node: node.clone(), id: id.clone() });
        }
        for (id, delegation) in wanted {
            if !watched.contains(id) {
                let resource = delegation.resource.clone();
                self.outputs.push_back(Output::WatchDelegate { node: node.clone(), id: id.clone(), resource });
            }
            self.watched_delegates.entry(node.clone()).or_default().insert(id.clone());
        }
    }

    fn go_on(&mut self, mut execution: Execution<C::Snapshot>, ending: Option<Ending>, now: Timestamp) {
        if let Some(ending) = ending {
            return self.end(execution.call, ending, now);
        }
        let Call { request, decision, .. } = &mut execution.call;
        // While many faulty nodes still take work, the conditions and the history of one that is cordoned are left to
        // its next plan.
        if let ApiRequest::PatchNode { with_conditions } = request {
            let is_pressed = self.index.fleet.is_pressed() && self.throttle.is_busy(self.executions.len());
            *with_conditions = !(is_pressed && decision.cordons());
        }
        self.outputs.push_back(Output::Call(execution.call.clone()));
        self.executions.insert(execution.call.decision.node.clone(), execution);
    }

    fn end(&mut self, call: Call<C::Snapshot>, ending: Ending, now: Timestamp) {
        let Call { decision, node_version: planned_from, .. } = call;
        let last_wait = self.backoff.remove(&decision.node);
        match &ending {
            Ending::Applied => self.index.fleet.applied(&decision),
            Ending::Overtaken => {
                // A heartbeat fails the guard, and changes no fact.
                if node_version(&decision, &self.index) != planned_from {
                    self.index.fleet.observe(&decision.node, |_| {});
                }
                self.index.fleet.abandoned(&decision);
            }
            Ending::Failed(error) => {
                let mut wait = last_wait.map_or(FIRST_RETRY, |wait| LONGEST_RETRY.min(wait * 2));
                if let ErrorKind::Overloaded(least) = error.kind {
                    wait = wait.max(least);
                }
                self.index.fleet.failed(&decision, &error.to_string(), after(now, wait));
                self.backoff.insert(decision.node.clone(), wait);
            }
        }
        self.outputs.push_back(Output::Ended(decision, ending));
    }
}

//! The API server's objects, and the watches that carry them to the leader.
//!
//! The operator only ever compares resource versions, so the model keeps the comparisons and not the numbers: a watch's
//! backlog holds the versions that the leader has not had, and an execution knows whether its Node is still the latest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use haulout_planner::invariants::Happening;
use haulout_planner::*;

use super::{Outcome, Step, World};

/// What one watch carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Health,
    Pod,
    Workload,
    Incident,
    Request,
    Ask,
    Delegate,
    Rollout,
    Policy,
}

/// The status that a Node's labels show for each rollout.
pub type Shown = BTreeMap<String, Status>;

/// A new version of one object. `None` is its deletion.
#[derive(Clone, Hash)]
pub enum Update {
    Node(Option<Box<Node>>, Shown),
    Health(Option<Health>),
    Pod(String, Option<WorkPod>),
    Workloads(BTreeMap<PodId, Workload>, Tenancy),
    /// A closed one is only of the past.
    Incident(String, Option<OpenIncident>, PastIncident),
    Request(RequestId, Option<Request>),
    Ask(ClaimId, Option<Ask>),
    Delegate(String, Delegate),
    Rollout(String, Option<Arc<Rollout>>),
    Policy(Box<Policy>),
}

#[derive(Clone, Hash)]
pub struct Event {
    pub node: usize,
    pub update: Rc<Update>,
    /// By it, somebody other than this leader took the node out.
    is_surprise: bool,
    /// It was the answer to a request of the node's execution, so the leader learns it when that ends.
    is_answered: bool,
}

/// The backlog of each watch that lags. Every other delivers at once.
#[derive(Clone, Default, Hash)]
pub struct Watches(BTreeMap<Kind, VecDeque<Event>>);

pub fn put<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, key: &K, value: &Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Node,
        Self::Health,
        Self::Pod,
        Self::Workload,
        Self::Incident,
        Self::Request,
        Self::Ask,
        Self::Delegate,
        Self::Rollout,
        Self::Policy,
    ];
}

impl Update {
    /// Its kind, its name among the node's objects of that kind, and whether it exists.
    fn header(&self) -> (Kind, &str, bool) {
        match self {
            Self::Node(node, _) => (Kind::Node, "", node.is_some()),
            Self::Health(health) => (Kind::Health, "", health.is_some()),
            Self::Pod(name, pod) => (Kind::Pod, name, pod.is_some()),
            Self::Workloads(..) => (Kind::Workload, "", true),
            Self::Incident(name, ..) => (Kind::Incident, name, true),
            Self::Request(id, request) => (Kind::Request, &id.name, request.is_some()),
            Self::Ask(claim, ask) => (Kind::Ask, ask_name(claim), ask.is_some()),
            Self::Delegate(id, _) => (Kind::Delegate, id, true),
            Self::Rollout(name, rollout) => (Kind::Rollout, name, rollout.is_some()),
            Self::Policy(policy) => (Kind::Policy, &policy.name, true),
        }
    }

    pub fn apply(&self, facts: &mut Facts) {
        match self {
            Self::Node(node, _) => facts.node = node.as_deref().cloned(),
            Self::Health(health) => facts.health.clone_from(health),
            Self::Pod(name, pod) => put(&mut facts.work_pods, name, pod),
            Self::Workloads(workloads, tenancy) => {
                facts.refusals.retain(|pod, _| workloads.contains_key(pod));
                (facts.workloads, facts.tenancy) = (Some(workloads.clone()), tenancy.clone());
            }
            Self::Incident(name, open, _) => put(&mut facts.incidents, name, open),
            Self::Request(id, request) => put(&mut facts.requests, id, request),
            Self::Ask(claim, ask) => put(&mut facts.asks, claim, ask),
            Self::Delegate(id, delegate) => _ = facts.delegates.insert(id.clone(), delegate.clone()),
            Self::Rollout(..) | Self::Policy(_) => {}
        }
    }
}

pub fn ask_name(claim: &ClaimId) -> &str {
    if let ClaimId::Hold(name) | ClaimId::Validation(name) = claim { name } else { "" }
}

impl Watches {
    pub fn lags(&self, kind: Kind) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn lag(&mut self, kind: Kind) {
        self.0.entry(kind).or_default();
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let one_by_one = self.0.iter().filter(|(_, backlog)| backlog.len() > 1).map(|(kind, _)| Step::Deliver(*kind));
        self.0.keys().map(|kind| Step::CatchUp(*kind)).chain(one_by_one)
    }

    /// Gives the update back if its watch does not lag.
    pub fn hold_back(&mut self, node: usize, update: Update, is_surprise: bool) -> Option<Update> {
        let Some(backlog) = self.0.get_mut(&update.header().0) else { return Some(update) };
        backlog.push_back(Event { node, update: Rc::new(update), is_surprise, is_answered: false });
        None
    }

    pub fn take_one(&mut self, kind: Kind) -> Option<Event> {
        self.0.get_mut(&kind)?.pop_front()
    }

    pub fn take_all(&mut self, kind: Kind) -> VecDeque<Event> {
        self.0.remove(&kind).unwrap_or_default()
    }

    pub fn forget(&mut self, kind: Kind, node: usize) {
        self.0.entry(kind).and_modify(|backlog| backlog.retain(|event| event.node != node));
    }

    fn node_events(&self) -> impl Iterator<Item = &Event> {
        self.0.get(&Kind::Node).into_iter().flatten()
    }

    pub fn has_latest_node(&self, node: usize) -> bool {
        self.node_events().all(|event| event.node != node)
    }

    pub fn surprises(&self) -> impl Iterator<Item = usize> {
        self.node_events().filter(|event| event.is_surprise).map(|event| event.node)
    }

    /// A request has returned the named object, or all of the node's of this kind. Only a watch shows a deletion.
    pub fn answer(&mut self, kind: Kind, node: usize, name: Option<&str>) {
        let mut later = BTreeSet::new();
        for event in self.0.get_mut(&kind).into_iter().flatten().rev().filter(|event| event.node == node) {
            let (_, own, exists) = event.update.header();
            event.is_answered |= later.insert(own.to_owned()) && exists && name.is_none_or(|name| name == own);
        }
    }

    /// What the node's execution has been told. The index never goes back, so older versions are passed over.
    pub fn take_answers(&mut self, node: usize) -> Vec<Event> {
        let mut answers = Vec::<Event>::new();
        for backlog in self.0.values_mut() {
            for event in std::mem::take(backlog).into_iter().rev() {
                let (kind, name, _) = event.update.header();
                let is_same = |it: &Event| matches!(it.update.header(), (k, n, _) if (k, n) == (kind, name));
                match event.node == node {
                    true if answers.iter().any(is_same) => {}
                    true if event.is_answered => answers.push(event),
                    _ => backlog.push_front(event),
                }
            }
        }
        answers
    }
}

impl World {
    /// Stores a new version of one of the node's objects.
    pub(super) fn write(&mut self, node: usize, update: Update) {
        let machine = self.machine(node);
        update.apply(&mut machine.stored);
        if let Update::Incident(name, _, past) = &update {
            machine.past.insert(name.clone(), past.clone());
        }
        self.leader.iter_mut().for_each(|leader| leader.watch(node, update.clone(), false));
    }

    pub(super) fn write_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        let rollout = rollout.map(Arc::new);
        put(&mut Rc::make_mut(&mut self.config).rollouts, &name.to_owned(), &rollout);
        if let Some(leader) = &mut self.leader {
            leader.watch(0, Update::Rollout(name.to_owned(), rollout), false);
        }
    }

    pub(super) fn write_policy(&mut self, policy: Policy) {
        Rc::make_mut(&mut self.config).policies.insert(policy.name.clone(), policy.clone());
        if let Some(leader) = &mut self.leader {
            leader.watch(0, Update::Policy(Box::new(policy)), false);
        }
    }

    /// Stores a new version of the Node, which fails the guard of every write that was planned from an earlier one.
    /// `is_surprise` if it takes the node out, and this leader has not decided so.
    pub(super) fn write_node(&mut self, node: usize, new: Option<Node>, is_surprise: bool) {
        let live = self.leader.iter_mut().flat_map(|leader| leader.executions.values_mut());
        for execution in live.chain(&mut self.late) {
            execution.is_current &= execution.node != node;
            if is_surprise {
                execution.overlook(node);
            }
        }
        let machine = self.machine(node);
        let update = Update::Node(new.clone().map(Box::new), machine.shown.clone());
        machine.stored.node = new;
        if let Some(leader) = &mut self.leader {
            leader.watch(node, update, is_surprise);
        }
    }

    /// Somebody other than the operator edits the Node.
    pub(super) fn edit_node(&mut self, node: usize, what: Option<Happening>, edit: impl FnOnce(&mut Node)) -> Outcome {
        let Some(mut new) = self.node(node).cloned() else { return Ok(()) };
        edit(&mut new);
        let (was_out, was_ours) = (self.checker.is_out(&new.name), self.checker.is_out_for_us(&new.name));
        what.map_or(Ok(()), |happening| self.happened(node, happening))?;
        self.witness_availability(node, &new)?;
        let is_surprise =
            !was_out && self.checker.is_out(&new.name) || !was_ours && self.checker.is_out_for_us(&new.name);
        self.write_node(node, Some(new), is_surprise);
        self.schedule(node)
    }
}

//! What the controller knows of the cluster. It never goes back to an older version of an object.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};

use haulout_planner::history::History;
use haulout_planner::{
    ClaimId, Facts, Group, OpenIncident, PastIncident, Request, RequestId, RequestKind, UserRequest, WorkPod,
};
use jiff::Timestamp;

use crate::{Decision, Fleet, Recorder, StoredHistory, Workloads, put};

/// Each has a watch of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Health,
    Report,
    WorkPod,
    Incident,
    /// Only those that have not ended.
    History,
    Request(RequestKind),
    Hold,
    HardwareRepair,
    Validation,
    Maintenance,
    Policy,
    Rollout(Group),
    DeploymentPolicy(Group),
    ConfigMap(Owner),
    NodeWrightLease,
    NvSentinelDeployment,
    MaintenanceOperator,
}

/// Whose namespace a ConfigMap is in. Ours counts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Haulout,
    NodeWright,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

/// A resource version. Those of one kind only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

/// Versions are only ever compared, so the numbers are no part of a state that the model checker tells from another.
impl Hash for Version {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, Hash)]
pub enum Event<T> {
    ListBegins(Kind),
    Update(Update<T>),
    /// What the list has not shown has been deleted.
    ListEnds(Kind),
}

/// One version of one object.
#[derive(Clone, Debug, Hash)]
pub struct Update<T> {
    pub key: Key,
    pub version: Version,
    pub content: Content<T>,
}

#[derive(Clone, Debug, Hash)]
pub enum Content<T> {
    /// With the name of the node that it is about, if any.
    Present(Option<String>, Object<T>),
    /// Deleted, or of no further interest.
    Absent,
    /// Its last readable version stays in force.
    Unreadable(String),
}

#[derive(Clone, Debug, Hash)]
pub enum Object<T> {
    WorkPod(Box<WorkPod>),
    Incident(Option<Box<OpenIncident>>, Option<Box<PastIncident>>),
    History(Box<History>),
    Request(RequestKind, Box<Request>),
    /// By node.
    UserRequests(ClaimId, Vec<(String, UserRequest)>),
    /// One that the [`Cache`] keeps.
    Cached(T),
}

/// The driver's part of the index: the objects of which the planner reads only a part, or only what they come to
/// together. A node's faults, for one, follow from two reports, its policy's rules and its labels.
pub trait Cache {
    type Object;
    /// What a driver needs, beyond the decision, to build its requests.
    type Snapshot;

    /// Takes in a newer version of an object, or its deletion.
    fn set(&mut self, key: &Key, object: Option<Self::Object>, fleet: &mut Fleet);

    /// Tells the fleet whatever `set` has put off. No plan is made in between.
    fn flush(&mut self, fleet: &mut Fleet, now: Timestamp);

    fn snapshot(&self, decision: &Decision) -> Self::Snapshot;

    /// Whether the Node does not yet show the plan.
    fn needs_patch(snapshot: &Self::Snapshot) -> bool;
}

#[derive(Clone, Hash)]
pub struct Index<C> {
    pub fleet: Fleet,
    pub cache: C,
    pub recorder: Recorder,
    /// The nodes that each hold or validation request names.
    named_nodes: BTreeMap<ClaimId, BTreeSet<String>>,
    kinds: BTreeMap<Kind, Versions>,
}

#[derive(Clone, Default)]
struct Versions {
    objects: HashMap<Box<str>, Known>,
    /// The highest that the watch has delivered.
    watermark: Version,
    /// How many lists have begun.
    lists: u32,
    is_listed: bool,
}

/// See [`Version`].
impl Hash for Versions {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone)]
struct Known {
    version: Version,
    node: Option<Box<str>>,
    /// The latest list that had begun when it was last seen.
    seen_in: u32,
}

impl Key {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }

    pub(crate) fn of_request(id: &RequestId) -> Self {
        Self::new(Kind::Request(id.kind), &id.name)
    }

    pub(crate) fn of_user_request(claim: &ClaimId) -> Option<Self> {
        match claim {
            ClaimId::Hold(name) => Some(Self::new(Kind::Hold, name)),
            ClaimId::HardwareRepair(name) => Some(Self::new(Kind::HardwareRepair, name)),
            ClaimId::Maintenance(name) => Some(Self::new(Kind::Maintenance, name)),
            ClaimId::Validation(name) => Some(Self::new(Kind::Validation, name)),
            _ => None,
        }
    }
}

impl<C: Cache> Index<C> {
    pub fn new(fleet: Fleet, cache: C) -> Self {
        Self { fleet, cache, recorder: Recorder::default(), named_nodes: BTreeMap::new(), kinds: BTreeMap::new() }
    }

    pub fn kinds_listed(&self) -> usize {
        self.kinds.values().filter(|versions| versions.is_listed).count()
    }

    pub fn is_listed(&self, kind: Kind) -> bool {
        self.kinds.get(&kind).is_some_and(|versions| versions.is_listed)
    }

    pub fn version(&self, key: &Key) -> Option<Version> {
        Some(self.kinds.get(&key.kind)?.objects.get(&*key.name)?.version)
    }

    pub fn flush(&mut self, now: Timestamp) {
        self.cache.flush(&mut self.fleet, now);
        self.fleet.take_deleted().into_iter().for_each(|subject| self.recorder.note_deletion(subject));
    }

    pub fn handle_event(&mut self, event: Event<C::Object>) {
        match event {
            Event::ListBegins(kind) => self.kinds.entry(kind).or_default().lists += 1,
            Event::Update(update) => {
                let versions = self.kinds.entry(update.key.kind).or_default();
                versions.watermark = versions.watermark.max(update.version);
                if let Some(known) = versions.objects.get_mut(&*update.key.name) {
                    known.seen_in = versions.lists;
                    if known.version > update.version {
                        return;
                    }
                }
                self.store(update);
            }
            Event::ListEnds(kind) => {
                let versions = self.kinds.entry(kind).or_default();
                versions.is_listed = true;
                if kind == Kind::History && std::mem::take(&mut self.recorder.is_off) {
                    self.fleet.replan_all();
                }
                let unlisted = versions.objects.iter().filter(|(_, known)| known.seen_in != versions.lists);
                for key in unlisted.map(|(name, _)| Key::new(kind, &**name)).collect::<Vec<_>>() {
                    self.store(Update { key, version: Version::default(), content: Content::Absent });
                }
            }
        }
    }

    /// Takes in an object from the reply to a request, so that the next plan need not wait for the watch.
    pub fn learn(&mut self, update: Update<C::Object>) {
        // An unknown object from before the watermark has been deleted since.
        let watermark = || self.kinds.get(&update.key.kind).map(|versions| versions.watermark);
        if Some(update.version) > self.version(&update.key).or_else(watermark) {
            self.store(update);
        }
    }

    /// `None` once the node's pods are no longer watched.
    pub fn set_workloads(&mut self, node: &str, workloads: Option<Workloads>) {
        self.fleet.observe(node, |facts| {
            facts.refusals.retain(|pod, _| workloads.as_ref().is_some_and(|all| all.contains_key(pod)));
            facts.workloads = workloads;
        });
    }

    fn store(&mut self, Update { key, version, content }: Update<C::Object>) {
        let Versions { objects, lists, .. } = self.kinds.entry(key.kind).or_default();
        match content {
            Content::Unreadable(_) => {}
            Content::Absent => {
                if let Some(earlier) = objects.remove(&*key.name) {
                    self.forget(&key, earlier.node.as_deref());
                }
            }
            Content::Present(node, object) => {
                // A reply about an object that was known before a list began does not show that it is still there.
                let seen_in = objects.get(&*key.name).map_or(*lists, |known| known.seen_in);
                let known = Known { version, node: node.as_deref().map(Box::from), seen_in };
                match objects.insert(key.name.as_str().into(), known) {
                    Some(earlier) if earlier.version == version => return,
                    Some(earlier) if earlier.node.as_deref() != node.as_deref() => {
                        self.forget(&key, earlier.node.as_deref());
                    }
                    _ => {}
                }
                self.remember(key, version, node.as_deref(), object);
            }
        }
    }

    fn remember(&mut self, key: Key, version: Version, node: Option<&str>, object: Object<C::Object>) {
        let known = node.and_then(|node| self.fleet.facts(node));
        match object {
            // A kubelet reports each container's start and end, and most of that is no news.
            Object::WorkPod(pod) if known.is_some_and(|facts| facts.work_pods.get(&key.name) == Some(&pod)) => {}
            Object::WorkPod(pod) => self.observe(node, |facts| _ = facts.work_pods.insert(key.name, pod)),
            Object::Incident(open, past) => {
                // A closed incident is no reason to keep the facts of a node that has gone.
                let node = node.filter(|_| open.is_some() || known.is_some());
                self.fleet.set_past(&key.name, past.map(|past| *past));
                self.observe(node, |facts| _ = put(&mut facts.incidents, key.name, open.map(|open| *open)));
            }
            Object::History(history) => {
                if self.recorder.observe(StoredHistory { history: *history, version }) {
                    self.observe(node, |_| {});
                }
            }
            Object::Request(kind, request) => {
                self.observe(node, |facts| _ = facts.requests.insert(RequestId { kind, name: key.name }, *request));
            }
            Object::UserRequests(claim, user_requests) => self.set_user_requests(claim, user_requests),
            Object::Cached(object) => self.cache.set(&key, Some(object), &mut self.fleet),
        }
    }

    fn forget(&mut self, key: &Key, node: Option<&str>) {
        let name = key.name.clone();
        match key.kind {
            Kind::WorkPod => self.observe(node, |facts| _ = facts.work_pods.remove(&name)),
            Kind::Incident => {
                self.fleet.set_past(&name, None);
                self.observe(node, |facts| _ = facts.incidents.remove(&name));
            }
            Kind::History if node.is_some_and(|node| self.recorder.forget(node, &name)) => self.observe(node, |_| {}),
            Kind::History => {}
            Kind::Request(kind) => self.observe(node, |facts| _ = facts.requests.remove(&RequestId { kind, name })),
            Kind::Hold => self.set_user_requests(ClaimId::Hold(name), Vec::new()),
            Kind::HardwareRepair => self.set_user_requests(ClaimId::HardwareRepair(name), Vec::new()),
            Kind::Maintenance => self.set_user_requests(ClaimId::Maintenance(name), Vec::new()),
            Kind::Validation => self.set_user_requests(ClaimId::Validation(name), Vec::new()),
            _ => {
                self.cache.set(key, None, &mut self.fleet);
                // A decision whose reads missed the object waits for this, even if it changes no fact.
                self.observe(node, |_| {});
            }
        }
    }

    fn set_user_requests(&mut self, claim: ClaimId, mut user_requests: Vec<(String, UserRequest)>) {
        if matches!(claim, ClaimId::HardwareRepair(_)) {
            return self.fleet.set_hardware_repair(claim, user_requests.pop());
        }
        let nodes: BTreeSet<_> = user_requests.iter().map(|(node, _)| node.clone()).collect();
        for node in self.named_nodes.remove(&claim).into_iter().flatten().filter(|node| !nodes.contains(node)) {
            self.fleet.observe(&node, |facts| _ = facts.user_requests.remove(&claim));
        }
        for (node, request) in user_requests {
            self.recorder.note_release(&node, &claim, request.released_by.as_ref());
            if self.fleet.facts(&node).is_none_or(|facts| facts.user_requests.get(&claim) != Some(&request)) {
                self.fleet.observe(&node, |facts| _ = facts.user_requests.insert(claim.clone(), request));
            }
        }
        self.named_nodes.extend((!nodes.is_empty()).then_some((claim, nodes)));
    }

    fn observe(&mut self, node: Option<&str>, change: impl FnOnce(&mut Facts)) {
        if let Some(node) = node {
            self.fleet.observe(node, change);
        }
    }
}

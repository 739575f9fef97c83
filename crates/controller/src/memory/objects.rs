//! The API server's objects about one node.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::{
    ClaimId, Config, Delegate, Facts, Node, NodeState, Occupancy, PastIncident, RequestId, SlurmState,
};

use super::{Statuses, Stored};
use crate::{Content, Key, Kind, Object, Update, Version, Workloads, put};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Objects {
    /// Only the fields that stand for objects are used.
    pub facts: Facts,
    /// The Node's labels.
    pub statuses: Statuses,
    /// Every `Incident`, open or closed.
    pub history: BTreeMap<String, PastIncident>,
    /// The `NodeReport`: the faults that a person has cleared.
    pub cleared: Option<BTreeSet<String>>,
    versions: BTreeMap<Key, Version>,
}

/// The keys whose values differ.
pub(super) fn changed<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    let edited = new.iter().filter(|(key, value)| old.get(key) != Some(value)).map(|(key, _)| key);
    edited.chain(old.keys().filter(|key| !new.contains_key(key)))
}

/// Gives the node the labels that `state` records, in place of those that its own does.
pub fn relabel(node: &mut Node, state: &NodeState) {
    for (key, applied) in &node.state.record.labels {
        node.labels.remove(key);
        node.labels.extend(applied.previous.clone().map(|value| (key.clone(), value)));
    }
    node.labels.extend(state.record.labels.iter().map(|(key, applied)| (key.clone(), applied.value.clone())));
}

/// Another controller's resource that is named after its id, and whose condition has `status`.
pub fn delegate(id: &str, status: &str) -> Delegate {
    let (name, uid, status) = (id.to_owned(), id.to_owned(), status.to_owned());
    Delegate::Present { name, uid, leaving: false, status, message: String::new() }
}

impl Objects {
    pub fn node_version(&self) -> Option<Version> {
        self.versions.iter().find(|(key, _)| key.kind == Kind::Node).map(|(_, version)| *version)
    }

    pub(super) fn workloads(&self) -> Workloads {
        self.facts.workloads.clone().unwrap_or_default()
    }

    pub(super) fn delegate(&self, id: &str) -> Delegate {
        self.facts.delegates.get(id).cloned().unwrap_or(Delegate::Absent)
    }

    /// What a pod index finds: the stored occupancy, and whatever the workloads add to it.
    pub fn occupancy(&self, config: &Config) -> Occupancy {
        let (mut occupancy, selectors) = (self.facts.occupancy.clone(), config.protecting_selectors());
        for pod in self.facts.workloads.iter().flat_map(BTreeMap::values) {
            let job = pod.job.clone().filter(|_| pod.slurm != Some(SlurmState::Idle));
            occupancy.is_busy |= job.is_some();
            occupancy.has_slurm_worker |= pod.slurm.is_some();
            occupancy.jobs.extend(job);
            occupancy.protections.extend(pod.protection.map(|mark| mark.key));
            let selected = selectors.iter().filter(|selector| selector.matches(&pod.id.namespace, &pod.labels));
            occupancy.selected.extend(selected.map(|selector| (*selector).clone().into()));
        }
        occupancy
    }

    pub(super) fn changed_since(&self, old: &Self, node: &str) -> BTreeSet<Key> {
        let (before, after) = (&old.facts, &self.facts);
        let own = [
            (Kind::Node, (&before.node, &old.statuses) != (&after.node, &self.statuses)),
            (Kind::Health, before.health != after.health),
            (Kind::Report, old.cleared != self.cleared),
        ];
        let incidents = changed(&before.incidents, &after.incidents).chain(changed(&old.history, &self.history));
        let mut keys: BTreeSet<_> = own.into_iter().filter(|it| it.1).map(|(kind, _)| Key::new(kind, node)).collect();
        keys.extend(changed(&before.work_pods, &after.work_pods).map(|name| Key::new(Kind::WorkPod, name)));
        keys.extend(incidents.map(|name| Key::new(Kind::Incident, name)));
        keys.extend(changed(&before.requests, &after.requests).map(Key::of_request));
        keys.extend(changed(&before.user_requests, &after.user_requests).filter_map(Key::of_user_request));
        keys
    }

    /// Gives an object that has changed its new version.
    pub(super) fn stamp(&mut self, node: &str, key: Key, version: Version) -> Update<Stored> {
        let content = self.content(node, &key);
        put(&mut self.versions, key.clone(), matches!(content, Content::Present(..)).then_some(version));
        Update { key, version, content }
    }

    pub(super) fn read(&self, node: &str, is_wanted: impl Fn(&Key) -> bool) -> Vec<Update<Stored>> {
        let wanted = self.versions.iter().filter(|(key, _)| is_wanted(key));
        wanted.map(|(key, &version)| Update { key: key.clone(), version, content: self.content(node, key) }).collect()
    }

    fn content(&self, node: &str, Key { kind, name }: &Key) -> Content<Stored> {
        let Self { facts, statuses, history, cleared, .. } = self;
        let user_request = |claim| {
            let request = facts.user_requests.get(&claim)?.clone();
            Some(Object::UserRequests(claim, vec![(node.to_owned(), request)]))
        };
        let object = match *kind {
            Kind::Node => facts.node.clone().map(|node| Object::Cached(Stored::Node(node.into(), statuses.clone()))),
            Kind::Health => facts.health.clone().map(Stored::Health).map(Object::Cached),
            Kind::Report => cleared.clone().map(Stored::Report).map(Object::Cached),
            Kind::WorkPod => facts.work_pods.get(name).cloned().map(Object::WorkPod),
            Kind::Incident => match (facts.incidents.get(name), history.get(name)) {
                (None, None) => None,
                (open, past) => Some(Object::Incident(open.cloned().map(Box::new), past.cloned().map(Box::new))),
            },
            Kind::Request(kind) => {
                let request = facts.requests.get(&RequestId { kind, name: name.clone() });
                request.map(|request| Object::Request(kind, request.clone().into()))
            }
            Kind::Hold => user_request(ClaimId::Hold(name.clone())),
            Kind::HardwareRepair => user_request(ClaimId::HardwareRepair(name.clone())),
            Kind::Maintenance => user_request(ClaimId::Maintenance(name.clone())),
            Kind::Validation => user_request(ClaimId::Validation(name.clone())),
            _ => None,
        };
        object.map_or(Content::Absent, |object| Content::Present(Some(node.to_owned()), object))
    }
}

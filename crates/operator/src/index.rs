//! What the operator knows of the cluster. It never goes back to an older version of an object.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use haulout_api::FleetPolicy;
use haulout_health::{Fault, Health};
use haulout_k8s::fleet_policy::CompiledPolicy;
use haulout_k8s::node::{Assessment, Reports, Surface};
use haulout_planner::{Ask, ClaimId, Facts, Fleet, Node, RequestId, RolloutKey, Shared};
use tracing::warn;

use crate::catalog::Catalog;
use crate::pools::Pools;
use crate::watch::{Change, Content, Fact, Failure, Kind, Place, Update};

pub struct Index {
    pub fleet: Fleet,
    pub surfaces: BTreeMap<String, Box<Surface>>,
    /// Each [`Surface::machine`], with a node that names it.
    machines: BTreeSet<(String, String)>,
    pub reports: BTreeMap<String, Arc<Reports>>,
    /// Each node's faults in full, as its policy sees them.
    pub events: BTreeMap<String, Shared<Health>>,
    /// Nodes whose reports, policy or Node have changed since.
    unassessed: BTreeSet<String>,
    pub pools: Pools,
    rival_repairers: BTreeSet<String>,
    /// The nodes that each hold or validation request names.
    asked: BTreeMap<ClaimId, BTreeSet<String>>,
    pub catalog: Catalog,
    mirrors: BTreeMap<Kind, Mirror>,
}

/// An occurrence that the index did not have before.
pub struct NewFault {
    pub node: String,
    pub fault: Fault,
    /// Each of its policy's rules, by name.
    pub evaluations: Vec<(String, Result<bool, String>)>,
}

#[derive(Default)]
struct Mirror {
    objects: HashMap<Box<str>, Known>,
    /// The highest version that the watch has delivered.
    watermark: u64,
    /// How many lists have begun.
    lists: u32,
    listed: bool,
}

struct Known {
    version: u64,
    node: Option<Box<str>>,
    /// The latest list that had begun when it was last seen. What a list does not show has been deleted.
    seen_in: u32,
}

impl Index {
    pub fn new(fleet: Fleet) -> Self {
        Self {
            fleet,
            surfaces: BTreeMap::new(),
            machines: BTreeSet::new(),
            reports: BTreeMap::new(),
            events: BTreeMap::new(),
            unassessed: BTreeSet::new(),
            pools: Pools::default(),
            rival_repairers: BTreeSet::new(),
            asked: BTreeMap::new(),
            catalog: Catalog::default(),
            mirrors: BTreeMap::new(),
        }
    }

    pub fn kinds_listed(&self) -> usize {
        self.mirrors.values().filter(|mirror| mirror.listed).count()
    }

    pub fn watched(&mut self, change: Change) {
        match change {
            Change::ListBegins(kind) => self.mirrors.entry(kind).or_default().lists += 1,
            Change::Update(update) => {
                let mirror = self.mirrors.entry(update.kind).or_default();
                if let Some(known) = mirror.objects.get_mut(&*update.name) {
                    known.seen_in = mirror.lists;
                }
                mirror.watermark = mirror.watermark.max(update.version);
                if mirror.objects.get(&*update.name).is_none_or(|known| known.version <= update.version) {
                    self.store(update);
                }
            }
            Change::Failed(failure) => {
                let Failure { plural, error, .. } = *failure;
                warn!(%error, "cannot watch {plural}; if they are not found, run `haulout crds | kubectl apply -f -`");
            }
            Change::ListEnds(kind) => {
                let mirror = self.mirrors.entry(kind).or_default();
                mirror.listed = true;
                let unlisted = mirror.objects.iter().filter(|(_, known)| known.seen_in != mirror.lists);
                for name in unlisted.map(|(name, _)| name.to_string()).collect::<Vec<_>>() {
                    self.store(Update { kind, name, version: 0, content: Content::Absent });
                }
            }
        }
    }

    /// Takes in the answer to a request of ours, so that the next plan need not wait for the watch.
    pub fn learned(&mut self, update: Update) {
        let mirror = self.mirrors.entry(update.kind).or_default();
        // An unknown object from before the watermark has been deleted since.
        let latest = mirror.objects.get(&*update.name).map_or(mirror.watermark, |known| known.version);
        if update.version > latest {
            self.store(update);
        }
    }

    fn store(&mut self, Update { kind, name, version, content }: Update) {
        let Mirror { objects, lists, .. } = self.mirrors.entry(kind).or_default();
        // An answer about an object that was known before a list began does not show that it is still there.
        let seen_in = objects.get(&*name).map_or(*lists, |known| known.seen_in);
        let (node, fact) = match content {
            Content::Present(node, fact) => (node, Some(fact)),
            Content::Absent => (None, None),
            Content::Unreadable(error) => {
                warn!(?kind, name, error, "cannot read this object, so its last readable version stays in force");
                return;
            }
        };
        let earlier = match fact {
            Some(_) => {
                objects.insert(name.as_str().into(), Known { version, node: node.as_deref().map(Box::from), seen_in })
            }
            None => objects.remove(&*name),
        };
        if earlier.as_ref().is_some_and(|earlier| earlier.version == version && fact.is_some()) {
            return;
        }
        if let Some(earlier) = earlier.filter(|earlier| fact.is_none() || earlier.node.as_deref() != node.as_deref()) {
            self.forget(kind, &name, earlier.node.as_deref());
        }
        if let Some(fact) = fact {
            self.remember(kind, name, node.as_deref(), fact);
        }
    }

    pub fn policy_of(&self, node: &str) -> Option<&Arc<CompiledPolicy>> {
        let labels = &self.fleet.facts(node)?.node.as_ref()?.labels;
        self.pools.in_force(&self.fleet.config().policy_for(labels)?.name)
    }

    /// Puts every changed report before its node's policy. No plan may be made while one is outstanding.
    pub fn assess(&mut self) -> Vec<NewFault> {
        let mut news = Vec::new();
        for name in std::mem::take(&mut self.unassessed) {
            let (node, policy) = (self.fleet.facts(&name).and_then(|facts| facts.node.as_ref()), self.policy_of(&name));
            let known = node.zip(self.surfaces.get(&name)).zip(self.reports.get(&name));
            let found =
                known.and_then(|((node, surface), reports)| reports.assess(node, surface, policy.map(Arc::as_ref)));
            let rules = policy.and_then(|policy| policy.spec.faults.rules.as_ref()).into_iter().flatten();
            let rules: Vec<_> = rules.map(|rule| rule.name.clone()).collect();

            let earlier = self.events.remove(&name).unwrap_or_default();
            let health = found.map(|Assessment { health, events, mut evaluations }| {
                for fault in
                    events.faults.iter().filter(|fault| earlier.faults.iter().all(|known| known.id != fault.id))
                {
                    let evaluations =
                        rules.iter().cloned().zip(evaluations.remove(&fault.id).into_iter().flatten()).collect();
                    news.push(NewFault { node: name.clone(), fault: fault.clone(), evaluations });
                }
                self.events.entry(name.clone()).insert_entry(events.into()).get_mut().share();
                health
            });
            // Conditions and incidents show more of a report than the planner reads.
            let is_restated = self.events.get(&name).is_some_and(|events| *events != earlier);
            if self.fleet.facts(&name).is_some_and(|facts| is_restated || facts.health != health) {
                self.fleet.observe(&name, |facts| facts.health = health);
            }
            if self.reports.get(&name).is_some_and(|reports| **reports == Reports::default()) {
                self.reports.remove(&name);
            }
        }
        news
    }

    /// Another Node whose provider ID names the same machine as that of `node`.
    pub fn twin_of(&self, node: &str) -> Option<&String> {
        let id = &self.surfaces.get(node)?.machine();
        let sharing = self.machines.range((id.clone(), String::new())..).take_while(|(other, _)| other == id);
        sharing.map(|(_, name)| name).find(|name| *name != node)
    }

    /// The known surface, if this version of the Node calls for no new plan, as after a heartbeat or a relist.
    ///
    /// A write in flight is guarded by the version before, so it will be refused and must be planned again.
    fn unchanged(&mut self, node: &Node, surface: &Surface) -> Option<&mut Surface> {
        let is_same = self.fleet.facts(&node.name)?.node.as_ref() == Some(node) && !self.fleet.is_acting_on(&node.name);
        self.surfaces.get_mut(&node.name).map(Box::as_mut).filter(|known| {
            is_same && **known == Surface { resource_version: known.resource_version.clone(), ..surface.clone() }
        })
    }

    fn set_surface(&mut self, node: &str, surface: Option<Surface>) {
        if let Some(earlier) = self.surfaces.remove(node) {
            self.machines.remove(&(earlier.machine(), node.to_owned()));
        }
        let Some(surface) = surface else { return };
        self.machines.extend((!surface.provider_id.is_empty()).then(|| (surface.machine(), node.to_owned())));
        self.surfaces.insert(node.to_owned(), Box::new(surface));
    }

    fn reports_mut(&mut self, node: &str) -> &mut Reports {
        self.unassessed.insert(node.to_owned());
        Arc::make_mut(self.reports.entry(node.to_owned()).or_default())
    }

    fn set_policy(&mut self, name: &str, object: Option<FleetPolicy>) {
        if self.pools.set_policy(name, object) {
            self.fleet.set_policy(name, self.pools.in_force(name).map(|compiled| compiled.policy.clone()));
            self.unassessed.extend(self.reports.keys().cloned());
        }
    }

    fn set_rival_repairer(&mut self, name: String, is_running: bool) {
        if !is_running {
            self.rival_repairers.remove(&name);
        } else if self.rival_repairers.insert(name.clone()) {
            warn!(deployment = name, "NVSentinel is running, so faults are only observed; scale it to zero");
        }
        self.fleet.set_rival_repairer(self.rival_repairers.first().cloned());
    }

    fn set_asks(&mut self, claim: ClaimId, asks: Vec<(String, Ask)>) {
        let nodes: BTreeSet<_> = asks.iter().map(|(node, _)| node.clone()).collect();
        for node in self.asked.remove(&claim).into_iter().flatten().filter(|node| !nodes.contains(node)) {
            self.fleet.observe(&node, |facts| _ = facts.asks.remove(&claim));
        }
        for (node, ask) in asks {
            if self.fleet.facts(&node).is_none_or(|facts| facts.asks.get(&claim) != Some(&ask)) {
                self.fleet.observe(&node, |facts| _ = facts.asks.insert(claim.clone(), ask));
            }
        }
        self.asked.extend((!nodes.is_empty()).then_some((claim, nodes)));
    }

    fn observe(&mut self, node: Option<&str>, change: impl FnOnce(&mut Facts)) {
        if let Some(node) = node {
            self.fleet.observe(node, change);
        }
    }

    pub fn remember(&mut self, kind: Kind, name: String, node: Option<&str>, fact: Fact) {
        match fact {
            Fact::Node(decoded) => {
                let (decoded, surface) = *decoded;
                if let Some(known) = self.unchanged(&decoded, &surface) {
                    known.resource_version = surface.resource_version;
                    return;
                }
                self.observe(node, |facts| facts.node = Some(decoded));
                self.set_surface(&name, Some(surface));
                self.unassessed.insert(name);
            }
            Fact::Health(report) => self.reports_mut(&name).agent = Some(*report),
            Fact::Report(report) => self.reports_mut(&name).elsewhere = Some(report),
            Fact::WorkPod(pod) => {
                // A kubelet reports each container's start and end, and most of that is no news.
                let node =
                    node.filter(|node| self.fleet.facts(node).is_none_or(|it| it.work_pods.get(&name) != Some(&pod)));
                self.observe(node, |facts| _ = facts.work_pods.insert(name, pod));
            }
            Fact::Incident(open, past) => {
                self.fleet.set_past(&name, past.map(|past| *past));
                // A closed incident is no reason to keep the facts of a node that has gone.
                let node = node.filter(|node| open.is_some() || self.fleet.facts(node).is_some());
                self.observe(node, |facts| match open {
                    Some(open) => _ = facts.incidents.insert(name, *open),
                    None => _ = facts.incidents.remove(&name),
                });
            }
            Fact::Request(kind, request) => {
                self.observe(node, |facts| _ = facts.requests.insert(RequestId { kind, name }, *request))
            }
            Fact::Asks(claim, asks) => self.set_asks(claim, asks),
            Fact::Policy(policy) => self.set_policy(&name, Some(*policy)),
            Fact::Breaker(breaker) if kind == Kind::Config(Place::Ours) => self.pools.set_latch(&name, Some(breaker)),
            Fact::Breaker(_) => {}
            Fact::RivalRepairer(_) => self.set_rival_repairer(name, true),
            Fact::Rollout(rollout) => self.catalog.set_rollout(rollout.key(), Some(*rollout)),
            Fact::Deployment(group, policy) => self.catalog.set_policy(group, &name, Some(*policy)),
            Fact::Config(config) => {
                let place = if let Kind::Config(place) = kind { place } else { Place::Ours };
                self.catalog.set_config(place, &name, Some(config));
            }
            Fact::Rival(until) => self.catalog.set_lease(&name, Some(until)),
        }
    }

    fn forget(&mut self, kind: Kind, name: &str, node: Option<&str>) {
        match kind {
            Kind::Node => {
                self.set_surface(name, None);
                self.unassessed.insert(name.to_owned());
                self.observe(node, |facts| facts.node = None);
            }
            Kind::Health => self.reports_mut(name).agent = None,
            Kind::Report => self.reports_mut(name).elsewhere = None,
            Kind::WorkPod => self.observe(node, |facts| _ = facts.work_pods.remove(name)),
            Kind::Incident => {
                self.fleet.set_past(name, None);
                self.observe(node, |facts| _ = facts.incidents.remove(name));
            }
            Kind::Request(kind) => {
                self.observe(node, |facts| _ = facts.requests.remove(&RequestId { kind, name: name.to_owned() }))
            }
            Kind::Hold => self.set_asks(ClaimId::Hold(name.to_owned()), Vec::new()),
            Kind::Validation => self.set_asks(ClaimId::Validation(name.to_owned()), Vec::new()),
            Kind::Policy => self.set_policy(name, None),
            Kind::RivalRepairer => self.set_rival_repairer(name.to_owned(), false),
            Kind::Rollout(group) => self.catalog.set_rollout(RolloutKey { group, name: name.to_owned() }, None),
            Kind::Deployment(group) => self.catalog.set_policy(group, name, None),
            Kind::Config(place) => {
                self.catalog.set_config(place, name, None);
                if place == Place::Ours {
                    self.pools.set_latch(name, None);
                }
            }
            Kind::Rival => self.catalog.set_lease(name, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use haulout_api::NodeHealth;
    use haulout_planner::Urgency;
    use jiff::Timestamp;
    use k8s_openapi::api::core::v1 as k8s;
    use serde_json::{Value, json};

    use super::*;
    use crate::watch::Watched;

    /// Whether the node is planned again after this object has come by its watch.
    fn replans<K: Watched>(index: &mut Index, version: u32, spec: Value) -> bool {
        let metadata = json!({"name": "gpu-1", "uid": "one", "resourceVersion": version.to_string()});
        let object: K = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        index.watched(Change::Update(object.into_update()));
        index.assess();
        let decision = index.fleet.next_decision(Timestamp::UNIX_EPOCH, Urgency::Planned);
        decision.map(|decision| index.fleet.applied(decision)).is_some()
    }

    #[test]
    fn a_node_is_planned_again_for_news_and_for_nothing_else() {
        let index = &mut Index::new(Fleet::default());
        let report = |checks| json!({"nodeUID": "one", "bootID": "boot", "faults": [], "checks": checks});
        assert!(replans::<k8s::Node>(index, 1, json!({})));
        assert!(replans::<NodeHealth>(index, 2, report(json!(["Memory"]))));
        assert!(!replans::<k8s::Node>(index, 3, json!({})));
        assert!(!replans::<NodeHealth>(index, 4, report(json!(["Memory"]))));
        assert!(replans::<NodeHealth>(index, 5, report(json!(["Memory", "Power"]))));
        assert!(replans::<k8s::Node>(index, 6, json!({"unschedulable": true})));
    }
}

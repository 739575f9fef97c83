//! What the operator knows of the cluster. It never goes back to an older version of an object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_api::node::{self, Surface};
use haulout_core::{Facts, Fleet, RolloutKey};
use haulout_health::Health;
use tracing::warn;

use crate::catalog::Catalog;
use crate::watch::{Change, Content, Fact, Kind, Place, Update};

pub struct Index {
    pub fleet: Fleet,
    pub surfaces: BTreeMap<String, Surface>,
    pub reports: BTreeMap<String, Arc<Health>>,
    pub catalog: Catalog,
    mirrors: BTreeMap<Kind, Mirror>,
}

#[derive(Default)]
struct Mirror {
    objects: BTreeMap<String, Known>,
    /// The highest version that the watch has delivered.
    watermark: u64,
    /// During a list, the objects that it has not shown yet.
    unlisted: BTreeSet<String>,
    listed: bool,
}

struct Known {
    version: u64,
    node: Option<String>,
}

impl Index {
    pub fn new(fleet: Fleet) -> Self {
        Self {
            fleet,
            surfaces: BTreeMap::new(),
            reports: BTreeMap::new(),
            catalog: Catalog::default(),
            mirrors: BTreeMap::new(),
        }
    }

    pub fn kinds_listed(&self) -> usize {
        self.mirrors.values().filter(|mirror| mirror.listed).count()
    }

    pub fn watched(&mut self, change: Change) {
        match change {
            Change::ListBegins(kind) => {
                let mirror = self.mirrors.entry(kind).or_default();
                mirror.unlisted = mirror.objects.keys().cloned().collect();
            }
            Change::Update(update) => {
                let mirror = self.mirrors.entry(update.kind).or_default();
                mirror.unlisted.remove(&update.name);
                mirror.watermark = mirror.watermark.max(update.version);
                if mirror.objects.get(&update.name).is_none_or(|known| known.version <= update.version) {
                    self.store(update);
                }
            }
            Change::ListEnds(kind) => {
                let mirror = self.mirrors.entry(kind).or_default();
                mirror.listed = true;
                for name in std::mem::take(&mut mirror.unlisted) {
                    self.store(Update { kind, name, version: 0, content: Content::Absent });
                }
            }
        }
    }

    /// Takes in the answer to a request of ours, so that the next plan need not wait for the watch.
    pub fn learned(&mut self, update: Update) {
        let mirror = self.mirrors.entry(update.kind).or_default();
        // An unknown object from before the watermark has been deleted since.
        let latest = mirror.objects.get(&update.name).map_or(mirror.watermark, |known| known.version);
        if update.version > latest {
            self.store(update);
        }
    }

    fn store(&mut self, Update { kind, name, version, content }: Update) {
        let objects = &mut self.mirrors.entry(kind).or_default().objects;
        let (node, fact) = match content {
            Content::Present(node, fact) => (node, Some(fact)),
            Content::Absent => (None, None),
            Content::Unreadable(error) => {
                warn!(?kind, name, error, "cannot read this object, so its last readable version stays in force");
                return;
            }
        };
        let earlier = match fact {
            Some(_) => objects.insert(name.clone(), Known { version, node: node.clone() }),
            None => objects.remove(&name),
        };
        if earlier.as_ref().is_some_and(|earlier| earlier.version == version && fact.is_some()) {
            return;
        }
        if let Some(earlier) = earlier.filter(|earlier| fact.is_none() || earlier.node != node) {
            self.forget(kind, &name, earlier.node.as_deref());
        }
        if let Some(fact) = fact {
            self.remember(kind, name, node.as_deref(), fact);
        }
    }

    fn observe(&mut self, node: Option<&str>, change: impl FnOnce(&mut Facts)) {
        if let Some(node) = node {
            self.fleet.observe(node, change);
        }
    }

    fn remember(&mut self, kind: Kind, name: String, node: Option<&str>, fact: Fact) {
        match fact {
            Fact::Node(decoded) => {
                let (decoded, surface) = *decoded;
                self.surfaces.insert(name, surface);
                self.observe(node, |facts| facts.node = Some(decoded));
            }
            Fact::Health(report) => {
                self.observe(node, |facts| facts.health = Some(node::to_health(&report)));
                self.reports.insert(name, Arc::new(report.health));
            }
            Fact::WorkPod(pod) => self.observe(node, |facts| _ = facts.work_pods.insert(name, pod)),
            Fact::Incident(incident) => self.observe(node, |facts| _ = facts.incidents.insert(name, incident)),
            Fact::Reboot(request) => self.observe(node, |facts| _ = facts.reboots.insert(name, request)),
            Fact::Policy(policy) => self.fleet.set_policy(&name, Some(policy)),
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
                self.surfaces.remove(name);
                self.observe(node, |facts| facts.node = None);
            }
            Kind::Health => {
                self.reports.remove(name);
                self.observe(node, |facts| facts.health = None);
            }
            Kind::WorkPod => self.observe(node, |facts| _ = facts.work_pods.remove(name)),
            Kind::Incident => self.observe(node, |facts| _ = facts.incidents.remove(name)),
            Kind::Reboot => self.observe(node, |facts| _ = facts.reboots.remove(name)),
            Kind::Policy => self.fleet.set_policy(name, None),
            Kind::Rollout(group) => self.catalog.set_rollout(RolloutKey { group, name: name.to_owned() }, None),
            Kind::Deployment(group) => self.catalog.set_policy(group, name, None),
            Kind::Config(place) => self.catalog.set_config(place, name, None),
            Kind::Rival => self.catalog.set_lease(name, None),
        }
    }
}

//! The objects of which the planner reads only a part, or only what they come to together.

mod catalog;
mod pools;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_api::FleetPolicy;
use haulout_controller::{Cache, Decision, Fleet, Key, Kind, Owner};
use haulout_health::{Fault, Health};
use haulout_planner::{ClaimId, Config, GpuSet, Node, RolloutKey, Shared};
use jiff::Timestamp;
use kube::api::ObjectMeta;
use tracing::warn;

pub use self::catalog::Catalog;
pub use self::pools::Pools;
use crate::fleet_policy::CompiledPolicy;
use crate::node::{self, Assessment, NodeMetadata, NodePatch, Reports};
use crate::rollout::RolloutObject;
use crate::watch::Decoded;

pub type Index = haulout_controller::Index<ObjectCache>;

#[derive(Default)]
pub struct ObjectCache {
    pub metadata: BTreeMap<String, Box<NodeMetadata>>,
    /// Each [`NodeMetadata::machine`], with a node that names it.
    machines: BTreeSet<(String, String)>,
    pub reports: BTreeMap<String, Box<Reports>>,
    /// Each node's faults in full, as its policy sees them.
    pub events: BTreeMap<String, Shared<Health>>,
    /// Nodes whose reports, policy or Node have changed since.
    unassessed: BTreeSet<String>,
    pub pools: Pools,
    nvsentinels: BTreeSet<String>,
    maintenance_operators: BTreeSet<String>,
    pub catalog: Catalog,
    /// Since its reader last took them.
    pub new_faults: Vec<NewFault>,
    pub changed_rollouts: BTreeSet<String>,
    pub rollout_histories: node::history::Changes,
}

/// What a decision's requests are built from, as it was when the plan was made.
pub struct Snapshot {
    pub patches: Vec<NodePatch>,
    pub policy: Option<Arc<CompiledPolicy>>,
    pub health: Option<Shared<Health>>,
    pub rollouts: BTreeMap<ClaimId, Arc<RolloutObject>>,
    pub provider_id: String,
    pub system_uuid: String,
    /// Another Node that says that it is the same machine.
    pub twin: Option<String>,
}

/// An occurrence that the index did not have before.
pub struct NewFault {
    pub node: String,
    pub fault: Fault,
    /// Each of its policy's rules, by name.
    pub evaluations: Vec<(String, Result<bool, String>)>,
}

impl Cache for ObjectCache {
    type Object = Decoded;
    type Snapshot = Snapshot;

    fn set(&mut self, Key { kind, name }: &Key, object: Option<Decoded>, fleet: &mut Fleet) {
        let owner = if let Kind::ConfigMap(owner) = *kind { owner } else { Owner::Haulout };
        match (object, *kind) {
            (Some(Decoded::Node(node)), _) => self.set_node(name, Some(node::decode(*node)), fleet),
            (None, Kind::Node) => self.set_node(name, None, fleet),
            (Some(Decoded::Health(report, gpus)), _) => self.reports_mut(name).set_agent(Some(*report), gpus),
            (None, Kind::Health) => self.reports_mut(name).set_agent(None, GpuSet::default()),
            (Some(Decoded::Report(report)), _) => self.reports_mut(name).elsewhere = Some(report),
            (None, Kind::Report) => self.reports_mut(name).elsewhere = None,
            (Some(Decoded::Policy(policy)), _) => self.set_policy(name, Some(*policy), fleet),
            (None, Kind::Policy) => self.set_policy(name, None, fleet),
            (Some(Decoded::Rollout(rollout)), _) => self.catalog.set_rollout(rollout.key(), Some(*rollout)),
            (None, Kind::Rollout(group)) => self.catalog.set_rollout(RolloutKey { group, name: name.clone() }, None),
            (Some(Decoded::Deployment(group, policy)), _) => self.catalog.set_policy(group, name, Some(*policy)),
            (None, Kind::DeploymentPolicy(group)) => self.catalog.set_policy(group, name, None),
            (Some(Decoded::Config(config)), _) => self.catalog.set_config(owner, name, Some(config)),
            (Some(Decoded::Breaker(breaker)), _) if owner == Owner::Haulout => {
                self.pools.set_breaker_state(name, Some(breaker))
            }
            (Some(Decoded::Revisions(stored)), _) if owner == Owner::Haulout => {
                self.catalog.set_revisions(name, Some(*stored))
            }
            (None, Kind::ConfigMap(_)) => {
                self.catalog.set_config(owner, name, None);
                if owner == Owner::Haulout {
                    self.pools.set_breaker_state(name, None);
                    self.catalog.set_revisions(name, None);
                }
            }
            (Some(Decoded::OtherOperator(until)), _) => self.catalog.set_lease(name, Some(until)),
            (None, Kind::NodeWrightLease) => self.catalog.set_lease(name, None),
            (object, Kind::NvSentinelDeployment) => self.set_nvsentinel(name, object.is_some(), fleet),
            (object, Kind::MaintenanceOperator) => {
                let running = &mut self.maintenance_operators;
                _ = if object.is_some() { running.insert(name.clone()) } else { running.remove(name) };
                fleet.set_maintenance_operator(running.first().cloned());
            }
            _ => {}
        }
    }

    fn flush(&mut self, fleet: &mut Fleet, now: Timestamp) {
        self.assess(fleet);
        self.pools.flush(fleet, now);
        self.changed_rollouts.extend(self.catalog.flush(fleet, now));
    }

    fn snapshot(&self, Decision { node: name, facts, plan, now, .. }: &Decision) -> Snapshot {
        let (meta, health) = (self.metadata.get(name), self.events.get(name));
        let rollouts = plan.reasons.keys().filter(|_| !plan.effects.is_empty()).filter_map(|claim| match claim {
            ClaimId::Rollout(name) | ClaimId::Verification(name) => {
                Some((claim.clone(), Arc::clone(self.catalog.active(name)?)))
            }
            _ => None,
        });
        let (provider_id, system_uuid) =
            meta.map(|it| (it.provider_id.clone(), it.system_uuid.clone())).unwrap_or_default();
        let is_ready = facts.node.as_ref().is_some_and(|node| node.ready);
        Snapshot {
            patches: meta.map(|it| node::patches(facts, it, health.map(|it| &**it), plan, *now)).unwrap_or_default(),
            policy: facts.node.as_ref().and_then(|node| self.policy_of(node, &facts.config)).cloned(),
            health: health.cloned(),
            rollouts: rollouts.collect(),
            twin: self.twin_of(name, is_ready).cloned(),
            provider_id,
            system_uuid,
        }
    }

    fn needs_patch(snapshot: &Snapshot) -> bool {
        !snapshot.patches.is_empty()
    }
}

impl ObjectCache {
    /// The Node's name, labels and annotations.
    pub fn metadata(&self, node: &Node) -> ObjectMeta {
        let meta = self.metadata.get(&node.name).into_iter();
        let annotations = meta.flat_map(|it| it.annotations.iter().chain(it.other_annotations.iter()));
        ObjectMeta {
            name: Some(node.name.clone()),
            labels: Some(node.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect()),
            annotations: Some(annotations.map(|(key, value)| (key.clone(), value.clone())).collect()),
            ..ObjectMeta::default()
        }
    }

    fn policy_of(&self, node: &Node, config: &Config) -> Option<&Arc<CompiledPolicy>> {
        self.pools.in_force(&config.policy_for(&node.labels)?.name)
    }

    /// Puts every changed report before its node's policy.
    fn assess(&mut self, fleet: &mut Fleet) {
        for name in std::mem::take(&mut self.unassessed) {
            let node = fleet.facts(&name).and_then(|facts| facts.node.as_ref());
            let policy = node.and_then(|node| self.policy_of(node, fleet.config()));
            let none = Reports::default();
            let (known, reports) = (node.zip(self.metadata.get(&name)), self.reports.get(&name).map_or(&none, |it| it));
            let found = known.and_then(|(node, meta)| reports.assess(node, meta, policy.map(Arc::as_ref)));
            let rules = policy.and_then(|policy| policy.spec.faults.rules.as_ref()).into_iter().flatten();
            let rules: Vec<_> = rules.map(|rule| rule.name.clone()).collect();

            let earlier = self.events.remove(&name).unwrap_or_default();
            let health = found.map(|Assessment { health, events, mut evaluations }| {
                for fault in
                    events.faults.iter().filter(|fault| earlier.faults.iter().all(|known| known.id != fault.id))
                {
                    let evaluations =
                        rules.iter().cloned().zip(evaluations.remove(&fault.id).into_iter().flatten()).collect();
                    self.new_faults.push(NewFault { node: name.clone(), fault: fault.clone(), evaluations });
                }
                self.events.entry(name.clone()).insert_entry(events.into()).get_mut().share();
                health
            });
            // Conditions and incidents show more of a report than the planner reads.
            let is_restated = self.events.get(&name).is_some_and(|events| *events != earlier);
            if fleet.facts(&name).is_some_and(|facts| is_restated || facts.health != health) {
                fleet.observe(&name, |facts| facts.health = health);
            }
            if self.reports.get(&name).is_some_and(|reports| **reports == Reports::default()) {
                self.reports.remove(&name);
            }
        }
    }

    /// Another Node that says that it is the same machine as `node`.
    fn twin_of(&self, node: &str, is_ready: bool) -> Option<&String> {
        let [provider_id, uuid] = self.metadata.get(node)?.machine_keys();
        // Cloned machines share a UUID, so that alone says something only of a Node that may be stale.
        [provider_id].into_iter().chain((!is_ready).then_some(uuid)).find_map(|id| {
            let sharing = self.machines.range((id.clone(), String::new())..).take_while(|(other, _)| *other == id);
            sharing.map(|(_, name)| name).find(|name| *name != node)
        })
    }

    fn set_node(&mut self, name: &str, decoded: Option<(Node, NodeMetadata)>, fleet: &mut Fleet) {
        let (node, meta) = decoded.unzip();
        // A heartbeat or a relist calls for no new plan.
        if let Some((known, meta)) = self.metadata.get_mut(name).zip(meta.as_ref()) {
            known.resource_version.clone_from(&meta.resource_version);
            if **known == *meta && fleet.facts(name).is_some_and(|facts| facts.node == node) {
                return;
            }
        }
        self.rollout_histories.note(name, self.metadata.get(name).map(Box::as_ref), meta.as_ref());
        fleet.set_node(name, node);
        self.unassessed.insert(name.to_owned());
        if let Some(earlier) = self.metadata.remove(name) {
            earlier.machine_keys().into_iter().for_each(|id| _ = self.machines.remove(&(id, name.to_owned())));
        }
        let Some(meta) = meta else { return };
        self.machines
            .extend(meta.machine_keys().into_iter().filter(|id| !id.is_empty()).map(|id| (id, name.to_owned())));
        self.metadata.insert(name.to_owned(), Box::new(meta));
    }

    fn reports_mut(&mut self, node: &str) -> &mut Reports {
        self.unassessed.insert(node.to_owned());
        self.reports.entry(node.to_owned()).or_default()
    }

    fn set_policy(&mut self, name: &str, object: Option<FleetPolicy>, fleet: &mut Fleet) {
        if self.pools.set_policy(name, object) {
            fleet.set_policy(name, self.pools.in_force(name).map(|compiled| compiled.policy.clone()));
            self.unassessed.extend(self.reports.keys().chain(self.events.keys()).cloned());
        }
    }

    fn set_nvsentinel(&mut self, name: &str, is_running: bool, fleet: &mut Fleet) {
        if !is_running {
            self.nvsentinels.remove(name);
        } else if self.nvsentinels.insert(name.to_owned()) {
            warn!(deployment = name, "NVSentinel is running, so faults are only observed; scale it to zero");
        }
        fleet.set_nvsentinel(self.nvsentinels.first().cloned());
    }
}

#[cfg(test)]
mod tests {
    use haulout_api::NodeHealth;
    use haulout_planner::Urgency;
    use serde_json::{Value, json};

    use super::*;
    use crate::node::NodeObject;
    use crate::watch::{Event, Watched};

    /// Whether the node is planned again after this object has come by its watch.
    fn replans<K: Watched>(index: &mut Index, version: u32, spec: Value) -> bool {
        let metadata = json!({"name": "gpu-1", "uid": "one", "resourceVersion": version.to_string()});
        let object: K = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        index.handle_event(Event::Update(object.into_update()));
        index.flush(Timestamp::UNIX_EPOCH);
        let decision = index.fleet.next_decision(Timestamp::UNIX_EPOCH, Urgency::Planned);
        decision.map(|decision| index.fleet.applied(&decision)).is_some()
    }

    #[test]
    fn a_stale_node_is_the_twin_of_its_machines_new_one_whatever_their_provider_ids() {
        for (stale, new) in [("k3s://old", "k3s://new"), ("", "metal3://new"), ("", "")] {
            let index = &mut Index::new(Fleet::default(), ObjectCache::default());
            for (name, id) in [("old", stale), ("new", new)] {
                let status = json!({"nodeInfo": {"systemUUID": "4c4c4544-0042-3510-8054-b4c04f4d3733"}});
                let metadata = json!({"name": name, "uid": name, "resourceVersion": "1"});
                let node = json!({"metadata": metadata, "spec": {"providerID": id}, "status": status});
                index.handle_event(Event::Update(serde_json::from_value::<NodeObject>(node).unwrap().into_update()));
            }
            assert_eq!(index.cache.twin_of("old", false).unwrap(), "new");
            assert_eq!(index.cache.twin_of("new", true), None);
        }
    }

    #[test]
    fn a_node_is_planned_again_for_news_and_for_nothing_else() {
        let index = &mut Index::new(Fleet::default(), ObjectCache::default());
        let report = |checks| json!({"nodeUID": "one", "bootID": "boot", "faults": [], "checks": checks});
        assert!(replans::<NodeObject>(index, 1, json!({})));
        assert!(replans::<NodeHealth>(index, 2, report(json!(["Memory"]))));
        assert!(!replans::<NodeObject>(index, 3, json!({})));
        assert!(!replans::<NodeHealth>(index, 4, report(json!(["Memory"]))));
        assert!(replans::<NodeHealth>(index, 5, report(json!(["Memory", "Power"]))));
        assert!(replans::<NodeObject>(index, 6, json!({"unschedulable": true})));
    }
}

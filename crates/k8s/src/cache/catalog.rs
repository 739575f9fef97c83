//! Rollout objects and what bears on them, resolved into the rollouts that the fleet acts on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_api::deployment_policy::DeploymentPolicySpec;
use haulout_controller::{Fleet, Owner, put};
use haulout_planner::{Group, RolloutKey};
use jiff::Timestamp;
use tracing::warn;

use crate::rollout::{Revisions, RolloutObject, RolloutStatusExt, StoredRevisions, Surroundings};
use crate::work_pod::{StoredConfig, config_name};

#[derive(Default)]
pub struct Catalog {
    objects: BTreeMap<RolloutKey, Arc<RolloutObject>>,
    policies: BTreeMap<(Group, String), DeploymentPolicySpec>,
    configs: BTreeMap<(Owner, String), StoredConfig>,
    /// By rollout.
    revisions: BTreeMap<String, StoredRevisions>,
    /// Until when NodeWright's Lease is held, by namespace.
    leases: BTreeMap<String, Timestamp>,
    other_operator: Option<String>,
    /// The object that the fleet was last given under each name.
    given: BTreeMap<String, Arc<RolloutObject>>,
    changed: BTreeSet<String>,
}

impl Catalog {
    pub fn set_rollout(&mut self, key: RolloutKey, object: Option<RolloutObject>) {
        self.changed.insert(key.name.clone());
        put(&mut self.objects, key, object.map(Arc::new));
    }

    pub fn set_policy(&mut self, group: Group, name: &str, policy: Option<DeploymentPolicySpec>) {
        put(&mut self.policies, (group, name.to_owned()), policy);
        self.change_all();
    }

    pub fn set_config(&mut self, owner: Owner, name: &str, config: Option<StoredConfig>) {
        let earlier = put(&mut self.configs, (owner, name.to_owned()), config.clone());
        self.changed.extend(earlier.into_iter().chain(config).map(|config| config.rollout));
    }

    pub fn set_revisions(&mut self, config_map: &str, stored: Option<StoredRevisions>) {
        if let Some(rollout) = StoredRevisions::rollout_of(config_map) {
            put(&mut self.revisions, rollout.to_owned(), stored);
            self.changed.insert(rollout.to_owned());
        }
    }

    pub fn stored_revisions(&self, rollout: &str) -> Option<&StoredRevisions> {
        self.revisions.get(rollout)
    }

    /// What is stored, brought up to date with the rollout's spec.
    pub fn revisions(&self, object: &RolloutObject) -> Result<Revisions, String> {
        let stored = self.revisions.get(object.name()).map(|it| it.revisions.clone()).transpose()?;
        Ok(stored.unwrap_or_default().advanced_to(object))
    }

    pub fn set_lease(&mut self, namespace: &str, until: Option<Timestamp>) {
        put(&mut self.leases, namespace.to_owned(), until);
    }

    fn change_all(&mut self) {
        self.changed.extend(self.objects.keys().map(|key| key.name.clone()));
    }

    pub fn object(&self, key: &RolloutKey) -> Option<&Arc<RolloutObject>> {
        self.objects.get(key)
    }

    /// The object that is acted on under `name`.
    pub fn active(&self, name: &str) -> Option<&Arc<RolloutObject>> {
        self.given.get(name)
    }

    pub fn other_operator(&self) -> Option<&str> {
        self.other_operator.as_deref()
    }

    /// When the other operator's Lease runs out, unless it is renewed.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.leases.get(self.other_operator.as_ref()?).copied()
    }

    pub fn surroundings<'a>(&'a self, object: &'a RolloutObject) -> Surroundings<'a> {
        let policy = |name: &str| {
            [object.group].into_iter().chain(Group::ALL).find_map(|group| self.policies.get(&(group, name.to_owned())))
        };
        let configs = object.spec.packages.iter().filter_map(|(name, package)| {
            let owned_by = |owner| self.configs.get(&(owner, config_name(object, name, package)));
            Some((name.as_str(), owned_by(Owner::Haulout).or_else(|| owned_by(Owner::NodeWright))?))
        });
        Surroundings {
            policy: object.policy_name().and_then(policy),
            other_operator: self.other_operator(),
            configs: configs.collect(),
        }
    }

    /// Tells the fleet of every change, and returns the names that were affected.
    pub fn flush(&mut self, fleet: &mut Fleet, now: Timestamp) -> BTreeSet<String> {
        let other_operator =
            self.leases.iter().find(|(_, until)| now < **until).map(|(namespace, _)| namespace.clone());
        if other_operator != self.other_operator {
            if let Some(namespace) = &other_operator {
                warn!(namespace, "NodeWright's operator holds its Lease, so no rollout is acted on");
            }
            self.other_operator = other_operator;
            self.change_all();
        }
        let changed = std::mem::take(&mut self.changed);
        changed.iter().for_each(|name| self.give(name, fleet));
        changed
    }

    fn give(&mut self, name: &str, fleet: &mut Fleet) {
        for key in Group::ALL.map(|group| RolloutKey { group, name: name.to_owned() }) {
            let abandoned = self.object(&key).and_then(|it| self.revisions(it).ok()).unwrap_or_default().abandoned();
            if let Some(object) = self.objects.get_mut(&key).filter(|object| object.abandoned != abandoned) {
                Arc::make_mut(object).abandoned = abandoned;
            }
        }
        // A `NodeWright` wins over a `Skyhook`.
        let object = Group::ALL.into_iter().find_map(|group| self.object(&RolloutKey { group, name: name.to_owned() }));
        let object = object.filter(|object| !object.is_superseded()).cloned();
        let earlier = put(&mut self.given, name.to_owned(), object.clone());
        let rollout = object.as_ref().map(|object| object.to_rollout(&self.surroundings(object)));
        let was_foreign = fleet.config().rollouts.get(name).is_some_and(|rollout| rollout.is_foreign());
        let resets_batches = rollout.as_ref().is_some_and(|rollout| rollout.resets_batches());
        fleet.set_rollout(name, rollout);

        let Some(object) = object else { return };
        match earlier.filter(|earlier| earlier.uid() == object.uid() && !was_foreign) {
            Some(earlier) => {
                fleet.override_batches(name, &object.status.resets_since(&earlier.status));
                if object.status.admitted() == 0 && earlier.status.admitted() > 0 {
                    fleet.restart_order(name);
                }
            }
            // It was deleted or rolled back, or a version changed, while nobody was leading.
            None if object.metadata.deletion_timestamp.is_some()
                || !object.abandoned.is_empty() && !object.has_current_status()
                || resets_batches && object.status.package_list != object.package_list() =>
            {
                fleet.restore(name, object.status.admitted(), &BTreeMap::new());
            }
            None => {
                let mut batches = object.status.batches();
                // Other packages are not to blame for what these did.
                batches.retain(|_, it| it.unhealthy_nodes == 0 || object.status.package_list == object.package_list());
                fleet.restore(name, object.status.admitted(), &batches);
            }
        }
    }
}

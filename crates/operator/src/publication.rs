//! The writes that concern a rollout's own object: its finalizer, ConfigMaps, events and status.

use std::collections::BTreeSet;
use std::sync::Arc;

use haulout_api::rollout::RolloutStatus;
use haulout_api::{NodeWright, Skyhook};
use haulout_k8s::client::{CONFLICT, Error, NOT_FOUND, Outcome};
use haulout_k8s::keys;
use haulout_k8s::rollout::{self, RolloutObject};
use haulout_k8s::watch::{Update, Watched};
use haulout_k8s::work_pod::{self, StoredConfig};
use haulout_planner::Group;
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::warn;

use crate::client::Cluster;

pub enum RolloutWrite {
    /// Add it, or remove it.
    Finalizer(bool),
    Config,
    Event(Box<Event>),
    Status(Box<RolloutStatus>),
}

pub struct Publication {
    pub rollout: Arc<RolloutObject>,
    pub writes: Vec<RolloutWrite>,
    /// The rollout, as our write left it.
    pub stored: Option<Update>,
    pub failed: bool,
}

impl Publication {
    pub fn new(rollout: Arc<RolloutObject>, writes: Vec<RolloutWrite>) -> Self {
        Self { rollout, writes, stored: None, failed: false }
    }

    pub async fn run(mut self, cluster: Cluster) -> Self {
        for write in &self.writes {
            match perform(&cluster, &self.rollout, write).await {
                Ok(stored) => self.stored = stored.or(self.stored),
                Err(error) => {
                    warn!(rollout = self.rollout.name(), %error, "will try again");
                    self.failed = true;
                }
            }
        }
        self
    }
}

/// Writes of the rollout are guarded by its version, so a status never describes a spec that it was not made from.
async fn perform(cluster: &Cluster, rollout: &RolloutObject, write: &RolloutWrite) -> Result<Option<Update>, Error> {
    let (resource, name, params) = (rollout::resource(rollout.group), rollout.name(), PostParams::default());
    let (api, version) =
        (Api::<DynamicObject>::all_with(cluster.client.clone(), &resource), &rollout.metadata.resource_version);
    let stored = match write {
        RolloutWrite::Config => return store_config(cluster, rollout).await.map(|()| None),
        RolloutWrite::Event(event) => {
            // Events about a cluster-scoped object live in the default namespace.
            let events = Api::<Event>::namespaced(cluster.client.clone(), "default");
            return cluster
                .write("create an event", events.create(&params, event))
                .await
                .unless(&[CONFLICT])
                .map(|_| None);
        }
        RolloutWrite::Finalizer(wanted) => {
            let mut finalizers = rollout.metadata.finalizers.clone().unwrap_or_default();
            finalizers.retain(|name| *name != rollout.finalizer());
            finalizers.extend(wanted.then(|| rollout.finalizer()));
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}}));
            cluster.write("set a rollout's finalizer", api.patch(name, &PatchParams::default(), &patch)).await
        }
        RolloutWrite::Status(status) => {
            let mut body = DynamicObject::new(name, &resource).data(json!({"status": status}));
            body.metadata.resource_version.clone_from(version);
            cluster.write("update a rollout's status", api.replace_status(name, &params, &body)).await
        }
    };
    Ok(stored.unless(&[CONFLICT, NOT_FOUND])?.and_then(|stored| match rollout.group {
        Group::NodeWright => stored.try_parse().ok().map(NodeWright::into_update),
        Group::Skyhook => stored.try_parse().ok().map(Skyhook::into_update),
    }))
}

/// Stores each package's config under NodeWright's name, and deletes the rollout's ConfigMaps that are out of date.
async fn store_config(cluster: &Cluster, rollout: &RolloutObject) -> Result<(), Error> {
    let (api, params) = (cluster.own::<ConfigMap>(), PostParams::default());
    let mut current = BTreeSet::new();
    for (name, package) in &rollout.spec.packages {
        let wanted = work_pod::config_map(&cluster.pods, rollout, name, package);
        current
            .extend([wanted.name_any(), work_pod::config_revision(&cluster.pods, rollout, name, package).name_any()]);
        match cluster.read("read a package's ConfigMap", api.get_opt(&wanted.name_any())).await? {
            None if package.config_map.is_empty() => {}
            None => _ = cluster.write("create a package's ConfigMap", api.create(&params, &wanted)).await?,
            Some(stored) => {
                if let Some(map) = StoredConfig::replacement(&stored, wanted) {
                    cluster.write("update a package's ConfigMap", api.replace(&map.name_any(), &params, &map)).await?;
                }
            }
        }
    }
    let labels =
        format!("{}={},{}={}", keys::prefixed(rollout.group, "name"), rollout.name(), keys::MANAGED_BY, keys::HAULOUT);
    let listed =
        cluster.read("list a rollout's ConfigMaps", api.list_metadata(&ListParams::default().labels(&labels))).await?;
    for name in listed.iter().map(ResourceExt::name_any).filter(|name| !current.contains(name)) {
        cluster
            .write("delete a package's ConfigMap", api.delete(&name, &DeleteParams::default()))
            .await
            .unless(&[NOT_FOUND])?;
    }
    Ok(())
}

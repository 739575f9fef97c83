//! Keeps each rollout's status and ConfigMaps up to date, apart from the work on its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use haulout_api::rollout::{self, RolloutObject, RolloutStatus};
use haulout_api::{NodeWright, Skyhook, keys, work_pod};
use haulout_core::Group;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::warn;

use crate::client::{CONFLICT, Cluster, Error, NOT_FOUND, Outcome};
use crate::index::Index;
use crate::watch::{Update, Watched};

/// The least time between two writes of one status. A large rollout's is longer, by its size.
const INTERVAL: Duration = Duration::from_millis(500);
const INTERVAL_PER_NODE: Duration = Duration::from_millis(1);
const RETRY: Duration = Duration::from_secs(3);

pub struct Publisher {
    cluster: Cluster,
    rollouts: BTreeMap<String, Published>,
    stale: BTreeSet<String>,
    pub tasks: JoinSet<Publication>,
}

#[derive(Default)]
struct Published {
    busy: bool,
    not_before: Option<Instant>,
    /// The revision whose ConfigMaps are stored.
    configured: String,
    /// The latest status that we wrote, and the version that it made. Under NodeWright's own CRD the API server drops
    /// the fields that it does not know, and the stored status would never look up to date.
    sent: Option<(String, RolloutStatus)>,
}

pub struct Publication {
    rollout: Arc<RolloutObject>,
    configure: bool,
    status: Option<RolloutStatus>,
    interval: Duration,
    stored: Option<Update>,
    failed: bool,
}

impl Publisher {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, rollouts: BTreeMap::new(), stale: BTreeSet::new(), tasks: JoinSet::new() }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let waiting = self.stale.iter().filter_map(|name| self.rollouts.get(name)).filter(|state| !state.busy);
        waiting.filter_map(|state| state.not_before).min()
    }

    pub fn publish(&mut self, index: &mut Index) {
        self.stale.append(&mut index.fleet.take_changed_summaries());
        self.stale.append(&mut index.changed_rollouts);
        let now = Instant::now();
        for name in self.stale.clone() {
            let state = self.rollouts.entry(name.clone()).or_default();
            if state.busy || state.not_before.is_some_and(|time| now < time) {
                continue;
            }
            self.stale.remove(&name);
            let Some(rollout) = index.rollout(&name) else {
                self.rollouts.remove(&name);
                continue;
            };
            let Some(summary) = index.fleet.summary(&name) else {
                // Working that out cost a pass over the nodes, so it is not repeated for each one that reports.
                state.not_before = Some(now + INTERVAL / 10);
                self.stale.insert(name);
                continue;
            };
            let mut current = RolloutObject::clone(rollout);
            if let Some((_, sent)) =
                state.sent.as_ref().filter(|(v, _)| current.metadata.resource_version.as_ref() == Some(v))
            {
                current.status = sent.clone();
            }
            let status =
                Some(current.status_for(&summary, Timestamp::now())).filter(|status| *status != current.status);
            let configure = state.configured != summary.rollout.revision && summary.rollout.halted.is_none();
            let interval = INTERVAL + INTERVAL_PER_NODE * u32::try_from(summary.nodes.len()).unwrap_or(u32::MAX);
            state.not_before = Some(now + interval / 5);
            if status.is_some() || configure {
                state.busy = true;
                let publication = Publication {
                    rollout: Arc::clone(rollout),
                    configure,
                    status,
                    interval,
                    stored: None,
                    failed: false,
                };
                self.tasks.spawn(publication.run(self.cluster.clone()));
            }
        }
    }

    pub fn finished(&mut self, publication: Publication, index: &mut Index) {
        let Publication { rollout, configure, status, interval, stored, failed } = publication;
        let state = self.rollouts.entry(rollout.name().to_owned()).or_default();
        state.busy = false;
        state.not_before = Some(Instant::now() + if failed { RETRY } else { interval });
        if configure && !failed {
            state.configured = rollout.revision();
        }
        if let Some((stored, status)) = stored.zip(status) {
            state.sent = Some((stored.version.to_string(), status));
            index.learned(stored);
        }
        self.stale.insert(rollout.name().to_owned());
    }
}

impl Publication {
    async fn run(mut self, cluster: Cluster) -> Self {
        let configured = if self.configure { store_config(&cluster, &self.rollout).await } else { Ok(()) };
        let reported = self.store_status(&cluster).await;
        for error in [configured, reported].into_iter().filter_map(Result::err) {
            warn!(rollout = self.rollout.name(), %error, "will try again");
            self.failed = true;
        }
        self
    }

    /// Guarded by the object's version, so a status never describes a spec that it was not made from.
    async fn store_status(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let Some(status) = &self.status else { return Ok(()) };
        let (rollout, resource) = (&self.rollout, rollout::resource(self.rollout.group));
        let mut body = DynamicObject::new(rollout.name(), &resource).data(serde_json::json!({"status": status}));
        body.metadata.resource_version.clone_from(&rollout.metadata.resource_version);
        let (api, params) = (Api::<DynamicObject>::all_with(cluster.client.clone(), &resource), PostParams::default());
        let stored =
            cluster.write("update a rollout's status", api.replace_status(rollout.name(), &params, &body)).await;
        self.stored = stored.unless(&[CONFLICT, NOT_FOUND])?.and_then(|stored| match rollout.group {
            Group::NodeWright => stored.try_parse().ok().map(NodeWright::into_update),
            Group::Skyhook => stored.try_parse().ok().map(Skyhook::into_update),
        });
        Ok(())
    }
}

/// Stores each package's config under NodeWright's name, and deletes the rollout's ConfigMaps that are out of date.
async fn store_config(cluster: &Cluster, rollout: &RolloutObject) -> Result<(), Error> {
    let (api, params) = (cluster.own::<ConfigMap>(), PostParams::default());
    let selector =
        ListParams::default().labels(&format!("{}={}", keys::prefixed(rollout.group, "name"), rollout.name()));
    let listed = cluster.read("list a rollout's ConfigMaps", api.list(&selector)).await?;
    let mut stored: BTreeMap<String, ConfigMap> = listed.into_iter().map(|map| (map.name_any(), map)).collect();

    for (name, package) in rollout.spec.packages.iter().filter(|(_, package)| !package.config_map.is_empty()) {
        stored.remove(&work_pod::config_revision(&cluster.pods, rollout, name, package).name_any());
        let wanted = work_pod::config_map(&cluster.pods, rollout, name, package);
        let name = wanted.name_any();
        let is_wanted =
            |map: &ConfigMap| map.data == wanted.data && map.owner_references() == wanted.owner_references();
        if !stored.remove(&name).is_some_and(|map| is_wanted(&map)) {
            let created = cluster.write("create a package's ConfigMap", api.create(&params, &wanted)).await;
            if created.unless(&[CONFLICT])?.is_none() {
                cluster.write("update a package's ConfigMap", api.replace(&name, &params, &wanted)).await?;
            }
        }
    }
    for (name, map) in stored {
        if map.owner_references().iter().any(|owner| owner.uid == rollout.uid()) {
            let deleted =
                cluster.write("delete a package's ConfigMap", api.delete(&name, &DeleteParams::default())).await;
            deleted.unless(&[NOT_FOUND])?;
        }
    }
    Ok(())
}

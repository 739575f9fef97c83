//! Keeps each rollout's own object up to date, apart from the work on its nodes: its finalizer, ConfigMaps, events and
//! status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use haulout_api::rollout::RolloutStatus;
use haulout_api::{NodeWright, Skyhook};
use haulout_controller::Kind;
use haulout_k8s::cache::Index;
use haulout_k8s::client::{CONFLICT, Error, NOT_FOUND, Outcome};
use haulout_k8s::keys;
use haulout_k8s::rollout::{self, Revisions, RolloutObject, RolloutStatusExt, StoredRevisions};
use haulout_k8s::watch::{Update, Watched};
use haulout_k8s::work_pod::{self, StoredConfig};
use haulout_planner::{Group, Reason, RolloutKey, Status, Summary};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::warn;

use crate::client::Cluster;

/// The least time between two writes of one status. A large rollout's is longer, by its size.
const INTERVAL: Duration = Duration::from_millis(500);
const INTERVAL_PER_NODE: Duration = Duration::from_millis(1);
/// All rollouts together write their progress this often, so that its cost does not grow with their number.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// A status that may only have been reworded is not worked out sooner.
const REWORDING_DELAY: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(3);

pub struct Publisher {
    cluster: Cluster,
    rollouts: BTreeMap<RolloutKey, Published>,
    stale: BTreeSet<RolloutKey>,
    /// The first turn to write progress that no rollout has taken.
    free_turn: Instant,
    pub tasks: JoinSet<Publication>,
}

#[derive(Default)]
struct Published {
    busy: bool,
    not_before: Option<Instant>,
    /// When it may write a status that shows only progress.
    turn: Option<Instant>,
    /// When it is looked at again, even if nothing more changes.
    due: Option<Instant>,
    nodes: usize,
    /// The revision whose ConfigMaps are stored.
    configured: String,
    /// The latest status that we wrote, and the version that it made. Under NodeWright's own CRD the API server drops
    /// the fields that it does not know, and the stored status would never look up to date.
    sent: Option<(String, RolloutStatus)>,
}

fn interval(nodes: usize) -> Duration {
    INTERVAL + INTERVAL_PER_NODE * u32::try_from(nodes).unwrap_or(u32::MAX)
}

impl Published {
    /// What to write, in order. `None` while some nodes have yet to report on this version of the rollout.
    fn writes(&mut self, object: &RolloutObject, index: &Index, cluster: &Cluster) -> Option<Vec<RolloutWrite>> {
        let (catalog, now) = (&index.cache.catalog, Timestamp::now());
        let mut object = object.clone();
        if let Some((_, sent)) =
            self.sent.as_ref().filter(|(v, _)| object.metadata.resource_version.as_ref() == Some(v))
        {
            object.status = sent.clone();
        }
        let report = |status: RolloutStatus| (status != object.status).then(|| RolloutWrite::Status(status.into()));
        if let Some(namespace) = catalog.other_operator() {
            cluster.metrics.rollouts.forget(object.name());
            return Some(report(object.status_under_nodewright(namespace, now)).into_iter().collect());
        }

        let is_deleted = object.metadata.deletion_timestamp.is_some();
        let is_guarded = object.metadata.finalizers.iter().flatten().any(|name| *name == object.finalizer());
        let release = || is_guarded.then_some(RolloutWrite::Finalizer(false)).into_iter().collect();
        if catalog.active(object.name()).is_none_or(|active| active.group != object.group) {
            return Some(if is_deleted {
                release()
            } else {
                report(object.status_when_shadowed(now)).into_iter().collect()
            });
        }
        if !is_deleted && !is_guarded {
            return Some(vec![RolloutWrite::Finalizer(true)]);
        }

        let mut revisions = catalog.revisions(&object).ok().filter(|_| !is_deleted);
        let store = |revisions: &Option<Revisions>| {
            let map = StoredRevisions::update(catalog.stored_revisions(object.name()), revisions.as_ref()?, &object)?;
            Some(RolloutWrite::Revisions(map.into()))
        };
        let mut show = |summary: &Summary| {
            self.nodes = summary.nodes.len();
            cluster.metrics.rollouts.record(summary);
            let status = object.status_for(summary, &catalog.surroundings(&object), now);
            let events = object.events_for(summary, &status, now).into_iter();
            events.map(|event| RolloutWrite::Event(event.into())).chain(report(status)).collect::<Vec<_>>()
        };
        // Nodes may begin on new packages long before the last of them has reported.
        let Some(summary) = index.fleet.summary(object.name()) else {
            let shown = index.fleet.early_summary(object.name()).map(|summary| show(&summary)).unwrap_or_default();
            return Some(store(&revisions).into_iter().chain(shown).collect()).filter(|it: &Vec<_>| !it.is_empty());
        };
        let shown = show(&summary);
        if is_deleted && summary.nodes.iter().all(|node| *node.reason == Reason::COMPLETE) {
            return Some(release());
        }
        if let Some(revisions) = revisions.as_mut().filter(|_| summary.has_succeeded()) {
            revisions.complete(summary.parked == 0 && summary.status() == Status::Complete);
        }
        let (config, stored) = (index.fleet.config(), store(&revisions));
        // The packages that are given up are stored first, or nothing would know to undo them.
        if let Some(revisions) = revisions.filter(|_| stored.is_none())
            && let Some((patch, event)) = object.automatic_rollback(&revisions, &summary, config, now)
        {
            return Some(vec![RolloutWrite::Rollback(patch, event.into())]);
        }
        // Every node has adopted what NodeWright's ConfigMaps said by now, so they may be overwritten.
        let configure = self.configured != summary.rollout.revision && summary.rollout.halted.is_none() && !is_deleted;
        Some(stored.into_iter().chain(configure.then_some(RolloutWrite::Config)).chain(shown).collect())
    }
}

impl Publisher {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            rollouts: BTreeMap::new(),
            stale: BTreeSet::new(),
            free_turn: Instant::now(),
            tasks: JoinSet::new(),
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let idle = self.rollouts.iter().filter(|(_, state)| !state.busy);
        idle.filter_map(|(key, state)| if self.stale.contains(key) { state.not_before } else { state.due }).min()
    }

    pub fn publish(&mut self, index: &mut Index) {
        for name in
            std::mem::take(&mut index.cache.changed_rollouts).into_iter().chain(index.fleet.take_changed_summaries())
        {
            if index.cache.catalog.active(&name).is_none() {
                self.cluster.metrics.rollouts.forget(&name);
            }
            self.stale.extend(Group::ALL.map(|group| RolloutKey { group, name: name.clone() }));
        }
        let (now, reworded) = (Instant::now(), index.fleet.take_reworded_summaries());
        for (key, state) in &mut self.rollouts {
            if reworded.contains(&key.name) {
                state.due.get_or_insert(now + REWORDING_DELAY);
            }
            if state.due.take_if(|due| *due <= now).is_some() {
                self.stale.insert(key.clone());
            }
        }
        self.stale.retain(|key| {
            let state = self.rollouts.entry(key.clone()).or_default();
            if state.busy || state.not_before.is_some_and(|time| now < time) {
                return true;
            }
            let Some(object) = index.cache.catalog.object(key) else {
                self.rollouts.remove(key);
                return false;
            };
            let writes = state.writes(object, index, &self.cluster);
            // Working that out cost a pass over the whole fleet, so it is not repeated for each node that reports.
            (state.not_before, state.due) = (Some(now + interval(index.cache.metadata.len()) / 10), None);
            let Some(writes) = writes else { return true };
            if let [RolloutWrite::Status(status)] = &writes[..]
                && status.is_only_progress_since(&object.status)
            {
                let turn = *state.turn.get_or_insert_with(|| {
                    let turn = self.free_turn.max(now);
                    self.free_turn = turn + PROGRESS_INTERVAL;
                    turn
                });
                if now < turn {
                    // It may have news by then, which does not wait.
                    (state.not_before, state.due) = (Some(turn.min(now + interval(state.nodes))), Some(turn));
                    return false;
                }
            }
            state.turn = None;
            if !writes.is_empty() {
                state.busy = true;
                let publication =
                    Publication { rollout: Arc::clone(object), writes, stored: Vec::new(), failed: false };
                self.tasks.spawn(publication.run(self.cluster.clone()));
            }
            false
        });
    }

    pub fn finished(&mut self, Publication { rollout, writes, stored, failed }: Publication, index: &mut Index) {
        let state = self.rollouts.entry(rollout.key()).or_default();
        state.busy = false;
        for write in writes {
            match (write, stored.last().filter(|it| it.key.kind == Kind::Rollout(rollout.group))) {
                (RolloutWrite::Config, _) if !failed => state.configured = rollout.revision(),
                (RolloutWrite::Status(status), Some(stored)) => {
                    state.sent = Some((stored.version.0.to_string(), *status));
                    state.not_before = Some(Instant::now() + interval(state.nodes));
                }
                _ => {}
            }
        }
        if failed {
            state.not_before = Some(Instant::now() + RETRY);
        }
        stored.into_iter().for_each(|stored| index.learn(stored));
        self.stale.insert(rollout.key());
    }
}

pub enum RolloutWrite {
    /// Add it, or remove it.
    Finalizer(bool),
    Config,
    Revisions(Box<ConfigMap>),
    /// A JSON patch, and what to announce once it has been made.
    Rollback(Value, Box<Event>),
    Event(Box<Event>),
    Status(Box<RolloutStatus>),
}

pub struct Publication {
    pub rollout: Arc<RolloutObject>,
    pub writes: Vec<RolloutWrite>,
    /// The objects as our writes left them. The rollout is the last.
    pub stored: Vec<Update>,
    pub failed: bool,
}

impl Publication {
    async fn run(mut self, cluster: Cluster) -> Self {
        for write in &self.writes {
            match perform(&cluster, &self.rollout, write).await {
                Ok(stored) => self.stored.extend(stored),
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
        RolloutWrite::Event(event) => return announce(cluster, event).await.map(|()| None),
        RolloutWrite::Revisions(map) => {
            let (maps, action) = (cluster.own::<ConfigMap>(), "store a rollout's revisions");
            let stored = match map.resource_version() {
                Some(_) => cluster.write(action, maps.replace(&map.name_any(), &params, map)).await,
                None => cluster.write(action, maps.create(&params, map)).await,
            };
            return Ok(stored.unless(&[CONFLICT])?.map(Watched::into_update));
        }
        RolloutWrite::Rollback(patch, event) => {
            let patched = cluster
                .write("roll a rollout back", rollout::json_patch(&api, name, &PatchParams::default(), patch))
                .await?;
            warn!(rollout = name, "{}", event.message.as_deref().unwrap_or_default());
            announce(cluster, event).await.map(|()| patched)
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

/// Events about a cluster-scoped object live in the default namespace.
async fn announce(cluster: &Cluster, event: &Event) -> Result<(), Error> {
    let events = Api::<Event>::namespaced(cluster.client.clone(), "default");
    cluster.write("create an event", events.create(&PostParams::default(), event)).await.unless(&[CONFLICT]).map(drop)
}

/// Stores each package's config under NodeWright's name, and deletes the rollout's ConfigMaps that are out of date.
async fn store_config(cluster: &Cluster, rollout: &RolloutObject) -> Result<(), Error> {
    let (api, params) = (cluster.own::<ConfigMap>(), PostParams::default());
    let copy = |(name, package): &(String, _)| work_pod::config_revision(&cluster.pods, rollout, name, package);
    let mut current: BTreeSet<_> = rollout.abandoned.iter().map(|it| copy(it).name_any()).collect();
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
        let deleted = cluster.write("delete a package's ConfigMap", api.delete(&name, &DeleteParams::default())).await;
        deleted.unless(&[NOT_FOUND])?;
    }
    Ok(())
}

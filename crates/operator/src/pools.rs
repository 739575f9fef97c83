//! Publishes each `FleetPolicy`'s status, and stores the state of its breaker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use haulout_api::FleetPolicy;
use haulout_controller::Fleet;
use haulout_k8s::cache::Pools;
use haulout_k8s::client::{CONFLICT, Error, NOT_FOUND, Outcome};
use haulout_k8s::fleet_policy::{PolicyStatusExt, PoolNews, StoredBreaker};
use haulout_k8s::watch::{Update, Watched};
use haulout_planner::{Breaker, Mode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Resource, ResourceExt};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{error, warn};

use crate::client::Cluster;
use crate::notifications::Notifier;

/// The least time between two looks at the pools, and the most while a breaker's count is running down.
const INTERVAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(3);

/// Writes each policy's breaker state and status, one write a policy at a time.
pub struct PoolPublisher {
    cluster: Cluster,
    busy: BTreeSet<String>,
    next_look: Instant,
    /// Something may have changed since the last look, or will with time alone.
    is_due: bool,
    pub tasks: JoinSet<(String, Result<Option<Update>, Error>)>,
}

impl PoolPublisher {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, busy: BTreeSet::new(), next_look: Instant::now(), is_due: false, tasks: JoinSet::new() }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.is_due.then_some(self.next_look)
    }

    pub fn publish(&mut self, pools: &Pools, fleet: &Fleet, notifier: &Notifier) {
        self.is_due = Instant::now() < self.next_look;
        if self.is_due {
            return;
        }
        self.next_look = Instant::now() + INTERVAL;
        let (config, now) = (fleet.config(), Timestamp::now());
        let reports = config.policies.iter().map(|(name, policy)| {
            (name.clone(), (fleet.pool_report(policy, now), fleet.breaker(name).tripped && policy.breaker.is_some()))
        });
        let reports: BTreeMap<_, _> = reports.collect();
        self.is_due = reports.values().any(|(report, _)| report.recent_quarantines > 0);

        for (object, problem) in pools.objects() {
            let name = &object.name_any();
            if self.busy.contains(name) {
                continue;
            }
            let (report, tripped) = reports.get(name).copied().unwrap_or_default();
            let (breaker, breaker_state) = (fleet.breaker(name), pools.breaker_state(name));
            let in_force = config.policies.get(name);
            let is_armed = config.nvsentinel.is_none()
                && in_force.is_some_and(|policy| policy.breaker.is_some() && policy.mode >= Mode::DryRun);
            let news = PoolNews {
                accepted: pools.accepted(name),
                problem,
                tripped: tripped.then_some(&breaker),
                repairs_waiting: report.repairs_waiting > 0,
                other_operator: config.nvsentinel.as_deref(),
                namespace: &self.cluster.pods.namespace,
                mistakes: in_force.map(|policy| fleet.mistakes_of(policy)).unwrap_or_default(),
                deliveries: notifier.deliveries(object, pools.in_force(name).map_or(&[], |it| &it.spec.notifications)),
            };
            let status = Some(object.status_for(&news, now));
            let (cluster, policy) = (self.cluster.clone(), name.clone());
            if is_armed && breaker_state.is_none_or(|breaker_state| !breaker_state.shows(&breaker)) {
                let map = breaker_map(object, breaker_state, &breaker);
                self.tasks.spawn(async move { (policy, store_breaker(&cluster, map).await) });
            } else if status != object.status {
                let object = FleetPolicy { status, ..object.clone() };
                self.tasks.spawn(async move { (policy, store_status(&cluster, &object).await) });
            } else {
                continue;
            }
            self.busy.insert(name.clone());
        }
        self.cluster.metrics.repairs.set_pools(reports);
        self.cluster.metrics.states.set_shared_causes(fleet);
        self.cluster.metrics.states.set_policies(pools.objects().map(|(object, _)| object));
    }

    pub fn finished(&mut self, (policy, result): (String, Result<Option<Update>, Error>)) -> Option<Update> {
        self.busy.remove(&policy);
        result.unwrap_or_else(|error| {
            warn!(policy, %error, "will try again");
            self.next_look = Instant::now() + RETRY;
            None
        })
    }
}

fn breaker_map(policy: &FleetPolicy, stored: Option<&StoredBreaker>, breaker: &Breaker) -> ConfigMap {
    if breaker.tripped {
        error!(policy = policy.name_any(), suspects = ?breaker.suspects, "the circuit breaker has tripped, until it is reset");
    }
    let metadata = ObjectMeta {
        name: Some(StoredBreaker::name(&policy.name_any())),
        resource_version: stored.map(|stored| stored.resource_version.clone()),
        owner_references: policy.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, data: Some(StoredBreaker::data(breaker)), ..ConfigMap::default() }
}

/// Guarded by the version that was read, so that it never undoes a person's reset.
async fn store_breaker(cluster: &Cluster, map: ConfigMap) -> Result<Option<Update>, Error> {
    let (api, params) = (cluster.own::<ConfigMap>(), PostParams::default());
    let stored = match map.resource_version() {
        Some(_) => cluster.write("store a circuit breaker", api.replace(&map.name_any(), &params, &map)).await,
        None => cluster.write("store a circuit breaker", api.create(&params, &map)).await,
    };
    Ok(stored.unless(&[CONFLICT])?.map(Watched::into_update))
}

async fn store_status(cluster: &Cluster, policy: &FleetPolicy) -> Result<Option<Update>, Error> {
    let (api, params) = (cluster.all::<FleetPolicy>(), PostParams::default());
    let stored =
        cluster.write("update a policy's status", api.replace_status(&policy.name_any(), &params, policy)).await;
    Ok(stored.unless(&[CONFLICT, NOT_FOUND])?.map(Watched::into_update))
}

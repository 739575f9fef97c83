//! Watches. Each object is cut down to a small [`Fact`] as it arrives.

use std::fmt::Debug;

use futures::StreamExt;
use futures::stream::BoxStream;
use haulout_api::deployment_policy::{DeploymentPolicySpec, NodeWrightPolicy, SkyhookPolicy};
use haulout_api::node::Surface;
use haulout_api::node_health::NodeHealthSpec;
use haulout_api::rollout::RolloutObject;
use haulout_api::work_pod::StoredConfig;
use haulout_api::{FleetPolicy, Incident, NodeHealth, NodeWright, RebootNode, Skyhook, keys, node, pod};
use haulout_core::{Group, Node, OpenIncident, Policy, RebootRequest, WorkPod};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as k8s;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::client::Cluster;

/// Small pages keep the peak of memory low during a list.
const PAGE_SIZE: u32 = 200;
/// How long NodeWright's standby may take to claim a Lease that has run out.
const FAILOVER: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Health,
    WorkPod,
    Incident,
    Reboot,
    Policy,
    Rollout(Group),
    Deployment(Group),
    Config(Place),
    Rival,
}

/// Whose namespace a ConfigMap is in. Ours counts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Ours,
    NodeWrights,
}

#[derive(Debug)]
pub enum Fact {
    Node(Box<(Node, Surface)>),
    Health(NodeHealthSpec),
    WorkPod(WorkPod),
    Incident(OpenIncident),
    Reboot(RebootRequest),
    Policy(Policy),
    Rollout(Box<RolloutObject>),
    Deployment(Group, Box<DeploymentPolicySpec>),
    Config(StoredConfig),
    /// NodeWright's Lease is held until then.
    Rival(Timestamp),
}

/// One version of one object.
#[derive(Debug)]
pub struct Update {
    pub kind: Kind,
    pub name: String,
    pub version: u64,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    /// With the name of the node that it is about, if any.
    Present(Option<String>, Fact),
    /// Deleted, or of no further interest.
    Absent,
    Unreadable(String),
}

#[derive(Debug)]
pub enum Change {
    ListBegins(Kind),
    Update(Update),
    ListEnds(Kind),
}

pub trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    const KIND: Kind;

    fn content(self) -> Content;

    fn into_update(self) -> Update {
        let header = header(Self::KIND, &self);
        Update { content: self.content(), ..header }
    }
}

/// Resource versions of one kind are numbers that only rise.
fn header(kind: Kind, object: &impl Resource) -> Update {
    let version = object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default();
    // Every rival's Lease has the same name.
    let name = object.namespace().filter(|_| kind == Kind::Rival).unwrap_or_else(|| object.name_any());
    Update { kind, name, version, content: Content::Absent }
}

macro_rules! watched {
    ($type:ty, $kind:expr, |$object:ident| $content:expr) => {
        impl Watched for $type {
            const KIND: Kind = $kind;

            fn content(self) -> Content {
                let $object = self;
                $content
            }
        }
    };
}

watched!(k8s::Node, Kind::Node, |n| Content::Present(Some(n.name_any()), Fact::Node(Box::new(node::decode(n)))));
watched!(NodeHealth, Kind::Health, |health| Content::Present(Some(health.name_any()), Fact::Health(health.spec)));
watched!(k8s::Pod, Kind::WorkPod, |p| {
    Content::Present(pod::node_of(&p).map(str::to_owned), Fact::WorkPod(pod::to_work_pod(&p)))
});
watched!(Incident, Kind::Incident, |incident| match incident.to_open() {
    Some(open) => Content::Present(Some(incident.spec.node_name), Fact::Incident(open)),
    None => Content::Absent,
});
watched!(RebootNode, Kind::Reboot, |r| Content::Present(Some(r.spec.node_name.clone()), Fact::Reboot(r.to_request())));
watched!(FleetPolicy, Kind::Policy, |policy| match policy.to_policy() {
    Ok(policy) => Content::Present(None, Fact::Policy(policy)),
    Err(error) => Content::Unreadable(error),
});
watched!(NodeWright, Kind::Rollout(Group::NodeWright), |r| Content::Present(None, Fact::Rollout(Box::new(r.into()))));
watched!(Skyhook, Kind::Rollout(Group::Skyhook), |r| Content::Present(None, Fact::Rollout(Box::new(r.into()))));

watched!(NodeWrightPolicy, Kind::Deployment(Group::NodeWright), |p| Content::Present(
    None,
    Fact::Deployment(Group::NodeWright, p.spec.0.into())
));
watched!(SkyhookPolicy, Kind::Deployment(Group::Skyhook), |p| Content::Present(
    None,
    Fact::Deployment(Group::Skyhook, p.spec.0.into())
));
watched!(k8s::ConfigMap, Kind::Config(Place::Ours), |map| {
    StoredConfig::of(&map).map_or(Content::Absent, |config| Content::Present(None, Fact::Config(config)))
});
watched!(Lease, Kind::Rival, |lease| held_until(lease)
    .map_or(Content::Absent, |t| Content::Present(None, Fact::Rival(t))));

fn held_until(lease: Lease) -> Option<Timestamp> {
    let spec = lease.spec.filter(|spec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()))?;
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    spec.renew_time.or(spec.acquire_time)?.0.checked_add(duration + FAILOVER).ok()
}

/// Every watch. Each begins with a consistent list, so a new leader knows all that its predecessor stored.
pub fn all(cluster: &Cluster, nodewright_namespace: Option<&str>) -> Vec<BoxStream<'static, Change>> {
    let everything = || watcher::Config::default().page_size(PAGE_SIZE);
    let work_pods = everything().labels(&format!("{}={},{}", keys::MANAGED_BY, keys::HAULOUT, keys::ACTION));
    let rivals = everything().fields(&format!("metadata.name={}", keys::NODEWRIGHT_LEASE));
    let mut watches = vec![
        changes::<k8s::Node>(cluster.all(), everything()),
        changes::<NodeHealth>(cluster.all(), everything()),
        changes::<k8s::Pod>(cluster.own(), work_pods),
        changes::<Incident>(cluster.all(), everything()),
        changes::<RebootNode>(cluster.all(), everything()),
        changes::<FleetPolicy>(cluster.all(), everything()),
        changes::<NodeWright>(cluster.all(), everything()),
        changes::<Skyhook>(cluster.all(), everything()),
        changes::<NodeWrightPolicy>(cluster.all(), everything()),
        changes::<SkyhookPolicy>(cluster.all(), everything()),
        changes::<k8s::ConfigMap>(cluster.own(), everything()),
        changes::<Lease>(cluster.all(), rivals),
    ];
    watches.extend(nodewright_namespace.map(|namespace| {
        let api = Api::namespaced(cluster.client.clone(), namespace);
        changes_as::<k8s::ConfigMap>(Kind::Config(Place::NodeWrights), api, everything())
    }));
    watches
}

fn changes<K: Watched>(api: Api<DeserializeGuard<K>>, config: watcher::Config) -> BoxStream<'static, Change> {
    changes_as(K::KIND, api, config)
}

fn changes_as<K: Watched>(
    kind: Kind,
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
) -> BoxStream<'static, Change> {
    let changes = watcher::watcher(api, config).default_backoff().map(move |event| match event {
        Ok(Event::Init) => Some(Change::ListBegins(kind)),
        Ok(Event::InitDone) => Some(Change::ListEnds(kind)),
        Ok(Event::Delete(object)) => Some(Change::Update(header(kind, &object))),
        Ok(Event::Apply(object) | Event::InitApply(object)) => {
            let header = header(kind, &object);
            let content = object.0.map_or_else(|invalid| Content::Unreadable(invalid.error), K::content);
            Some(Change::Update(Update { content, ..header }))
        }
        Err(error) => {
            let kind = K::plural(&());
            warn!(%error, "cannot watch {kind}; if they are not found, run `haulout crds | kubectl apply -f -`");
            None
        }
    });
    changes.filter_map(std::future::ready).boxed()
}

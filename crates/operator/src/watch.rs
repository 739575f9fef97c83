//! Watches. Each object is cut down to a small [`Fact`] as it arrives.

use std::fmt::Debug;

use futures::StreamExt;
use futures::stream::BoxStream;
use haulout_api::node::Surface;
use haulout_api::node_health::NodeHealthSpec;
use haulout_api::rollout::RolloutObject;
use haulout_api::{FleetPolicy, Incident, NodeHealth, NodeWright, RebootNode, Skyhook, keys, node, pod};
use haulout_core::{Group, Node, OpenIncident, Policy, RebootRequest, WorkPod};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Health,
    WorkPod,
    Incident,
    Reboot,
    Policy,
    Rollout(Group),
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
        let header = header::<Self>(&self);
        Update { content: self.content(), ..header }
    }
}

/// Resource versions of one kind are numbers that only rise.
fn header<K: Watched>(object: &impl Resource) -> Update {
    let version = object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default();
    Update { kind: K::KIND, name: object.name_any(), version, content: Content::Absent }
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

/// Every watch. Each begins with a consistent list, so a new leader knows all that its predecessor stored.
pub fn all(cluster: &Cluster) -> Vec<BoxStream<'static, Change>> {
    let everything = || watcher::Config::default().page_size(PAGE_SIZE);
    let work_pods = everything().labels(&format!("{}={},{}", keys::MANAGED_BY, keys::HAULOUT, keys::ACTION));
    vec![
        changes::<k8s::Node>(cluster.all(), everything()),
        changes::<NodeHealth>(cluster.all(), everything()),
        changes::<k8s::Pod>(cluster.own(), work_pods),
        changes::<Incident>(cluster.all(), everything()),
        changes::<RebootNode>(cluster.all(), everything()),
        changes::<FleetPolicy>(cluster.all(), everything()),
        changes::<NodeWright>(cluster.all(), everything()),
        changes::<Skyhook>(cluster.all(), everything()),
    ]
}

fn changes<K: Watched>(api: Api<DeserializeGuard<K>>, config: watcher::Config) -> BoxStream<'static, Change> {
    let changes = watcher::watcher(api, config).default_backoff().filter_map(async |event| match event {
        Ok(Event::Init) => Some(Change::ListBegins(K::KIND)),
        Ok(Event::InitDone) => Some(Change::ListEnds(K::KIND)),
        Ok(Event::Delete(object)) => Some(Change::Update(header::<K>(&object))),
        Ok(Event::Apply(object) | Event::InitApply(object)) => {
            let header = header::<K>(&object);
            let content = object.0.map_or_else(|invalid| Content::Unreadable(invalid.error), K::content);
            Some(Change::Update(Update { content, ..header }))
        }
        Err(error) => {
            let kind = K::plural(&());
            warn!(%error, "cannot watch {kind}; if they are not found, run `haulout crds | kubectl apply -f -`");
            None
        }
    });
    changes.boxed()
}

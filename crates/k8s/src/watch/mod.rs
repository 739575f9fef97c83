//! Watches. Each object is cut down to a small [`Decoded`] as it arrives.

mod digest;
mod extent;
mod feeds;
mod other_operators;
mod pacer;
pub mod pod_index;
pub mod preflight;
mod retry;
mod workloads;

use std::fmt::Debug;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use haulout_api::deployment_policy::{DeploymentPolicySpec, NodeWrightPolicy, SkyhookPolicy};
use haulout_api::node_health::NodeHealthSpec;
use haulout_api::node_report::NodeReportSpec;
use haulout_api::{
    ExternalRemediationRequest, FleetPolicy, GPUReset, HardwareRepair, Incident, NodeHealth, NodeHistory, NodeHold,
    NodeMaintenance, NodeReport, NodeWright, RebootNode, Skyhook, TerminateNode, ValidationRequest, keys, node_history,
};
use haulout_controller::{Key, Kind, Object, Owner, Version};
use haulout_planner::{GpuSet, Group, RequestKind};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as k8s;
use kube::core::{DeserializeGuard, Status};
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

pub use self::digest::Digest;
pub use self::extent::Extent;
pub use self::feeds::{Feed, Feeds};
use self::other_operators::{MAINTENANCE_OPERATOR, NVSENTINEL_APPS, is_maintenance_operator_running, vetted};
pub use self::other_operators::{OtherOperators, is_nvsentinel_running};
pub use self::pacer::Pacer;
pub use self::retry::*;
pub use self::workloads::{WorkloadWatches, on_node};
use crate::client::{NOT_FOUND, Reader};
use crate::fleet_policy::StoredBreaker;
use crate::incident::IncidentExt;
use crate::listing::PAGE_SIZE;
use crate::node::NodeObject;
use crate::request::RequestObject;
use crate::rollout::{RolloutObject, StoredRevisions};
use crate::user_request::UserRequestObject;
use crate::work_pod::StoredConfig;
use crate::{history, pod};

/// How long NodeWright's standby may take to claim a Lease that has run out.
const FAILOVER: SignedDuration = SignedDuration::from_secs(5);

/// How many of a node's GPUs are read.
const MAX_GPUS: usize = 128;

pub type Event = haulout_controller::Event<Decoded>;
pub type Update = haulout_controller::Update<Decoded>;
pub type Content = haulout_controller::Content<Decoded>;
/// After a failure, the watch tries again by itself.
pub type Change = Result<Event, Box<Failure>>;

/// What the cache keeps of an object.
#[derive(Clone, Debug)]
pub enum Decoded {
    /// Not yet decoded, because each write comes back twice: in its reply and on the watch.
    Node(Box<NodeObject>),
    /// Without its inventory, which would be most of it.
    Health(Box<NodeHealthSpec>, GpuSet),
    Report(NodeReportSpec),
    Policy(Box<FleetPolicy>),
    Breaker(StoredBreaker),
    /// Another operator's Deployment that has pods, or is about to, with their ServiceAccount.
    Running(String),
    Rollout(Box<RolloutObject>),
    Deployment(Group, Box<DeploymentPolicySpec>),
    Config(StoredConfig),
    Revisions(Box<StoredRevisions>),
    /// NodeWright's Lease is held until then.
    OtherOperator(Timestamp),
}

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    pub plural: String,
    pub error: watcher::Error,
}

impl Failure {
    /// The API server's answer, if it gave one.
    pub fn status(&self) -> Option<&Status> {
        match &self.error {
            watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status))
            | watcher::Error::WatchError(status) => Some(&**status),
            _ => None,
        }
    }

    pub fn warn(&self) {
        let Self { plural, error, .. } = self;
        warn!(%error, "cannot watch {plural}; if they are not found, run `haulout crds | kubectl apply -f -`");
    }
}

fn cached(node: Option<String>, decoded: Decoded) -> Content {
    Content::Present(node, Object::Cached(decoded))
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
    let name = match (kind, object.namespace()) {
        // Every other operator's Lease has the same name.
        (Kind::NodeWrightLease, Some(namespace)) => namespace,
        (Kind::NvSentinelDeployment | Kind::MaintenanceOperator | Kind::Maintenance, Some(namespace)) => {
            format!("{namespace}/{}", object.name_any())
        }
        _ => object.name_any(),
    };
    Update { key: Key { kind, name }, version: Version(version), content: Content::Absent }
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

watched!(NodeObject, Kind::Node, |node| cached(Some(node.name_any()), Decoded::Node(node.into())));
watched!(NodeHealth, Kind::Health, |health| {
    let (name, mut report) = (health.name_any(), Box::new(health.spec));
    report.health.share();
    report.monitors.share();
    let inventory = report.inventory.take().unwrap_or_default();
    let gpus = inventory.gpus.iter().take(MAX_GPUS).map(|gpu| gpu.uuid.as_str()).collect();
    cached(Some(name), Decoded::Health(report, gpus))
});
watched!(k8s::Pod, Kind::WorkPod, |p| {
    Content::Present(pod::node_of_work(&p).map(str::to_owned), Object::WorkPod(pod::to_work_pod(&p).into()))
});
watched!(NodeReport, Kind::Report, |report| cached(Some(report.name_any()), Decoded::Report(report.spec)));
watched!(Incident, Kind::Incident, |incident| {
    let decoded = Object::Incident(incident.to_open().map(Box::new), incident.to_past().map(Box::new));
    Content::Present(Some(incident.spec.node_name), decoded)
});
watched!(NodeHistory, Kind::History, |object| {
    Content::Present(Some(object.spec.subject.node_name.clone()), Object::History(history::decode(object).into()))
});
watched!(RebootNode, Kind::Request(RequestKind::Reboot), |object| request(&object));
watched!(TerminateNode, Kind::Request(RequestKind::Terminate), |object| request(&object));
watched!(GPUReset, Kind::Request(RequestKind::Reset), |object| request(&object));
watched!(ExternalRemediationRequest, Kind::Request(RequestKind::External), |object| request(&object));
watched!(NodeHold, Kind::Hold, |object| user_requests(&object));
watched!(HardwareRepair, Kind::HardwareRepair, |object| user_requests(&object));
watched!(ValidationRequest, Kind::Validation, |object| user_requests(&object));
watched!(NodeMaintenance, Kind::Maintenance, |object| user_requests(&object));
watched!(FleetPolicy, Kind::Policy, |policy| cached(None, Decoded::Policy(Box::new(policy))));
watched!(Deployment, Kind::NvSentinelDeployment, |deployment| {
    let account = deployment.spec.as_ref().and_then(|it| it.template.spec.as_ref()?.service_account_name.clone());
    let decoded = Decoded::Running(account.unwrap_or_else(|| "default".to_owned()));
    let is_running = is_nvsentinel_running(&deployment) || is_maintenance_operator_running(&deployment);
    if is_running { cached(None, decoded) } else { Content::Absent }
});
watched!(NodeWright, Kind::Rollout(Group::NodeWright), |r| cached(None, Decoded::Rollout(Box::new(r.into()))));
watched!(Skyhook, Kind::Rollout(Group::Skyhook), |r| cached(None, Decoded::Rollout(Box::new(r.into()))));

watched!(NodeWrightPolicy, Kind::DeploymentPolicy(Group::NodeWright), |p| cached(
    None,
    Decoded::Deployment(Group::NodeWright, p.spec.0.into())
));
watched!(SkyhookPolicy, Kind::DeploymentPolicy(Group::Skyhook), |p| cached(
    None,
    Decoded::Deployment(Group::Skyhook, p.spec.0.into())
));
watched!(k8s::ConfigMap, Kind::ConfigMap(Owner::Haulout), |map| {
    let decoded = StoredConfig::of(&map).map(Decoded::Config).or_else(|| StoredBreaker::of(&map).map(Decoded::Breaker));
    let decoded = decoded.or_else(|| StoredRevisions::of(&map).map(|it| Decoded::Revisions(it.into())));
    decoded.map_or(Content::Absent, |decoded| cached(None, decoded))
});
watched!(Lease, Kind::NodeWrightLease, |lease| held_until(lease)
    .map_or(Content::Absent, |t| cached(None, Decoded::OtherOperator(t))));

fn request<R: RequestObject>(object: &R) -> Content {
    Content::Present(Some(object.node_name().to_owned()), Object::Request(R::KIND, Box::new(object.to_request())))
}

fn user_requests<A: UserRequestObject>(object: &A) -> Content {
    Content::Present(None, Object::UserRequests(object.claim(), object.to_user_requests()))
}

fn held_until(lease: Lease) -> Option<Timestamp> {
    let spec = lease.spec.filter(|spec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()))?;
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    spec.renew_time.or(spec.acquire_time)?.0.checked_add(duration + FAILOVER).ok()
}

/// Every watch. Each begins with a consistent list, so a new leader knows all that its predecessor stored.
pub fn all(cluster: &Reader, nodewright_namespace: Option<&str>, extent: &Extent) -> Vec<BoxStream<'static, Change>> {
    let everything = || extent.any_kind();
    let other_operators = everything().fields(&format!("metadata.name={}", keys::NODEWRIGHT_LEASE));
    let repairers = everything().labels(&format!("{} in ({NVSENTINEL_APPS})", keys::APP_NAME));
    let maintainers = everything().labels(&MAINTENANCE_OPERATOR.join("="));
    let mut watches = vec![
        typed(Kind::Node, cluster.all(), extent.named_after_nodes(), NodeObject::content),
        digested::<NodeHealth>(cluster.all(), extent.named_after_nodes()),
        digested::<k8s::Pod>(cluster.own(), extent.work_pods()),
        digested::<Incident>(cluster.all(), everything()),
        changes::<NodeReport>(cluster.all(), extent.named_after_nodes()),
        changes::<RebootNode>(cluster.all(), everything()),
        changes::<TerminateNode>(cluster.all(), everything()),
        changes::<GPUReset>(cluster.all(), everything()),
        changes::<ExternalRemediationRequest>(cluster.all(), everything()),
        changes::<NodeHold>(cluster.all(), everything()),
        changes::<HardwareRepair>(cluster.all(), everything()),
        changes::<ValidationRequest>(cluster.all(), everything()),
        vetted(changes::<Deployment>(cluster.all(), repairers), cluster, nodewright_namespace),
        if_installed(changes::<NodeMaintenance>(cluster.all(), everything())),
        vetted(
            changes_as::<Deployment>(Kind::MaintenanceOperator, cluster.all(), maintainers),
            cluster,
            nodewright_namespace,
        ),
        changes::<FleetPolicy>(cluster.all(), everything()),
        changes::<NodeWright>(cluster.all(), everything()),
        changes::<Skyhook>(cluster.all(), everything()),
        changes::<NodeWrightPolicy>(cluster.all(), everything()),
        changes::<SkyhookPolicy>(cluster.all(), everything()),
        changes::<k8s::ConfigMap>(cluster.own(), everything()),
        vetted(changes::<Lease>(cluster.all(), other_operators), cluster, nodewright_namespace),
    ];
    watches.extend(nodewright_namespace.map(|namespace| {
        let api = Api::namespaced(cluster.client.clone(), namespace);
        changes_as::<k8s::ConfigMap>(Kind::ConfigMap(Owner::NodeWright), api, everything())
    }));
    watches
}

/// The histories that have not ended. Only the leader needs them.
pub fn histories(cluster: &Reader) -> BoxStream<'static, Change> {
    let open = watcher::Config::default().page_size(PAGE_SIZE).labels(&format!("!{}", node_history::ENDED));
    digested::<NodeHistory>(cluster.all(), open)
}

/// For a kind whose CRD is somebody else's. Until that is installed, the kind has no objects.
fn if_installed(changes: BoxStream<'static, Change>) -> BoxStream<'static, Change> {
    let events = changes.flat_map(|change| match change {
        Err(failure) if failure.status().is_some_and(|status| status.code == NOT_FOUND) => {
            stream::iter(vec![Ok(Event::ListBegins(failure.kind)), Ok(Event::ListEnds(failure.kind))])
        }
        change => stream::iter(vec![change]),
    });
    events.boxed()
}

/// For the kinds of which a large fleet has many.
fn digested<K: Watched>(api: Api<Digest<K>>, config: watcher::Config) -> BoxStream<'static, Change> {
    typed(K::KIND, api, config, |digest| digest.content)
}

/// For a type as which every object can be parsed.
fn typed<T>(kind: Kind, api: Api<T>, config: watcher::Config, content: fn(T) -> Content) -> BoxStream<'static, Change>
where
    T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = watcher::watcher(api, config).retrying(T::plural(&()).into_owned());
    events.map(move |event| change(kind, event, content)).boxed()
}

fn changes<K: Watched>(api: Api<K>, config: watcher::Config) -> BoxStream<'static, Change> {
    changes_as(K::KIND, api, config)
}

fn changes_as<K: Watched>(kind: Kind, api: Api<K>, config: watcher::Config) -> BoxStream<'static, Change> {
    let content = |it: DeserializeGuard<K>| it.0.map_or_else(|invalid| Content::Unreadable(invalid.error), K::content);
    guarded(api, config).map(move |event| change(kind, event, content)).boxed()
}

fn change<K: Resource<DynamicType = ()>>(
    kind: Kind,
    event: watcher::Result<watcher::Event<K>>,
    content: fn(K) -> Content,
) -> Change {
    Ok(match event.map_err(|error| Failure { kind, plural: K::plural(&()).into_owned(), error })? {
        watcher::Event::Init => Event::ListBegins(kind),
        watcher::Event::InitDone => Event::ListEnds(kind),
        watcher::Event::Delete(object) => Event::Update(header(kind, &object)),
        watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
            let (header, content) = (header(kind, &object), content(object));
            if let Content::Unreadable(error) = &content {
                let name = &header.key.name;
                warn!(?kind, name, error, "cannot read this object, so its last readable version stays in force");
            }
            Event::Update(Update { content, ..header })
        }
    })
}

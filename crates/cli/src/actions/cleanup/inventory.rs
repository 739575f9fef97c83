//! Listing what Haulout has left. It needs neither the CRDs nor the namespace, and keeps little of each object.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use anyhow::{Context, Error, Result};
use haulout_api::node_history::EXTENT;
use haulout_api::{
    HardwareRepair, NodeHealth, NodeHold, NodeMaintenance, NodeReport, maintenance_request, node_maintenance,
};
use haulout_k8s::client::NOT_FOUND;
use haulout_k8s::keys::{self, nvsentinel};
use haulout_k8s::leadership::{LEASE, Leadership};
use haulout_k8s::listing::list_each;
use haulout_k8s::node::{self, Circumstances, NodeCleanup};
use haulout_k8s::watch::OtherOperators;
use haulout_k8s::{pod, request, rollout};
use haulout_planner::{ClaimId, Delegation, Group, RequestKind, Resource};
use haulout_proto::directory::CONFIG_MAP;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::error::DiscoveryError;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::from_value;

use crate::actions::Target;
use crate::connection::refusal;

#[derive(Default)]
pub struct Inventory {
    pub others: OtherOperators,
    pub nodes: BTreeMap<String, NodeItem>,
    /// By node, which may be gone.
    pub work_pods: BTreeMap<String, Vec<WorkPod>>,
    /// The holds, hardware repairs and requests that have not ended.
    pub requests: Vec<Stored>,
    /// Other controllers' objects that records name, by the id of their attempt.
    pub delegates: BTreeMap<String, Result<Option<Stored>, String>>,
    /// Each with the finalizers that are ours.
    pub finalized: Vec<(Stored, Vec<String>)>,
    /// Other people's pods, each with the annotations that are ours.
    pub marked_pods: Vec<(Target, Vec<&'static str>)>,
    /// The operator's ConfigMaps and then its Lease, by which the namespace is found.
    pub leftovers: Vec<Stored>,
    /// How many objects each kind has, by its full name.
    pub counts: BTreeMap<String, usize>,
    /// What could not be listed, of the things on which no node's fate depends.
    pub errors: Vec<Error>,
}

pub struct NodeItem {
    pub cleanup: NodeCleanup,
    pub circumstances: Circumstances,
    pub has_package_state: bool,
    pub is_cordoned: bool,
    pub has_unreadable_record: bool,
    /// Those that have it out, as kubectl names their objects.
    pub claims: BTreeSet<String>,
    pub delegated: BTreeMap<String, Delegation>,
}

pub struct WorkPod {
    pub stored: Stored,
    pub has_ended: bool,
}

/// One version of an object.
#[derive(Clone)]
pub struct Stored {
    pub target: Target,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub is_deleted: bool,
    /// The label value of the node, if we made the object for one.
    pub made_for: Option<String>,
}

impl Stored {
    fn new(resource: &ApiResource, metadata: &ObjectMeta) -> Self {
        let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone().unwrap_or_default());
        let labels = metadata.labels.as_ref().filter(|labels| labels.contains_key(keys::ATTEMPT));
        Self {
            target: Target { resource: resource.clone(), namespace, name },
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            made_for: labels.and_then(|labels| labels.get(keys::NODE)).cloned(),
        }
    }

    fn of<K: kube::Resource<DynamicType = ()>>(object: &K) -> Self {
        Self::new(&ApiResource::erase::<K>(&()), object.meta())
    }
}

/// A kind whose CRD has been deleted has no objects.
async fn list<K>(api: Api<K>, plural: &str, params: ListParams, take: impl FnMut(K)) -> Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    match list_each(&api, params, take).await {
        Err(kube::Error::Api(status)) if status.code == NOT_FOUND => Ok(()),
        listed => listed.map_err(refusal).with_context(|| format!("cannot list {plural}")),
    }
}

fn called(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

pub async fn leases(client: &Client) -> Result<Vec<Lease>> {
    let mut leases = Vec::new();
    list(Api::all(client.clone()), "leases", called(LEASE), |lease| leases.push(lease)).await?;
    Ok(leases)
}

fn is<K: kube::Resource<DynamicType = ()>>(resource: &ApiResource) -> bool {
    *resource == ApiResource::erase::<K>(&())
}

impl Inventory {
    pub async fn take(client: &Client, namespace: Option<&str>, named: &BTreeSet<String>) -> Result<Self> {
        let others = OtherOperators::find(client).await.map_err(refusal).context("cannot look for other operators")?;
        let mut inventory = Self { others, ..Self::default() };
        let mut circumstances = inventory.list_own_kinds(client).await?;
        list(Api::<node::NodeObject>::all(client.clone()), "nodes", ListParams::default(), |stored| {
            let (node, meta) = node::decode(stored);
            let circumstances = Circumstances {
                others: inventory.others.clone(),
                may_return: named.contains(&node.name),
                ..circumstances.remove(&node.name).unwrap_or_default()
            };
            let cleanup = NodeCleanup::of(&node, &meta, &circumstances);
            let holds = circumstances.holds.iter().filter(|_| !cleanup.objections.is_empty());
            let item = NodeItem {
                claims: node.state.record.holds.keys().chain(holds).map(ToString::to_string).collect(),
                cleanup,
                circumstances,
                has_unreadable_record: node.unreadable_record.is_some(),
                has_package_state: !node.state.entries.is_empty(),
                is_cordoned: node.state.unschedulable,
                delegated: node.state.record.delegated,
            };
            inventory.nodes.insert(node.name, item);
        })
        .await?;
        inventory.list_work_pods(client).await?;
        inventory.list_delegates(client).await;
        let listed = [
            inventory.list_marked_pods(client).await,
            inventory.list_leftovers(client, namespace).await,
            inventory.list_maintenances(client).await,
        ];
        inventory.errors.extend(listed.into_iter().filter_map(Result::err));
        Ok(inventory)
    }

    /// Goes through every kind that has a CRD of ours, and returns what they say about each node.
    async fn list_own_kinds(&mut self, client: &Client) -> Result<BTreeMap<String, Circumstances>> {
        let mut about = BTreeMap::new();
        for crd in haulout_api::crds() {
            let (name, spec) = (crd.name_any(), &crd.spec);
            let Some(version) = spec.versions.first() else { continue };
            let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
            let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
            let is_request = is::<NodeHold>(&resource)
                || is::<HardwareRepair>(&resource)
                || RequestKind::ALL.map(request::resource).contains(&resource);
            let listed =
                list(Api::all_with(client.clone(), &resource), &name, ListParams::default(), |it: DynamicObject| {
                    let stored = Stored::new(&resource, &it.metadata);
                    let is_open = is_request && !stored.is_deleted && it.data["status"]["completionTime"].is_null();
                    let finalizers: Vec<_> =
                        it.finalizers().iter().filter(|it| self.is_own_finalizer(it)).cloned().collect();
                    if !stored.is_deleted {
                        *self.counts.entry(name.clone()).or_default() += 1;
                    }
                    self.requests.extend(is_open.then(|| stored.clone()));
                    self.finalized.extend((!finalizers.is_empty()).then_some((stored, finalizers)));
                    read_evidence(&mut about, &resource, it, is_open);
                });
            match listed.await {
                Err(error) if !is_evidence(&resource) => self.errors.push(error),
                listed => listed?,
            }
        }
        Ok(about)
    }

    /// Their finalizer is the maintenance operator's, if that runs.
    async fn list_maintenances(&mut self, client: &Client) -> Result<()> {
        let (api, ours) = (Api::<PartialObjectMeta<NodeMaintenance>>::all(client.clone()), node_maintenance::FINALIZER);
        list(api, "nodemaintenances", ListParams::default(), |it| {
            if self.others.maintenance.is_none() && it.finalizers().iter().any(|name| name == ours) {
                self.finalized.push((Stored::of(&it), vec![ours.to_owned()]));
            }
        })
        .await
    }

    fn is_own_finalizer(&self, name: &str) -> bool {
        name.starts_with(keys::OWN_PREFIX)
            || self.others.nodewright.is_none() && Group::ALL.into_iter().any(|it| rollout::finalizer(it) == name)
            || self.others.nvsentinel.is_none() && name == maintenance_request::FINALIZER
    }

    /// In every namespace, since a step that is missed would have its node returned under it.
    async fn list_work_pods(&mut self, client: &Client) -> Result<()> {
        let ours = ListParams::default().labels(&format!("{}={},{}", keys::MANAGED_BY, keys::HAULOUT, keys::ACTION));
        list(Api::<Pod>::all(client.clone()), "work pods", ours, |it| {
            let has_ended =
                matches!(it.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
            let node = pod::node_of(&it).unwrap_or_default().to_owned();
            self.work_pods.entry(node).or_default().push(WorkPod { stored: Stored::of(&it), has_ended });
        })
        .await
    }

    async fn list_delegates(&mut self, client: &Client) {
        for (id, delegation) in self.nodes.values().filter(|it| !it.cleanup.is_kept).flat_map(|it| &it.delegated) {
            let found = find_delegate(client, id, delegation).await;
            self.delegates.insert(id.clone(), found.map_err(|error| format!("{error:#}")));
        }
    }

    async fn list_marked_pods(&mut self, client: &Client) -> Result<()> {
        let ours = [Some(keys::EVICT_AT), self.others.nvsentinel.is_none().then_some(nvsentinel::DEVICES)];
        list(Api::<PartialObjectMeta<Pod>>::all(client.clone()), "pods", ListParams::default(), |it| {
            let marks: Vec<_> = ours.into_iter().flatten().filter(|key| it.annotations().contains_key(*key)).collect();
            // A finished work pod is deleted, and a test's pod has devices like any other.
            if !marks.is_empty() && !it.labels().contains_key(keys::ACTION) {
                self.marked_pods.push((Stored::of(&it).target, marks));
            }
        })
        .await
    }

    async fn list_leftovers(&mut self, client: &Client, namespace: Option<&str>) -> Result<()> {
        let (leases, mut homes) = (leases(client).await?, Leadership::homes(client).await);
        let signed = leases.iter().map(|lease| Leadership::read(lease, jiff::Timestamp::now()));
        homes.extend(signed.filter(|it| !it.published.version.is_empty()).map(|it| it.namespace));
        homes.extend(namespace.map(str::to_owned));
        let mut found = Vec::new();
        // Nothing is recorded from now on, so a later install must not take the history to be whole.
        for name in [CONFIG_MAP, EXTENT] {
            let maps = Api::<ConfigMap>::all(client.clone());
            list(maps, "configmaps", called(name), |it| found.push(Stored::of(&it))).await?;
        }
        found.extend(leases.iter().map(Stored::of));
        found.retain(|it| it.target.namespace.as_ref().is_some_and(|namespace| homes.contains(namespace)));
        self.leftovers = found;
        Ok(())
    }
}

/// Whether the kind can say that a node must stay out, so that nothing may be decided without it.
fn is_evidence(resource: &ApiResource) -> bool {
    is::<NodeHealth>(resource)
        || is::<NodeReport>(resource)
        || is::<NodeHold>(resource)
        || is::<HardwareRepair>(resource)
}

fn read_evidence(
    about: &mut BTreeMap<String, Circumstances>,
    kind: &ApiResource,
    mut object: DynamicObject,
    is_open: bool,
) {
    let (name, spec) = (object.name_any(), object.data["spec"].take());
    if is::<NodeHold>(kind) && is_open {
        let node = spec["nodeName"].as_str().unwrap_or_default().to_owned();
        about.entry(node).or_default().holds.push(ClaimId::Hold(name));
    } else if is::<HardwareRepair>(kind) && is_open {
        let node = object.data["status"]["nodeName"].as_str().or(spec["nodeName"].as_str()).unwrap_or_default();
        about.entry(node.to_owned()).or_default().holds.push(ClaimId::HardwareRepair(name));
    } else if is::<NodeReport>(kind) {
        let it = about.entry(name).or_default();
        it.reports.elsewhere = from_value(spec).ok();
        it.has_unreadable_report |= it.reports.elsewhere.is_none();
    } else if is::<NodeHealth>(kind) && spec["faults"].as_array().is_some_and(|faults| !faults.is_empty()) {
        let it = about.entry(name).or_default();
        it.reports.agent = from_value(spec).ok();
        it.has_unreadable_report |= it.reports.agent.is_none();
    }
}

/// `None` if it has gone, or is a finished repair, which stays as history.
async fn find_delegate(
    client: &Client,
    id: &str,
    Delegation { resource, keep }: &Delegation,
) -> Result<Option<Stored>> {
    let Resource { api_version, kind, condition, .. } = resource;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let served = match kube::discovery::pinned_kind(client, &GroupVersionKind::gvk(group, version, kind)).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => return Ok(None),
        Err(kube::Error::Api(status)) if status.code == NOT_FOUND => return Ok(None),
        served => served.map_err(refusal).with_context(|| format!("cannot look up the kind {kind}"))?.0,
    };
    let (params, mut found) = (ListParams::default().labels(&format!("{}={id}", keys::ATTEMPT)), None);
    list(Api::all_with(client.clone(), &served), &served.plural, params, |it: DynamicObject| {
        let mut conditions = it.data["status"]["conditions"].as_array().into_iter().flatten();
        let has_ended =
            conditions.any(|it| it["type"] == **condition && matches!(it["status"].as_str(), Some("True" | "False")));
        found = Some(Stored::new(&served, &it.metadata)).filter(|it| !(it.is_deleted || *keep && has_ended));
    })
    .await?;
    Ok(found)
}

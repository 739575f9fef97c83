//! What has happened: to a node, to a pod or a job, and to the fleet's hours. It is read from `NodeHistory` objects.

mod node;
mod objects;
mod offenders;
mod outages;
mod workload;

use std::fmt::Debug;

use anyhow::{Context, Result};
use haulout_api::NodeHistory;
use haulout_api::node_history::{EXTENT, EXTENT_FORMAT, WHOLE_SINCE};
use haulout_health::text::one_line;
use haulout_k8s::listing::list_each;
use haulout_planner::history::{Entry, EntryType};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::node::timeline;
pub use self::offenders::{FailedJobs, Offender, offenders};
pub use self::outages::{Outages, outages};
pub use self::workload::{Workload, WorkloadHistory, workload_history};

/// A monitor's own time for a fault is shown if the operator's is later by more than this.
const NOTABLE_DELAY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Moment {
    pub time: Timestamp,
    /// Such as `rollout/driver`. It is `node` for what concerns the Node itself.
    pub claim: String,
    pub text: String,
    /// The type of the entry, for what comes from a `NodeHistory`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<EntryType>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Both as `namespace/name`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub job: String,
}

impl Moment {
    fn new(time: Timestamp, claim: &impl ToString, text: &str) -> Self {
        Self { time, claim: one_line(&claim.to_string(), 300), text: one_line(text, 1000), ..Self::default() }
    }

    /// `None` for an entry that only keeps the history in order.
    fn of(node: &str, entry: &Entry) -> Option<Self> {
        let Entry { time, kind, message, claim, by, pod, job, since, continued, .. } = entry;
        if *continued || matches!(kind, EntryType::EvictionPlanned | EntryType::Continued) {
            return None;
        }
        let is_fault = matches!(kind, EntryType::FaultOpened | EntryType::FaultClosed);
        let seen = since.filter(|since| is_fault && time.duration_since(*since) > NOTABLE_DELAY);
        let notes = [
            seen.map(|seen| format!("first seen at {seen:.0}")),
            (!job.is_empty() && !message.contains(&format!("the job {job}"))).then(|| format!("job {job}")),
            (!by.is_empty()).then(|| format!("by {by}")),
        ];
        let text = notes.into_iter().flatten().fold(message.clone(), |text, note| format!("{text} ({note})"));
        let about = if is_fault { "fault" } else { "node" };
        let moment = Self::new(*time, &if claim.is_empty() { about } else { claim }, &text);
        Some(Self { kind: Some(*kind), node: node.to_owned(), pod: pod.clone(), job: job.clone(), ..moment })
    }
}

/// A Node keeps its times in whole seconds, so within a second the order of writing is the true one.
fn put_in_order(moments: &mut [Moment]) {
    moments.sort_by_key(|moment| moment.time.as_second());
}

/// Hands over each object in turn. One that cannot be read is left out.
async fn each<K>(client: &Client, params: ListParams, mut take: impl FnMut(K)) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let api = Api::<DeserializeGuard<K>>::all(client.clone());
    let listed = list_each(&api, params, |object| object.0.into_iter().for_each(&mut take)).await;
    listed.with_context(|| format!("cannot list {}; run `haulout doctor`", K::plural(&())))
}

pub(crate) async fn list<K>(client: &Client, params: ListParams) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let mut objects = Vec::new();
    each(client, params, |object| objects.push(object)).await.map(|()| objects)
}

/// Since when no history is missing. `None` if no operator has begun the record, or the person may not read that.
async fn whole_since(client: &Client, namespace: &str) -> Option<Timestamp> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let (extent, crd) = tokio::join!(maps.get(EXTENT), crds.get_metadata(NodeHistory::crd_name()));
    let data = extent.ok()?.data.filter(|data| data.get(EXTENT_FORMAT.0).is_some_and(|it| it == EXTENT_FORMAT.1))?;
    let stated = data.get(WHOLE_SINCE)?.parse().ok()?;
    // Deleting the CRD takes every history with it.
    Some(crd.ok().and_then(|crd| crd.creation_timestamp()).map_or(stated, |created| created.0.max(stated)))
}

//! Deletes closed Incidents, ended NodeHistories and finished requests once they expire.

mod expiry;
mod extent;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use haulout_api::NodeHistory;
use haulout_api::node_history::ENDED;
use jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use self::expiry::{Finished, Limits};
use crate::backoff::Backoff;
use crate::exporter::PAGE_SIZE;
use crate::{Options, incidents, node_histories};

const INTERVAL: Duration = Duration::from_secs(600);
/// There may be tens of thousands of NodeHistories.
const HISTORY_INTERVAL: Duration = Duration::from_hours(1);
/// The histories of a whole rollout expire together.
const HISTORY_DELETES_PER_SECOND: u32 = 10;
const REQUESTS: [(&str, &str, &str); 7] = [
    ("haulout.dev", "v1alpha1", "NodeHold"),
    ("haulout.dev", "v1alpha1", "HardwareRepair"),
    ("nvsentinel.nvidia.com", "v1alpha1", "ValidationRequest"),
    ("janitor.dgxc.nvidia.com", "v1alpha1", "RebootNode"),
    ("janitor.dgxc.nvidia.com", "v1alpha1", "TerminateNode"),
    ("janitor.dgxc.nvidia.com", "v1alpha1", "GPUReset"),
    ("nvsentinel.dgxc.nvidia.com", "v1", "ExternalRemediationRequest"),
];

pub async fn run(client: &Client, namespace: &str, options: &Options, is_exporting: bool) {
    let histories = async {
        loop {
            let mut backoff = Backoff::default();
            while let Err(error) = sweep_histories(client, namespace, options, is_exporting).await {
                tracing::warn!(error = format!("{error:#}"), "no NodeHistory expires until this succeeds");
                backoff.wait().await;
            }
            tokio::time::sleep(HISTORY_INTERVAL).await;
        }
    };
    let others = async {
        loop {
            sweep_incidents(client, options, is_exporting).await;
            for (group, version, kind) in REQUESTS {
                let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
                sweep_requests(&Api::all_with(client.clone(), &resource), kind).await;
            }
            tokio::time::sleep(INTERVAL).await;
        }
    };
    tokio::join!(histories, others);
}

async fn sweep_incidents(client: &Client, options: &Options, is_exporting: bool) {
    let api = incidents::SOURCE.api(client);
    let closed = list_finished(&api, "Incident", None, Finished::of).await;
    let limits = Limits { age: options.incident_retention, size: options.max_incidents as u64, is_exporting };
    for incident in expiry::expired(closed, &limits, Timestamp::now()) {
        if delete(&api, "Incident", &incident).await && is_exporting && !incident.is_exported {
            tracing::warn!(incident = incident.name, "an Incident expired before every sink had it");
        }
    }
}

async fn sweep_histories(client: &Client, namespace: &str, options: &Options, is_exporting: bool) -> Result<()> {
    let maps = Api::namespaced(client.clone(), namespace);
    // Before the list, which may be slow: whatever happens until the ConfigMap exists counts as unrecorded.
    extent::raise(&maps, Timestamp::MIN).await?;

    let metadata = Api::<PartialObjectMeta<NodeHistory>>::all(client.clone());
    let ended = list_finished(&metadata, "NodeHistory", Some(ENDED), |it| Finished::of_history(&it.metadata)).await;
    let size = u64::from(options.max_node_history_size) << 20;
    let limits = Limits { age: options.node_history_retention, size, is_exporting };
    let expired = expiry::expired(ended, &limits, Timestamp::now());
    let Some(newest) = expired.last() else { return Ok(()) };
    // First, so that no crash leaves the ConfigMap claiming a history that has gone.
    extent::raise(&maps, newest.time).await?;

    let api = node_histories::SOURCE.api(client);
    for history in expired {
        if delete(&api, "NodeHistory", &history).await && is_exporting && !history.is_exported {
            tracing::warn!(name = history.name, "a NodeHistory expired before every sink had it");
        }
        tokio::time::sleep(Duration::from_secs(1) / HISTORY_DELETES_PER_SECOND).await;
    }
    Ok(())
}

async fn sweep_requests(api: &Api<DynamicObject>, kind: &str) {
    for object in list_finished(api, kind, None, Finished::of_request).await {
        match &object.expiry {
            Ok(Some(expiry)) if *expiry <= Timestamp::now() => _ = delete(api, kind, &object).await,
            Ok(_) => {}
            Err(problem) => tracing::warn!(kind, name = object.name, "keeping it, since {problem}"),
        }
    }
}

/// Nothing, unless the list is whole.
async fn list_finished<K>(
    api: &Api<K>,
    kind: &str,
    selector: Option<&str>,
    read: fn(&K) -> Option<Finished>,
) -> Vec<Finished>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.label_selector = selector.map(str::to_owned);
    // A watcher begins with a consistent list, in pages. It is dropped before it starts to watch.
    let mut events = watcher::watcher(api.clone(), config).boxed();
    let mut finished = Vec::new();
    loop {
        match events.next().await {
            Some(Ok(Event::InitApply(object))) => finished.extend(read(&object)),
            Some(Ok(Event::InitDone)) => return finished,
            Some(Ok(_)) => {}
            Some(Err(watcher::Error::InitialListFailed(error))) if has_code(&error, &[404]) => return Vec::new(),
            Some(Err(error)) => {
                tracing::warn!(kind, %error, "cannot look for expired objects");
                return Vec::new();
            }
            None => return Vec::new(),
        }
    }
}

/// The preconditions spare a new object of the same name, and one that has just been marked to be preserved.
async fn delete(api: &Api<DynamicObject>, kind: &str, object: &Finished) -> bool {
    let unchanged = Preconditions { uid: Some(object.uid.clone()), resource_version: Some(object.version.clone()) };
    let deleted = api.delete(&object.name, &DeleteParams::background().preconditions(unchanged)).await;
    match &deleted {
        Ok(_) => tracing::info!(kind, name = object.name, "deleted an expired object"),
        Err(error) if has_code(error, &[404, 409]) => {}
        Err(error) => tracing::warn!(kind, name = object.name, %error, "cannot delete an expired object"),
    }
    deleted.is_ok()
}

fn has_code(error: &kube::Error, codes: &[u16]) -> bool {
    matches!(error, kube::Error::Api(status) if codes.contains(&status.code))
}

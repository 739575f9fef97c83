//! Deletes closed Incidents and finished maintenance resources once they expire.

mod expiry;

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};

use self::expiry::Finished;
use crate::Options;
use crate::incidents::{self, PAGE_SIZE};

const INTERVAL: Duration = Duration::from_secs(600);
const MAINTENANCE: [(&str, &str, &str); 4] = [
    ("janitor.dgxc.nvidia.com", "v1alpha1", "RebootNode"),
    ("janitor.dgxc.nvidia.com", "v1alpha1", "TerminateNode"),
    ("janitor.dgxc.nvidia.com", "v1alpha1", "GPUReset"),
    ("nvsentinel.dgxc.nvidia.com", "v1", "ExternalRemediationRequest"),
];

pub async fn run(client: &Client, options: &Options, is_exporting: bool) {
    loop {
        sweep_incidents(client, options, is_exporting).await;
        for (group, version, kind) in MAINTENANCE {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            sweep_maintenance(&Api::all_with(client.clone(), &resource), kind).await;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn sweep_incidents(client: &Client, options: &Options, is_exporting: bool) {
    let api = incidents::api(client);
    let closed = list_finished(&api, "Incident").await;
    let limits = expiry::Limits { age: options.incident_retention, count: options.max_incidents, is_exporting };
    for incident in expiry::expired_incidents(closed, &limits, Timestamp::now()) {
        if delete(&api, "Incident", &incident).await && is_exporting && !incident.is_exported {
            tracing::warn!(incident = incident.name, "an Incident expired before every sink had it");
        }
    }
}

async fn sweep_maintenance(api: &Api<DynamicObject>, kind: &str) {
    for object in list_finished(api, kind).await {
        match &object.expiry {
            Ok(Some(expiry)) if *expiry <= Timestamp::now() => _ = delete(api, kind, &object).await,
            Ok(_) => {}
            Err(problem) => tracing::warn!(kind, name = object.name, "keeping it, since {problem}"),
        }
    }
}

/// Nothing, unless the list is whole.
async fn list_finished(api: &Api<DynamicObject>, kind: &str) -> Vec<Finished> {
    // A watcher begins with a consistent list, in pages. It is dropped before it starts to watch.
    let mut events = watcher::watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE)).boxed();
    let mut finished = Vec::new();
    loop {
        match events.next().await {
            Some(Ok(Event::InitApply(object))) => finished.extend(Finished::of(&object)),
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

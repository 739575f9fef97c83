//! Deletes closed Incidents and finished maintenance resources once they expire.

mod expiry;

use std::time::Duration;

use jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Preconditions};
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
    let (mut finished, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = match api.list(&params).await {
            Ok(page) => page,
            Err(error) if has_code(&error, &[404]) => return Vec::new(),
            Err(error) => {
                tracing::warn!(kind, %error, "cannot look for expired objects");
                return Vec::new();
            }
        };
        finished.extend(page.items.iter().filter_map(Finished::of));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return finished,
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

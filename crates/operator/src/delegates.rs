//! Other controllers' resources are watched one by one, and only while a node's record names them.

use std::time::Duration;

use futures::StreamExt;
use haulout_api::keys;
use haulout_health::text::one_line;
use haulout_k8s::client::Error;
use haulout_k8s::watch::{Feed, untyped};
use haulout_planner::{Delegate, Resource};
use kube::api::{DynamicObject, GroupVersionKind};
use kube::discovery::{Scope, pinned_kind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};

use crate::client::Cluster;

const DISCOVERY_RETRY: Duration = Duration::from_secs(5);

pub async fn api(cluster: &Cluster, resource: &Resource) -> Result<Api<DynamicObject>, Error> {
    let (group, version) = resource.api_version.split_once('/').unwrap_or(("", &resource.api_version));
    let kind = GroupVersionKind::gvk(group, version, &resource.kind);
    let (found, capabilities) = cluster.read("look up the kind", pinned_kind(&cluster.client, &kind)).await?;
    let client = cluster.client.clone();
    match (capabilities.scope, &resource.namespace) {
        (Scope::Cluster, _) => Ok(Api::all_with(client, &found)),
        (Scope::Namespaced, Some(namespace)) => Ok(Api::namespaced_with(client, namespace, &found)),
        (Scope::Namespaced, None) => Ok(Api::namespaced_with(client, &cluster.pods.namespace, &found)),
    }
}

pub fn read(object: &DynamicObject, resource: &Resource) -> Delegate {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    let condition = conditions.find(|condition| condition["type"] == resource.condition.as_str());
    let text = |field: &str| condition.and_then(|condition| condition[field].as_str()).unwrap_or_default();
    Delegate::Present {
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        leaving: object.metadata.deletion_timestamp.is_some(),
        status: one_line(text("status"), 64),
        message: one_line(&format!("{} {}", text("reason"), text("message")), 300),
    }
}

/// The feed's key is the node and the id.
pub async fn follow(cluster: Cluster, resource: Resource, feed: Feed<(String, String), Delegate>) {
    let (node, id) = &feed.key;
    let unwatchable = |error: &dyn std::fmt::Display| {
        let Resource { kind, api_version, .. } = &resource;
        let error = one_line(&error.to_string(), 300);
        Delegate::Unwatchable(format!(
            "cannot watch {kind} in {api_version} ({error}); install its CRD, and allow it in operator.extraRules"
        ))
    };
    let api = loop {
        match api(&cluster, &resource).await {
            Ok(api) => break api,
            Err(error) => feed.send(unwatchable(&error)).await,
        }
        tokio::time::sleep(DISCOVERY_RETRY).await;
    };

    let labels = format!("{}={id},{}={}", keys::ATTEMPT, keys::NODE, keys::label_value(node));
    let config = watcher::Config::default().labels(&labels);
    let mut events = untyped(api, config, resource.kind.clone());
    let (mut listed, mut has_listed) = (Delegate::Absent, false);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed = Delegate::Absent,
            Ok(Event::InitApply(object)) => listed = read(&object, &resource),
            Ok(Event::InitDone) => {
                has_listed = true;
                feed.send(listed.clone()).await;
            }
            Ok(Event::Apply(object)) => feed.send(read(&object, &resource)).await,
            Ok(Event::Delete(_)) => feed.send(Delegate::Absent).await,
            // A watch that resumes repeats nothing, so a passing error must not replace what it has shown.
            Err(error) if has_listed => {
                tracing::warn!(node, kind = resource.kind, %error, "cannot watch a delegated resource")
            }
            Err(error) => feed.send(unwatchable(&error)).await,
        }
    }
}

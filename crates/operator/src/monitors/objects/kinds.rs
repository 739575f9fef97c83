//! Reaches kinds that are known only by name.

use std::collections::BTreeMap;
use std::time::Duration;

use haulout_api::fleet_policy::WatchedResource;
use haulout_rules::Reference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::monitors::follow::explain;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SILENT: &str = "the API server did not answer";

pub struct Kinds {
    client: Client,
    served: BTreeMap<(String, String), (ApiResource, Scope)>,
}

/// Where `lookup` gets its objects.
pub trait Fetch {
    /// Null if there is no such object.
    fn fetch(&mut self, reference: &Reference) -> impl Future<Output = Result<Value, String>> + Send;
}

impl Kinds {
    pub fn new(client: Client) -> Self {
        Self { client, served: BTreeMap::new() }
    }

    /// The namespace means nothing for a cluster-scoped kind.
    pub async fn api(&mut self, resource: &WatchedResource) -> Result<(Api<DynamicObject>, ApiResource), String> {
        let (kind, scope) = self.discover(&resource.api_version, &resource.kind).await?;
        let api = match resource.namespace.as_deref().filter(|_| scope == Scope::Namespaced) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind),
            None => Api::all_with(self.client.clone(), &kind),
        };
        Ok((api, kind))
    }

    async fn discover(&mut self, api_version: &str, kind: &str) -> Result<(ApiResource, Scope), String> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(known) = self.served.get(&key) {
            return Ok(known.clone());
        }
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let wanted = GroupVersionKind::gvk(group, version, kind);
        let unserved = || format!("{api_version} {kind} is not served; correct the name, or install its CRD");
        match timeout(REQUEST_TIMEOUT, pinned_kind(&self.client, &wanted)).await.map_err(|_| SILENT)? {
            Ok((found, capabilities)) => Ok(self.served.entry(key).or_insert((found, capabilities.scope)).clone()),
            Err(kube::Error::Discovery(_)) => Err(unserved()),
            Err(kube::Error::Api(status)) if status.code == 404 => Err(unserved()),
            Err(error) => Err(format!("cannot ask whether {api_version} {kind} is served: {error}")),
        }
    }
}

impl Fetch for Kinds {
    async fn fetch(&mut self, reference: &Reference) -> Result<Value, String> {
        let Reference { api_version, kind, namespace, name } = reference.clone();
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        let resource = WatchedResource { api_version, kind, namespace, ..WatchedResource::default() };
        resource.check()?;
        // The name comes from somebody's object, and would become part of a URL.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:@".contains(c);
        if name.len() > 253 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
            return Ok(Value::Null);
        }
        let (_, scope) = self.discover(&resource.api_version, &resource.kind).await?;
        if scope == Scope::Namespaced && resource.namespace.is_none() {
            return Err(format!("a {} needs a namespace", resource.kind));
        }
        let (api, kind) = self.api(&resource).await?;
        let found = timeout(REQUEST_TIMEOUT, api.get_opt(&name)).await.map_err(|_| SILENT)?;
        let mut found = found.map_err(|error| explain(&kind.group, &kind.plural, &error))?;
        found.iter_mut().for_each(|object| object.metadata.managed_fields = None);
        Ok(json!(found))
    }
}

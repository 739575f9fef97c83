//! One request to the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use haulout_api::keys;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};

use super::cancel::Cancellation;
use super::cleanup::Removal;
use crate::connection::refusal;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Shown in an object's `managedFields`.
const MANAGER: &str = "haulout-cli";

#[derive(Clone, Debug, derive_more::Display)]
#[display("{}/{name}", resource.kind.to_ascii_lowercase())]
pub struct Target {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// The object is as it should be, and is only read.
    Keep,
    Create(Value),
    /// Deletes the object of this UID, and creates another of its name.
    Replace(String, Value),
    Merge(Value),
    MergeStatus(Value),
    JsonPatch(Value),
    /// With the object's UID, so that a later one of its name is spared.
    Delete(String),
    /// The same, after saying who does it.
    Release {
        uid: String,
        user: String,
    },
    Cancel(Cancellation),
    Remove(Removal),
}

impl Target {
    pub fn of<K: Resource<DynamicType = ()>>(name: &str) -> Self {
        Self { resource: ApiResource::erase::<K>(&()), namespace: None, name: name.to_owned() }
    }

    pub fn manifest(&self, spec: Value) -> Value {
        let ApiResource { api_version, kind, .. } = &self.resource;
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec})
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }
}

impl Write {
    /// The object that it would make, for a dry run that does not ask the server.
    pub fn manifest(&self) -> Option<&Value> {
        match self {
            Self::Create(it) | Self::Replace(_, it) | Self::Merge(it) | Self::MergeStatus(it) => Some(it),
            Self::Keep
            | Self::JsonPatch(_)
            | Self::Delete(_)
            | Self::Release { .. }
            | Self::Cancel(_)
            | Self::Remove(_) => None,
        }
    }

    /// Returns the object as the server has it, or with `dry_run` would have it. One that was deleted is null.
    pub async fn send(&self, client: &Client, target: &Target, dry_run: bool) -> Result<Value> {
        let sent = tokio::time::timeout(TIMEOUT, self.request(&target.api(client), &target.name, dry_run)).await;
        let sent = sent.context("the API server did not answer, and may yet do it; look with `haulout why`");
        sent.and_then(|sent| sent.map_err(with_remedy)).with_context(|| target.to_string())
    }

    async fn request(&self, api: &Api<DynamicObject>, name: &str, dry_run: bool) -> Result<Value> {
        let field_manager = Some(MANAGER.to_owned());
        let creating = PostParams { dry_run, field_manager: field_manager.clone() };
        let patching = PatchParams { dry_run, field_manager, ..PatchParams::default() };
        let mut object = match self {
            Self::Keep => api.get(name).await?,
            Self::Create(object) => api.create(&creating, &serde_json::from_value(object.clone())?).await?,
            Self::Replace(uid, object) => {
                delete(api, name, uid, dry_run).await?;
                let object = serde_json::from_value(object.clone())?;
                match api.create(&creating, &object).await {
                    // The name is the last thing that the server checks.
                    Err(kube::Error::Api(status)) if dry_run && status.is_already_exists() => object,
                    created => created?,
                }
            }
            Self::Merge(patch) => api.patch(name, &patching, &Patch::Merge(patch)).await?,
            Self::MergeStatus(patch) => api.patch_status(name, &patching, &Patch::Merge(patch)).await?,
            Self::JsonPatch(patch) => haulout_k8s::rollout::json_patch(api, name, &patching, patch).await?,
            Self::Delete(uid) => return delete(api, name, uid, dry_run).await.map(|()| Value::Null),
            Self::Release { uid, user } => {
                // Whoever may delete it and not edit it only goes unnamed.
                let signature = json!({"metadata": {"uid": uid, "annotations": {keys::RELEASED_BY: user}}});
                _ = api.patch(name, &patching, &Patch::Merge(signature)).await;
                return delete(api, name, uid, dry_run).await.map(|()| Value::Null);
            }
            Self::Cancel(cancellation) => cancellation.send(api, name, &patching).await?,
            Self::Remove(removal) => return removal.send(api, name, &patching).await.map(|()| Value::Null),
        };
        object.metadata.managed_fields = None;
        Ok(serde_json::to_value(object)?)
    }
}

async fn delete(api: &Api<DynamicObject>, name: &str, uid: &str, dry_run: bool) -> Result<()> {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    match api.delete(name, &DeleteParams { dry_run, preconditions, ..DeleteParams::default() }).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<kube::Error>() {
        Ok(kube::Error::Api(status))
            if status.is_forbidden() && !status.message.contains("ValidatingAdmissionPolicy") =>
        {
            anyhow!("{}; ask for the role haulout-responder", status.message)
        }
        Ok(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists() => {
            anyhow!("somebody else has just changed it; look with `haulout why`, and run this again")
        }
        Ok(error) => refusal(error),
        Err(error) => error,
    }
}

//! Requests to the API server: each has a time limit, and none writes unless this replica leads.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Resource};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Failure {
    action: &'static str,
    cause: String,
    pub(crate) is_conflict: bool,
}

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub(crate) is_leading: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Session {
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// `name` may be any text: one that no Node can have never becomes part of a URL.
    pub async fn node(&self, name: &str) -> Result<Option<Node>, Failure> {
        if !is_object_name(name) {
            return Ok(None);
        }
        self.read("read the Node", self.all::<Node>().get_opt(name)).await
    }

    pub async fn read<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let (cause, is_conflict) = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(kube::Error::Api(status))) => (status.message, status.code == 409),
            Ok(Err(error)) => (error.to_string(), false),
            Err(_) => ("the API server did not answer".to_owned(), false),
        };
        Err(Failure { action, cause, is_conflict })
    }

    pub async fn write<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        if !(self.is_leading)() {
            return Err(Failure { action, cause: "the Lease has not been renewed in time".into(), is_conflict: false });
        }
        self.read(action, request).await
    }
}

pub(crate) fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}

//! Requests to the API server: each has a time limit, and none writes unless this replica leads.

use std::time::Duration;

pub use haulout_k8s::client::Error as Failure;
use haulout_k8s::client::within;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Resource};

use crate::leader::LeaseGuard;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub lease_guard: LeaseGuard,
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
        within(REQUEST_TIMEOUT, action, request).await
    }

    pub async fn write<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        if !self.lease_guard.holds() {
            return Err(Failure::NotLeading { action });
        }
        self.read(action, request).await
    }
}

pub(crate) fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}

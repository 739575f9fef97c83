//! The connection to the API server. Every write passes through [`Cluster::write`].

use std::ops::Deref;
use std::sync::Arc;

use haulout_export::Audit;
use haulout_k8s::client::{Error, Reader};
use haulout_k8s::work_pod::PodSettings;

use crate::leader::LeaseGuard;
use crate::metrics::Metrics;

#[derive(Clone)]
pub struct Cluster {
    pub reader: Reader,
    pub lease_guard: LeaseGuard,
    pub metrics: Arc<Metrics>,
    pub pods: Arc<PodSettings>,
    pub audit: Audit,
}

impl Deref for Cluster {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Cluster {
    pub async fn write<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        if !self.lease_guard.holds() {
            return Err(Error::NotLeading { action });
        }
        let result = self.read(action, request).await;
        self.metrics.count_write(action, result.is_ok());
        result
    }
}

//! The preflight checks that fail in tenants' pods.

use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};

use super::Retrying;
use crate::client::Reader;
use crate::listing::PAGE_SIZE;
use crate::{keys, pod};

/// Each with its node and its time. The same one may come again.
pub fn failures(cluster: &Reader) -> BoxStream<'static, (String, Timestamp)> {
    let config = watcher::Config::default().page_size(PAGE_SIZE).labels(keys::PREFLIGHT);
    let pods = watcher::watcher(cluster.all::<Pod>(), config).retrying("pods".into()).applied_objects();
    let failure = |pod: watcher::Result<Pod>| {
        let pod = pod.inspect_err(|error| tracing::warn!(%error, "cannot watch the pods' preflight checks")).ok()?;
        Some((pod::node_of(&pod)?.to_owned(), pod::test::failed_preflight(&pod, Timestamp::now())?))
    };
    pods.filter_map(move |pod| std::future::ready(failure(pod))).boxed()
}

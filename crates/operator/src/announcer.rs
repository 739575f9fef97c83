//! Kubernetes Events about nodes and their pods. They only inform, so they go one at a time and are dropped when too many wait.

use std::sync::Arc;

use haulout_k8s::client::Error;
use haulout_k8s::events;
use k8s_openapi::api::core::v1::Event;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::client::Cluster;

/// Room for the pods and jobs of a tenth of 5,000 nodes, drained at once.
const QUEUE: usize = 8192;

#[derive(Clone)]
pub struct Announcer {
    queue: mpsc::Sender<Event>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Announcer {
    pub fn new(cluster: Cluster) -> Self {
        let (queue, mut waiting) = mpsc::channel(QUEUE);
        let task = tokio::spawn(async move {
            while let Some(event) = waiting.recv().await {
                if let Err(error) = store(&cluster, &event).await {
                    warn!(%error, event = event.name_any(), "dropped an Event");
                }
            }
        });
        Self { queue, _task: AbortOnDropHandle::new(task).into() }
    }

    pub fn announce(&self, event: Event) {
        _ = self.queue.try_send(event);
    }
}

async fn store(cluster: &Cluster, event: &Event) -> Result<(), Error> {
    let namespace = event.metadata.namespace.as_deref().unwrap_or("default");
    let (api, params, name) =
        (Api::<Event>::namespaced(cluster.client.clone(), namespace), PostParams::default(), event.name_any());
    match cluster.read("read an event", api.get_opt(&name)).await?.map(|stored| events::counted(stored, event)) {
        None => cluster.write("create an event", api.create(&params, event)).await.map(drop),
        Some(Some(counted)) => cluster.write("update an event", api.replace(&name, &params, &counted)).await.map(drop),
        Some(None) => Ok(()),
    }
}

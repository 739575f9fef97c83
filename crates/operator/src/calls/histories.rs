//! The requests for a node's history.

use std::time::Duration;

use haulout_api::NodeHistory;
use haulout_controller::{Append, Response, StoredHistory, Version};
use haulout_k8s::client::{CONFLICT, Error, NOT_FOUND, Outcome, Reader};
use haulout_k8s::watch::on_node;
use haulout_k8s::{history, pod};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, PatchParams, PostParams};

use super::Exchange;
use crate::client::Cluster;

/// The node's next decision waits for these requests, and may be a person's cancel.
const TIME_LIMIT: Duration = Duration::from_secs(5);

impl Exchange {
    fn impatient(&self) -> Cluster {
        Cluster { reader: Reader { time_limit: TIME_LIMIT, ..self.cluster.reader.clone() }, ..self.cluster.clone() }
    }

    pub(super) async fn list_residents(&self) -> Result<Response, Error> {
        let (cluster, params) = (self.impatient(), ListParams::default().fields(&on_node(&self.call.decision.node)));
        let pods = cluster.read("list the node's pods", cluster.all::<Pod>().list(&params)).await?;
        Ok(Response::Residents(pods.iter().filter_map(|it| pod::to_resident(it, &cluster.namespace)).collect()))
    }

    pub(super) async fn append_history(&self, append: &Append) -> Result<Response, Error> {
        let (cluster, name) = (self.impatient(), &append.history.name);
        let api = cluster.all::<NodeHistory>();
        let written = match append.after {
            None => {
                let (params, object) = (PostParams::default(), history::encode(&append.history));
                cluster.write("create a NodeHistory", api.create(&params, &object)).await.unless(&[CONFLICT])?
            }
            Some(after) => {
                let (params, patch) = (PatchParams::default(), history::patch(&append.history, after));
                let written = cluster.write("add to a NodeHistory", api.patch(name, &params, &patch)).await;
                written.unless(&[CONFLICT, NOT_FOUND])?
            }
        };
        let stored = match written {
            Some(written) => Some(written),
            None => cluster.read("read a NodeHistory", api.get_opt(name)).await?,
        };
        Ok(Response::History(stored.map(|object| {
            let version = Version(object.resource_version().and_then(|it| it.parse().ok()).unwrap_or_default());
            StoredHistory { history: history::decode(object), version }.into()
        })))
    }
}

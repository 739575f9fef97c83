//! Consistent reads about one node.

use futures::future::try_join_all;
use haulout_api::{
    ExternalRemediationRequest, GPUReset, HardwareRepair, NodeHealth, NodeHold, NodeReport, RebootNode, TerminateNode,
};
use haulout_controller::{Query, Response, Workloads};
use haulout_k8s::client::Error;
use haulout_k8s::node::NodeObject;
use haulout_k8s::pod;
use haulout_k8s::watch::{Update, Watched, on_node};
use haulout_planner::RequestKind;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;

use super::Exchange;

type Found = (Vec<Update>, Option<Workloads>);

impl Exchange {
    pub(super) async fn read(&mut self, queries: &[Query]) -> Result<Response, haulout_controller::Error> {
        let mut response = Response::Done;
        for (objects, workloads) in try_join_all(queries.iter().map(|query| self.query(query))).await? {
            self.objects.extend(objects);
            response = workloads.map_or(response, Response::Workloads);
        }
        Ok(response)
    }

    async fn query(&self, query: &Query) -> Result<Found, Error> {
        const REQUEST: &str = "read a request";
        let (cluster, node) = (&self.cluster, &self.call.decision.node);
        let params = ListParams::default().fields(&on_node(node));
        match query {
            Query::Node => self.get::<NodeObject>("read the node", node).await,
            Query::Health => self.get::<NodeHealth>("read the node's health", node).await,
            Query::Report => self.get::<NodeReport>("read the node's report", node).await,
            Query::Request(id) => match id.kind {
                RequestKind::Reset => self.get::<GPUReset>(REQUEST, &id.name).await,
                RequestKind::Reboot => self.get::<RebootNode>(REQUEST, &id.name).await,
                RequestKind::External => self.get::<ExternalRemediationRequest>(REQUEST, &id.name).await,
                RequestKind::Terminate => self.get::<TerminateNode>(REQUEST, &id.name).await,
            },
            Query::Holds => {
                let holds = cluster.read("list the node's holds", cluster.all::<NodeHold>().list(&params)).await?;
                let repairs = cluster.all::<HardwareRepair>();
                let repairs = cluster.read("list the node's hardware repairs", repairs.list(&params)).await?;
                let holds = holds.into_iter().map(Watched::into_update);
                Ok((holds.chain(repairs.into_iter().map(Watched::into_update)).collect(), None))
            }
            Query::Pods => {
                let pods = cluster.read("list the node's pods", cluster.all::<Pod>().list(&params)).await?;
                let (ours, theirs): (Vec<_>, Vec<_>) =
                    pods.into_iter().partition(|it| pod::is_work_pod(it, &cluster.namespace));
                let workloads = theirs.into_iter().filter_map(|it| pod::to_workload(it, &cluster.namespace));
                let workloads = workloads.map(|pod| (pod.id.clone(), pod)).collect();
                Ok((ours.into_iter().map(Watched::into_update).collect(), Some(workloads)))
            }
        }
    }

    async fn get<K: Watched>(&self, action: &'static str, name: &str) -> Result<Found, Error> {
        let object = self.cluster.read(action, self.cluster.all::<K>().get_opt(name)).await?;
        Ok((object.into_iter().map(K::into_update).collect(), None))
    }
}

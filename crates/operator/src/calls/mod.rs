//! Sends one of the controller's calls to the API server, or to a provider.

mod histories;
mod incidents;
mod pods;
mod reads;
mod requests;
mod signals;

use haulout_controller::{ApiRequest, Decision, Error, ErrorKind, Response};
use haulout_k8s::cache::Snapshot;
use haulout_k8s::client::{CONFLICT, NOT_FOUND, Outcome};
use haulout_k8s::node::{NodeObject, NodePatch};
use haulout_k8s::watch::{Decoded, Update, Watched};
use haulout_providers::Providers;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use tracing::{info, warn};

use crate::announcer::Announcer;
use crate::client::Cluster;

pub type Call = haulout_controller::Call<Snapshot>;
pub type Reply = haulout_controller::Reply<Decoded>;

pub struct Exchange {
    pub cluster: Cluster,
    pub providers: Providers,
    pub announcer: Announcer,
    pub call: Call,
    /// For a work pod: the Node as it is now, unless it has been replaced since the plan.
    pub node: Option<ObjectMeta>,
    /// What the API server has returned so far.
    pub objects: Vec<Update>,
}

fn only(uid: &str) -> DeleteParams {
    let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
    DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() }
}

impl Exchange {
    pub async fn run(mut self) -> (String, Reply) {
        let result = self.send().await;
        (self.call.decision.node.clone(), Reply { objects: self.objects, result })
    }

    async fn send(&mut self) -> Result<Response, Error> {
        match self.call.request.clone() {
            ApiRequest::Read(queries) => return self.read(&queries).await,
            ApiRequest::PatchNode { with_conditions } => self.patch_node(with_conditions).await?,
            ApiRequest::DeleteNode { uid } => self.delete_node(&uid).await?,
            ApiRequest::CreatePod { name, run } => self.create_pod(&name, &run).await?,
            ApiRequest::DeletePod { name, uid } => self.delete_pod(&name, &uid).await?,
            ApiRequest::ReadOutput { pod, format } => return self.read_output(&pod, format).await,
            ApiRequest::RemoveWorkload { pod, evict, grace } => return self.remove_workload(&pod, evict, grace).await,
            ApiRequest::AnnotateWorkload { pod, evict_at } => self.annotate_workload(&pod, evict_at).await?,
            ApiRequest::CreateRepair { order, kind } => return self.create_repair(&order, kind).await,
            ApiRequest::CreateDrain { id, fault, pods } => {
                return self.create_drain(&id, fault.as_deref(), &pods).await;
            }
            ApiRequest::DeleteDelegate { resource, name, uid, .. } => {
                self.delete_delegate(&resource, &name, &uid).await?
            }
            ApiRequest::SendSignal { run, terminate } => return self.send_signal(&run, terminate).await,
            ApiRequest::PollSignal { terminate, request_id, .. } => {
                return self.poll_signal(terminate, &request_id).await;
            }
            ApiRequest::ReadPower => return self.read_power().await,
            ApiRequest::UpdateRequest { id, known, progress } => self.update_request(&id, &known, &progress).await?,
            ApiRequest::UpdateUserRequest { claim, known, phase, message } => {
                self.update_user_request(&claim, &known, phase, message).await?
            }
            ApiRequest::PutIncident { name, incident, is_known } => {
                self.put_incident(&name, *incident, is_known).await?
            }
            ApiRequest::ListResidents => return Ok(self.list_residents().await.inspect_err(warn_of_history)?),
            ApiRequest::AppendHistory(append) => {
                return Ok(self.append_history(&append).await.inspect_err(warn_of_history)?);
            }
        }
        Ok(Response::Done)
    }

    fn learn<K: Watched>(&mut self, object: Option<K>) {
        self.objects.extend(object.map(K::into_update));
    }

    async fn patch_node(&mut self, with_conditions: bool) -> Result<(), Error> {
        const ACTION: &str = "patch the node";
        let (nodes, Call { decision, snapshot, .. }) = (self.cluster.all::<NodeObject>(), self.call.clone());
        for patch in snapshot.patches.iter().take(if with_conditions { usize::MAX } else { 1 }) {
            let params = PatchParams::default();
            let request = async {
                match patch {
                    NodePatch::Main(body) => nodes.patch(&decision.node, &params, &Patch::Strategic(body)).await,
                    NodePatch::Status(body) => {
                        nodes.patch_status(&decision.node, &params, &Patch::Strategic(body)).await
                    }
                }
            };
            let stored = self.cluster.write(ACTION, request).await.unless(&[CONFLICT, NOT_FOUND])?;
            let changed = || Error { kind: ErrorKind::Conflict, action: ACTION, cause: "it has changed".to_owned() };
            self.objects.push(stored.ok_or_else(changed)?.into_update());
        }
        log_cordon(&decision);
        Ok(())
    }

    async fn delete_node(&self, uid: &str) -> Result<(), Error> {
        let (nodes, name) = (self.cluster.all::<NodeObject>(), &self.call.decision.node);
        self.cluster.write("delete the node", nodes.delete(name, &only(uid))).await.unless(&[NOT_FOUND, CONFLICT])?;
        info!("deleted the Node of a terminated machine");
        Ok(())
    }
}

fn warn_of_history(error: &haulout_k8s::client::Error) {
    warn!(%error, "the node's history is behind; will try again");
}

fn log_cordon(Decision { facts, plan, .. }: &Decision) {
    let claims = || plan.state.record.holds.keys().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match facts.node.as_ref().filter(|node| node.state != plan.state).map(|node| &node.state) {
        Some(stored) if stored.released_by_hand() => info!("a person released the node; cancelled its claims"),
        Some(stored) if !stored.unschedulable && plan.state.unschedulable => info!(claims = claims(), "cordoned"),
        Some(stored) if stored.unschedulable && !plan.state.unschedulable => info!("uncordoned"),
        _ => {}
    }
}

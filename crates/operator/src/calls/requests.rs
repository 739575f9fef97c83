//! Creating, updating and withdrawing the resources that ask for a drain, a repair, a hold or a validation.

use haulout_api::{
    ExternalRemediationRequest, GPUReset, HardwareRepair, NodeHold, NodeMaintenance, RebootNode, TerminateNode,
    ValidationRequest, keys,
};
use haulout_controller::{Error, ErrorKind, Kind, Response};
use haulout_health::text::one_line;
use haulout_health::{Action, HealthEvent};
use haulout_k8s::client::{CAUSE_LIMIT, CONFLICT, NOT_FOUND, Outcome};
use haulout_k8s::node_maintenance::finalizer_patch;
use haulout_k8s::request::RequestObject;
use haulout_k8s::user_request::UserRequestObject;
use haulout_k8s::watch::Watched;
use haulout_planner::{
    ClaimId, NOT_READY_CHECK, PodId, RepairOrder, Request, RequestId, RequestKind, RequestProgress, Resource,
    UserRequest, UserRequestPhase,
};
use jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use tokio::sync::Mutex;
use tracing::{info, warn};

use super::{Call, Exchange, only};
use crate::delegates;

const CREATE: &str = "create a request";

/// The nodes of one request all write its status, and would conflict for ever if they did so at once.
static VALIDATION_STATUS: Mutex<()> = Mutex::const_new(());

fn invalid(cause: String) -> Error {
    Error { kind: ErrorKind::Invalid, action: CREATE, cause: one_line(&cause, CAUSE_LIMIT) }
}

impl Exchange {
    /// Planned work has no fault, so its templates get an event that only names the node and the claims.
    fn event(&self, fault: Option<&str>) -> HealthEvent {
        let Call { decision, snapshot, .. } = &self.call;
        let incident = decision.plan.state.record.incident.as_ref();
        let is_not_ready = |id: &str| incident.and_then(|it| it.not_ready_fault()).is_some_and(|own| own == id);
        match snapshot.health.iter().flat_map(|health| &health.faults).find(|open| Some(open.id.as_str()) == fault) {
            Some(open) => HealthEvent { id: open.id.clone(), ..open.event.clone() },
            None if let Some(fault) = fault.filter(|id| is_not_ready(id)) => HealthEvent {
                id: fault.to_owned(),
                node_name: decision.node.clone(),
                check_name: NOT_READY_CHECK.to_owned(),
                is_fatal: true,
                message: "The node is not Ready".to_owned(),
                recommended_action: Action::RestartBm,
                ..HealthEvent::default()
            },
            None => {
                let claims: Vec<_> = decision.plan.state.record.holds.keys().map(ToString::to_string).collect();
                let message = format!("Maintenance for {}", claims.join(", "));
                HealthEvent { node_name: decision.node.clone(), message, ..HealthEvent::default() }
            }
        }
    }

    pub(super) async fn create_repair(
        &mut self,
        order: &RepairOrder,
        kind: Option<RequestKind>,
    ) -> Result<Response, Error> {
        let (Some(policy), Some(node)) = (&self.call.snapshot.policy, &self.call.decision.facts.node) else {
            return Ok(Response::Done);
        };
        let made = policy.repair(order, node, &self.event(Some(&order.fault)), &haulout_export::trace_ids());
        self.create(&order.attempt.id, made, kind)
            .await
            .inspect_err(|error| warn!(%error, "cannot create the resource"))
    }

    pub(super) async fn create_drain(
        &mut self,
        id: &str,
        fault: Option<&str>,
        pods: &[PodId],
    ) -> Result<Response, Error> {
        let (Some(policy), Some(node)) = (&self.call.snapshot.policy, &self.call.decision.facts.node) else {
            return Ok(Response::Done);
        };
        let made = policy.drain(id, node, &self.event(fault), pods);
        self.create(id, made, None).await.inspect_err(|error| warn!(%error, "cannot create the resource"))
    }

    async fn create(
        &mut self,
        id: &str,
        made: Result<(DynamicObject, Resource), String>,
        own_kind: Option<RequestKind>,
    ) -> Result<Response, Error> {
        let (mut object, resource) = made.map_err(invalid)?;
        let (cluster, name) = (&self.cluster, object.name_any());
        let api = match own_kind {
            Some(kind) => Api::all_with(cluster.client.clone(), &haulout_k8s::request::resource(kind)),
            None => delegates::api(cluster, &resource).await?,
        };
        object.metadata.namespace = api.namespace().map(str::to_owned);

        let stored =
            match cluster.write(CREATE, api.create(&PostParams::default(), &object)).await.unless(&[CONFLICT])? {
                Some(created) => created,
                // If it has gone again, the next try creates it.
                None => cluster
                    .read("read a request", api.get(&name))
                    .await
                    .map_err(|error| Error { kind: ErrorKind::Refused, ..error.into() })?,
            };
        if stored.labels().get(keys::ATTEMPT).is_none_or(|label| label != id) {
            let kind = &resource.kind;
            return Err(invalid(format!(
                "another {kind} is named {name}; delete it, or put the event's id in the name"
            )));
        }
        info!(kind = resource.kind, name, "made a request");
        match own_kind {
            None => return Ok(Response::Delegate(delegates::read(&stored, &resource))),
            Some(RequestKind::Reset) => self.learn(stored.try_parse::<GPUReset>().ok()),
            Some(RequestKind::Reboot) => self.learn(stored.try_parse::<RebootNode>().ok()),
            Some(RequestKind::External) => self.learn(stored.try_parse::<ExternalRemediationRequest>().ok()),
            Some(RequestKind::Terminate) => self.learn(stored.try_parse::<TerminateNode>().ok()),
        }
        Ok(Response::Done)
    }

    pub(super) async fn delete_delegate(&self, resource: &Resource, name: &str, uid: &str) -> Result<(), Error> {
        let api = delegates::api(&self.cluster, resource).await?;
        self.cluster.write("delete a request", api.delete(name, &only(uid))).await.unless(&[NOT_FOUND, CONFLICT])?;
        info!(kind = resource.kind, name, "deleted a request");
        Ok(())
    }

    pub(super) async fn update_request(
        &mut self,
        id: &RequestId,
        known: &Request,
        progress: &RequestProgress,
    ) -> Result<(), Error> {
        match id.kind {
            RequestKind::Reset => self.report::<GPUReset>(&id.name, known, progress).await,
            RequestKind::Reboot => self.report::<RebootNode>(&id.name, known, progress).await,
            RequestKind::External => self.report::<ExternalRemediationRequest>(&id.name, known, progress).await,
            RequestKind::Terminate => self.report::<TerminateNode>(&id.name, known, progress).await,
        }
    }

    async fn report<R: RequestObject + Watched + Serialize>(
        &mut self,
        name: &str,
        known: &Request,
        progress: &RequestProgress,
    ) -> Result<(), Error> {
        let (namespace, is_known) = (self.cluster.namespace.clone(), |stored: &R| stored.to_request() == *known);
        self.update_status(name, is_known, |stored| stored.record(progress, &namespace, Timestamp::now())).await
    }

    pub(super) async fn update_user_request(
        &mut self,
        claim: &ClaimId,
        known: &UserRequest,
        phase: UserRequestPhase,
        message: String,
    ) -> Result<(), Error> {
        match claim {
            ClaimId::Hold(name) => self.show::<NodeHold>(name, known, phase, message).await,
            ClaimId::HardwareRepair(name) => self.show::<HardwareRepair>(name, known, phase, message).await,
            ClaimId::Validation(name) => {
                let _turn = VALIDATION_STATUS.lock().await;
                self.show::<ValidationRequest>(name, known, phase, message).await
            }
            ClaimId::Maintenance(name) => self.show_maintenance(name, known, phase, message).await,
            _ => Ok(()),
        }
    }

    /// The finalizer is there before a requestor is told anything, and stays until it has been told all.
    async fn show_maintenance(
        &mut self,
        name: &str,
        known: &UserRequest,
        phase: UserRequestPhase,
        message: String,
    ) -> Result<(), Error> {
        const ACTION: &str = "update a NodeMaintenance";
        let ((namespace, name), Call { decision, .. }) = (name.split_once('/').unwrap_or_default(), &self.call);
        let (cluster, api) =
            (&self.cluster, Api::<NodeMaintenance>::namespaced(self.cluster.client.clone(), namespace));
        let set_finalizer = async |stored: &mut NodeMaintenance| {
            if let Some(patch) = finalizer_patch(stored, phase, decision.facts.node.as_ref()) {
                *stored = cluster.write(ACTION, api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?;
            }
            Ok::<_, Error>(())
        };
        let mut object = cluster.read("read a NodeMaintenance", api.get_opt(name)).await?;
        if let Some(stored) = object.as_mut().filter(|it| it.to_user_requests().iter().any(|it| it.1 == *known)) {
            if !phase.is_final() {
                set_finalizer(stored).await?;
            }
            if phase != UserRequestPhase::Succeeded {
                stored.record(&decision.node, phase, message, Timestamp::now());
                stored.bind(decision);
                *stored = cluster.write(ACTION, api.replace_status(name, &PostParams::default(), stored)).await?;
            }
            set_finalizer(stored).await?;
        }
        self.learn(object);
        Ok(())
    }

    async fn show<A: UserRequestObject + Watched + Serialize>(
        &mut self,
        name: &str,
        known: &UserRequest,
        phase: UserRequestPhase,
        message: String,
    ) -> Result<(), Error> {
        let decision = self.call.decision.clone();
        let is_known = |stored: &A| {
            // A hardware repair is followed to a Node that it does not name yet.
            let is_named = |node: &String| *node == decision.node || A::KIND == Kind::HardwareRepair;
            stored.to_user_requests().iter().any(|(node, request)| is_named(node) && request == known)
        };
        let record = |stored: &mut A| {
            stored.record(&decision.node, phase, message, Timestamp::now());
            stored.bind(&decision);
        };
        self.update_status(name, is_known, record).await
    }

    async fn update_status<K: Watched + Serialize>(
        &mut self,
        name: &str,
        is_known: impl FnOnce(&K) -> bool,
        update: impl FnOnce(&mut K),
    ) -> Result<(), Error> {
        let (cluster, params) = (&self.cluster, PostParams::default());
        let api = cluster.all::<K>();
        let mut object = cluster.read("read a request", api.get_opt(name)).await?;
        if let Some(stored) = object.as_mut().filter(|stored| is_known(stored)) {
            update(stored);
            *stored = cluster.write("update a request", api.replace_status(name, &params, stored)).await?;
        }
        self.learn(object);
        Ok(())
    }
}

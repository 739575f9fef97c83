//! Creating, updating and withdrawing the resources that ask for a drain or a repair.

use haulout_api::{ExternalRemediationRequest, GPUReset, RebootNode, TerminateNode, keys};
use haulout_health::HealthEvent;
use haulout_health::text::one_line;
use haulout_k8s::request::RequestObject;
use haulout_planner::{Answer, Delegate, Order, PodId, Request, RequestId, RequestKind, RequestProgress, Resource};
use jiff::Timestamp;
use kube::api::{DynamicObject, PostParams};
use kube::core::Status;
use kube::{Api, ResourceExt};
use serde::Serialize;
use tracing::{info, warn};

use super::{Execution, only};
use crate::client::{CONFLICT, Error, FORBIDDEN, INVALID, NOT_FOUND, Outcome};
use crate::delegates;
use crate::watch::Watched;

type Made = Result<(DynamicObject, Resource), String>;

/// Whether sending the same again would change nothing: a bad request, a denial, no such kind, an invalid object.
fn is_final(refusal: &Status) -> bool {
    // An API server that has just started refuses every right until it has read the roles. Only the words of that 403
    // differ from a webhook's.
    let lacks_right = refusal.code == FORBIDDEN && refusal.message.contains("cannot create resource");
    [400, FORBIDDEN, NOT_FOUND, 413, INVALID].contains(&refusal.code) && !lacks_right
}

impl Execution {
    /// Planned work has no fault, so its templates get an event that only names the node and the claims.
    fn event(&self, fault: Option<&str>) -> HealthEvent {
        let mut faults = self.health.iter().flat_map(|health| &health.faults);
        match faults.find(|open| Some(open.id.as_str()) == fault) {
            Some(open) => HealthEvent { id: open.id.clone(), ..open.event.clone() },
            None => {
                let claims: Vec<_> = self.decision.plan.state.record.holds.keys().map(ToString::to_string).collect();
                let message = format!("Maintenance for {}", claims.join(", "));
                HealthEvent { node_name: self.decision.node.clone(), message, ..HealthEvent::default() }
            }
        }
    }

    pub(super) async fn request_repair(&mut self, order: &Order) -> Result<(), Error> {
        let (Some(policy), Some(node)) = (&self.policy, &self.decision.facts.node) else { return Ok(()) };
        let made = policy.repair(order, node, &self.event(Some(&order.fault)), &haulout_export::trace_ids());
        self.create(&order.attempt.id, made).await
    }

    pub(super) async fn request_drain(&mut self, id: &str, fault: Option<&str>, pods: &[PodId]) -> Result<(), Error> {
        let (Some(policy), Some(node)) = (&self.policy, &self.decision.facts.node) else { return Ok(()) };
        let made = policy.drain(id, node, &self.event(fault), pods);
        self.create(id, made).await
    }

    fn refused(&mut self, id: &str, cause: &str) {
        warn!(cause, "cannot create the resource");
        self.findings.answers.push((id.to_owned(), Answer::Refused(one_line(cause, 400))));
    }

    async fn create(&mut self, id: &str, made: Made) -> Result<(), Error> {
        let Ok((mut object, resource)) = made.inspect_err(|cause| self.refused(id, cause)) else { return Ok(()) };
        let (cluster, name) = (self.cluster.clone(), object.name_any());
        let is_delegated = self.decision.plan.state.record.delegated.contains_key(id);
        let own_kind = RequestKind::named(&resource.kind).filter(|_| !is_delegated);
        let api = match own_kind {
            Some(kind) => Api::all_with(cluster.client.clone(), &haulout_k8s::request::resource(kind)),
            None => delegates::api(&cluster, &resource).await?,
        };
        object.metadata.namespace = api.namespace().map(str::to_owned);

        let created = cluster.write("create a request", api.create(&PostParams::default(), &object)).await;
        let stored = match created.unless(&[CONFLICT]) {
            Ok(Some(created)) => created,
            Ok(None) => cluster.read("read a request", api.get(&name)).await?,
            Err(Error::Refused { status, .. }) if is_final(&status) => {
                self.refused(id, &status.message);
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        if stored.labels().get(keys::ATTEMPT).is_none_or(|label| label != id) {
            self.refused(
                id,
                &format!("another {} is named {name}; delete it, or put the event's id in the name", resource.kind),
            );
            return Ok(());
        }
        info!(kind = resource.kind, name, "made a request");
        match own_kind {
            None => self.findings.delegates.push((id.to_owned(), delegates::read(&stored, &resource))),
            Some(RequestKind::Reset) => self.learn(stored.try_parse::<GPUReset>().ok()),
            Some(RequestKind::Reboot) => self.learn(stored.try_parse::<RebootNode>().ok()),
            Some(RequestKind::External) => self.learn(stored.try_parse::<ExternalRemediationRequest>().ok()),
            Some(RequestKind::Terminate) => self.learn(stored.try_parse::<TerminateNode>().ok()),
        }
        Ok(())
    }

    pub(super) async fn delete_delegate(
        &mut self,
        id: String,
        resource: &Resource,
        name: &str,
        uid: &str,
    ) -> Result<(), Error> {
        let api = delegates::api(&self.cluster, resource).await?;
        self.cluster.write("delete a request", api.delete(name, &only(uid))).await.unless(&[NOT_FOUND, CONFLICT])?;
        info!(kind = resource.kind, name, "deleted a request");
        self.findings.delegates.push((id, Delegate::Absent));
        Ok(())
    }

    /// Says whether every unfinished request is as the plan knew it. If one is not, its watch is about to say so.
    pub(super) async fn reread_requests(&mut self) -> Result<bool, Error> {
        for (id, known) in self.decision.facts.requests.iter().filter(|(_, request)| !request.is_finished()) {
            let stored = match id.kind {
                RequestKind::Reset => self.read::<GPUReset>(id).await?,
                RequestKind::Reboot => self.read::<RebootNode>(id).await?,
                RequestKind::External => self.read::<ExternalRemediationRequest>(id).await?,
                RequestKind::Terminate => self.read::<TerminateNode>(id).await?,
            };
            if stored.as_ref() != Some(known) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read<R: RequestObject + Watched>(&self, id: &RequestId) -> Result<Option<Request>, Error> {
        let stored = self.cluster.read("read a request", self.cluster.all::<R>().get_opt(&id.name)).await?;
        Ok(stored.map(|stored| stored.to_request()))
    }

    pub(super) async fn report_request(&mut self, id: &RequestId, progress: &RequestProgress) -> Result<(), Error> {
        match id.kind {
            RequestKind::Reset => self.report::<GPUReset>(id, progress).await,
            RequestKind::Reboot => self.report::<RebootNode>(id, progress).await,
            RequestKind::External => self.report::<ExternalRemediationRequest>(id, progress).await,
            RequestKind::Terminate => self.report::<TerminateNode>(id, progress).await,
        }
    }

    async fn report<R: RequestObject + Watched + Serialize>(
        &mut self,
        id: &RequestId,
        progress: &RequestProgress,
    ) -> Result<(), Error> {
        let (namespace, known) = (self.cluster.namespace.clone(), self.decision.facts.requests.get(id).cloned());
        let is_known = |stored: &R| Some(stored.to_request()) == known;
        self.update_status(&id.name, is_known, |stored| stored.record(progress, &namespace, Timestamp::now())).await
    }

    /// Writes only over what the plan knew, so that somebody else's edit, such as a hold's extension, is read first.
    pub(super) async fn update_status<K: Watched + Serialize>(
        &mut self,
        name: &str,
        is_known: impl FnOnce(&K) -> bool,
        update: impl FnOnce(&mut K),
    ) -> Result<(), Error> {
        let (cluster, params) = (self.cluster.clone(), PostParams::default());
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

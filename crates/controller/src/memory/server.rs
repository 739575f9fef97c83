//! What each request does at the API server.

use haulout_planner::{
    ClaimId, Facts, Figure, Node, OpenIncident, Output, PastIncident, Phase, Request, RequestId, Status, Task,
    UserRequestPhase, UserRequestSpec, WorkPod, after, whole_seconds,
};
use jiff::{SignedDuration, Timestamp};

use super::{Call, Cluster, Objects, Reply, delegate, relabel};
use crate::{ApiRequest, Decision, Error, ErrorKind, Key, Kind, Query, Response};

/// Of a pod that is removed with no other.
const GRACE: SignedDuration = SignedDuration::from_secs(30);

impl Cluster {
    /// The call reaches the API server, or a provider that agrees to everything and does nothing.
    pub fn answer(&mut self, call: &Call, now: Timestamp) -> Reply {
        let (node, mut result) = (&self.keeper(call), Ok(Response::Done));
        match &call.request {
            ApiRequest::Read(queries) if queries.contains(&Query::Pods) => {
                result = Ok(Response::Workloads(self.nodes.get(node).map(|it| it.workloads()).unwrap_or_default()));
            }
            ApiRequest::Read(_) | ApiRequest::ReadPower => {}
            ApiRequest::ReadOutput { pod, .. } => {
                result = Ok(Response::Output(Ok(passing_output(&call.decision, pod))))
            }
            ApiRequest::ListResidents => result = Ok(Response::Residents(self.residents(node))),
            ApiRequest::AppendHistory(append) => result = Ok(Response::History(self.append(append).map(Box::new))),
            _ => self.edit(node, |objects| result = objects.write(call, now)),
        }
        let returned = self.nodes.get(node).filter(|_| result.is_ok());
        Reply {
            objects: returned.map(|it| it.read(node, |key| returns(&call.request, key))).unwrap_or_default(),
            result,
        }
    }

    /// The node among whose objects the call's is. A hardware repair stays with the name that it was made for.
    fn keeper(&self, Call { request, decision, .. }: &Call) -> String {
        let keeper = match request {
            ApiRequest::UpdateUserRequest { claim: claim @ ClaimId::HardwareRepair(_), .. } => {
                self.nodes.iter().find(|(_, objects)| objects.facts.user_requests.contains_key(claim))
            }
            _ => None,
        };
        keeper.map_or(&decision.node, |(node, _)| node).clone()
    }
}

/// Figures that just meet the floors of the pod's test.
fn passing_output(Decision { facts, .. }: &Decision, pod: &str) -> Output {
    let test = facts.node.as_ref().and_then(|node| match &node.state.record.runs.get(pod)?.task {
        Task::Validate(test) => facts.config.policy_for(&node.labels)?.validation.test(test),
        _ => None,
    });
    let floors = test.into_iter().flat_map(|test| test.floors.clone());
    Output {
        figures: floors.map(|(name, value)| (name, Figure { value, unit: String::new() })).collect(),
        failure: None,
    }
}

/// Whether the reply to `request` has this object of the node's.
fn returns(request: &ApiRequest, key: &Key) -> bool {
    let is = |kind, name: &str| key.kind == kind && key.name == name;
    match request {
        ApiRequest::Read(queries) => queries.iter().any(|query| match query {
            Query::Node => key.kind == Kind::Node,
            Query::Pods => key.kind == Kind::WorkPod,
            Query::Health => key.kind == Kind::Health,
            Query::Report => key.kind == Kind::Report,
            Query::Holds => matches!(key.kind, Kind::Hold | Kind::HardwareRepair),
            Query::Request(id) => is(Kind::Request(id.kind), &id.name),
        }),
        ApiRequest::PatchNode { .. } => key.kind == Kind::Node,
        ApiRequest::CreatePod { name, .. } | ApiRequest::DeletePod { name, .. } => is(Kind::WorkPod, name),
        ApiRequest::CreateRepair { order, kind: Some(kind) } => is(Kind::Request(*kind), &order.attempt.name),
        ApiRequest::UpdateRequest { id, .. } => is(Kind::Request(id.kind), &id.name),
        ApiRequest::UpdateUserRequest { claim, .. } => Key::of_user_request(claim).as_ref() == Some(key),
        ApiRequest::PutIncident { name, .. } => is(Kind::Incident, name),
        _ => false,
    }
}

impl Objects {
    fn write(&mut self, call: &Call, now: Timestamp) -> Result<Response, Error> {
        let uid = |facts: &Facts| facts.node.as_ref().map(|node| node.uid.clone());
        let (is_same_node, facts) = (uid(&self.facts) == uid(&call.decision.facts), &mut self.facts);
        match call.request.clone() {
            ApiRequest::Read(_) | ApiRequest::PollSignal { .. } | ApiRequest::ReadPower => {}
            ApiRequest::ListResidents | ApiRequest::AppendHistory(_) | ApiRequest::ReadOutput { .. } => {}
            ApiRequest::PatchNode { .. } => self.patch_node(call)?,
            ApiRequest::DeleteNode { uid } => _ = facts.node.take_if(|node| node.uid == uid),
            // Kubernetes deletes a pod whose Node has gone.
            ApiRequest::CreatePod { .. } if !is_same_node => {}
            ApiRequest::CreatePod { name, .. } => {
                let pod = WorkPod { uid: name.clone(), changed: now, ..WorkPod::default() };
                facts.work_pods.entry(name).or_insert(pod.into());
            }
            ApiRequest::DeletePod { name, .. } => match facts.work_pods.get_mut(&name) {
                Some(pod) if pod.is_live() || pod.leaving && pod.deleted.is_none() => pod.leaving = true,
                _ => _ = facts.work_pods.remove(&name),
            },
            ApiRequest::RemoveWorkload { pod, .. } if !facts.workloads.iter().any(|all| all.contains_key(&pod)) => {
                return Ok(Response::Gone);
            }
            ApiRequest::RemoveWorkload { pod, grace: Some(SignedDuration::ZERO), .. } => {
                facts.workloads.as_mut().map(|pods| pods.remove(&pod));
            }
            ApiRequest::RemoveWorkload { pod, grace, .. } => {
                let pod = facts.workloads.as_mut().and_then(|pods| pods.get_mut(&pod));
                pod.map(|pod| pod.gone_by.get_or_insert(after(now, grace.unwrap_or(GRACE))));
            }
            ApiRequest::AnnotateWorkload { pod, evict_at } => {
                facts.workloads.as_mut().map(|pods| pods.entry(pod).and_modify(|pod| pod.notice = evict_at));
            }
            ApiRequest::CreateRepair { order, kind: Some(kind) } => {
                let (attempt, gpus) = (order.attempt, order.gpu.into_iter().collect());
                let uid = attempt.name.clone();
                let request = Request { uid, created: now, attempt: Some(attempt.id), gpus, ..Request::default() };
                facts.requests.entry(RequestId { kind, name: attempt.name }).or_insert(request);
            }
            ApiRequest::CreateRepair { order, kind: None } => return Ok(self.create_delegate(order.attempt.id)),
            ApiRequest::CreateDrain { id, .. } => return Ok(self.create_delegate(id)),
            ApiRequest::DeleteDelegate { id, .. } => _ = facts.delegates.remove(&id),
            ApiRequest::SendSignal { run, .. } => return Ok(Response::Accepted(format!("for-{run}"))),
            ApiRequest::UpdateRequest { id, known, progress } => {
                if let Some(request) = facts.requests.get_mut(&id).filter(|stored| **stored == *known) {
                    (request.finished, request.progress) = (progress.is_final().then_some(now), Some(progress));
                }
            }
            ApiRequest::UpdateUserRequest { claim, known, phase, message } => {
                if let Some(request) = facts.user_requests.get_mut(&claim).filter(|stored| **stored == *known) {
                    request.shown = Some((phase, message));
                    if let UserRequestSpec::HardwareRepair(repair) = &mut request.spec {
                        repair.parked = repair.parked.or((phase == UserRequestPhase::Parked).then_some(now));
                        repair.machine = call.decision.facts.machine_of(&claim).unwrap_or(repair.machine.clone());
                    }
                }
            }
            ApiRequest::PutIncident { name, incident, .. } => self.put_incident(&call.decision, name, *incident, now),
        }
        Ok(Response::Done)
    }

    fn patch_node(&mut self, Call { decision, snapshot, node_version, .. }: &Call) -> Result<(), Error> {
        let is_current = self.node_version() == *node_version;
        let Some(node) = self.facts.node.as_mut().filter(|_| is_current) else {
            return Err(Error { kind: ErrorKind::Conflict, action: "patch the node", cause: "it has changed".into() });
        };
        let state = &decision.plan.state;
        relabel(node, state);
        node.inherited_quarantine.take_if(|_| state.record.incident.is_some());
        node.state = state.clone();
        node.is_new &= snapshot.statuses.is_empty();
        for (name, rollout) in &decision.facts.config.rollouts {
            match snapshot.statuses.get(name) {
                Some(Status::Complete) => node.said_complete.insert(rollout.key.clone()),
                _ => node.said_complete.remove(&rollout.key),
            };
        }
        self.statuses.clone_from(&snapshot.statuses);
        Ok(())
    }

    fn create_delegate(&mut self, id: String) -> Response {
        let created = delegate(&id, "");
        Response::Delegate(self.facts.delegates.entry(id).or_insert(created).clone())
    }

    fn put_incident(&mut self, decision: &Decision, name: String, report: OpenIncident, now: Timestamp) {
        let is_closed = report.phase.is_closed();
        if self.facts.incidents.get(&name).map_or(is_closed, |open| *open == report) {
            return;
        }
        let machine = decision.facts.node.as_ref().map(Node::machine_id).unwrap_or_default();
        let new =
            PastIncident { node: decision.node.clone(), machine, opened: whole_seconds(now), ..Default::default() };
        let (past, actions) = (self.history.entry(name.clone()).or_insert(new), &report.actions);
        let checks = report.faults.iter().filter_map(|summary| summary.split([' ', ':']).next());
        (past.quarantined, past.is_exempt) = (actions.quarantined, actions.exempt);
        (past.is_offence, past.gpus) = (actions.is_offence, actions.gpus.clone());
        past.closed = is_closed.then(|| whole_seconds(now));
        past.cancelled = report.phase == Phase::Cancelled;
        past.summary = report.faults.first().cloned().unwrap_or_default();
        past.checks = checks.map(str::to_owned).collect();
        past.repairs = actions.attempts.iter().map(|attempt| (attempt.since, attempt.group.clone())).collect();
        crate::put(&mut self.facts.incidents, name, Some(report).filter(|_| !is_closed));
    }
}

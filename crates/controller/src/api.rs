//! What the controller asks of the API server and of providers, and what they reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use educe::Educe;
use haulout_planner::history::Resident;
use haulout_planner::{
    ClaimId, Delegate, Effect, Format, OpenIncident, Output, POWER, PodId, RepairOrder, Request, RequestId,
    RequestKind, RequestProgress, Resource, Run, UserRequest, UserRequestPhase, Workload,
};
use jiff::{SignedDuration, Timestamp};

use crate::{Append, Decision, StoredHistory, Update, Version};

/// The pods on one node that are not ours.
pub type Workloads = BTreeMap<PodId, Workload>;

/// A request about one node. That node gets no other until this one has its [`Reply`].
#[derive(Debug, Hash, Educe)]
#[educe(Clone(bound(false)))]
pub struct Call<S> {
    pub request: ApiRequest,
    pub decision: Arc<Decision>,
    /// What the driver's [`Cache`](crate::Cache) knew when the plan was made.
    pub snapshot: Arc<S>,
    /// The version of the Node that the plan was made from.
    pub node_version: Option<Version>,
}

/// Creating what exists, and deleting what does not, succeed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ApiRequest {
    /// Consistent reads, in any order.
    Read(Vec<Query>),
    /// Stores the plan's state, unless the Node has left [`Call::node_version`].
    PatchNode {
        /// False if conditions are left for later, should they need a write of their own.
        with_conditions: bool,
    },
    DeleteNode {
        uid: String,
    },
    CreatePod {
        name: String,
        run: Box<Run>,
    },
    DeletePod {
        name: String,
        uid: String,
    },
    ReadOutput {
        pod: String,
        format: Format,
    },
    RemoveWorkload {
        pod: PodId,
        evict: bool,
        grace: Option<SignedDuration>,
    },
    AnnotateWorkload {
        pod: PodId,
        evict_at: Option<Timestamp>,
    },
    CreateRepair {
        order: Box<RepairOrder>,
        /// `None` if another controller carries it out.
        kind: Option<RequestKind>,
    },
    CreateDrain {
        id: String,
        fault: Option<String>,
        pods: Vec<PodId>,
    },
    DeleteDelegate {
        id: String,
        resource: Resource,
        name: String,
        uid: String,
    },
    SendSignal {
        run: String,
        terminate: bool,
    },
    PollSignal {
        run: String,
        terminate: bool,
        request_id: String,
    },
    ReadPower,
    /// Writes only over `known`, so that somebody else's edit is read first.
    UpdateRequest {
        id: RequestId,
        known: Box<Request>,
        progress: RequestProgress,
    },
    /// Writes only over `known` too: a hold may have been extended.
    UpdateUserRequest {
        claim: ClaimId,
        known: Box<UserRequest>,
        phase: UserRequestPhase,
        message: String,
    },
    PutIncident {
        name: String,
        incident: Box<OpenIncident>,
        /// One that the index does not know almost never exists, so it need not be looked for first.
        is_known: bool,
    },
    /// A consistent list, for the node's history.
    ListResidents,
    AppendHistory(Box<Append>),
}

/// What is read about the call's node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Node,
    /// Work pods come as objects, and the others as [`Response::Workloads`].
    Pods,
    Health,
    Report,
    Holds,
    Request(RequestId),
}

#[derive(Debug)]
pub struct Reply<T> {
    /// Every watched object that the API server returned, even if the request then failed.
    pub objects: Vec<Update<T>>,
    pub result: Result<Response, Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Done,
    Workloads(Workloads),
    /// Another controller's resource, as created.
    Delegate(Delegate),
    /// The provider has taken the signal, under this id.
    Accepted(String),
    /// The provider is still at work on it.
    Unfinished,
    /// The provider says that the machine is off, or that it has been reset.
    Stopped,
    /// The pod that was to be removed had gone already.
    Gone,
    /// What a test's log says, or why it says nothing.
    Output(Result<Output, String>),
    Residents(Vec<Resident>),
    History(Option<Box<StoredHistory>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    pub kind: ErrorKind,
    pub action: &'static str,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The object has changed or gone since it was read.
    Conflict,
    /// It had no effect, and may succeed later.
    Refused,
    /// The same, from a server that wants to be left alone for so long.
    Overloaded(SignedDuration),
    /// Sending the same again would change nothing.
    Invalid,
    /// It may have taken effect, or may yet.
    Unanswered,
}

impl<T> From<Result<Response, Error>> for Reply<T> {
    fn from(result: Result<Response, Error>) -> Self {
        Self { objects: Vec::new(), result }
    }
}

impl ApiRequest {
    /// Whether it serves only the node's history.
    pub fn is_for_history(&self) -> bool {
        matches!(self, Self::ListResidents | Self::AppendHistory(_))
    }

    /// Whether it goes to a cloud or a BMC, and not to the API server.
    pub(crate) fn is_for_provider(&self) -> bool {
        matches!(self, Self::SendSignal { .. } | Self::PollSignal { .. } | Self::ReadPower)
    }

    /// What the planner files the answer under, in [`Facts::answers`](haulout_planner::Facts::answers).
    pub(crate) fn id(&self) -> String {
        match self {
            Self::CreateRepair { order, .. } => order.attempt.id.clone(),
            Self::CreateDrain { id, .. } | Self::SendSignal { run: id, .. } | Self::PollSignal { run: id, .. } => {
                id.clone()
            }
            Self::ReadPower => POWER.to_owned(),
            _ => String::new(),
        }
    }

    /// The request that carries out `effect`. `None` if the plan knows no object for it to act on.
    pub(crate) fn for_effect(effect: Effect, Decision { facts, plan, .. }: &Decision) -> Option<Self> {
        Some(match effect {
            Effect::CreatePod { name, run } => Self::CreatePod { name, run },
            Effect::DeletePod { name, uid } => Self::DeletePod { name, uid },
            Effect::ReadOutput { pod, format } => Self::ReadOutput { pod, format },
            Effect::RemoveWorkload { pod, evict, grace } => Self::RemoveWorkload { pod, evict, grace },
            Effect::Notify { pod, at } => Self::AnnotateWorkload { pod, evict_at: at },
            Effect::RequestRepair(order) => {
                let is_delegated = plan.state.record.delegated.contains_key(&order.attempt.id);
                Self::CreateRepair { kind: RequestKind::named(&order.attempt.kind).filter(|_| !is_delegated), order }
            }
            Effect::RequestDrain { id, fault, pods } => Self::CreateDrain { id, fault, pods },
            Effect::DeleteDelegate { id, resource, name, uid } => Self::DeleteDelegate { id, resource, name, uid },
            Effect::SendSignal { run, terminate } => Self::SendSignal { run, terminate },
            Effect::PollSignal { run, terminate, request_id } => Self::PollSignal { run, terminate, request_id },
            Effect::ReadPower => Self::ReadPower,
            Effect::DeleteNode => Self::DeleteNode { uid: facts.node.as_ref()?.uid.clone() },
            Effect::ReportRequest { id, progress } => {
                Self::UpdateRequest { known: facts.requests.get(&id)?.clone().into(), id, progress }
            }
            Effect::ReportUserRequest { claim, phase, message } => Self::UpdateUserRequest {
                known: facts.user_requests.get(&claim)?.clone().into(),
                claim,
                phase,
                message,
            },
            Effect::ReportIncident { name, incident } => {
                Self::PutIncident { is_known: facts.incidents.contains_key(&name), name, incident: incident.into() }
            }
        })
    }
}

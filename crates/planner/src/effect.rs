//! What a plan has done once its state is stored.

use jiff::{SignedDuration, Timestamp};

use crate::{
    AttemptSummary, ClaimId, Format, OpenIncident, PodId, RequestId, RequestKind, RequestProgress, Resource, Run,
    UserRequestPhase,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    CreatePod {
        name: String,
        run: Box<Run>,
    },
    DeletePod {
        name: String,
        uid: String,
    },
    /// Reads the log of a test's pod.
    ReadOutput {
        pod: String,
        format: Format,
    },
    RemoveWorkload {
        pod: PodId,
        evict: bool,
        grace: Option<SignedDuration>,
    },
    /// Tells a pod when it will be removed, or that it no longer will.
    Notify {
        pod: PodId,
        at: Option<Timestamp>,
    },
    RequestRepair(Box<RepairOrder>),
    RequestDrain {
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
    /// Sent at most once: only the plan that first records `run` asks for this.
    SendSignal {
        run: String,
        terminate: bool,
    },
    PollSignal {
        run: String,
        terminate: bool,
        request_id: String,
    },
    /// Asks the provider whether the machine is off.
    ReadPower,
    DeleteNode,
    ReportRequest {
        id: RequestId,
        progress: RequestProgress,
    },
    ReportUserRequest {
        claim: ClaimId,
        phase: UserRequestPhase,
        message: String,
    },
    ReportIncident {
        name: String,
        incident: OpenIncident,
    },
}

/// What a repair's resource is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepairOrder {
    pub attempt: AttemptSummary,
    pub incident: String,
    pub fault: String,
    pub gpu: Option<String>,
}

impl Effect {
    /// Whether it could harm a workload. A plan with such an effect is made again from consistent reads first.
    pub fn is_disruptive(&self) -> bool {
        match self {
            Self::CreatePod { run, .. } => run.outage,
            Self::RemoveWorkload { .. } | Self::RequestRepair(_) | Self::RequestDrain { .. } => true,
            Self::SendSignal { .. } | Self::DeleteNode => true,
            // These three tell somebody else to go ahead.
            Self::ReportUserRequest { claim: ClaimId::Maintenance(_), phase: UserRequestPhase::Held, .. } => true,
            Self::ReportRequest { progress: RequestProgress::AwaitingActor, .. } => true,
            Self::ReportRequest { id, progress: RequestProgress::Issued(_) } => id.kind == RequestKind::External,
            Self::DeletePod { .. } | Self::DeleteDelegate { .. } | Self::PollSignal { .. } | Self::ReadPower => false,
            Self::ReportRequest { .. } | Self::ReportIncident { .. } => false,
            Self::ReportUserRequest { .. } | Self::Notify { .. } | Self::ReadOutput { .. } => false,
        }
    }

    pub(crate) fn creates_pod(&self, pod: &str) -> bool {
        matches!(self, Self::CreatePod { name, .. } if name == pod)
    }
}

use super::advice::{Advice, Explain, Fix, resume, uncordon};
use super::{Phase, Status};
use crate::{ClaimId, Monitor};

/// A node, a monitor or another controller must act.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum External {
    NotReady,
    /// A hold names a Node that does not exist.
    AwaitingNode,
    /// No Node is the machine of a hardware repair.
    AwaitingMachine,
    /// This other control-plane node is NotReady.
    ControlPlaneDown(String),
    HealthUnknown,
    /// The node failed together with others that have this in common.
    SharedCause(String),
    /// The node is dead, and is being deleted.
    Leaving,
    AwaitingRecovery,
    /// The monitor could see before the work, and has yet to since.
    Unwatched(Monitor),
    /// With the label that says so.
    GpuOperatorAtWork(String),
    /// A resource of this kind drains the node.
    CustomDrain(String),
    AwaitingActor(ClaimId),
    /// This requestor has the node.
    InMaintenance(String),
    HandedOver {
        claim: ClaimId,
        failure: Option<String>,
    },
}

impl Explain for External {
    fn progress(&self) -> (Status, Phase) {
        use External::*;
        match self {
            NotReady => (Status::Blocked, Phase::Repairing),
            AwaitingNode | AwaitingMachine | ControlPlaneDown(_) | GpuOperatorAtWork(_) => {
                (Status::Waiting, Phase::Waiting)
            }
            SharedCause(_) | Leaving => (Status::Waiting, Phase::Quarantined),
            HealthUnknown => (Status::Unknown, Phase::Waiting),
            AwaitingRecovery | Unwatched(_) => (Status::InProgress, Phase::AwaitingRecovery),
            CustomDrain(_) => (Status::InProgress, Phase::Draining),
            InMaintenance(_) => (Status::InProgress, Phase::Repairing),
            HandedOver { failure: None, .. } => (Status::Waiting, Phase::Repairing),
            AwaitingActor(_) | HandedOver { .. } => (Status::Waiting, Phase::NeedsPerson),
        }
    }

    fn words(&self) -> String {
        use External::*;
        match self {
            NotReady => "waiting for the node to be Ready and report its boot ID".into(),
            AwaitingNode => "there is no node of that name, and it will be held if it registers".into(),
            AwaitingMachine => "the machine has no Node, and will be kept out of service when it registers".into(),
            ControlPlaneDown(other) => format!("waiting, because the control-plane node {other} is NotReady"),
            HealthUnknown => "the node's health is unknown, because it has no NodeHealth".into(),
            SharedCause(scope) => {
                format!("not repaired for now, because it failed together with other nodes in {scope}")
            }
            Leaving => "not repaired, because the node is being removed".into(),
            AwaitingRecovery => "repaired or rebooted; waiting for whoever reported the fault to clear it".into(),
            Unwatched(monitor) => format!("the {} monitor could see before the work, and cannot yet", monitor.name()),
            GpuOperatorAtWork(label) => format!("waiting for the GPU Operator, which is at work by the label {label}"),
            CustomDrain(kind) => format!("waiting for the controller of its {kind} to drain the node"),
            AwaitingActor(claim) => format!("drained; waiting for somebody to act, and to set SignalSent on {claim}"),
            InMaintenance(requestor) => format!("drained; waiting for {requestor} to finish its work"),
            HandedOver { claim, failure: None } => format!("handed to another system by {claim}"),
            HandedOver { claim, failure: Some(cause) } => {
                format!("the system that has {claim} reports failure: {cause}")
            }
        }
    }

    fn advice(&self, claim: &ClaimId, node: &str) -> Advice {
        use External::*;
        match self {
            NotReady => Advice::default(),
            AwaitingNode | AwaitingMachine => Advice::says(format!("If none will register, delete {claim}")),
            ControlPlaneDown(other) => Advice::says(format!("Bring {other} back, or delete its Node")),
            HealthUnknown => {
                Advice::says(format!("Check the node's agent, or return the node with {}", uncordon(node)))
                    .by(Fix::Doctor)
            }
            SharedCause(_) => Advice::says(format!(
                "Look at their power and network. Each returns as it recovers. To repair this one anyway, use {}",
                resume(node)
            ))
            .by(Fix::ResumeNode),
            Leaving => Advice::says("If that lasts, delete the Node"),
            AwaitingRecovery => Advice::await_health(node),
            Unwatched(_) => {
                Advice::says(format!("`haulout doctor` says why it cannot. To do without it, use {}", resume(node)))
                    .by(Fix::ResumeNode)
            }
            GpuOperatorAtWork(_) => Advice::says("If that lasts, see the GPU Operator's pods on the node"),
            CustomDrain(_) | AwaitingActor(_) | InMaintenance(_) | HandedOver { .. } => Advice::cancel(node),
        }
    }
}

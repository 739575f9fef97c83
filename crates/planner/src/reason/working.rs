use jiff::Timestamp;

use super::advice::{Advice, Explain, Fix, JOB_DEADLINE_ADVICE, named, uncordon};
use super::{Phase, Status};
use crate::{Blocker, ClaimId, Obstacle};

/// Haulout is at work, and goes on by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Working {
    Cordoned,
    Draining(Vec<Blocker>),
    /// With the pods.
    Running(Vec<String>),
    Rebooting,
    Retrying {
        pod: String,
        cause: String,
    },
    /// A request that the plan needed has failed.
    WriteRefused(String),
    CollectingLogs,
    Repairing {
        kind: String,
        name: String,
    },
    /// The repair's result is known, and has yet to be stored.
    Concluding,
    ProviderBusy(String),
    /// With the provider's error.
    ProviderInDoubt(String),
    /// It is left until then to come back, or to turn out to be one of many.
    Patient(Timestamp),
    /// The node is dead, and its cloud has until then to repair it.
    CloudsTurn(Timestamp),
    Terminating,
    StoppingServices(Vec<Blocker>),
    RestoringServices(String),
    /// The work has ended, and this symptom of it has not.
    Settling(String),
    /// The fault has come back before, so it must stay clear until then.
    Probation(Timestamp),
    Validating(String),
    /// The same for a test of several nodes, or one that has run before.
    Testing(String, TestWait),
    Soaking(Timestamp),
    /// With the package.
    Verifying(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TestWait {
    Group,
    Run { nodes: usize, number: usize },
    Outcome,
}

impl Explain for Working {
    fn progress(&self) -> (Status, Phase) {
        use Working::*;
        let phase = match self {
            WriteRefused(_) => return (Status::Erroring, Phase::NeedsPerson),
            Cordoned | Patient(_) | CloudsTurn(_) => Phase::Quarantined,
            ProviderInDoubt(_) => Phase::Repairing,
            Draining(_) => Phase::Draining,
            Running(_) | Rebooting | Retrying { .. } | CollectingLogs | Repairing { .. } => Phase::Repairing,
            Concluding | ProviderBusy(_) | Terminating | StoppingServices(_) | RestoringServices(_) => Phase::Repairing,
            Settling(_) | Probation(_) | Soaking(_) => Phase::AwaitingRecovery,
            Validating(_) | Testing(..) | Verifying(_) => Phase::Validating,
        };
        (Status::InProgress, phase)
    }

    fn words(&self) -> String {
        use Working::*;
        match self {
            Cordoned => "cordoned".into(),
            Draining(blockers) => format!("waiting for {}", named("pod", blockers)),
            Running(pods) => format!("running {}", named("pod", pods)),
            Rebooting => "rebooting; waiting for the node to be Ready with a new boot ID".into(),
            Retrying { pod, cause } => format!("about to try again, after pod {pod} failed: {cause}"),
            WriteRefused(error) => format!("retrying a request that failed: {error}"),
            CollectingLogs => "drained; collecting logs before the repair".into(),
            Repairing { kind, name } => format!("drained; waiting for {kind} {name}"),
            Concluding => "the repair has ended".into(),
            ProviderBusy(cause) => format!("about to ask the provider again: {cause}"),
            ProviderInDoubt(error) => {
                format!("the provider may have acted, so it is not asked twice. It said: {error}")
            }
            Patient(until) => format!("not repaired before {until:.0}, in case the cause is outside the node"),
            CloudsTurn(until) => {
                format!("not repaired before {until:.0}, so that its cloud or another controller can go first")
            }
            Terminating => "terminating; waiting for the Node to go".into(),
            StoppingServices(pods) => format!("waiting for the GPU Operator's {} to stop", named("pod", pods)),
            RestoringServices(service) => format!("reset; waiting for the GPU Operator's {service} to be Ready"),
            Settling(symptom) => format!("the work has ended; waiting for this expected symptom to clear: {symptom}"),
            Probation(until) => format!("its fault has come back before, so it must stay clear until {until:.0}"),
            Validating(test) => format!("running the validation {test}"),
            Testing(test, TestWait::Group) => format!("waiting for other nodes to run the validation {test} with"),
            Testing(test, TestWait::Run { nodes, number }) => {
                let nodes = if *nodes > 1 { format!(" on {nodes} nodes") } else { String::new() };
                let again = if *number > 1 { format!(", as this node's run {number}") } else { String::new() };
                format!("running the validation {test}{nodes}{again}")
            }
            Testing(test, TestWait::Outcome) => {
                format!("has run the validation {test}, and waits for other nodes' results")
            }
            Verifying(package) => format!("running the checks of {package}"),
            Soaking(until) => format!("updated, and watched for faults until {until:.0}"),
        }
    }

    fn advice(&self, _: &ClaimId, node: &str) -> Advice {
        use Working::*;
        match self {
            Draining(blockers) => {
                match blockers.iter().any(|it| matches!(it.obstacle, Obstacle::Job { until: None, .. })) {
                    true => Advice::says(format!("{JOB_DEADLINE_ADVICE}. To cancel, use {}", uncordon(node))),
                    false => Advice::remove_pods(node),
                }
                .by(Fix::DeletePods(blockers.iter().map(|it| it.pod.clone()).collect()))
            }
            Repairing { .. } => Advice::cancel(node),
            Cordoned
            | Running(_)
            | Rebooting
            | Retrying { .. }
            | WriteRefused(_)
            | CollectingLogs
            | Concluding
            | ProviderBusy(_)
            | ProviderInDoubt(_)
            | Patient(_)
            | CloudsTurn(_)
            | Terminating
            | StoppingServices(_)
            | RestoringServices(_)
            | Settling(_)
            | Probation(_)
            | Validating(_)
            | Testing(..)
            | Verifying(_)
            | Soaking(_) => Advice::default(),
        }
    }
}

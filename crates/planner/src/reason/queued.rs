use std::sync::Arc;

use jiff::Timestamp;

use super::advice::{Advice, Explain, Fix, JOB_DEADLINE_ADVICE, clause, named};
use super::{Phase, Status};
use crate::{ClaimId, ClosedGate};

/// Other work, a job or a limit goes first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Queued {
    /// Another claim on the node.
    Behind(ClaimId),
    AwaitingBatch,
    /// The node is left in service, because it runs these jobs, or else protected pods.
    Busy(Vec<Arc<str>>),
    /// Its domain leaves as one, and another node of it is busy.
    DomainBusy,
    /// This other control-plane node has its turn.
    ControlPlaneBusy(String),
    /// The node has no policy, and a tenth of such nodes are out.
    AwaitingDefaultBudget,
    /// The named policy's `maxUnavailable` is used up.
    AwaitingBudget(String),
    /// The policy has no room for this work, by one of the limits that are set here. `domain` is `label=value`.
    AwaitingTurn {
        policy: String,
        domain: Option<String>,
        job: Option<String>,
        has_reserve: bool,
    },
    /// This requestor's last nodes have yet to pass the health gate.
    GateClosed(String, ClosedGate),
    /// The order of work depends on where jobs run, which is not known yet.
    ListingPods,
    OutsideWindow {
        policy: String,
        until: Option<Timestamp>,
        freeze: Option<String>,
    },
}

impl Explain for Queued {
    fn progress(&self) -> (Status, Phase) {
        // An incident is behind only the work that repairs it, or that its repair follows.
        (Status::Waiting, if matches!(self, Self::Behind(_)) { Phase::Repairing } else { Phase::Waiting })
    }

    fn words(&self) -> String {
        use Queued::*;
        match self {
            Behind(claim) => format!("waiting for {claim}"),
            AwaitingBatch => "waiting for a place in a batch".into(),
            Busy(jobs) if jobs.is_empty() => "left in service while it runs protected pods".into(),
            Busy(jobs) => format!("left in service while it runs the {}", named("job", jobs)),
            DomainBusy => "left in service with the rest of its domain, which runs jobs".into(),
            ControlPlaneBusy(other) => format!("waiting for {other}, because control-plane nodes go one at a time"),
            AwaitingDefaultBudget => {
                "waiting, because only a tenth of the nodes that have no FleetPolicy go at once".into()
            }
            AwaitingBudget(policy) => format!("waiting, because FleetPolicy {policy} allows no more nodes out"),
            AwaitingTurn { policy, domain, job, has_reserve } => {
                let domain = clause(domain, |domain| format!(", and it is the turn of {domain}"));
                let job = clause(job, |job| format!(", to go with the other nodes of the job {job}"));
                let reserve = if *has_reserve { "; some of its room is kept for repairs" } else { "" };
                format!("waiting until FleetPolicy {policy} has room{domain}{job}{reserve}")
            }
            GateClosed(requestor, ClosedGate::Unhealthy(node)) => {
                format!("waiting, because {node} is unhealthy since {requestor} worked on it")
            }
            GateClosed(requestor, ClosedGate::Soaking) => {
                format!("waiting while the nodes that {requestor} last worked on are watched for faults")
            }
            ListingPods => "waiting for the list of pods, to see which nodes are idle".into(),
            OutsideWindow { policy, until, freeze } => {
                let until = clause(until, |until| format!("; work may begin at {until:.0}"));
                match freeze {
                    Some(why) => format!("waiting, because FleetPolicy {policy} has a freeze ({why}){until}"),
                    None => format!("waiting for a window of FleetPolicy {policy}{until}"),
                }
            }
        }
    }

    fn advice(&self, _: &ClaimId, _: &str) -> Advice {
        use Queued::*;
        let edit = |words, policy: &String| Advice::says(words).by(Fix::EditPolicy(policy.clone()));
        match self {
            Busy(jobs) if !jobs.is_empty() => Advice::says(JOB_DEADLINE_ADVICE),
            AwaitingDefaultBudget => Advice::says("To go faster, create a FleetPolicy with a larger maxUnavailable"),
            AwaitingBudget(policy) => edit("Return a node to service, or raise maxUnavailable", policy),
            AwaitingTurn { policy, .. } => edit("Return a node to service, or relax the policy", policy),
            OutsideWindow { policy, .. } => edit("Edit the policy's windows to go sooner", policy),
            GateClosed(_, ClosedGate::Unhealthy(node)) => Advice::says(format!("See `haulout why {node}`")),
            GateClosed(..) | Behind(_) | AwaitingBatch | Busy(_) | DomainBusy | ControlPlaneBusy(_) | ListingPods => {
                Advice::default()
            }
        }
    }
}
